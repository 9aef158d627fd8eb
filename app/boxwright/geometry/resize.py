"""The transforms from an image to a network's input."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from boxwright.geometry.boxes import FloatArray

Resize = Literal["stretch", "letterbox", "shortest", "pad", "none"]
Align = Literal["center", "top-left"]

_CORNERNET_PADDING = 127  # each side is or-ed with this


@dataclass(frozen=True)
class ResizeTransform:
    """An input pixel is `image pixel * scale + offset`. Each field is (2,) or (N, 2), x first."""

    scale: FloatArray
    offset: FloatArray
    input_size: FloatArray


def compute_resize_transform(
    image_size: ArrayLike,
    input_size: ArrayLike | None,
    resize: Resize,
    align: Align = "center",
    whole_pixels: bool = False,
) -> ResizeTransform:
    """Compute the transform of one image (2,) or of N images (N, 2), given as width and height.

    `pad` needs no `input_size`, and under `none` it defaults to `image_size`. Under `shortest`, its
    smaller number is the short side and its larger number is the limit of the long side.
    `whole_pixels` rounds a letterbox's sides and margins, as a YOLO's preprocessing does.
    """
    image = np.asarray(image_size, np.float64)
    target = image if input_size is None else np.asarray(input_size, np.float64)
    unit_scale, zero_offset = np.ones_like(image), np.zeros_like(image)
    if resize == "pad":
        target = (image.astype(np.int64) | _CORNERNET_PADDING).astype(np.float64)
        return ResizeTransform(unit_scale, target // 2 - image // 2, target)
    if resize == "shortest":
        short, long = image.min(-1, keepdims=True), image.max(-1, keepdims=True)
        factor = np.minimum(target.min() / short, target.max() / long)
        target = np.maximum(np.floor(image * factor), 1)
        return ResizeTransform(target / image, zero_offset, target)

    target = target * unit_scale
    if resize == "stretch":
        return ResizeTransform(target / image, zero_offset, target)
    if resize == "letterbox":
        scale = (target / image).min(-1, keepdims=True) * unit_scale
        margin = (target - image * scale) / 2
        if whole_pixels:
            sides = np.maximum(np.rint(image * scale), 1)
            scale, margin = sides / image, (target - sides) // 2
    else:
        scale, margin = unit_scale, target / 2 - image // 2
    return ResizeTransform(scale, margin if align == "center" else zero_offset, target)


def compute_shortest_size(
    image_size: tuple[int, int], input_size: tuple[int, int], multiple: int = 1
) -> tuple[int, int]:
    """Return an image's width and height after `resize=shortest`, padded to a `multiple`."""
    resized = compute_resize_transform(image_size, input_size, "shortest").input_size
    width, height = (-(-int(side) // multiple) * multiple for side in resized)
    return width, height
