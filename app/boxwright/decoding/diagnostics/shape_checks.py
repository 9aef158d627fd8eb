"""Checks of a dense model's options, tensor names and shapes. They run once for each plan."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from boxwright.decoding.dense.binding import Binding
from boxwright.decoding.dense.levels import list_level_sets
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import Shape
from boxwright.errors import InputError, Notice, OptionError
from boxwright.models.anchor_generators import EFFICIENTDET_GENERATOR, EfficientDetGenerator
from boxwright.models.box_coders import DeltaCoder
from boxwright.models.dense_models import DENSE_MODELS
from boxwright.models.spec import DenseModel, ModelSpec, OutputSpec
from boxwright.options import format_size
from boxwright.tensors.layouts import build_layout_error
from boxwright.tensors.tensor import Tensor
from boxwright.text import format_names

# The cells in a square of the coarsest stride, with strides 8 to 32 and 8 to 64.
_CELLS_PER_BLOCK = (16 + 4 + 1, 64 + 16 + 4 + 1)
_MIN_GRID_ROW_COUNT = 336  # of an input of 128x128
_MAX_PARTIAL_CHANNEL_COUNT = 100  # unless the rows outnumber the channels
_MAX_QUERY_COUNT = 4000
_DETECTION_WIDTHS = (6, 7)
_MAX_LITE_SIDE = 448  # of EfficientDet-Lite2. The larger models differ in anchor_scale.


def check_options(model: DenseModel, shapes: Mapping[str, Shape], options: DecodeOptions) -> None:
    if options.resize == "pad":
        message = f"resize=pad is CornerNet's. For {options.subject} give letterbox or stretch."
        suggestions = [{"resize": "letterbox"}, {"resize": "stretch"}]
        raise OptionError("invalid_option", message, ["resize"], suggestions)
    if options.bind or not isinstance(model.outputs[0].box_coder, DeltaCoder):
        return
    # torchvision's and TensorFlow's models have equal shapes, so only the names tell them apart.
    for name, other in DENSE_MODELS.items():
        names = [other.tensor_names.get(role) for role in ("boxes", "scores")]
        is_other_framework = other.tensor_names != model.tensor_names and other.outputs[0].priors
        if is_other_framework and all(tensor_name in shapes for tensor_name in names):
            message = f"{format_names(names)} are the outputs of models such as {name}."
            raise InputError("wrong_model", f"{options.subject} does not apply: {message}")


def can_be_partial_export(binding: Binding) -> bool:
    """Return whether an export with an unexpected row count may be one with rows removed."""
    (table,), _, row_count = binding.segments[0]
    is_transposed = table.channel_count > row_count and (
        table.channel_count >= _MAX_PARTIAL_CHANNEL_COUNT or row_count in _DETECTION_WIDTHS
    )
    return not (_is_grid_row_count(row_count) or is_transposed)


def can_be_queries(binding: Binding) -> bool:
    row_count = binding.segments[0].row_count
    tables = binding.segments[0].tables
    # One table may be a YOLO's export, transposed.
    lengths = [row_count, *([tables[0].channel_count] if len(tables) == 1 else [])]
    return max(lengths) <= _MAX_QUERY_COUNT and not any(map(_is_grid_row_count, lengths))


def _is_grid_row_count(row_count: int) -> bool:
    return row_count >= _MIN_GRID_ROW_COUNT and not all(row_count % n for n in _CELLS_PER_BLOCK)


def build_row_count_warning(binding: Binding) -> Notice:
    return Notice(
        "unusual_rows",
        f"The export's {binding.segments[0].row_count:,} rows fit no usual grid, so "
        f"input_size={format_size(binding.input_size)} could not be checked.",
    )


def build_mismatch_error(
    model: DenseModel, shapes: Mapping[str, Shape], options: DecodeOptions
) -> InputError:
    joined, per_level = (
        {
            _describe_output(out, options): None
            for out in model.outputs
            if out.layout.per_level is flag
        }
        for flag in (False, True)
    )
    heads = [f"raw heads, each level's with {' or '.join(per_level)} channels for a prior"]
    message = f"{options.subject} reads {'; or '.join([*joined, *heads * bool(per_level)])}."
    output = model.outputs[0]
    input_size = options.input_size or output.defaults.get("input_size")
    if isinstance(input_size, tuple) and options.resize != "shortest":
        for levels in list_level_sets(output, input_size, (), options):
            maps = format_names(format_size(level.map_size) for level in levels)
            message += (
                f" input_size={format_size(input_size)} gives "
                f"{sum(level.row_count for level in levels):,} rows, on maps of {maps} (WxH) with "
                f"{format_names(len(level.sizes) for level in levels)} priors in a cell."
            )
            break
    return InputError("invalid_shape", message)


def _describe_output(output: OutputSpec, options: DecodeOptions) -> str:
    layout = output.layout
    landmark_width = 2 * (layout.landmark_count or 0) or 3 * (options.num_keypoints or 0)
    widths = {
        "boxes": output.box_coder.channel_count,
        "scores": layout.score_count or "classes",
        "anchors": 4,
        "landmarks": landmark_width,
    }
    channels = [
        " + ".join(str(widths.get(role, 1)) for role in tensor.split("+") if widths.get(role, 1))
        for tensor in layout.tensors.split()
    ]
    if layout.per_level:
        return f"[{', '.join(channels)}]"
    template = "({}, N)" if layout.order == "nchw" else "(N, {})"
    return " and ".join(map(template.format, channels))


def check_bindings(
    bindings: Sequence[Binding],
    spec: ModelSpec | None,
    tensors: Mapping[str, Tensor],
    options: DecodeOptions,
) -> None:
    first = bindings[0]
    if first.output.layout.per_level and len({binding.order for binding in bindings}) > 1:
        raise build_layout_error(tensors)
    if spec and spec.num_classes and first.class_count not in (None, spec.num_classes):
        raise InputError(
            "invalid_shape",
            f"The config has {spec.num_classes} classes, and the tensors have room for "
            f"{first.class_count}. Give the config that the network was trained with.",
            ["config"],
        )
    is_pooled = options.flip and first.batch_size % 2 == 0  # an odd batch has an error of its own
    if is_pooled and (options.nms or first.output.defaults.get("nms")) == "none":
        message = "flip=true finds each object twice, and nms=none would keep both boxes."
        raise OptionError("invalid_option", message, ["flip", "nms"], [{"nms": "hard"}])
    if options.flip and "landmarks" in first.columns:
        message = "flip=true does not apply to landmarks, whose left and right would be exchanged."
        raise OptionError("invalid_option", message, ["flip"], [{"flip": None}])
    if spec and spec.anchor_generator and not (options.grid or options.config):
        _check_default_grid(first, spec, options)


def _check_default_grid(binding: Binding, spec: ModelSpec, options: DecodeOptions) -> None:
    grid, has_anchors = spec.anchor_generator, "anchors" in binding.columns
    size = f"input_size={format_size(binding.input_size)}"
    if isinstance(grid, EfficientDetGenerator):
        if has_anchors and not binding.levels:
            message = f"The rows are not those of model={spec.name} at {size}."
            raise InputError("invalid_shape", message, ["input_size", "grid"])
        if not has_anchors and min(binding.input_size) > _MAX_LITE_SIDE:
            grids = [EFFICIENTDET_GENERATOR, replace(EFFICIENTDET_GENERATOR, anchor_scale=3)]
            raise OptionError(
                "invalid_option",
                f"At {size}, model={spec.name} needs grid: anchor_scale is 4 in D0 to D6, Lite3 "
                "and Lite4, and 3 in the other Lite models. The tensors cannot show which.",
                ["grid"],
                [{"grid": json.dumps(asdict(choice))} for choice in grids],
            )
    elif has_anchors:
        other = DENSE_MODELS["efficientdet"].outputs[0]
        (levels,) = list_level_sets(other, binding.input_size, (), options)
        if sum(level.row_count for level in levels) == binding.segments[0].row_count:
            raise InputError(
                "wrong_model",
                f"The rows are EfficientDet's at {size}. If the network is an SSD with these "
                "anchors, give its grid or config.",
            )
