"""Argument errors, messages and progress on the terminal."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TextIO

from boxwright.errors import Notice, OptionError
from boxwright.text import escape_controls


class CommandParser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def error(self, message: str) -> NoReturn:
        raise OptionError("invalid_option", f"{message}. See {self.prog} --help.")


def replace_closed_streams() -> None:
    """Replace a stream that is `None`: writes to stdout then fail, and stderr is discarded."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")


def silence_stream(stream: TextIO) -> None:
    """Redirect `stream` to the null device, so Python's flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_message(line: str) -> None:
    try:
        print(f"boxwright: {escape_controls(line)}", file=sys.stderr)
    except OSError:
        silence_stream(sys.stderr)


def format_suggestions(suggestions: Iterable[Mapping[str, Any]]) -> str:
    """Format an error's suggestions as alternative command-line flags."""
    alternatives = [
        " ".join(_format_flag(name, value) for name, value in suggestion.items())
        for suggestion in suggestions
    ]
    return f" Try: {'; or '.join(alternatives)}" if alternatives else ""


def _format_flag(name: str, value: Any) -> str:
    flag = f"--{name.replace('_', '-')}"
    return f"(without {flag})" if value is None else f"{flag} {shlex.quote(_format_value(value))}"


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return value if isinstance(value, str) else json.dumps(value)


def print_warnings(warnings: Iterable[Notice]) -> None:
    for notice in warnings:
        print_message(f"warning: {notice}")


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback of (stage, done, total) that updates one line if stderr is a terminal."""

    def print_status(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:40}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda stage, done, total: print_status(f"{stage} {done:,} of {total:,}")
    finally:
        print_status("")
