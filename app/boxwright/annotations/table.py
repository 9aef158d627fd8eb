"""The columnar table that every annotation format is parsed into."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import chain, compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from boxwright.geometry.boxes import BoolMask, IndexArray

UNNAMED = "(unnamed)"
MAX_CLASS_COUNT = 1_000_000
MAX_FRACTION = 1.5  # of a normalized coordinate, since a box may extend past its image


class BoxKind(IntEnum):
    """Kinds below CROWD are usable by default."""

    ORDINARY = 0
    DIFFICULT = 1
    POSSIBLE_BOX = 2  # a YOLO polygon whose first four values are also a box inside the image
    PROBABLE_BOX = 3  # a YOLO polygon whose first four values are a box around the other points
    AMBIGUOUS = 4  # a YOLO row whose extra values are not a confidence, keypoints or vertices
    SCORE_FIRST = 5  # a YOLO row that seems to be `class score cx cy w h`
    CROWD = 6
    IGNORED = 7
    NO_EXTENT = 8  # a point, a line or a tag
    UNKNOWN_IMAGE = 9


@dataclass(frozen=True, eq=False, repr=False)
class AnnotationTable:
    """M images and their N boxes."""

    files: list[str]  # (M,) the annotation file
    image_names: list[str]  # (M,) empty if the annotation file is named after the image
    filename_hints: list[str]  # (M,) the image name inside a per-image file; often stale
    subsets: list[str]  # (M,) the split name inside the file
    image_wh: NDArray[np.float64]  # (M, 2) pixels; 0 if unknown
    fractional: BoolMask  # (M,) whether the boxes are fractions of the image, not pixels
    xyxy: NDArray[np.float64]  # (N, 4) NaN if unreadable
    image: IndexArray  # (N,) index into the per-image columns
    label: IndexArray  # (N,) index into `labels`
    kind: NDArray[np.uint8]  # (N,) BoxKind
    polygon_lengths: NDArray[np.int32]  # (N,) values in a YOLO row read as a polygon, else 0
    labels: list[str]
    declared_labels: frozenset[str]  # the classes that the files list, with or without boxes
    class_column_candidates: frozenset[str]  # CSV headings, if the class column is undetermined

    def keep_boxes(self, keep_mask: BoolMask) -> Self:
        if keep_mask.all():
            return self
        columns = {name: getattr(self, name).compress(keep_mask, axis=0) for name in _BOX_ARRAYS}
        return replace(self, **columns)

    def keep_images(self, keep_mask: BoolMask) -> Self:
        if keep_mask.all():
            return self
        table, flags = self.keep_boxes(keep_mask[self.image]), keep_mask.tolist()
        columns = {name: getattr(self, name)[keep_mask] for name in _IMAGE_ARRAYS}
        columns |= {name: list(compress(getattr(self, name), flags)) for name in _IMAGE_LISTS}
        return replace(table, image=(np.cumsum(keep_mask) - 1)[table.image], **columns)

    def count_boxes_per_image(self) -> IndexArray:
        return np.bincount(self.image, minlength=len(self.files))

    def describe_image(self, index: int | np.intp) -> str:
        file, name = self.files[index], self.image_names[index]
        return f"{file}: {name}" if name else file


_IMAGE_LISTS = ("files", "image_names", "filename_hints", "subsets")
_IMAGE_ARRAYS = ("image_wh", "fractional")
_BOX_ARRAYS = ("xyxy", "image", "label", "kind", "polygon_lengths")


def build_table(
    *,
    files: list[str],
    xyxy: NDArray[np.float64],
    image: IndexArray | Sequence[int],
    names: Sequence[str] | tuple[list[str], IndexArray],
    image_wh: NDArray[np.float64] | None = None,
    kind: NDArray[np.uint8] | Sequence[int] | None = None,
    image_names: list[str] | None = None,
    filename_hints: list[str] | None = None,
    subsets: list[str] | None = None,
    fractional: bool = False,
    polygon_lengths: NDArray[np.int32] | None = None,
    declared_labels: Sequence[str] = (),
    class_column_candidates: Sequence[str] = (),
) -> AnnotationTable:
    """Build a table. `names` is a class name per box, or the distinct names and (N,) indices."""
    labels, label = names if isinstance(names, tuple) else index_distinct(names)
    image_wh = np.zeros((len(files), 2)) if image_wh is None else image_wh.reshape(-1, 2)
    is_known = ((image_wh > 0) & (image_wh < np.inf)).all(1, keepdims=True)
    return AnnotationTable(
        files=files,
        image_names=image_names or [""] * len(files),
        filename_hints=filename_hints or [""] * len(files),
        subsets=subsets or [""] * len(files),
        image_wh=np.where(is_known, image_wh, 0),
        fractional=np.full(len(files), fractional),
        xyxy=xyxy.reshape(-1, 4),
        image=np.asarray(image, np.intp),
        label=label,
        kind=np.zeros(len(label), np.uint8) if kind is None else np.asarray(kind, np.uint8),
        polygon_lengths=(
            np.zeros(len(label), np.int32) if polygon_lengths is None else polygon_lengths
        ),
        labels=list(map(normalize_class_name, labels)),
        declared_labels=frozenset(map(normalize_class_name, declared_labels)),
        class_column_candidates=frozenset(class_column_candidates),
    )


def normalize_class_name(name: str) -> str:
    """Apply NFC, collapse whitespace and escape lone surrogates."""
    encodable = name.encode(errors="backslashreplace").decode()
    return " ".join(unicodedata.normalize("NFC", encodable).split()) or UNNAMED


def index_distinct(values: Sequence[str]) -> tuple[list[str], IndexArray]:
    """Return the distinct values in order of appearance, and each value's index among them."""
    indices = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(indices), np.fromiter(map(indices.__getitem__, values), np.intp, len(values))


def concatenate_tables(tables: Sequence[AnnotationTable]) -> AnnotationTable:
    labels, label_map = index_distinct([name for table in tables for name in table.labels])
    box_counts = [len(table.image) for table in tables]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(table, name) for table in tables])
        for name in _IMAGE_ARRAYS + _BOX_ARRAYS
    }
    for name, target in (("image", "files"), ("label", "labels")):
        offsets = np.cumsum([0] + [len(getattr(table, target)) for table in tables[:-1]])
        columns[name] += np.repeat(offsets, box_counts)
    columns["label"] = label_map[columns["label"]]
    for name in _IMAGE_LISTS:
        columns[name] = list(chain.from_iterable(getattr(table, name) for table in tables))
    for name in ("declared_labels", "class_column_candidates"):
        columns[name] = frozenset[str]().union(*(getattr(table, name) for table in tables))
    return AnnotationTable(**columns, labels=labels)
