"""The verdict: cases on both sides of each threshold, its reasons, and held-out scores."""

import csv
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import boxwright
from tests.anchors.scenes import (
    make_crowded_pictures,
    make_pictures_of_sizes,
    make_random_sizes,
    pack_pictures,
)
from tests.reference import anchors as reference

# Three distinct sizes in the range of each of the strides 8, 16 and 32.
SMALL_SIZES = [[30, 5], [8, 25], [20, 20]]
SUITED_SIZES = [*SMALL_SIZES, [90, 30], [40, 80], [70, 70], [300, 60], [110, 200], [250, 250]]
SIMILAR_SIZES = np.random.default_rng(0).uniform(60, 90, (200, 2))
SIMILAR_SMALL_SIZES = SIMILAR_SIZES / 4


def compute_verdict(source, **options):
    verdict = boxwright.fit_anchors(source, **options).verdict
    return verdict.recommendation, verdict.close_call, " ".join(verdict.reasons)


def compute_max_level_iou(anchors, levels):
    pairs = (pair for level in levels for pair in combinations(anchors[level.mask], 2))
    overlaps = ((np.minimum(a, b).prod(), a.prod() + b.prod()) for a, b in pairs)
    return max(overlap / (total - overlap) for overlap, total in overlaps)


def test_verdict_recommends_fit_that_suits_levels():
    result = boxwright.fit_anchors(SUITED_SIZES * 30, model="yolov5")
    assert (result.verdict.recommendation, result.verdict.close_call) == ("switch", False)
    assert result.spread is None and np.array_equal(result.verdict.anchors, result.anchors)
    assert compute_verdict(SUITED_SIZES * 30, model="yolov5", compare=SUITED_SIZES)[0] == "keep"


def test_verdict_ignores_anchor_set():
    assert compute_verdict(SUITED_SIZES * 30, model="yolov5", anchor_set="spread")[0] == "switch"


@pytest.mark.parametrize("model", ["yolov3", "yolov5", "yolov7"])
def test_verdict_recommends_anchors_of_spread_option(model):
    result, followed = (
        boxwright.fit_anchors(SIMILAR_SMALL_SIZES, model=model, spread=spread)
        for spread in (False, True)
    )
    assert result.verdict.recommendation == "spread" and "on stride" in result.verdict.reasons[2]
    assert np.array_equal(result.verdict.anchors, followed.anchors)
    assert (result.spread.fit, result.spread.holdout_fit) == (followed.fit, followed.holdout.fit)
    assert followed.verdict.recommendation == "switch" and followed.spread is None


@pytest.mark.parametrize(
    ("small_count", "expected"),
    [(0, ("keep", False)), (73, ("keep", True)), (77, ("spread", True)), (95, ("spread", False))],
)
def test_best_iou_verdict_requires_small_boxes(small_count, expected):
    sizes = [*SIMILAR_SMALL_SIZES[:small_count], *SIMILAR_SIZES[: 100 - small_count]] * 20
    assert compute_verdict(sizes, model="yolov3")[:2] == expected


@pytest.mark.parametrize(
    "current",
    [
        "3,3 4,6 6,4 300,12 12,300 500,20 400,400 30,600 600,30",  # a poor fit
        "60,60 60,90 90,60 75,75 65,110 110,65 90,90 75,130 130,75",  # too large for stride 8
    ],
)
def test_best_iou_verdict_replaces_unusable_current_anchors(current):
    assert compute_verdict(SIMILAR_SIZES, model="yolov3", compare=current)[0] == "spread"


@pytest.mark.parametrize("model", ["yolov2", "yolov3", "yolov5-p6"])
@pytest.mark.parametrize("side", [7, 42, 113, 300])
def test_spread_anchors_have_no_near_duplicates(model, side):
    sizes = side * np.random.default_rng(side).uniform(0.7, 1.3, (2000, 2))
    result = boxwright.fit_anchors(sizes, model=model, anchor_set="spread")
    assert compute_max_level_iou(result.spread.anchors, result.spread.levels) <= 0.8
    assert result.spread.stride_mismatch == 0
    recommended = {"keep": result.baseline, "switch": result, "spread": result.spread}
    levels = recommended[result.verdict.recommendation].levels
    assert compute_max_level_iou(result.verdict.anchors, levels) <= 0.8


def test_verdict_replaces_current_near_duplicates():
    current = [*SUITED_SIZES[:4], [88, 31], *SUITED_SIZES[5:]]
    sizes = [*current, [40, 80]] + SUITED_SIZES[5:] * 100
    recommendation, _, reasons = compute_verdict(sizes, model="yolov5", compare=current)
    assert recommendation != "keep" and "current ones have near-duplicates" in reasons


def test_verdict_rejects_empty_level():
    recommendation, _, reasons = compute_verdict(SUITED_SIZES[:2] * 30, k=2)
    assert recommendation == "keep" and "stride-32 level would get no anchor" in reasons


@pytest.mark.parametrize("model", ["yolov4", "yolov5", "yolov7"])
def test_stride_mismatch_measures_octaves(model):
    anchors = [[84, 84], [100, 100], [105, 105]]  # above 42, inside 42 to 113, below 113
    result = boxwright.fit_anchors(anchors, model=model, k=3)
    assert result.stride_mismatch == pytest.approx((1 + np.log2(113 / 105)) / 3, abs=1e-6)


@pytest.mark.parametrize(("side", "expected"), [(51, "switch"), (53, "spread")])
def test_verdict_limits_stride_mismatch(side, expected):
    sizes = [[side, side], [80, 80], [200, 200]] * 700
    assert compute_verdict(sizes, model="yolov5", k=3, compare="20,20 44,44 400,400")[0] == expected


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        (0.01, ("keep", False)),
        (0.018, ("keep", True)),
        (0.022, ("switch", True)),
        (0.03, ("switch", False)),
    ],
)
def test_verdict_requires_minimum_gain(gain, expected):
    options = {"model": "yolov2", "k": 1, "compare": [100, 100 * (1 - gain)]}
    assert compute_verdict([[100, 100]] * 3000, **options)[:2] == expected


def test_verdict_clusters_standard_error_by_image():
    sizes = np.repeat(make_random_sizes(3, 12, typical=90, spread=0.5).clip(9, 300), 10, axis=0)
    train = make_pictures_of_sizes(sizes[::-1], first=1000)
    many_images = make_pictures_of_sizes(np.tile(sizes, (9, 1)))
    few_images = make_pictures_of_sizes(sizes, per_image=10)
    options = {"model": "yolov2", "k": 1, "compare": "70,70"}
    assert compute_verdict(pack_pictures(train=train, val=many_images), **options)[0] == "switch"
    assert compute_verdict(pack_pictures(train=train, val=few_images), **options)[0] == "keep"


def test_verdict_reports_close_call_on_few_images():
    train = make_pictures_of_sizes([[100, 100]] * 30)
    val = make_pictures_of_sizes([[100, 100], [72, 72]], first=99)
    source = pack_pictures(train=train, val=val)
    assert compute_verdict(source, model="yolov2", k=1, compare="80,80")[:2] == ("keep", True)


def test_verdict_uses_held_out_scores():
    train = make_pictures_of_sizes([[200, 20]] * 30)
    val = make_pictures_of_sizes([[20, 200]] * 30, first=100)
    source = pack_pictures(train=train, val=val)
    result = boxwright.fit_anchors(source, model="yolov2", k=1, compare="60,60")
    assert (result.fit.mean_iou, result.verdict.recommendation) == (pytest.approx(1), "keep")
    assert (result.holdout.split, result.holdout.boxes) == ("val", 30)
    assert result.holdout.fit.mean_iou == pytest.approx(400 / 7600, abs=1e-5)
    assert result.holdout.baseline_fit.mean_iou == pytest.approx(1200 / 6400, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_recommendation_assigns_outliers_matched_by_baseline_anchors(seed):
    outliers = [[3, 4], [600, 90], [4, 45]]
    sizes = [*make_random_sizes(seed, 2500, typical=70, spread=0.5).clip(12, 400), *outliers]
    source = pack_pictures(make_pictures_of_sizes(sizes, side=640, per_image=5))
    result = boxwright.fit_anchors(source, model="yolov5")
    assert result.baseline.assignment.unassigned == 0 < result.assignment.unassigned
    assert result.spread.assignment.unassigned == 0 and result.spread.stride_mismatch == 0
    assert result.verdict.recommendation == "spread"


@pytest.mark.parametrize("model", ["yolov5", "faster-rcnn", "ssd300"])
@pytest.mark.parametrize("seed", range(3))
def test_recommendation_keeps_assigned_boxes_without_decisive_gain(model, seed):
    source = pack_pictures(make_crowded_pictures(seed, boxes=20, typical=0.15))
    result = boxwright.fit_anchors(source, model=model)
    recommended = {"keep": result.baseline, "switch": result, "spread": result.spread}
    assignment = recommended[result.verdict.recommendation].assignment
    assert assignment.unassigned <= result.baseline.assignment.unassigned


def test_decisive_gain_outweighs_unassigned_box():
    sizes = np.random.default_rng(0).uniform([200, 20], [300, 30], (60, 2))
    pictures = make_pictures_of_sizes(sizes, side=800)
    pictures[0].boxes = [("cat", 100, 100, 350, 125), ("cat", 125, 100, 375, 126)]
    pictures[1].boxes = [("cat", 100, 100, 350, 125), ("cat", 150, 100, 300, 125)]
    result = boxwright.fit_anchors(pack_pictures(pictures), model="faster-rcnn")
    assert result.baseline.assignment.unassigned < result.assignment.unassigned
    assert result.verdict.recommendation == "switch"


@pytest.mark.parametrize(("per_image", "expected"), [(1, "keep"), (2, "switch")])
def test_verdict_penalizes_crowded_boxes(per_image, expected):
    pictures = make_pictures_of_sizes([[100, 100], [101, 101]] * 20, per_image=per_image)
    for picture in pictures:
        picture.boxes = [(name, 0, 0, x2 - x1, y2 - y1) for name, x1, y1, x2, y2 in picture.boxes]
    options = {"model": "yolov3-tiny", "k": 2, "compare": "100,101 300,300"}
    assert compute_verdict(pack_pictures(pictures), **options)[0] == expected


@pytest.mark.parametrize(("small_count", "is_mentioned"), [(9, False), (11, True)])
def test_reasons_suggest_input_size_for_small_boxes(small_count, is_mentioned):
    sizes = [[4, 30]] * small_count + make_random_sizes(0, 100 - small_count).clip(9).tolist()
    reasons = compute_verdict(sizes, model="yolov5")[2]
    assert ("11% of the boxes have a side under 8 px" in reasons) == is_mentioned
    assert ("An input of 1280x1280" in reasons) == is_mentioned


@pytest.mark.parametrize("model", ["retinanet", "yolov2", "yolov4"])
def test_reasons_disclose_missing_training_evidence(model):
    assert "No training runs back" in compute_verdict(SIMILAR_SIZES, model=model)[2]


@pytest.mark.parametrize(
    ("model", "sizes", "assigner", "recommended_set"),
    [
        ("yolov5", SIMILAR_SIZES, "ratio", "spread"),
        ("yolov3", SIMILAR_SMALL_SIZES, "best_iou", "spread"),
        ("yolov3", SIMILAR_SIZES, "best_iou", "default"),
    ],
)
def test_reasons_quote_benchmark_results(model, sizes, assigner, recommended_set):
    cases = defaultdict(dict)
    for path in (Path(__file__).parents[2] / "benchmarks/training").glob("*.csv"):
        for run in csv.DictReader(path.read_text().splitlines()):
            if run["assigner"] == assigner:
                cases[run["dataset"]][run["anchor_set"]] = float(run["map"])
    gains = [
        scores["spread"] - scores["default"]
        for scores in cases.values()
        if scores["recommended"] == scores[recommended_set]
    ]
    reasons = compute_verdict(sizes, model=model)[2]
    assert f"on {len(gains)} datasets" in reasons
    assert f"{min(gains):+.1f} to {max(gains):+.1f} mAP points" in reasons


def test_cross_validation_scores_unseen_images():
    sizes = [[10, 10], [20, 20], [40, 40], [80, 80], [160, 160]]
    pictures = make_pictures_of_sizes(np.repeat(sizes, 3, axis=0), per_image=3)
    result = boxwright.fit_anchors(pack_pictures(pictures), model="yolov2", k=4)
    assert (result.holdout.split, result.holdout.boxes) == ("cross-validation", 15)
    assert result.holdout.fit.mean_iou == pytest.approx(0.25, abs=1e-5)
    assert result.fit.mean_iou > 0.8
    expected = reference.compute_metrics(sizes, result.baseline.anchors.tolist())
    assert vars(result.holdout.baseline_fit) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("count", "is_validated"), [(1999, True), (2000, False), (1, False)])
def test_cross_validation_skips_large_sets(count, is_validated):
    result = boxwright.fit_anchors(make_random_sizes(0, count), k=1)
    assert (result.holdout is not None) == is_validated


def test_cross_validation_ignores_box_order():
    first, second = (boxwright.fit_anchors(make_random_sizes(0)[::step]) for step in (1, -1))
    assert (first.holdout, first.verdict.reasons) == (second.holdout, second.verdict.reasons)
