"""Errors, which stop a job, and warnings, which are returned with its result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# The `type` of an RFC 9457 problem is this prefix followed by the name of an error class.
PROBLEM_TYPE_PREFIX = "urn:boxwright:"


class BoxwrightError(Exception):
    """The base class of every error.

    Attributes:
        code: A stable identifier, such as `invalid_option`.
        detail: The message. Its wording may change between releases.
        option_names: The options that are missing or at fault.
        suggestions: Alternative corrections. Each maps option names to the JSON values to set,
            where `None` removes the option.
    """

    def __init__(
        self,
        code: str,
        detail: str,
        option_names: Iterable[str] = (),
        suggestions: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.option_names = list(option_names)
        self.suggestions = [dict(suggestion) for suggestion in suggestions]

    def __str__(self) -> str:
        return self.detail


class OptionError(BoxwrightError, ValueError):
    """An option is unknown, out of range, or in conflict with another option or the input."""


class InputError(BoxwrightError, ValueError):
    """The annotations or tensors cannot be used."""


class UnsupportedError(InputError):
    """The input is a file type that Boxwright does not read."""


class LimitError(BoxwrightError):
    """The input exceeds a `BOXWRIGHT_*` limit."""


class AuthenticationError(BoxwrightError):
    """The API key is missing or incorrect."""


class BusyError(BoxwrightError):
    """The server cannot accept the request now. A retry may succeed."""


class ServerError(BoxwrightError):
    """The server is unreachable, or its response is not a Boxwright response."""


@dataclass(frozen=True)
class Notice:
    """A warning about input that was skipped, repaired or interpreted by assumption."""

    code: str = field(metadata={"description": "A stable identifier of the kind of warning."})
    message: str = field(metadata={"description": "What was found, and what was done about it."})
    count: int = field(default=1, metadata={"description": "The number of occurrences."})
    examples: list[str] = field(
        default_factory=list, metadata={"description": "A few affected files, images or tensors."}
    )

    def __str__(self) -> str:
        examples = f" ({'; '.join(self.examples)})" if self.examples else ""
        return f"{self.message} Count: {self.count:,}{examples}"


def build_error(
    class_name: str,
    code: str,
    detail: str,
    option_names: Iterable[str] = (),
    suggestions: Iterable[Mapping[str, Any]] = (),
) -> BoxwrightError:
    """Rebuild an error that was serialized by another process."""
    classes: list[type[BoxwrightError]] = [*BoxwrightError.__subclasses__(), UnsupportedError]
    error_class = {cls.__name__: cls for cls in classes}.get(class_name, ServerError)
    return error_class(code, detail, option_names, suggestions)
