"""One line per image, with its boxes in pixels. Paths may contain spaces.

keras-yolo3 writes `path x1,y1,x2,y2,class ...`. YOLOv3_TensorFlow writes `index path W H`, and
then `class x1 y1 x2 y2` per box.
"""

import re
from itertools import chain

import numpy as np

from boxwright.annotations.formats.parsing import (
    FileBatch,
    FormatMismatchError,
    ParseContext,
    check_corner_order,
    decode_content,
    index_class_ids,
    parse_numbers,
)
from boxwright.annotations.table import AnnotationTable, build_table, concatenate_tables

_KERAS_BOX = re.compile(r"[ \t](?:-?[\d.]{1,30}, ?){4}\d")
_SIZED_LINE = re.compile(
    r"^[ \t]*\d+[ \t].*\.[^\W\d]\w*(?:[ \t]+[1-9]\d*){2}(?:[ \t]+-?[\d.]+){5}", re.MULTILINE
)
_COMMA_SEPARATED_WORD = re.compile(r"\s[^\s,]*,[^\s,]*,")
_PROBE_LINES, _PROBE_LENGTH = 1000, 1 << 16
_INVALID_BOX, _UNKNOWN_SIZE = ["nan"] * 5, ["0", "0"]

# The image's path, two size fields, and five fields per box.
type _LineFields = tuple[str, list[str], list[str]]


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    return concatenate_tables([_parse_file(path, decode_content(data)) for path, data in files])


def _parse_file(path: str, text: str) -> AnnotationTable:
    lines = list(filter(None, map(str.strip, text.splitlines())))
    is_keras = bool(_KERAS_BOX.search(text))
    if not is_keras and not _SIZED_LINE.search("\n".join(lines[:_PROBE_LINES])[:_PROBE_LENGTH]):
        raise FormatMismatchError
    parse_line = _parse_keras_line if is_keras else _parse_sized_line
    images, sizes, boxes = zip(*(parse_line(*_split_line(line)) for line in lines), strict=True)

    values = parse_numbers(list(chain.from_iterable(boxes))).reshape(-1, 5)
    xyxy, class_ids = (values[:, :4], values[:, 4]) if is_keras else (values[:, 1:], values[:, 0])
    names, is_valid = index_class_ids(class_ids)
    if 2 * is_valid.sum() < len(values) or not is_valid.any():
        raise FormatMismatchError
    xyxy[~is_valid] = np.nan
    check_corner_order(xyxy)
    return build_table(
        files=[path] * len(images),
        image_names=[image.strip('"') for image in images],
        image_wh=parse_numbers(list(chain.from_iterable(sizes))),
        xyxy=xyxy,
        image=np.repeat(np.arange(len(images)), [len(fields) // 5 for fields in boxes]),
        names=names,
    )


def _split_line(line: str) -> tuple[str, list[str]]:
    """Return the text before the trailing numeric words, and those words."""
    prefix = line.rstrip("0123456789.,- \t")
    suffix = line[len(prefix) :].replace(", ", ",")
    words = suffix.split()
    if suffix[:1].strip():  # the path ends in digits
        prefix += words.pop(0)
    return prefix, words


def _parse_keras_line(prefix: str, words: list[str]) -> _LineFields:
    boxes: list[str] = []
    if match := _COMMA_SEPARATED_WORD.search(prefix):  # a box with letters ended the numeric part
        prefix, words = prefix[: match.start()], prefix[match.start() :].split() + words
    for word in words:
        fields = word.rstrip(",").split(",")
        boxes += fields if len(fields) == 5 else _INVALID_BOX
    return prefix, _UNKNOWN_SIZE, boxes


def _parse_sized_line(prefix: str, words: list[str]) -> _LineFields:
    _, *image = prefix.split(maxsplit=1)
    if not image or len(words) < 2:
        return prefix, _UNKNOWN_SIZE, _INVALID_BOX
    # A missing number misaligns an unknown number of boxes, so the whole line is invalid.
    return image[0], words[:2], words[2:] if len(words) % 5 == 2 else _INVALID_BOX
