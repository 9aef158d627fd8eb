"""One image's heatmap, read sparsely.

A map is compared through keys, which order as its scores do. `levels` holds the largest key of each
run of consecutive cells, so a search reads only the runs whose level exceeds its threshold.
"""

from typing import Any

import numpy as np

from boxwright.decoding.scores import compute_value_threshold, to_scores
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.tensors.sort_keys import (
    Array,
    compute_key_threshold,
    compute_run_maxima,
    compute_sort_keys,
)
from boxwright.tensors.tensor import Tensor

type CellIndices = tuple[IndexArray, ...]  # class, y and x, which broadcast

_MIN_RUN_COUNT, _MAX_RUN_LENGTH = 2048, 512
_RUN_CHUNK_SIZE = 160


class ScoreMap:
    """A (C, H, W) tensor in any memory order. The constructor rejects NaN and +inf."""

    def __init__(self, tensor: Tensor, is_probability: bool) -> None:
        values, order = tensor.values, [0, 1, 2]
        if not values.flags.c_contiguous:
            order.sort(key=lambda axis: -values.strides[axis])
            values = np.moveaxis(np.ascontiguousarray(values.transpose(order)), range(3), order)
        self.shape, self._axis_order = values.shape, order
        self._memory_shape = [values.shape[axis] for axis in order]
        self._tensor, self._is_probability = tensor.replace_values(values), is_probability
        self._flat = flat = values.ravel("K")
        self._steps = [max(stride // values.itemsize, 1) for stride in values.strides]
        self._run_length = min(max(flat.size // _MIN_RUN_COUNT, 1), _MAX_RUN_LENGTH)
        self.run_maxima = compute_run_maxima(tensor.replace_values(flat), self._run_length)
        self.levels = compute_sort_keys(self.run_maxima)

    def compute_key_threshold(self, score: float) -> Any:
        """Return a key that every cell of this score or more exceeds."""
        value = compute_value_threshold(score, self._is_probability)
        return compute_key_threshold(self._tensor, value)

    def find_cells_above(self, threshold: Any, max_count: int) -> CellIndices | None:
        """Return the cells whose key exceeds `threshold`, or None if more than `max_count` do."""
        flat, length = self._flat, self._run_length
        run_count = flat.size // length
        table, end = flat[: run_count * length].reshape(run_count, length), run_count * length
        (runs,) = (self.levels[:run_count] > threshold).nonzero()
        parts = [runs[:0]]
        if end < flat.size:
            parts.append((compute_sort_keys(flat[end:]) > threshold).nonzero()[0] + end)
        for start in range(0, len(runs), _RUN_CHUNK_SIZE):
            chunk = runs[start : start + _RUN_CHUNK_SIZE]
            (hits,) = (compute_sort_keys(table[chunk]).ravel() > threshold).nonzero()
            if (max_count := max_count - len(hits)) < 0:
                return None
            row = hits // length
            parts.append(hits + (chunk[row] - row) * length)
        cells = np.unravel_index(np.concatenate(parts), self._memory_shape)
        return tuple(cells[self._axis_order.index(axis)] for axis in range(3))

    def read_keys(self, cells: CellIndices) -> Array:
        return compute_sort_keys(self._read_values(cells))

    def read_scores(self, cells: CellIndices) -> FloatArray:
        return self.convert_values(self._read_values(cells))

    def read_class_keys(self, classes: slice) -> Array:
        return np.ascontiguousarray(compute_sort_keys(self._tensor.values[classes]))

    def read_class_scores(self, classes: slice) -> FloatArray:
        return self.convert_values(self._tensor.values[classes])

    def convert_values(self, values: Array) -> FloatArray:
        """Convert stored values to scores."""
        return to_scores(self._tensor.dequantize(values), self._is_probability)

    def _read_values(self, cells: CellIndices) -> Array:
        (class_id, y, x), steps = cells, self._steps
        # Not `take`, which would first copy a map that is not aligned in its buffer.
        return np.asarray(self._flat[class_id * steps[0] + y * steps[1] + x * steps[2]])


class MeanScoreMap:
    """The mean of an image's scores and its mirror's, flipped back. Its keys are the scores."""

    def __init__(self, original: ScoreMap, mirrored: ScoreMap) -> None:
        self._original, self._mirrored, self.shape = original, mirrored, original.shape
        self.levels = original.convert_values(original.run_maxima) / 2  # a lower bound

    def compute_key_threshold(self, score: float) -> float:
        return compute_value_threshold(score, probabilities=True)

    def find_cells_above(self, threshold: float, max_count: int) -> CellIndices | None:
        # A mean exceeds the threshold only where one of the two scores does.
        key = self._original.compute_key_threshold(threshold)
        original = self._original.find_cells_above(key, max_count)
        mirrored = original and self._mirrored.find_cells_above(key, max_count)
        if not (original and mirrored):
            return None
        is_new = self._original.read_keys(flipped := self._flip_cells(mirrored)) <= key
        cells = tuple(np.append(a, b[is_new]) for a, b in zip(original, flipped, strict=True))
        keep_mask = self.read_scores(cells) > threshold
        return tuple(axis[keep_mask] for axis in cells)

    def read_scores(self, cells: CellIndices) -> FloatArray:
        flipped = self._flip_cells(cells)
        return (self._original.read_scores(cells) + self._mirrored.read_scores(flipped)) / 2

    read_keys = read_scores

    def read_class_keys(self, classes: slice) -> FloatArray:
        flipped = self._mirrored.read_class_scores(classes)[..., ::-1]
        return np.ascontiguousarray((self._original.read_class_scores(classes) + flipped) / 2)

    def _flip_cells(self, cells: CellIndices) -> CellIndices:
        return cells[0], cells[1], self.shape[2] - 1 - cells[2]
