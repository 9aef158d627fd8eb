"""Option types, parsing and validation errors that both jobs share."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, Self, cast

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)

from boxwright.errors import OptionError
from boxwright.io.files import open_file
from boxwright.limits import Limits
from boxwright.text import normalize_file_name, quote_value, truncate_text

MAX_SIDE = 1_000_000
MAX_ANCHORS = 64
_MIN_ANCHOR_SIDE = 0.01  # anchors in grid cells can be much smaller than 1
_MAX_REPORTED_OPTIONS = 20
AS_TEXT = WithJsonSchema({"type": "string"}, mode="validation")


@dataclass(frozen=True)
class Accepts:
    """Field metadata: the source text of the types that the option's Python keyword accepts."""

    annotation: str


def parse_size(value: Any) -> tuple[int, int]:
    """Parse `WxH`, a pair, or one number for a square, into (width, height) in pixels."""
    if isinstance(value, str):
        sides: Any = re.split("[x\N{MULTIPLICATION SIGN}]", value.lower())
    else:
        sides = [value] if isinstance(value, Real) else value
    try:
        width, height = map(float, sides if len(sides) != 1 else [sides[0]] * 2)
    except TypeError, ValueError, OverflowError:
        raise ValueError("expected WxH, such as 640x480, or one number for a square") from None
    if not all(side.is_integer() and 1 <= side <= MAX_SIDE for side in (width, height)):
        raise ValueError(f"expected whole pixels from 1 to {MAX_SIDE:,}")
    return int(width), int(height)


def format_size(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"


def parse_list(value: Any) -> Any:
    """Parse a sequence, a single number, or a CSV row such as `a,b,"c, d"`, into a list."""
    if isinstance(value, str):
        try:
            items = [
                item
                for row in csv.reader(value.splitlines(), skipinitialspace=True)
                for item in row
            ]
        except csv.Error as error:
            raise ValueError(str(error)) from None
        return [item.strip() for item in items if item.strip()]
    if isinstance(value, np.ndarray | np.generic):
        return np.ravel(value).tolist()
    return [value] if isinstance(value, int) else value


def parse_anchors(value: Any) -> Any:
    """Parse nested numbers, or a config line such as `anchors = 10,13, 16,30`, into pairs."""
    if isinstance(value, str):
        value = re.findall(r"[^\s,;x\[\]()]+", value.rpartition("=")[2])
    try:
        anchors = np.array(value, np.float64).reshape(-1, 2)
    except TypeError, ValueError, OverflowError:
        raise ValueError("expected pairs of width and height, such as 10,13, 16,30") from None
    if not 1 <= len(anchors) <= MAX_ANCHORS:
        raise ValueError(f"expected 1 to {MAX_ANCHORS} anchors")
    if not ((anchors >= _MIN_ANCHOR_SIDE) & (anchors <= MAX_SIDE)).all():
        raise ValueError(f"expected sides from {_MIN_ANCHOR_SIDE} to {MAX_SIDE:,}")
    return anchors.tolist()


def format_list(items: Iterable[object]) -> str:
    csv.writer(row := io.StringIO(), lineterminator="").writerow(items)
    return row.getvalue()


Size = Annotated[
    tuple[int, int],
    BeforeValidator(parse_size),
    PlainSerializer(format_size, return_type=str),
    AS_TEXT,
    Accepts("str | int | Sequence[int] | NDArray[Any]"),
]
Anchors = Annotated[
    list[tuple[float, float]],
    BeforeValidator(parse_anchors),
    AS_TEXT,
    Accepts("str | Sequence[float] | Sequence[Sequence[float]] | NDArray[Any]"),
]
COMMA_SEPARATED = BeforeValidator(parse_list)


@dataclass(frozen=True)
class OptionFile:
    """The value of an option that is a file. A result echoes only its name."""

    name: str
    content: bytes = field(default=b"", repr=False)


def _validate_option_file(value: object, info: ValidationInfo) -> OptionFile:
    if isinstance(value, OptionFile):
        return value
    if info.mode == "json" and isinstance(value, str):  # a server's response echoes the name
        return OptionFile(value)
    raise ValueError("expected a file")


File = Annotated[
    OptionFile,
    PlainValidator(_validate_option_file),
    PlainSerializer(lambda file: file.name, return_type=str),
    AS_TEXT,
    Accepts("str | PathLike[str]"),
]
FILE_OPTIONS = ("config",)


def read_file_options(values: Mapping[str, object], limits: Limits) -> dict[str, object]:
    """Replace each file option's path by the file's content.

    It opens local paths, so it must never receive the values of an HTTP request.
    """
    files = {}
    for name in FILE_OPTIONS:
        if isinstance(path := values.get(name), str | os.PathLike):
            with open_file(path) as file:
                content = file.read(limits.max_config_bytes + 1)
            limits.check_limit("max_config_bytes", len(content), f"Bytes in the {name}")
            files[name] = OptionFile(normalize_file_name(os.path.basename(path)), content)
    return {**values, **files}


class Options(BaseModel):
    """The single declaration of query parameters, Python keywords and command-line flags."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def parse_values(cls, values: Mapping[str, object]) -> Self:
        """Validate `values`, in which `None` selects the default.

        Raises:
            OptionError: Names every option that is unknown, or else every one that is invalid.
        """
        if unknown_names := [name for name in values if name not in cls.model_fields]:
            raise _build_unknown_option_error(unknown_names, values, list(cls.model_fields))
        given = {name: value for name, value in values.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _build_invalid_option_error(error, given) from None

    @classmethod
    def build_schemas(cls) -> dict[str, dict[str, Any]]:
        """Return each option's JSON schema, without the null alternative of an unset option."""
        flat = {}
        for name, schema in cls.model_json_schema()["properties"].items():
            merged = schema.pop("anyOf", [{}])[0] | schema
            flat[name] = {key: value for key, value in merged.items() if value is not None}
        return flat


def _find_close_matches(text: str, choices: list[str]) -> list[str]:
    import difflib  # only errors need it

    return difflib.get_close_matches(truncate_text(text).lower(), choices, n=1, cutoff=0.7)


def _build_unknown_option_error(
    unknown_names: list[str], values: Mapping[str, object], known_names: list[str]
) -> OptionError:
    name, *_ = unknown_names
    matches = _find_close_matches(name, known_names)
    hint = f" Did you mean {matches[0]}?" if matches else ""
    is_json_value = isinstance(values[name], str | int)
    return OptionError(
        "unknown_option",
        f"Unknown option {quote_value(name)}.{hint} The options are: {', '.join(known_names)}.",
        [truncate_text(name) for name in unknown_names[:_MAX_REPORTED_OPTIONS]],
        [{name: None, match: values[name]} for match in matches if is_json_value],
    )


def _build_invalid_option_error(error: ValidationError, given: Mapping[str, object]) -> OptionError:
    reasons: dict[str, str] = {}
    correction: dict[str, str] = {}
    for problem in error.errors():
        context = problem.get("ctx", {})
        if isinstance(context.get("error"), OptionError):  # a validator built it
            return cast(OptionError, context["error"])
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return OptionError("invalid_option", f"{reason}.")
        name = str(problem["loc"][0])
        value = quote_value(given.get(name))
        reasons.setdefault(name, f"Option {name}={value}: {reason[0].lower()}{reason[1:]}.")
        if problem["type"] == "literal_error" and len(problem["loc"]) == 1:
            choices = re.findall("'(.*?)'", context["expected"])
            if matches := _find_close_matches(str(given[name]), choices):
                correction[name] = matches[0]
    suggestions = [correction] if correction.keys() == reasons.keys() else []
    return OptionError("invalid_option", " ".join(reasons.values()), reasons, suggestions)
