"""The result of a label assignment."""

from typing import NamedTuple

from boxwright.geometry.boxes import BoolMask, FloatArray


class AssignResult(NamedTuple):
    positive_count_per_level: list[int]
    unassigned_mask: BoolMask  # (box_count,), as are the other arrays
    crowded_mask: BoolMask | None = None
    placed_iou: FloatArray | None = None

    @property
    def crowded_count(self) -> int | None:
        return None if self.crowded_mask is None else int(self.crowded_mask.sum())

    def count_below_threshold(self, iou_threshold: float) -> int | None:
        return None if self.placed_iou is None else int((self.placed_iou < iou_threshold).sum())
