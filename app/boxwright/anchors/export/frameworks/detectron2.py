"""Detectron2: `ANCHOR_GENERATOR` and `INPUT`, for RetinaNet and for an RPN on a pyramid."""

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    format_class_count,
    format_number_list,
)
from boxwright.models.anchor_generators import Pyramid
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec

# The default configs train at these fractions of the short side that they test at.
_TRAINING_SCALES = (0.8, 0.84, 0.88, 0.92, 0.96, 1)


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    assert isinstance(model.anchor_generator, Pyramid)
    short_side, long_side = sorted(model.input_size)
    training_sides = [round(short_side * scale) for scale in _TRAINING_SCALES]
    base, head = ("RCNN-FPN", "ROI_HEADS") if model.export.two_stage else ("RetinaNet", "RETINANET")
    return Fragment(
        [f"Merge this into a config based on Base-{base}.yaml, as with cfg.merge_from_file."],
        [
            "MODEL:",
            *format_class_count(f"  {head}:\n    NUM_CLASSES: {{}}", model),
            "  ANCHOR_GENERATOR:",
            "    SIZES:",
            *(f"      - {format_number_list(sizes)}" for sizes in model.anchor_generator.sizes),
            f"    ASPECT_RATIOS: [{format_number_list(model.anchor_generator.ratios)}]",
            "INPUT:",
            f"  MIN_SIZE_TRAIN: {training_sides}",
            f"  MAX_SIZE_TRAIN: {long_side}",
            f"  MIN_SIZE_TEST: {short_side}",
            f"  MAX_SIZE_TEST: {long_side}",
        ],
    )


FRAMEWORK = Framework(
    name="detectron2",
    file_name="anchors_detectron2.yaml",
    default_model=PRESETS["retinanet"],
    resizes={"matcher": ("shortest",)},
    generator_types=(Pyramid,),
    build_fragment=build_fragment,
)
