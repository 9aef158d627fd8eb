"""Known boxes as the tensors that a perfect network would give."""

from typing import NamedTuple

import numpy as np

_CORNERS = ["heatmap_tl", "heatmap_br", "offset_tl", "offset_br"]
TENSORS = {
    "cornernet": [*_CORNERS, "tag_tl", "tag_br"],
    "centripetalnet": [*_CORNERS, "shift_tl", "shift_br"],
    "centernet-triplets": [*_CORNERS, "tag_tl", "tag_br", "heatmap_center", "offset_center"],
    "centernet": ["heatmap_center", "size", "offset_center"],
}


def count_channels(name, classes):
    return classes if name.startswith("heatmap") else 1 if name.startswith("tag") else 2


def to_cells(xy, image_size, resize, input_size, map_size, align="center"):
    """Follows a point (x, y) through the preprocessing and the network's stride."""
    xy, image = np.array(xy, float), np.array(image_size)
    if resize == "pad":
        input_size = image | 127
        xy += input_size // 2 - image // 2
    elif resize == "letterbox":
        factor = min(np.array(input_size) / image)
        xy = xy * factor + ((input_size - image * factor) / 2 if align == "center" else 0)
    elif resize == "none":
        xy += np.divide(input_size, 2) - image // 2 if align == "center" else 0
    else:
        xy *= input_size / image
    return xy * map_size / input_size


def encode_heatmaps(model, boxes, classes, map_size, peak=4.0, background=-np.inf):
    """`boxes` are rows of x1, y1, x2, y2 in cells, and a class. Gives a batch of one."""
    width, height = map_size
    names = {name for names in TENSORS.values() for name in names}
    tensors = {name: np.zeros((count_channels(name, classes), height, width)) for name in names}
    rows, columns = np.mgrid[:height, :width]
    for kind in ("tl", "br", "center"):
        tensors[f"heatmap_{kind}"] += background
    for number, (*box, class_id) in enumerate(boxes):
        tl, br = np.array(box[:2]), np.array(box[2:])
        for kind, point in {"tl": tl, "br": br, "center": (tl + br) / 2}.items():
            x, y = np.minimum(point.astype(int), (width - 1, height - 1))
            distance = (rows - y) ** 2 + (columns - x) ** 2
            blob = np.where(distance < 9, peak - 0.3 * (number % 8) - 1.5 * distance, -np.inf)
            heatmap = tensors[f"heatmap_{kind}"][int(class_id)]
            np.maximum(heatmap, blob, out=heatmap)
            tensors[f"offset_{kind}"][:, y, x] = point - (x, y)
            if kind == "center":
                tensors["size"][:, y, x] = br - tl
            else:
                tensors[f"tag_{kind}"][0, y, x] = number + 1
                tensors[f"shift_{kind}"][:, y, x] = np.log((br - tl) / 2)
    return {name: tensors[name][None].astype(np.float32) for name in TENSORS[model]}


def encode_noisy_heatmaps(model, rng, classes=80, side=128, objects=30):
    """Like a trained network's output: objects over a background full of weak peaks."""
    corner = rng.uniform(0, side * 0.7, (objects, 2))
    size = rng.uniform(2, side * 0.3, (objects, 2))
    boxes = np.column_stack([corner, corner + size, rng.integers(0, classes, objects) // 8])
    tensors = encode_heatmaps(model, boxes, classes, (side, side), peak=2.0)
    for name, tensor in tensors.items():
        noise = rng.standard_normal(tensor.shape, np.float32)
        if name.startswith("heatmap"):
            smooth = noise + np.roll(noise, 1, 2) + np.roll(noise, 1, 3)
            np.maximum(tensor, 0.6 * smooth - 8, out=tensor)
        else:
            tensor += 0.05 * noise + 0.5 * (name == "size")
    return tensors


def quantize_array(array, dtype=np.int8):
    """The integers, their (scale, zero point), and the numbers that they stand for."""
    low, high, limits = min(float(array.min()), 0), max(float(array.max()), 0), np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min)
    zero_point = round(limits.min - low / scale)
    integers = np.clip(np.rint(array / scale) + zero_point, limits.min, limits.max).astype(dtype)
    return integers, (scale, zero_point), (integers.astype(float) - zero_point) * scale


def _parse_anchors(text):
    return np.array(text.replace(",", " ").split(), float).reshape(-1, 2)


_V3 = _parse_anchors("10,13 16,30 33,23 30,61 62,45 59,119 116,90 156,198 373,326")
_V4 = _parse_anchors("12,16 19,36 40,28 36,75 76,55 72,146 142,110 192,243 459,401")
_TINY = _parse_anchors("10,14 23,27 37,58 81,82 135,169 344,319")
_P6 = _parse_anchors(
    "19,27 44,40 38,94 96,68 86,152 180,137 140,301 303,264 238,542 436,615 739,380 925,792"
)


class Yolo(NamedTuple):
    scale_xy: dict  # by stride
    anchors: np.ndarray
    squared: bool  # YOLOv5's sizes, and not darknet's

    def levels(self):
        """Each one's stride, scale_xy and anchors."""
        shares = np.array_split(self.anchors, len(self.scale_xy))
        return zip(self.scale_xy, self.scale_xy.values(), shares, strict=True)


YOLOS = {
    "yolov3": Yolo({8: 1, 16: 1, 32: 1}, _V3, False),
    "yolov3-tiny": Yolo({16: 1, 32: 1}, _TINY, False),
    "yolov4": Yolo({8: 1.2, 16: 1.1, 32: 1.05}, _V4, False),
    "yolov4-tiny": Yolo({16: 1.05, 32: 1.05}, _TINY, False),
    "yolov5": Yolo({8: 2, 16: 2, 32: 2}, _V3, True),
    "yolov5-p6": Yolo({8: 2, 16: 2, 32: 2, 64: 2}, _P6, True),
    "yolov7": Yolo({8: 2, 16: 2, 32: 2}, _V4, True),
}


def _compute_logit(probability):
    return np.log(probability / (1 - probability))


def encode_yolo(yolo, boxes, classes, input_size, rng=None):
    """Raw heads, the fine one first. `boxes` are rows of x1, y1, x2, y2 in pixels, and a class.

    With `rng` they are like a trained network's: noisy, with several cells firing for each box.
    """
    heads, slots = [], []
    for stride, scale, anchors in yolo.levels():
        shape = (len(anchors), 5 + classes, input_size[1] // stride, input_size[0] // stride)
        head = rng.standard_normal(shape) if rng else np.zeros(shape)
        head[:, 4:] -= 8
        heads.append(head)
        slots += [(head[row], stride, scale, anchor) for row, anchor in enumerate(anchors)]
    for number, (*box, class_id) in enumerate(boxes):
        center, size = np.add(box[:2], box[2:]) / 2, np.subtract(box[2:], box[:2])
        by_fit = sorted(slots, key=lambda slot: np.abs(np.log(size / slot[3])).max())
        for plane, stride, scale, anchor in by_fit[: 4 if rng else 1]:
            (x, y), within = (center // stride).astype(int), center / stride % 1
            ratio = np.minimum(size / anchor, 3.9) if yolo.squared else size / anchor
            values = np.r_[
                _compute_logit((within + (scale - 1) / 2) / scale),
                _compute_logit(np.sqrt(ratio) / 2) if yolo.squared else np.log(ratio),
                4 - 0.3 * (number % 8),
            ]
            for cell in (plane[:, y, x], plane[:, y, x - 1])[: 2 if rng else 1]:
                cell[:5] = values + (rng.normal(0, [0.2, 0.2, 0.1, 0.1, 1]) if rng else 0)
                cell[5 + int(class_id)] = 5
    return [head.reshape(1, -1, *head.shape[2:]).astype(np.float32) for head in heads]


def make_random_boxes(rng, count, size, classes):
    corner = rng.uniform(0, 0.7, (count, 2)) * size
    sides = rng.uniform(0.04, 0.3, (count, 2)) * size
    return np.column_stack([corner, corner + sides, rng.integers(0, classes, count)])
