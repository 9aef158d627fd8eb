"""Filtering and repairing the parsed boxes."""

from dataclasses import replace

import numpy as np

from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.table import AnnotationTable, BoxKind, normalize_class_name
from boxwright.annotations.validation.box_checks import (
    check_clipping,
    check_crowd_rate,
    check_units,
    find_ambiguous_rows,
)
from boxwright.annotations.validation.image_sizes import ImageSizeResolver
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import InputError

_FRACTION_TOLERANCE = 1e-5  # rounding to six decimals can put a box just outside its image
_PIXEL_TOLERANCE = 1e-9
_MAX_REPAIR_RATE = 0.1
_EXCLUDED_KINDS = {
    BoxKind.CROWD: "crowd_region",
    BoxKind.IGNORED: "ignored_region",
    BoxKind.NO_EXTENT: "not_a_box",
    BoxKind.UNKNOWN_IMAGE: "unknown_image",
}


def clean_table(
    table: AnnotationTable,
    options: ReadingOptions,
    sizes: ImageSizeResolver,
    format_name: str,
    log: WarningLog,
) -> AnnotationTable:
    """Return the usable boxes that `options` select, with image sizes where they are needed."""
    if options.crowd is None and format_name == "coco":
        check_crowd_rate(table)
    box_count, is_ambiguous = len(table.xyxy), find_ambiguous_rows(table)
    log.add_boxes("ambiguous_row", table, is_ambiguous)
    keep_mask = ~is_ambiguous & (options.difficult | (table.kind != BoxKind.DIFFICULT))
    if options.classes:
        classes = set(map(normalize_class_name, options.classes))
        keep_mask &= np.array([name in classes for name in table.labels])[table.label]
    table = _drop_unusable_boxes(table.keep_boxes(keep_mask), bool(options.crowd), log)
    check_units(table)
    table = _repair_geometry(sizes.resolve_sizes(table, log), log)
    if not len(table.xyxy):
        filters = {"classes": options.classes, "difficult": not options.difficult}
        names = [name for name, is_set in filters.items() if is_set and not keep_mask.all()]
        causes = " ".join(map(str, log.warnings)) or f"{' and '.join(names)} excluded them all."
        raise InputError(
            "no_boxes",
            f"No usable box is left of the {box_count:,} in the {format_name} files. {causes}",
            names,
            [{name: None} for name in names],
        )
    return table


def _drop_unusable_boxes(table: AnnotationTable, crowd: bool, log: WarningLog) -> AnnotationTable:
    keep_mask = table.kind <= BoxKind.CROWD if crowd else table.kind < BoxKind.CROWD
    if keep_mask.all() and np.isfinite(table.xyxy).all():
        return table
    for kind, code in _EXCLUDED_KINDS.items():
        log.add_boxes(code, table, (table.kind == kind) & ~keep_mask)
    is_readable = np.isfinite(table.xyxy).all(1)
    log.add_boxes("unreadable_box", table, keep_mask & ~is_readable)
    is_real_image = np.ones(len(table.files), bool)
    is_real_image[table.image[table.kind == BoxKind.UNKNOWN_IMAGE]] = False
    return table.keep_boxes(keep_mask & is_readable).keep_images(is_real_image)


def _repair_geometry(table: AnnotationTable, log: WarningLog) -> AnnotationTable:
    """Order the corners, clip to the image, and drop boxes with no remaining area."""
    corners = np.ascontiguousarray(table.xyxy.T)  # (4, N): NumPy is slow along a short last axis
    image_wh = np.where(table.image_wh > 0, table.image_wh, np.inf).T
    extent = np.where(table.fractional, 1.0, image_wh).take(table.image, axis=1)
    low, high = np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])
    tolerance = np.where(table.fractional, _FRACTION_TOLERANCE, _PIXEL_TOLERANCE)[table.image]
    is_outside = ((low < -tolerance) | (high > extent + tolerance)).any(0)
    check_clipping(table, np.flatnonzero(is_outside), low, high, extent)
    low, high = np.maximum(low, 0), np.minimum(high, extent)
    is_empty = (high <= low).any(0)
    masks = {
        "swapped_corners": (corners[:2] > corners[2:]).any(0),
        "clipped_box": is_outside & ~is_empty,
        "empty_box": is_empty,
    }
    for code, mask in masks.items():
        log.add_boxes(code, table, mask)
        if (rate := np.count_nonzero(mask) / max(len(mask), 1)) >= _MAX_REPAIR_RATE:
            message = (
                f"{rate:.0%} of the boxes are counted under {code}, which suggests a broken "
                "export. Check the image sizes and the order of the coordinates."
            )
            log.add_boxes("broken_export", table, mask, message)
    return replace(table, xyxy=np.concatenate([low, high]).T).keep_boxes(~is_empty)
