"""Decoding of user-supplied bytes, and formatting of user-supplied text for messages."""

import codecs
import json
import os
from collections.abc import Iterable
from itertools import islice

ESCAPE_INVALID = "boxwright.percent"


def _escape_invalid_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(f"%{byte:02X}" for byte in error.object[error.start : error.end]), error.end


# Unlike "replace" it keeps distinct names distinct; unlike "backslashreplace" it is valid JSON.
codecs.register_error(ESCAPE_INVALID, _escape_invalid_bytes)


def decode_text(data: bytes | bytearray) -> str:
    """Decode UTF-8, or what a byte order mark announces. Other bytes become `%XX`."""
    return data.decode(json.detect_encoding(data), ESCAPE_INVALID)


def normalize_file_name(name: str) -> str:
    """Replace the surrogate escapes of a local path by `%XX`, as in an archive member's name."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", ESCAPE_INVALID)


def escape_controls(text: str) -> str:
    """Escape non-printable characters, including terminal control sequences and line breaks."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def truncate_text(text: str, length: int = 200) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def quote_value(value: object) -> str:
    return truncate_text(repr(value), 80)


def format_names(names: Iterable[object], max_count: int = 20) -> str:
    shown = [truncate_text(str(name)) for name in islice(names, max_count + 1)]
    if len(shown) > max_count:
        shown[max_count] = "..."
    return ", ".join(shown) or "none"
