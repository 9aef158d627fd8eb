"""Box sizes with weights: the exact distinct sizes, and coarser summaries of them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boxwright.geometry.boxes import FloatArray, IndexArray

_STEPS_PER_PIXEL = 1024  # a key holds each side in 31 bits
_CELL_ANGLE = 0.4  # radians: about midway between an axis and a diagonal
_MAX_CELL_WIDTH = 0.8  # in log size, about a factor of 2
_MIN_DEVIATION = 1e-6  # replaces 0 if the sizes are collinear


def pack_sizes(sizes: FloatArray) -> NDArray[np.int64]:
    """Pack (2, N) sizes into N sorted keys, which discards file order and rounding noise."""
    keys = np.zeros(sizes.shape[1], np.int64)
    for side in sizes:
        keys <<= 32
        keys += np.maximum(np.rint(side * _STEPS_PER_PIXEL), 1).astype(np.int64)
    keys.sort()
    return keys


def round_to_pixels(sizes: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(np.floor(sizes + 0.5), 1))


@dataclass(frozen=True)
class WeightedBoxSizes:
    sizes: FloatArray  # (2, N), in input pixels
    weights: FloatArray  # (N,) box counts

    @classmethod
    def from_keys(cls, keys: NDArray[np.int64]) -> Self:
        """Collect the distinct sizes of sorted keys, ordered by width and then height."""
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        distinct = keys[starts]
        sizes = np.stack([distinct >> 32, distinct & 0xFFFFFFFF]) / _STEPS_PER_PIXEL
        return cls(sizes, np.diff(starts, append=len(keys)).astype(np.float64))

    def __len__(self) -> int:
        return len(self.weights)

    def build_summary(self, count: int) -> WeightedBoxSizes:
        """Reduce to about `count` points: the means of equal-weight cells in log size.

        Both metrics are non-smooth along the axes or the diagonals. The cells are rotated against
        both, because points aligned with those directions create false local optima.
        """
        if len(self) <= count:
            return WeightedBoxSizes(self.sizes.astype(np.float32), self.weights.astype(np.float32))
        logs = np.log(self.sizes, dtype=np.float32)
        cos, sin = math.cos(_CELL_ANGLE), math.sin(_CELL_ANGLE)
        along, across = cos * logs[0] + sin * logs[1], cos * logs[1] - sin * logs[0]
        # The strip count makes the cells about square.
        elongation = (along.std() + _MIN_DEVIATION) / (across.std() + _MIN_DEVIATION)
        strips = self._assign_bins(along, math.sqrt(count * np.clip(elongation, 1 / count, count)))
        # Offsetting each strip past the previous one lets a single pass bin all of them.
        cells = self._assign_bins(across + strips * (np.ptp(across) + 2 * _MAX_CELL_WIDTH), count)
        weights = np.bincount(cells, self.weights)
        means = [np.bincount(cells, side * self.weights) / weights for side in logs]
        return WeightedBoxSizes(np.exp(means, dtype=np.float32), weights.astype(np.float32))

    def _assign_bins(self, positions: FloatArray, bin_count: float) -> IndexArray:
        """Assign each point to a bin of about equal weight. Outliers get additional bins."""
        order = np.argsort(positions)
        weights = self.weights[order]
        cumulative = weights.cumsum()
        quantiles = (cumulative - weights / 2) * (bin_count / cumulative[-1])
        bins = np.floor(quantiles + positions[order] / _MAX_CELL_WIDTH)
        indices = np.empty(len(order), np.intp)
        indices[order] = np.append(0, np.cumsum(bins[1:] != bins[:-1]))
        return indices
