"""The verdict and its reasons. No text from the dataset goes into a reason."""

import math
from collections.abc import Mapping

import numpy as np

from boxwright.anchors.evaluation.candidate_sets import sort_anchor_rows
from boxwright.anchors.evaluation.holdout import CROSS_VALIDATION, ValidationScores
from boxwright.anchors.evaluation.recommendation import (
    Candidates,
    Decision,
    find_defect,
    get_assigner_family,
    get_box_scores,
    select_anchor_set,
)
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.plan import AnchorPlan
from boxwright.anchors.report import Recommendation, Verdict
from boxwright.anchors.size_ranges import compute_octave_offsets, compute_size_range
from boxwright.models.anchor_generators import DefaultBoxes
from boxwright.models.spec import ModelSpec
from boxwright.options import format_size

_SET_NAMES = {"keep": "current", "switch": "fitted", "spread": "spread"}
_KEEP_EXPLANATIONS = {
    "small_gain": "the gain from new ones is too small or too uncertain",
    "large_boxes": "with this assigner, a closer fit has helped only on small boxes",
    "defects": "new ones would leave more boxes, or a level, without a suitable anchor",
}
# By assigner and basis: the dataset count, and the range of the new anchors' mAP gain over the
# default anchors. The runs are in benchmarks/training/.
MEASURED_GAINS = {
    ("ratio", "gain"): (6, -0.1, 7.6),
    ("best_iou", "small_boxes"): (3, -3.3, 3.1),
    ("best_iou", "large_boxes"): (2, -1.2, -1.0),
}
_CLOSE_CALL = "It is a close call: a little more data could change it."
_SMALL_SIDE = 8  # pixels: one cell of the usual finest level
_MIN_SMALL_FRACTION = 0.1  # of the boxes, for a reason to mention them
_TARGET_SMALL_FRACTION = 0.05  # at the suggested input size
_SIZE_DIVISOR = 32


def build_recommendation(
    candidates: Candidates, validation: ValidationScores | None, boxes: InputBoxes, plan: AnchorPlan
) -> Verdict:
    decision = select_anchor_set(candidates, validation, boxes)
    role, model = decision.recommendation, candidates[decision.recommendation].model
    reasons = [
        _describe_decision(decision),
        _describe_scores(candidates, validation),
        _describe_fit_defect(candidates),
        _describe_unassigned_boxes(candidates),
        _describe_small_boxes(boxes, plan),
        _CLOSE_CALL if decision.is_close_call else None,
        _describe_evidence(decision, model),
    ]
    anchors, _ = sort_anchor_rows(model, None if role == "keep" else plan.options.sort)
    return Verdict(
        role, decision.is_close_call, list(filter(None, reasons)), anchors, model.anchor_generator
    )


def _describe_decision(decision: Decision) -> str:
    if decision.recommendation == "keep":
        return f"Keep the current anchors: {_KEEP_EXPLANATIONS[decision.basis]}."
    if decision.basis == "defects":
        name = _SET_NAMES[decision.recommendation]
        return f"Use the {name} anchors: the current ones have near-duplicates on one level."
    if decision.recommendation == "switch":
        return "Use the fitted anchors."
    return "Use the spread anchors, which give each level distinct sizes that suit it."


def _describe_scores(candidates: Candidates, validation: ValidationScores | None) -> str:
    model, current = candidates["switch"].model, candidates.get("keep")
    label = "Mean IoU" if model.metric == "iou" else "Ratio fitness"
    if model.anchor_generator:
        label = "Placed IoU"
    if validation:
        is_cross_validated = validation.split == CROSS_VALIDATION
        label += " in cross-validation" if is_cross_validated else " on held-out boxes"
    scores = get_box_scores(candidates, validation)
    text = _format_by_set({role: f"{scores[role].mean(dtype=float):.3f}" for role in candidates})
    if current and current.model.k != model.k:
        text += f" ({model.k} anchors against {current.model.k})"
    return f"{label}: {text}."


def _describe_fit_defect(candidates: Candidates) -> str | None:
    model, defect = candidates["switch"].model, find_defect(candidates["switch"], None)
    if defect == "empty_level":
        stride = next(level.stride for level in model.levels if not level.mask)
        return f"The stride-{stride} level would get no anchor."
    if defect == "near_duplicates":
        return "The fit has near-duplicate anchors on one level."
    if not defect:
        return None
    levels = zip(model.strides, model.anchors_by_level, compute_octave_offsets(model), strict=True)
    _, stride, (width, height) = max(
        (abs(offset), stride, anchor)
        for stride, anchors, offsets in levels
        for anchor, offset in zip(anchors, offsets, strict=True)
    )
    min_size, max_size = compute_size_range(stride, model.strides)
    bound = f"from {min_size} px" if width * height < min_size**2 else f"up to {max_size} px"
    return f"The fit puts {width:g}x{height:g} on stride {stride}, which suits sizes {bound}."


def _describe_unassigned_boxes(candidates: Candidates) -> str | None:
    if not any(candidate.unassigned for candidate in candidates.values()):
        return None
    counts = {role: f"{candidate.unassigned:,}" for role, candidate in candidates.items()}
    return f"Boxes that get no anchor, and so are never learned: {_format_by_set(counts)}."


def _describe_small_boxes(boxes: InputBoxes, plan: AnchorPlan) -> str | None:
    min_side, short_sides = min(_SMALL_SIDE, plan.model.strides[0]), boxes.sizes.min(0)
    fraction = np.count_nonzero(short_sides < min_side) / len(boxes)
    if fraction < _MIN_SMALL_FRACTION:
        return None
    text = f"{fraction:.0%} of the boxes have a side under {min_side} px, which no anchors can fix."
    if plan.resize == "none" or isinstance(plan.model.anchor_generator, DefaultBoxes):
        return f"{text} Add a finer level, or tile the images."
    rank = int(_TARGET_SMALL_FRACTION * len(boxes))
    factor = min_side / max(np.partition(short_sides, rank)[rank], 0.01)
    width, height = (
        math.ceil(side * factor / _SIZE_DIVISOR) * _SIZE_DIVISOR for side in plan.model.input_size
    )
    return (
        f"{text} An input of {format_size((width, height))} would bring that down to "
        f"{_TARGET_SMALL_FRACTION:.0%}. Or add a finer level, or tile the images."
    )


def _describe_evidence(decision: Decision, model: ModelSpec) -> str:
    if not (gains := MEASURED_GAINS.get((str(get_assigner_family(model)), decision.basis))):
        return "No training runs back this advice for this kind of case: it rests on geometry."
    dataset_count, min_gain, max_gain = gains
    return (
        f"In short training runs on {dataset_count} datasets of this kind, spread anchors "
        f"scored {min_gain:+.1f} to {max_gain:+.1f} mAP points against the default ones."
    )


def _format_by_set(values: Mapping[Recommendation, str]) -> str:
    return ", ".join(f"{value} {_SET_NAMES[role]}" for role, value in values.items())
