"""Move anchors within their area ranges, to match the outliers that a close fit leaves out."""

import numpy as np

from boxwright.anchors.optimization.separation import MAX_ANCHOR_IOU
from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.similarity import (
    MATCH_RATIO,
    compute_matched_ratio,
    compute_size_iou,
    iterate_chunks,
    match_by_size_ratio,
)

_MAX_MOVE_COUNT = 32
_TARGET_SAMPLE_SIZE = 32  # the unmatched boxes that propose moves
_COST_SAMPLE_SIZE = 2000  # the boxes that estimate a move's loss of fitness
_MIN_COST = 1e-4  # in fitness: cheaper moves are ranked by the number of boxes that they match


def match_outliers(
    sizes: FloatArray, anchors: FloatArray, area_ranges: FloatArray, baseline: FloatArray
) -> FloatArray:
    """Move anchors (2, k) until they match as many sizes (2, N) as `baseline` anchors do.

    Each greedy move matches the most boxes for its loss of fitness. It stops if no move gains.
    """
    min_count = _count_matched(sizes, baseline)
    if _count_matched(sizes, anchors) >= min_count:
        return anchors
    anchors, sample = anchors.copy(), _sample_by_area(sizes, _COST_SAMPLE_SIZE)
    for _ in range(_MAX_MOVE_COUNT):
        matches = match_by_size_ratio(sizes, anchors)
        match_counts = matches.sum(0, np.uint8)
        if np.count_nonzero(match_counts) >= min_count:
            break
        targets = _sample_by_area(sizes[:, match_counts == 0], _TARGET_SAMPLE_SIZE)
        scores = compute_matched_ratio(sample, anchors[..., None])
        moves = []
        for index, is_match in enumerate(matches):
            moved = _propose_moves(anchors, index, targets, area_ranges[:, index])
            is_affected = match_counts == is_match  # unmatched, or matched by this anchor only
            gains = match_by_size_ratio(sizes[:, is_affected], moved).sum(1)
            gains -= is_match[is_affected].sum()
            other_scores = np.delete(scores, index, axis=0).max(0, initial=0)
            fitness = np.maximum(compute_matched_ratio(sample, moved[..., None]), other_scores)
            values = gains / (np.maximum(scores.max(0).mean() - fitness.mean(1), 0) + _MIN_COST)
            moves += [(value, index, size) for value, size in zip(values, moved.T, strict=True)]
        value, index, size = max(moves, key=lambda move: move[0], default=(0, 0, anchors[:, 0]))
        if value <= 0:
            break
        anchors[:, index] = size
    return anchors


def _count_matched(sizes: FloatArray, anchors: FloatArray) -> int:
    chunks = iterate_chunks(sizes.shape[1], anchors.shape[1])
    return sum(int(match_by_size_ratio(sizes[:, chunk], anchors).any(0).sum()) for chunk in chunks)


def _propose_moves(
    anchors: FloatArray, index: int, targets: FloatArray, area_range: FloatArray
) -> FloatArray:
    """Propose the smallest move of one anchor that matches each target, and an equal-area one."""
    bounds = np.floor(targets * MATCH_RATIO) + 1, np.ceil(targets / MATCH_RATIO) - 1
    anchor, others = anchors[:, index, None], np.delete(anchors, index, 1)[..., None]
    nearest = anchor.clip(*bounds)
    equal_area = np.rint(anchor.prod() / np.maximum(nearest[::-1], 1)).clip(*bounds)
    moved = np.hstack([nearest, np.where(nearest == anchor, equal_area, nearest)])
    is_allowed = compute_size_iou(moved, others).max(0, initial=0) <= MAX_ANCHOR_IOU
    is_allowed &= (area_range[0] <= moved.prod(0)) & (moved.prod(0) <= area_range[1])
    return np.asarray(moved[:, is_allowed])


def _sample_by_area(sizes: FloatArray, max_count: int) -> FloatArray:
    order = np.argsort(sizes[0] * sizes[1])
    sample: FloatArray = sizes[:, order[:: -(-len(order) // max_count)]]
    return sample
