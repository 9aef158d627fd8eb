"""YOLO text: one row per object, in fractions of the image.

A row is a class id and then either `cx cy w h`, optionally followed by a confidence or keypoints,
`score cx cy w h`, or the `x y` pairs of a polygon. Corner arrays here have the shape (4, N).
"""

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.formats.parsing import (
    FileBatch,
    FormatMismatchError,
    ParseContext,
    ParseError,
    index_class_ids,
)
from boxwright.annotations.formats.syntax.number_rows import NumberRows, parse_rows
from boxwright.annotations.table import MAX_FRACTION, AnnotationTable, BoxKind, build_table
from boxwright.geometry.boxes import BoolMask, IndexArray

_BOX_LENGTH, _SCORED_BOX_LENGTH, _QUAD_LENGTH = 5, 6, 9  # values per row
_MAX_COORDINATE = 2.0
_MIN_READABLE_FRACTION = 0.25  # rows of another format can be readable by chance
_LARGE_FILE_BYTES, _PROBE_BYTES = 1 << 18, 1 << 14
_EDGE_TOLERANCE = 0.05  # how far a box may extend past its image, as a fraction of its side
_LANDMARK_TOLERANCE = 0.25  # how far a landmark may lie outside its box, likewise
_SKEW_TOLERANCE = 0.25  # deviation from a parallelogram, as a fraction of the diagonal


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    for path, content in files:
        if len(content) > _LARGE_FILE_BYTES:  # probably another format, which a prefix reveals
            parse_files([(path, content[:_PROBE_BYTES])], context)
    rows = parse_rows([content for _, content in files])
    columns = rows.take_columns(_BOX_LENGTH)
    is_scored = rows.lengths == _SCORED_BOX_LENGTH
    if context.yolo_rows == "score-first":
        columns[1:, is_scored] = rows.keep_rows(is_scored).take_columns(_SCORED_BOX_LENGTH)[2:]
    corners = _convert_to_corners(columns[1:])
    names, is_readable = index_class_ids(columns[0])
    is_readable &= (np.abs(corners) <= _MAX_COORDINATE).all(0)
    if context.yolo_rows != "score-first":
        is_readable &= ~_has_track_id(rows.lengths, columns[1])
    if not is_readable.all():
        _check_files(rows, is_readable)
        names, _ = index_class_ids(np.where(is_readable, columns[0], np.nan))

    kind, polygon_lengths = (
        np.zeros(len(is_readable), np.uint8),
        np.zeros_like(is_readable, np.int32),
    )
    is_polygon = is_readable & (rows.lengths > _BOX_LENGTH)
    if context.yolo_rows == "score-first":
        is_polygon &= ~is_scored
    if is_polygon.any() and context.yolo_rows != "box":
        if context.yolo_rows != "polygon":
            is_polygon[is_polygon] = ~_is_extended_box(rows.keep_rows(is_polygon), context)
        polygons, boxes = rows.keep_rows(is_polygon), corners[:, is_polygon]
        corners[:, is_polygon] = bounds = _enclose_points(polygons, start=1)
        if context.yolo_rows != "polygon":
            conditions = {  # the first true condition applies
                BoxKind.AMBIGUOUS: np.isnan(bounds[0]),
                BoxKind.ORDINARY: _is_parallelogram(polygons),
                BoxKind.PROBABLE_BOX: _contains_points(polygons, boxes),
                BoxKind.POSSIBLE_BOX: _is_inside_image(boxes) & ~_is_closed_polygon(polygons),
            }
            kind[is_polygon] = np.select(list(conditions.values()), list(conditions))
            polygon_lengths[is_polygon] = polygons.lengths
    if (
        context.yolo_rows is None
        and is_scored.any()
        and _has_leading_score(rows.keep_rows(is_scored))
    ):
        kind[is_scored] = BoxKind.SCORE_FIRST
    corners[:, ~is_readable] = np.nan
    return build_table(
        files=[path for path, _ in files],
        xyxy=corners.T,
        image=rows.file_indices,
        names=names,
        kind=kind,
        polygon_lengths=polygon_lengths,
        fractional=True,
    )


def _convert_to_corners(cxcywh: NDArray[np.float64]) -> NDArray[np.float64]:
    center, radii = cxcywh[:2], cxcywh[2:] / 2
    return np.concatenate([center - radii, center + radii])


def _has_track_id(lengths: IndexArray, second_column: NDArray[np.float64]) -> BoolMask:
    """JDE and FairMOT put an integer before the box. A real center is never an integer."""
    return np.asarray((lengths == _SCORED_BOX_LENGTH) & (second_column == np.rint(second_column)))


def _has_leading_score(rows: NumberRows) -> bool:
    """Compare the two layouts of six numbers. A misread box tends to extend outside the image."""
    columns = rows.take_columns(_SCORED_BOX_LENGTH)
    leading_count = _is_inside_image(_convert_to_corners(columns[2:])).sum()
    trailing_count = _is_inside_image(_convert_to_corners(columns[1:5])).sum()
    is_score = (columns[1] >= 0) & (columns[1] <= 1)
    return bool(2 * is_score.sum() > len(is_score) and leading_count > trailing_count)


def _check_files(rows: NumberRows, is_readable: BoolMask) -> None:
    """Reject the first file in which nearly all rows are unreadable."""
    row_counts = np.bincount(rows.file_indices)
    is_invalid = np.bincount(rows.file_indices, is_readable) < _MIN_READABLE_FRACTION * row_counts
    if not is_invalid.any():
        return
    rows = rows.keep_rows(rows.file_indices == is_invalid.argmax())
    columns = rows.take_columns(_SCORED_BOX_LENGTH)
    if _has_track_id(rows.lengths, columns[1]).all() and columns[2:].max() <= MAX_FRACTION:
        raise ParseError(
            "its rows have an id before the box, which is a format that Boxwright does not read. "
            "Remove the second column or, if it is a score, give yolo_rows=score-first"
        )
    if (rows.lengths == _BOX_LENGTH).all():
        raise ParseError(
            "its rows are not a class id and four fractions of the image. Rows of pixels are "
            "a format that Boxwright does not read"
        )
    if len(rows.lengths) == 1 and rows.lengths[0] < _BOX_LENGTH:
        raise ParseError(f"it is truncated: its only row has {rows.lengths[0]} numbers, not 5")
    raise FormatMismatchError


def _is_extended_box(rows: NumberRows, context: ParseContext) -> BoolMask:
    """Find boxes followed by a confidence, or by keypoints that `kpt_shape` or flags identify."""
    scores, extra_counts = rows.take_columns(_SCORED_BOX_LENGTH)[-1], rows.lengths - _BOX_LENGTH
    is_box: BoolMask = (extra_counts == 1) & (scores >= 0) & (scores <= 1)
    is_box |= np.isin(extra_counts, list(context.keypoint_value_counts))
    has_flag = np.isin(rows.take_columns(_BOX_LENGTH + 3)[-1], (0, 1, 2))
    if (mask := ~is_box & (extra_counts % 3 == 0) & has_flag).any():
        flags, offsets = rows.keep_rows(mask).slice_rows(_BOX_LENGTH + 2, step=3)
        has_only_flags = np.logical_and.reduceat(np.isin(flags, (0, 1, 2)), offsets)
        # A polygon along the image's edge has integers too, but never a 2 or an odd count.
        is_pose = (np.maximum.reduceat(flags, offsets) == 2) | (extra_counts[mask] % 2 == 1)
        values, offsets = rows.keep_rows(mask).slice_rows(_BOX_LENGTH, step=1)
        is_box[mask] = (has_only_flags & is_pose) | np.logical_and.reduceat(values == 0, offsets)
    return is_box


def _enclose_points(rows: NumberRows, start: int) -> NDArray[np.float64]:
    """Return the bounds of the `x y` pairs from column `start`, or NaN if they are not points."""
    axes = rows.slice_rows(start, step=2), rows.slice_rows(start + 1, step=2)
    corners = np.array(
        [ufunc.reduceat(*axis) for ufunc in (np.minimum, np.maximum) for axis in axes]
    )
    is_in_range = ((corners >= 1 - MAX_FRACTION) & (corners <= MAX_FRACTION)).all(0)
    return np.where(is_in_range & (rows.lengths % 2 == 1), corners, np.nan)


def _contains_points(rows: NumberRows, boxes: NDArray[np.float64]) -> BoolMask:
    """Find boxes that contain the row's further points, but not their own (w, h) as a point."""
    mask = rows.lengths > _SCORED_BOX_LENGTH
    bounds, low, high = _enclose_points(rows.keep_rows(mask), _BOX_LENGTH), boxes[:2], boxes[2:]
    size = (high - low)[:, mask]
    low, high = (
        low[:, mask] - _LANDMARK_TOLERANCE * size,
        high[:, mask] + _LANDMARK_TOLERANCE * size,
    )
    is_inside = ((bounds[:2] >= low) & (bounds[2:] <= high)).all(0)
    mask[mask] = is_inside & ((size < low) | (size > high)).any(0)
    return mask


def _is_inside_image(corners: NDArray[np.float64]) -> BoolMask:
    tolerance = _EDGE_TOLERANCE * (corners[2:] - corners[:2])
    return np.asarray(((corners[:2] >= -tolerance) & (corners[2:] <= 1 + tolerance)).all(0))


def _is_closed_polygon(rows: NumberRows) -> BoolMask:
    """Roboflow repeats the first vertex at the end."""
    first, last = rows.take_columns(3)[1:], rows.values[rows.starts + rows.lengths - [[2], [1]]]
    return np.asarray((rows.lengths >= _QUAD_LENGTH) & (first == last).all(0))


def _is_parallelogram(rows: NumberRows) -> BoolMask:
    """Oriented boxes have diagonals that bisect each other, under any scaling of the axes."""
    a, b, c, d = rows.take_columns(_QUAD_LENGTH)[1:].reshape(4, 2, -1)
    skew = np.hypot(*(a + c - b - d))
    diagonal = np.minimum(np.hypot(*(a - c)), np.hypot(*(b - d)))
    return np.asarray((rows.lengths == _QUAD_LENGTH) & (skew <= _SKEW_TOLERANCE * diagonal))
