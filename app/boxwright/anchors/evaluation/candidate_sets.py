"""An anchor set with its metrics and its label assignment, and the report of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.anchors.assigners.assign_result import AssignResult
from boxwright.anchors.evaluation.metrics import AnchorMetrics
from boxwright.anchors.report import DECIMALS, AnchorSet, Assignment, ClassFit, Level
from boxwright.anchors.size_ranges import compute_stride_mismatch
from boxwright.annotations.table import AnnotationTable
from boxwright.geometry.boxes import IndexArray
from boxwright.models.spec import ModelSpec
from boxwright.text import truncate_text

_MAX_CLASS_NAMES, _MAX_IMAGE_NAMES = 20, 5
_ANCHOR_DECIMALS = 4  # for anchors that are not whole pixels


@dataclass(frozen=True)
class Candidate:
    model: ModelSpec
    metrics: AnchorMetrics
    assign_result: AssignResult | None  # None for an array of sizes

    @property
    def unassigned(self) -> int:
        """Without locations, this counts only the boxes whose sizes match no anchor."""
        if self.assign_result:
            return int(np.count_nonzero(self.assign_result.unassigned_mask))
        return self.metrics.unmatched_count if self.model.matcher.requires_size_match else 0

    @property
    def crowded(self) -> int | None:
        return self.assign_result.crowded_count if self.assign_result else None

    @property
    def below_threshold(self) -> int | None:
        result = self.assign_result
        return result.count_below_threshold(self.model.matcher.positive_iou) if result else None

    def build_report(self, table: AnnotationTable | None, sort: str | None) -> AnchorSet:
        """Without `sort`, the anchors keep the model's order."""
        rows, order = sort_anchor_rows(self.model, sort)
        row_indices, result = np.argsort(order), self.assign_result
        levels = [
            Level(
                level.stride,
                row_indices[list(level.mask)].tolist(),
                int(self.metrics.boxes_per_anchor[list(level.mask)].sum()),
                result.positive_count_per_level[index] if result else None,
            )
            for index, level in enumerate(self.model.levels)
        ]
        return AnchorSet(
            anchors=rows,
            grid=self.model.anchor_generator,
            fit=self.metrics.fit,
            assignment=self._build_assignment(result, table) if result and table else None,
            levels=levels,
            stride_mismatch=round(compute_stride_mismatch(self.model), DECIMALS),
        )

    def _build_assignment(self, result: AssignResult, table: AnnotationTable) -> Assignment:
        classes = _count_values(table.label[result.unassigned_mask], _MAX_CLASS_NAMES)
        images = _count_values(table.image[result.unassigned_mask], _MAX_IMAGE_NAMES)
        ious = result.placed_iou
        return Assignment(
            positives=sum(result.positive_count_per_level),
            unassigned=self.unassigned,
            crowded=self.crowded,
            below_threshold=self.below_threshold,
            placed_iou=None if ious is None else round(float(ious.mean(dtype=float)), DECIMALS),
            unassigned_classes={table.labels[index]: count for index, count in classes.items()},
            unassigned_images=[truncate_text(table.describe_image(index)) for index in images],
        )


def compute_class_fits(table: AnnotationTable, *candidates: Candidate) -> list[ClassFit]:
    """Compute each class's mean IoU with the fitted and the selected set, by descending count."""
    counts = np.bincount(table.label).tolist()
    totals = [np.bincount(table.label, other.metrics.best_iou).tolist() for other in candidates]
    fits = [
        ClassFit(name, count, *(round(total / count, DECIMALS) for total in class_totals))
        for name, count, *class_totals in zip(table.labels, counts, *totals, strict=False)
        if count
    ]
    return sorted(fits, key=lambda fit: (-fit.boxes, fit.name))


def sort_anchor_rows(model: ModelSpec, sort: str | None) -> tuple[NDArray[Any], IndexArray]:
    """Return the (k, 2) anchors of a result, and each one's index in `model.anchors`."""
    rows = np.array(model.anchors, np.float64).round(_ANCHOR_DECIMALS)
    widths, heights = rows.T
    keys = {"area": (widths, widths * heights), "width": (heights, widths)}
    order = np.lexsort(keys[sort]) if sort else np.arange(len(rows))
    return (rows if (rows % 1).any() else rows.astype(np.int64))[order], order


def _count_values(indices: IndexArray, max_count: int) -> dict[int, int]:
    """Count the `max_count` most frequent values, by descending count."""
    values, counts = np.unique(indices, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:max_count]
    return dict(zip(values[order].tolist(), counts[order].tolist(), strict=True))
