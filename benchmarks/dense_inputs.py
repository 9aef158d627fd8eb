"""Tensors and options for the dense-model benchmarks: real outputs if available, else generated."""

import json

import numpy as np

from benchmarks.dense_baselines import compute_grid
from benchmarks.dense_yolo import STRIDES, compute_bin_means, compute_sigmoid

YOLO_INPUT_SIZE = np.array([640, 640])
ROWS_PER_OBJECT = 4


def load_case(data_directory, name):
    """Return a case's float32 tensors and options, or None if `data_directory` lacks the case."""
    if not data_directory or not (path := data_directory / f"detectors/{name}.npz").exists():
        return None
    options = json.loads(path.with_name("cases.json").read_text())[name]["options"]
    with np.load(path) as archive:
        return {key: array.astype(np.float32) for key, array in archive.items()}, options


def _generate_normal(mean, deviation, *shape):
    return np.random.default_rng(shape).normal(mean, deviation, shape).astype(np.float32)


def _generate_logits(row_count, class_count, object_count=8):
    """Return (row_count, class_count) background logits, with adjacent rows high for an object."""
    logits = _generate_normal(-9, 1, row_count, class_count)
    random = np.random.default_rng(0)
    for group in random.choice(row_count // ROWS_PER_OBJECT, object_count, replace=False):
        rows = slice(group * ROWS_PER_OBJECT, (group + 1) * ROWS_PER_OBJECT)
        logits[rows, random.integers(class_count)] = random.uniform(0.5, 3, ROWS_PER_OBJECT)
    return logits


def _generate_scores(row_count, class_count):
    return compute_sigmoid(_generate_logits(row_count, class_count))


def _generate_bin_logits(row_count, bin_count):
    """Return (row_count, 4 * bin_count) logits whose distributions peak near 5 cells."""
    peaks = _generate_normal(5, 0.3, row_count, 4, 1)
    return (6 - 2 * abs(np.arange(bin_count, dtype=np.float32) - peaks)).reshape(row_count, -1)


def _split_levels(rows):
    """Convert (8400, channels) rows to one (1, channels, H, W) head for each of STRIDES."""
    levels = zip(np.split(rows, [6400, 8000]), (80, 40, 20), strict=True)
    return [np.ascontiguousarray(level.T).reshape(1, -1, side, side) for level, side in levels]


def _join_levels(heads):
    return np.concatenate([head.reshape(head.shape[1], -1).T for head in heads])


def generate_yolov8_heads(object_count=8):
    columns = [_generate_bin_logits(8400, 16), _generate_logits(8400, 80, object_count)]
    return _split_levels(np.concatenate(columns, 1))


def load_yolov8_heads(data_directory):
    """Return YOLOv8n's dequantized (1, 144, H, W) heads at 640, or None without the data."""
    if not (case := load_case(data_directory, "yolov8_int8_heads")):
        return None
    tensors, options = case
    scale, zero_point = map(float, options["quantization"].split(":"))
    levels = [np.concatenate([tensors[f"box{i}"], tensors[f"cls{i}"]], 3) for i in range(3)]
    rows = np.concatenate([level.reshape(-1, 144) for level in levels])
    # Jitter of a tenth of a step removes score ties, which NMS implementations break differently.
    return _split_levels((rows - zero_point + _generate_normal(0, 0.1, 8400, 144)) * scale)


def convert_to_yolo26_heads(heads):
    """Replace the 64 distribution channels of YOLOv8 `heads` by their 4 mean distances."""
    rows = _join_levels(heads)
    return _split_levels(np.concatenate([compute_bin_means(rows[:, :64]), rows[:, 64:]], 1))


def convert_to_export(heads):
    """Decode YOLOv8 `heads` to a (1, 4 + C, 8400) export of centers, sizes and scores."""
    rows = _join_levels(heads)
    centers, strides = compute_grid(YOLO_INPUT_SIZE, STRIDES, offset=0.5)
    top_left, bottom_right = np.split(compute_bin_means(rows[:, :64]) * strides, 2, 1)
    boxes = [centers + (bottom_right - top_left) / 2, top_left + bottom_right]
    return np.concatenate([*boxes, compute_sigmoid(rows[:, 64:])], 1).T[None].copy()


def convert_to_pose_export(export):
    """Merge the classes of `export` and add 17 keypoints at each center: (1, 56, 8400)."""
    keypoint = np.concatenate([export[:, :2], np.full_like(export[:, :1], 0.9)], 1)
    return np.concatenate([export[:, :4], export[:, 4:].max(1, keepdims=True), *[keypoint] * 17], 1)


def convert_to_finished_rows(export):
    """Select the 300 best columns of `export` as (1, 300, 6) corners, score and class id."""
    rows = export[0].T[np.argsort(-export[0, 4:].max(0))[:300]]
    corners = [rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]
    columns = [*corners, rows[:, 4:].max(1), rows[:, 4:].argmax(1)]
    return np.column_stack(columns).astype(np.float32)[None]


def generate_case(model):
    """Return generated tensors by name, and options, for `model` at its usual input size."""
    options = {"model": model, "score_threshold": 0.5, "iou_threshold": 0.45}
    match model:
        case "yolov6":
            side, rows = 640, convert_to_export(generate_yolov8_heads())[0].T
            tensors = {"output": np.insert(rows, 4, 1, axis=1)}
        case "yolox":
            side, objectness = 416, _generate_scores(3549, 1)
            offsets = _generate_normal([0.5, 0.5, 2, 2], 0.2, 3549, 4)
            scores = compute_sigmoid(_generate_normal([3] + [-5] * 79, 1, 3549, 80))
            tensors = {"output": np.concatenate([offsets, objectness, scores], 1)}
        case "detr" | "rt-detr":
            logits = _generate_logits(*((100, 92) if model == "detr" else (300, 80)))
            if model == "detr":
                logits[:, -1] = 0
            boxes = compute_sigmoid(_generate_normal([0, 0, -2, -2], 0.5, len(logits), 4))
            options = {"model": model, "image_size": "640x480", "resize": "stretch"}
            tensors = {"logits": logits[None], "pred_boxes": boxes[None]}
            return tensors, options | {"score_threshold": 0.5}
        case "retinanet" | "ssd300":
            side, row_count = (512, 49104) if model == "retinanet" else (300, 8732)
            logits = _generate_logits(row_count, 91)
            if model == "ssd300":
                logits[:, 0] = 0
            offsets = _generate_normal(0, 0.2, row_count, 4)
            tensors = {"cls_logits": logits, "bbox_regression": offsets}
        case "retinaface":
            side, scores = 640, _generate_scores(16800, 1)
            options["anchors"] = "16,16, 32,32, 64,64, 128,128, 256,256, 512,512"
            tensors = {
                "loc": _generate_normal(0, 1, 16800, 4),
                "conf": np.concatenate([1 - scores, scores], 1),
                "landms": _generate_normal(0, 2, 16800, 10),
            }
        case "boxes":
            side, scores = 640, _generate_scores(8400, 1)
            centers = compute_grid(YOLO_INPUT_SIZE, STRIDES, offset=0.5)[0] / side
            options |= {"box_format": "xyxy", "bind": "boxes=boxes,scores=scores[1:2]"}
            tensors = {
                "boxes": np.concatenate([centers - 0.05, centers + 0.05], 1),
                "scores": np.concatenate([1 - scores, scores], 1),
            }
        case "blazeface" | "blazepalm":
            side, row_count, value_count = (
                (128, 896, 12) if model == "blazeface" else (192, 2016, 14)
            )
            means = [0, 0, 30, 30] + [0] * value_count
            tensors = {
                "regressors": _generate_normal(means, 2, row_count, len(means)),
                "classificators": _generate_logits(row_count, 1, object_count=2),
            }
        case "scrfd":
            side, tensors = 640, {}
            for stride in STRIDES:
                row_count = 2 * (side // stride) ** 2
                tensors[f"score_{stride}"] = _generate_scores(row_count, 1)
                tensors[f"bbox_{stride}"] = _generate_normal(3, 0.3, row_count, 4)
                tensors[f"kps_{stride}"] = _generate_normal(0, 1, row_count, 10)
        case "nanodet":
            tensors = {}
            for index, row_count in enumerate((1600, 400, 100)):
                tensors[f"cls_score{index}"] = _generate_scores(row_count, 80)
                tensors[f"bbox_pred{index}"] = _generate_bin_logits(row_count, 8)
            return tensors, options | {"input_size": "320x320"}
        case "nanodet-plus":
            side, columns = 416, [_generate_scores(3598, 80), _generate_bin_logits(3598, 8)]
            tensors = {"output": np.concatenate(columns, 1)}
        case "ssd-mobilenet" | "efficientdet":
            side, *shape = (300, 1917, 91) if model == "ssd-mobilenet" else (320, 19206, 90)
            offsets = _generate_normal(0, 0.2, shape[0], 4)
            tensors = {"box_encodings": offsets, "class_predictions": _generate_scores(*shape)}
    tensors = {name: np.ascontiguousarray(array)[None] for name, array in tensors.items()}
    return tensors, options | {"input_size": f"{side}x{side}"}
