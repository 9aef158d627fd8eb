"""Post-processing baselines for the dense models outside Ultralytics.

The torchvision and transformers builders call those libraries, and return None if they are not
installed. The other owners publish scripts and no library, so their builders are NumPy baselines
written here in the usual form: priors computed once, every row decoded, then a greedy NMS loop.

A builder takes the tensors by name and the options of `boxwright.decode`. Its decoder returns the
scores of the kept boxes in descending order, shape (N,).
"""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from benchmarks.dense_yolo import STRIDES, compute_bin_means, compute_sigmoid


def parse_size(size):
    return np.array(size.split("x"), int)


def compute_grid(input_size, strides, counts_per_cell=None, offset=0.0):
    """Return (N, 2) prior centers in input pixels and their (N, 1) strides, level by level."""
    levels = []
    for stride, count in zip(strides, counts_per_cell or [1] * len(strides), strict=True):
        cells = np.dstack(np.meshgrid(*map(range, -(-input_size // stride)))).reshape(-1, 2)
        level = np.column_stack([(cells + offset) * stride, np.full(len(cells), stride)])
        levels.append(level.repeat(count, 0))
    grid = np.concatenate(levels).astype(np.float32)
    return grid[:, :2].copy(), grid[:, 2:].copy()


def _compute_corners(centers, sizes):
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], 1)


def _run_nms(boxes, scores, options, *, is_weighted=False):
    """Threshold and suppress (N, 4 + landmark values) corner boxes by their (N,) scores."""
    (indices,) = (scores >= options["score_threshold"]).nonzero()
    boxes, scores = boxes[indices], scores[indices]
    areas = (boxes[:, 2:4] - boxes[:, :2]).prod(1)
    order, keep_indices = np.argsort(-scores, kind="stable"), []
    while len(order):
        best = order[0]
        keep_indices.append(best)
        top_left = np.maximum(boxes[best, :2], boxes[order, :2])
        overlap = (np.minimum(boxes[best, 2:4], boxes[order, 2:4]) - top_left).clip(0).prod(1)
        mask = overlap > options["iou_threshold"] * (areas[best] + areas[order] - overlap)
        mask[0] = True
        if is_weighted:
            boxes[best] = np.average(boxes[order[mask]], 0, scores[order[mask]])
        order = order[~mask]
    return scores[keep_indices]


def _run_class_nms(boxes, scores, class_ids, options):
    return _run_nms(boxes + class_ids[:, None].astype(np.float32) * 4096, scores, options)


def build_yolox_decoder(tensors, options):
    (rows,) = tensors["output"]
    origins, strides = compute_grid(parse_size(options["input_size"]), STRIDES)

    def decode_rows():
        boxes = _compute_corners(rows[:, :2] * strides + origins, np.exp(rows[:, 2:4]) * strides)
        return _run_nms(boxes, (rows[:, 4:5] * rows[:, 5:]).max(1), options)

    return decode_rows


def build_yolov6_decoder(tensors, options):
    (rows,) = tensors["output"]

    def decode_rows():
        scores = rows[:, 4:5] * rows[:, 5:]
        boxes = _compute_corners(rows[:, :2], rows[:, 2:4])
        return _run_class_nms(boxes, scores.max(1), scores.argmax(1), options)

    return decode_rows


def build_retinaface_decoder(tensors, options):
    offsets, scores, landmark_offsets = (tensors[name][0] for name in ("loc", "conf", "landms"))
    centers, strides = compute_grid(parse_size(options["input_size"]), STRIDES, [2] * 3, 0.5)
    sides = np.array(options["anchors"].split(","), np.float32)[::2]
    side_indices = 2 * np.log2(strides[:, 0] / 8).astype(int) + np.arange(len(strides)) % 2
    sizes = sides[side_indices, None]

    def decode_rows():
        box_centers = centers + offsets[:, :2] * 0.1 * sizes
        boxes = _compute_corners(box_centers, sizes * np.exp(offsets[:, 2:] * 0.2))
        landmarks = np.tile(centers, 5) + landmark_offsets * 0.1 * sizes
        return _run_nms(np.concatenate([boxes, landmarks], 1), scores[:, 1], options)

    return decode_rows


def build_boxes_decoder(tensors, options):
    return lambda: _run_nms(tensors["boxes"][0], tensors["scores"][0, :, 1], options)


def build_blaze_decoder(tensors, options):
    offsets, logits = tensors["regressors"][0], tensors["classificators"][0, :, 0]
    centers, _ = compute_grid(parse_size(options["input_size"]), (8, 16), (2, 6), 0.5)

    def decode_rows():
        boxes = _compute_corners(centers + offsets[:, :2], offsets[:, 2:4])
        landmarks = np.tile(centers, offsets.shape[1] // 2 - 2) + offsets[:, 4:]
        scores = compute_sigmoid(logits.clip(-80, 80))
        return _run_nms(np.concatenate([boxes, landmarks], 1), scores, options, is_weighted=True)

    return decode_rows


def build_scrfd_decoder(tensors, options):
    centers, strides = compute_grid(parse_size(options["input_size"]), STRIDES, [2] * 3)

    def decode_levels():
        scores, distances, offsets = (
            np.concatenate([tensors[f"{name}_{stride}"][0] for stride in STRIDES])
            for name in ("score", "bbox", "kps")
        )
        distances, landmarks = distances * strides, np.tile(centers, 5) + offsets * strides
        columns = [centers - distances[:, :2], centers + distances[:, 2:], landmarks]
        return _run_nms(np.concatenate(columns, 1), scores[:, 0], options)

    return decode_levels


def build_nanodet_decoder(tensors, options):
    input_size, is_plus = parse_size(options["input_size"]), options["model"] == "nanodet-plus"
    level_strides = (*STRIDES, 64) if is_plus else STRIDES
    centers, strides = compute_grid(input_size, level_strides, offset=0 if is_plus else 0.5)
    levels = sorted(tensors.values(), key=len, reverse=True)

    def decode_levels():
        if is_plus:
            scores, logits = np.split(levels[0][0], [80], 1)
        else:
            scores = np.concatenate([level for level in levels if level.shape[1] == 80])
            logits = np.concatenate([level for level in levels if level.shape[1] == 32])
        distances = compute_bin_means(logits) * strides
        boxes = np.concatenate([centers - distances[:, :2], centers + distances[:, 2:]], 1)
        indices, class_ids = (scores >= options["score_threshold"]).nonzero()
        return _run_class_nms(boxes[indices], scores[indices, class_ids], class_ids, options)

    return decode_levels


def _compute_tensorflow_priors(model, input_side):
    """Return the default (N, 2) centers and (N, 2) sizes, y first, in input fractions."""
    if model == "efficientdet":
        map_sides = [-(-input_side // 2**level) for level in range(3, 8)]
        shapes = [(3 * 2 ** (index / 3), ratio) for index in range(3) for ratio in (1, 2, 0.5)]
        level_shapes = [[(scale / side, ratio) for scale, ratio in shapes] for side in map_sides]
    else:
        map_sides = [-(-input_side // 2**level) for level in range(4, 10)]
        scales = [*np.linspace(0.2, 0.95, 6), 1]
        level_shapes = [[(0.1, 1), (0.2, 2), (0.2, 0.5)]] + [
            [(scale, ratio) for ratio in (1, 2, 0.5, 3, 1 / 3)] + [((scale * next_scale) ** 0.5, 1)]
            for scale, next_scale in pairwise(scales[1:])
        ]
    priors = np.float32([
        ((y + 0.5) / side, (x + 0.5) / side, scale / ratio**0.5, scale * ratio**0.5)
        for side, shapes in zip(map_sides, level_shapes, strict=True)
        for y, x in np.ndindex(side, side)
        for scale, ratio in shapes
    ])  # fmt: skip
    return priors[:, :2].copy(), priors[:, 2:].copy()


def build_tensorflow_decoder(tensors, options):
    (offsets,), (scores,) = tensors["box_encodings"], tensors["class_predictions"]
    model = options["model"]
    centers, sizes = _compute_tensorflow_priors(model, parse_size(options["input_size"])[0])
    weights = np.float32([10, 10, 5, 5] if model == "ssd-mobilenet" else [1, 1, 1, 1])
    scores = scores[:, 1:] if model == "ssd-mobilenet" else scores

    def decode_rows():
        deltas = offsets / weights
        boxes = _compute_corners(centers + deltas[:, :2] * sizes, sizes * np.exp(deltas[:, 2:]))
        return _run_nms(boxes, scores.max(1), options)

    return decode_rows


def build_transformers_decoder(tensors, options):
    try:
        import torch
        from transformers import DetrImageProcessor, RTDetrImageProcessor
    except ImportError:
        return None
    processor = DetrImageProcessor() if options["model"] == "detr" else RTDetrImageProcessor()
    outputs = SimpleNamespace(**{name: torch.from_numpy(array) for name, array in tensors.items()})
    image_shapes = [parse_size(options["image_size"])[::-1].tolist()]

    def decode_queries():
        (result,) = processor.post_process_object_detection(
            outputs, options["score_threshold"], image_shapes
        )
        return np.sort(result["scores"].numpy())[::-1]

    return decode_queries


def build_torchvision_decoder(tensors, options):
    """Only `postprocess_detections` is timed: the anchors are generated once."""
    try:
        import torch
        from torchvision.models import detection
    except ImportError:
        return None
    width, height = parse_size(options["input_size"]).tolist()
    outputs = {name: torch.from_numpy(array) for name, array in tensors.items()}
    is_retinanet, class_count = options["model"] == "retinanet", tensors["cls_logits"].shape[2]
    if is_retinanet:
        backbone = torch.nn.Identity()
        backbone.out_channels = 8
        network = detection.RetinaNet(backbone, class_count)
        map_shapes = [(-(-height // 2**level), -(-width // 2**level)) for level in range(3, 8)]
    else:
        network = detection.ssd300_vgg16(num_classes=class_count, weights_backbone=None)
        map_shapes = [(side, side) for side in (38, 19, 10, 5, 3, 1)]
    network.score_thresh, network.nms_thresh = options["score_threshold"], options["iou_threshold"]
    images = detection.image_list.ImageList(torch.empty(1, 3, height, width), [(height, width)])
    anchors = network.anchor_generator(images, [torch.empty(1, 1, *shape) for shape in map_shapes])
    if is_retinanet:
        row_counts = [9 * rows * columns for rows, columns in map_shapes]
        outputs = {name: tensor.split(row_counts, 1) for name, tensor in outputs.items()}
        anchors = [anchors[0].split(row_counts)]

    def decode_rows():
        (result,) = network.postprocess_detections(outputs, anchors, images.image_sizes)
        return result["scores"].numpy()

    return decode_rows
