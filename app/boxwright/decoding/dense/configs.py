"""What the option `config` supplies: a model's own config, or the metadata of an export."""

import ast
import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from boxwright.decoding.options import DecodeOptions
from boxwright.errors import InputError, OptionError
from boxwright.models.box_coders import YoloCoder
from boxwright.models.dense_models import build_anchored_yolo, build_tensorflow
from boxwright.models.spec import DenseModel, ModelSpec
from boxwright.options import OptionFile
from boxwright.text import decode_text, quote_value

# Top-level keys of Ultralytics' metadata.yaml. Its JSON form is what a mapping becomes.
_METADATA = re.compile(r'\A\s*\{\s*["}]|^(imgsz|stride):', re.MULTILINE)
_MODEL_NAME = re.compile(r"yolov(8|9|10)|yolo(11|12|26)|rt-?detr|v10detect|pose26")
_MODEL_ALIASES = {"rtdetr": "rt-detr", "v10detect": "yolov10", "pose26": "yolo26"}
_DECODED_TASKS = ("detect", "pose")


def build_config_model(options: DecodeOptions, preset: ModelSpec | None) -> DenseModel:
    """Build the row of a darknet cfg, a model yaml or a pipeline.config."""
    from boxwright.models.configs import read_config  # it imports yaml

    assert options.config
    spec = read_config(options.config, tuple(options.strides or ()))
    if spec.box_coder is None:
        raise InputError(
            "invalid_config",
            f"Config {quote_value(spec.name)} is not for plain detection with [yolo] or Detect "
            "layers, or with an SSD, so its outputs cannot be decoded.",
            ["config"],
        )
    if options.model:
        if not preset or type(preset.box_coder) is not type(spec.box_coder):
            raise OptionError(
                "invalid_option",
                f"Option config={quote_value(spec.name)} does not apply to {options.subject}.",
                ["config", "model"],
                [{"model": None}, {"config": None}],
            )
        if preset.score_converter.single_class_uses_objectness:  # YOLOv7's yaml may not show it
            spec = replace(spec, score_converter=preset.score_converter)
    defaults: dict[str, object] = {"resize": spec.resize}
    if spec.matcher.name != "yolov5":  # a model yaml has no input size
        defaults["input_size"] = spec.input_size
    if isinstance(spec.box_coder, YoloCoder):
        model = build_anchored_yolo(spec)
    else:
        model = build_tensorflow(spec, align="top-left")
    return model._replace(defaults={**model.defaults, **defaults})


@lru_cache(16)
def read_metadata(file: OptionFile) -> dict[str, Any] | None:
    """Return the options that an Ultralytics export's metadata gives, or None for another file."""
    text = decode_text(file.content)
    if not _METADATA.search(text) or re.search("^backbone:", text, re.MULTILINE):
        return None
    try:
        fields = _parse_fields(text)
        task, size, keypoints = (fields.get(key) for key in ("task", "imgsz", "kpt_shape"))
        title = f"{fields.get('head', '')} {fields.get('description', '')}".lower()
        match = _MODEL_NAME.search(title)
        # YOLOv5's metadata has only stride and names, so it does not give the model.
        model = _MODEL_ALIASES.get(match[0], match[0]) if match else task and "yolov8"
        values = {
            "model": model,
            "input_size": size[::-1] if isinstance(size, list | tuple) else size,
            "resize": "stretch" if model == "rt-detr" else "letterbox",
            "labels": fields["names"],
            "num_keypoints": keypoints[0] if keypoints else None,
        }
        parsed = DecodeOptions.parse_values(values)
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError) as error:
        raise InputError(
            "invalid_config",
            f"Config {quote_value(file.name)} is not valid metadata of an Ultralytics export, with "
            f"the keys task, imgsz and names: {quote_value(error)}.",
            ["config"],
        ) from None
    if task and task not in _DECODED_TASKS:
        raise InputError(
            "unsupported_export",
            f"Config {quote_value(file.name)} has task={quote_value(task)}; expected "
            f"{' or '.join(_DECODED_TASKS)}. Masks, rotated boxes and classifiers are not decoded.",
            ["config"],
        )
    return {name: getattr(parsed, name) for name in parsed.model_fields_set}


def _parse_fields(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        fields = json.loads(text)
    else:
        import yaml

        try:
            fields = yaml.load(text, yaml.BaseLoader)  # it keeps a name such as `no` as text
        except yaml.YAMLError as error:
            raise ValueError(str(error)) from None
    # ONNX stores the Python repr of each value.
    return {
        key: ast.literal_eval(value)
        if key in ("imgsz", "names", "kpt_shape") and isinstance(value, str)
        else value
        for key, value in dict(fields).items()
    }
