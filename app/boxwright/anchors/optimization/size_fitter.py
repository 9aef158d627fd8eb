"""Fit k distinct whole-pixel anchors to box sizes."""

import numpy as np

from boxwright.anchors.optimization.kmeans import draw_initial_centers, run_median_kmeans
from boxwright.anchors.optimization.local_search import LocalSearch
from boxwright.anchors.optimization.memetic_search import (
    CONSTRAINED_SEARCH,
    FULL_SEARCH,
    QUICK_SEARCH,
    MemeticSearch,
)
from boxwright.anchors.optimization.weighted_sizes import (
    WeightedBoxSizes,
    pack_sizes,
    round_to_pixels,
)
from boxwright.anchors.size_ranges import SizeRanges, sort_by_area
from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.similarity import METRICS, compute_size_iou

MAX_BOX_COUNT = 500_000  # more boxes are sampled, which changes the anchors only by noise
# Up to this many distinct sizes, k-means also runs and is used if it scores higher. With more, it
# would take most of the time, and the metric is too smooth for it to win.
_MAX_KMEANS_CHECK_SIZE_COUNT = 12_000
_SAMPLE_SIZE_PER_ANCHOR = 16  # nearly always contains k distinct sizes, without a full sort
_MAX_DUPLICATE_OFFSET = 8  # pixels on each side: enough for 64 anchors to differ


class SizeFitter:
    """`is_quick` selects a much shorter search with a slightly lower fit, for cross-validation."""

    def __init__(
        self, sizes: FloatArray, *, metric: str, method: str, seed: int, is_quick: bool = False
    ) -> None:
        self._similarity, self._method = METRICS[metric], method
        self._seed, self._is_quick = seed, is_quick
        self._keys = sample = pack_sizes(sizes)
        if len(sample) > MAX_BOX_COUNT:
            edges = np.arange(MAX_BOX_COUNT + 1) * len(sample) // MAX_BOX_COUNT
            sample = sample[np.random.default_rng(seed).integers(edges[:-1], edges[1:])]
        self._boxes = WeightedBoxSizes.from_keys(sample)
        self._unconstrained_fits: dict[int, tuple[MemeticSearch, FloatArray]] = {}

    def find_distinct_sizes(self, k: int) -> FloatArray:
        """Find at least k distinct whole-pixel box sizes (2, N), or all if there are fewer."""
        step = max(len(self._keys) // (_SAMPLE_SIZE_PER_ANCHOR * k), 1)
        for keys in (self._keys[::step], self._keys):
            rounded = round_to_pixels(WeightedBoxSizes.from_keys(keys).sizes)
            if len(distinct := WeightedBoxSizes.from_keys(pack_sizes(rounded))) >= k:
                break
        return distinct.sizes

    def fit_anchors(self, k: int, size_ranges: SizeRanges | None = None) -> FloatArray:
        """Fit (2, k) anchors, by ascending area. The boxes must have k distinct sizes."""
        if self._method == "kmeans":
            return sort_by_area(self._run_kmeans(k))
        if k not in self._unconstrained_fits:
            self._unconstrained_fits[k] = self._fit_unconstrained(k)
        search, anchors = self._unconstrained_fits[k]
        if size_ranges:
            anchors = self._fit_constrained(search, anchors, size_ranges)
        return sort_by_area(anchors)

    def _run_kmeans(self, k: int) -> FloatArray:
        if len(self._boxes) < k:  # sampling removed the rare sizes
            start = self.find_distinct_sizes(k)[:, :k]
        else:
            start = draw_initial_centers(self._boxes, k, np.random.default_rng(self._seed))
        return self._replace_duplicates(round_to_pixels(run_median_kmeans(self._boxes, start)))

    def _fit_unconstrained(self, k: int) -> tuple[MemeticSearch, FloatArray]:
        search = MemeticSearch(self._boxes, self._similarity, k)
        config = QUICK_SEARCH if self._is_quick else FULL_SEARCH
        rng = np.random.default_rng([self._seed, 1])
        anchors = self._replace_duplicates(search.search_anchors(config, rng))
        if not self._is_quick and len(self._boxes) <= _MAX_KMEANS_CHECK_SIZE_COUNT:
            both = np.stack([anchors, self._run_kmeans(k)], axis=1)
            anchors = LocalSearch(self._boxes, self._similarity).rank_sets(both)[:, 0]
        return search, sort_by_area(anchors)

    def _fit_constrained(
        self, search: MemeticSearch, start: FloatArray, ranges: SizeRanges
    ) -> FloatArray:
        if ((ranges.areas[0] <= start.prod(0)) & (start.prod(0) <= ranges.areas[1])).all():
            return start
        config = QUICK_SEARCH if self._is_quick else CONSTRAINED_SEARCH
        rng = np.random.default_rng([self._seed, 2])
        anchors = search.search_anchors(config, rng, ranges.areas, start)
        # An unused anchor gets a typical size of its level, and not the bound of its range.
        is_unused = ~LocalSearch(search.fine_summary, self._similarity).find_used_anchors(anchors)
        anchors[:, is_unused] = ranges.typical[:, is_unused]
        return _separate_duplicates(anchors, ranges.areas)

    def _replace_duplicates(self, anchors: FloatArray) -> FloatArray:
        """Replace each duplicate that rounding created by the box size with the lowest IoU."""
        for index in _find_duplicates(anchors):
            sizes = self.find_distinct_sizes(anchors.shape[1])
            anchors[:, index] = sizes[
                :, compute_size_iou(sizes, anchors[..., None]).max(0).argmin()
            ]
        return anchors


def _find_duplicates(anchors: FloatArray) -> list[int]:
    sizes = anchors.T.tolist()
    return [index for index, size in enumerate(sizes) if size in sizes[:index]]


def _separate_duplicates(anchors: FloatArray, area_ranges: FloatArray) -> FloatArray:
    """Move each duplicate to the nearest unused size in its area range."""
    offsets = np.indices((2 * _MAX_DUPLICATE_OFFSET + 1,) * 2).reshape(2, -1)
    for index in _find_duplicates(anchors):
        sizes = np.maximum(anchors[:, index, None] + offsets - _MAX_DUPLICATE_OFFSET, 1)
        (min_area, max_area), areas = area_ranges[:, index], sizes.prod(0)
        is_allowed = (compute_size_iou(sizes, anchors[..., None]) < 1).all(0)
        is_allowed &= (min_area <= areas) & (areas <= max_area)
        best = (compute_size_iou(sizes, anchors[:, index]) * is_allowed).argmax()
        anchors[:, index] = sizes[:, best]
    return anchors
