"""TensorFlow: automl's EfficientDet hparams, and the Object Detection API's pipeline.config."""

from dataclasses import asdict

from boxwright.anchors.export.frameworks.base import (
    Fragment,
    Framework,
    build_option_error,
    format_class_count,
    format_number_list,
)
from boxwright.errors import OptionError
from boxwright.models.anchor_generators import (
    EfficientDetGenerator,
    MultiscaleGenerator,
    SsdGenerator,
)
from boxwright.models.export_settings import TENSORFLOW_MAX_BOXES
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec
from boxwright.options import format_size


def _format_generator_fields(model: ModelSpec) -> list[str]:
    """The generators' field names are those of both configs."""
    assert model.anchor_generator
    fields = asdict(model.anchor_generator)
    return [f"{name}: {format_number_list(value)}" for name, value in fields.items()]


def _build_hparams(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    width, height = model.input_size
    return Fragment(
        ["Pass this file to automl's training as --hparams, and again when you export the model."],
        [
            f"image_size: {width if width == height else format_size(model.input_size)}",
            *format_class_count("num_classes: {}  # with the background", model, extra_count=1),
            *_format_generator_fields(model),
            # The data loader asserts that an image has fewer boxes than this.
            f"max_instances_per_image: {max(TENSORFLOW_MAX_BOXES, max_boxes_per_image + 1)}",
        ],
    )


def _build_pipeline_config(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    width, height = model.input_size
    resizer = f"fixed_shape_resizer {{ height: {height} width: {width} }}"
    if model.resize == "letterbox":
        limits = f"min_dimension: {width} max_dimension: {width} pad_to_max_dimension: true"
        resizer = f"keep_aspect_ratio_resizer {{ {limits} }}"
    generator = ["multiscale_anchor_generator {"]
    if isinstance(model.anchor_generator, SsdGenerator):
        generator = ["ssd_anchor_generator {", f"  num_layers: {len(model.levels)}"]
    return Fragment(
        [
            "To have your own pipeline.config edited, give it as config. By hand, replace these "
            "fields in it: text_format.Merge would append to the old aspect_ratios."
        ],
        [
            "model {",
            "  ssd {",
            *format_class_count("    num_classes: {}", model),
            "    anchor_generator {",
            *(f"      {line}" for line in generator),
            *(f"        {line}" for line in _format_generator_fields(model)),
            "      }",
            "    }",
            "    image_resizer {",
            f"      {resizer}",
            "    }",
            "  }",
            "}",
            "train_input_reader {",
            f"  max_number_of_boxes: {max(TENSORFLOW_MAX_BOXES, max_boxes_per_image)}",
            "}",
        ],
    )


def _find_resizer_error(model: ModelSpec) -> OptionError | None:
    if model.resize != "letterbox" or len(set(model.input_size)) == 1:
        return None
    cause = f"tensorflow pads to a square, but input_size={format_size(model.input_size)}"
    return build_option_error(cause, "input_size", [str(max(model.input_size))])


AUTOML = Framework(
    name="efficientdet",
    file_name="hparams.yaml",
    default_model=PRESETS["efficientdet"],
    resizes={"argmax": ("letterbox",)},
    generator_types=(EfficientDetGenerator,),
    build_fragment=_build_hparams,
)
OBJECT_DETECTION_API = Framework(
    name="tensorflow",
    file_name="anchors.config",
    suffix=".config",
    default_model=PRESETS["ssd-mobilenet"],
    resizes={"argmax": ("stretch", "letterbox")},
    generator_types=(SsdGenerator, MultiscaleGenerator),
    find_model_error=_find_resizer_error,
    build_fragment=_build_pipeline_config,
)
