"""Tensor names, and selections of a tensor's channels."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from boxwright.errors import InputError
from boxwright.text import quote_value

Tensors = dict[str, NDArray[Any]]

MAX_TENSORS = 64
_CHANNELS = re.compile(r"(.+)\[\s*(-?\d{1,9})?\s*:\s*(-?\d{1,9})?\s*\]")


class Selection(NamedTuple):
    """A tensor, or a range of its channels: `name` or `name[start:stop]`."""

    name: str
    start: int | None = None
    stop: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _CHANNELS.fullmatch(text)):
            return cls(text)
        start, stop = (int(end) if end else None for end in match.groups()[1:])
        return cls(match[1].strip(), start, stop)


def index_by_name(named: Iterable[tuple[object, Any]]) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for name, tensor in named:
        if str(name) in tensors:
            raise InputError("duplicate_tensor", f"Tensor {quote_value(str(name))} is given twice.")
        tensors[str(name)] = tensor
    return tensors


def check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise InputError(
            "too_many_tensors", f"Found {count:,} or more tensors; expected at most {MAX_TENSORS}."
        )
