"""The option type for an anchor generator, spelled as /anchors returns its `grid`."""

import json
from contextlib import suppress
from dataclasses import MISSING, asdict, fields
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import GetPydanticSchema, TypeAdapter, ValidationError, WithJsonSchema
from pydantic_core import core_schema

from boxwright.models.anchor_generators import (
    MAX_ANCHORS_PER_CELL,
    MAX_LEVEL_COUNT,
    AnchorGenerator,
    DefaultBoxes,
)
from boxwright.options import AS_TEXT, Accepts, parse_anchors

_get_adapter = cache(TypeAdapter)


def parse_grid(value: Any) -> AnchorGenerator:
    """Parse a generator from JSON text, a mapping or an instance. Its keys select the class."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    values = asdict(value) if isinstance(value, AnchorGenerator) else value
    try:
        grid: AnchorGenerator = _get_adapter(_select_class(values)).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['loc'][0]}: {first['msg'].lower()}") from None
    level_count = len(grid.level_strides or ()) or 1
    if grid.level_strides == () or level_count > MAX_LEVEL_COUNT:
        raise ValueError(f"expected 1 to {MAX_LEVEL_COUNT} levels from min_level to max_level")
    if any(
        _count_values(item) > MAX_ANCHORS_PER_CELL * MAX_LEVEL_COUNT for item in values.values()
    ):
        raise ValueError(f"expected up to {MAX_ANCHORS_PER_CELL} anchors in a cell")
    try:
        shapes = grid.compute_shapes((1, 1))
    except ValueError:
        raise ValueError("the lists disagree about the number of levels") from None
    if max(level.shape[1] for level in shapes) > MAX_ANCHORS_PER_CELL:
        raise ValueError(f"expected up to {MAX_ANCHORS_PER_CELL} anchors in a cell")
    if len(shapes) > MAX_LEVEL_COUNT:
        raise ValueError(f"expected up to {MAX_LEVEL_COUNT} levels")
    return grid


def _count_values(value: object) -> int:
    return sum(map(_count_values, value)) if isinstance(value, list | tuple) else 1


def _select_class(values: object) -> type:
    if isinstance(values, dict):
        ratios = values.get("aspect_ratios")
        is_nested = isinstance(ratios, list | tuple) and _count_values(ratios) > 0
        is_nested = is_nested and isinstance(values["aspect_ratios"][0], list | tuple)
        for generator_class in get_args(AnchorGenerator):
            defaults = {field.name: field.default for field in fields(generator_class)}
            required = {name for name, default in defaults.items() if default is MISSING}
            # DefaultBoxes has the required keys of SsdGenerator, with ratios for each level.
            if required <= values.keys() <= defaults.keys() and (
                is_nested or generator_class is not DefaultBoxes
            ):
                return generator_class  # type: ignore[no-any-return]
    raise ValueError(
        'expected a grid as /anchors returns it, such as {"sizes": [[32], [64]], "ratios": [1, 2]}'
    )


def _parse_anchors_or_grid(value: Any) -> list[tuple[float, float]] | AnchorGenerator:
    is_object = isinstance(value, str) and value.lstrip().startswith("{")
    if is_object or isinstance(value, dict | AnchorGenerator):
        return parse_grid(value)
    return list(map(tuple, parse_anchors(value)))


def _serialize_grid(value: Any, info: core_schema.SerializationInfo[Any]) -> Any:
    """A result echoes a grid as an object. The client dumps it as text, for a query string."""
    if not isinstance(value, AnchorGenerator):
        return value
    return asdict(value) if info.mode_is_json() else json.dumps(asdict(value))


def _build_schema(parse: core_schema.NoInfoValidatorFunction) -> GetPydanticSchema:
    serializer = core_schema.plain_serializer_function_ser_schema(_serialize_grid, info_arg=True)
    schema = core_schema.no_info_plain_validator_function(parse, serialization=serializer)
    return GetPydanticSchema(lambda _type, _handler: dict(schema))


GridOption = Annotated[
    AnchorGenerator,
    _build_schema(parse_grid),
    AS_TEXT,
    WithJsonSchema({"type": "object"}, mode="serialization"),
    Accepts("Any"),
]
AnchorsOrGridOption = Annotated[
    list[tuple[float, float]] | AnchorGenerator,
    _build_schema(_parse_anchors_or_grid),
    AS_TEXT,
    WithJsonSchema({"type": ["array", "object"]}, mode="serialization"),
    Accepts("Any"),
]
