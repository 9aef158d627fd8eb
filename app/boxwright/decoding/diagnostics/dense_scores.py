"""Evidence that a dense model's score, objectness or class id channels hold something else."""

import math

import numpy as np

from boxwright.decoding.dense.rows import BatchEntry, RowValues, is_probability_range
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.scores import PROBABILITY_TOLERANCE, to_scores
from boxwright.errors import InputError
from boxwright.geometry.boxes import FloatArray
from boxwright.models.box_coders import YoloCoder
from boxwright.tensors.layouts import MAX_CLASSES
from boxwright.text import quote_value

CONFIDENT_SCORE = 0.25
_BACKGROUND_SCORE = 0.05
MAX_CONFIDENT_FRACTION = 0.6
_MIN_BACKGROUND_FRACTION = 0.15  # even a crowd leaves this fraction of the priors negative
NEARLY_ALL = 0.9
MIN_SAMPLE_SIZE = 16
_MAX_ACTIVE_CLASS_COUNT = 4.5  # the mean for one box
_EXTRA_CHANNELS = (
    "Mask coefficients (segmentation), an angle (rotated boxes), class ids and unannounced "
    "keypoints or landmarks are not class scores."
)


def build_value_error(entry: BatchEntry, role: str, finding: str) -> InputError:
    name = quote_value(entry.get_column(role).name)
    return InputError("unsupported_export", f"Tensor {name} {finding}")


def check_range(entry: BatchEntry, role: str, values: FloatArray) -> None:
    low, high = float(np.minimum.reduce(values, None)), float(np.maximum.reduce(values, None))
    if not is_probability_range((low, high)):
        finding = f"has values from {low:.3g} to {high:.3g} where probabilities are expected."
        raise build_value_error(entry, role, f"{finding} {_EXTRA_CHANNELS}")


def check_objectness_row(entry: BatchEntry, has_objectness: bool) -> None:
    """Only the objectness is scanned, so the last row stands in for the other columns."""
    last_row = entry.last_row
    is_activated_head = isinstance(entry.binding.output.box_coder, YoloCoder)
    for role in ("scores", "boxes") if is_activated_head else ("scores",):
        if not is_probability_range(last_row[role]) and all(map(math.isfinite, last_row[role])):
            check_range(entry, role, np.array(last_row[role]))
    binding = entry.binding
    if not has_objectness:
        check_constant_objectness(entry, last_row["objectness"][0] or 1)
    elif binding.levels and not is_activated_head:
        is_transposed = binding.order != binding.output.layout.order
        if is_transposed:
            check_range(entry, "scores", np.nan_to_num(entry.sample["scores"]))
        # Class probabilities that are conditional on an object do not vanish in the background.
        if is_transposed or (len(binding.levels[0].sizes) == 1 and max(last_row["scores"]) < 0.005):
            _check_objectness_is_no_class(entry)


def _check_objectness_is_no_class(entry: BatchEntry) -> None:
    """An object has both an objectness and a class. In YOLOv8's rows, only one column is high."""
    scores, objectness = map(entry.get_column, ("scores", "objectness"))
    best, first = (
        scores.dequantize(scores.values.max(-1)),
        scores.dequantize(objectness.values[:, 0]),
    )
    is_confident = np.maximum(best, first) >= 0.5
    is_single = np.minimum(best, first)[is_confident] < _BACKGROUND_SCORE
    if np.count_nonzero(is_single) > NEARLY_ALL * len(is_single):
        raise build_value_error(entry, "scores", "has a class score in place of the objectness.")


def check_constant_objectness(entry: BatchEntry, objectness: float) -> None:
    if abs(objectness - 1) > PROBABILITY_TOLERANCE:
        finding = f"has an objectness of {objectness:.3g}; expected 1 in every row."
        raise build_value_error(entry, "objectness", finding)


def check_background(
    entry: BatchEntry, has_objectness: bool, are_probabilities: bool, options: DecodeOptions
) -> None:
    sample, binding = entry.sample, entry.binding
    if has_objectness:
        role, scores = "objectness", to_scores(sample["objectness"][:, 0], are_probabilities)
    else:
        converter = binding.output.score_converter
        role, scores = (
            "scores",
            converter.compute_scores(sample["scores"], None, are_probabilities, False)[0],
        )
    groups = [scores]
    if isinstance(binding.output.box_coder, YoloCoder):  # each anchor has a map of its own
        groups = np.array_split(scores, len(binding.levels[0].sizes))
    for group in groups:
        confident_fraction = np.count_nonzero(group >= CONFIDENT_SCORE) / max(len(group), 1)
        if (
            len(group) >= MIN_SAMPLE_SIZE
            and confident_fraction > MAX_CONFIDENT_FRACTION
            and np.count_nonzero(group < _BACKGROUND_SCORE) < _MIN_BACKGROUND_FRACTION * len(group)
        ):
            if are_probabilities:
                check_range(entry, role, np.nan_to_num(sample[role]))
            finding = (
                f"has a confident {'objectness' if has_objectness else 'class'} in "
                f"{confident_fraction:.0%} of its rows under {options.subject}, but a dense "
                f"detector's output is mostly background. {_EXTRA_CHANNELS}"
            )
            raise build_value_error(entry, role, finding)


def check_query_logits(entry: BatchEntry) -> None:
    """A softmax has a winning column in every query. A sigmoid has none in the unmatched ones."""
    is_softmax, last = (
        entry.binding.output.score_converter.activation == "softmax",
        entry.last_row["scores"],
    )
    if max(last) == last[-1] > 1 if is_softmax else max(last) < 0:
        return  # the last query is an unmatched one of the expected kind
    maxima = entry.sample["scores"].max(1)
    if is_softmax:
        no_object_fraction = np.mean(entry.sample["scores"][:, -1] == maxima)
        if np.median(maxima) < (1 if no_object_fraction < 1 - NEARLY_ALL else -1):
            finding = "has no winning column in most queries, as after a sigmoid."
            raise build_value_error(entry, "scores", finding)
    elif np.count_nonzero(maxima > 0) > NEARLY_ALL * len(maxima):
        last_column = entry.sample["scores"][:, -1]
        if np.count_nonzero(last_column > 0) > len(maxima) / 2:
            finding = "has a confident last column in most queries, as a softmax's no-object is."
            raise build_value_error(entry, "scores", finding)


def check_no_positions(entry: BatchEntry) -> None:
    """Keypoints in fractions have the range of scores, but they follow the box's center."""
    sample = entry.sample
    if len(sample["boxes"]) < MIN_SAMPLE_SIZE or not entry.binding.levels:
        return
    centers, columns = (values - values.mean(0) for values in (sample["boxes"], sample["scores"]))
    norms = np.outer(np.linalg.norm(centers[:, :2], axis=0), np.linalg.norm(columns, axis=0))
    if ((centers[:, :2].T @ columns) > NEARLY_ALL * norms + 1e-9).any(1).all():
        finding = "has positions among its scores: keypoints or landmarks."
        raise build_value_error(entry, "scores", finding)


def check_class_ids(entry: BatchEntry, values: list[float], min_id: int) -> None:
    """A row that pads the export may have the id -1."""
    quantization = entry.get_column("class_ids").quantization
    tolerance = quantization.scale if quantization else 1e-4
    for value in set(values):
        if not min_id - tolerance <= value <= MAX_CLASSES or abs(value - round(value)) > tolerance:
            finding = f"has {value:.3g} in its sixth column; expected a class id."
            raise build_value_error(entry, "class_ids", finding)


def check_active_classes(entry: BatchEntry, rows: RowValues, are_probabilities: bool) -> None:
    """Mask coefficients and landmark offsets are centered on 0, so they pass as classes."""
    threshold = CONFIDENT_SCORE if are_probabilities else -1
    is_active = rows["scores"] > threshold
    if np.count_nonzero(is_active) > _MAX_ACTIVE_CLASS_COUNT * len(is_active):
        is_active = is_active[rows["objectness"][:, 0] > threshold]
        if np.count_nonzero(is_active) > _MAX_ACTIVE_CLASS_COUNT * len(is_active):
            finding = (
                f"has {is_active.sum(1).mean():.0f} likely classes for each object. "
                f"{_EXTRA_CHANNELS} If all {is_active.shape[1]} are classes, give labels."
            )
            raise build_value_error(entry, "scores", finding)


def check_single_class(
    entry: BatchEntry, rows: RowValues, are_probabilities: bool, options: DecodeOptions
) -> None:
    """YOLOv5 initializes a single class's probability near 1. YOLOv7 ignores it."""
    converter = entry.binding.output.score_converter
    has_only_yaml = options.model is None and not options.multi_label
    is_multiplied = has_only_yaml and not converter.single_class_uses_objectness
    if is_multiplied and to_scores(rows["scores"], are_probabilities).max() < NEARLY_ALL:
        raise InputError(
            "ambiguous_model",
            "The only class has a low probability, and the config does not show whether it "
            "multiplies the objectness, as in YOLOv5, or is ignored, as in YOLOv7. Give model.",
            ["model"],
            [{"model": "yolov7"}, {"model": "yolov5"}],
        )
