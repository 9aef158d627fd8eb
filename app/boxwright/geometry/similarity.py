"""Similarities of concentric boxes and anchors.

Sizes lie along the first axis: `sizes[0]` holds widths and `sizes[1]` heights, in input pixels.
The other axes of boxes and anchors broadcast.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from boxwright.geometry.boxes import BoolMask, FloatArray

Similarity = Callable[[FloatArray, FloatArray], FloatArray]

MATCH_RATIO = 0.25  # YOLOv5 trains an anchor on a box whose sides are within 4x (its anchor_t)
_SCORE_CHUNK_SIZE = 1 << 15  # with their temporaries, these fit in one core's cache
_MIN_BOX_CHUNK_SIZE = 1024  # below this, NumPy's overhead for each call outweighs the cache


def compute_size_iou(boxes: FloatArray, anchors: FloatArray) -> FloatArray:
    """Compute the IoU of concentric boxes (2, ...) and anchors (2, ...)."""
    # The anchors are broadcast first, because `minimum` is slowest against a broadcast operand.
    shape = np.broadcast(boxes[0], anchors[0]).shape
    intersection, buffer = np.empty((2, *shape), boxes.dtype)
    intersection[...], buffer[...] = anchors[0], anchors[1]
    np.minimum(intersection, boxes[0], out=intersection)
    intersection *= np.minimum(buffer, boxes[1], out=buffer)
    union = np.add(boxes[0] * boxes[1], anchors[0] * anchors[1], out=buffer)
    union -= intersection
    ious: FloatArray = np.divide(intersection, union, out=intersection)
    return ious


def compute_matched_ratio(boxes: FloatArray, anchors: FloatArray) -> FloatArray:
    """Compute the minimum side ratio, or 0 where that does not exceed `MATCH_RATIO`."""
    widths, heights = boxes[0] / anchors[0], boxes[1] / anchors[1]
    ratio: FloatArray = np.maximum(widths, heights)
    np.divide(1, ratio, out=ratio)
    np.minimum(ratio, widths, out=ratio)
    np.minimum(ratio, heights, out=ratio)
    ratio *= ratio > MATCH_RATIO
    return ratio


def match_by_size_ratio(sizes: FloatArray, anchors: FloatArray) -> BoolMask:
    """Compute the (k, N) mask of anchors (2, k) and sizes (2, N) with both sides within 4x."""
    min_sizes, max_sizes = anchors[..., None] * MATCH_RATIO, anchors[..., None] / MATCH_RATIO
    is_within = (sizes[:, None] > min_sizes) & (sizes[:, None] < max_sizes)
    return np.asarray(is_within[0] & is_within[1])


METRICS: dict[str, Similarity] = {"iou": compute_size_iou, "ratio": compute_matched_ratio}


def find_first_maximum(scores: FloatArray) -> tuple[FloatArray, NDArray[np.uint8]]:
    """Return `max` and `argmax` of (k, N) scores along k, where `argmax` itself is slow."""
    best = scores.max(0)
    descending = np.arange(len(scores), 0, -1, dtype=np.uint8)[:, None]
    return best, len(scores) - ((scores == best).view(np.uint8) * descending).max(0)


def iterate_chunks(box_count: int, anchor_count: int) -> list[slice]:
    """Divide the boxes into slices whose scores against all anchors fit in the cache."""
    step = max(_SCORE_CHUNK_SIZE // anchor_count, _MIN_BOX_CHUNK_SIZE)
    return [slice(start, start + step) for start in range(0, box_count, step)]
