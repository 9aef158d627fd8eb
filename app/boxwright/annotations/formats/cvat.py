"""CVAT for images 1.1."""

import numpy as np

from boxwright.annotations.formats.parsing import (
    NAN_XYXY,
    FileBatch,
    ParseContext,
    ParseError,
    Xyxy,
    enclose_points,
    parse_columns,
    parse_numbers,
    rotate_boxes,
)
from boxwright.annotations.formats.syntax.xml import parse_roots
from boxwright.annotations.table import AnnotationTable, BoxKind, build_table

_SHAPE_FIELDS = ("name()", "@points", "@left", "@top", "@width", "@height")
_ELLIPSE_FIELDS = ("@cx", "@cy", "@rx", "@ry", "@rotation")


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    roots = parse_roots(files, "annotations")
    if "true" in roots.read_columns("boolean(track)")[0]:
        raise ParseError('it contains video tracks; export it as "CVAT for images"')
    images, file_indices = roots.select_nodes("image")
    image_names, subsets, *sizes = images.read_columns("@name", "@subset", "@width", "@height")

    boxes, box_images = images.select_nodes("box")
    box_names, degrees, *corners = boxes.read_columns(
        "@label", "@rotation", "@xtl", "@ytl", "@xbr", "@ybr"
    )
    radians = np.radians(parse_numbers([angle or "0" for angle in degrees]))
    shapes, shape_images = images.select_nodes("*[@label and not(self::box or self::tag)]")
    shape_names, *columns = shapes.read_columns("@label", *_SHAPE_FIELDS, *_ELLIPSE_FIELDS)
    bounds = list(map(_enclose_shape, *columns, strict=True))
    return build_table(
        files=[files[index][0] for index in file_indices.tolist()],
        image_names=image_names,
        subsets=subsets,
        image_wh=parse_columns(sizes),
        xyxy=np.vstack(
            [rotate_boxes(parse_columns(corners), radians), np.reshape(bounds, (-1, 4))]
        ),
        image=np.append(box_images, shape_images),
        names=box_names + shape_names,
        kind=[BoxKind.ORDINARY] * len(box_names)
        + [BoxKind.NO_EXTENT if xyxy is NAN_XYXY else BoxKind.ORDINARY for xyxy in bounds],
    )


def _enclose_shape(tag: str, points: str, *fields: str) -> Xyxy:
    if tag == "polygon":
        coordinates = parse_numbers(points.replace(";", ",").split(",")).tolist()
        return enclose_points(coordinates[0::2], coordinates[1::2])
    if tag == "mask":
        left, top, width, height = parse_numbers(fields[:4])
        return left, top, left + width, top + height
    if tag == "ellipse":
        x, y, rx, ry, degrees = parse_numbers(fields[4:])
        xyxy = np.array([[x - rx, y - ry, x + rx, y + ry]])
        return tuple(rotate_boxes(xyxy, np.radians(np.nan_to_num([degrees])), elliptical=True)[0])
    return NAN_XYXY
