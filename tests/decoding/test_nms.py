"""Every NMS method and code path, against a loop over all pairs."""

from functools import partial

import numpy as np
import pytest

from boxwright.decoding.candidates import Boxes
from boxwright.decoding.nms import hard, merging, soft
from boxwright.decoding.nms.selection import NmsConfig, select_detections
from tests.reference import decoding as reference
from tests.reference.encoding import make_random_boxes


def select_rows(xyxy, scores, class_id, *config, columns=None, check=lambda: None, **settings):
    candidates = Boxes(np.array(xyxy, float), np.array(scores), np.array(class_id), columns or {})
    kept, _ = select_detections(candidates, NmsConfig(*config, **settings), None, check)
    return np.c_[kept.xyxy, kept.score, kept.class_id].tolist()


@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 0.7, 1])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (-40, 0.1), (1e9, 1), (0, 1e60)])
@pytest.mark.parametrize("count", [60, 200], ids=["scalar", "sweep"])
def test_hard_nms_matches_reference(monkeypatch, count, threshold, origin, unit):
    """Integers give equal scores, equal edges, and IoUs equal to the threshold."""
    monkeypatch.setattr(hard, "_MIN_BLOCK_SIZE", 16)
    monkeypatch.delattr(hard, "run_soft_nms")
    rng = np.random.default_rng(round(threshold * 100))
    corner = rng.integers(0, (count // 5, 6), (count, 2))
    xyxy = (origin + np.hstack([corner, corner + rng.integers(1, 9, (count, 2))])) * float(unit)
    arrays = xyxy, rng.integers(0, 20, count) / 20, rng.choice([0, 1, 99_999], count)
    expected = reference.run_nms(np.c_[*arrays], "hard", threshold)
    assert select_rows(*arrays, "hard", threshold) == expected
    assert select_rows(*arrays, "hard", threshold, max_detections=20) == expected[:20]


@pytest.mark.parametrize("count", [41, 301])
def test_hard_nms_keeps_alternate_boxes_of_chain(count):
    xyxy = np.arange(count)[:, None] * [1.0, 0, 1, 0] + [0, 0, 4, 4]
    rows = select_rows(xyxy, np.linspace(1, 0, count), np.zeros(count, int), "hard")
    assert [row[0] for row in rows] == list(range(0, count, 2))


def test_hard_nms_keeps_best_box_of_dense_cluster():
    xyxy = np.random.default_rng(0).normal([0, 0, 50, 50], 1, (400, 4))
    rows = select_rows(xyxy, np.linspace(0.5, 1, 400), np.zeros(400, int), "hard")
    assert rows == [[*xyxy[-1], 1, 0]]


@pytest.mark.parametrize(("max_count", "block_count"), [(500, 1), (100_000, 16)])
def test_sweep_checks_cancellation_per_block(max_count, block_count):
    xyxy, calls = np.arange(100_000)[:, None] * [9.0, 0, 9, 0] + [0, 0, 4, 4], []
    arguments = xyxy, np.zeros(100_000, int), np.arange(100_000), soft.ScoreDecay("hard", 0.5, 1)
    assert len(hard.run_hard_nms(*arguments, max_count, partial(calls.append, 1))) == max_count
    assert len(calls) == block_count


@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
def test_merge_matches_reference_with_tied_scores(method, monkeypatch):
    for module in (soft, merging):
        monkeypatch.setattr(module, "PAIR_CHUNK_SIZE", 4000)
    rng = np.random.default_rng(0)
    boxes, corner_scores = make_random_boxes(rng, 450, (40, 40), 2), rng.random((450, 2))
    arrays = boxes[:, :4], rng.choice([0.002, 0.5, 0.9], 450), boxes[:, 4].astype(int)
    rows = select_rows(*arrays, method, 0.3, merge=True, columns={"corner_scores": corner_scores})
    expected = reference.run_nms(np.c_[*arrays, corner_scores].tolist(), method, 0.3, merge=True)
    np.testing.assert_allclose(rows, expected)


def test_soft_nms_checks_cancellation_after_bounded_work(monkeypatch):
    pair_counts, find_overlaps = [0], soft.find_overlaps

    def count_pairs(xyxy, class_id, rows, others, decay):
        pair_counts[-1] += len(rows) * len(others)
        return find_overlaps(xyxy, class_id, rows, others, decay)

    for module in (soft, merging):
        monkeypatch.setattr(module, "find_overlaps", count_pairs)
    xyxy = make_random_boxes(np.random.default_rng(0), 20_000, (99, 99), 1)[:, :4]
    arrays = xyxy, np.linspace(1, 0.5, 20_000), np.zeros(20_000, int)
    check = partial(pair_counts.append, 0)
    select_rows(*arrays, "linear", 0.9, merge=True, max_detections=200, check=check)
    assert sum(pair_counts) > 5_000_000 and max(pair_counts) < 300_000


def test_soft_nms_breaks_tie_with_box_outside_shortlist():
    count = soft._SHORTLIST_SIZE + 1
    xyxy = np.array([[10 * row, 0, 10 * row + 6, 6] for row in range(count)], float)
    xyxy[-1] = xyxy[1] + (2, 0, 2, 0)  # their IoU is 0.5
    rows = select_rows(xyxy, [0.25] + [0.5] * (count - 1), [0] * count, "linear", 0.4)
    assert [row[0] for row in rows[-2:]] == [0, 12]


@pytest.mark.parametrize("method", ["hard", "weighted", "linear", "gaussian"])
def test_nms_respects_low_score_threshold(method):
    arrays = [[0, 0, 4, 4], [9, 9, 12, 12], [20, 20, 22, 22]], [0.9, 0.0005, 0.00005], [0, 0, 0]
    rows = select_rows(*arrays, method, score_threshold=0.0001)
    assert [row[4] for row in rows] == [0.9, 0.0005]


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("method", ["hard", "gaussian"])
def test_class_agnostic_nms_ignores_classes(method, count):
    rng = np.random.default_rng(0)
    boxes, scores = make_random_boxes(rng, count, (40, 40), 5), rng.random(count)
    rows = select_rows(boxes[:, :4], scores, boxes[:, 4].astype(int), method, class_agnostic=True)
    expected = np.array(reference.run_nms(np.c_[boxes[:, :4], scores, 0 * scores], method))
    np.testing.assert_allclose(np.array(rows)[:, :5], expected[:, :5])
    assert len({row[5] for row in rows}) == 5


@pytest.mark.parametrize("count", [1, 40, 400])
def test_weighted_nms_matches_reference(count):
    rng = np.random.default_rng(count)
    xyxy, scores = make_random_boxes(rng, count, (40, 40), 1)[:, :4], rng.uniform(0.1, 1, count)
    class_id, landmarks = rng.integers(0, 2, count), rng.random((count, 3, 2))
    candidates = Boxes(xyxy, scores, class_id, {"landmarks": landmarks})
    kept, _ = select_detections(candidates, NmsConfig("weighted", 0.3, score_threshold=0.2))
    remaining, expected = [row for row in np.argsort(-scores) if scores[row] >= 0.2], []
    while remaining:
        best = remaining[0]
        cluster = [
            row
            for row in remaining
            if class_id[row] == class_id[best]
            and reference.compute_iou(xyxy[row], xyxy[best]) > 0.3
        ]
        values = np.c_[xyxy, landmarks.reshape(-1, 6)][cluster]
        expected.append([*np.average(values, 0, scores[cluster]), scores[best]])
        remaining = [row for row in remaining if row not in cluster]
    actual = np.c_[kept.xyxy, kept.columns["landmarks"].reshape(-1, 6), kept.score]
    np.testing.assert_allclose(actual, expected)


def test_clipping_refills_max_detections_and_keeps_landmarks():
    xyxy = np.array([[-9, 0, -5, 4], [-20, 0, -15, 4], [-2, 0, 4, 14], [6, 6, 8, 8]], float)
    columns = {"landmarks": xyxy.reshape(4, 2, 2).copy()}
    candidates = Boxes(xyxy, np.array([0.9, 0.8, 0.7, 0.6]), np.zeros(4, int), columns)
    kept, is_capped = select_detections(candidates, NmsConfig("hard", max_detections=1), (10, 10))
    assert (kept.xyxy.tolist(), is_capped) == ([[0, 0, 4, 10]], True)
    assert kept.columns["landmarks"].tolist() == [[[-2, 0], [4, 14]]]
