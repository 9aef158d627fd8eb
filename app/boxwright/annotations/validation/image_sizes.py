"""Filling in missing image sizes, and correcting swapped ones, from the images or `image_size`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import (
    IMAGE_SUFFIXES,
    ROLE_DIRECTORIES,
    get_directory,
    get_image_key,
    normalize_slashes,
)
from boxwright.annotations.discovery.suffix_index import (
    MAX_SUFFIX_PARTS,
    PathParts,
    PathSuffixIndex,
)
from boxwright.annotations.table import AnnotationTable
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import InputError
from boxwright.geometry.boxes import BoolMask, FloatArray
from boxwright.text import format_names

_SAMPLE_SIZE = 16
_MAX_MISSING_RATE = 0.1  # of images; skipping more would fit an unrepresentative subset
_MAX_CANDIDATE_IMAGES = 8
_EDGE_TOLERANCE = 1  # pixels; with one-based coordinates a box can end one past the edge


class ImageSizeResolver:
    def __init__(self, container: Container, fallback: tuple[int, int] | None, resize: str) -> None:
        self._container, self._fallback, self._resize = container, fallback, resize
        self._image_paths = container.list_files(*sorted(IMAGE_SUFFIXES))
        self._split_directory = cache(_split_directory)

    def resolve_sizes(self, table: AnnotationTable, log: WarningLog) -> AnnotationTable:
        """Return `table` with sizes, and without the images that need a size but have none."""
        has_boxes = table.count_boxes_per_image() > 0
        if self._image_paths:
            table = self._correct_swapped_sizes(table, has_boxes, log)
        is_missing = (table.image_wh[:, 0] == 0) & has_boxes
        if self._resize == "stretch":
            is_missing &= ~table.fractional
        if not is_missing.any():
            return table

        sizes = table.image_wh + self._read_sizes(table, np.flatnonzero(is_missing).tolist())
        log.add_images("size_from_image", table, is_missing & (sizes[:, 0] > 0) & ~table.fractional)
        is_missing &= sizes[:, 0] == 0
        if self._fallback:
            sizes[is_missing] = self._fallback
            log.add_images("size_from_option", table, is_missing)
            return replace(table, image_wh=sizes)
        if self._resize == "none":
            is_missing &= table.fractional
        missing_count, image_count = is_missing.sum(), has_boxes.sum()
        if missing_count == image_count or missing_count > max(_MAX_MISSING_RATE * image_count, 1):
            raise self._build_missing_size_error(table, is_missing, has_boxes)
        log.add_images("missing_image_size", table, is_missing)
        return replace(table, image_wh=sizes).keep_images(~is_missing)

    def _build_missing_size_error(
        self, table: AnnotationTable, is_missing: BoolMask, has_boxes: BoolMask
    ) -> InputError:
        indices = np.flatnonzero(is_missing)
        is_fractional = table.fractional[indices[0]]
        unit = "fractions of the image" if is_fractional else "pixels"
        # resize=stretch would need no sizes for fractions, but the model does not train with it.
        alternative = "" if is_fractional else " If training does not resize, give resize=none."
        return InputError(
            "missing_image_size",
            f"The boxes are in {unit}, so resize={self._resize} needs each image's size, and "
            f"{len(indices):,} of {has_boxes.sum():,} images have no size and no readable file "
            f"({format_names(map(table.describe_image, indices), max_count=3)}). "
            f"Include the images, or give image_size=WxH.{alternative}",
            ["image_size"] if is_fractional else ["image_size", "resize"],
            [] if is_fractional else [{"resize": "none"}],
        )

    def _correct_swapped_sizes(
        self, table: AnnotationTable, has_boxes: BoolMask, log: WarningLog
    ) -> AnnotationTable:
        """Some tools swap width and height. All images are opened only if a sample shows a swap."""

        def find_swapped(indices: list[int]) -> BoolMask:
            sizes = self._read_sizes(table, indices)
            return np.asarray((sizes[:, ::-1] == table.image_wh).all(1) & (sizes[:, 0] > 0))

        width, height = table.image_wh.T
        is_oblong = has_boxes & (width != height)
        if not is_oblong.any():
            return table
        fits_declared, fits_swapped = (
            _contains_boxes(table, width, height),
            _contains_boxes(table, height, width),
        )
        groups = map(np.flatnonzero, (is_oblong, is_oblong & fits_swapped & ~fits_declared))
        sample = np.concatenate([group[:: len(group) // _SAMPLE_SIZE + 1] for group in groups])
        if not find_swapped(sample.tolist()).any():
            return table

        is_swapped = find_swapped(np.flatnonzero(is_oblong).tolist())
        needs_swap = is_swapped & fits_swapped & ~fits_declared
        needs_declared = is_swapped & fits_declared & ~fits_swapped
        # A tool that ignores EXIF rotation labels the unrotated image, so its size is correct.
        is_wrong = (
            needs_swap if needs_declared.sum() > needs_swap.sum() else is_swapped & ~needs_declared
        )
        log.add_images("swapped_size", table, is_wrong)
        log.add_images("turned_image", table, is_swapped & ~is_wrong)
        sizes = np.where(is_wrong[:, None], table.image_wh[:, ::-1], table.image_wh)
        return replace(table, image_wh=sizes)

    def _read_sizes(self, table: AnnotationTable, indices: Sequence[int]) -> NDArray[np.float64]:
        """Return (M, 2) sizes in pixels: 0 except at `indices` whose candidate images agree."""
        sizes, container = np.zeros_like(table.image_wh), self._container
        if self._image_paths:
            from boxwright.annotations.validation.image_header import read_header_size

            candidates = self._find_images(table, indices)
            paths = sorted(
                set[str]().union(*candidates.values()), key=container.entries.__getitem__
            )
            by_path = {
                path: read_header_size(partial(container.read_prefix, path)) for path in paths
            }
            for index, paths in candidates.items():
                if len(distinct_sizes := {by_path[path] for path in paths}) == 1:
                    sizes[index] = distinct_sizes.pop() or 0
        return sizes

    def _find_images(self, table: AnnotationTable, indices: Sequence[int]) -> dict[int, list[str]]:
        """Match images by name and, among equal names, by the longest common directory suffix."""
        matches, unmatched, mirrored_directories = {}, [], set()
        for index in indices:
            path, name = table.files[index], normalize_slashes(table.image_names[index])
            directory = self._split_directory(f"{get_directory(path)}/{get_directory(name)}")
            key = get_image_key(name or path)
            if paths := self._index.by_parts.get((*directory, key)):
                matches[index] = paths
                mirrored_directories.add(directory)
            else:
                unmatched.append((index, directory, key))
        for index, directory, key in unmatched:
            # If images/ mirrors labels/, a trainer looks nowhere else.
            if not (table.fractional[index] and directory in mirrored_directories):
                hint = get_image_key(normalize_slashes(table.filename_hints[index].strip()))
                find_paths = self._index.find_longest_match
                matches[index] = find_paths((*directory, key)) or find_paths((*directory, hint))
        return {i: paths for i, paths in matches.items() if len(paths) <= _MAX_CANDIDATE_IMAGES}

    @cached_property
    def _index(self) -> PathSuffixIndex:
        return PathSuffixIndex(
            self._image_paths,
            lambda path: (*self._split_directory(get_directory(path)), get_image_key(path)),
        )


def _split_directory(directory: str) -> PathParts:
    """Return the last components of `directory` that an image and its annotation file share."""
    parts = directory.lower().split("/")[-MAX_SUFFIX_PARTS:]
    return tuple(part for part in parts if part and part not in ROLE_DIRECTORIES)


def _contains_boxes(table: AnnotationTable, width: FloatArray, height: FloatArray) -> BoolMask:
    """Return whether each image's boxes all end within the (M,) `width` and `height`."""
    _, _, right, bottom = table.xyxy.T - _EDGE_TOLERANCE
    mask = np.ones(len(table.files), bool)
    mask[table.image[(right > width[table.image]) | (bottom > height[table.image])]] = False
    return mask
