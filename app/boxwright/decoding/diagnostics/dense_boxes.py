"""Evidence that a dense model's box channels have another coding, format or input size."""

import math
from collections.abc import Sequence

import numpy as np

from boxwright.decoding.dense.rows import BatchEntry, RowValues, is_probability_range
from boxwright.decoding.diagnostics.dense_scores import (
    MAX_CONFIDENT_FRACTION,
    MIN_SAMPLE_SIZE,
    NEARLY_ALL,
    build_value_error,
    check_range,
)
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.models.box_coders import AbsoluteCoder, DeltaCoder
from boxwright.options import format_size
from boxwright.tensors.tensor import build_non_finite_error
from boxwright.text import quote_value

BACKGROUND_LOGIT = -3
_MAX_FRACTION = 2  # no grid in pixels stays under this
MAX_DELTA = 6  # in sizes of the prior
_MAX_COMPARED_CELL_COUNT = 256
_MAX_NEIGHBOR_RATIO = 1.3  # under 0.75 in trained networks' outputs with the true input_size
_EXTENT_TOLERANCE = 32  # of a center beyond the input, in pixels


def detect_fractions(entry: BatchEntry, boxes: FloatArray) -> bool:
    """Return whether (N, 4) decoded box values are fractions of the input."""
    coder = entry.binding.output.box_coder
    assert isinstance(coder, AbsoluteCoder)
    if coder.unit:
        return coder.unit == "fractions"
    # The last row of a grid is at its bottom right, so it shows the unit if no other row does.
    width = 2 if coder.box_format == "cxcywh" else 4
    return bool(
        max(entry.last_row["boxes"][:width]) < _MAX_FRACTION
        and boxes[:, :width].max(initial=0) < _MAX_FRACTION
    )


def _has_usual_boxes(entry: BatchEntry, coder: AbsoluteCoder) -> bool:
    """Return whether a few rows show the expected format, so that no sample is needed."""
    binding, has_centers = entry.binding, coder.box_format == "cxcywh"
    if binding.output.priors:  # a square grid ends with a center at its bottom right
        (width, height), (x, y, third, fourth) = binding.input_size, entry.last_row["boxes"]
        side = width if max(x, y) >= _MAX_FRACTION or coder.unit else 1
        is_at_end = min(x, y) / side > 0.55 and (0.55 if side > 1 else 0.9) < max(x, y) / side < 1.1
        is_usual_grid = has_centers and width == height and len(binding.levels) == 3
        return is_usual_grid and is_at_end and (third <= x or fourth <= y)
    rows = [row for row in entry.read_spread_rows("boxes") if any(row)]
    ordered_count = sum(third > x and fourth > y for x, y, third, fourth in rows)
    if not has_centers:
        return ordered_count == len(rows) > 4 and 4 * sum(min(row) < 0 for row in rows) <= len(rows)
    is_in_range = all(
        min(row) > 1e-3 and max(row) <= (1 if coder.unit else math.inf) for row in rows
    )
    return is_in_range and 2 * ordered_count < len(rows)


def check_absolute_boxes(entry: BatchEntry, coder: AbsoluteCoder, selected: IndexArray) -> None:
    if _has_usual_boxes(entry, coder):
        return
    binding, has_centers = entry.binding, coder.box_format == "cxcywh"
    column = entry.get_column("boxes")
    sample = column.dequantize(column.values[entry.sample_indices])
    values = sample[sample.any(1)]  # without the rows that pad an export
    if not len(values):
        return
    is_large = len(values) >= MIN_SAMPLE_SIZE
    is_ordered = (values[:, 2] > values[:, 0]) & (values[:, 3] > values[:, 1])
    ordered_fraction = np.count_nonzero(is_ordered) / len(values)
    far_x, far_y, *far_corner = values.max(0).tolist()
    selected_centers = column.dequantize(column.values[selected[: len(sample)], :2])
    farthest = max(far_x, far_y, *far_corner * (not has_centers), selected_centers.max(initial=0))
    has_fractions = farthest < _MAX_FRACTION
    finding = None
    if is_large and not binding.output.priors and np.count_nonzero(values < 0) > values.size / 5:
        finding = "has many negative values, as offsets from priors do; expected finished boxes."
    elif not has_centers:
        if ordered_fraction < (MAX_CONFIDENT_FRACTION if is_large else 1 / len(values)):
            finding = f"does not hold corners in the order {coder.box_format}."
    elif np.count_nonzero(values[:, 2:] < 0) > len(values) / 2:
        finding = "has negative values in place of widths and heights."
    elif ordered_fraction > NEARLY_ALL and _has_corner_evidence(entry, values):
        finding = "holds the corners x1, y1, x2, y2 in place of centers and sizes."
    elif coder.unit == "fractions":
        is_one_table = binding.output.layout.tensors == "boxes+scores"
        if not is_probability_range((float(values.min()), float(values.max()))):
            finding = "has box values outside [0, 1]; expected fractions of the input."
        elif is_one_table and np.count_nonzero(sample < 1e-3) > NEARLY_ALL * sample.size / 2:
            finding = "has box values near 0, as class scores are."
    elif binding.output.priors and has_fractions and (not binding.levels or coder.unit):
        finding = (
            f"has {binding.segments[0].row_count:,} rows in fractions of the input, as the "
            "queries of a DETR are; expected a row for each prior."
        )
    elif is_large and "objectness" in binding.columns and farthest < MAX_DELTA:
        is_raw = not _is_grid_ordered(values)
        finding = "has centers that follow no grid: it holds raw heads, joined." if is_raw else None
    if finding:
        raise build_value_error(entry, "boxes", finding)
    if binding.output.priors and not has_fractions:
        _check_extent(entry, values, far_x, far_y)


def _has_corner_evidence(entry: BatchEntry, values: FloatArray) -> bool:
    """Sizes can exceed their centers in a few rows, or in constant rows, but not all over."""
    if len(values) >= MIN_SAMPLE_SIZE:
        return bool(np.ptp(values[:, 0]) > np.median(values[:, 2] - values[:, 0]) / 2)
    last_column = entry.sample["scores"][:, -1]
    return "objectness" in entry.sample and bool((last_column == np.rint(last_column)).all())


def _is_grid_ordered(values: FloatArray) -> bool:
    """In a grid, y rises in small steps from one sampled row to the next, except between maps."""
    y = values[:, 1]
    steps = np.abs(y[1:] - y[:-1])
    is_varied = np.count_nonzero(steps) > len(y) / 16 and np.ptp(y) > y.max() / 2
    return bool(is_varied and steps.mean() < 0.8 * y.std())


def _check_extent(entry: BatchEntry, values: FloatArray, x: float, y: float) -> None:
    """Inputs of equal area have equal row counts. `x` and `y` are the farthest centers."""
    width, height = entry.binding.input_size
    is_transposed = max(x - width, y - height) > _EXTENT_TOLERANCE >= max(x - height, y - width)
    is_short = x < 0.8 * width - _EXTENT_TOLERANCE or y < 0.8 * height - _EXTENT_TOLERANCE
    is_full_grid = entry.binding.levels and len(values) == len(entry.sample_indices)
    if (
        is_transposed
        or (is_full_grid and max(x - 1.5 * width, y - 1.5 * height) > _EXTENT_TOLERANCE)
        or (x > 1.5 * width and y > 1.5 * height)
        or (is_short and is_full_grid and _is_grid_ordered(values))
    ):
        raise _build_extent_error(entry, x, y)


def check_finished_centers(entry: BatchEntry, xyxy: FloatArray) -> None:
    """Without a grid, only the candidates can show a transposed `input_size`."""
    width, height = entry.binding.input_size
    if width != height:
        x, y = ((xyxy[:, :2] + xyxy[:, 2:]).max(0) / 2).tolist()
        if max(x - width, y - height) > _EXTENT_TOLERANCE >= max(x - height, y - width):
            raise _build_extent_error(entry, x, y, [{"input_size": f"{height}x{width}"}])


def _build_extent_error(
    entry: BatchEntry, x: float, y: float, suggestions: Sequence[dict[str, str]] = ()
) -> InputError:
    return InputError(
        "geometry_mismatch",
        f"Tensor {quote_value(entry.get_column('boxes').name)} has centers as far as x={x:.0f} and "
        f"y={y:.0f}, which contradicts input_size={format_size(entry.binding.input_size)} (WxH).",
        ["input_size"],
        suggestions,
    )


def check_row_length(entry: BatchEntry) -> None:
    """A flattened map has as many rows as its transpose, but only true neighbors are similar."""
    level, coder = entry.binding.levels[0], entry.binding.output.box_coder
    (width, height), longer = level.map_size, max(level.map_size)
    count = min(width * height - longer, _MAX_COMPARED_CELL_COUNT)
    if width == height or count < _MAX_COMPARED_CELL_COUNT / 2:
        return
    column = entry.get_column("boxes")
    step = 1 if isinstance(coder, AbsoluteCoder) else len(level.sizes)  # an export is anchor-major
    start = (width * height - longer - count) // 2  # a letterbox's padding is featureless
    if column.values.ndim > 2:
        return
    cells = column.dequantize(column.values[start * step :: step, :4][: count + longer])

    def measure_differences(lag: int) -> FloatArray:
        differences: FloatArray = np.abs(cells[:count] - cells[lag : lag + count]) @ np.ones(4)
        return differences

    below, transposed_below = measure_differences(width), measure_differences(height)
    if (
        below.sum() > _MAX_NEIGHBOR_RATIO * transposed_below.sum()
        and below.sum() > _MAX_NEIGHBOR_RATIO * measure_differences(1).sum()
        and np.count_nonzero(below > transposed_below) > MAX_CONFIDENT_FRACTION * count
    ):
        raise InputError(
            "geometry_mismatch",
            f"Tensor {quote_value(column.name)} has a map that is {height} cells wide, and "
            f"input_size={format_size(entry.binding.input_size)} gives {width}. Width comes first.",
        )


def check_deltas(entry: BatchEntry, coder: DeltaCoder, values: FloatArray) -> None:
    if np.median(np.abs(values / coder.weights).max(1)) > MAX_DELTA:
        raise build_value_error(entry, "boxes", "has box values that are too large to be offsets.")


def check_anchor_planes(entry: BatchEntry, are_probabilities: bool) -> None:
    """In an anchor-free head, the box channels of all anchors but the first are class scores."""
    if are_probabilities or max(entry.last_row["boxes"]) > BACKGROUND_LOGIT:
        return
    groups = np.array_split(entry.sample["boxes"], len(entry.binding.levels[0].sizes))
    if len(groups[-1]) and np.median(groups[0]) > -1 and np.median(groups[-1]) < BACKGROUND_LOGIT:
        finding = "has one box in a cell and no anchors, as in YOLOv8 and later."
        raise build_value_error(entry, "boxes", finding)


def check_bins(entry: BatchEntry) -> None:
    """Reject the heads of YOLO26 and of the YOLOs with anchors, whose shapes may be the same."""
    last = entry.last_row["boxes"]
    if sum(last[:4]) / 4 > max(last[4:]):  # four distances, and then class scores
        values = entry.sample["boxes"]
        if np.mean(values[:, :4].mean(1) > values[:, 4:].max(1)) > MAX_CONFIDENT_FRACTION:
            raise build_value_error(entry, "boxes", "has four distances in place of distance bins.")
    channel_count = len(last) + len(entry.last_row["scores"])
    if len(entry.segments[0]) == 1 and channel_count % 3 == 0 and last[4] < -1:
        medians = np.median(np.hstack([entry.sample["boxes"], entry.sample["scores"]]), 0)
        by_anchor = medians.reshape(3, -1)
        if by_anchor[:, :4].min() > -2 and by_anchor[:, 4].max() < BACKGROUND_LOGIT:
            raise build_value_error(
                entry, "boxes", "has a box and an objectness for three anchors."
            )


def check_landmarks(entry: BatchEntry, rows: RowValues) -> None:
    values = rows["landmarks"]
    if not np.minimum.reduce(values, None) > -np.inf:
        raise build_non_finite_error(entry.get_column("landmarks").name, "-inf")
    if values.shape[1] == 3 * entry.binding.landmark_count:
        check_range(entry, "landmarks", values[:, 2::3])
        if np.abs(values).max() < _MAX_FRACTION <= rows["boxes"].max():
            raise build_value_error(entry, "landmarks", "has no positions for num_keypoints.")
