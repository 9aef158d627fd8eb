"""The exact top-k peak search.

Only the cells above a threshold have their windows tested, and the threshold decreases until there
are enough peaks. If ties or smooth gradients put too many cells above it, a dense scan takes over.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from boxwright.decoding.heatmap.score_maps import CellIndices, MeanScoreMap, ScoreMap
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.tensors.sort_keys import Array, select_top_indices

_SCAN_CHUNK_SIZE = 1 << 16
# Window cells to read by index. Beyond half of the map, a dense scan is faster.
_MIN_READ_LIMIT, _MAX_READ_LIMIT = 1 << 14, 1 << 22


class Peaks(NamedTuple):
    """N peaks by descending score. Ties go to the lowest (class, y, x)."""

    score: FloatArray
    class_id: IndexArray
    y: IndexArray
    x: IndexArray

    def get_xy(self) -> FloatArray:
        """Return the (N, 2) cells, x first."""
        xy = np.empty((len(self.x), 2))
        xy[:, 0], xy[:, 1] = self.x, self.y
        return xy


def find_peaks(
    score_map: ScoreMap | MeanScoreMap,
    top_k: int,
    kernel: int,
    min_score: float = 0,
    check: Callable[[], None] = lambda: None,
) -> Peaks:
    """Return the `top_k` highest cells that are no smaller than any in their square window.

    `kernel` is the window's odd side. A score of 0 is never a peak, and a score that is below
    `min_score` by only a rounding error may be one. `check` may raise to cancel the search.
    """
    min_key, shape = score_map.compute_key_threshold(min_score), score_map.shape
    read_limit = min(max(math.prod(shape) // 2, _MIN_READ_LIMIT), _MAX_READ_LIMIT)
    indices, max_key = np.empty(0, np.intp), None
    for threshold in _generate_thresholds(score_map.levels, math.prod(shape), top_k, min_key):
        check()
        cells = score_map.find_cells_above(threshold, read_limit // kernel**2)
        if cells is None:
            indices = _scan_classes(score_map, indices, min_key, max_key, top_k, kernel, check)
            break
        indices, max_key = _select_peaks(score_map, cells, kernel), threshold
        if len(indices) >= top_k:
            break
    indices.sort()
    keys = score_map.read_keys(np.unravel_index(indices, shape)).astype(np.float64)
    cells = np.unravel_index(indices[(-keys).argsort(kind="stable")[:top_k]], shape)
    return Peaks(score_map.read_scores(cells), *cells)


def _generate_thresholds(levels: Array, cell_count: int, top_k: int, min_key: Any) -> Iterator[Any]:
    """Yield decreasing keys, ending with `min_key`."""
    # A peak's neighbors raise other runs too, the more so the shorter the runs are.
    run_count, previous = int(top_k * (1.25 + 24 * len(levels) / cell_count)), None
    while (rank := len(levels) - 1 - run_count) >= 0:
        threshold = np.partition(levels, rank)[rank]
        if threshold <= min_key:
            break
        if threshold != previous:
            yield threshold
        run_count, previous = run_count * 3, threshold
    yield min_key


def _select_peaks(
    score_map: ScoreMap | MeanScoreMap, cells: CellIndices, kernel: int
) -> IndexArray:
    """Return the C-order indices of the `cells` that are peaks."""
    (class_id, y, x), (_, height, width) = cells, score_map.shape
    # Beyond the border a window repeats its edge cells, which changes no maximum.
    offsets = np.arange(-(kernel // 2), kernel // 2 + 1)[:, None]
    rows = np.arange(height).take(y + offsets, mode="clip")
    columns = np.arange(width).take(x + offsets, mode="clip")
    keys = score_map.read_keys((class_id, rows[:, None], columns)).reshape(kernel**2, -1)
    is_peak = keys[kernel**2 // 2] == np.maximum.reduce(keys)
    return np.asarray(((class_id * height + y) * width + x)[is_peak])


def _scan_classes(
    score_map: ScoreMap | MeanScoreMap,
    indices: IndexArray,
    min_key: Any,
    max_key: Any,
    top_k: int,
    kernel: int,
    check: Callable[[], None],
) -> IndexArray:
    """Extend `indices`, the peaks above `max_key`, by max pooling a few classes at a time."""
    class_count, height, width = score_map.shape
    key_parts = [score_map.read_keys(np.unravel_index(indices, score_map.shape))]
    index_parts, count, max_count = [indices], len(indices), top_k
    chunk_size = max(_SCAN_CHUNK_SIZE // (height * width), 1)
    for start in range(0, class_count, chunk_size):
        check()
        if max_key is not None and min_key >= max_key:
            break  # the remaining cells can only tie, and ties go to the lower classes
        keys = score_map.read_class_keys(slice(start, start + chunk_size))
        mask = keys > min_key
        if max_key is not None:
            mask &= keys <= max_key
        if not mask.any():
            continue
        peaks = np.flatnonzero(mask & (keys == _compute_max_pool(keys, kernel // 2)))
        peaks = peaks[select_top_indices(keys.ravel()[peaks], top_k)]
        index_parts.append(peaks + start * height * width)
        key_parts.append(keys.ravel()[peaks])
        if (count := count + len(peaks)) >= max_count:
            keys = np.concatenate(key_parts)
            best = select_top_indices(keys, top_k)
            index_parts, key_parts = [np.concatenate(index_parts)[best]], [keys[best]]
            min_key, count, max_count = keys[best].min(), top_k, top_k + top_k // 8
    return np.concatenate(index_parts)


def _compute_max_pool(keys: Array, radius: int) -> Array:
    """Return each cell's window maximum in (C, H, W), doubling the window at each step."""
    for _axis in range(2):
        keys, covered = keys.swapaxes(1, 2), 0
        while covered < radius:
            step = min(covered + 1, radius - covered)
            pooled = keys.copy("K")
            np.maximum(pooled[:, step:], keys[:, :-step], out=pooled[:, step:])
            np.maximum(pooled[:, :-step], keys[:, step:], out=pooled[:, :-step])
            keys, covered = pooled, covered + step
    return keys
