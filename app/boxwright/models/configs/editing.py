"""Replacing spans of a file's text while preserving every other byte."""

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

from boxwright.models.configs.values import ConfigError

_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


class TextEdit(NamedTuple):
    """Replaces the characters `[start:end]` with `text`."""

    start: int
    end: int
    text: str


class ConfigDocument:
    """A config's bytes. `text` has one `?` for each character that is not printable ASCII.

    So a comment in any encoding neither stops a parser nor shifts an offset.
    """

    def __init__(self, content: bytes) -> None:
        self._bom = next(bom for bom in _ENCODING_BY_BOM if content.startswith(bom))
        self._encoding = _ENCODING_BY_BOM[self._bom]
        try:
            self._original = content[len(self._bom) :].decode(self._encoding, "surrogateescape")
        except UnicodeError:
            raise ConfigError("it has a UTF-16 byte order mark, but is not valid UTF-16") from None
        self.text = re.sub(r"\r(?!\n)", "\n", re.sub(r"[^\t\n\r -~]", "?", self._original))

    def apply_edits(self, edits: Iterable[TextEdit]) -> bytes:
        """Apply non-overlapping edits. Their line breaks are converted to the file's."""
        parts, position = [], 0
        newline = match[0] if (match := re.search(r"\r\n?|\n", self._original)) else "\n"
        for start, end, text in sorted(set(edits)):
            parts += [self._original[position:start], text.replace("\n", newline)]
            position = end
        parts.append(self._original[position:])
        return self._bom + "".join(parts).encode(self._encoding, "surrogateescape")
