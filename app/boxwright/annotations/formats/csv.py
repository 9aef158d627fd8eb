"""CSV with one row per box."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.formats.parsing import (
    FileBatch,
    ParseContext,
    ParseError,
    check_corner_order,
    decode_content,
    parse_columns,
    parse_flag,
)
from boxwright.annotations.formats.syntax.csv_layout import (
    CORNERS,
    CsvLayout,
    find_layout,
    normalize_heading,
)
from boxwright.annotations.table import (
    MAX_FRACTION,
    AnnotationTable,
    BoxKind,
    build_table,
    concatenate_tables,
    index_distinct,
)
from boxwright.geometry.boxes import BoolMask
from boxwright.io.files import Content

_TOTAL_ROW_NAME = re.compile("((grand |sub)?totals?|sum|summe|gesamt|合计|总计):?", re.IGNORECASE)
# Normalized headings that are known not to be the class. The empty one is pandas' index column.
_METADATA_HEADING = (
    r"|unnamed\d*|(?:box|bbox|object|annotation|ann|track|row|frame|image|img|file)?"
    "(?:id|idx|index|name|path|url|w|h|width|height|area|depth|channels)|frame|folder|source|"
    "split|set|subset|date|time|timestamp|annotator|score|conf|confidence|pose|ignore|"
    "(?:is)?(?:difficult|truncated|occluded|crowd|depiction|inside)"
)
_FRACTIONAL_NUMBER = r"-?\d*[.,]0*[1-9]\d*"
_MAX_SAMPLED_VALUES = 1000
_ROW_CHUNK_SIZE = 256  # few enough lists to avoid triggering the garbage collector
_CONVERSION_CHUNK_SIZE = 16_384


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    try:
        return concatenate_tables([_parse_file(path, content, context) for path, content in files])
    except csv.Error as error:
        raise ParseError(f"it is truncated, or is not valid CSV ({error})") from None


def _parse_file(path: str, content: Content, context: ParseContext) -> AnnotationTable:
    data = decode_content(content).encode()
    layout, reader = _open_rows(data)
    class_column_candidates = _resolve_class_column(layout, data, context.class_column)
    # A missing key gets the next index.
    image_indices: dict[str, int] = defaultdict(count().__next__)
    label_indices: dict[str, int] = defaultdict(count().__next__)
    chunks = [
        _to_arrays(columns, image_indices, label_indices)
        for columns in _iter_column_chunks(reader, layout.column_indices, len(layout.header))
    ]
    xyxy, sizes, name, label, is_crowd = map(np.concatenate, zip(*chunks, strict=True))
    _check_image_sizes(sizes, xyxy)
    if not layout.has_header:
        check_corner_order(xyxy)
    first_box, image = _group_by_image(name, np.nan_to_num(sizes))
    names, labels = list(image_indices), list(label_indices)
    has_no_image = _is_total_row(names, name, labels, label)
    heading = layout.header[layout.column_indices["image"]]
    is_unreadable = np.isnan(xyxy).all(1)
    for row in np.flatnonzero(is_unreadable):  # concatenated files repeat the header
        has_no_image[row] |= normalize_heading(names[name[row]]) == heading
    has_no_object = is_unreadable & np.array([not text.strip() for text in labels], bool)[label]
    return build_table(
        files=[path] * len(first_box),
        image_names=[names[row] for row in name[first_box].tolist()],
        image_wh=sizes[first_box],
        xyxy=xyxy,
        image=image,
        names=(labels, label),
        class_column_candidates=class_column_candidates,
        kind=np.select([has_no_image, is_crowd], [BoxKind.UNKNOWN_IMAGE, BoxKind.CROWD]).astype(
            np.uint8
        ),
        fractional=bool(2 * (xyxy[:, 2:] <= MAX_FRACTION).all(1).sum() > (~is_unreadable).sum()),
    ).keep_boxes(has_no_image | ~has_no_object)


def _open_rows(data: bytes) -> tuple[CsvLayout, Iterator[list[str]]]:
    # StringIO would take 4 bytes per character.
    layout, lines = find_layout(io.TextIOWrapper(io.BytesIO(data), "utf-8"))
    return layout, csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)


def _resolve_class_column(layout: CsvLayout, data: bytes, class_column: str | None) -> list[str]:
    """Set the class column in `layout` if it can be determined. Otherwise return the candidates."""
    header, roles = layout.header, layout.column_indices
    if class_column is None and "class" in roles:
        return []
    roles.pop("class", None)
    unused = {index: name for index, name in enumerate(header) if index not in roles.values()}
    if class_column is None:
        indices = [index for index in unused if not re.fullmatch(_METADATA_HEADING, unused[index])]
        unused = {index: unused[index] for index in _find_categorical_columns(data, indices)}
        # These headings can also mean a shape's type or a split, so they must have no alternative.
        is_determined = list(unused.values()) in (["type"], ["tag"], ["object"], ["typ"])
        matches = list(unused) if is_determined else []
    else:
        matches = [index for index in unused if unused[index] == normalize_heading(class_column)]
    if matches:
        roles["class"] = matches[0]
    if matches or (class_column or "").lower() == "none":
        return []
    return list(filter(None, unused.values())) or (["none"] if class_column else [])


def _find_categorical_columns(data: bytes, indices: list[int]) -> list[int]:
    """Find the columns at `indices` that have several values and no fractional number."""
    values: dict[int, set[str]] = {index: set() for index in indices}
    for row in _open_rows(data)[1] if indices else ():
        for index in indices:
            if index < len(row) and len(values[index]) < _MAX_SAMPLED_VALUES:
                values[index].add(row[index].strip())
    return [
        index
        for index, cells in values.items()
        if len(cells - {""}) > 1
        and not any(re.fullmatch(_FRACTIONAL_NUMBER, cell) for cell in cells)
    ]


def _is_total_row(
    names: list[str], name: NDArray[np.intp], labels: list[str], label: NDArray[np.intp]
) -> BoolMask:
    """Find spreadsheet totals and blank image names. An image named "sum" has a class."""
    is_blank = np.array([not text for text in names], bool)[name]
    has_total_name = np.array([bool(_TOTAL_ROW_NAME.fullmatch(text)) for text in names], bool)[name]
    is_class = np.array([any(map(str.isalpha, text)) for text in labels], bool)
    is_class[label[~has_total_name]] = True
    is_class &= np.array([bool(text.strip()) for text in labels], bool)
    return np.asarray(is_blank | (has_total_name & ~is_class[label]))


def _iter_column_chunks(
    reader: Iterator[list[str]], column_indices: dict[str, int], width: int
) -> Iterator[dict[str, list[str]]]:
    """Yield at least one chunk. Chunking bounds memory: strings take ten times the file size."""
    columns: dict[str, list[str]] = {role: [] for role in column_indices}
    for rows in _iter_row_chunks(reader, width, max(column_indices.values()) + 1):
        cells = list(zip(*rows, strict=False))
        for role, column in columns.items():
            column += cells[column_indices[role]]
        if len(columns["image"]) >= _CONVERSION_CHUNK_SIZE:
            yield columns
            columns = {role: [] for role in column_indices}
    yield columns


def _to_arrays(
    columns: dict[str, list[str]], image_indices: dict[str, int], label_indices: dict[str, int]
) -> tuple[NDArray[Any], ...]:
    """Return xyxy, image sizes, image name indices, label indices and crowd flags."""
    blank = [""] * len(columns["image"])
    has_sizes = "width" in columns and "height" in columns
    flags, flag_indices = index_distinct(columns.get("crowd", blank))
    return (
        parse_columns([columns[corner] for corner in CORNERS]),
        parse_columns([columns["width"], columns["height"]])
        if has_sizes
        else np.zeros((len(blank), 2)),
        np.fromiter(map(image_indices.__getitem__, map(str.strip, columns["image"])), np.intp),
        np.fromiter(map(label_indices.__getitem__, columns.get("class", blank)), np.intp),
        np.array(list(map(parse_flag, flags)), bool)[flag_indices],
    )


def _iter_row_chunks(
    reader: Iterator[list[str]], width: int, min_length: int
) -> Iterator[list[list[str]]]:
    """Yield chunks of nonblank rows, and reject rows that do not align with the header."""
    while chunk := list(islice(reader, _ROW_CHUNK_SIZE)):
        rows = [row for row in chunk if (row and row[0].strip()) or "".join(row).strip()]
        if set(map(len, rows)) != {width}:
            for row in rows:
                if len(row) < min_length or "".join(row[width:]).strip():
                    raise ParseError(
                        f"the row that starts {row[0][:40]!r} has {len(row)} cells; expected "
                        f"{width}: the file is truncated, or a cell contains the delimiter"
                    )
        if rows:
            yield rows


def _check_image_sizes(sizes: NDArray[np.float64], xyxy: NDArray[np.float64]) -> None:
    if (sizes % 1 > 0).any():
        raise ParseError(
            f"an image size of {sizes[sizes % 1 > 0][0]} is not whole pixels; "
            "save numbers without thousands separators"
        )
    is_box_size = (sizes == xyxy[:, 2:] - xyxy[:, :2]).all(1) & (xyxy[:, :2] > 0).any(1)
    if 2 * is_box_size.sum() > len(sizes):
        raise ParseError(
            "its width and height columns contain the sizes of the boxes, not of the images; "
            "correct them, or remove them and give image_size"
        )


def _group_by_image(
    name: NDArray[np.intp], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each image's first row and each row's image. An image is a name and a size."""
    order = np.lexsort((sizes[:, 0], sizes[:, 1], name))
    keys = np.column_stack([name, sizes])[order]
    starts = np.ones(len(order), bool)
    starts[1:] = (keys[1:] != keys[:-1]).any(1)
    image = np.empty_like(order)
    image[order] = np.cumsum(starts) - 1
    return order[starts], image
