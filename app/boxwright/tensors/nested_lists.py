"""Tensors as a JSON object of nested lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from boxwright.errors import InputError
from boxwright.limits import Limits
from boxwright.tensors.names import check_count
from boxwright.text import decode_text, quote_value


def parse_json(data: memoryview, limits: Limits) -> Any:
    limits.check_limit("max_json_bytes", len(data), "Bytes of JSON")
    try:
        return from_json(decode_text(bytes(data)), allow_inf_nan=True)  # -Infinity is a valid logit
    except ValueError as error:
        raise InputError("invalid_json", f"The JSON is truncated or not valid: {error}.") from None


def read_nested_lists(data: memoryview, limits: Limits) -> list[tuple[str, NDArray[Any]]]:
    document = parse_json(data, limits)
    if not isinstance(document, dict):
        raise InputError(
            "invalid_json", 'Expected an object of named tensors: {"heatmap_tl": [[[...]]], ...}.'
        )
    check_count(len(document))
    for name, value in document.items():
        if not isinstance(value, list):
            raise InputError(
                "invalid_tensor",
                f"{quote_value(name)} is not nested lists of numbers. Options go in the URL.",
            )
    return [(name, convert_lists(name, lists)) for name, lists in document.items()]


def convert_lists(name: str, lists: object) -> NDArray[np.float64]:
    """Convert to float64, so that whole numbers do not require a quantization."""
    try:
        return np.array(lists, np.float64)
    except ValueError, TypeError, OverflowError:
        raise InputError(
            "invalid_tensor",
            f"Tensor {quote_value(name)} is not nested lists of numbers with rows of equal length.",
        ) from None
