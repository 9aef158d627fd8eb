"""Parsing and validating the numbers in a config. `location` names the value in an error."""

import math
from collections.abc import Sequence

from boxwright.errors import InputError
from boxwright.models.spec import Anchor
from boxwright.options import MAX_ANCHORS, MAX_SIDE, format_list
from boxwright.text import quote_value

# Both limits are far above any real config's, and bound the time that a file can cost.
MAX_STRIDE = 4096
_MAX_NUMBER_LENGTH = 100


class ConfigError(Exception):
    """A clause that says why a config is unusable. The caller adds the file name."""

    def to_input_error(self, file_name: str) -> InputError:
        return InputError("invalid_config", f"Config {quote_value(file_name)}: {self}.", ["config"])


class StridesError(ConfigError):
    """The file does not determine the strides, so the option `strides` is required."""

    def __init__(
        self, cause: str, suggestions: Sequence[tuple[int, ...]], estimate: Sequence[int] = ()
    ) -> None:
        super().__init__(cause)
        self.suggestions = list(dict.fromkeys(suggestions))
        self.estimate = estimate  # unconfirmed strides, in the file's order of the levels

    def to_input_error(self, file_name: str) -> InputError:
        values = [format_list(strides) for strides in self.suggestions]
        detail = (
            f"{super().to_input_error(file_name)} Give the built model's strides, the finest "
            f"first. Likely values: {' or '.join(f'strides={value}' for value in values)}."
        )
        return InputError("invalid_config", detail, ["strides"], [{"strides": v} for v in values])


def parse_number(text: str, location: str) -> float:
    try:
        value = float(text) if len(text) <= _MAX_NUMBER_LENGTH else math.nan
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_SIDE:
        raise ConfigError(f"{location} has {quote_value(text)}; expected a number to {MAX_SIDE:,}")
    return value


def parse_integer(text: str, location: str, minimum: int = 1) -> int:
    value = parse_number(text, location)
    if not value.is_integer() or value < minimum:
        raise ConfigError(f"{location} has {quote_value(text)}; expected an integer from {minimum}")
    return int(value)


def parse_layer_index(text: str, location: str, layer_index: int) -> int:
    """Resolve a reference to an earlier layer. A negative one is relative to `layer_index`."""
    reference = parse_integer(text, location, minimum=-MAX_SIDE)
    source_index = layer_index + reference if reference < 0 else reference
    if not 0 <= source_index < layer_index:
        raise ConfigError(f"{location} refers to layer {reference}; expected an earlier layer")
    return source_index


def parse_anchor_pairs(texts: Sequence[str], location: str) -> tuple[Anchor, ...]:
    sides = [parse_number(text, location) for text in texts]
    if len(sides) % 2 or not all(side > 0 for side in sides):
        raise ConfigError(f"{location} must be pairs of a width and a height above 0")
    return tuple(zip(sides[::2], sides[1::2], strict=True))


def check_anchor_count(k: int) -> None:
    if k > MAX_ANCHORS:
        raise ConfigError(f"it has {k:,} anchors; the maximum is {MAX_ANCHORS}")


def check_stride_count(strides: Sequence[int], level_count: int) -> None:
    if len(strides) != level_count:
        raise StridesError(
            f"it has {level_count} levels, and strides={format_list(strides)} has {len(strides)}",
            suggest_strides(level_count),
        )


def suggest_strides(level_count: int) -> list[tuple[int, ...]]:
    """List the usual strides of a YOLO with `level_count` levels, the most common first."""
    finest_strides = {1: (32, 16, 8), 2: (16, 8, 4), 3: (8, 4, 16)}.get(level_count, (4, 8))
    return [tuple(finest << level for level in range(level_count)) for finest in finest_strides]
