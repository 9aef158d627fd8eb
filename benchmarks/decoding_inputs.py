"""Tensors for the decoding benchmarks."""

import numpy as np

from tests.reference import decoding, encoding

_V5, _V4 = encoding.YOLOS["yolov5"], encoding.YOLOS["yolov4"]


def _make_heads(yolo, side, objects, rng):
    boxes = encoding.make_random_boxes(rng, objects, side, 80)
    boxes[:, 2:4] = boxes[:, :2] + (boxes[:, 2:4] - boxes[:, :2]) * 640 / side
    return encoding.encode_yolo(yolo, boxes, 80, (side, side), rng)


def _build_exports(heads):
    export = decoding.build_yolo_export(_V5, heads).astype(np.float32)
    return export, decoding.remove_objectness(export).copy()


def load_yolo_outputs(inputs):
    """Return raw yolov5 heads, their export, and a yolov8 export."""
    if not inputs.real:
        heads = _make_heads(_V5, 640, 12, np.random.default_rng(7))
        return heads, *_build_exports(heads)
    # The real heads are for 384 x 256. They are padded with their top row, which is background.
    heads, real = [], np.load(inputs.real / "networks/yolov5n_heads.npz").values()
    for head, stride in zip(real, _V5.scale_xy, strict=True):
        side = 640 // stride
        heads.append(np.tile(head[:, :, :1], (1, 1, side, 2))[..., :side].copy())
        heads[-1][:, :, : head.shape[2], : head.shape[3]] = head
    (v8_export,) = np.load(inputs.real / "networks/yolov8n_tflite.npz").values()
    v8_export[:, :4] *= 640
    return heads, _build_exports(heads)[0], v8_export


def _make_face_tensors(side, count, rng):
    shapes = {"537": 1, "538": 2, "539": 2, "540": 10}
    tensors = {name: rng.random((1, c, side, side), np.float32) for name, c in shapes.items()}
    tensors["537"] *= 0.1
    tensors["538"] = 1.7 + tensors["538"] / 10
    for y, x in rng.integers(0, side - 2, (count, 2)):
        tensors["537"][0, 0, y : y + 2, x : x + 2] = rng.uniform(0.5, 0.9, (2, 2))
    return tensors


def _quantize_tensors(tensors):
    found = {name: encoding.quantize_array(tensor) for name, tensor in tensors.items()}
    text = ",".join(f"{name}={scale}:{zero}" for name, (_, (scale, zero), _) in found.items())
    return {name: entry[0] for name, entry in found.items()}, text


def generate_features(growth):
    """Yield each feature's name, tensors and options, at `growth` times a small size."""
    rng, stretch = np.random.default_rng(11), np.sqrt(growth)
    side, objects, pixels = int(128 * stretch), 20 * growth, 32 * int(20 * stretch)
    geometry = {"image_size": "1920x1080", "resize": "stretch"}

    def make_maps(model, cells=side, batch=1):
        single = encoding.encode_noisy_heatmaps(model, rng, 20, cells, objects)
        views = [single, {name: tensor[..., ::-1] for name, tensor in single.items()}][:batch]
        return {name: np.concatenate([view[name] for view in views]).copy() for name in single}

    for model in encoding.TENSORS:
        yield model, make_maps(model), {"model": model, **geometry}
    corners, soft = {"model": "cornernet", **geometry}, {"nms": "gaussian", "max_detections": 100}
    yield "cornernet, flip", make_maps("cornernet", batch=2), corners | soft | {"flip": True}
    scaled = {
        f"{name}@{scale}": tensor
        for scale in (0.5, 1, 1.5)
        for name, tensor in make_maps("cornernet", int(side * scale)).items()
    }
    yield (
        "cornernet, merged scales",
        scaled,
        corners | soft | {"scales": "0.5,1,1.5", "merge": True},
    )

    centers, tensors = {"model": "centernet", **geometry}, make_maps("centernet")
    above = centers | {"score_threshold": 0.3}
    yield "centernet, threshold", tensors, above
    yield "centernet, flip", make_maps("centernet", batch=2), centers | {"flip": True}
    yield "centernet, flip, threshold", make_maps("centernet", batch=2), above | {"flip": True}
    features = rng.random((1, 32, side, side), np.float32)
    yield "centernet, gather", tensors | {"id": features}, above | {"gather": "id"}
    joined = {"out": np.concatenate(list(tensors.values()), 1)}
    bind = "heatmap_center=out[:20],size=out[20:22],offset_center=out[22:24]"
    yield "centernet, bind", joined, above | {"bind": bind}
    integers, quantization = _quantize_tensors(tensors)
    yield "centernet, int8", integers, above | {"quantization": quantization}
    yield (
        "centerface",
        _make_face_tensors(side, 2 * objects, rng),
        {"model": "centerface", **geometry},
    )

    yolo = {"input_size": pixels, **geometry}
    heads = _make_heads(_V5, pixels, objects, rng)
    v5_export, v8_export = _build_exports(heads)
    for name, model, tensors in [
        ("raw heads", "yolov4", _make_heads(_V4, pixels, objects, rng)),
        ("raw heads", "yolov5", heads),
        ("export", "yolov5", [v5_export]),
        ("export", "yolov8", [v8_export]),
    ]:
        named = {str(number): tensor for number, tensor in enumerate(tensors)}
        yield f"{model}, {name}", named, {"model": model, **yolo}
    for_map = {"model": "yolov5", "score_threshold": 0.001, "max_detections": 300, **yolo}
    yield "yolov5, threshold 0.001", {str(n): head for n, head in enumerate(heads)}, for_map
