"""Fit a model's anchors, whether they are a list or a grid."""

from functools import cached_property

import numpy as np

from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.optimization.coverage import match_outliers
from boxwright.anchors.optimization.separation import separate_anchors
from boxwright.anchors.optimization.size_fitter import SizeFitter
from boxwright.anchors.plan import AnchorPlan
from boxwright.anchors.size_ranges import build_spread_ranges
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray
from boxwright.models.spec import ModelSpec


class ModelFitter:
    """Fits on one set of boxes, which share their summaries. `is_quick` trades fit for speed."""

    def __init__(
        self, boxes: InputBoxes, plan: AnchorPlan, current: ModelSpec | None, is_quick: bool = False
    ) -> None:
        self._boxes, self._plan, self._current, self._is_quick = boxes, plan, current, is_quick

    def fit_model(self, k: int, spread: bool) -> ModelSpec:
        model = self._plan.model
        if model.anchor_generator:
            from boxwright.anchors.optimization.grid_search import fit_grid  # not for YOLO jobs

            return fit_grid(self._boxes, model, k, self._is_quick)
        self._check_size_count(k)
        anchors = self._fit_spread_anchors(k) if spread else self._size_fitter.fit_anchors(k)
        return model.replace_anchors(anchors.T.tolist())

    def _fit_spread_anchors(self, k: int) -> FloatArray:
        """Fit within each level's size range, and match as many boxes as the current anchors."""
        size_ranges = build_spread_ranges(self._plan.model, k)
        anchors = self._size_fitter.fit_anchors(k, size_ranges)
        anchors = separate_anchors(anchors, self._plan.model.compute_masks(k), size_ranges.areas)
        if not self._plan.model.matcher.requires_size_match:
            return anchors
        current = self._current
        baseline = np.array(current.anchors).T if current else self._size_fitter.fit_anchors(k)
        return match_outliers(self._boxes.sizes, anchors, size_ranges.areas, baseline)

    def _check_size_count(self, k: int) -> None:
        sizes = self._size_fitter.find_distinct_sizes(k)
        if (size_count := sizes.shape[1]) >= k:
            return
        valid_k = next(
            (n for n in range(size_count, 0, -1) if not self._plan.find_format_error(n)), 0
        )
        advice = f"Give k={valid_k}, or more boxes." if valid_k else "The output needs more boxes."
        if sizes.max() <= 1:
            advice += " Every box is about one pixel: the sizes may be fractions of the image."
        raise InputError(
            "too_few_sizes",
            f"k={k} needs {k} distinct whole-pixel box sizes; found only {size_count}. {advice}",
            ["k"],
            [{"k": valid_k}] if valid_k else [],
        )

    @cached_property
    def _size_fitter(self) -> SizeFitter:
        options, metric = self._plan.options, self._plan.model.metric
        return SizeFitter(
            self._boxes.sizes,
            metric=metric,
            method=options.method,
            seed=options.seed,
            is_quick=self._is_quick,
        )
