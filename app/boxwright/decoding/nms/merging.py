"""Averaging of the boxes that NMS keeps with the boxes that they suppress."""

from collections.abc import Callable

import numpy as np

from boxwright.decoding.nms.soft import PAIR_CHUNK_SIZE, ScoreDecay, find_overlaps
from boxwright.geometry.boxes import FloatArray, IndexArray

_MERGE_EXPONENT = 10  # CornerNet's weight_exp
_MIN_WEIGHT = 1e-200


def average_clusters(
    points: FloatArray,
    scores: FloatArray,
    class_id: IndexArray,
    indices: IndexArray,
    keep_indices: IndexArray,
    decay: ScoreDecay,
    check: Callable[[], None],
) -> FloatArray:
    """Return the (K, P, 2) score-weighted mean of each kept box's cluster, as MediaPipe does.

    `points` is (N, P, 2): two corners, then any landmarks. Each row in `indices` joins the first
    of the K rows in `keep_indices` that suppresses it.
    """
    xyxy = points[:, :2].reshape(-1, 4)
    cluster = np.full(len(scores), len(keep_indices))
    chunk_size = max(PAIR_CHUNK_SIZE // max(len(keep_indices), 1), 1)
    for start in range(0, len(indices), chunk_size):
        check()
        chunk = indices[start : start + chunk_size]
        box, rank, factors = find_overlaps(xyxy, class_id, chunk, keep_indices, decay)
        np.minimum.at(cluster, chunk[box], np.where(factors, len(keep_indices), rank))
    cluster[keep_indices] = np.arange(len(keep_indices))
    weights = np.maximum(scores, _MIN_WEIGHT)
    sums = np.zeros((len(keep_indices) + 1, *points.shape[1:]))
    np.add.at(sums, cluster, points * weights[:, None, None])
    totals = np.bincount(cluster, weights, len(sums))
    return np.asarray(sums[:-1] / totals[:-1, None, None])


def merge_corners(
    xyxy: FloatArray,
    scores: FloatArray,
    class_id: IndexArray,
    corner_weights: FloatArray,
    keep_indices: IndexArray,
    decay: ScoreDecay,
    min_score: float,
    check: Callable[[], None],
) -> FloatArray:
    """Return the K kept boxes (K, 4), each averaged with those that it decays, as CornerNet does.

    `corner_weights` is (N, 2). A box contributes until it is kept or decays below `min_score`.
    """
    weights = np.maximum(corner_weights, _MIN_WEIGHT).repeat(2, 1)
    terms = np.hstack([xyxy * weights, weights])
    sums = terms[keep_indices]
    keep_rank = np.full(len(scores), len(keep_indices))
    keep_rank[keep_indices] = np.arange(len(keep_indices))
    chunk_size = max(PAIR_CHUNK_SIZE // max(len(keep_indices), 1), 1)
    for start in range(0, len(scores), chunk_size):
        check()
        chunk = np.arange(start, min(start + chunk_size, len(scores)))
        box, rank, factors = find_overlaps(xyxy, class_id, chunk, keep_indices, decay)
        is_decayed = (factors < 1) & (rank < keep_rank[chunk[box]])
        box, rank, factors = chunk[box[is_decayed]], rank[is_decayed], factors[is_decayed]
        is_active = scores[box] * _compute_exclusive_products(factors, box) >= min_score
        shares = (1 - factors[is_active, None]) ** _MERGE_EXPONENT
        np.add.at(sums, rank[is_active], terms[box[is_active]] * shares)
    return np.asarray(sums[:, :4] / sums[:, 4:])


def _compute_exclusive_products(factors: FloatArray, groups: IndexArray) -> FloatArray:
    """Return the product of the earlier factors in each factor's group. `groups` is sorted."""
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    _, group = np.unique(groups, return_inverse=True)
    table = np.ones((group.max(initial=0) + 1, rank.max(initial=0) + 2))
    table[group, rank + 1] = factors
    return np.asarray(table.cumprod(1)[group, rank])
