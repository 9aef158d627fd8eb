"""Operations on xyxy boxes. Leading axes broadcast, and all arguments share one length unit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.floating[Any]]
IndexArray = NDArray[np.intp]
BoolMask = NDArray[np.bool_]


def compute_sizes(boxes: FloatArray) -> FloatArray:
    """Return the (..., 2) widths and heights of (..., 4) boxes."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centers(boxes: FloatArray) -> FloatArray:
    """Return the (..., 2) centers of (..., 4) boxes."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_areas(boxes: FloatArray) -> FloatArray:
    """Return the (...) areas of (..., 4) boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_overlaps(
    low: FloatArray, high: FloatArray, other_low: FloatArray, other_high: FloatArray
) -> FloatArray:
    """Return the intersection lengths of the intervals [low, high] and [other_low, other_high]."""
    shared: FloatArray = np.minimum(high, other_high) - np.maximum(low, other_low)
    return np.maximum(shared, 0, out=shared)


def compute_iou(boxes: FloatArray, others: FloatArray) -> FloatArray:
    """Return the (...) IoU of two (..., 4) arrays of boxes with positive areas."""
    shared = compute_overlaps(boxes[..., 0], boxes[..., 2], others[..., 0], others[..., 2])
    shared *= compute_overlaps(boxes[..., 1], boxes[..., 3], others[..., 1], others[..., 3])
    return shared / (compute_areas(boxes) + compute_areas(others) - shared)


def clip_coordinates(xy: FloatArray, image_size: ArrayLike) -> FloatArray:
    """Clip (..., 2) points or (..., 4) boxes to an `image_size` of (width, height)."""
    clipped: FloatArray = np.minimum(np.maximum(xy, 0), tile_pairs(image_size, xy))
    return clipped


def tile_pairs(pairs: ArrayLike, xy: FloatArray) -> FloatArray:
    """Repeat (..., 2) `pairs` along the last axis to match the points or boxes `xy`."""
    return np.concatenate([np.asarray(pairs, np.float64)] * (xy.shape[-1] // 2), axis=-1)
