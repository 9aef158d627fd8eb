"""Box coders: how a network's regression values encode a box.

`decode_boxes(values, priors)` takes (N, channel_count) values and the (N, 7) priors of
`PriorTable.compute_priors`. It returns (N, 4) boxes as x1, y1, x2, y2, in the priors' unit.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from boxwright.geometry.boxes import FloatArray
from boxwright.models.priors import CENTER, CENTER_RANGE, SIZE, STRIDE

BoxFormat = Literal["xyxy", "yxyx", "cxcywh"]
_SWAPPED_AXES = np.array([1, 0, 3, 2])
_CORNER_SIGNS = np.array([-1.0, -1, 1, 1])
# Right-multiplying a center and a size gives the two corners.
_TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])


def _to_corners(centers_and_sizes: FloatArray) -> FloatArray:
    corners: FloatArray = centers_and_sizes @ _TO_CORNERS
    return corners


class _PriorCoder:
    @property
    def channel_count(self) -> int:
        return 4

    def decode_landmarks(self, offsets: FloatArray, priors: FloatArray) -> FloatArray:
        """Decode (N, K, 2) offsets from the priors' centers, in units of the priors' sizes."""
        return priors[:, None, CENTER] + offsets * priors[:, None, SIZE]


@dataclass(frozen=True)
class AbsoluteCoder:
    """Boxes that the network has already decoded. They need no priors."""

    box_format: BoxFormat
    unit: Literal["pixels", "fractions"] | None = None  # of the input; None if it may be either
    channel_count = 4

    def decode_boxes(self, values: FloatArray) -> FloatArray:
        if self.box_format == "cxcywh":
            return _to_corners(values)
        return values.take(_SWAPPED_AXES, 1) if self.box_format == "yxyx" else values.copy()


@dataclass(frozen=True)
class DistanceCoder(_PriorCoder):
    """Distances from a point to the left, top, right and bottom edges, in strides (FCOS).

    With several bins, a distance is the mean of a softmax over them (Generalized Focal Loss).
    """

    bin_count: int = 1

    @property
    def channel_count(self) -> int:
        return 4 * self.bin_count

    @cached_property
    def _moment_weights(self) -> FloatArray:
        return np.arange(self.bin_count, dtype=np.float64)[:, None] ** [0, 1]

    def decode_boxes(self, values: FloatArray, priors: FloatArray) -> FloatArray:
        if self.bin_count > 1:
            # float64 holds exp of any trained logit, so no maximum needs to be subtracted.
            sums = np.exp(values).reshape(-1, self.bin_count) @ self._moment_weights
            values = (sums[:, 1] / sums[:, 0]).reshape(-1, 4)
        centers, sizes = priors.take((0, 1, 0, 1), 1), priors.take((2, 3, 2, 3), 1)
        return centers + values * sizes * _CORNER_SIGNS


@dataclass(frozen=True)
class YoloCoder(_PriorCoder):
    """A sigmoid offset within the cell, and a factor on the anchor's size."""

    size_coding: Literal["exp", "squared"]  # darknet's exp(t), or YOLOv5's (2 * sigmoid(t))²

    def decode_boxes(self, values: FloatArray, priors: FloatArray) -> FloatArray:
        boxes = 1 / (1 + np.exp(-values))
        offsets = (boxes[:, :2] - 0.5) * priors[:, CENTER_RANGE] * priors[:, STRIDE]
        boxes[:, :2] = priors[:, CENTER] + offsets
        factors = np.exp(values[:, 2:]) if self.size_coding == "exp" else (2 * boxes[:, 2:]) ** 2
        boxes[:, 2:] = factors * priors[:, SIZE]
        return _to_corners(boxes)


@dataclass(frozen=True)
class DeltaCoder(_PriorCoder):
    """A center offset and a size factor, both relative to the prior's size (Faster R-CNN)."""

    weights: tuple[float, float, float, float] = (1, 1, 1, 1)  # divisors, in channel order
    axes: Literal["xy", "yx"] = "xy"
    max_log_size: float = math.inf

    def decode_boxes(self, values: FloatArray, priors: FloatArray) -> FloatArray:
        boxes = values / self.weights
        if self.axes == "yx":
            boxes = boxes.take(_SWAPPED_AXES, 1)
        boxes[:, 2:] = np.exp(np.minimum(boxes[:, 2:], self.max_log_size))
        boxes *= priors.take((2, 3, 2, 3), 1)
        boxes[:, :2] += priors[:, CENTER]
        return _to_corners(boxes)

    def decode_landmarks(self, offsets: FloatArray, priors: FloatArray) -> FloatArray:
        return super().decode_landmarks(offsets / self.weights[0], priors)


@dataclass(frozen=True)
class OffsetCoder(_PriorCoder):
    """A center offset and a size, both in input pixels (MediaPipe)."""

    def decode_boxes(self, values: FloatArray, priors: FloatArray) -> FloatArray:
        return _to_corners(values) + priors.take((0, 1, 0, 1), 1)

    def decode_landmarks(self, offsets: FloatArray, priors: FloatArray) -> FloatArray:
        return priors[:, None, CENTER] + offsets


BoxCoder = AbsoluteCoder | DistanceCoder | YoloCoder | DeltaCoder | OffsetCoder
