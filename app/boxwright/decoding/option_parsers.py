"""Parsers of the decode options, from a query string's text and from Python values."""

import json
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from boxwright.options import AS_TEXT, Accepts, OptionFile, format_list, parse_list
from boxwright.tensors.layouts import MAX_CLASSES
from boxwright.tensors.tensor import EVERY_TENSOR, Quantization

_SCALE_RANGE = (1e-30, 1e30)  # times any integer, it stays finite and above 0
_MAX_ZERO_POINT = 1 << 32
_QUANTIZATION = "expected scale:zero_point, such as 0.0039:-128, or name=scale:zero_point for each"


def parse_sizes(value: Any) -> Any:
    if isinstance(value, str):
        sizes = parse_list(value)
        if len(sizes) > 1 and any(size.isdigit() for size in sizes):  # 640,480 is not two squares
            raise ValueError("expected WxH for every image, as in 640x480 or 640x480,500x375")
        return sizes
    if isinstance(value, np.ndarray):
        value = value.tolist()
    is_list = isinstance(value, list | tuple) and not all(isinstance(item, Real) for item in value)
    return value if is_list else [value]


def parse_ids(value: Any) -> Any:
    """Parse text items as integers, unless a leading zero shows a string, as in 000007."""
    if not isinstance(value, str):
        return parse_list(value)
    return [
        int(item) if item.isdecimal() and len(item) < 19 and str(int(item)) == item else item
        for item in parse_list(value)
    ]


def parse_labels(value: Any) -> Any:
    """Parse a list of names, or a mapping of class ids to names. A missing id names itself."""
    if not isinstance(value, Mapping):
        return parse_list(value)
    if not all(str(key).isdecimal() and int(key) < MAX_CLASSES for key in value):
        raise ValueError(f"expected a mapping of class ids below {MAX_CLASSES:,} to names")
    names = {int(key): name for key, name in value.items()}
    return [names.get(index, str(index)) for index in range(max(names, default=-1) + 1)]


def convert_metadata(value: Any) -> Any:
    """Turn an export's metadata mapping, or ONNX Runtime's `ModelMetadata`, into a JSON file."""
    value = getattr(value, "custom_metadata_map", value)
    if not isinstance(value, Mapping):
        return value
    content = json.dumps(
        {str(key): item for key, item in value.items()}, default=str, skipkeys=True
    )
    return OptionFile("metadata.json", content.encode())


def parse_numbers(value: Any) -> Any:
    return [value] if isinstance(value, Real) else parse_list(value)


def _parse_pairs(value: Any, splits_at_last_sign: bool) -> dict[str, Any]:
    """Parse a mapping, or `key=value` items. An item with no `=` has the empty key."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    items = parse_list(value)
    if not isinstance(items, list | tuple):
        raise ValueError("expected text or a mapping")
    pairs = {}
    for text in map(str, items):
        key, _, item = text.rpartition("=") if splits_at_last_sign else text.partition("=")
        if key.strip() in pairs:
            raise ValueError(f"{key.strip() or 'a value with no name'} is given twice")
        pairs[key.strip()] = item.strip()
    return pairs


def _parse_bindings(value: Any) -> dict[str, str]:
    pairs = {
        role: str(name) for role, name in _parse_pairs(value, splits_at_last_sign=False).items()
    }
    if not pairs or not all(pairs.values()):
        raise ValueError("expected role=name pairs, such as heatmap_center=out[0:80],size=wh")
    return pairs


def _parse_quantizations(value: Any) -> dict[str, Quantization]:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Real):
        value = {EVERY_TENSOR: value}  # as TFLite's output details have it
    pairs = _parse_pairs(value, splits_at_last_sign=True)
    if not pairs:
        raise ValueError(_QUANTIZATION)
    return {name: _parse_quantization(item) for name, item in pairs.items()}


def _parse_quantization(value: Any) -> Quantization:
    try:
        scale, zero_point = map(float, value.split(":") if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        raise ValueError(_QUANTIZATION) from None
    is_whole = zero_point.is_integer() and abs(zero_point) <= _MAX_ZERO_POINT
    is_unquantized = scale == zero_point == 0  # as TFLite describes a float tensor
    if not (is_unquantized or (is_whole and _SCALE_RANGE[0] <= scale <= _SCALE_RANGE[1])):
        raise ValueError("expected a scale above 0, and then a whole number as the zero point")
    return Quantization(scale, int(zero_point))


def _format_bindings(pairs: dict[str, str]) -> str:
    return format_list(f"{role}={name}" for role, name in pairs.items())


def _format_quantizations(pairs: dict[str, Quantization]) -> str:
    return format_list(
        f"{name}={scale}:{zero_point}" if name else f"{scale}:{zero_point}"
        for name, (scale, zero_point) in pairs.items()
    )


Bindings = Annotated[
    dict[str, str],
    BeforeValidator(_parse_bindings),
    PlainSerializer(_format_bindings, return_type=str),
    Accepts("str | Mapping[str, str | int]"),
    AS_TEXT,
]
Quantizations = Annotated[
    dict[str, Quantization],
    PlainValidator(_parse_quantizations),
    PlainSerializer(_format_quantizations, return_type=str),
    Accepts("str | tuple[float, int] | Mapping[Any, str | tuple[float, int]]"),
    AS_TEXT,
]
