"""JSON through msgspec, which skips undeclared fields such as masks."""

import codecs
import json
import re

import msgspec

from boxwright.annotations.formats.parsing import FormatMismatchError, ParseError, decode_content
from boxwright.io.files import Content

_NON_FINITE_LITERAL = rb"(?:NaN|Infinity|-Infinity)(?=\s*[,\]}])"  # as json.dump writes them


def parse_json[T](content: Content, decoder: msgspec.json.Decoder[T]) -> T:
    """UTF-8 is decoded without a copy, because a file may take half of the memory."""
    content = memoryview(content)
    if bytes(content[:3]) == codecs.BOM_UTF8:
        content = content[3:]
    elif json.detect_encoding(bytes(content[:4])) != "utf-8":
        content = decode_content(content).encode()
    return _decode_with_repairs(content, decoder)


def _decode_with_repairs[T](content: Content, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(content)
    except msgspec.ValidationError as error:
        if not re.search(r" - at `\$.*\[", str(error)):  # outside a list: another schema
            raise FormatMismatchError from None
        raise ParseError(str(error)) from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        cause = str(error)
    offset = re.search(r"\(byte (\d+)\)", cause)
    invalid_bytes = (
        bytes(content[max(int(offset[1]) - 1, 0) : int(offset[1]) + 1]) if offset else b""
    )
    if "trailing characters" in cause and b"{" in invalid_bytes:  # JSON Lines
        raise FormatMismatchError
    repaired = content
    if "UTF-8" in cause.upper():
        repaired = decode_content(content).encode()
    elif b"N" in invalid_bytes or b"I" in invalid_bytes:
        repaired = re.sub(_NON_FINITE_LITERAL, b"null", content)
    if repaired is content or repaired == content:
        raise ParseError(f"it is truncated, or is not valid JSON ({cause})")
    return _decode_with_repairs(repaired, decoder)
