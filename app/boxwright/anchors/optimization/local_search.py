"""Search operators that maximize the metric directly, on a batch of anchor sets.

A batch has the shape (2, set_count, k) and holds whole pixels in float32, which is precise enough
to rank the sets and twice as fast as float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from boxwright.anchors.optimization.weighted_sizes import WeightedBoxSizes, round_to_pixels
from boxwright.geometry.boxes import BoolMask, FloatArray
from boxwright.geometry.similarity import Similarity, find_first_maximum, iterate_chunks

# (2, 9) offsets to a size and its eight neighbors. The zero offset is first, so it wins a tie.
_COMPASS = np.array([[0, -1, 1, 0, 0, -1, 1, -1, 1], [0, 0, 0, -1, 1, -1, 1, 1, -1]], np.float32)
_MIN_DISTANCE = 0.001  # keeps the sampling probability of a perfectly matched box above 0
_RELOCATION_SAMPLE_COUNT = 6  # a single sample is too often an outlier


@dataclass(frozen=True)
class LocalSearch:
    boxes: WeightedBoxSizes
    similarity: Similarity
    area_ranges: FloatArray | None = None  # (2, k): each anchor's minimum and maximum area

    def _compute_scores(self, anchors: FloatArray) -> FloatArray:
        """Compute the (..., N) similarities of anchors (2, ...) to the boxes."""
        return self.similarity(self.boxes.sizes, anchors[..., None])

    def compute_totals(self, sets: FloatArray) -> FloatArray:
        """Compute each set's metric, summed over the boxes."""
        totals = np.zeros(sets.shape[1])
        for chunk in iterate_chunks(len(self.boxes), sets[0].size):
            scores = self.similarity(self.boxes.sizes[:, chunk], sets[..., None])
            totals += scores.max(1) @ self.boxes.weights[chunk]
        return totals

    def rank_sets(self, sets: FloatArray) -> FloatArray:
        """Sort by descending metric, and keep one set for each value."""
        return sets[:, np.unique(-self.compute_totals(sets), return_index=True)[1]]

    def find_used_anchors(self, anchors: FloatArray) -> BoolMask:
        """Find which of the (2, k) anchors are the best match of at least one box."""
        scores, indices = find_first_maximum(self._compute_scores(anchors))
        return np.bincount(indices[scores > 0], minlength=anchors.shape[1]) > 0

    def draw_initial_sets(self, count: int, k: int, rng: np.random.Generator) -> FloatArray:
        """Draw random sets by k-means++ (Arthur and Vassilvitskii, 2007)."""
        sets = np.empty((2, count, k), np.float32)
        best_scores = np.zeros((count, len(self.boxes)), np.float32)
        for anchor in range(k):
            sets[:, :, anchor] = self._draw_sizes(best_scores, 1, rng)[..., 0]
            np.maximum(best_scores, self._compute_scores(sets[:, :, anchor]), out=best_scores)
        return self.constrain_sets(sets)

    def _draw_sizes(self, scores: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw (2, set_count, count) box sizes, with probabilities of (1 - score) squared."""
        cumulative = (self.boxes.weights * (1 + _MIN_DISTANCE - scores) ** 2).cumsum(1)
        draws = cumulative[:, -1:] * rng.random((len(scores), count), np.float32)
        indices = (cumulative[:, None] >= draws[..., None]).argmax(2)
        return round_to_pixels(self.boxes.sizes[:, indices])

    def relocate_anchors(
        self, parents: FloatArray, count: int, rng: np.random.Generator
    ) -> FloatArray:
        """Mutate by a random swap (Fränti and Kivijärvi, 2000) with a k-means++ draw."""
        k, children = parents.shape[2], np.arange(count)
        sets = parents[:, children % parents.shape[1]]
        removed = rng.permutation(max(k, count))[:count] % k  # each anchor about equally often
        scores = self._compute_scores(sets)
        sizes = self._draw_sizes(scores.max(1), _RELOCATION_SAMPLE_COUNT, rng)
        scores[children, removed] = 0
        other_scores = scores.max(1, keepdims=True)
        totals = np.maximum(self._compute_scores(sizes), other_scores) @ self.boxes.weights
        sets[:, children, removed] = sizes[:, children, totals.argmax(1)]
        return self.constrain_sets(sets)

    def constrain_sets(self, sets: FloatArray) -> FloatArray:
        """Sort each set by area, and clamp its anchors to `area_ranges`."""
        return sets if self.area_ranges is None else self._clamp_areas(_sort_sets(sets))

    def _clamp_areas(self, anchors: FloatArray) -> FloatArray:
        """Scale each of the (2, ..., k) anchors that is outside its range to the nearer bound."""
        if self.area_ranges is None:
            return anchors
        min_area, max_area = self.area_ranges
        area = anchors[0] * anchors[1]
        scaled = anchors * np.sqrt(area.clip(min_area, max_area) / area)
        # This bound on the width guarantees that an integer height is within the range.
        width = np.rint(scaled[0]).clip(1, (max_area - min_area) // 2)
        height = np.rint(scaled[1]).clip(np.ceil(min_area / width), np.floor(max_area / width))
        return np.stack([width, height]).clip(1).astype(np.float32)

    def run_local_search(self, sets: FloatArray, steps: Sequence[float]) -> FloatArray:
        """Run a compass search (Kolda, Lewis and Torczon, 2003) on one anchor at a time.

        A step is a fraction of the anchor's side, and at least one pixel. Unlike k-means, a move
        accounts for the boxes that change anchors, which matters where a pixel is a large step.
        """
        sets, rows = sets.copy(), np.arange(sets.shape[1])
        scores = list(self._compute_scores(sets.swapaxes(1, 2)))  # for each anchor, (sets, N)
        zeros = np.zeros_like(scores[0])
        for step in steps:
            offsets = _COMPASS[..., None, None] * round_to_pixels(sets * step)[:, None]
            moves = self._clamp_areas(np.maximum(sets[:, None] + offsets, 1))  # (2, 9, sets, k)
            # Prefix and suffix maxima give the best score of all the other anchors.
            prefix, suffixes = zeros, list(accumulate(scores[:0:-1], np.maximum, initial=zeros))
            for anchor in range(len(scores)):
                moved = self._compute_scores(moves[..., anchor])  # (9, sets, N)
                totals = np.maximum(moved, np.maximum(prefix, suffixes.pop())) @ self.boxes.weights
                best = totals.argmax(0)
                sets[..., anchor], scores[anchor] = moves[:, best, rows, anchor], moved[best, rows]
                prefix = np.maximum(prefix, scores[anchor])
        return sets


def splice_sets(parents: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Apply one-point crossover: the small anchors of one parent and the large ones of another."""
    _, parent_count, k = parents.shape
    first, second = rng.integers(parent_count, size=(2, count))
    uses_first = np.arange(k) <= rng.integers(k, size=(count, 1))
    parents = _sort_sets(parents)
    return np.where(uses_first, parents[:, first], parents[:, second])


def _sort_sets(sets: FloatArray) -> FloatArray:
    return np.take_along_axis(sets, np.argsort(sets[0] * sets[1])[None], axis=2)
