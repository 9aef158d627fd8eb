"""Anchors in each framework's own config. To add one, write a module and list its row here."""

from boxwright.anchors.export.frameworks import (
    darknet,
    detectron2,
    mmdet,
    mmyolo,
    paddle,
    tensorflow,
    torchvision,
    yolov5,
)
from boxwright.anchors.export.frameworks.base import Framework
from boxwright.errors import OptionError
from boxwright.models.spec import ModelSpec
from boxwright.text import format_names

FRAMEWORKS: dict[str, Framework] = {
    framework.name: framework
    for framework in (
        darknet.FRAMEWORK,
        yolov5.FRAMEWORK,
        mmdet.FRAMEWORK,
        mmyolo.FRAMEWORK,
        paddle.FRAMEWORK,
        torchvision.FRAMEWORK,
        detectron2.FRAMEWORK,
        tensorflow.AUTOML,
        tensorflow.OBJECT_DETECTION_API,
    )
}


def list_frameworks(model: ModelSpec) -> list[Framework]:
    """List the frameworks that train such a model."""
    return [
        framework
        for framework in FRAMEWORKS.values()
        if model.matcher.name in framework.resizes and framework.supports_model(model)
    ]


def get_native_framework(model: ModelSpec) -> Framework:
    """Return the framework whose format the config of `model` has."""
    return list_frameworks(model)[0]


def find_incompatibility(
    model: ModelSpec, format_name: str, k: int, has_config: bool
) -> OptionError | None:
    """Explain why a format cannot hold `k` anchors of `model`, whose options are all applied."""
    framework = FRAMEWORKS.get(format_name)
    if format_name == "config":
        if has_config:
            return get_native_framework(model).find_error(model, k)
        cause, option_names = "needs config, the file to put the anchors in", ["config", "format"]
    elif framework and framework.supports_model(model):
        return framework.find_error(model, k)
    elif framework or (format_name == "txt" and model.anchor_generator):
        cause, option_names = f"cannot hold the anchors of {model.name}", ["format", "model"]
    else:
        return None
    names = [framework.name for framework in list_frameworks(model)]
    return OptionError(
        "invalid_option",
        f"format={format_name} {cause}. The formats for this model: {format_names(names)}.",
        option_names,
        [{"format": name} for name in names],
    )
