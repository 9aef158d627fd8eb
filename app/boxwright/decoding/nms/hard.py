"""Hard NMS, on continuous IoU.

A few boxes are compared in plain Python, which costs less than NumPy's per-call overhead. More are
sorted along x and compared only with their neighbors, and the conflicting pairs are resolved
together as in Cluster-NMS (Zheng et al., 2021). Dense clusters fall back to the soft NMS loop.
"""

from collections.abc import Callable

import numpy as np

from boxwright.decoding.nms.soft import ScoreDecay, run_soft_nms
from boxwright.geometry.boxes import FloatArray, IndexArray, compute_iou

_MAX_SCALAR_BOXES = 128
# The sweep's blocks double in size, so that it stops soon after max_count boxes are kept.
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 512, 8192
# Mean neighbors per box, along x and along both axes, above which the fallback is faster.
_MAX_X_NEIGHBORS, _MAX_NEIGHBORS = 128, 32
_MAX_PAIRS = 1 << 21  # bounds the memory
_MAX_ITERATIONS = 64  # a chain of overlapping boxes takes one iteration per box
_ROUNDING_TOLERANCE = 1e-9


def run_hard_nms(
    xyxy: FloatArray,
    class_id: IndexArray,
    ranked: IndexArray,
    decay: ScoreDecay,
    max_count: int,
    check: Callable[[], None],
) -> IndexArray:
    """Return the first `max_count` indices in `ranked` that no earlier kept box suppresses.

    `xyxy` is (N, 4) and `class_id` is (N,). `ranked` lists boxes with an area, by descending score.
    """
    if len(ranked) <= _MAX_SCALAR_BOXES:
        return _run_scalar_nms(xyxy, class_id, ranked, decay.iou_threshold)[:max_count]
    keep_indices, rest, block_size = ranked[:0], ranked, _MIN_BLOCK_SIZE
    while len(rest) and len(keep_indices) < max_count:
        check()
        rows, rest = np.concatenate([keep_indices, rest[:block_size]]), rest[block_size:]
        boxes = xyxy.take(rows, 0).T.copy()  # contiguous coordinates are faster to gather
        pairs = _find_neighbors(boxes, class_id[rows], decay.iou_threshold)
        if pairs is None or (kept := _resolve_pairs(boxes, *pairs, decay.iou_threshold)) is None:
            # With equal scores, ties preserve the ranking.
            boxes, scores, rows = xyxy.take(ranked, 0), np.ones(len(ranked)), np.arange(len(ranked))
            kept, _ = run_soft_nms(
                boxes, scores, class_id[ranked], rows, decay, 1, max_count, check
            )
            return ranked[kept]
        keep_indices, block_size = rows[kept], min(2 * block_size, _MAX_BLOCK_SIZE)
    return keep_indices[:max_count]


def _run_scalar_nms(
    xyxy: FloatArray, class_id: IndexArray, ranked: IndexArray, iou_threshold: float
) -> IndexArray:
    keep_indices = []
    kept_by_class: dict[int, list[tuple[float, ...]]] = {}
    rows = zip(ranked.tolist(), class_id[ranked].tolist(), xyxy.take(ranked, 0).tolist())  # noqa: B905
    for index, box_class, (x1, y1, x2, y2) in rows:
        area, kept = (x2 - x1) * (y2 - y1), kept_by_class.setdefault(box_class, [])
        for left, top, right, bottom, kept_area in kept:
            if x1 < right and left < x2 and y1 < bottom and top < y2:
                width = (x2 if x2 < right else right) - (x1 if x1 > left else left)
                overlap = width * ((y2 if y2 < bottom else bottom) - (y1 if y1 > top else top))
                if overlap and overlap / (area + kept_area - overlap) > iou_threshold:
                    break
        else:
            kept.append((x1, y1, x2, y2, area))
            keep_indices.append(index)
    return np.array(keep_indices, np.intp)


def _find_neighbors(
    boxes: FloatArray, class_id: IndexArray, iou_threshold: float
) -> tuple[IndexArray, IndexArray] | None:
    """Return the same-class pairs in (4, N) `boxes` that may conflict, or None if too many may."""
    # On each axis, a box that starts later must cover iou_threshold of this box's side.
    limits = boxes[2:] - iou_threshold * (1 - _ROUNDING_TOLERANCE) * (boxes[2:] - boxes[:2])
    class_offset = class_id * (4 * np.abs(boxes).max())  # separates the classes along x
    start, stop, top, y_limit = (
        boxes[0] + class_offset,
        limits[0] + class_offset,
        boxes[1],
        limits[1],
    )
    order = start.argsort()
    next_rank = np.arange(1, len(order) + 1)
    counts = start[order].searchsorted(stop[order], "right") - next_rank
    ends = counts.cumsum()
    if ends[-1] > min(_MAX_X_NEIGHBORS * len(order), _MAX_PAIRS):
        return None
    first = order.repeat(counts)
    second = order[np.arange(ends[-1]) + (next_rank + counts - ends).repeat(counts)]
    (pairs,) = ((top[first] <= y_limit[second]) & (top[second] <= y_limit[first])).nonzero()
    return None if len(pairs) > _MAX_NEIGHBORS * len(order) else (first[pairs], second[pairs])


def _resolve_pairs(
    boxes: FloatArray, first: IndexArray, second: IndexArray, iou_threshold: float
) -> IndexArray | None:
    """Return the kept rows of the ranked (4, N) `boxes`, or None if the iteration limit is hit."""
    (conflicts,) = (
        compute_iou(boxes.take(first, 1).T, boxes.take(second, 1).T) > iou_threshold
    ).nonzero()
    higher, lower = np.minimum(first, second)[conflicts], np.maximum(first, second)[conflicts]
    suppressed_indices = lower
    for _ in range(_MAX_ITERATIONS):
        keep_mask = np.ones(boxes.shape[1], bool)
        keep_mask[suppressed_indices] = False
        previous, suppressed_indices = suppressed_indices, lower.compress(keep_mask[higher])
        # suppressed_indices alternates between a superset and a subset of the NMS result,
        # so equal lengths in consecutive iterations imply convergence.
        if len(suppressed_indices) == len(previous):
            return keep_mask.nonzero()[0]
    return None
