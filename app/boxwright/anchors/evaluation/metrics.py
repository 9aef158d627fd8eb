"""How closely an anchor set fits boxes."""

from typing import NamedTuple

import numpy as np

from boxwright.anchors.assigners.placed_iou import compute_placed_iou
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.report import DECIMALS, Fit
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.geometry.similarity import (
    compute_matched_ratio,
    compute_size_iou,
    find_first_maximum,
    iterate_chunks,
)
from boxwright.models.spec import ModelSpec


class AnchorMetrics(NamedTuple):
    fit: Fit
    boxes_per_anchor: IndexArray  # (k,)
    unmatched_count: int  # boxes with no anchor within a factor of 4
    best_iou: FloatArray  # (box_count,), with concentric anchors
    score: FloatArray  # (box_count,), by the metric that the model's fit maximizes


def evaluate_anchors(
    boxes: InputBoxes, model: ModelSpec, placed_iou: FloatArray | None = None
) -> AnchorMetrics:
    """Score the model's anchors. A grid's `placed_iou` is computed unless it is given."""
    anchors = np.array(model.anchors, np.float64).T[..., None]
    count, k = len(boxes), len(model.anchors)
    best_iou = np.empty(count, np.float32)
    score: FloatArray = np.empty_like(best_iou) if model.metric == "ratio" else best_iou
    boxes_per_anchor, totals = np.zeros(k, np.intp), np.zeros(4)
    for chunk in iterate_chunks(count, k):
        sizes = np.ascontiguousarray(boxes.sizes[:, chunk])
        ious, best_indices = find_first_maximum(compute_size_iou(sizes, anchors))
        boxes_per_anchor += np.bincount(best_indices, minlength=k)
        ratios = compute_matched_ratio(sizes, anchors)
        best_ratios = ratios.max(0)
        match_counts = np.count_nonzero(best_ratios > 0), np.count_nonzero(ratios > 0)
        totals += (ious.sum(), best_ratios.sum(), *match_counts)
        score[chunk], best_iou[chunk] = best_ratios, ious  # for metric=iou they are one array
    if model.anchor_generator:
        score = compute_placed_iou(boxes, model) if placed_iou is None else placed_iou
    fit = Fit(*(totals / count).round(DECIMALS).tolist())
    return AnchorMetrics(fit, boxes_per_anchor, count - int(totals[2]), best_iou, score)
