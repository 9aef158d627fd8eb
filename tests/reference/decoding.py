"""Decoding with a loop over every cell and every pair. Tensors are (batch, channels, H, W)."""

import itertools
import math

import numpy as np


def find_peaks(heatmap, top_k, kernel=3, probabilities=False):
    """Rows of (score, class, y, x)."""
    heatmap, radius, found = np.asarray(heatmap, np.float64), kernel // 2, []
    for class_id, y, x in np.ndindex(heatmap.shape):
        value = heatmap[class_id, y, x]
        window = heatmap[
            class_id, max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1
        ]
        if value >= window.max() and value > (0 if probabilities else -math.inf):
            found.append((-value, class_id, y, x))
    score = (lambda value: value) if probabilities else compute_sigmoid
    return [(score(-negated), *index) for negated, *index in sorted(found)[:top_k]]


def compute_sigmoid(value):
    return 1 / (1 + math.exp(-value)) if value > -700 else 0.0


def locate_peaks(tensors, index, kind, *search):
    """Rows of (score, class, x, y, cell)."""
    rows = []
    for score, class_id, y, x in find_peaks(tensors[f"heatmap_{kind}"][index], *search):
        offset = tensors.get(f"offset_{kind}")
        dx, dy = (0.5, 0.5) if offset is None else map(float, offset[index, :, y, x])
        rows.append((score, class_id, x + dx, y + dy, (index, slice(None), y, x)))
    return rows


def pair_corners(tensors, index, is_match, *search):
    """Rows of a box, its score, its class, and its corners' scores."""
    pairs = itertools.product(
        *(locate_peaks(tensors, index, kind, *search) for kind in ("tl", "br"))
    )
    return [
        [x1, y1, x2, y2, (score_tl + score_br) / 2, class_tl, score_tl, score_br]
        for (score_tl, class_tl, x1, y1, tl), (score_br, class_br, x2, y2, br) in pairs
        if class_tl == class_br and x1 < x2 and y1 < y2 and is_match((x1, y1, x2, y2), tl, br)
    ]


def decode_cornernet(
    tensors, index, top_k=100, kernel=3, probabilities=False, ae_threshold=0.5, corner_scores=False
):
    def is_match(_, tl, br):
        return abs(float(tensors["tag_tl"][tl][0]) - float(tensors["tag_br"][br][0])) < ae_threshold

    rows = pair_corners(tensors, index, is_match, top_k, kernel, probabilities)
    return rows if corner_scores else [row[:6] for row in rows]


def decode_centripetalnet(tensors, index, top_k=100, stride=4):
    def is_match(box, tl, br):
        x1, y1, x2, y2 = box
        ax, ay = np.array([x1, y1]) + np.exp(tensors["shift_tl"][tl].astype(float))
        bx, by = np.array([x2, y2]) - np.exp(tensors["shift_br"][br].astype(float))
        shrink = 1 / 2.1 if (x2 - x1) * (y2 - y1) * stride**2 > 3500 else 1 / 2.4
        left, right = ((x1 + x2 + sign * shrink * (x2 - x1)) / 2 for sign in (-1, 1))
        top, bottom = ((y1 + y2 + sign * shrink * (y2 - y1)) / 2 for sign in (-1, 1))
        inside = all(left < x < right and top < y < bottom for x, y in ((ax, ay), (bx, by)))
        return inside and abs((ax - bx) * (ay - by)) / ((right - left) * (bottom - top)) <= 0.5

    return [row[:6] for row in pair_corners(tensors, index, is_match, top_k)]


def decode_triplets(tensors, index, stride, top_k=70):
    """In pixels of an image that is `stride` times the map."""
    height, width = np.array(tensors["heatmap_tl"].shape[2:]) * stride
    centers, rows = locate_peaks(tensors, index, "center", top_k), []
    for *box, score, class_id in decode_cornernet(tensors, index, top_k):
        x1, y1, x2, y2 = (stride * value for value in box)
        if x1 <= -5 or y1 <= -5 or x2 >= width + 5 or y2 >= height + 5:
            continue
        x1, y1, x2, y2 = np.clip([x1, y1, x2, y2], 0, [width, height] * 2)
        parts = 3 if (x2 - x1) * (y2 - y1) <= 22500 else 5
        low, high = (parts // 2) / parts, (parts // 2 + 1) / parts
        inside = [
            center_score
            for center_score, center_class, x, y, _ in centers
            if center_class == class_id
            and x1 + low * (x2 - x1) < x * stride < x1 + high * (x2 - x1)
            and y1 + low * (y2 - y1) < y * stride < y1 + high * (y2 - y1)
        ]
        if inside:
            rows.append([x1, y1, x2, y2, (2 * score + max(inside)) / 3, class_id])
    return rows


def decode_centernet(
    tensors, index, top_k=100, kernel=3, axes="xy", size_encoding="linear", size_scale=1,
    center_bias=None, flip=False,
):  # fmt: skip
    """From logits. With `flip`, the next entry of the batch is the mirror's."""

    def order_xy(values):
        return values if axes == "xy" or len(values) == 1 else values[[1, 0, 3, 2][: len(values)]]

    def read_distances(entry):
        size = order_xy(tensors["size"][entry].astype(float))
        size = (np.exp(size) if size_encoding == "log" else size) * size_scale
        return size if len(size) == 4 else np.array([size[0], size[-1]] * 2) / 2

    heatmap, distances = tensors["heatmap_center"][index].astype(float), read_distances(index)
    if flip:
        scores = np.vectorize(compute_sigmoid)(
            tensors["heatmap_center"][index : index + 2].astype(float)
        )
        heatmap = (scores[0] + scores[1, :, :, ::-1]) / 2
        left, top, right, bottom = read_distances(index + 1)[:, :, ::-1]
        distances = (distances + np.array([right, top, left, bottom])) / 2
    offset, rows = tensors.get("offset_center"), []
    bias = center_bias if center_bias is not None else 0.5 if offset is None else 0
    for score, class_id, y, x in find_peaks(heatmap, top_k, kernel, probabilities=flip):
        dx, dy = (0, 0) if offset is None else order_xy(offset[index, :, y, x].astype(float))
        cx, cy, (left, top, right, bottom) = x + dx + bias, y + dy + bias, distances[:, y, x]
        if left + right > 0 and top + bottom > 0:
            rows.append([cx - left, cy - top, cx + right, cy + bottom, score, class_id])
    return rows


def build_yolo_export(yolo, heads):
    """Every cell and anchor of raw heads, as YOLOv5 exports them: (batch, N, 5 + classes)."""
    levels = []
    for head, (stride, scale, anchors) in zip(heads, yolo.levels(), strict=True):
        batch, _, height, width = head.shape
        raw = np.moveaxis(head.astype(float).reshape(batch, len(anchors), -1, height, width), 2, 4)
        rows = 1 / (1 + np.exp(-raw))
        cells = np.dstack(np.meshgrid(range(width), range(height)))
        rows[..., :2] = (rows[..., :2] * scale - (scale - 1) / 2 + cells) * stride
        growth = (2 * rows[..., 2:4]) ** 2 if yolo.squared else np.exp(raw[..., 2:4])
        rows[..., 2:4] = growth * anchors[:, None, None]
        levels.append(rows.reshape(batch, -1, rows.shape[-1]))
    return np.concatenate(levels, 1)


def remove_objectness(export, per_cell=3):
    """Build YOLOv8's export, (batch, 4 + classes, N), from each cell's highest-scoring anchor."""
    rows = export.reshape(len(export), -1, per_cell, export.shape[-1])
    rows = np.take_along_axis(rows, rows[..., 4:5].argmax(2)[:, :, None], 2)[:, :, 0]
    return np.concatenate([rows[..., :4], rows[..., 4:5] * rows[..., 5:]], 2).transpose(0, 2, 1)


def select_yolo_rows(export, threshold, best_class_only):
    """The candidates among one image's rows of (N, 5 + classes)."""
    rows = []
    for x, y, width, height, objectness, *classes in export.astype(float).tolist():
        for class_id in [np.argmax(classes)] if best_class_only else range(len(classes)):
            if (score := objectness * classes[class_id]) >= threshold:
                box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
                rows.append([*box, score, class_id])
    return rows


def to_image(rows, map_to_cells, image_size):
    """Undoes `cells_of`, which takes a point of the image to the map. It does not clip."""
    origin = map_to_cells((0, 0))
    step = np.tile(image_size / (map_to_cells(image_size) - origin), 2)
    return [[*(np.array(row[:4]) - np.tile(origin, 2)) * step, *row[4:]] for row in rows]


def clip_rows(rows, image_size):
    rows = ([*np.clip(row[:4], 0, [*image_size] * 2), *row[4:]] for row in rows)
    return [row for row in rows if row[0] < row[2] and row[1] < row[3]]


def compute_iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def run_nms(rows, method, iou_threshold=0.5, sigma=0.5, merge=False):
    """With `merge`, each row ends with the scores of its two corners."""
    remaining, kept = [list(row) for row in rows], []
    min_score = 0 if method == "hard" else 0.001
    while remaining := [row for row in remaining if row[4] >= min_score]:
        best = remaining.pop(max(range(len(remaining)), key=lambda i: remaining[i][4]))
        members = [(best, 1)]
        for row in remaining:
            overlap, factor = compute_iou(best, row) if row[5] == best[5] else 0, 1
            if method == "gaussian":
                factor = math.exp(-(overlap**2) / sigma)
            elif overlap > iou_threshold:
                factor = 1 - overlap if method == "linear" else 0
            row[4] = row[4] * factor if factor else -1
            members.append((row, (1 - factor) ** 10))
        box = best[:4]
        for side in range(4 if merge else 0):
            weights = [share * row[6 + side // 2] for row, share in members]
            box[side] = np.average([row[side] for row, _ in members], weights=weights)
        kept.append([*box, *best[4:6]])
    return kept
