"""A memetic algorithm (Moscato, 1989): each new anchor set gets a local search before selection.

The local search runs on a coarse summary of the boxes. Selection uses a medium summary, so that it
does not select the coarse one's noise. The best set is refined on a fine summary.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from boxwright.anchors.optimization.local_search import LocalSearch, splice_sets
from boxwright.anchors.optimization.weighted_sizes import WeightedBoxSizes
from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.similarity import Similarity, compute_size_iou

# Points in each summary. Time is proportional to them, and more found no better anchors.
_COARSE_COUNT, _MEDIUM_COUNT, _FINE_COUNT = 150, 800, 4000
# Above this k the summaries grow, by an exponent that keeps k=64 fast.
_REFERENCE_K, _DETAIL_EXPONENT = 12, 0.75
# The coarse count varies by this fraction, so that generations do not share false optima.
_COARSE_JITTER = 0.2
# Step sizes, as fractions of a side. The first steps select the sets that get the later ones.
_FIRST_STEPS, _LATER_STEPS, _MEDIUM_STEPS = (0.15, 0.1), (0.07, 0.04, 0.02), (0.04, 0.02)
_POOL_SIZE, _PARENT_COUNT = 8, 4
_RELOCATED_COUNT, _SPLICED_COUNT = 18, 6  # the new sets in each generation after the first
_MIN_RELATIVE_GAIN = 1e-4  # the medium summary's error
_DUPLICATE_IOU = 0.8  # sets whose anchors all overlap this much converge to the same optimum
_MAX_GENERATIONS = 20


class SearchConfig(NamedTuple):
    initial_count: int  # random sets in the first generation
    survivor_count: int  # sets that get _LATER_STEPS
    max_iterations_without_gain: int
    finalist_count: int  # sets that get _MEDIUM_STEPS
    fine_steps: tuple[float, ...] = (0.02, 0.01, 0.005, 0)  # 0 is one pixel at any size


# Ends 0.00002 under the best known fit, on average over 31 datasets at k=9.
FULL_SEARCH = SearchConfig(24, 12, 3, _POOL_SIZE)
# Area ranges leave fewer arrangements, and the unconstrained fit is a good start.
CONSTRAINED_SEARCH = SearchConfig(24, 8, 2, 2)
# One generation: about a tenth of the time, and 0.003 lower.
QUICK_SEARCH = SearchConfig(12, 3, 0, 1, fine_steps=())


class MemeticSearch:
    """Searches for k anchors, which share the summaries of the boxes."""

    def __init__(self, boxes: WeightedBoxSizes, similarity: Similarity, k: int) -> None:
        self._detail = max(k / _REFERENCE_K, 1) ** _DETAIL_EXPONENT
        self.fine_summary = boxes.build_summary(round(_FINE_COUNT * self._detail))
        self._medium_summary = self.fine_summary.build_summary(round(_MEDIUM_COUNT * self._detail))
        self._similarity, self._k = similarity, k

    def search_anchors(
        self,
        config: SearchConfig,
        rng: np.random.Generator,
        area_ranges: FloatArray | None = None,
        start: FloatArray | None = None,
    ) -> FloatArray:
        """Return the best (2, k) anchors found, in whole pixels.

        `area_ranges` (2, k) bounds their areas, and `start` (2, k) joins the initial sets.
        """
        build_search = partial(LocalSearch, similarity=self._similarity, area_ranges=area_ranges)
        medium, fine = build_search(self._medium_summary), build_search(self.fine_summary)
        coarse = build_search(self._draw_coarse_summary(rng))
        sets = coarse.draw_initial_sets(config.initial_count, self._k, rng)
        if start is not None:
            sets = np.hstack([coarse.constrain_sets(start[:, None]), sets], dtype=np.float32)
        pool, best_total, stall_count = sets[:, :0], 0.0, 0
        for _ in range(_MAX_GENERATIONS):
            sets = medium.rank_sets(coarse.run_local_search(sets, _FIRST_STEPS))
            sets = coarse.run_local_search(sets[:, : config.survivor_count], _LATER_STEPS)
            pool = _select_diverse_sets(medium.rank_sets(np.hstack([sets, pool])))
            total = float(medium.compute_totals(pool[:, :1])[0])
            stall_count = 0 if total > best_total * (1 + _MIN_RELATIVE_GAIN) else stall_count + 1
            if stall_count >= config.max_iterations_without_gain:
                break
            best_total, coarse = total, build_search(self._draw_coarse_summary(rng))
            relocated = coarse.relocate_anchors(pool[:, :_PARENT_COUNT], _RELOCATED_COUNT, rng)
            sets = np.hstack([relocated, splice_sets(pool, _SPLICED_COUNT, rng)])
        finalists = medium.run_local_search(pool[:, : config.finalist_count], _MEDIUM_STEPS)
        best = fine.run_local_search(fine.rank_sets(finalists)[:, :1], config.fine_steps)
        return best[:, 0].astype(np.float64)

    def _draw_coarse_summary(self, rng: np.random.Generator) -> WeightedBoxSizes:
        factor = rng.uniform(1 - _COARSE_JITTER, 1 + _COARSE_JITTER)
        return self._medium_summary.build_summary(round(_COARSE_COUNT * self._detail * factor))


def _select_diverse_sets(ranked: FloatArray) -> FloatArray:
    """Select the pool from ranked sets, with near-duplicates of a better set last."""
    ious = compute_size_iou(ranked[:, :, None, :, None], ranked[:, None, :, None, :])
    is_duplicate = np.triu(ious.max(3).min(2) > _DUPLICATE_IOU, 1).any(0)
    return ranked[:, np.argsort(is_duplicate, kind="stable")[:_POOL_SIZE]]
