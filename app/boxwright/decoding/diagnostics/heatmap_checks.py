"""Checks that a heatmap detector's tensors can be what they are bound as.

Sizes and offsets are trained only at objects, so they are checked at the confident peaks. Each
`scores` is (N,) in descending order, and each `offsets` or `sizes` is (N, channels) in cells.
"""

import numpy as np

from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import DecodeContext
from boxwright.decoding.scores import (
    PROBABILITY_TOLERANCE,
    contains_probabilities,
    read_leading_values,
)
from boxwright.errors import InputError, Notice
from boxwright.geometry.boxes import FloatArray
from boxwright.options import format_size
from boxwright.tensors.sort_keys import check_logits
from boxwright.tensors.tensor import Tensor
from boxwright.text import quote_value

CONFIDENT_SCORE = 0.3
_MAX_USUAL_OFFSET = 1.5  # offsets are trained to lie in [0, 1], or in [-0.5, 0.5]
_MAX_OFFSET = 4
_NEGATIVE_OFFSET = -0.1
_MAX_NEGATIVE_FRACTION = 0.25  # about 0.4 of the offsets are negative if they are centered on 0
_MIN_PEAK_COUNT = 4


def check_equal_strides(map_size: tuple[int, int], options: DecodeOptions) -> None:
    """Check that `input_size` has the aspect ratio of the maps, to within one cell."""
    if not options.input_size or options.resize == "shortest":
        return
    (width, height), (columns, rows) = options.input_size, map_size
    if abs(width * rows - height * columns) <= width + height:
        return
    if abs(height * rows - width * columns) <= width + height:
        sizes, advice = [(height, width)], "Width comes first"
    else:
        sizes = [(width, round(width * rows / columns)), (round(height * columns / rows), height)]
        advice = "A network has one stride"
    texts = [format_size(size) for size in sizes if all(size)]
    raise InputError(
        "geometry_mismatch",
        f"input_size={width}x{height} and maps of {format_size(map_size)} (WxH) give unequal "
        f"strides in x and y. {advice}: give input_size={' or '.join(texts)}.",
        ["input_size"],
        [{"input_size": text} for text in texts],
    )


def detect_probabilities(heatmaps: list[Tensor], context: DecodeContext) -> bool:
    """Return whether the heatmaps hold probabilities, and check the option `heatmaps`."""
    declared = context.options.heatmaps
    in_range = [tensor.name for tensor in heatmaps if contains_probabilities(tensor)]
    out_of_range = [tensor for tensor in heatmaps if tensor.name not in in_range]
    if out_of_range and (declared == "probabilities" or (in_range and not declared)):
        check_logits(out_of_range[0])
        finding = f"{quote_value(out_of_range[0].name)} has values outside [0, 1]"
        raise InputError(
            "invalid_heatmap" if declared else "ambiguous_heatmaps",
            f"heatmaps=probabilities, but {finding}. If they are logits, give heatmaps=logits."
            if declared
            else f"{finding}, and {quote_value(in_range[0])} has none. Export all maps before the "
            "sigmoid or all after it, or give heatmaps=logits.",
            ["heatmaps"],
            [{"heatmaps": "logits"}],
        )
    if declared == "logits" and in_range:
        message = "heatmaps=logits, but the values lie in [0, 1]: this may be a second sigmoid."
        context.warnings.append(Notice("second_sigmoid", message, len(in_range), in_range))
    for tensor in [] if declared else out_of_range:
        limit = 1 + PROBABILITY_TOLERANCE
        if min(read_leading_values(tensor)) > limit < tensor.dequantize(tensor.values.min()):
            raise InputError(
                "implausible_head",
                f"{quote_value(tensor.name)} is above 1 in every cell, so it cannot be a heatmap. "
                "It may hold the sizes: check the names or bind, or give heatmaps=logits.",
                ["bind", "heatmaps"],
            )
    return declared != "logits" and not out_of_range


def check_offsets(
    name: str,
    role: str,
    offsets: FloatArray,
    scores: FloatArray,
    named_sizes: tuple[str, FloatArray] | None = None,
) -> None:
    if np.abs(offsets).max(initial=0) <= _MAX_USUAL_OFFSET:
        return
    count = _count_confident(scores) or 1
    median = float(np.median(np.abs(offsets[:count]).max(1)))
    finding = (
        f"{quote_value(name)} is bound as {role}, but is about {median:.3g} cells at the peaks"
    )
    if named_sizes and median > _MAX_USUAL_OFFSET and (offsets[:count] > 0).all():
        size_name, sizes = named_sizes
        if np.median(np.abs(sizes[:count]).max(1)) < _MAX_USUAL_OFFSET:
            raise InputError(
                "implausible_head",
                f"{finding}, while the sizes in {quote_value(size_name)} are as small as offsets. "
                "The two seem to be swapped: exchange their names, or their roles in bind.",
                ["bind"],
            )
    if median > _MAX_OFFSET:
        raise InputError(
            "implausible_head",
            f"{finding}; expected at most about 1. It may be another head, or be in pixels: "
            "check the names or bind, and any quantization.",
            ["bind", "quantization"],
        )


def warn_centered_offsets(
    name: str, offsets: FloatArray, scores: FloatArray, context: DecodeContext
) -> None:
    offsets = offsets[: _count_confident(scores)]
    negative_count = np.count_nonzero(offsets < _NEGATIVE_OFFSET)
    if len(offsets) >= _MIN_PEAK_COUNT and negative_count >= _MAX_NEGATIVE_FRACTION * offsets.size:
        context.warn_once(
            "centered_offsets",
            f"Many offsets in {quote_value(name)} are negative, and CenterNet's lie in [0, 1]. "
            "This network may have other conventions: check center_bias, axes and size_encoding.",
        )


def check_sizes(name: str, sizes: FloatArray, scores: FloatArray, context: DecodeContext) -> None:
    sizes = sizes[: _count_confident(scores)]
    if sizes.min(initial=1) >= 1:
        return
    min_size = np.where(sizes.max(1) > 1, -1, 0)  # a long, thin object's width may be just below 0
    if np.count_nonzero(sizes.min(1) < min_size) * 2 > len(sizes):
        raise InputError(
            "implausible_head",
            f"{quote_value(name)} is bound as size, but most peaks have a negative size. If these "
            "are logarithms, give size_encoding=log. If they are offsets, check the names or bind.",
            ["size_encoding", "bind"],
            [{"size_encoding": "log"}],
        )
    if sizes.max() < 1:
        context.warn_once(
            "tiny_boxes",
            f"Every confident box is smaller than a cell. If {quote_value(name)} holds fractions "
            "of the input, give the map's side as size_scale. If it holds offsets, check bind.",
        )


def _count_confident(scores: FloatArray) -> int:
    return int(np.count_nonzero(scores >= CONFIDENT_SCORE))
