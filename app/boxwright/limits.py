"""Limits on input size. Each is a `BOXWRIGHT_*` environment variable."""

import os
from functools import lru_cache
from typing import Self, cast

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from boxwright.errors import LimitError, OptionError

ENV_PREFIX = "BOXWRIGHT_"
MIB = 1 << 20
GIB = 1 << 30


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    max_upload_bytes: PositiveInt = 2 * GIB
    max_entries: PositiveInt = 1_000_000
    max_annotation_bytes: PositiveInt = 4 * GIB
    max_annotation_file_bytes: PositiveInt = GIB
    max_config_bytes: PositiveInt = MIB
    max_tensor_bytes: PositiveInt = 512 * MIB
    max_json_bytes: PositiveInt = 64 * MIB
    max_batch: PositiveInt = 1024
    max_total_detections: PositiveInt = 1_000_000

    @classmethod
    def from_environment(cls) -> Self:
        """Read the limits. pydantic-settings is avoided because of its import time."""
        return cast(Self, _parse_limits(tuple(map(os.environ.get, _SETTING_NAMES))))

    def check_limit(self, field_name: str, amount: int, description: str) -> None:
        """Raise `LimitError` if `amount` exceeds the limit named `field_name`."""
        allowed = getattr(self, field_name)
        if amount > allowed:
            raise LimitError(
                "limit_exceeded",
                f"{description}: found at least {amount:,}, and the limit is {allowed:,} "
                f"({get_setting_name(field_name)}).",
            )


def get_setting_name(field: str) -> str:
    return ENV_PREFIX + field.upper()


_SETTING_NAMES = tuple(map(get_setting_name, Limits.model_fields))


@lru_cache(maxsize=1)
def _parse_limits(texts: tuple[str | None, ...]) -> Limits:
    """Validate the values of `_SETTING_NAMES`. An unset or empty variable selects the default."""
    values = {name: text for name, text in zip(Limits.model_fields, texts, strict=True) if text}
    try:
        return Limits.model_validate(values) if values else Limits.model_construct()
    except ValidationError as error:
        raise build_setting_error(error) from None


def build_setting_error(error: ValidationError) -> OptionError:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    return OptionError("invalid_setting", f"{get_setting_name(str(first['loc'][0]))}: {reason}.")
