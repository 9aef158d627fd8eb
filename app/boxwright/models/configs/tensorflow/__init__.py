"""Reading and patching an SSD's pipeline.config, of the TensorFlow Object Detection API."""

import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Literal

import numpy as np

from boxwright.models.anchor_generators import (
    MultiscaleGenerator,
    SsdGenerator,
)
from boxwright.models.box_coders import DeltaCoder
from boxwright.models.configs.editing import TextEdit
from boxwright.models.configs.tensorflow.text_format import Message, parse_message
from boxwright.models.configs.values import ConfigError, StridesError, check_stride_count
from boxwright.models.export_settings import TENSORFLOW_MAX_BOXES
from boxwright.models.grid_option import parse_grid
from boxwright.models.matchers import Matcher
from boxwright.models.presets import PRESETS
from boxwright.models.score_converters import ScoreConverter
from boxwright.models.spec import FeatureLevel, ModelSpec

_GENERATOR_NAMES = {
    SsdGenerator: "ssd_anchor_generator",
    MultiscaleGenerator: "multiscale_anchor_generator",
}
_STRIDE_16_EXTRACTORS = re.compile("mobilenet|mobiledet|inception_v2")  # of their finest level
_NEVER_FORCED = 2  # above every IoU


def read_model(text: str, name: str, strides: tuple[int, ...]) -> ModelSpec:
    ssd = parse_message(text).get_message("model").get_message("ssd")
    generator = _read_generator(_get_generator_message(ssd))
    input_size, resize = _read_resizer(_get_resizer_message(ssd))
    level_count = len(generator.compute_shapes(input_size))
    strides = generator.level_strides or strides or _infer_strides(ssd, level_count)
    check_stride_count(strides, level_count)
    matcher = ssd.get_message("matcher").get_message("argmax_matcher")
    is_forced = matcher.get_flag("force_match_for_each_row", False)
    return replace(
        PRESETS["ssd-mobilenet"],
        name=name,
        input_size=input_size,
        resize=resize,
        levels=tuple(FeatureLevel(stride, ()) for stride in strides),
        matcher=Matcher(
            "argmax",
            positive_iou=matcher.get_number("matched_threshold", 0.5),
            min_forced_iou=0 if is_forced else _NEVER_FORCED,
        ),
        box_coder=_read_box_coder(ssd),
        score_converter=_read_score_converter(ssd),
        num_classes=ssd.get_integer("num_classes", 0),
    ).replace_generator(generator)


def _get_generator_message(ssd: Message) -> Message:
    return ssd.get_message("anchor_generator").get_message(*_GENERATOR_NAMES.values())


def _get_resizer_message(ssd: Message) -> Message:
    names = "fixed_shape_resizer", "keep_aspect_ratio_resizer"
    return ssd.get_message("image_resizer").get_message(*names)


def _read_generator(message: Message) -> SsdGenerator | MultiscaleGenerator:
    """Read a generator, with the defaults of its .proto file."""
    generator: SsdGenerator | MultiscaleGenerator
    aspect_ratios = message.get_numbers("aspect_ratios")
    if message.name == _GENERATOR_NAMES[MultiscaleGenerator]:
        generator = MultiscaleGenerator(
            message.get_integer("min_level", 3),
            message.get_integer("max_level", 7),
            message.get_number("anchor_scale", 4),
            message.get_integer("scales_per_octave", 2),
            aspect_ratios,
        )
    else:
        for name in ("height_stride", "height_offset"):
            if name in message.scalars:
                raise ConfigError(f"{message.name}.{name} is not supported")
        level_count = message.get_integer("num_layers", 6)
        limits = message.get_number("min_scale", 0.2), message.get_number("max_scale", 0.95)
        scales = message.get_numbers("scales") or np.linspace(*limits, level_count).round(10)
        if len(scales) != level_count:
            raise ConfigError(f"{message.name} has {len(scales)} scales for {level_count} layers")
        generator = SsdGenerator(
            tuple(map(float, scales)),
            aspect_ratios,
            message.get_number("interpolated_scale_aspect_ratio", 1),
            message.get_flag("reduce_boxes_in_lowest_layer", True),
            message.get_number("base_anchor_width", 1),
            message.get_number("base_anchor_height", 1),
        )
    try:
        parse_grid(generator)
    except ValueError as error:
        raise ConfigError(f"{message.name} is invalid: {error}") from None
    return generator


def _read_resizer(message: Message) -> tuple[tuple[int, int], Literal["stretch", "letterbox"]]:
    if message.name == "fixed_shape_resizer":
        return (message.get_integer("width", 300), message.get_integer("height", 300)), "stretch"
    side = message.get_integer("max_dimension", 1024)
    is_padded = message.get_flag("pad_to_max_dimension", False)
    if message.get_integer("min_dimension", 600) != side or not is_padded:
        raise ConfigError(
            f"{message.name} gives no fixed input size; expected min_dimension equal to "
            f"max_dimension={side}, and pad_to_max_dimension: true"
        )
    return (side, side), "letterbox"


def _read_box_coder(ssd: Message) -> DeltaCoder | None:
    coder = ssd.get_message("box_coder").messages.get("faster_rcnn_box_coder")
    if not coder:
        return None
    y, x = coder.get_number("y_scale", 10), coder.get_number("x_scale", 10)
    height, width = coder.get_number("height_scale", 5), coder.get_number("width_scale", 5)
    return DeltaCoder((y, x, height, width), "yx") if min(y, x, height, width) > 0 else None


def _read_score_converter(ssd: Message) -> ScoreConverter:
    post_processing = ssd.messages.get("post_processing")
    is_softmax = post_processing and post_processing.get_texts("score_converter") == ["SOFTMAX"]
    background = ssd.get_flag("add_background_class", True)
    return ScoreConverter("softmax" if is_softmax else "sigmoid", "first" if background else None)


def _infer_strides(ssd: Message, level_count: int) -> tuple[int, ...]:
    extractor_type = "".join(ssd.get_message("feature_extractor").get_texts("type"))
    usual = [tuple(finest << level for level in range(level_count)) for finest in (16, 8)]
    if not _STRIDE_16_EXTRACTORS.search(extractor_type) or "fpn" in extractor_type:
        raise StridesError(
            f"the strides of feature_extractor {extractor_type[:60]} are unknown", usual
        )
    return usual[0]


def build_edits(text: str, model: ModelSpec, max_boxes_per_image: int) -> Iterator[TextEdit]:
    root = parse_message(text)
    ssd = root.get_message("model").get_message("ssd")
    if model.num_classes:
        yield from ssd.set_value("num_classes", model.num_classes)

    message = _get_generator_message(ssd)
    old, new = _read_generator(message), model.anchor_generator
    old_layout = old.level_strides, len(old.compute_shapes(model.input_size))
    if not new or (new.level_strides, len(model.levels)) != old_layout:
        raise ConfigError(f"the grid in compare has other levels than its {message.name}")
    for name, value in asdict(new).items():
        if value != getattr(old, name):
            yield from message.set_value(name, value)
            if name == "scales":  # TensorFlow then ignores both limits
                yield from message.set_value("min_scale", None)
                yield from message.set_value("max_scale", None)

    resizer = _get_resizer_message(ssd)
    input_size, resize = _read_resizer(resizer)
    if model.input_size != input_size:
        names = ("width", "height") if resize == "stretch" else ("min_dimension", "max_dimension")
        for name, side in zip(names, model.input_size, strict=True):
            yield from resizer.set_value(name, side)

    reader = root.messages.get("train_input_reader")
    if reader and max_boxes_per_image > reader.get_integer(
        "max_number_of_boxes", TENSORFLOW_MAX_BOXES
    ):
        yield from reader.set_value("max_number_of_boxes", max_boxes_per_image)
