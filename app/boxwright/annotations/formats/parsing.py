"""Types, number parsing and box geometry that the format modules share."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.table import MAX_CLASS_COUNT
from boxwright.geometry.boxes import BoolMask, IndexArray
from boxwright.io.files import Content
from boxwright.text import decode_text, quote_value

FileBatch = Sequence[tuple[str, Content]]
Xyxy = tuple[float, float, float, float]
NAN_XYXY: Xyxy = (math.nan,) * 4

_MAX_REVERSED_FRACTION = 0.1


class ParseContext(NamedTuple):
    """What the options and the dataset configs say about the files' content."""

    yolo_rows: str | None
    class_column: str | None
    keypoint_value_counts: Collection[int]


class FormatMismatchError(Exception):
    """The file has another format."""


class ParseError(Exception):
    """The file is invalid. The message is a clause that follows the file's path."""


def decode_content(content: Content) -> str:
    return decode_text(bytes(content))


def parse_flag(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "1,0", "true", "yes")


def parse_columns(columns: Sequence[list[str]]) -> NDArray[np.float64]:
    """Parse C columns of N fields as an (N, C) array."""
    return parse_numbers(list(chain.from_iterable(columns))).reshape(len(columns), -1).T


def parse_numbers(fields: Sequence[str]) -> NDArray[np.float64]:
    """Parse N fields with decimal points or commas as an (N,) array. Other text gives NaN."""
    try:
        return np.fromiter(map(float, fields), np.float64, len(fields))
    except ValueError:
        pass
    with_comma = [field for field in fields if "," in field]
    if with_comma and all(re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", f) for f in with_comma):
        raise ParseError(
            f"the comma in {quote_value(with_comma[0])} may mark decimals or thousands; "
            "save numbers with a decimal point and without thousands separators"
        )
    return np.fromiter(map(_parse_number, fields), np.float64, len(fields))


def _parse_number(field: str) -> float:
    try:
        text = unicodedata.normalize("NFKC", field)  # full-width digits and no-break spaces
        return float(re.sub(r"(?<=\d) (?=\d{3}\b)", "", text).replace(",", "."))
    except ValueError:
        return math.nan


def index_class_ids(ids: NDArray[np.float64]) -> tuple[tuple[list[str], IndexArray], BoolMask]:
    """Convert (N,) ids to a table's `names` and an (N,) validity mask. Invalid ids add no class."""
    is_valid = (ids >= 0) & (ids < MAX_CLASS_COUNT) & (ids == np.floor(ids))
    valid_ids = np.where(is_valid, ids, ids.max(where=is_valid, initial=0)).astype(np.intp)
    distinct_ids, label = np.unique(valid_ids, return_inverse=True)
    return (list(map(str, distinct_ids.tolist())), label), is_valid


def check_corner_order(xyxy: NDArray[np.float64]) -> None:
    """Reject (N, 4) values that are assumed to be corners, but look like x, y, width, height."""
    count = np.count_nonzero((xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1]))
    if count > max(_MAX_REVERSED_FRACTION * len(xyxy), 1):
        raise ParseError(
            f"{count:,} of its {len(xyxy):,} boxes have x2 < x1 or y2 < y1, so its numbers are "
            "not the corners x1, y1, x2, y2"
        )


def enclose_points(xs: Sequence[float], ys: Sequence[float]) -> Xyxy:
    if not xs or len(xs) != len(ys) or math.isnan(sum(xs) + sum(ys)):
        return NAN_XYXY
    return min(xs), min(ys), max(xs), max(ys)


def rotate_boxes(
    xyxy: NDArray[np.float64], radians: NDArray[np.float64], elliptical: bool = False
) -> NDArray[np.float64]:
    """Return the (N, 4) bounds of (N, 4) boxes, or inscribed ellipses, rotated by (N,) radians."""
    center, radii = (xyxy[:, :2] + xyxy[:, 2:]) / 2, np.abs(xyxy[:, 2:] - xyxy[:, :2]) / 2
    parallel = radii * np.abs(np.cos(radians))[:, None]
    perpendicular = radii[:, ::-1] * np.abs(np.sin(radians))[:, None]
    extent = np.hypot(parallel, perpendicular) if elliptical else parallel + perpendicular
    return np.where(radians[:, None] == 0, xyxy, np.hstack([center - extent, center + extent]))
