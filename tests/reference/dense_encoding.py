"""Encodes known boxes as each dense model's output, by the inverse of its documented rule.

A truth row is x1, y1, x2, y2 in input pixels, a score and a class id. Every other row of an output
is noisy background.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from boxwright.models.dense_models import DENSE_MODELS
from boxwright.models.priors import build_grid_levels

P5, P6 = (8, 16, 32), (8, 16, 32, 64)
LANDMARK_OFFSET = (3, -2)  # landmark k lies k times this far from its box's center, in pixels


class Scene(NamedTuple):
    truth: np.ndarray
    class_count: int
    input_size: tuple


def compute_logit(probability):
    return np.log(probability / (1 - probability))


def list_points(input_size, strides, offset, counts=None, sides=None):
    """Return each level's rows of cx, cy, w, h."""
    levels = []
    for index, stride in enumerate(strides):
        columns, rows = (math.ceil(side / stride) for side in input_size)
        level_sides = sides[index] if sides else [stride] * (counts[index] if counts else 1)
        cells = product(range(rows), range(columns), level_sides)
        levels.append([((x + offset) * stride, (y + offset) * stride, s, s) for y, x, s in cells])
    return levels


@cache
def list_grid_priors(model, input_size, grid=None):
    spec = DENSE_MODELS[model].outputs[0].priors[0]
    grid = grid or spec.anchor_generator
    return [
        [
            (*np.add(level.origin, np.multiply((x, y), level.stride)), *size)
            for y, x, size in product(*map(range, level.map_size[::-1]), level.sizes)
        ]
        for level in build_grid_levels(grid, input_size, grid.level_strides or spec.strides)
    ]


class Targets:
    """Each prior's box, as center and size, and its class probabilities."""

    def __init__(self, scene, levels, max_distance=None):
        rng = np.random.default_rng(0)
        self.input_size, self.priors = scene.input_size, np.concatenate(levels).astype(float)
        self.level_ends = np.cumsum([len(level) for level in levels])[:-1]
        centers, sizes = self.priors[:, :2], self.priors[:, 2:]
        self.boxes = np.c_[
            centers + sizes * rng.uniform(-0.2, 0.2, sizes.shape),
            sizes * rng.uniform(0.8, 2, sizes.shape),
        ]
        self.scores = rng.uniform(1e-5, 4e-4, (len(sizes), scene.class_count))
        is_used = np.zeros(len(sizes), bool)
        for *corners, score, class_id in scene.truth:
            center, size = (
                np.add(corners[:2], corners[2:]) / 2,
                np.subtract(corners[2:], corners[:2]),
            )
            cost = np.abs((center - centers) / sizes).sum(1) + 1e6 * is_used
            if max_distance:  # the finest level whose bins reach the edges
                cost += 1e3 * (size.max() / 2 / sizes[:, 0] > max_distance - 1) + sizes[:, 0]
            else:
                cost += np.abs(np.log(size / sizes)).sum(1)
            index = cost.argmin()
            is_used[index], self.boxes[index] = True, (*center, *size)
            self.scores[index, int(class_id)] = score

    @property
    def corners(self):
        centers, half = self.boxes[:, :2], self.boxes[:, 2:] / 2
        return np.c_[centers - half, centers + half]

    @property
    def logits(self):
        return compute_logit(self.scores)

    @property
    def detections(self):
        return np.c_[self.scores.max(1), self.scores.argmax(1)]

    def encode_distances(self, bin_count=1):
        distances = (self.corners - np.tile(self.priors[:, :2], 2)) * [-1, -1, 1, 1]
        distances /= self.priors[:, 2:3]
        if bin_count == 1:
            return distances
        weights = 1 - np.abs(distances[..., None] - np.arange(bin_count))
        return (np.log(weights.clip(1e-9)) + 15).reshape(len(distances), -1)

    def encode_deltas(self, weights=(1, 1, 1, 1), axes="xy"):
        centers, sizes = self.priors[:, :2], self.priors[:, 2:]
        deltas = np.c_[(self.boxes[:, :2] - centers) / sizes, np.log(self.boxes[:, 2:] / sizes)]
        return (deltas[:, [1, 0, 3, 2]] if axes == "yx" else deltas) * weights

    def list_landmarks(self, count):
        return self.boxes[:, None, :2] + np.arange(count)[:, None] * LANDMARK_OFFSET

    def encode_landmarks(self, count, unit):
        offsets = self.list_landmarks(count) - self.priors[:, None, :2]
        return (offsets / np.reshape(unit, (-1, 1, 1))).reshape(len(offsets), -1)

    def split_objectness(self):
        """Return an objectness and class probabilities whose product is the best score."""
        is_object = self.scores.max(1, keepdims=True) > 0.01
        objectness = np.where(is_object, 0.98, 0.001)
        return np.c_[objectness, self.scores / objectness]

    def add_background(self):
        return np.c_[1 - self.scores.sum(1), self.scores]

    def split_levels(self, *tables):
        """Return (1, rows, channels) for each level and table."""
        by_table = (np.split(table, self.level_ends) for table in tables)
        return [part[None] for level in zip(*by_table, strict=True) for part in level]

    def split_maps(self, strides, layout, *tables):
        maps = [
            part.reshape(1, *(math.ceil(side / stride) for side in self.input_size[::-1]), -1)
            for part, stride in zip(
                self.split_levels(*tables), np.repeat(strides, len(tables)), strict=True
            )
        ]
        return maps if layout == "nhwc" else [item.transpose(0, 3, 1, 2).copy() for item in maps]


def encode_anchor_free(scene, form, bin_count=16):
    targets = Targets(scene, list_points(scene.input_size, P5, 0.5), max_distance=7)
    boxes, logits, scores = targets.encode_distances(bin_count), targets.logits, targets.scores
    unit = scene.input_size * 2
    ranked = np.argsort(-scores.max(1))[:100]
    visible = np.dstack([targets.list_landmarks(3), np.full((len(scores), 3), 0.75)])
    return {
        "3 heads": lambda: targets.split_maps(P5, "nchw", np.c_[boxes, logits]),
        "6 heads": lambda: targets.split_maps(P5, "nhwc", logits, boxes)[::-1],
        "9 heads": lambda: targets.split_maps(P5, "nchw", boxes, scores, scores.sum(1)[:, None]),
        "joined heads": lambda: [boxes.T[None].copy(), logits.T[None].copy()],
        "export": lambda: [np.c_[targets.boxes, scores].T[None].copy()],
        "fractions": lambda: [np.c_[targets.boxes / unit, scores].T[None].copy()],
        "corners": lambda: [np.c_[targets.corners, scores].T[None].copy()],
        "rows": lambda: [np.c_[targets.corners, targets.detections][None, ranked]],
        "deepstream": lambda: [np.c_[targets.corners, targets.detections][None]],
        "pose": lambda: [np.c_[targets.boxes / unit, scores, visible.reshape(-1, 9)].T[None]],
        "yolov6": lambda: [np.c_[targets.boxes, np.ones(len(scores)), scores][None]],
    }[form]()


def encode_yolox(scene, is_decoded):
    targets = Targets(scene, list_points(scene.input_size, P5, 0))
    boxes = targets.boxes if is_decoded else targets.encode_deltas()
    return [np.c_[boxes, targets.split_objectness()][None]]


def encode_queries(scene, form):
    side = scene.input_size[0] // 16
    points = np.array(list_points(scene.input_size, [side], 0.5)[0])
    targets = Targets(scene, [np.random.default_rng(0).permutation(points)])
    boxes = targets.boxes / (scene.input_size * 2)
    softmax_logits = np.log(np.roll(targets.add_background(), -1, 1)) + 8
    return {
        "softmax": {"logits": softmax_logits[None], "pred_boxes": boxes[None]},
        "sigmoid": [boxes[None], targets.logits[None]],
        "one table": [np.c_[boxes, targets.scores][None]],
        "rows": [np.c_[boxes, targets.detections][None]],
    }[form]


def encode_torchvision(scene, model, grid=None):
    targets = Targets(scene, list_grid_priors(model, scene.input_size, grid))
    logits, weights = targets.logits, (1, 1, 1, 1)
    if model == "ssd300":  # class 0 is the background
        logits, weights = np.log(targets.add_background()) + 8, (10, 10, 5, 5)
    return {"cls_logits": logits[None], "bbox_regression": targets.encode_deltas(weights)[None]}


def encode_tensorflow(scene, model, form="joined", grid=None):
    targets = Targets(scene, list_grid_priors(model, scene.input_size, grid))
    scores, weights = targets.scores, (1, 1, 1, 1)
    if model == "ssd-mobilenet":
        scores, weights = targets.add_background(), (10, 10, 5, 5)
    boxes = targets.encode_deltas(weights, "yx")
    if form in ("nchw", "nhwc"):
        return targets.split_maps((*P6, 128), form, targets.logits, boxes)
    if form == "anchors":
        anchors = (targets.priors / (scene.input_size * 2))[:, [1, 0, 3, 2]]
        return [anchors, scores[None], boxes[None]]
    return {"box_encodings": boxes[None], "class_predictions": scores[None]}


def encode_retinaface(scene):
    sides = [(16, 32), (64, 128), (256, 512)]
    targets = Targets(scene, list_points(scene.input_size, P5, 0.5, sides=sides))
    return {
        "loc": targets.encode_deltas((10, 10, 5, 5))[None],
        "conf": targets.add_background()[None],
        "landms": targets.encode_landmarks(5, targets.priors[:, 2] / 10)[None],
    }


def encode_boxes(scene, box_format):
    targets = Targets(scene, list_points(scene.input_size, (4, 8), 0.5))
    boxes = targets.boxes if box_format == "cxcywh" else targets.corners / (scene.input_size * 2)
    return [
        targets.scores[None],
        boxes[None, :, [1, 0, 3, 2] if box_format == "yxyx" else slice(4)],
    ]


def encode_mediapipe(scene, strides, counts, landmark_count):
    targets = Targets(scene, list_points(scene.input_size, strides, 0.5, counts))
    boxes = targets.boxes - targets.priors * [1, 1, 0, 0]
    return [np.c_[boxes, targets.encode_landmarks(landmark_count, 1)][None], targets.logits[None]]


def encode_scrfd(scene, has_landmarks):
    targets = Targets(scene, list_points(scene.input_size, P5, 0, (2, 2, 2)), max_distance=7)
    landmarks = [targets.encode_landmarks(5, targets.priors[:, 2])] * has_landmarks
    return targets.split_levels(targets.scores, targets.encode_distances(), *landmarks)


def encode_nanodet(scene, is_plus):
    points = list_points(scene.input_size, P6 if is_plus else P5, 0 if is_plus else 0.5)
    targets = Targets(scene, points, max_distance=7)
    tables = (targets.scores, targets.encode_distances(8))
    return [np.hstack(tables)[None]] if is_plus else targets.split_levels(*tables)


class OutputCase(NamedTuple):
    model: str
    encode: object
    arguments: tuple = ()
    input_size: tuple = (192, 128)
    options: tuple = ()
    landmark_count: int = 0
    has_one_class: bool = False


_ANCHOR_FREE = ("3 heads", "6 heads", "9 heads", "joined heads")
_EXPORTS = ("export", "fractions", "corners", "rows", "deepstream")
_FACE = {"has_one_class": True}
FORMS = {
    **{
        f"yolov8 {form}": OutputCase("yolov8", encode_anchor_free, (form,)) for form in _ANCHOR_FREE
    },
    **{
        f"yolo26 {form}": OutputCase("yolo26", encode_anchor_free, (form, 1))
        for form in _ANCHOR_FREE
    },
    **{f"yolo11 {form}": OutputCase("yolo11", encode_anchor_free, (form,)) for form in _EXPORTS},
    "yolo11 pose": OutputCase(
        "yolo11", encode_anchor_free, ("pose",), options=(("num_keypoints", 3),), landmark_count=3
    ),
    "yolov6": OutputCase("yolov6", encode_anchor_free, ("yolov6",)),
    "yolox raw": OutputCase("yolox", encode_yolox, (False,)),
    "yolox pixels": OutputCase("yolox", encode_yolox, (True,)),
    "detr": OutputCase("detr", encode_queries, ("softmax",)),
    **{
        f"rt-detr {form}": OutputCase("rt-detr", encode_queries, (form,))
        for form in ("sigmoid", "one table", "rows")
    },
    "retinanet": OutputCase("retinanet", encode_torchvision, ("retinanet",)),
    "ssd300": OutputCase("ssd300", encode_torchvision, ("ssd300",), (300, 300)),
    **{
        f"ssd-mobilenet {form}": OutputCase(
            "ssd-mobilenet", encode_tensorflow, ("ssd-mobilenet", form), (300, 300)
        )
        for form in ("joined", "anchors")
    },
    **{
        f"efficientdet {form}": OutputCase(
            "efficientdet", encode_tensorflow, ("efficientdet", form)
        )
        for form in ("joined", "nchw", "nhwc")
    },
    "retinaface": OutputCase("retinaface", encode_retinaface, landmark_count=5, **_FACE),
    **{
        f"boxes {form}": OutputCase("boxes", encode_boxes, (form,), options=(("box_format", form),))
        for form in ("xyxy", "yxyx", "cxcywh")
    },
    "blazeface short": OutputCase(
        "blazeface", encode_mediapipe, ((8, 16), (2, 6), 6), (128, 128), landmark_count=6, **_FACE
    ),
    "blazeface full": OutputCase(
        "blazeface", encode_mediapipe, ((4,), (1,), 6), (192, 192), landmark_count=6, **_FACE
    ),
    "blazepalm": OutputCase(
        "blazepalm", encode_mediapipe, ((8, 16), (2, 6), 7), (192, 192), landmark_count=7, **_FACE
    ),
    "scrfd 6": OutputCase("scrfd", encode_scrfd, (False,), **_FACE),
    "scrfd 9": OutputCase("scrfd", encode_scrfd, (True,), landmark_count=5, **_FACE),
    "nanodet": OutputCase("nanodet", encode_nanodet, (False,)),
    "nanodet-plus": OutputCase("nanodet-plus", encode_nanodet, (True,)),
}
TRUTH = np.array(
    [[10, 14, 42, 58, 0.9, 0], [66, 20, 118, 50, 0.8, 4], [50, 74, 78, 122, 0.7, 1]], float
)


def encode_form(name, truth=TRUTH, class_count=5):
    """Return named float32 tensors, the options that they need, and the expected rows."""
    form, expected = FORMS[name], np.array(truth, float).reshape(-1, 6)
    class_count = 1 if form.has_one_class else class_count
    expected[:, 5] %= class_count
    tensors = form.encode(Scene(expected, class_count, form.input_size), *form.arguments)
    items = tensors.items() if isinstance(tensors, dict) else enumerate(tensors)
    expected[:, 5] += form.model == "ssd300"
    options = {"model": form.model, "input_size": "{}x{}".format(*form.input_size)}
    named = {str(key): tensor.astype(np.float32) for key, tensor in items}
    return named, options | dict(form.options), expected
