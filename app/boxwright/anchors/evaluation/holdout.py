"""Scores on boxes that the search did not see: a held-out split, or else cross-validation."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from boxwright.anchors.evaluation.metrics import evaluate_anchors
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.optimization.model_fitter import ModelFitter
from boxwright.anchors.plan import AnchorPlan
from boxwright.anchors.report import DECIMALS, Fit, Recommendation
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.models.spec import ModelSpec

CROSS_VALIDATION = "cross-validation"
_MAX_CROSS_VALIDATED_COUNT = 2000  # with this many boxes, a fit scores the same on new boxes
# A fit on four fifths of a tiny dataset is much worse than one on all of it, so it gets more folds.
_MIN_FOLD_COUNT, _MAX_FOLD_COUNT, _FOLDS_TIMES_BOXES = 5, 10, 1000


class ValidationScores(NamedTuple):
    """Each anchor set's scores, under the recommendation that would choose the set."""

    split: str
    image_indices: IndexArray  # (box_count,)
    fits: dict[Recommendation, Fit]
    scores: dict[Recommendation, FloatArray]  # (box_count,)


def score_split(
    split: str, boxes: InputBoxes, models: Mapping[Recommendation, ModelSpec]
) -> ValidationScores:
    metrics = {role: evaluate_anchors(boxes, model) for role, model in models.items()}
    fits = {role: metrics[role].fit for role in models}
    scores = {role: metrics[role].score for role in models}
    return ValidationScores(split, boxes.image_indices, fits, scores)


def run_cross_validation(
    boxes: InputBoxes, models: Mapping[Recommendation, ModelSpec], plan: AnchorPlan
) -> ValidationScores | None:
    """Return None if there are too many boxes to need it, or too few to fit without a fold."""
    if len(boxes) >= _MAX_CROSS_VALIDATED_COUNT:
        return None
    fold_indices = _assign_folds(boxes, plan.options.seed)
    if not fold_indices.any():
        return None
    folds = []
    for fold in range(fold_indices.max() + 1):
        training_boxes = boxes.select_boxes(np.flatnonzero(fold_indices != fold))
        fitter = ModelFitter(training_boxes, plan, models.get("keep"), is_quick=True)
        refitted = dict(models)
        try:
            for role in models.keys() - {"keep"}:
                refitted[role] = fitter.fit_model(plan.k, plan.options.spread or role == "spread")
        except InputError:
            return None
        held_out = boxes.select_boxes(np.flatnonzero(fold_indices == fold))
        folds.append(score_split(CROSS_VALIDATION, held_out, refitted))
    fits, scores, weights = {}, {}, np.bincount(fold_indices)
    for role in models:
        means = np.average([astuple(fold.fits[role]) for fold in folds], axis=0, weights=weights)
        fits[role] = Fit(*means.round(DECIMALS).tolist())
        scores[role] = np.concatenate([fold.scores[role] for fold in folds])
    image_indices = boxes.image_indices[np.argsort(fold_indices, kind="stable")]
    return ValidationScores(CROSS_VALIDATION, image_indices, fits, scores)


def _assign_folds(boxes: InputBoxes, seed: int) -> IndexArray:
    """Assign whole images to folds. Sorting by box sizes removes the effect of file order."""
    images = np.unique(boxes.image_indices, return_inverse=True)[1]
    order = np.lexsort([np.bincount(images, side).round(2) for side in boxes.sizes])
    count = min(max(_FOLDS_TIMES_BOXES // len(boxes), _MIN_FOLD_COUNT), _MAX_FOLD_COUNT)
    folds = np.empty(len(order), np.intp)
    folds[order] = np.random.default_rng(seed).permutation(len(order)) % count
    return folds[images]
