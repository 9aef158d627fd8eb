"""Boxes in input pixels, from a table of annotations or from a caller's array of sizes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.anchors.options import AnchorOptions, AnchorResize
from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.table import AnnotationTable
from boxwright.errors import InputError, Notice, OptionError
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.geometry.resize import compute_resize_transform

_MAX_SIDE = 2_000_000  # the fit packs both sides of a box into one integer
_MIN_SIDE = 1e-9  # prevents a division by zero


@dataclass(frozen=True)
class BoxLocations:
    centers: FloatArray  # (2, box_count)
    image_indices: IndexArray  # (box_count,)
    input_sizes: FloatArray  # (2, image_count): the network input that each image is resized to


@dataclass(frozen=True)
class InputBoxes:
    """Boxes in input pixels, with x and y along the first axis."""

    sizes: FloatArray  # (2, box_count)
    locations: BoxLocations | None = None  # None for an array of sizes

    def __len__(self) -> int:
        return int(self.sizes.shape[1])

    @property
    def image_indices(self) -> IndexArray:
        """Without locations, each box counts as one image."""
        return self.locations.image_indices if self.locations else np.arange(len(self))

    def select_boxes(self, indices: IndexArray | slice) -> InputBoxes:
        old = self.locations
        new = old and BoxLocations(
            old.centers[:, indices], old.image_indices[indices], old.input_sizes
        )
        return InputBoxes(np.ascontiguousarray(self.sizes[:, indices]), new)

    def scale_boxes(self, factor: float | FloatArray) -> InputBoxes:
        """Scale the boxes and their inputs by one factor, or by (2, 1) factors for x and y."""
        old = self.locations
        new = old and BoxLocations(
            old.centers * factor, old.image_indices, old.input_sizes * factor
        )
        return InputBoxes(self.sizes * factor, new)


@np.errstate(all="ignore")  # an overflow fails the check against _MAX_SIDE
def convert_table_boxes(
    table: AnnotationTable, input_size: tuple[int, int], resize: AnchorResize
) -> InputBoxes:
    is_known = table.image_wh > 0
    image_sizes = np.where(is_known, table.image_wh, 1)
    if resize == "none":
        extents = np.ones_like(image_sizes)  # a lower bound on each unknown image size
        np.maximum.at(extents, table.image, table.xyxy[:, 2:])
        known_sizes = np.where(is_known, image_sizes, extents)
        transform = compute_resize_transform(known_sizes, None, "none", "top-left")
    else:
        transform = compute_resize_transform(image_sizes, input_size, resize)
    pixels_per_unit = np.where(table.fractional[:, None], image_sizes, 1)
    scale = (transform.scale * pixels_per_unit).T.take(table.image, axis=1)
    top_left, bottom_right = np.split(np.ascontiguousarray(table.xyxy.T), 2)
    sizes = (bottom_right - top_left) * scale
    if not (is_valid := (sizes <= _MAX_SIDE).all(0)).all():
        raise InputError(
            "invalid_sizes",
            f"{table.describe_image(table.image[is_valid.argmin()])} has a box side of "
            f"{sizes[:, is_valid.argmin()].max():g} input pixels; expected up to {_MAX_SIDE:,}.",
        )
    centers = (top_left + bottom_right) / 2 * scale + transform.offset.T.take(table.image, axis=1)
    locations = BoxLocations(centers, table.image, np.clip(transform.input_size.T, 1, _MAX_SIDE))
    return InputBoxes(np.maximum(sizes, _MIN_SIDE, out=sizes), locations)


def to_size_rows(source: Any) -> NDArray[Any]:
    """Convert `source` to a numeric array of shape (N, 2), or raise InputError."""
    try:
        rows = np.asarray(source)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("invalid_sizes", f"The box sizes are not an array: {error}") from None
    if rows.ndim != 2 or rows.shape[1] != 2 or rows.dtype.kind not in "fiu":
        raise InputError(
            "invalid_sizes",
            "Expected a path, an archive's bytes, or an (N, 2) array of widths and heights; "
            f"found {rows.dtype} of shape {rows.shape}.",
        )
    return rows


def convert_array_boxes(source: Any, options: AnchorOptions) -> tuple[InputBoxes, list[Notice]]:
    values = options.model_dump(include=set(ReadingOptions.model_fields) - {"difficult", "crowd"})
    if names := [name for name, value in values.items() if value is not None]:
        detail = f"Option {names[0]}={values[names[0]]} needs annotations, not an array."
        raise OptionError("invalid_option", detail, names, [dict.fromkeys(names)])
    with np.errstate(all="ignore"):
        sizes = to_size_rows(source).T.astype(np.float64, order="C")
    if not (is_valid := ((sizes >= 0) & (sizes <= _MAX_SIDE)).all(0)).all():
        row = int(is_valid.argmin())
        raise InputError(
            "invalid_sizes",
            f"Row {row} is {sizes[:, row].tolist()}; expected pixels from 0 to {_MAX_SIDE:,}.",
        )
    warnings = []
    if count := len(empty_rows := np.flatnonzero((sizes == 0).any(0))):
        examples = [f"row {row}" for row in empty_rows[:5]]
        warnings.append(Notice("empty_box", "Boxes with no area were skipped.", count, examples))
        sizes = np.delete(sizes, empty_rows, axis=1)
    if not sizes.size:
        raise InputError("no_boxes", "The array holds no box with an area.")
    return InputBoxes(np.maximum(sizes, _MIN_SIDE, out=sizes)), warnings
