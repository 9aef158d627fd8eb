import itertools
from dataclasses import asdict
from statistics import StatisticsError

import numpy as np
import pytest

import boxwright
from boxwright.anchors.optimization import size_fitter
from boxwright.anchors.optimization.kmeans import draw_initial_centers, run_median_kmeans
from boxwright.anchors.optimization.weighted_sizes import WeightedBoxSizes, pack_sizes
from tests.anchors.scenes import make_random_sizes
from tests.helpers import make_voc_xml
from tests.reference import anchors as reference


@pytest.mark.parametrize("seed", range(12))
def test_kmeans_matches_plain_loop(seed):
    grid = [1, 1024][seed % 2]  # whole pixels give repeats and ties
    sizes = np.ceil(make_random_sizes(seed, 500, 12) * grid) / grid
    boxes = WeightedBoxSizes.from_keys(pack_sizes(sizes.T))
    start = draw_initial_centers(boxes, 1 + seed, np.random.default_rng(seed))
    expected = reference.run_median_kmeans(sizes.tolist(), start.T.tolist())
    assert run_median_kmeans(boxes, start).T.tolist() == expected


def test_kmeans_restarts_empty_cluster():
    sizes = np.array([[10.0, 10], [12, 12], [100, 100]])
    start = np.array([[11.0, 11], [5000, 5000]])
    with pytest.raises(StatisticsError):
        reference.run_median_kmeans(sizes.tolist(), start.tolist())
    centers = run_median_kmeans(WeightedBoxSizes.from_keys(pack_sizes(sizes.T)), start.T)
    assert centers.T.tolist() == [[11, 11], [100, 100]]


def test_single_cluster_equals_rounded_median():
    result = boxwright.fit_anchors([[1, 9], [4.6, 20], [90, 5]], k=1, method="kmeans")
    assert result.anchors.tolist() == [[5, 9]]


@pytest.mark.parametrize("seed", range(16))
def test_metrics_describe_returned_anchors_and_match_kmeans(seed):
    sizes = make_random_sizes(seed, [70, 700][seed % 2], [3, 50][seed // 2 % 2])
    options = {
        "k": [1, 5, 9, 20][seed // 4],
        "seed": seed,
        "metric": ["iou", "ratio"][seed % 3 == 0],
    }
    best, classic = (
        boxwright.fit_anchors(sizes, method=m, **options) for m in ("optimize", "kmeans")
    )
    for result in (best, classic, best.baseline):
        assert asdict(result.fit) == pytest.approx(
            reference.compute_metrics(sizes, result.anchors), abs=1e-6
        )
    for result in (best, classic):
        assert len(np.unique(result.anchors, axis=0)) == options["k"]
        assert result.anchors.min() >= 1 and (np.diff(result.anchors.prod(1)) >= 0).all()
    figure = "mean_iou" if options["metric"] == "iou" else "ratio_fitness"
    assert getattr(best.fit, figure) >= getattr(classic.fit, figure)


@pytest.mark.parametrize("seed", range(4))
def test_optimize_matches_exhaustive_search(seed):
    sizes = np.random.default_rng(seed).uniform(1, 9, (25, 2))
    grid = list(itertools.product(range(1, 10), repeat=2))
    table = np.array([[reference.compute_iou(box, anchor) for box in sizes] for anchor in grid])
    best = table[list(itertools.combinations(range(len(grid)), 3))].max(1).mean(1).max()
    assert boxwright.fit_anchors(sizes, k=3).fit.mean_iou == pytest.approx(best, abs=1e-6)


def test_rare_distant_cluster_gets_anchor():
    rng = np.random.default_rng(0)
    sizes = np.concatenate([rng.normal(20, 0.2, (30_000, 2)), rng.normal(300, 0.5, (300, 2))])
    assert boxwright.fit_anchors(sizes, k=2).anchors.tolist() == [[20, 20], [300, 300]]


def test_sampled_fit_ignores_order_and_scores_all_boxes(monkeypatch):
    monkeypatch.setattr(size_fitter, "MAX_BOX_COUNT", 500)
    sizes = make_random_sizes(0, 2000)
    result = boxwright.fit_anchors(sizes)
    assert result.anchors.tolist() == boxwright.fit_anchors(sizes[::-1]).anchors.tolist()
    assert asdict(result.fit) == pytest.approx(
        reference.compute_metrics(sizes, result.anchors), abs=1e-6
    )


def test_too_few_sizes_error_states_count():
    sizes = [[10, 10], [10.2, 9.9], [30, 5], [7, 7]]
    with pytest.raises(boxwright.InputError, match="found only 3"):
        boxwright.fit_anchors(sizes, k=4)
    assert [point.k for point in boxwright.fit_anchors(sizes, k=3, sweep=9).sweep] == [1, 2, 3]


def test_match_requires_ratio_above_quarter():
    fit = boxwright.fit_anchors([[10, 10], [10.01, 10.01]], k=1, compare="40,40").baseline.fit
    assert fit.best_possible_recall == 0.5


@pytest.mark.parametrize(
    ("resize", "expected"), [("stretch", [160, 40]), ("letterbox", [80, 40]), ("none", [40, 20])]
)
def test_resize_scales_box_sizes(resize, expected):
    result = boxwright.fit_anchors(
        make_voc_xml((10, 10, 50, 30)).encode(), k=1, input_size="400x160", resize=resize
    )
    assert result.anchors.tolist() == [expected]


def test_sweep_row_equals_fit_with_same_k():
    sizes = make_random_sizes(0)
    sweep = boxwright.fit_anchors(sizes, sweep=5).sweep
    assert sweep[3].fit == boxwright.fit_anchors(sizes, k=4).fit
    assert (np.diff([point.fit.mean_iou for point in sweep]) > 0).all()


@pytest.mark.parametrize("typical", [2, 30, 900])
@pytest.mark.parametrize("k", [3, 9, 31])
def test_spread_keeps_levels_in_size_ranges(typical, k):
    result = boxwright.fit_anchors(make_random_sizes(0, typical=typical), spread=True, k=k)
    assert len(np.unique(result.anchors, axis=0)) == k
    for level, (low, high) in zip(result.levels, [(0, 42), (42, 113), (113, np.inf)], strict=True):
        sides = np.sqrt(result.anchors[level.mask].prod(1))
        assert (low < sides).all() and (sides <= high).all()


@pytest.mark.parametrize(
    "sizes",
    [[], [1, 2], [[1, 2, 3]], [[np.nan, 1]], [[-1, 5]], [[1e30, 5]], [["a", "b"]], [[0, 0]], None],
)
def test_invalid_array_raises_input_error(sizes):
    with pytest.raises(boxwright.InputError):
        boxwright.fit_anchors(sizes, k=1)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 65},
        {"kk": 3},
        {"input_size": "416x"},
        {"input_size": 0},
        {"compare": "1,2,3"},
        {"compare": "nan,1"},
        {"spread": True, "method": "kmeans"},
        {"split": "train"},
        {"seed": -1},
    ],
)
def test_option_error_names_option(options):
    with pytest.raises(boxwright.OptionError, match=next(iter(options))):
        boxwright.fit_anchors(make_random_sizes(0), **options)
