"""Reading a user's model config as a `ModelSpec`, and patching it with another."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Literal

from boxwright.models.configs.editing import ConfigDocument, TextEdit
from boxwright.models.configs.values import ConfigError
from boxwright.models.spec import ModelSpec
from boxwright.options import OptionFile

# Each names a subpackage with `read_model` and `build_edits`.
ConfigKind = Literal["darknet", "yolov5", "tensorflow"]

_DARKNET_START = re.compile(r"(?:\s|[#;].*)*+\[[ \t]*[A-Za-z]")
_TENSORFLOW_MODEL = re.compile(r"^[ \t]*+model(?:\s|#.*)*+:?\s*+[{<]", re.MULTILINE)
_COMMENT_PREFIX = "# Anchors by Boxwright: "
_EARLIER_COMMENT = re.compile(f"(?:{_COMMENT_PREFIX}.*\n)?")
_CACHE_SIZE = 16  # /decode receives the same config with every request


def detect_config_kind(file: OptionFile) -> ConfigKind:
    """Detect the format from the file's content."""
    with _convert_errors(file):
        text = ConfigDocument(file.content).text
    if _DARKNET_START.match(text):
        return "darknet"
    return "tensorflow" if _TENSORFLOW_MODEL.search(text) else "yolov5"


@lru_cache(_CACHE_SIZE)
def read_config(file: OptionFile, strides: tuple[int, ...] = ()) -> ModelSpec:
    """Read a config. `strides`, in pixels and ascending, replaces those that its layers give."""
    reader = import_module(f"{__name__}.{detect_config_kind(file)}")
    with _convert_errors(file):
        model: ModelSpec = reader.read_model(ConfigDocument(file.content).text, file.name, strides)
    return model


def patch_config(
    file: OptionFile, model: ModelSpec, max_boxes_per_image: int = 0, comment: str = ""
) -> bytes:
    """Return the file with the values of `model`, and every other byte unchanged.

    Args:
        model: The file's model with other anchors, class count, input size or resize.
        max_boxes_per_image: The framework's limit on an image's boxes is raised to this.
        comment: One line for the top of the file. It replaces an earlier patch's comment.
    """
    writer = import_module(f"{__name__}.{detect_config_kind(file)}")
    document = ConfigDocument(file.content)
    with _convert_errors(file):
        edits = list(writer.build_edits(document.text, model, max_boxes_per_image))
    if comment and (earlier := _EARLIER_COMMENT.match(document.text)):
        edits.append(TextEdit(0, earlier.end(), f"{_COMMENT_PREFIX}{comment}\n"))
    return document.apply_edits(edits)


@contextmanager
def _convert_errors(file: OptionFile) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise error.to_input_error(file.name) from None
