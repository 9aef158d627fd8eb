"""`by_input_size`: the same boxes at other input sizes, each with anchors that suit it."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from boxwright.anchors.assigners import build_assigner
from boxwright.anchors.assigners.assign_result import AssignResult
from boxwright.anchors.assigners.placed_iou import compute_placed_iou
from boxwright.anchors.evaluation.candidate_sets import Candidate
from boxwright.anchors.input_boxes import InputBoxes, convert_table_boxes
from boxwright.anchors.optimization.model_fitter import ModelFitter
from boxwright.anchors.plan import AnchorPlan
from boxwright.anchors.report import DECIMALS, InputSizeRow
from boxwright.annotations.table import AnnotationTable
from boxwright.errors import InputError
from boxwright.geometry.resize import compute_resize_transform
from boxwright.models.anchor_generators import (
    MAX_INPUT_SIDE,
    AnchorGenerator,
    DefaultBoxes,
    Pyramid,
    SsdGenerator,
)
from boxwright.models.spec import ModelSpec

_MIN_SMALL_FRACTION = 0.1
_DEFAULT_FACTORS = (1.5, 2, 3)
_SIZE_DIVISOR = 32
# The default sizes are assigned on a sample of the images, so that the request stays fast. It has
# at least this many boxes for a list of anchors or for a grid, and at least this fraction of them.
_MIN_LIST_SAMPLE_SIZE, _MIN_GRID_SAMPLE_SIZE, _MIN_SAMPLE_FRACTION = 4000, 600, 0.1


def compare_input_sizes(
    table: AnnotationTable | None, boxes: InputBoxes, fitted: Candidate, plan: AnchorPlan
) -> list[InputSizeRow]:
    """Build one row for each compared size and for the plan's own, by ascending pixel count."""
    input_size, requested = plan.model.input_size, plan.options.compare_input_sizes
    sizes = _select_default_sizes(boxes, plan) if requested is None else requested
    if not sizes:
        return []
    rows = []
    for size in sorted({input_size, *sizes}, key=lambda size: (math.prod(size), size)):
        resized = boxes if size == input_size else _resize_boxes(table, boxes, size, plan)
        result = fitted.assign_result
        if result and size != input_size:
            sample = resized if requested else _sample_images(resized, plan.model)
            model = _fit_at_size(sample, fitted.model, size, plan)
            result = build_assigner(sample, model.matcher)(model)
        rows.append(
            InputSizeRow(
                size,
                round(_compute_small_fraction(resized, plan.model), DECIMALS),
                *_extrapolate_counts(result, len(boxes), plan.model),
                upscaled_image_fraction=_compute_upscaled_fraction(table, size, plan),
                relative_cost=round(math.prod(size) / math.prod(input_size), DECIMALS),
            )
        )
    return rows


def _compute_small_fraction(boxes: InputBoxes, model: ModelSpec) -> float:
    # The tolerance keeps a side of exactly one stride from being small after a rounding error.
    return int(np.count_nonzero(boxes.sizes.min(0) < model.strides[0] - 1e-9)) / len(boxes)


def _select_default_sizes(boxes: InputBoxes, plan: AnchorPlan) -> list[tuple[int, int]]:
    model = plan.model
    is_fixed = plan.resize == "none" or isinstance(model.anchor_generator, DefaultBoxes)
    if is_fixed or _compute_small_fraction(boxes, model) < _MIN_SMALL_FRACTION:
        return []
    divisor = max(_SIZE_DIVISOR, 0 if model.anchor_generator else model.strides[-1])
    sides = np.ceil(np.outer(_DEFAULT_FACTORS, model.input_size) / divisor).astype(int) * divisor
    return [(w, h) for w, h in sides.tolist() if max(w, h) <= MAX_INPUT_SIDE]


def _resize_boxes(
    table: AnnotationTable | None, boxes: InputBoxes, size: tuple[int, int], plan: AnchorPlan
) -> InputBoxes:
    factors = np.divide(size, plan.model.input_size)[:, None]
    if plan.resize == "stretch":
        return boxes.scale_boxes(factors)
    if table and (plan.resize == "shortest" or factors[0] != factors[1]):
        return convert_table_boxes(table, size, plan.resize)
    return boxes.scale_boxes(factors.min())


def _sample_images(boxes: InputBoxes, model: ModelSpec) -> InputBoxes:
    """Sample whole images systematically, in the order of their box counts and sizes."""
    min_count = _MIN_GRID_SAMPLE_SIZE if model.anchor_generator else _MIN_LIST_SAMPLE_SIZE
    step = min(len(boxes) // min_count, round(1 / _MIN_SAMPLE_FRACTION))
    counts = np.bincount(boxes.image_indices)
    if not 1 < step < np.count_nonzero(counts):
        return boxes
    order = np.lexsort([np.bincount(boxes.image_indices, boxes.sizes[0]).round(2), counts])
    is_selected = np.zeros(len(counts), bool)
    is_selected[order[-1 - step // 2 :: -step]] = True
    return boxes.select_boxes(np.flatnonzero(is_selected[boxes.image_indices]))


def _fit_at_size(
    boxes: InputBoxes, fitted: ModelSpec, size: tuple[int, int], plan: AnchorPlan
) -> ModelSpec:
    """A requested size gets its own fit. For a default size, the fitted anchors are scaled."""
    options, model = plan.options, replace(plan.model, input_size=size)
    if model.anchor_generator:
        model = model.replace_generator(model.anchor_generator)
    if options.compare_input_sizes or options.spread:
        is_quick = not options.compare_input_sizes
        fitter = ModelFitter(boxes, replace(plan, model=model), None, is_quick)
        with suppress(InputError):  # a small input may have too few distinct box sizes
            return fitter.fit_model(plan.k, options.spread)
    factors, grid = np.divide(size, plan.model.input_size), fitted.anchor_generator
    if not grid:
        return model.replace_anchors((np.array(fitted.anchors) * factors).tolist())
    # A finer relative stride makes smaller anchors useful, so a grid may grow less than the boxes.
    growth = float(factors.min())
    models = [model.replace_generator(_scale_grid(grid, growth**p, growth)) for p in (0, 0.5, 1)]
    return max(models, key=lambda scaled: float(compute_placed_iou(boxes, scaled).mean()))


def _scale_grid(grid: AnchorGenerator, factor: float, input_factor: float) -> AnchorGenerator:
    if isinstance(grid, Pyramid):
        return replace(grid, sizes=np.multiply(grid.sizes, factor).tolist())
    if isinstance(grid, SsdGenerator | DefaultBoxes):  # their scales are fractions of the input
        return replace(grid, scales=np.multiply(grid.scales, factor / input_factor).tolist())
    return replace(grid, anchor_scale=np.multiply(grid.anchor_scale, factor).tolist())


def _extrapolate_counts(
    result: AssignResult | None, box_count: int, model: ModelSpec
) -> tuple[int | None, int | None, int | None]:
    if not result:
        return None, None, None
    counts = (
        int(result.unassigned_mask.sum()),
        result.crowded_count,
        result.count_below_threshold(model.matcher.positive_iou),
    )
    factor = box_count / len(result.unassigned_mask)
    unassigned, crowded, below_threshold = (count and round(count * factor) for count in counts)
    return unassigned, crowded, below_threshold


def _compute_upscaled_fraction(
    table: AnnotationTable | None, size: tuple[int, int], plan: AnchorPlan
) -> float | None:
    if not table or not len(known_sizes := table.image_wh[table.image_wh[:, 0] > 0]):
        return None
    scale = compute_resize_transform(known_sizes, size, plan.resize).scale
    return round(float((np.maximum(*scale.T) > 1).mean()), DECIMALS)
