"""mmdetection: the head of YOLOv3, RetinaNet, an RPN or SSD."""

from dataclasses import replace

import numpy as np

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    build_option_error,
    format_class_count,
    format_number_list,
    format_tuples,
)
from boxwright.errors import OptionError
from boxwright.models.anchor_generators import SSD_SIDE, DefaultBoxes, Pyramid
from boxwright.models.matchers import Matcher
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec

_SIZE_TOLERANCE = 0.02  # torchvision's default sizes are truncated to integers


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    generator = model.anchor_generator
    instructions = [
        f"Merge this into the model's config, whose Resize must have scale={model.input_size} "
        f"and keep_ratio={not isinstance(generator, DefaultBoxes)}."
    ]
    head_keys, model_keys = format_class_count("num_classes={},", model), []
    strides = format_number_list(model.strides if generator else model.strides[::-1])
    if isinstance(generator, Pyramid):
        generator_keys = [
            "type='AnchorGenerator',",
            # A base config's octave keys would be merged in, and conflict with scales.
            "octave_base_scale=None,",
            "scales_per_octave=None,",
            f"scales={format_number_list(np.divide(generator.sizes[-1], model.strides[-1]))},",
            f"ratios={format_number_list(generator.ratios)},",
        ]
    elif isinstance(generator, DefaultBoxes):
        sizes = [scale * SSD_SIDE for scale in generator.scales]
        generator_keys = [
            "type='SSDAnchorGenerator',",
            "scale_major=False,",
            f"min_sizes={format_number_list(sizes[:-1])},",
            f"max_sizes={format_number_list(sizes[1:])},",
            f"ratios={format_number_list(generator.aspect_ratios)},",
        ]
        instructions.append(
            f"The scores are for torchvision, which clips an anchor's sides to {SSD_SIDE}. "
            "mmdetection does not."
        )
    else:
        levels = [f"    {format_tuples(anchors)}," for anchors in model.anchors_by_level[::-1]]
        generator_keys = ["type='YOLOAnchorGenerator',", "base_sizes=[", *levels, "],"]
        head_keys.append(f"featmap_strides={strides},")
        if model.matcher.name == "darknet":
            instructions.append(
                "The scores are for darknet's assigner. Give format=mmdet for its own."
            )
    if model.export.two_stage:
        head_keys = []
        model_keys = [
            *format_class_count("roi_head=dict(bbox_head=dict(num_classes={})),", model),
            "train_cfg=dict(rpn=dict(assigner=dict(min_pos_iou=0))),",
        ]
        instructions.append(
            "The scores need min_pos_iou=0, which gives every box its best anchor. At the default "
            "of 0.3, small boxes get none."
        )
    lines = [
        "model = dict(",
        f"    {'rpn_head' if model.export.two_stage else 'bbox_head'}=dict(",
        "        anchor_generator=dict(",
        *(f"            {key}" for key in [*generator_keys, f"strides={strides},"]),
        "        ),",
        *(f"        {key}" for key in head_keys),
        "    ),",
        *(f"    {key}" for key in model_keys),
        ")",
    ]
    return Fragment(instructions, lines)


def _find_size_error(model: ModelSpec) -> OptionError | None:
    if not isinstance(generator := model.anchor_generator, Pyramid):
        return None
    scales = [np.divide(*level) for level in zip(generator.sizes, model.strides, strict=True)]
    if all(
        len(level) == len(scales[-1]) and np.allclose(level, scales[-1], _SIZE_TOLERANCE)
        for level in scales
    ):
        return None
    cause = "mmdet needs sizes in proportion to the strides, and the grid in compare has others"
    return build_option_error(cause, "anchor_set", ["fitted"])


FRAMEWORK = Framework(
    name="mmdet",
    file_name="anchors_mmdet.py",
    default_model=replace(PRESETS["yolov3"], input_size=(608, 608)),
    # Resize(keep_ratio=True) bounds the short and the long side, whatever the orientation.
    resizes={
        "darknet": ("shortest",),
        "mmdet-grid": ("shortest",),
        "matcher": ("shortest",),
        "ssd": ("stretch",),
    },
    matchers={"darknet": Matcher("mmdet-grid")},
    generator_types=(Pyramid, DefaultBoxes),
    requires_equal_levels=True,
    find_model_error=_find_size_error,
    build_fragment=build_fragment,
)
