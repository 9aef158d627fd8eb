"""Detecting a CSV file's delimiter, header and columns."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from boxwright.annotations.formats.parsing import FormatMismatchError, ParseError
from boxwright.text import format_names

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SHORT_CORNERS = ("x1", "y1", "x2", "y2")
_HEADINGS = {
    "image": ("filename", "imageid", "image", "imagename", "imagepath", "file", "path"),
    "class": (
        *("class", "labelname", "label", "classname", "category", "categoryname", "name"),
        *("classid", "categoryid", "labelid", "classindex", "classidx", "cls", "clsid", "classes"),
        *("labels", "classlabel", "objectclass", "objectname", "objecttype", "species"),
        *("klasse", "kategorie", "classe", "catégorie", "clase", "categoria", "categoría"),
        *("класс", "类别", "類別", "标签", "クラス", "ラベル", "클래스"),
    ),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "crowd": ("isgroupof",),
    **{corner: (corner, short) for corner, short in zip(CORNERS, _SHORT_CORNERS, strict=True)},
}
_DEFAULT_HEADER = ["path", *CORNERS, "class"]  # as keras-retinanet and keras-frcnn write it
_NUMBER = re.compile(r"\s*-?\d[\d.,eE+-]*\s*")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MAX_LINE_LENGTH = 10_000


class CsvLayout(NamedTuple):
    """`column_indices` maps each role that is present, such as `class`, to its column."""

    header: list[str]
    delimiter: str
    column_indices: dict[str, int]
    has_header: bool


def normalize_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).lower())


def is_csv_table(text: str) -> bool:
    try:
        find_layout(iter(text.splitlines()))
    except FormatMismatchError, csv.Error:
        return False
    except ParseError:
        pass
    return True


def find_layout(lines: Iterator[str]) -> tuple[CsvLayout, Iterator[str]]:
    """Return the layout, and the lines after the header."""
    start = list(islice(lines, _MAX_TITLE_ROWS))
    for number, line in enumerate(start):
        for delimiter in filter(line.__contains__, _DELIMITERS):
            header = list(map(normalize_heading, _split_cells(line, delimiter)))
            # Columns x1 to y4 are a quadrilateral, whose first two points are not a box.
            if set(CORNERS) <= set(header) or (
                set(_SHORT_CORNERS) <= set(header) and "x3" not in header
            ):
                while not header[-1]:
                    header.pop()
                return _build_layout(header, delimiter, True), chain(start[number + 1 :], lines)
            if len(missing := set(CORNERS).difference(header)) == 1:
                raise ParseError(f"it has no {missing.pop()} column, only {format_names(header)}")
    for delimiter in _DELIMITERS:
        rows = [_split_cells(line, delimiter) if delimiter in line else [] for line in start]
        first = next((number for number, row in enumerate(rows) if _is_data_row(row)), len(rows))
        # A full row of text before the first box is a header with unknown headings.
        if any(map(_is_box_row, rows)) and all(
            _count_nonempty(row) < len(CORNERS) for row in rows[:first]
        ):
            return _build_layout(_DEFAULT_HEADER, delimiter, False), chain(start[first:], lines)
    raise FormatMismatchError


def _split_cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_MAX_LINE_LENGTH]], delimiter=delimiter), [])


def _count_nonempty(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_box_row(row: list[str]) -> bool:
    return (
        _is_data_row(row)
        and any(map(str.isalpha, row[0]))
        and all(map(_NUMBER.fullmatch, row[1:5]))
    )


def _is_data_row(row: list[str]) -> bool:
    """Match a valid or invalid box, or an image path with no object."""
    width = len(_DEFAULT_HEADER)
    if len(row) < width or _count_nonempty(row[width:]):
        return False
    return any(map(_NUMBER.fullmatch, row[1:5])) or ("." in row[0] and _count_nonempty(row) == 1)


def _build_layout(header: list[str], delimiter: str, has_header: bool) -> CsvLayout:
    column_indices = {
        role: header.index(found[0])
        for role, headings in _HEADINGS.items()
        if (found := [heading for heading in headings if heading in header])
    }
    if "image" not in column_indices:
        raise ParseError(f"it has no filename or ImageID column, only {format_names(header)}")
    return CsvLayout(header, delimiter, column_indices, has_header)
