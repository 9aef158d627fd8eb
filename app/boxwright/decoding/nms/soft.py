"""Soft NMS (Bodla et al., 2017), on continuous IoU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxwright.decoding.candidates import find_true_indices
from boxwright.geometry.boxes import FloatArray, IndexArray, compute_iou

PAIR_CHUNK_SIZE = 1 << 18
_SHORTLIST_SIZE = 192
_UPPER_TRIANGLE = ~np.tri(_SHORTLIST_SIZE, dtype=bool)


class ScoreDecay(NamedTuple):
    """The factor by which a kept box scales the score of a box that it overlaps."""

    method: str  # hard, linear or gaussian
    iou_threshold: float
    sigma: float

    def compute_factors(self, iou: FloatArray) -> FloatArray:
        if self.method == "gaussian":
            return np.exp(iou * iou / -self.sigma)
        return np.where(iou > self.iou_threshold, 1 - iou if self.method == "linear" else 0.0, 1.0)


def run_soft_nms(
    xyxy: FloatArray,
    scores: FloatArray,
    class_id: IndexArray,
    indices: IndexArray,
    decay: ScoreDecay,
    min_score: float,
    max_count: int,
    check: Callable[[], None],
) -> tuple[IndexArray, FloatArray]:
    """Return the indices and decayed scores of the first `max_count` kept boxes.

    `xyxy` is (N, 4), `scores` and `class_id` are (N,), and `indices` lists the rows to consider in
    ascending order. Ties go to the lower index. `min_score` must be above 0.

    Boxes are kept from a shortlist of the highest scores while they outscore every box outside
    it. The decay is then applied to the boxes outside it in one vectorized step.
    """
    scores = scores.copy()
    keep_indices: list[int] = []
    kept_scores: list[float] = []
    while len(indices) and len(keep_indices) < max_count:
        check()
        shortlist, rest, best_of_rest = indices, indices[:0], (0.0, 0)
        if len(indices) > _SHORTLIST_SIZE:
            ranked = indices[(-scores[indices]).argsort(kind="stable")]
            shortlist, rest = np.sort(ranked[:_SHORTLIST_SIZE]), ranked[_SHORTLIST_SIZE:]
            best_of_rest = (scores.item(rest[0]), -rest.item(0))

        first, second, factors = find_overlaps(xyxy, class_id, shortlist, shortlist, decay)
        table = np.ones((len(shortlist), len(shortlist)))
        table[first, second] = table[second, first] = factors
        table.flat[:: len(shortlist) + 1] = 0
        current, box_indices, start_count = scores[shortlist], shortlist.tolist(), len(keep_indices)
        while len(keep_indices) < max_count:
            row = current.argmax()
            score = current.item(row)
            if score < min_score or (score, -box_indices[row]) < best_of_rest:
                break
            keep_indices.append(box_indices[row])
            kept_scores.append(score)
            current *= table[row]
        if len(keep_indices) == max_count or not len(rest):
            break

        scores[shortlist] = current
        new_indices = np.array(keep_indices[start_count:])
        chunk_size = PAIR_CHUNK_SIZE // len(new_indices)
        for start in range(0, len(rest), chunk_size):
            check()
            chunk = rest[start : start + chunk_size]
            _, second, factors = find_overlaps(xyxy, class_id, new_indices, chunk, decay)
            np.multiply.at(scores, chunk[second], factors)
        indices = indices[scores[indices] >= min_score]
    return np.array(keep_indices, np.intp), np.array(kept_scores)


def find_overlaps(
    xyxy: FloatArray, class_id: IndexArray, rows: IndexArray, others: IndexArray, decay: ScoreDecay
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return each overlapping same-class pair's indices in `rows` and `others`, and its factor.

    Pairs are in row-major order. If `rows is others`, each pair is returned once.
    """
    # One contiguous row per coordinate makes the comparisons several times faster.
    boxes, other_boxes = (xyxy.take(indices, 0).T.copy() for indices in (rows, others))
    (x1, y1, x2, y2), (left, top, right, bottom) = boxes[..., None], other_boxes
    overlap_mask = (x1 < right) & (y1 < bottom)
    if rows is others:
        overlap_mask &= overlap_mask.T & _UPPER_TRIANGLE[: len(rows), : len(rows)]
    else:
        overlap_mask &= (x2 > left) & (y2 > top)
    overlap_mask &= class_id[rows, None] == class_id[others]
    first, second = find_true_indices(overlap_mask)
    iou = compute_iou(boxes.take(first, 1).T, other_boxes.take(second, 1).T)
    return first, second, decay.compute_factors(np.fmax(iou, 0))  # areas may underflow to 0 / 0
