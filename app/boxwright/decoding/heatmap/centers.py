"""CenterNet's objects as points (Zhou et al., 2019): each center peak carries its box's size."""

from dataclasses import replace

import numpy as np

from boxwright.decoding.candidates import LANDMARKS, VALUES, Boxes
from boxwright.decoding.coordinates import CoordinateTransform
from boxwright.decoding.diagnostics import heatmap_checks
from boxwright.decoding.heatmap.map_detector import DEFAULTS, MapDetector
from boxwright.decoding.heatmap.peaks import Peaks
from boxwright.decoding.heatmap.views import MapView
from boxwright.geometry.boxes import FloatArray, compute_sizes
from boxwright.tensors.binding import TensorSpec
from boxwright.tensors.sort_keys import check_finite

HEATMAP = TensorSpec("heatmap_center", aliases=("hm", "ct_heat"), is_heatmap=True)
OFFSET = TensorSpec("offset_center", (2,), ("reg", "ct_regr"), optional=True)
_SIZE = TensorSpec("size", (2, 1, 4), ("wh",))
_LANDMARKS = TensorSpec(LANDMARKS, (10,), ("540",))
_LANDMARK_SHAPE = (5, 2)  # the eyes, the nose and the corners of the mouth


def _propose_boxes(views: list[MapView], transform: CoordinateTransform) -> Boxes:
    view, context = views[0], views[0].context
    peaks, size_name = view.peaks[HEATMAP.role], view.tensors[_SIZE.role].name
    distances = _read_edge_distances(view, peaks)
    for mirrored in views[1:]:
        flipped = peaks._replace(x=transform.map_size[0] - 1 - peaks.x)
        distances = (distances + _read_edge_distances(mirrored, flipped)[:, [2, 1, 0, 3]]) / 2
    centers = peaks.get_xy() + (context.options.center_bias or 0)
    if OFFSET.role in view.tensors:
        offsets, name = view.read_pairs(OFFSET, peaks), view.tensors[OFFSET.role].name
        if view.has_default_bias:
            heatmap_checks.warn_centered_offsets(name, offsets, peaks.score, context)
        sizes = size_name, view.read_channels(_SIZE.role, peaks)
        heatmap_checks.check_offsets(name, OFFSET.role, offsets, peaks.score, sizes)
        centers += offsets
    xyxy = np.concatenate([centers - distances[:, :2], centers + distances[:, 2:]], 1)
    box_sizes = compute_sizes(xyxy)
    heatmap_checks.check_sizes(size_name, box_sizes, peaks.score, context)

    boxes = Boxes(xyxy, peaks.score, peaks.class_id, _gather_values(view, peaks))
    if LANDMARKS in view.tensors:  # fractions of the box, from its top-left corner
        fractions = view.read_pairs(_LANDMARKS, peaks).reshape(len(xyxy), *_LANDMARK_SHAPE)
        boxes.columns[LANDMARKS] = xyxy[:, None, :2] + fractions * box_sizes[:, None]
    transform.move_to_pixels(boxes)
    return boxes


def _read_edge_distances(view: MapView, peaks: Peaks) -> FloatArray:
    """Return (N, 4) distances in cells from each center to the left, top, right and bottom."""
    options, sizes = view.context.options, view.read_pairs(_SIZE, peaks)
    sizes = (np.exp(sizes) if options.size_encoding == "log" else sizes) * options.size_scale
    channel_count = sizes.shape[1]
    return sizes if channel_count == 4 else np.concatenate([sizes / 2] * (4 // channel_count), 1)


def _gather_values(view: MapView, peaks: Peaks) -> dict[str, FloatArray]:
    options, columns, size = view.context.options, {}, 0
    for role in (VALUES + name for name in options.gather or ()):
        tensor = view.tensors[role]
        size += len(peaks.score) * tensor.values.shape[1] * 8 * len(options.scales or [1])
        view.context.limits.check_limit("max_tensor_bytes", size, "Bytes of gathered values")
        columns[role] = view.read_channels(role, peaks)
        check_finite(tensor.replace_values(columns[role]))
    return columns


CENTERNET = MapDetector(
    heads=(HEATMAP, _SIZE, OFFSET),
    propose_boxes=_propose_boxes,
    is_center_model=True,
    defaults=DEFAULTS | {"size_encoding": "linear"},
    option_names=("bind", "axes", "scales", "size_encoding", "size_scale", "center_bias", "gather"),
)

# CenterFace (Xu et al., 2019). The aliases are the output names in its ONNX file.
CENTERFACE = replace(
    CENTERNET,
    heads=(
        replace(HEATMAP, aliases=("537",)),
        replace(_SIZE, channels=(2,), aliases=("538",)),
        replace(OFFSET, aliases=("539",), optional=False),
        _LANDMARKS,
    ),
    defaults={
        "kernel": 1,
        "axes": "yx",
        "size_encoding": "log",
        "center_bias": 0.5,
        "score_threshold": 0.5,
        "nms": "hard",
        "iou_threshold": 0.3,
    },
    columns={LANDMARKS: _LANDMARK_SHAPE},
)
