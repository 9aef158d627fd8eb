"""Detects an `image_size` with its height first, from boxes that lie in the input's padding."""

import numpy as np

from boxwright.decoding.candidates import Boxes
from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.options import DecodeOptions
from boxwright.errors import InputError
from boxwright.geometry.boxes import BoolMask, FloatArray
from boxwright.geometry.resize import compute_resize_transform
from boxwright.options import format_size

_CONFIDENT_SCORE = 0.5
_MIN_VISIBLE_FRACTION = 0.2  # of a side; the box of an object at the border may overhang the image
_MIN_OUTSIDE_FRACTION = 0.25  # of the confident boxes


def check_image_size(boxes: Boxes, image_size: PixelSize, options: DecodeOptions) -> None:
    """Check unclipped candidates, in the pixels of an image of `image_size`."""
    width, height = image_size
    if width == height or options.resize not in ("letterbox", "none") or not len(boxes.score):
        return
    xyxy = boxes.xyxy
    doubled_x, doubled_y = (xyxy[:, :2] + xyxy[:, 2:]).T.tolist()
    if (
        min(doubled_x + doubled_y) >= 0
        and max(doubled_x) <= 2 * width
        and max(doubled_y) <= 2 * height
    ):
        return  # every center lies in the image
    xyxy = xyxy[boxes.score >= _CONFIDENT_SCORE]
    outside_count = np.count_nonzero(_find_outside(xyxy, image_size))
    if outside_count < max(_MIN_OUTSIDE_FRACTION * len(xyxy), 1):
        return
    given, transposed = (
        compute_resize_transform(size, options.input_size, options.resize, options.align)
        for size in (image_size, (height, width))
    )
    input_points = xyxy.reshape(-1, 2, 2) * given.scale + given.offset
    transposed_xyxy = ((input_points - transposed.offset) / transposed.scale).reshape(-1, 4)
    if not _find_outside(transposed_xyxy, (height, width)).any():
        corrected = [size[::-1] for size in options.image_size or ()]
        raise InputError(
            "geometry_mismatch",
            f"With image_size={width}x{height}, {outside_count} of {len(xyxy)} confident boxes lie "
            f"in the input's padding, and with {height}x{width} none does. Width comes first, "
            "unlike in an array's shape.",
            ["image_size"],
            [{"image_size": ",".join(map(format_size, corrected))}],
        )


def _find_outside(xyxy: FloatArray, image_size: PixelSize) -> BoolMask:
    clipped = xyxy.clip(0, image_size * 2)
    visible_sides, sides = clipped[:, 2:] - clipped[:, :2], xyxy[:, 2:] - xyxy[:, :2]
    # A box that spans the whole image on an axis is inside, however far it overhangs.
    outside: BoolMask = np.any(
        visible_sides < _MIN_VISIBLE_FRACTION * np.minimum(sides, image_size), 1
    )
    return outside
