"""How close the search comes to the best anchors, by oracles that share no code with it."""

from types import SimpleNamespace

import numpy as np
import pytest

from boxwright.anchors.optimization.memetic_search import MemeticSearch
from boxwright.anchors.optimization.size_fitter import SizeFitter
from boxwright.anchors.optimization.weighted_sizes import WeightedBoxSizes, pack_sizes
from tests.reference.anchors import compute_mean_score, make_scene_sizes, optimize_one_height

# (boxes, typical size, metric): the best of two or three runs of `run_annealing`
# on `make_scene_sizes(boxes, boxes, typical size)`. They take too long to repeat here.
ANNEALED = {
    (60, 150, "iou"): "19,26 35,44 60,48 49,76 69,110 105,150 273,230 186,338 406,416",
    (600, 150, "iou"): "12,21 23,28 17,40 33,45 30,67 51,89 75,120 120,218 286,416",
    (600, 40, "ratio"): "3,5 4,11 6,8 9,13 7,18 13,22 16,32 28,44 42,84",
    (3000, 60, "iou"): "7,13 13,14 11,23 21,19 17,38 30,29 29,60 49,43 80,83",
    (15_000, 80, "iou"): "8,5 13,8 21,12 16,19 33,20 23,32 36,43 51,71 92,126",
    (15_000, 25, "ratio"): "3,2 5,3 5,6 8,5 7,10 13,8 11,15 17,23 30,43",
    (110_000, 22, "iou"): "2,4 4,3 3,7 6,5 5,10 10,7 8,17 15,11 23,25",
}
ANNEALED_IN_RANGES = "8,13 12,22 22,29 29,61 45,40 64,68 77,166 121,106 192,200"
SIZE_RANGES = SimpleNamespace(
    areas=np.repeat([[1, 42**2 + 1, 113**2 + 1], [42**2, 113**2, 1e14]], 3, axis=1),
    typical=np.array([[10, 20, 30, 50, 70, 90, 150, 250, 350]] * 2, float),
)


def build_fitter(sizes, metric="iou", seed=0, method="optimize", **options):
    return SizeFitter(sizes.T, metric=metric, method=method, seed=seed, **options)


def compute_deficits(sizes, oracle, metric="iou", size_ranges=None, **options):
    best = compute_mean_score(
        sizes, [tuple(map(int, pair.split(","))) for pair in oracle.split()], metric
    )
    fits = (
        build_fitter(sizes, metric, seed, **options).fit_anchors(9, size_ranges)
        for seed in range(5)
    )
    return [best - compute_mean_score(sizes, anchors.T, metric) for anchors in fits]


@pytest.mark.parametrize(("count", "typical", "metric"), ANNEALED)
def test_fit_matches_simulated_annealing(count, typical, metric):
    deficits = compute_deficits(
        make_scene_sizes(count, count, typical), ANNEALED[count, typical, metric], metric
    )
    assert np.median(deficits) < 0.0001 and max(deficits) < 0.0005


@pytest.mark.parametrize("count", [40, 700, 5000, 30_000])
def test_fit_matches_exact_optimum_for_one_height(count):
    widths = np.exp(np.random.default_rng(count).normal(2.6, 0.6, count)).clip(1, 60)
    sizes = np.column_stack([widths, np.full(count, 30)])
    score = compute_mean_score(sizes, build_fitter(sizes).fit_anchors(7).T)
    assert score == pytest.approx(optimize_one_height(widths, 7), abs=0.0001)


def test_constrained_fit_matches_simulated_annealing():
    deficits = compute_deficits(
        make_scene_sizes(3000, 3000, 60), ANNEALED_IN_RANGES, size_ranges=SIZE_RANGES
    )
    assert np.median(deficits) < 0.0001 and max(deficits) < 0.001


def test_quick_fit_approximates_simulated_annealing():
    deficits = [
        compute_deficits(make_scene_sizes(count, count, typical), oracle, metric, is_quick=True)
        for (count, typical, metric), oracle in ANNEALED.items()
        if count <= 3000
    ]
    assert np.mean(deficits) < 0.003


@pytest.mark.parametrize("k", [1, 2, 3, 9])
def test_fit_exceeds_kmeans_without_kmeans_check(k):
    sizes = make_scene_sizes(k, 20_000, 200, image_widths=range(900, 2000))
    best, classic = (
        build_fitter(sizes, method=method).fit_anchors(k) for method in ("optimize", "kmeans")
    )
    assert compute_mean_score(sizes, best.T) >= compute_mean_score(sizes, classic.T)


def test_failed_search_falls_back_to_distinct_anchors(monkeypatch):
    monkeypatch.setattr(MemeticSearch, "search_anchors", lambda *_: np.full((2, 4), 300.0))
    sizes = make_scene_sizes(0, 500, 60)
    assert (
        build_fitter(sizes).fit_anchors(4).tolist()
        == build_fitter(sizes, method="kmeans").fit_anchors(4).tolist()
    )
    assert len(np.unique(build_fitter(sizes, is_quick=True).fit_anchors(4).T, axis=0)) == 4


@pytest.mark.parametrize("quick", [False, True])
def test_fit_ignores_earlier_fits(quick):
    sizes = make_scene_sizes(0, 1500, 60)
    used = build_fitter(sizes, is_quick=quick)
    for k, size_ranges in [(5, None), (9, None), (9, SIZE_RANGES), (9, None), (9, SIZE_RANGES)]:
        anchors = used.fit_anchors(k, size_ranges)
        assert (
            anchors.tolist()
            == build_fitter(sizes, is_quick=quick).fit_anchors(k, size_ranges).tolist()
        )
        anchors[:] = 0  # a caller's copy


def test_constrained_fit_keeps_feasible_unconstrained_fit():
    rng = np.random.default_rng(0)
    sizes = SIZE_RANGES.typical.T.repeat(50, axis=0) * rng.uniform(0.95, 1.05, (450, 2))
    assert (
        build_fitter(sizes).fit_anchors(9, SIZE_RANGES).tolist()
        == build_fitter(sizes).fit_anchors(9).tolist()
    )


@pytest.mark.parametrize("metric", ["iou", "ratio"])
def test_unused_anchors_get_typical_sizes(metric):
    anchors = build_fitter(np.random.default_rng(0).uniform(5, 15, (300, 2)), metric).fit_anchors(
        9, SIZE_RANGES
    )
    assert anchors[:, 3:].tolist() == SIZE_RANGES.typical[:, 3:].tolist()


def test_duplicate_anchors_separate_within_size_range():
    size_ranges = SimpleNamespace(
        areas=SIZE_RANGES.areas, typical=np.repeat([[9.0, 113, 114]] * 2, 3, axis=1)
    )
    anchors = build_fitter(np.random.default_rng(0).uniform(5, 15, (300, 2))).fit_anchors(
        9, size_ranges
    )
    assert len(np.unique(anchors.T, axis=0)) == 9 and np.abs(anchors[:, 3:] - 113.5).max() < 3
    assert (size_ranges.areas[0] <= anchors.prod(0)).all() and (
        anchors.prod(0) <= size_ranges.areas[1]
    ).all()


def test_summary_preserves_weights_and_scores():
    sizes = make_scene_sizes(0, 20_000, 80)
    summary = WeightedBoxSizes.from_keys(pack_sizes(sizes.T)).build_summary(800)
    assert 700 < len(summary) < 1000 and summary.weights.sum() == len(sizes)
    points = summary.sizes.T.repeat(summary.weights.astype(int), axis=0)
    anchors = [(8, 8), (20, 15), (40, 60)]
    assert compute_mean_score(points, anchors) == pytest.approx(
        compute_mean_score(sizes, anchors), abs=0.002
    )
