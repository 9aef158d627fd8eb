"""darknet: the keys of `[net]` and of each `[yolo]` or `[region]` section."""

from dataclasses import replace

from boxwright.anchors.export.frameworks.base import Fragment, Framework, format_pairs, join_numbers
from boxwright.models.export_settings import DARKNET_MAX_BOXES
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec

_BOX_CHANNELS = 5  # x, y, width, height and objectness


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    instructions = [
        "To have your own cfg edited, give it as config. By hand, set each group of keys in the "
        "section for its stride. The finest stride's is the one whose mask has the lowest "
        "numbers: cfgs differ in their order, and yolov4-tiny-3l.cfg has it last."
    ]
    if model.name.endswith("-tiny"):
        instructions.append(
            "Set the masks too. The scores are for these masks, and yolov4-tiny.cfg and some "
            "versions of yolov3-tiny.cfg have mask = 1,2,3, which leaves anchor 0 unused."
        )
    classes = model.num_classes or 1
    is_region = model.export.region_layer
    unit = model.strides[0] if is_region else 1  # a [region] layer's anchors are in cells
    anchors = format_pairs((width / unit, height / unit) for width, height in model.anchors)

    lines = ["", "[net]", f"width={model.input_size[0]}", f"height={model.input_size[1]}"]
    # darknet aborts on letter_box=1 with mosaic=1.
    lines += ["letter_box=1", "mosaic=0"] if model.resize == "letterbox" else ["letter_box=0"]
    for level in model.levels[::-1] if model.export.coarse_first else model.levels:
        lines += [
            "",
            f"# Stride {level.stride}, and the layer just before it",
            "[convolutional]",
            f"filters={(classes + _BOX_CHANNELS) * len(level.mask)}",
            "",
            *(["[region]"] if is_region else ["[yolo]", f"mask = {join_numbers(level.mask)}"]),
            f"anchors = {anchors}",
            f"classes={classes}",
            f"num={len(model.anchors)}",
        ]
        if level.iou_thresh < 1:
            lines.append(f"iou_thresh={level.iou_thresh:g}")
        if max_boxes_per_image > DARKNET_MAX_BOXES:
            lines.append(f"max={max_boxes_per_image}")
    return Fragment(instructions, lines)


FRAMEWORK = Framework(
    name="darknet",
    file_name="anchors.cfg",
    suffix=".cfg",
    default_model=replace(PRESETS["yolov4"], input_size=(608, 608)),
    resizes={"darknet": ("stretch", "letterbox")},
    requires_divisible_input=True,
    build_fragment=build_fragment,
)
