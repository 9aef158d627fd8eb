"""Each framework's label assignment, with every anchor laid out and every pair compared.

An image is `(input width, input height, boxes)`, with boxes as corners in input pixels.
"""

import math
from collections import defaultdict

import numpy as np

from tests.reference.anchors import compute_iou as centered_iou
from tests.reference.anchors import compute_ratio


def stretch_image(picture, width, height):
    scale = np.array([width / picture.width, height / picture.height] * 2)
    return width, height, [np.array(box[1:]) * scale for box in picture.boxes]


def letterbox_image(picture, width, height):
    scale = min(width / picture.width, height / picture.height)
    margin = np.array([width - picture.width * scale, height - picture.height * scale] * 2) / 2
    return width, height, [np.array(box[1:]) * scale + margin for box in picture.boxes]


def resize_short_side(picture, long, short):
    sides = picture.width, picture.height
    scale = min(short / min(sides), long / max(sides))
    return stretch_image(picture, int(picture.width * scale), int(picture.height * scale))


def list_darknet_targets(size, center, anchors, levels, iou_thresh=1):
    scores = [centered_iou(size, anchor) for anchor in anchors]
    for number, (stride, mask) in enumerate(levels):
        for row in mask:
            if row == scores.index(max(scores)) or scores[row] > iou_thresh:
                yield number, row, int(center[0] / stride), int(center[1] / stride)


def list_yolov5_targets(size, center, anchors, levels, input_size):
    for number, (stride, mask) in enumerate(levels):
        x, y = center[0] / stride, center[1] / stride
        right, below = input_size[0] / stride - x, input_size[1] / stride - y
        points = [(x, y)]
        for distance, point in [
            (x, (x - 0.5, y)),
            (y, (x, y - 0.5)),
            (right, (x + 0.5, y)),
            (below, (x, y + 0.5)),
        ]:
            if distance % 1 < 0.5 and distance > 1:
                points.append(point)
        for row in mask:
            if compute_ratio(size, anchors[row]) > 0.25:
                yield from ((number, row, int(x), int(y)) for x, y in points)


def count_yolo_targets(images, list_targets, level_count):
    by_level, unassigned, crowded = [0] * level_count, 0, 0
    for _, _, boxes in images:
        targets = [list(list_targets(box[2:] - box[:2], (box[:2] + box[2:]) / 2)) for box in boxes]
        boxes_by_target = defaultdict(set)
        for number, own in enumerate(targets):
            for target in own:
                boxes_by_target[target].add(number)
                by_level[target[0]] += 1
        unassigned += sum(not own for own in targets)
        crowded += sum(
            bool(own) and all(len(boxes_by_target[s]) > 1 for s in own) for own in targets
        )
    return {"by_level": by_level, "unassigned": unassigned, "crowded": crowded}


def generate_pyramid_anchors(width, height, sizes, ratios, strides):
    padded = [math.ceil(side / 32) * 32 for side in (width, height)]
    levels = []
    for level_sizes, stride in zip(sizes, strides, strict=True):
        columns, rows = (math.ceil(side / stride) for side in padded)
        halves = [
            (round(size / math.sqrt(r) / 2), round(size * math.sqrt(r) / 2))
            for r in ratios
            for size in level_sizes
        ]
        xs = np.arange(columns) * (padded[0] // columns)
        ys = np.arange(rows) * (padded[1] // rows)
        levels.append(
            np.array([(x - w, y - h, x + w, y + h) for y in ys for x in xs for w, h in halves])
        )
    return levels


def generate_default_boxes(scales, aspect_ratios):
    """In float32 and in fractions of the input, since rounding breaks this generator's ties."""
    levels = []
    for level, (step, count) in enumerate(
        [(8, 38), (16, 19), (32, 10), (64, 5), (100, 3), (300, 1)]
    ):
        scale, between = scales[level], math.sqrt(scales[level] * scales[level + 1])
        shapes = [(scale, scale), (between, between)]
        for root in map(math.sqrt, aspect_ratios[level]):
            shapes += [(scale * root, scale / root), (scale / root, scale * root)]
        halves = np.minimum(np.float32(shapes), 1) / 2
        middles = (np.arange(count, dtype=np.float32) + 0.5) / np.float32(300 / step)
        rows = [(x - w, y - h, x + w, y + h) for y in middles for x in middles for w, h in halves]
        levels.append(np.array(rows) * 300)
    return levels


def tile_shapes(shapes, counts, strides, offsets):
    xs, ys = (o + s * np.arange(n) for n, s, o in zip(counts, strides, offsets, strict=True))
    return np.array(
        [(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for y in ys for x in xs for w, h in shapes]
    )


def generate_efficientdet_anchors(width, height, min_level, max_level, **hparams):
    levels, scale_count = [], hparams["num_scales"]
    for level in range(min_level, max_level + 1):
        counts = [math.ceil(side / 2**level) for side in (width, height)]
        x_step, y_step = width / counts[0], height / counts[1]
        shapes = [
            (scale * x_step * math.sqrt(ratio), scale * y_step / math.sqrt(ratio))
            for scale in hparams["anchor_scale"] * 2 ** (np.arange(scale_count) / scale_count)
            for ratio in hparams["aspect_ratios"]
        ]
        levels.append(tile_shapes(shapes, counts, (x_step, y_step), (x_step / 2, y_step / 2)))
    return levels


def generate_multiscale_anchors(width, height, min_level, max_level, **fields):
    levels, scale_count = [], fields["scales_per_octave"]
    for stride in 2 ** np.arange(min_level, max_level + 1):
        shapes = [
            (scale * stride * math.sqrt(ratio), scale * stride / math.sqrt(ratio))
            for ratio in fields["aspect_ratios"]
            for scale in fields["anchor_scale"] * 2 ** (np.arange(scale_count) / scale_count)
        ]
        counts = [math.ceil(side / stride) for side in (width, height)]
        offsets = [0 if side % stride else stride / 2 for side in (width, height)]
        levels.append(tile_shapes(shapes, counts, (stride, stride), offsets))
    return levels


def generate_ssd_anchors(width, height, scales, aspect_ratios, **_defaults):
    levels, base = [], min(width, height)
    for level, scale in enumerate(scales):
        specs = [(scale, ratio) for ratio in aspect_ratios]
        specs.append((math.sqrt(scale * [*scales, 1][level + 1]), 1))
        if level == 0:
            specs = [(0.1, 1), (scale, 2), (scale, 0.5)]
        shapes = [(base * s * math.sqrt(r), base * s / math.sqrt(r)) for s, r in specs]
        counts = [math.ceil(side / (16 << level)) for side in (width, height)]
        steps = np.divide((width, height), counts)
        levels.append(tile_shapes(shapes, counts, steps, steps / 2))
    return levels


def compute_iou_table(boxes, anchors):
    boxes, anchors = np.float32(boxes)[:, None], np.float32(anchors)
    low, high = (
        np.maximum(boxes[..., :2], anchors[:, :2]),
        np.minimum(boxes[..., 2:], anchors[:, 2:]),
    )
    intersection = np.maximum(high - low, 0).prod(-1)
    areas = [(item[..., 2:] - item[..., :2]).prod(-1) for item in (boxes, anchors)]
    return intersection / (areas[0] + areas[1] - intersection)


def count_matcher_targets(images, generate_anchors, threshold, forcing):
    """`forcing` is None, or how each box's best anchors become positives.

    `ties`: all of them, for whichever box overlaps them most. `first`, `last`: the first of them,
    for the first or last box that asks. `centers`: mmdetection's GridAssigner.
    """
    by_level, unassigned, best = 0, 0, []
    for width, height, boxes in images:
        levels = generate_anchors(width, height)
        table = compute_iou_table(boxes, np.concatenate(levels))
        if forcing == "centers":
            anchors = np.concatenate(levels)
            strides = np.repeat([8, 16, 32], [len(level) for level in levels])[:, None]
            cells = (anchors[:, :2] + anchors[:, 2:]) / 2 // strides
            has_center = [((box[:2] + box[2:]) / 2 // strides == cells).all(1) for box in boxes]
            table[:, ~np.any(has_center, axis=0)] = -1
        owner = np.where(table.max(0) >= np.float32(threshold), table.argmax(0), -1)
        for number, row in list(enumerate(table))[:: -1 if forcing == "first" else 1]:
            if forcing in ("first", "last"):
                owner[row.argmax()] = number
            elif forcing == "centers":
                owner[row == row.max()] = number
            elif forcing == "ties":
                owner[row == row.max()] = table.argmax(0)[row == row.max()]
        parts = np.split(owner >= 0, np.cumsum([len(level) for level in levels])[:-1])
        by_level += np.array([part.sum() for part in parts])
        unassigned += len(set(range(len(boxes))) - set(owner.tolist()))
        best += table.max(1).tolist()
    return {
        "by_level": by_level.tolist(),
        "unassigned": unassigned,
        "below_threshold": sum(item < threshold for item in best),
        "placed_iou": np.mean(best),
    }
