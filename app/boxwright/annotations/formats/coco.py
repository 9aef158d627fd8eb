"""COCO JSON. Image and category ids are local to one file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.formats.parsing import (
    NAN_XYXY,
    FileBatch,
    FormatMismatchError,
    ParseContext,
    ParseError,
    Xyxy,
    check_corner_order,
    enclose_points,
    parse_flag,
    parse_numbers,
    rotate_boxes,
)
from boxwright.annotations.formats.syntax.json import parse_json
from boxwright.annotations.table import AnnotationTable, BoxKind, build_table, concatenate_tables
from boxwright.geometry.boxes import BoolMask
from boxwright.io.files import Content
from boxwright.text import quote_value

_CocoId = int | float | str | None
_CocoFlag = bool | int | float | str | None

# Detectron2's BoxMode, by number or name.
_MODE_IS_CORNERS = {"": False, "0": True, "1": False, "XYXY_ABS": True, "XYWH_ABS": False}
_BACKGROUND_NAMES = ("background", "_background_", "__background__")
# A decoded annotation takes about 400 bytes, so annotations are decoded in chunks.
_ANNOTATION_CHUNK_SIZE = 4096


class _CocoImage(msgspec.Struct, gc=False):
    id: _CocoId = None
    file_name: str | None = None
    filename: str | None = None
    width: float | None = None
    height: float | None = None


class _CvatAttributes(msgspec.Struct, gc=False):
    rotation: Any = None
    occluded: Any = None


class _CocoAnnotation(msgspec.Struct, gc=False):
    image_id: _CocoId = None
    category_id: _CocoId = None
    bbox: tuple[float | None, ...] | None = None
    bbox_mode: _CocoId = None
    iscrowd: _CocoFlag = None
    ignore: _CocoFlag = None
    attributes: _CvatAttributes | list[Any] | _CocoFlag = None
    segmentation: msgspec.Raw = msgspec.Raw()


class _CocoCategory(msgspec.Struct, gc=False):
    id: _CocoId = None
    name: _CocoId = None
    supercategory: Any = None


class _CocoDocument(msgspec.Struct, gc=False):
    images: list[_CocoImage] | None = None
    annotations: list[msgspec.Raw] | None = None
    annotation: list[msgspec.Raw] | None = None
    categories: list[_CocoCategory] | None = None


_DOCUMENT = msgspec.json.Decoder(_CocoDocument, strict=False)
_ANNOTATIONS = msgspec.json.Decoder(list[_CocoAnnotation], strict=False)
_POLYGONS = msgspec.json.Decoder(list[list[float] | float])


def parse_files(files: FileBatch, context: ParseContext) -> AnnotationTable:
    return concatenate_tables([_parse_file(path, content) for path, content in files])


def _parse_file(path: str, content: Content) -> AnnotationTable:
    document = parse_json(content, _DOCUMENT)
    # A missing key gets the next index.
    image_ids: dict[_CocoId, int] = defaultdict(count().__next__)
    category_ids: dict[_CocoId, int] = defaultdict(count().__next__)
    chunks = [_to_arrays(chunk, image_ids, category_ids) for chunk in _iter_chunks(document)]
    xyxy, image_id, label, kind, is_corners = map(np.concatenate, zip(*chunks, strict=True))
    # Caption files list the same images but have no boxes.
    if len(xyxy) and np.isnan(xyxy).all():
        raise FormatMismatchError
    if (images := document.images) is None:
        if image_ids.keys() - {None}:
            raise ParseError("it has annotations but no list of images")
        raise FormatMismatchError
    check_corner_order(xyxy[is_corners])

    image_indices = _index_images(images)
    image = np.array([image_indices.get(_normalize_id(item), -1) for item in image_ids], np.intp)[
        image_id
    ]
    if (is_orphan := image < 0).any():  # a placeholder image names them in the warning
        kind[is_orphan], image[is_orphan] = BoxKind.UNKNOWN_IMAGE, len(images)
        images.append(
            _CocoImage(file_name=f"image_id {list(image_ids)[image_id[is_orphan.argmax()]]}")
        )
    categories = document.categories or []
    names = {_normalize_id(category.id): category.name for category in categories}
    return build_table(
        files=[path] * len(images),
        image_names=[item.file_name or item.filename or f"id {item.id}" for item in images],
        image_wh=np.array([(item.width, item.height) for item in images], np.float64),
        xyxy=xyxy,
        image=image,
        names=(
            [_normalize_id(names.get(_normalize_id(item)) or item) for item in category_ids],
            label,
        ),
        kind=kind,
        declared_labels=_list_class_names(categories),
    )


def _iter_chunks(document: _CocoDocument) -> Iterator[list[_CocoAnnotation]]:
    """Yield at least one chunk."""
    texts = document.annotations or document.annotation or []
    for start in range(0, max(len(texts), 1), _ANNOTATION_CHUNK_SIZE):
        chunk = b",".join(texts[start : start + _ANNOTATION_CHUNK_SIZE])
        try:
            yield parse_json(b"[%b]" % chunk, _ANNOTATIONS)
        except ParseError as error:  # the index in the message is relative to the chunk
            raise ParseError(re.sub(r"\$\[\d+\]", "$.annotations[]", str(error))) from None


def _to_arrays(
    annotations: list[_CocoAnnotation],
    image_ids: dict[_CocoId, int],
    category_ids: dict[_CocoId, int],
) -> tuple[NDArray[Any], ...]:
    """Return xyxy, image id indices, category id indices, kinds and the XYXY_ABS mask."""
    boxes = [item.bbox if item.bbox and len(item.bbox) == 4 else None for item in annotations]
    is_polygon = np.array([box is None for box in boxes], bool)
    numbers = [box or _enclose_polygons(item) for box, item in zip(boxes, annotations, strict=True)]
    xyxy = np.fromiter(chain.from_iterable(numbers), np.float64, 4 * len(numbers)).reshape(-1, 4)
    is_corners = (
        _map_predicate([item.bbox_mode for item in annotations], _is_corner_mode) | is_polygon
    )
    xyxy[:, 2:] += np.where(is_corners[:, None], 0, xyxy[:, :2])
    if any(item.attributes for item in annotations):  # CVAT's bbox is the box before rotation
        degrees = parse_numbers(
            [str(getattr(item.attributes, "rotation", 0) or 0) for item in annotations]
        )
        xyxy = rotate_boxes(xyxy, np.radians(np.where(is_polygon, 0, np.nan_to_num(degrees))))
    kind = np.zeros(len(annotations), np.uint8)
    kind[_map_predicate([item.iscrowd for item in annotations], parse_flag)] = BoxKind.CROWD
    for index in np.flatnonzero(kind).tolist():
        if _is_cvat_mask(annotations[index]):
            kind[index] = BoxKind.ORDINARY
    kind[_map_predicate([item.ignore for item in annotations], parse_flag)] = BoxKind.IGNORED
    return (
        xyxy,
        np.array([image_ids[item.image_id] for item in annotations], np.intp),
        np.array([category_ids[item.category_id] for item in annotations], np.intp),
        kind,
        is_corners & ~is_polygon,
    )


def _is_cvat_mask(annotation: _CocoAnnotation) -> bool:
    """CVAT writes `occluded` on every shape, and iscrowd=1 on every run-length mask."""
    is_from_cvat = getattr(annotation.attributes, "occluded", None) is not None
    return is_from_cvat and bytes(annotation.segmentation).startswith(b"{")


def _map_predicate(values: list[Any], predicate: Callable[[Any], bool]) -> BoolMask:
    """Evaluate `predicate` once per distinct value."""
    true_values = set(filter(predicate, set(values)))
    if not true_values:
        return np.zeros(len(values), bool)
    return np.array([value in true_values for value in values], bool)


def _is_corner_mode(mode: _CocoId) -> bool:
    is_corners = _MODE_IS_CORNERS.get(_normalize_id(mode).upper().removeprefix("BOXMODE."))
    if is_corners is None:
        raise ParseError(f"its bbox_mode is {quote_value(mode)}; expected XYXY_ABS or XYWH_ABS")
    return is_corners


def _enclose_polygons(annotation: _CocoAnnotation) -> Xyxy:
    """Some tools write a single polygon without the enclosing list."""
    try:
        polygons = _POLYGONS.decode(annotation.segmentation)
    except msgspec.DecodeError, UnicodeError:
        return NAN_XYXY
    points = [x for item in polygons for x in (item if isinstance(item, list) else [item])]
    return enclose_points(points[0::2], points[1::2])


def _index_images(images: list[_CocoImage]) -> dict[str, int]:
    indices = {_normalize_id(image.id): index for index, image in enumerate(images)}
    if len(indices) < len(images):
        for image in images:
            if images[indices[_normalize_id(image.id)]] != image:
                raise ParseError(f"two different images have the id {quote_value(image.id)}")
    return indices


def _list_class_names(categories: list[_CocoCategory]) -> list[str]:
    """Exclude the background, and the supercategory that Roboflow lists as a category."""
    parents = {str(item.supercategory) for item in categories if item.supercategory != item.name}
    names = [_normalize_id(item.name or item.id) for item in categories]
    return [name for name in names if name not in parents and name.lower() not in _BACKGROUND_NAMES]


def _normalize_id(value: _CocoId) -> str:
    """Exporters mix 7, 7.0 and "7" for one id."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()
