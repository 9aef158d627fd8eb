"""PaddleDetection: YOLOv3's head, its post-processing, and the readers."""

from dataclasses import replace
from itertools import pairwise

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    build_option_error,
    format_class_count,
    format_number_list,
    join_numbers,
)
from boxwright.errors import OptionError
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec

# The default reader trains at ten sizes, 32 px apart, and tests at the largest.
_TRAINING_SIZE_COUNT = 10
_MIN_SIZE_STEP = 32
_DEFAULT_MAX_BOXES = 50
_MIXUP_IMAGE_COUNT = 2
_NORMALIZATION = [
    "    - NormalizeImage:",
    "        mean: [0.485, 0.456, 0.406]",
    "        std: [0.229, 0.224, 0.225]",
    "        is_scale: true",
    "    - Permute: {}",
]


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    width, height = model.input_size
    step = max(model.strides[-1], _MIN_SIZE_STEP)
    size_count = min(_TRAINING_SIZE_COUNT, min(width, height) // (2 * step) + 1)
    sizes = [(height - index * step, width - index * step) for index in reversed(range(size_count))]
    target_sizes = [rows if rows == columns else (rows, columns) for rows, columns in sizes]
    max_boxes = max(_DEFAULT_MAX_BOXES, _MIXUP_IMAGE_COUNT * max_boxes_per_image)
    strides = format_number_list(model.strides[::-1])
    anchor_keys = [
        f"anchors: {format_number_list(model.anchors)}",
        f"anchor_masks: {format_number_list(level.mask for level in model.levels[::-1])}",
    ]
    test_transforms = [
        "  sample_transforms:",
        "    - Decode: {}",
        f"    - Resize: {{target_size: [{height}, {width}], keep_ratio: false, interp: 2}}",
        *_NORMALIZATION,
    ]
    instructions = [
        "Add this to a config whose _BASE_ has YOLOv3's reader. A list replaces the base's whole "
        "list, so all of that reader's transforms are here. If yours differ, copy only the keys of "
        "PadBox and Gt2YoloTarget, and the sizes."
    ]
    lines = [
        *format_class_count("num_classes: {}\n", model),
        "YOLOv3Head:",
        *(f"  {key}" for key in anchor_keys),
        "",
        "YOLOv3Loss:",
        f"  downsample: {strides}",
        "",
        "BBoxPostProcess:",
        "  decode:",
        f"    downsample_ratio: {model.strides[-1]}",
        "",
        "TrainReader:",
        "  batch_transforms:",
        "    - BatchRandomResize:",
        f"        target_size: {format_number_list(target_sizes)}",
        "        random_size: true",
        "        random_interp: true",
        "        keep_ratio: false",
        "    - NormalizeBox: {}",
        f"    - PadBox: {{num_max_boxes: {max_boxes}}}",
        "    - BboxXYXY2XYWH: {}",
        *_NORMALIZATION,
        "    - Gt2YoloTarget:",
        *(f"        {key}" for key in anchor_keys),
        f"        downsample_ratios: {strides}",
        f"        iou_thresh: {model.levels[0].iou_thresh:g}",
        "",
        "EvalReader:",
        *test_transforms,
        "",
        "TestReader:",
        f"  inputs_def: {{image_shape: [3, {height}, {width}]}}",
        *test_transforms,
    ]
    return Fragment(instructions, lines)


def _find_stride_error(model: ModelSpec) -> OptionError | None:
    if all(coarse == 2 * fine for fine, coarse in pairwise(model.strides)):
        return None
    cause = f"paddle halves the stride at each level, but strides={join_numbers(model.strides)}"
    doubling = [model.strides[0] << level for level in range(len(model.levels))]
    return build_option_error(cause, "strides", [join_numbers(doubling)])


FRAMEWORK = Framework(
    name="paddle",
    file_name="anchors_paddle.yml",
    default_model=replace(PRESETS["yolov3"], input_size=(608, 608)),
    resizes={"darknet": ("stretch",)},
    requires_divisible_input=True,
    find_model_error=_find_stride_error,
    build_fragment=build_fragment,
)
