"""MMYOLO: the `prior_generator` of its YOLOv5 and YOLOv7 heads."""

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    format_class_count,
    format_number_list,
    format_tuples,
)
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    return Fragment(
        [f"Merge this into the model's config, whose img_scale must be {model.input_size}."],
        [
            "anchors = [",
            *(f"    {format_tuples(anchors)}," for anchors in model.anchors_by_level),
            "]",
            f"strides = {format_number_list(model.strides)}",
            "model = dict(",
            "    bbox_head=dict(",
            "        head_module=dict(",
            *format_class_count("            num_classes={},", model),
            f"            featmap_strides=strides, num_base_priors={len(model.levels[0].mask)}),",
            "        prior_generator=dict(",
            "            type='mmdet.YOLOAnchorGenerator', base_sizes=anchors, strides=strides)))",
        ],
    )


FRAMEWORK = Framework(
    name="mmyolo",
    file_name="anchors_mmyolo.py",
    default_model=PRESETS["yolov5"],
    resizes={"yolov5": ("letterbox",)},
    requires_equal_levels=True,
    requires_divisible_input=True,
    build_fragment=build_fragment,
)
