"""KITTI object labels: one file per image, and one row of a type and 14 numbers per object."""

from boxwright.annotations.formats.parsing import (
    FileBatch,
    FormatMismatchError,
    ParseContext,
    decode_content,
    parse_numbers,
)
from boxwright.annotations.table import AnnotationTable, build_table

_ROW_LENGTHS = (15, 16)  # a detector appends its score


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    names: list[str] = []
    corners: list[str] = []
    image: list[int] = []
    for index, (_, content) in enumerate(files):
        rows = list(filter(None, map(str.split, decode_content(content).splitlines())))
        valid_rows = list(filter(_is_valid_row, rows))
        if 2 * len(valid_rows) < len(rows):
            raise FormatMismatchError
        for row in rows:
            if row[0].lower() != "dontcare":
                is_valid = len(valid_rows) == len(rows) or _is_valid_row(row)
                names.append(row[0] if is_valid else valid_rows[0][0])  # a bad row adds no class
                corners += row[4:8] if is_valid else ["nan"] * 4
                image.append(index)
    paths = [path for path, _ in files]
    return build_table(files=paths, xyxy=parse_numbers(corners), image=image, names=names)


def _is_valid_row(row: list[str]) -> bool:
    return len(row) in _ROW_LENGTHS and not _is_number(row[0]) and _is_number(row[1])


def _is_number(field: str) -> bool:
    return not field.strip("0123456789.,+-")
