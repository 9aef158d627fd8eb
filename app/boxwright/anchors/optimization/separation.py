"""Detection and removal of near-duplicate anchors within a level."""

from collections.abc import Iterable, Sequence

import numpy as np

from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.similarity import compute_size_iou

MAX_ANCHOR_IOU = 0.8  # two anchors of one level with a higher centered IoU are near-duplicates
# (2, 1089) scale factors for a moved anchor: up to 2 octaves per side, densest near 1.
_OCTAVES = np.linspace(-1, 1, 33) * (1 + np.abs(np.linspace(-1, 1, 33)))
_SCALE_FACTORS = np.exp2(np.meshgrid(_OCTAVES, _OCTAVES)).reshape(2, -1)


def has_near_duplicates(anchors: FloatArray) -> bool:
    """Whether two of a level's anchors, (2, k) in pixels, exceed MAX_ANCHOR_IOU."""
    return bool((np.triu(compute_size_iou(anchors, anchors[..., None]), 1) > MAX_ANCHOR_IOU).any())


def separate_anchors(
    anchors: FloatArray, masks: Iterable[Sequence[int]], area_bounds: FloatArray
) -> FloatArray:
    """Move each near-duplicate to the nearest whole-pixel size that duplicates no other anchor.

    Args:
        anchors: (2, k) widths and heights, in pixels.
        masks: The anchor indices of each level.
        area_bounds: (2, k) minimum and maximum area of each anchor, in square pixels.
    """
    anchors = anchors.copy()
    for mask in masks:
        for index in mask:
            others = anchors[:, [other for other in mask if other != index], None]
            if compute_size_iou(anchors[:, index, None], others).max(initial=0) <= MAX_ANCHOR_IOU:
                continue
            trials = np.rint(anchors[:, index, None] * _SCALE_FACTORS).clip(1)
            areas = trials.prod(0)
            valid_mask = (area_bounds[0, index] <= areas) & (areas <= area_bounds[1, index])
            valid_mask &= compute_size_iou(trials, others).max(0) <= MAX_ANCHOR_IOU
            if valid_mask.any():
                closeness = compute_size_iou(trials, anchors[:, index]) * valid_mask
                anchors[:, index] = trials[:, closeness.argmax()]
    return anchors
