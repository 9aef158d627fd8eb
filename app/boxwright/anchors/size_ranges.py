"""The range of anchor sizes that suits each level. A size is the square root of an area."""

import math
from typing import NamedTuple

import numpy as np

from boxwright.geometry.boxes import FloatArray
from boxwright.models.spec import ModelSpec

# Stride 16 starts at 42 px, a little under three cells. A doubled stride also means a deeper
# network, so the suitable sizes grow by more than a factor of 2.
_MIN_SIZE_AT_STRIDE_16, _GROWTH_FACTOR = 42, 2.7
_UNBOUNDED_SIZE = 10_000_000


class SizeRanges(NamedTuple):
    areas: FloatArray  # (2, k): each anchor's minimum and maximum area
    typical: FloatArray  # (2, k): a width and height in the range, for an anchor with no boxes


def sort_by_area(anchors: FloatArray) -> FloatArray:
    return anchors[:, np.lexsort((anchors[0], anchors[0] * anchors[1]))]


def compute_size_range(stride: int, strides: tuple[int, ...]) -> tuple[int, int]:
    """A level's range ends where the next one's starts. The first and last are open-ended."""
    coarser = [other for other in strides if other > stride]
    min_size = _compute_min_size(stride) if stride > min(strides) else 0
    return min_size, _compute_min_size(min(coarser)) if coarser else _UNBOUNDED_SIZE


def _compute_min_size(stride: int) -> int:
    return round(_MIN_SIZE_AT_STRIDE_16 * math.pow(_GROWTH_FACTOR, math.log2(stride / 16)))


def compute_octave_offsets(model: ModelSpec) -> list[list[float]]:
    """Compute how many octaves each level's anchors are above (+) or below (-) its range."""
    offsets = []
    for stride, anchors in zip(model.strides, model.anchors_by_level, strict=True):
        min_size, max_size = compute_size_range(stride, model.strides)
        sizes = [math.sqrt(width * height) for width, height in anchors]
        offsets.append([math.log2(size / min(max(size, min_size), max_size)) for size in sizes])
    return offsets


def compute_stride_mismatch(model: ModelSpec) -> float:
    """Compute the mean absolute octave offset. It is 0 for a grid, which has its own bounds."""
    if model.anchor_generator:
        return 0
    offsets = [abs(offset) for level in compute_octave_offsets(model) for offset in level]
    return sum(offsets) / len(offsets)


def build_spread_ranges(model: ModelSpec, k: int) -> SizeRanges:
    areas, typical = [], []
    for stride, mask in zip(model.strides, model.compute_masks(k), strict=True):
        min_size, max_size = compute_size_range(stride, model.strides)
        areas += [(min_size**2 + 1, max_size**2)] * len(mask)
        start = max(_compute_min_size(stride), 1)
        sizes = np.geomspace(start, min(start * _GROWTH_FACTOR, max_size), len(mask) + 2)
        typical += sizes[1:-1].tolist()
    return SizeRanges(np.array(areas, np.float64).T, np.rint([typical, typical]))
