"""The anchors job from end to end: read, fit, evaluate, recommend and export."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from boxwright.anchors.assigners import build_assigner
from boxwright.anchors.evaluation.baseline import build_current_model
from boxwright.anchors.evaluation.candidate_sets import (
    Candidate,
    compute_class_fits,
    sort_anchor_rows,
)
from boxwright.anchors.evaluation.holdout import ValidationScores, run_cross_validation, score_split
from boxwright.anchors.evaluation.input_sizes import compare_input_sizes
from boxwright.anchors.evaluation.metrics import evaluate_anchors
from boxwright.anchors.evaluation.reasons import build_recommendation
from boxwright.anchors.evaluation.recommendation import find_defect
from boxwright.anchors.export.rendering import attach_outputs, collect_warnings
from boxwright.anchors.input_boxes import InputBoxes, convert_array_boxes, convert_table_boxes
from boxwright.anchors.optimization.model_fitter import ModelFitter
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import AnchorPlan, build_plan
from boxwright.anchors.report import (
    DatasetSummary,
    Holdout,
    Recommendation,
    Spread,
    SweepPoint,
    select_role,
)
from boxwright.anchors.result import AnchorResult
from boxwright.anchors.source import Source, read_source
from boxwright.annotations.formats.dispatch import Progress
from boxwright.annotations.pipeline import Dataset
from boxwright.errors import InputError
from boxwright.limits import Limits
from boxwright.models.spec import ModelSpec
from boxwright.options import read_file_options

if TYPE_CHECKING:
    from boxwright.keywords import AnchorKeywords

_MAX_DIRECTORY_COUNT = 200


def fit_anchors(source: Source, **options: Unpack[AnchorKeywords]) -> AnchorResult:
    """Fit anchors to a dataset, and recommend the set to train with.

    Args:
        source: The path of a dataset yaml, an archive, a directory or one annotation file; the
            bytes of such a file; or an (N, 2) array of widths and heights in input pixels.
        options: The options of POST /anchors.

    Returns:
        The result. `anchors` is the fit and `verdict.anchors` is the recommended set, both as
        (k, 2) widths and heights in input pixels. `render` gives a config or a plot.
    """
    limits = Limits.from_environment()
    parsed = AnchorOptions.parse_values(read_file_options(options, limits))
    return run_anchor_job(source, parsed, limits)


def run_anchor_job(
    source: Source,
    options: AnchorOptions,
    limits: Limits,
    progress: Progress = lambda stage, done, total: None,
    name: str = "",
) -> AnchorResult:
    plan = build_plan(options)
    options, input_size = plan.options, plan.model.input_size
    content = read_source(source, name, options, limits, progress)
    dataset = content if isinstance(content, Dataset) else None
    table = dataset.table if dataset else None
    if dataset:
        boxes = convert_table_boxes(dataset.table, input_size, plan.resize)
        warnings = list(dataset.warnings)
        options = options.model_copy(update={"split": dataset.fitted_splits})
    else:
        boxes, warnings = convert_array_boxes(content, options)

    progress("Fitting", 0, 1)
    current = build_current_model(plan, boxes, warnings)
    fitter = ModelFitter(boxes, plan, current)
    candidates = _build_candidates(current, fitter, boxes, plan)
    models = {role: candidate.model for role, candidate in candidates.items()}
    validation: ValidationScores | None
    if dataset and dataset.held_out and dataset.held_out_split:
        held_out_boxes = convert_table_boxes(dataset.held_out, input_size, plan.resize)
        validation = score_split(dataset.held_out_split, held_out_boxes, models)
    else:
        validation = run_cross_validation(boxes, models, plan)
    verdict = build_recommendation(candidates, validation, boxes, plan)

    fitted, baseline = candidates["switch"], candidates.get("keep")
    selected = candidates[select_role(options, verdict.recommendation)]
    fits, spread, holdout = validation.fits if validation else {}, None, None
    if "spread" in candidates:
        report = candidates["spread"].build_report(table, options.sort)
        spread = Spread(**vars(report), holdout_fit=fits.get("spread"))
    if validation:
        box_count = len(validation.image_indices)
        holdout = Holdout(validation.split, box_count, fits["switch"], fits.get("keep"))
    result = AnchorResult(
        **vars(fitted.build_report(table, options.sort)),
        baseline=baseline.build_report(table, None) if baseline else None,
        spread=spread,
        holdout=holdout,
        verdict=verdict,
        classes=compute_class_fits(table, fitted, selected) if table else [],
        dataset=_summarize_dataset(dataset, boxes, plan),
        sweep=_run_sweep(fitter, boxes, plan, progress),
        by_input_size=compare_input_sizes(table, boxes, fitted, plan),
        options=options,
        warnings=warnings + collect_warnings(plan),
        sizes=boxes.sizes.T,
    )
    attach_outputs(result)
    return result


def _build_candidates(
    current: ModelSpec | None, fitter: ModelFitter, boxes: InputBoxes, plan: AnchorPlan
) -> dict[Recommendation, Candidate]:
    """Evaluate each anchor set, under the recommendation that would choose it."""
    assign_targets = build_assigner(boxes, plan.model.matcher) if boxes.locations else None

    def evaluate_model(model: ModelSpec) -> Candidate:
        result = assign_targets(model) if assign_targets else None
        metrics = evaluate_anchors(boxes, model, result.placed_iou if result else None)
        return Candidate(model, metrics, result)

    candidates: dict[Recommendation, Candidate] = (
        {"keep": evaluate_model(current)} if current else {}
    )
    fitted = candidates["switch"] = evaluate_model(fitter.fit_model(plan.k, plan.options.spread))
    is_needed = plan.anchor_set == "spread" or find_defect(fitted, candidates.get("keep"))
    if plan.may_spread and is_needed:
        candidates["spread"] = evaluate_model(fitter.fit_model(plan.k, spread=True))
    return candidates


def _summarize_dataset(
    dataset: Dataset | None, boxes: InputBoxes, plan: AnchorPlan
) -> DatasetSummary:
    class_count = plan.options.num_classes
    if dataset is None:
        class_count = class_count or plan.model.num_classes or 1
        return DatasetSummary("array", 0, len(boxes), class_count, [], [], 0)
    return DatasetSummary(
        format=dataset.format,
        images=len(dataset.table.files),
        boxes=len(boxes),
        num_classes=class_count or dataset.class_count,
        splits=dataset.splits,
        folders=dataset.folders[:_MAX_DIRECTORY_COUNT],
        max_boxes_per_image=int(np.bincount(boxes.image_indices).max()),
    )


def _run_sweep(
    fitter: ModelFitter, boxes: InputBoxes, plan: AnchorPlan, progress: Progress
) -> list[SweepPoint]:
    points, max_k = [], plan.options.sweep or 0
    for k in range(1, max_k + 1):
        progress("Fitting", k, max_k)
        try:
            model = fitter.fit_model(k, plan.options.spread)
        except InputError:
            break  # every distinct size has its own anchor
        anchors = sort_anchor_rows(model, plan.options.sort)[0]
        points.append(SweepPoint(k, anchors, evaluate_anchors(boxes, model).fit))
    return points
