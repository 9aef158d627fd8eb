"""The rule by which training matches ground-truth boxes to anchors."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Matcher:
    """The parameters of a matching rule. `anchors/assigners/` implements each `name`.

    `matcher` and `ssd` are torchvision's Matcher and SSDMatcher, `argmax` is TensorFlow's
    ArgMaxMatcher, and `mmdet-grid` is mmdetection's GridAssigner.
    """

    name: Literal["darknet", "yolov5", "mmdet-grid", "matcher", "ssd", "argmax"]
    positive_iou: float = 0.5  # an anchor with at least this IoU is a positive
    min_forced_iou: float = 0  # a box's best anchor is a positive from this IoU; never if over 1

    @property
    def requires_size_match(self) -> bool:
        """Whether a box is assigned only if an anchor is within a factor of 4 on both sides."""
        return self.name == "yolov5"
