"""Selection of one image's detections from its candidates."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from boxwright.decoding.candidates import CORNER_SCORES, LANDMARKS, Boxes
from boxwright.decoding.nms.hard import run_hard_nms
from boxwright.decoding.nms.merging import average_clusters, merge_corners
from boxwright.decoding.nms.soft import ScoreDecay, run_soft_nms
from boxwright.geometry.boxes import IndexArray

NmsMethod = Literal["none", "hard", "linear", "gaussian", "weighted"]
# Soft NMS never lowers a score to 0, so it stops at this score unless score_threshold is set.
_MIN_DECAYED_SCORE = 0.001


class NmsConfig(NamedTuple):
    """The resolved decode options of the same names. `method` is the option `nms`."""

    method: NmsMethod
    iou_threshold: float = 0.5
    sigma: float = 0.5
    class_agnostic: bool = False
    merge: bool = False
    score_threshold: float = 0.0
    max_detections: int = 1000


def select_detections(
    candidates: Boxes,
    config: NmsConfig,
    clip_size: tuple[int, int] | None = None,
    check: Callable[[], None] = lambda: None,
) -> tuple[Boxes, bool]:
    """Apply the score threshold, NMS, clipping and `max_detections`, in that order.

    Args:
        candidates: Boxes with finite coordinates, in any order. Those with no area are dropped.
        config: The NMS method and the thresholds.
        clip_size: The width and height to clip boxes to. Landmarks are not clipped.
        check: Called between steps. It may raise to cancel the job.

    Returns:
        The detections by descending score, and whether `max_detections` dropped any.
    """
    if not len(candidates.score):
        return candidates, False
    max_count = config.max_detections + 1
    while True:
        check()
        boxes = _apply_nms(candidates, config, max_count, check)
        is_exhausted = len(boxes.score) < max_count
        if clip_size:
            np.maximum(boxes.xyxy, 0, out=boxes.xyxy)
            np.minimum(boxes.xyxy, clip_size * 2, out=boxes.xyxy)
            boxes = boxes.filter_rows(boxes.has_area())
        if len(boxes.score) > config.max_detections:
            boxes = boxes.take(np.arange(config.max_detections))
            boxes.is_truncated = True
            return boxes, True
        if is_exhausted:
            return boxes, False
        max_count *= 2  # clipping removed boxes that lay outside the image


def _apply_nms(boxes: Boxes, config: NmsConfig, max_count: int, check: Callable[[], None]) -> Boxes:
    """Return a copy of the `max_count` highest-scoring boxes that NMS keeps."""
    xyxy, scores, method = boxes.xyxy, boxes.score, config.method
    class_id = np.zeros_like(boxes.class_id) if config.class_agnostic else boxes.class_id
    valid_mask = boxes.has_area()
    is_soft = method in ("linear", "gaussian")
    decay = ScoreDecay(method if is_soft else "hard", config.iou_threshold, config.sigma)
    min_score = config.score_threshold or (_MIN_DECAYED_SCORE if is_soft else 0)
    indices: IndexArray = (valid_mask & (scores >= min_score)).nonzero()[0]
    kept_scores = None
    if is_soft:
        keep_indices, kept_scores = run_soft_nms(
            xyxy, scores, class_id, indices, decay, min_score, max_count, check
        )
    else:
        indices = indices[(-scores[indices]).argsort(kind="stable")]
        if method == "none":
            return boxes.take(indices[:max_count])
        keep_indices = run_hard_nms(xyxy, class_id, indices, decay, max_count, check)

    kept = boxes.take(keep_indices, kept_scores)
    if method == "weighted":
        landmarks = boxes.columns.get(LANDMARKS)
        points = xyxy.reshape(-1, 2, 2)
        points = points if landmarks is None else np.concatenate([points, landmarks], 1)
        means = average_clusters(points, scores, class_id, indices, keep_indices, decay, check)
        kept.xyxy = means[:, :2].reshape(-1, 4)
        if landmarks is not None:
            kept.columns[LANDMARKS] = means[:, 2:]
    elif config.merge:
        weights = boxes.columns.get(CORNER_SCORES, scores[:, None].repeat(2, 1))
        min_score = min(config.score_threshold or 1, _MIN_DECAYED_SCORE)
        kept.xyxy = merge_corners(
            xyxy, scores * valid_mask, class_id, weights, keep_indices, decay, min_score, check
        )
    return kept
