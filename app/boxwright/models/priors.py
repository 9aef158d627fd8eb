"""Priors: the reference box of each row of a dense detector's output."""

from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import NamedTuple

import numpy as np

from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.models.anchor_generators import AnchorGenerator

type Pair = tuple[float, float]

# The columns of a prior. All but CENTER_RANGE are x and y, in input pixels.
CENTER, SIZE, STRIDE = slice(0, 2), slice(2, 4), slice(4, 6)
CENTER_RANGE = slice(6, 7)  # the width of a YOLO's range of centers, in cells


class PriorLevel(NamedTuple):
    """One feature map. The center of a cell is `origin + cell * stride`, in input pixels."""

    map_size: tuple[int, int]
    origin: Pair
    stride: Pair
    sizes: Sequence[Pair]  # the width and height of each prior of a cell
    center_range: float = 1

    @property
    def row_count(self) -> int:
        return self.map_size[0] * self.map_size[1] * len(self.sizes)


class PointGenerator(NamedTuple):
    """Priors at `(cell + offset) * stride`, for the models that /anchors does not fit."""

    strides: tuple[int, ...]
    offset: float = 0.5
    counts: tuple[int, ...] = (1,)  # priors per cell: one count for all levels, or one for each
    # In input pixels, shared evenly among the levels. Without them a prior is one cell in size.
    anchors: Sequence[Pair] = ()

    def build_levels(self, input_size: tuple[int, int]) -> list[PriorLevel]:
        share = len(self.anchors) // len(self.strides)
        return [
            PriorLevel(
                compute_map_size(input_size, stride),
                (self.offset * stride, self.offset * stride),
                (stride, stride),
                self.anchors[index * share : (index + 1) * share] or [(stride, stride)] * count,
            )
            for index, (stride, count) in enumerate(zip(self.strides, cycle(self.counts)))
        ]


def compute_map_size(input_size: tuple[int, int], stride: int) -> tuple[int, int]:
    return -(-input_size[0] // stride), -(-input_size[1] // stride)


def build_grid_levels(
    generator: AnchorGenerator, input_size: tuple[int, int], strides: Sequence[int]
) -> list[PriorLevel]:
    """Build the levels that fitting assigns boxes to, for one `input_size`."""
    points = (field.T.tolist() for field in generator.compute_points(input_size, strides))
    return [
        PriorLevel((int(count[0]), int(count[1])), tuple(origin), tuple(stride), sizes.T.tolist())
        for origin, stride, count, sizes in zip(
            *points, generator.compute_shapes(input_size), strict=True
        )
    ]


class PriorTable:
    """Computes the priors of given rows, so that the cost does not depend on the row count.

    Rows are ordered by level, y, x and prior, or with `anchor_major` by level, prior, y and x.
    """

    def __init__(self, levels: Sequence[PriorLevel], anchor_major: bool) -> None:
        if anchor_major:
            levels = [level._replace(sizes=[size]) for level in levels for size in level.sizes]
        counts = [len(level.sizes) for level in levels]
        row_ends = list(accumulate(level.row_count for level in levels))
        widths = [level.map_size[0] for level in levels]
        self._row_ends = np.array(row_ends)
        self._has_one_prior_per_cell = max(counts) == 1
        self._level_fields = np.array(
            [[0, *row_ends[:-1]], widths, counts, [0, *accumulate(counts[:-1])]]
        )
        self._first_cell_priors = np.array(
            [
                (*level.origin, *size, *level.stride, level.center_range)
                for level in levels
                for size in level.sizes
            ],
            np.float64,
        )

    def find_levels(self, row_indices: IndexArray) -> IndexArray:
        return self._row_ends.searchsorted(row_indices, "right")

    def compute_priors(self, row_indices: IndexArray) -> FloatArray:
        """Compute the (N, 7) priors of N rows. The module's slices name the columns."""
        first_row, width, count, prior_indices = self._level_fields.take(
            self.find_levels(row_indices), 1
        )
        cells = row_indices - first_row
        if not self._has_one_prior_per_cell:
            cells, indices_in_cell = np.divmod(cells, count)
            prior_indices = prior_indices + indices_in_cell
        y, x = np.divmod(cells, width)
        priors = self._first_cell_priors.take(prior_indices, 0)
        priors[:, 0] += x * priors[:, 4]
        priors[:, 1] += y * priors[:, 5]
        return priors
