"""Pascal VOC XML, as LabelImg, roLabelImg, CVAT, VoTT and Roboflow write it."""

from collections.abc import Callable
from itertools import chain, product

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.formats.parsing import (
    FileBatch,
    ParseContext,
    enclose_points,
    parse_columns,
    parse_flag,
    parse_numbers,
    rotate_boxes,
)
from boxwright.annotations.formats.syntax.xml import NodeSet, parse_roots
from boxwright.annotations.table import AnnotationTable, BoxKind, build_table, index_distinct
from boxwright.geometry.boxes import IndexArray

# Deeper objects are not read: the text of deeply nested elements takes quadratic time.
_OBJECT_PATHS = ("object", "*/object")
_HAS_EXTENSIONS = "boolean(*/object or object[attributes or not(bndbox)])"
_CVAT_ROTATION = "../attributes/attribute[name='rotation']/value"

# Class names, difficult flags and (N, 4) corners.
type _Shapes = tuple[list[str], list[str], NDArray[np.float64]]


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    roots = parse_roots(files, "annotation")
    filenames, *sizes, box_counts, is_extended = roots.read_columns(
        "filename", "size/width", "size/height", "count(object/bndbox)", _HAS_EXTENSIONS
    )
    if "true" in is_extended:
        groups = [
            _read_objects(*roots.select_nodes(object_path + shape_path), read_shapes)
            for (shape_path, read_shapes), object_path in product(_READERS.items(), _OBJECT_PATHS)
        ]
    else:
        groups = [_read_objects(*roots.select_nodes("object/bndbox", box_counts), _read_boxes)]
    names, xyxy, image, kind = zip(*groups, strict=True)
    return build_table(
        files=[path for path, _ in files],
        filename_hints=filenames,
        image_wh=parse_columns(sizes),
        xyxy=np.concatenate(xyxy),
        image=np.concatenate(image),
        names=list(chain.from_iterable(names)),
        kind=np.concatenate(kind),
    )


def _read_objects(
    nodes: NodeSet, image: IndexArray, read_shapes: Callable[[NodeSet], _Shapes]
) -> tuple[list[str], NDArray[np.float64], IndexArray, NDArray[np.uint8]]:
    names, flags, xyxy = read_shapes(nodes)
    distinct_flags, flag_indices = index_distinct(flags)
    kind = np.array(list(map(parse_flag, distinct_flags)), np.uint8)[flag_indices]
    if read_shapes is _read_polygons:
        kind[np.isnan(xyxy[:, 0])] = BoxKind.NO_EXTENT
    return names, xyxy, image, kind


def _read_boxes(nodes: NodeSet) -> _Shapes:
    names, flags, *corners = nodes.read_columns(
        "../name", "../difficult", "xmin", "ymin", "xmax", "ymax"
    )
    return names, flags, parse_columns(corners)


def _read_cvat_boxes(nodes: NodeSet) -> _Shapes:
    names, flags, xyxy = _read_boxes(nodes)
    degrees = parse_numbers([angle or "0" for angle in nodes.read_columns(_CVAT_ROTATION)[0]])
    return names, flags, rotate_boxes(xyxy, np.radians(np.nan_to_num(degrees)))


def _read_rotated_boxes(nodes: NodeSet) -> _Shapes:
    names, flags, *columns = nodes.read_columns(
        "../name", "../difficult", "cx", "cy", "w", "h", "angle"
    )
    values = parse_columns(columns)
    center, radii = values[:, :2], values[:, 2:4] / 2
    return names, flags, rotate_boxes(np.hstack([center - radii, center + radii]), values[:, 4])


def _read_polygons(nodes: NodeSet) -> _Shapes:
    names, flags = nodes.read_columns("name", "difficult")
    xs, ys = (_read_coordinates(nodes, axis) for axis in "xy")
    return names, flags, np.reshape(list(map(enclose_points, xs, ys, strict=True)), (-1, 4))


def _read_coordinates(nodes: NodeSet, axis: str) -> list[list[float]]:
    elements, indices = nodes.select_nodes(f"polygon/descendant::*[starts-with(name(), '{axis}')]")
    values = parse_numbers(elements.read_columns("text()")[0])
    ends = np.searchsorted(indices, np.arange(len(nodes.nodes)), "right")
    return [chunk.tolist() for chunk in np.split(values, ends)[:-1]]


_READERS = {
    "/bndbox": _read_cvat_boxes,
    "[not(bndbox)]/robndbox": _read_rotated_boxes,
    "[not(bndbox or robndbox)]": _read_polygons,
}
