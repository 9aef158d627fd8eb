"""The rule that selects the anchors to train with. docs/verdict.md gives its evidence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from boxwright.anchors.evaluation.candidate_sets import Candidate
from boxwright.anchors.evaluation.holdout import ValidationScores
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.optimization.separation import has_near_duplicates
from boxwright.anchors.report import Recommendation
from boxwright.anchors.size_ranges import compute_size_range, compute_stride_mismatch
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.models.spec import ModelSpec

type Candidates = Mapping[Recommendation, Candidate]
type AssignerFamily = Literal["ratio", "best_iou", "iou_thresh"]
type AnchorDefect = Literal["empty_level", "stride_mismatch", "near_duplicates", "unassigned"]
type DecisionBasis = Literal["gain", "small_gain", "small_boxes", "large_boxes", "defects"]

MAX_STRIDE_MISMATCH = 0.1  # octaves, about the effect of a 32 px change of the input size
# Gains and penalties are in the unit of the score: IoU or ratio fitness, per box.
_MIN_GAIN = 0.02
_DECISIVE_GAIN = 0.1  # outweighs additional unassigned boxes
_WEAK_BOX_PENALTY = 0.5  # crowded, or below the matcher's threshold; an unassigned box costs 1
_PENALTY_PER_OCTAVE = 0.25
_STANDARD_ERROR_COUNT = 2
_SCORE_TOLERANCE = 0.005  # between two fits that end in different local optima
_MIN_IMAGE_COUNT = 20  # the standard error of fewer images is unreliable
# Under an IoU assigner, a closer fit trained better only where nearly all boxes were small.
_MIN_FINEST_FRACTION, _FRACTION_TOLERANCE = 0.75, 0.05
_MIN_CURRENT_SCORE = 0.4  # below the 0.48 of the poorest default set in the pilot runs


@dataclass(frozen=True)
class Decision:
    recommendation: Recommendation
    basis: DecisionBasis
    is_close_call: bool = False


def get_assigner_family(model: ModelSpec) -> AssignerFamily | None:
    """Return the benchmarked assigner that `model` uses; None for a grid or a single level."""
    if model.anchor_generator or len(model.levels) == 1:
        return None
    if model.matcher.requires_size_match:
        return "ratio"
    return "iou_thresh" if any(level.iou_thresh < 1 for level in model.levels) else "best_iou"


def find_defect(candidate: Candidate, current: Candidate | None) -> AnchorDefect | None:
    """Return the first reason not to train with `candidate`, whatever its score."""
    model = candidate.model
    if not all(level.mask for level in model.levels):
        return "empty_level"
    if not model.anchor_generator:
        if compute_stride_mismatch(model) > MAX_STRIDE_MISMATCH:
            return "stride_mismatch"
        if any(has_near_duplicates(np.array(level, float).T) for level in model.anchors_by_level):
            return "near_duplicates"
    return "unassigned" if current and candidate.unassigned > current.unassigned else None


def get_box_scores(
    candidates: Candidates, validation: ValidationScores | None
) -> Mapping[Recommendation, FloatArray]:
    """Return each set's (box_count,) scores, on held-out boxes if there are any."""
    if validation:
        return validation.scores
    return {role: candidate.metrics.score for role, candidate in candidates.items()}


def select_anchor_set(
    candidates: Candidates, validation: ValidationScores | None, boxes: InputBoxes
) -> Decision:
    """Choose between the current anchors and the new set: the fit, or the spread set."""
    current = candidates.get("keep")
    needs_spread = "spread" in candidates and find_defect(candidates["switch"], current)
    role: Recommendation = "spread" if needs_spread else "switch"
    proposed = candidates[role]
    if current is None:
        return Decision(role, "gain")
    scores = get_box_scores(candidates, validation)
    image_indices = (validation or boxes).image_indices
    differences = scores[role] - scores["keep"]
    gain = float(differences.mean(dtype=np.float64))
    gain += _compute_penalty(current, len(boxes)) - _compute_penalty(proposed, len(boxes))
    uncertainty = _STANDARD_ERROR_COUNT * _compute_standard_error(differences, image_indices)
    margin = gain - uncertainty - _MIN_GAIN

    defect, current_defect = find_defect(proposed, current), find_defect(current, None)
    if defect == "unassigned":
        if gain < _DECISIVE_GAIN + (proposed.unassigned - current.unassigned) / len(boxes):
            return Decision("keep", "defects")
    elif defect:
        return Decision("keep", "defects")
    if current_defect == "near_duplicates":
        return Decision(role, "defects")

    is_close_call = abs(margin) < uncertainty + _SCORE_TOLERANCE
    if margin <= 0:
        has_few_images = int(np.count_nonzero(np.bincount(image_indices))) < _MIN_IMAGE_COUNT
        return Decision(
            "keep", "small_gain", is_close_call or (has_few_images and gain > _MIN_GAIN)
        )
    is_current_usable = not current_defect and scores["keep"].mean() >= _MIN_CURRENT_SCORE
    if is_current_usable and get_assigner_family(proposed.model) in ("best_iou", "iou_thresh"):
        excess = _compute_finest_fraction(boxes, proposed.model) - _MIN_FINEST_FRACTION
        if excess < 0:
            return Decision("keep", "large_boxes", excess > -_FRACTION_TOLERANCE)
        return Decision(role, "small_boxes", is_close_call or excess < _FRACTION_TOLERANCE)
    return Decision(role, "gain", is_close_call)


def _compute_penalty(candidate: Candidate, box_count: int) -> float:
    weak_count = candidate.crowded or candidate.below_threshold or 0
    mismatch = compute_stride_mismatch(candidate.model)
    penalty = (candidate.unassigned + _WEAK_BOX_PENALTY * weak_count) / box_count
    return penalty + _PENALTY_PER_OCTAVE * mismatch * (mismatch > MAX_STRIDE_MISMATCH)


def _compute_standard_error(values: FloatArray, image_indices: IndexArray) -> float:
    """Return the standard error of the mean of `values`, clustered by image."""
    totals = np.bincount(image_indices, values - values.mean())
    return math.sqrt(np.square(totals).sum()) / len(values)


def _compute_finest_fraction(boxes: InputBoxes, model: ModelSpec) -> float:
    """Return the fraction of boxes in the size range of the finest level."""
    _, max_size = compute_size_range(min(model.strides), model.strides)
    return int(np.count_nonzero(boxes.sizes[0] * boxes.sizes[1] <= max_size**2)) / len(boxes)
