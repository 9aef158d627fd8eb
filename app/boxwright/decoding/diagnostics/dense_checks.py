"""Checks that a dense model's values can be what they are bound as. They run on every call.

A check rejects only on positive evidence of another form. To keep the usual call cheap, the last
row or the selected rows gate each check that needs the entry's sample.
"""

import numpy as np

from boxwright.decoding.dense.rows import BatchEntry, RowSelection, RowValues
from boxwright.decoding.diagnostics.dense_boxes import (
    BACKGROUND_LOGIT,
    MAX_DELTA,
    check_absolute_boxes,
    check_anchor_planes,
    check_bins,
    check_deltas,
    check_finished_centers,
    check_landmarks,
    check_row_length,
)
from boxwright.decoding.diagnostics.dense_scores import (
    CONFIDENT_SCORE,
    MAX_CONFIDENT_FRACTION,
    MIN_SAMPLE_SIZE,
    NEARLY_ALL,
    build_value_error,
    check_active_classes,
    check_background,
    check_class_ids,
    check_constant_objectness,
    check_no_positions,
    check_objectness_row,
    check_query_logits,
    check_range,
    check_single_class,
)
from boxwright.decoding.options import DecodeOptions
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray
from boxwright.models.box_coders import AbsoluteCoder, DeltaCoder, DistanceCoder, YoloCoder
from boxwright.text import quote_value

_USUAL_SELECTED_FRACTION = 0.05
_MIN_DENSE_ROW_COUNT = 1000  # without priors, fewer rows may be queries or detections
_MAX_SCORE_STEP = 0.1


def resolve_activation(entry: BatchEntry, options: DecodeOptions) -> bool:
    """Return whether the scores are probabilities."""
    output = entry.binding.output
    expected = options.heatmaps or output.layout.scores
    if expected == "probabilities":
        name, _, quantization = entry.segments[0][entry.binding.columns["scores"][0]]
        if quantization and quantization.scale > _MAX_SCORE_STEP:
            raise InputError(
                "unsupported_export",
                f"Tensor {quote_value(name)} is quantized in steps of {quantization.scale:.3g}, "
                "which leave nothing of its scores. Check quantization, or export the boxes as "
                "fractions of the input, as TFLite does.",
                ["quantization"],
            )
        return True
    if not entry.detect_probabilities() or options.heatmaps:
        return False
    if expected or output.box_coder == YoloCoder("exp"):
        raise InputError(
            "invalid_heatmap",
            f"The scores lie within [0, 1], so they are not raw, and {options.subject} reads "
            "logits. Take the outputs of the last convolutions, or give the option heatmaps.",
        )
    return True


def check_entry(
    entry: BatchEntry, selection: RowSelection, are_probabilities: bool, options: DecodeOptions
) -> None:
    """Check one batch entry as a whole, so that the wrong model fails even with no detections."""
    binding, last_row = entry.binding, entry.last_row
    coder, converter = binding.output.box_coder, binding.output.score_converter
    row_count = binding.segments[0].row_count
    has_objectness = "objectness" in last_row and not converter.has_constant_objectness
    if "objectness" in last_row and are_probabilities:
        check_objectness_row(entry, has_objectness)
    last_value = max(
        last_row["objectness" if has_objectness else "scores"][converter.class_columns]
    )
    is_low_threshold = (options.score_threshold or 0) < CONFIDENT_SCORE
    usual_fraction = MAX_CONFIDENT_FRACTION if is_low_threshold else _USUAL_SELECTED_FRACTION
    is_unusual = len(selection[0][1]) > usual_fraction * row_count or (
        last_value > (CONFIDENT_SCORE if are_probabilities else -1)
    )
    if isinstance(coder, AbsoluteCoder):
        if is_unusual or (has_objectness and sum(last_row["scores"]) > 2):
            check_no_positions(entry)
        check_absolute_boxes(entry, coder, selection[0][1])
    elif isinstance(coder, DeltaCoder):
        if max(map(abs, last_row["boxes"])) > MAX_DELTA * coder.weights[0]:
            check_deltas(entry, coder, entry.sample["boxes"])
        if "anchors" in last_row and not entry.sample["anchors"].min() >= 0:
            raise build_value_error(
                entry, "anchors", "has negative values, so it is not the anchors."
            )
    elif isinstance(coder, YoloCoder):
        check_anchor_planes(entry, are_probabilities)
    elif isinstance(coder, DistanceCoder) and coder.bin_count > 1:
        check_bins(entry)
    if binding.output.priors or (row_count >= _MIN_DENSE_ROW_COUNT and "class_ids" not in last_row):
        if is_unusual:
            check_background(entry, has_objectness, are_probabilities, options)
    elif not are_probabilities and row_count >= MIN_SAMPLE_SIZE:
        check_query_logits(entry)
    if binding.levels and binding.output.layout.accepts_flat_levels and "anchors" not in last_row:
        check_row_length(entry)
    if "class_ids" in last_row:
        check_class_ids(entry, [row[0] for row in entry.read_spread_rows("class_ids")], -1)


def check_rows(
    entry: BatchEntry,
    rows: RowValues,
    scores: FloatArray,
    are_probabilities: bool,
    options: DecodeOptions,
    is_class_count_stated: bool,
) -> None:
    """Check the selected rows. `scores` is (N,) or (N, classes)."""
    if not len(scores):
        return
    output, class_values = entry.binding.output, rows["scores"]
    coder, converter = output.box_coder, output.score_converter
    if are_probabilities:
        check_range(entry, "scores", class_values)
    if "objectness" in rows:
        if converter.has_constant_objectness:
            check_constant_objectness(entry, float(rows["objectness"].min()))
        elif are_probabilities:
            check_range(entry, "objectness", rows["objectness"])
        if class_values.shape[1] == 1:
            check_single_class(entry, rows, are_probabilities, options)
        elif not is_class_count_stated:
            check_active_classes(entry, rows, are_probabilities)
    if "class_ids" in rows:
        check_class_ids(entry, rows["class_ids"][:, 0].tolist(), 0)
    if "landmarks" in rows:
        check_landmarks(entry, rows)
    if "score_sum" in rows and np.mean(rows["score_sum"].T < 0.1 * scores.T) > NEARLY_ALL:
        raise build_value_error(
            entry, "score_sum", "is far below the scores, so it is not their sum."
        )
    if isinstance(coder, DeltaCoder):
        if rows["boxes"].max() > MAX_DELTA * coder.weights[0]:
            check_deltas(entry, coder, rows["boxes"])
    elif isinstance(coder, AbsoluteCoder):
        if not output.priors and not coder.unit:
            check_finished_centers(entry, coder.decode_boxes(rows["boxes"]))
    elif isinstance(coder, DistanceCoder):
        # The best row suffices: any confident box has distances that were trained.
        best_index = int(scores.argmax())
        values = rows["boxes"][best_index * len(scores) // scores.size].tolist()
        step = coder.bin_count
        sides = [max(values[start : start + step]) for start in range(0, 4 * step, step)]
        is_valid = sum(sides) > 0 if coder.bin_count == 1 else min(sides) > BACKGROUND_LOGIT - 1
        if scores.flat[best_index] >= CONFIDENT_SCORE and not is_valid:
            raise build_value_error(
                entry, "boxes", "has negative values in place of edge distances."
            )
