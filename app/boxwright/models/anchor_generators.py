"""Anchor generators: the few numbers from which a framework generates a grid of anchors.

Each generator gives the anchor shapes of one cell (`compute_shapes`) and the cell centers
(`compute_points`). A network's rows are ordered by level, cell row, cell column and shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from boxwright.geometry.boxes import FloatArray

SSD_SIDE = 300
MAX_ANCHORS_PER_CELL = 36  # the metrics index the anchors of all levels with one byte
MAX_LEVEL_COUNT = 7
MAX_INPUT_SIDE = 8192  # on a larger input, one box can tie on millions of anchors
_TORCHVISION_SIZE_DIVISOR = 32  # torchvision pads each side of a batch to a multiple of this

_Positive = Annotated[float, Field(ge=1e-4, le=1e4)]
_Positives = Annotated[tuple[_Positive, ...], Field(min_length=1)]
_Count = Annotated[int, Field(ge=1, le=MAX_ANCHORS_PER_CELL)]
_MinLevel = Annotated[int, Field(ge=1, le=10, description="The finest stride, as a power of 2.")]
_MaxLevel = Annotated[int, Field(ge=1, le=10, description="The coarsest stride, as a power of 2.")]


class PriorGrid(NamedTuple):
    """The center of a cell is `origin + cell_index * stride`, in input pixels.

    Each field has the shape (2, level_count, ...), with x before y.
    """

    origin: FloatArray
    stride: FloatArray
    count: FloatArray  # type: ignore[assignment]  # the number of cells


class _Generator:
    @property
    def level_strides(self) -> tuple[int, ...] | None:
        """The nominal strides, if the generator and not the network determines them."""
        return None

    def compute_shapes(self, input_size: tuple[int, int]) -> list[FloatArray]:
        """Compute each level's (2, A) widths and heights, in input pixels and in channel order."""
        raise NotImplementedError

    def compute_points(self, input_size: ArrayLike, strides: Sequence[int]) -> PriorGrid:
        """Compute the cell centers for input sizes of shape (2, ...), in pixels."""
        size = np.asarray(input_size, np.float64)[:, None]
        nominal_stride = np.array(strides, np.float64).reshape(-1, *[1] * (size.ndim - 2))
        return PriorGrid(*np.broadcast_arrays(*self._compute_points(size, nominal_stride)))

    def _compute_points(self, size: FloatArray, stride: FloatArray) -> PriorGrid:
        """By default, the cells of a map divide the input evenly."""
        count = np.ceil(size / stride)
        return PriorGrid(size / count / 2, size / count, count)


@dataclass(frozen=True)
class Pyramid(_Generator):
    """torchvision's AnchorGenerator: each level's sizes at every ratio."""

    sizes: Annotated[
        tuple[_Positives, ...],
        Field(min_length=1, description="For each level, square roots of areas, in input pixels."),
    ]
    ratios: Annotated[_Positives, Field(description="Heights over widths.")]

    def compute_shapes(self, input_size: object = None) -> list[FloatArray]:
        return [compute_pyramid_shapes(sizes, self.ratios) for sizes in self.sizes]

    def _compute_points(self, size: FloatArray, stride: FloatArray) -> PriorGrid:
        padded = np.ceil(size / _TORCHVISION_SIZE_DIVISOR) * _TORCHVISION_SIZE_DIVISOR
        count = np.ceil(padded / stride)
        return PriorGrid(np.zeros(1), np.floor(padded / count), count)


@dataclass(frozen=True)
class DefaultBoxes(_Generator):
    """torchvision's DefaultBoxGenerator, for SSD300."""

    scales: Annotated[
        _Positives, Field(description="Fractions of the input: one for each level, and one more.")
    ]
    aspect_ratios: Annotated[
        tuple[_Positives, ...],
        Field(min_length=1, description="For each level, ratios that are also used inverted."),
    ]

    def compute_shapes(self, input_size: object = None) -> list[FloatArray]:
        levels = zip(pairwise(np.array(self.scales)), self.aspect_ratios, strict=True)
        return [compute_default_box_shapes(*scales, np.array(ratios)) for scales, ratios in levels]

    def _compute_points(self, size: FloatArray, stride: FloatArray) -> PriorGrid:
        return PriorGrid(stride / 2, stride, np.ceil(size / stride))


@dataclass(frozen=True)
class _OctaveGenerator(_Generator):
    min_level: _MinLevel
    max_level: _MaxLevel

    @property
    def level_strides(self) -> tuple[int, ...]:
        return tuple(2**level for level in range(self.min_level, self.max_level + 1))


@dataclass(frozen=True)
class EfficientDetGenerator(_OctaveGenerator):
    """The anchor hparams of automl's EfficientDet."""

    anchor_scale: Annotated[
        _Positive | _Positives,
        Field(description="The smallest size in strides, for all levels or for each."),
    ]
    num_scales: Annotated[_Count, Field(description="The number of sizes in an octave.")]
    aspect_ratios: Annotated[
        tuple[_Positive | tuple[_Positive, _Positive], ...],
        Field(min_length=1, description="Widths over heights, or width and height factors."),
    ]

    def compute_shapes(self, input_size: tuple[int, int]) -> list[FloatArray]:
        factors = np.array(
            [
                ratio if isinstance(ratio, tuple) else (ratio**0.5, ratio**-0.5)
                for ratio in self.aspect_ratios
            ]
        ).T
        octave = 2 ** (np.arange(self.num_scales) / self.num_scales)
        cell_shapes = (octave[:, None] * factors[:, None]).reshape(2, -1)  # scale-major
        sizes = self.compute_points(input_size, self.level_strides).stride * self.anchor_scale
        return [size[:, None] * cell_shapes for size in sizes.T]


@dataclass(frozen=True)
class MultiscaleGenerator(_OctaveGenerator):
    """The multiscale_anchor_generator of the TensorFlow Object Detection API."""

    anchor_scale: Annotated[_Positive, Field(description="The smallest size, in strides.")]
    scales_per_octave: Annotated[_Count, Field(description="The number of sizes in an octave.")]
    aspect_ratios: Annotated[_Positives, Field(description="Widths over heights.")]

    def compute_shapes(self, input_size: object = None) -> list[FloatArray]:
        octave = 2 ** (np.arange(self.scales_per_octave) / self.scales_per_octave)
        factors = compute_side_factors(self.aspect_ratios)
        cell_shapes = (factors[..., None] * octave).reshape(2, -1)  # ratio-major
        return [self.anchor_scale * stride * cell_shapes for stride in self.level_strides]

    def _compute_points(self, size: FloatArray, stride: FloatArray) -> PriorGrid:
        origin = np.where(size % stride == 0, stride / 2, 0)
        return PriorGrid(origin, stride, np.ceil(size / stride))


@dataclass(frozen=True)
class SsdGenerator(_Generator):
    """The ssd_anchor_generator of the TensorFlow Object Detection API."""

    scales: Annotated[
        _Positives, Field(description="For each level, a fraction of the input's short side.")
    ]
    aspect_ratios: Annotated[_Positives, Field(description="Widths over heights.")]
    interpolated_scale_aspect_ratio: Annotated[
        float,
        Field(ge=0, le=1e4, description="The ratio of an anchor between two scales; 0 for none."),
    ] = 1
    reduce_boxes_in_lowest_layer: Annotated[
        bool, Field(description="The finest level has three anchors with constant ratios.")
    ] = True
    base_anchor_width: Annotated[_Positive, Field(description="A factor on every width.")] = 1
    base_anchor_height: Annotated[_Positive, Field(description="A factor on every height.")] = 1

    def compute_shapes(self, input_size: tuple[int, int]) -> list[FloatArray]:
        return self.compute_batch_shapes(
            input_size, *map(np.array, (self.scales, self.aspect_ratios))
        )

    def compute_batch_shapes(
        self, input_size: tuple[int, int], scales: FloatArray, ratios: FloatArray
    ) -> list[FloatArray]:
        """Compute each level's (2, ..., A) shapes for scales (..., L) and ratios (..., R)."""
        ones, shapes = np.ones_like(scales[..., :1]), []
        level_scales = [*np.split(scales, scales.shape[-1], axis=-1), ones]
        for level, (scale, next_scale) in enumerate(pairwise(level_scales)):
            groups = [(scale, ratios)]
            if level == 0 and self.reduce_boxes_in_lowest_layer:
                groups = [(0.1 * ones, ones), (scale, ones * [2, 0.5])]
            elif interpolated_ratio := self.interpolated_scale_aspect_ratio:
                groups.append((np.sqrt(scale * next_scale), interpolated_ratio * ones))
            width, height = np.concatenate([s * compute_side_factors(r) for s, r in groups], -1)
            sides = [width * self.base_anchor_width, height * self.base_anchor_height]
            shapes.append(min(input_size) * np.array(sides))
        return shapes


AnchorGenerator = (
    Pyramid | DefaultBoxes | EfficientDetGenerator | MultiscaleGenerator | SsdGenerator
)

EFFICIENTDET_GENERATOR = EfficientDetGenerator(3, 7, 4, 3, (1, 2, 0.5))
MULTISCALE_GENERATOR = MultiscaleGenerator(3, 7, 4, 2, (1, 2, 0.5))
SSD_MOBILENET_GENERATOR = SsdGenerator((0.2, 0.35, 0.5, 0.65, 0.8, 0.95), (1, 2, 0.5, 3, 0.3333))


def compute_side_factors(aspect_ratios: ArrayLike) -> FloatArray:
    """Compute the (2, ...) widths and heights of unit-area boxes, from widths over heights."""
    root = np.sqrt(np.asarray(aspect_ratios, np.float64))
    return np.array([root, 1 / root])


def compute_pyramid_shapes(sizes: ArrayLike, ratios: ArrayLike) -> FloatArray:
    """Compute (2, ..., R * S) widths and heights from sizes (..., S) and ratios (..., R)."""
    # float32 matches torchvision, where the last bit can decide how a half side is rounded.
    height_factors = np.sqrt(np.asarray(ratios, np.float32))[..., None]
    roots = np.asarray(sizes, np.float32)[..., None, :]
    sides = np.rint(np.stack([(1 / height_factors) * roots, height_factors * roots]) / 2) * 2
    shapes: FloatArray = np.maximum(sides, 2).reshape(*sides.shape[:-2], -1)
    return shapes


def compute_default_box_shapes(
    scale: FloatArray, next_scale: FloatArray, ratios: FloatArray
) -> FloatArray:
    """Compute (2, ..., 2 + 2 * R) widths and heights: two squares, then each ratio both ways."""
    interpolated = np.sqrt(scale * next_scale)
    shapes = [(scale, scale), (interpolated, interpolated)]
    for root in np.moveaxis(np.sqrt(ratios), -1, 0):
        shapes += [(scale * root, scale / root), (scale / root, scale * root)]
    fractions: FloatArray = np.moveaxis(np.array(shapes), 0, -1).clip(max=1)
    return fractions * SSD_SIDE
