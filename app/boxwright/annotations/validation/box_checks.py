"""Dataset-wide checks that the numbers mean what their format says."""

import numpy as np

from boxwright.annotations.table import MAX_FRACTION, AnnotationTable, BoxKind
from boxwright.errors import InputError
from boxwright.geometry.boxes import BoolMask, FloatArray, IndexArray

# About half of real polygons also parse as a box inside the image, and nearly all boxes do.
_MIN_BOX_LIKE_RATE = 0.8
_MAX_AMBIGUOUS_RATE = 0.1
# Of corners misread as a center and a size, about 40% lose at least this fraction to clipping.
_MIN_AREA_LOSS = 0.2
_MIN_CLIPPED_COUNT, _MAX_CLIPPED_RATE = 5, 0.2
# A lower rate applies if one known mistake explains this fraction of the boxes.
_MIN_EXPLAINED_RATE, _MAX_EXPLAINED_CLIPPED_RATE = 0.95, 0.05


def find_ambiguous_rows(table: AnnotationTable) -> BoolMask:
    """Find the YOLO rows that may be polygons or boxes. Raise an error unless they are rare.

    Polygons vary in length, and a box's extra values rarely do. So the rows of the majority length
    are ambiguous if nearly all also parse as boxes. All polygons are ambiguous if the majority
    parse as a box around their other points.
    """
    if (is_score_first := table.kind == BoxKind.SCORE_FIRST).any():
        raise InputError(
            "ambiguous_rows",
            f"{is_score_first.sum():,} rows of six numbers seem to have a confidence score in the "
            f"second column, as in {table.describe_image(table.image[is_score_first.argmax()])}. "
            "Give yolo_rows=score-first for `class score cx cy w h`, or yolo_rows=box for "
            "`class cx cy w h score`.",
            ["yolo_rows"],
            [{"yolo_rows": "score-first"}, {"yolo_rows": "box"}],
        )
    is_ambiguous = table.kind == BoxKind.AMBIGUOUS
    if (is_polygon := table.polygon_lengths > 0).any():
        lengths = table.polygon_lengths[is_polygon]
        has_mode_length = table.polygon_lengths == np.bincount(lengths).argmax()
        box_like_rate = (table.kind[has_mode_length] != BoxKind.ORDINARY).mean()
        if 2 * np.count_nonzero(table.kind == BoxKind.PROBABLE_BOX) > len(lengths):
            is_ambiguous |= is_polygon
        elif 2 * has_mode_length.sum() > len(lengths) and box_like_rate >= _MIN_BOX_LIKE_RATE:
            is_ambiguous |= has_mode_length
    count, total = np.count_nonzero(is_ambiguous), len(is_ambiguous)
    if count > max(_MAX_AMBIGUOUS_RATE * total, 1) or count == total > 0:
        raise InputError(
            "ambiguous_rows",
            f"{count:,} of {total:,} rows have more than five numbers and an ambiguous layout, as "
            f"in {table.describe_image(table.image[is_ambiguous.argmax()])}. Give yolo_rows=box "
            "(or kpt_shape in the dataset's yaml) if the class is followed by a box and then by "
            "landmarks, a track id or similar. Give yolo_rows=polygon if all numbers are vertices. "
            "Convert boxes with an angle to their four corners.",
            ["yolo_rows"],
            [{"yolo_rows": "box"}, {"yolo_rows": "polygon"}],
        )
    return np.asarray(is_ambiguous)


def check_crowd_rate(table: AnnotationTable) -> None:
    """Reject a COCO majority of crowds. Some tools set iscrowd=1 on every run-length mask."""
    if 2 * (count := np.count_nonzero(table.kind == BoxKind.CROWD)) > len(table.kind):
        raise InputError(
            "ambiguous_crowds",
            f"{count:,} of {len(table.kind):,} objects have iscrowd=1, which some tools set on "
            "every mask. Give crowd=true if they are single objects, or else crowd=false.",
            ["crowd"],
            [{"crowd": True}, {"crowd": False}],
        )


def check_units(table: AnnotationTable) -> None:
    """Reject fractions in a pixel format. They could be corners or centers, so none is assumed."""
    indices = np.flatnonzero(~table.fractional[table.image])
    indices = indices[np.maximum(table.xyxy[indices, 2], table.xyxy[indices, 3]) <= MAX_FRACTION]
    indices = indices[(table.xyxy[indices] % 1 != 0).any(1)]
    if 2 * len(indices) > len(table.xyxy):
        raise InputError(
            "invalid_sizes",
            f"{len(indices):,} of {len(table.xyxy):,} boxes lie in their image's first pixel, as "
            f"in {table.describe_image(table.image[indices[0]])}. They look like fractions of the "
            "image; expected pixels. Multiply them by the image's size, or export as YOLO.",
        )


def check_clipping(
    table: AnnotationTable,
    indices: IndexArray,
    low: FloatArray,
    high: FloatArray,
    extent: FloatArray,
) -> None:
    """Reject a table in which clipping removes so much that the boxes must have been misread.

    `indices` are the boxes that extend outside their image. `low`, `high` and `extent` are the
    (2, N) corners and image sizes of all boxes, in the table's units.
    """
    starts, ends, extent = low[:, indices], high[:, indices], extent[:, indices]
    clipped_areas = (np.minimum(ends, extent) - np.maximum(starts, 0)).clip(0).prod(0)
    is_truncated = clipped_areas < (1 - _MIN_AREA_LOSS) * (ends - starts).prod(0)
    if (count := np.count_nonzero(is_truncated)) < _MIN_CLIPPED_COUNT:
        return
    fits_transposed = ((starts >= 0) & (ends <= extent[::-1])).all(0)
    is_transposed = fits_transposed[is_truncated].mean() >= _MIN_EXPLAINED_RATE
    # Corners misread as a center and a size have size > center, which is 3 * low < high.
    is_explained = is_transposed or (3 * low < high).all(0).mean() >= _MIN_EXPLAINED_RATE
    max_rate = _MAX_EXPLAINED_CLIPPED_RATE if is_explained else _MAX_CLIPPED_RATE
    if count >= max_rate * len(table.xyxy):
        example = table.describe_image(table.image[indices[is_truncated.argmax()]])
        cause = (
            "The images' width and height seem to be swapped"
            if is_transposed
            else "Either the image sizes are wrong, or the columns have another meaning, such as "
            "corners in place of a center and a size, or an id before the box"
        )
        raise InputError(
            "boxes_outside_images",
            f"{count:,} of {len(table.xyxy):,} boxes lie {_MIN_AREA_LOSS:.0%} or more outside "
            f"their image, as in {example}. "
            f"{cause}. Correct that or, if the boxes are intended, clip them to their images.",
        )
