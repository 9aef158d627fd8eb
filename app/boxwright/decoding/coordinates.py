"""The transform from map cells to image pixels. A dense model's cells are its input pixels."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from boxwright.decoding.candidates import LANDMARKS, Boxes
from boxwright.errors import InputError, OptionError
from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.resize import Align, Resize, compute_resize_transform
from boxwright.options import format_size

PixelSize = tuple[int, int]
_DEFAULT_STRIDE = 4
_PADDED_STRIDES = (4, 8)  # CornerNet's, and CornerNet-Squeeze's
_MAX_COORDINATE = 1e100  # larger coordinates could overflow an area


@dataclass(frozen=True, eq=False)
class CoordinateTransform:
    """One image's geometry. An image pixel is `origin + cell * step`."""

    map_size: PixelSize
    stride: FloatArray  # (2,) input pixels per cell, x first
    image_size: PixelSize | None  # without it, coordinates stay in cells
    step: FloatArray  # (4,) for x1, y1, x2, y2
    origin: FloatArray  # (4,)

    def flip_coordinates(self, xy: FloatArray) -> FloatArray:
        """Undo a horizontal flip of points (N, 2) or boxes (N, 4), in cells."""
        mirrored = xy.copy()
        mirrored[:, 0::2] = self.map_size[0] - xy[:, 0::2][:, ::-1]
        return mirrored

    def map_points(self, xy: FloatArray) -> FloatArray:
        """Map points (..., 2) from cells to image pixels."""
        return xy * self.step[:2] + self.origin[:2]

    def move_to_pixels(self, boxes: Boxes) -> None:
        """Map `boxes` and their landmarks from cells to image pixels."""
        if not len(boxes.score):
            return
        if not (magnitude := np.maximum.reduce(np.abs(boxes.xyxy), None)) < _MAX_COORDINATE:
            raise InputError(
                "non_finite_tensor",
                f"The tensors give a box coordinate of magnitude {magnitude:.3g}; "
                f"expected a finite value below {_MAX_COORDINATE}.",
            )
        if self.image_size:
            boxes.xyxy = boxes.xyxy * self.step + self.origin
            if LANDMARKS in boxes.columns:
                boxes.columns[LANDMARKS] = self.map_points(boxes.columns[LANDMARKS])


@lru_cache(1024)
def build_coordinate_transform(
    map_size: PixelSize,
    input_size: PixelSize | None,
    image_size: PixelSize | None,
    resize: Resize | None,
    align: Align,
    whole_pixels: bool = False,
) -> CoordinateTransform:
    """Sizes are (width, height). `compute_resize_transform` describes the other arguments."""
    cells = np.array(map_size, np.float64)
    stride = input_size / cells if input_size else np.full(2, float(_DEFAULT_STRIDE))
    if image_size is None or resize is None:
        return CoordinateTransform(map_size, stride, None, np.ones(4), np.zeros(4))
    # A stretch does not depend on the size of the input between the image and the map.
    target_size = map_size if resize == "stretch" else input_size
    resized = compute_resize_transform(image_size, target_size, resize, align, whole_pixels)
    extent = resized.input_size  # the input pixels that the map covers
    if resize == "pad":
        padded_size = int(extent[0]), int(extent[1])
        padded_stride = _find_padded_stride(map_size, image_size, padded_size, input_size)
        stride = stride if input_size else np.full(2, float(padded_stride))
    elif resize == "shortest":
        # The input is padded at its right and bottom, so take the finest stride that covers it.
        stride = np.full(2, 2 ** np.ceil(np.log2(max(*(extent / (cells + 1)), 1))))
        extent = cells * stride
    elif resize == "none" and input_size and (extent < image_size).any():
        raise InputError(
            "geometry_mismatch",
            f"resize=none pads the image, but image_size={format_size(image_size)} does not fit in "
            f"input_size={format_size(input_size)}. If it was scaled down, give resize=letterbox.",
            ["resize", "image_size", "input_size"],
            [{"resize": "letterbox"}],
        )
    step, origin = extent / cells / resized.scale, 0 - resized.offset / resized.scale
    return CoordinateTransform(
        map_size, stride, image_size, np.concatenate([step] * 2), np.concatenate([origin] * 2)
    )


def _find_padded_stride(
    map_size: PixelSize, image_size: PixelSize, padded_size: PixelSize, input_size: PixelSize | None
) -> int:
    """Return the stride at which CornerNet's padding gives `map_size`."""
    padding = (
        f"resize=pad pads image_size={format_size(image_size)} to {format_size(padded_size)}, "
    )
    advice = "For other padding give resize=none and input_size"
    if input_size and input_size != padded_size:
        raise OptionError(
            "invalid_option",
            f"{padding}which contradicts input_size={format_size(input_size)}. {advice}.",
            ["resize", "input_size"],
            [{"resize": "none"}, {"input_size": None}],
        )
    width, height = padded_size
    strides = {((width + 1) // size, (height + 1) // size): size for size in _PADDED_STRIDES}
    if map_size not in strides:
        raise InputError(
            "geometry_mismatch",
            f"{padding}so the maps should be {' or '.join(map(format_size, strides))} (WxH), and "
            f"they are {format_size(map_size)}. Check image_size. {advice}; if the image was "
            "scaled, resize=stretch or letterbox.",
            ["resize", "image_size"],
            [{"resize": "stretch"}],
        )
    return strides[map_size]
