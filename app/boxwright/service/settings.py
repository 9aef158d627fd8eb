"""The service's settings, from `BOXWRIGHT_*` environment variables."""

import math
from typing import Any, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from boxwright.limits import ENV_PREFIX, GIB, MIB, Limits, build_setting_error, get_setting_name


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, frozen=True)

    api_key: SecretStr | None = None

    max_option_bytes: PositiveInt = 4 * MIB

    # Slots, queues and byte budgets apply to each server process.
    anchors_slots: PositiveInt = 1
    anchors_queue: NonNegativeInt = 8
    anchors_bytes_in_flight: PositiveInt = 4 * GIB
    anchors_memory_bytes: int = Field(default=8 * GIB, ge=GIB // 2)
    decode_slots: PositiveInt = 2
    decode_queue: NonNegativeInt = 32
    decode_bytes_in_flight: PositiveInt = GIB

    min_bytes_per_second: PositiveInt = 16 * 1024
    header_seconds: PositiveFloat = 20
    stall_seconds: PositiveFloat = 20
    upload_seconds: PositiveFloat = 900
    job_seconds: PositiveFloat = 300

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Keep an empty `api_key`: a secret that failed to load must not disable the check."""
        return {name: value for name, value in values.items() if value != "" or name == "api_key"}

    @field_validator("api_key")
    @classmethod
    def _strip_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        if stripped := key.get_secret_value().strip():  # secret files end in a newline
            return SecretStr(stripped)
        raise ValueError("it is set, but empty. Give a key, or unset it to serve without one")

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            raise build_setting_error(error) from None

    @property
    def shutdown_seconds(self) -> int:
        """The duration of the longest request, which a graceful shutdown must wait for."""
        return math.ceil(self.upload_seconds + self.job_seconds)

    def format_setting(self, name: str, unit: str = "s") -> str:
        """Return a value with its variable, as in `20 s (BOXWRIGHT_STALL_SECONDS)`."""
        return f"{getattr(self, name):,.15g} {unit} ({get_setting_name(name)})"
