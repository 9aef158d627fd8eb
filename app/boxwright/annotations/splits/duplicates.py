"""Counting a box once if several files give it for an image of the same name and size."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.containers.paths import get_basename, get_directory
from boxwright.annotations.table import AnnotationTable, index_distinct
from boxwright.annotations.warning_log import WarningLog
from boxwright.geometry.boxes import BoolMask, IndexArray

HashArray = NDArray[np.uint64]

_COPY_SUFFIX = r"( - (copy|副本)| copy( \d+)?| ?\(\d+\))+$"  # from Explorer, Finder and browsers


class DuplicateDetector:
    """Images with the same name but no common box are distinct: many datasets have a 000001."""

    def __init__(self, table: AnnotationTable, image_keys: list[str]) -> None:
        self._table, self._image_hashes = table, None
        image_keys = _strip_copy_suffixes(image_keys)
        if len(set(image_keys)) < len(image_keys):
            key_indices = index_distinct(image_keys)[1]
            self._image_hashes = _hash_columns(key_indices.astype(np.uint64), *table.image_wh.T)

    def find_duplicates(self, image_mask: BoolMask) -> BoolMask:
        """Find the images that share a name, a size and a box with one in `image_mask`."""
        table, is_duplicate = self._table, np.zeros_like(image_mask)
        if self._image_hashes is not None and image_mask.any():
            hashes = _hash_boxes(table, self._image_hashes)
            is_duplicate[table.image[np.isin(hashes, hashes[image_mask[table.image]])]] = True
        return is_duplicate

    def exclude_stale_images(self, image_mask: BoolMask, log: WarningLog) -> BoolMask:
        """Return `image_mask` without the images of superseded versions of the labels."""
        if self._image_hashes is None:
            return image_mask
        from boxwright.annotations.splits.versions import find_stale_images

        table, hashes = self._table.keep_images(image_mask), self._image_hashes[image_mask]
        box_digests = np.zeros_like(hashes)
        np.add.at(box_digests, table.image, _hash_boxes(table, hashes))
        is_stale = find_stale_images(table, hashes, box_digests)
        log.add_images("stale_labels", table, is_stale)
        keep_mask = image_mask.copy()
        keep_mask[image_mask] = ~is_stale
        return keep_mask

    def deduplicate_images(self, image_mask: BoolMask, log: WarningLog) -> AnnotationTable:
        """Return the table of the images in `image_mask`, without duplicates."""
        table = self._table.keep_images(image_mask)
        if self._image_hashes is not None:
            table = _drop_duplicates(table, self._image_hashes[image_mask], log)
            log.add_images("annotated_twice", table, _find_conflicts(table))
        return table


def _drop_duplicates(table: AnnotationTable, hashes: HashArray, log: WarningLog) -> AnnotationTable:
    files = index_distinct(table.files)[1]
    first_images = table.image[_find_first_indices(_hash_boxes(table, hashes))]
    is_repeated_box = files[first_images] != files[table.image]
    originals = np.arange(len(files))
    originals[table.image[is_repeated_box]] = first_images[is_repeated_box]

    # A multi-image file can list an image again with no boxes. The entry with boxes is kept.
    is_empty = table.count_boxes_per_image() == 0
    order = np.argsort(is_empty, kind="stable")
    first_named = order[_find_first_indices(hashes[order])][np.argsort(order)]
    is_relisted = (
        is_empty & np.array(list(map(bool, table.image_names))) & (files[first_named] != files)
    )
    originals[is_relisted] = first_named[is_relisted]

    # Boxes that only a duplicate has move to the original image.
    keep_mask = originals == np.arange(len(files))
    keep_mask[originals[table.image[~is_repeated_box]]] = True
    log.add_images("duplicate_image", table, ~keep_mask)
    table = replace(table, image=originals[table.image])
    return table.keep_boxes(~is_repeated_box).keep_images(keep_mask)


def _find_conflicts(table: AnnotationTable) -> BoolMask:
    """Find images with boxes in several files of one directory, or of labels and labels_old."""
    locations = {
        path: re.sub("(?i)[^/]*(label|annotation)[^/]*", "", path)
        for path in set(map(get_directory, table.files))
    }
    indices: dict[object, dict[str, int]] = defaultdict(dict)
    sizes = table.image_wh.tolist()
    for index in np.flatnonzero(table.count_boxes_per_image()).tolist():
        path = table.files[index]
        name = table.image_names[index] or get_basename(path)
        indices[locations[get_directory(path)], name, *sizes[index]][path] = index
    mask = np.zeros(len(table.files), bool)
    mask[[index for group in indices.values() if len(group) > 1 for index in group.values()]] = True
    return mask


def _strip_copy_suffixes(keys: list[str]) -> list[str]:
    """Map `a - copy` to `a` if `a` exists."""
    joined = "".join(keys)
    if any(marker in joined for marker in ("copy", "副本", ")")):
        key_set, originals = set(keys), [re.sub(_COPY_SUFFIX, "", key[:255]) for key in keys]
        keys = [new if new in key_set else old for old, new in zip(keys, originals, strict=True)]
    return keys


def _hash_boxes(table: AnnotationTable, image_hashes: HashArray) -> HashArray:
    return _hash_columns(image_hashes[table.image], table.label.astype(np.float64), *table.xyxy.T)


def _hash_columns(hashes: HashArray, *columns: NDArray[np.float64]) -> HashArray:
    for column in columns:  # adding 0.0 normalizes negative zero
        hashes = (hashes ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ hashes >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return hashes


def _find_first_indices(values: HashArray) -> IndexArray:
    """Return the index of each value's first occurrence."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]
