"""YOLOv5 and YOLOv7: `nc` and `anchors` of a model yaml."""

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    build_option_error,
    format_class_count,
    format_pairs,
)
from boxwright.errors import OptionError
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec
from boxwright.options import format_size

_LONG_SIDE_RULE = "YOLOv5 and YOLOv7 scale an image's long side to --img"


def format_training_flags(model: ModelSpec) -> str:
    return f"--img {max(model.input_size)} --noautoanchor"


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    instructions = [
        f"Put this in the model yaml, and train with --cfg and {format_training_flags(model)}: "
        "--weights alone keeps the old anchors, and autoanchor may replace these. So does an "
        "anchors: line in the hyperparameter file, so remove it."
    ]
    rows = [
        f"  - [{format_pairs(anchors)}]  # P{stride.bit_length() - 1}/{stride}"
        for stride, anchors in zip(model.strides, model.anchors_by_level, strict=True)
    ]
    return Fragment(instructions, [*format_class_count("nc: {}", model), "anchors:", *rows])


def find_non_square_error(model: ModelSpec) -> OptionError | None:
    """Reject an `input_size` that a model with YOLOv5's matcher cannot train at."""
    side = max(model.input_size)
    if model.matcher.name != "yolov5" or min(model.input_size) == side:
        return None
    size = format_size(model.input_size)
    cause = f"{_LONG_SIDE_RULE}, even with --rect, so anchors for input_size={size} would not match"
    return build_option_error(cause, "input_size", [str(side)])


def _find_resize_error(model: ModelSpec) -> OptionError | None:
    if error := find_non_square_error(model):
        return error
    if model.matcher.name == "yolov5" and model.resize == "stretch":  # other models get a warning
        cause = f"{_LONG_SIDE_RULE}, so anchors for resize=stretch would not match"
        return build_option_error(cause, "resize", ["letterbox"])
    return None


FRAMEWORK = Framework(
    name="yolov5",
    file_name="anchors.yaml",
    suffix=".yaml",
    default_model=PRESETS["yolov5"],
    resizes={"yolov5": ("letterbox",)},
    requires_equal_levels=True,
    requires_divisible_input=True,
    find_model_error=_find_resize_error,
    build_fragment=build_fragment,
)
