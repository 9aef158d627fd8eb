"""LabelMe JSON, and the tools that extend it."""

import base64
import math
from contextlib import suppress

import msgspec
import numpy as np

from boxwright.annotations.formats.parsing import (
    NAN_XYXY,
    FileBatch,
    ParseContext,
    Xyxy,
    enclose_points,
)
from boxwright.annotations.formats.syntax.json import parse_json
from boxwright.annotations.table import AnnotationTable, BoxKind, build_table

_TYPES_WITHOUT_AREA = {"point", "points", "line", "linestrip"}
_GROUPABLE_TYPES = {"polygon", "mask", None}


class _LabelMeShape(msgspec.Struct, gc=False):
    label: str | int | None = None
    points: list[tuple[float, float]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _LabelMeDocument(msgspec.Struct, rename="camel", gc=False):
    shapes: list[_LabelMeShape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None
    image_data: msgspec.Raw = msgspec.Raw()


_DOCUMENT = msgspec.json.Decoder(_LabelMeDocument, strict=False)


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    documents = [parse_json(content, _DOCUMENT) for _, content in files]
    for document in documents:
        document.shapes = _join_groups(document.shapes)
    shapes = [shape for document in documents for shape in document.shapes]
    return build_table(
        files=[path for path, _ in files],
        filename_hints=[document.image_path or "" for document in documents],
        image_wh=np.array([_read_image_size(document) for document in documents], np.float64),
        xyxy=np.array([_enclose_shape(shape) for shape in shapes], np.float64),
        image=[index for index, document in enumerate(documents) for _ in document.shapes],
        names=["" if shape.label is None else str(shape.label) for shape in shapes],
        kind=[
            BoxKind.NO_EXTENT if shape.shape_type in _TYPES_WITHOUT_AREA else bool(shape.difficult)
            for shape in shapes
        ],
    )


def _join_groups(shapes: list[_LabelMeShape]) -> list[_LabelMeShape]:
    """Merge polygons with the same label and group_id, which are parts of one object."""
    objects: list[_LabelMeShape] = []
    groups: dict[object, _LabelMeShape] = {}
    for shape in shapes:
        merged = shape
        if shape.group_id not in (None, "") and shape.shape_type in _GROUPABLE_TYPES:
            merged = groups.setdefault((shape.label, shape.group_id), shape)
        if merged is shape:
            objects.append(shape)
        else:
            merged.points += shape.points
    return objects


def _read_image_size(document: _LabelMeDocument) -> tuple[float, float]:
    if document.image_width and document.image_height:
        return document.image_width, document.image_height
    from boxwright.annotations.validation.image_header import read_header_size

    with suppress(msgspec.DecodeError, ValueError):
        image = base64.b64decode(msgspec.json.decode(document.image_data, type=str))
        return read_header_size(lambda length: image[:length]) or (0, 0)
    return 0, 0


def _enclose_shape(shape: _LabelMeShape) -> Xyxy:
    if len(shape.points) < 2:
        return NAN_XYXY
    if shape.shape_type == "circle":
        (x, y), radius = shape.points[0], math.dist(*shape.points[:2])
        return x - radius, y - radius, x + radius, y + radius
    # A rectangle's corners are stored in drag order, so any order is valid.
    return enclose_points(*zip(*shape.points, strict=True))
