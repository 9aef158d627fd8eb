"""Rows of numbers from many small files, parsed as one array."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from boxwright.annotations.formats.parsing import FormatMismatchError, decode_content
from boxwright.geometry.boxes import BoolMask, IndexArray
from boxwright.io.files import Content

_NUMERIC_BYTES = b"0123456789.eE+- \t\r\n"
_NUMERIC_ROW = r"(?:^|[\r\n])[^\S\r\n]*\d[\d.]*[\s,]"
_INVALID_NUMBER = "1e30"  # replaces a word; out of range as a class id and as a coordinate


class NumberRows(NamedTuple):
    """N ragged rows. `starts`, `lengths` and `file_indices` have the shape (N,)."""

    values: NDArray[np.float64]
    starts: IndexArray
    lengths: IndexArray
    file_indices: IndexArray

    def keep_rows(self, keep_mask: BoolMask) -> NumberRows:
        return NumberRows(self.values, *(column[keep_mask] for column in self[1:]))

    def take_columns(self, count: int) -> NDArray[np.float64]:
        """Return the first `count` columns as (count, N). A shorter row includes a NaN."""
        return self.values.take(self.starts + np.arange(count)[:, None], mode="clip")

    def slice_rows(self, start: int, step: int) -> tuple[NDArray[np.float64], IndexArray]:
        """Concatenate every `row[start::step]`. Also return the (N,) offsets, for `reduceat`."""
        counts = (self.lengths - start + step - 1) // step
        offsets = np.cumsum(counts) - counts
        indices = np.repeat(self.starts + start - step * offsets, counts)
        return self.values[indices + step * np.arange(len(indices))], offsets


def parse_rows(contents: Sequence[Content]) -> NumberRows:
    """Raises FormatMismatchError if a file has text, but no row that starts with a number."""
    if rows := _parse_fixed_width(contents):
        return rows
    data = b"\n;".join([*contents, b""])
    if data.translate(None, _NUMERIC_BYTES) != b";" * len(contents):
        normalized = (
            _normalize_text(content) if bytes(content).translate(None, _NUMERIC_BYTES) else content
            for content in contents
        )
        data = b"\n;".join([*normalized, b""])
    try:
        return _parse_joined(data, len(contents))
    except ValueError:  # such as 1.2.3 or 1e999
        return _parse_joined(b"\n;".join([*map(_normalize_text, contents), b""]), len(contents))


def _parse_fixed_width(contents: Sequence[Content]) -> NumberRows | None:
    """Parse rows of an integer and four `%.Nf` fractions by column, or return `None`.

    Most tools write this layout, and it needs no tokenizer. Each value is an exact integer divided
    by an exact power of ten, so it equals the result of `float`.
    """
    data = b"\n".join([*contents, b""])
    first_row = re.match(rb"\s*\d{1,3}( \d\.\d{1,14})((?: \d\.\d+){3})\r?\n", data)
    if not first_row or len(first_row[2]) != 3 * len(first_row[1]):
        return None
    width, characters = len(first_row[1]), np.frombuffer(b"   " + data, np.uint8)
    ends = np.flatnonzero(characters < ord(" "))  # control characters must all be line ends
    is_row = (lengths := np.diff(ends, prepend=2) - 1) > 0
    id_widths = lengths[is_row] - 4 * width
    if not (
        np.isin(characters[ends], (10, 13)).all() and 1 <= id_widths.min() <= id_widths.max() <= 3
    ):
        return None
    ends = ends[is_row]
    digits = sliding_window_view(characters, 3 + 4 * width)[ends - 3 - 4 * width].T.copy()
    id_digits = (digits[:3] - ord("0")) * (id_widths > [[2], [1], [0]])  # (3, N)
    fields = digits[3:].reshape(4, width, -1)
    fields -= np.frombuffer(b" 0.".ljust(width, b"0"), np.uint8)[:, None]
    if fields.max() > 9 or id_digits.max() > 9 or fields[:, 0:3:2].any():
        return None
    numerators = fields[:, 1].astype(np.float64)
    for column in range(3, width):
        numerators *= 10
        numerators += fields[:, column]
    values = np.vstack([[100.0, 10, 1] @ id_digits, numerators / 10 ** (width - 3)]).T.ravel()
    file_ends = np.cumsum(np.fromiter(map(len, contents), np.intp, len(contents)) + 1)
    row_counts = np.diff(np.searchsorted(ends - 3, file_ends), prepend=0)
    file_indices = np.repeat(np.arange(len(contents)), row_counts)
    return NumberRows(values, np.arange(0, len(values), 5), np.full(len(ends), 5), file_indices)


def _parse_joined(data: bytes, file_count: int) -> NumberRows:
    # NaN terminates a row and infinity a file, so that one NumPy call parses the batch.
    data = data.replace(b"\r", b"\n").replace(b"\n", b" nan ").replace(b";", b"inf ")
    values = np.fromstring(data, sep=" ")
    ends = np.flatnonzero(~np.isfinite(values))
    is_file_end = np.isinf(values[ends])
    if is_file_end.sum() != file_count:
        raise ValueError
    starts = np.append(0, ends[:-1] + 1)
    return NumberRows(values, starts, ends - starts, np.cumsum(is_file_end)).keep_rows(
        ends > starts
    )


def _normalize_text(content: Content) -> bytes:
    """Remove comments, replace words, and normalize whitespace and decimal commas."""
    text = decode_content(content).replace("\ufeff", "").rstrip("\x1a")
    lines = [line.partition("#")[0] for line in text.splitlines()]
    if not re.search(_NUMERIC_ROW, text) and any(map(str.strip, lines)):
        raise FormatMismatchError
    rows = []
    for line in lines:
        fields = line.replace(", ", " ").split()
        row = " ".join(fields).replace(",", "." if len(fields) > 1 else " ")
        rows.append(" ".join(map(_normalize_number, row.split())))
    return "\n".join(rows).encode()


def _normalize_number(field: str) -> str:
    try:
        number = float(field)
    except ValueError:
        return _INVALID_NUMBER
    return repr(number) if math.isfinite(number) and "_" not in field else _INVALID_NUMBER
