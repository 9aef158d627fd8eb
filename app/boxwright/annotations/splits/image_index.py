"""Finding the annotated images that are under a directory or in an image list."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import (
    IMAGE_SUFFIXES,
    MAX_PATH_LENGTH,
    get_directory,
    get_image_key,
    get_stem,
    get_suffix,
    normalize_slashes,
)
from boxwright.annotations.discovery.suffix_index import PathSuffixIndex
from boxwright.errors import InputError
from boxwright.text import quote_value

_MAX_DEPTH = 32
# What can follow the image in a list: its boxes, its XML file, or an ImageSets flag.
_LINE_TRAILER = rf"(?i)(\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))}))\s.*|(?<=\S)\s+-?\d$"


class SplitImages(NamedTuple):
    indices: list[int]
    unmatched_lines: list[str]


class ImageList(NamedTuple):
    path: str
    base_directory: str  # of the dataset that the list belongs to


class ImageIndex:
    """`files`, `image_names` and `keys` have one item per image, like a table's columns."""

    def __init__(
        self, container: Container, files: list[str], image_names: list[str], keys: list[str]
    ) -> None:
        self._container, self._keys = container, keys
        self._files, self._image_names = files, image_names

    def __len__(self) -> int:
        return len(self._keys)

    @cached_property
    def directories(self) -> PathSuffixIndex:
        """The directories with annotations in or under them."""
        return PathSuffixIndex(self._descendants)

    def find_images_under(self, directories: Iterable[str]) -> list[int]:
        leaves = {leaf for path in directories for leaf in self._descendants.get(path, ())}
        # A trainer reads the directory named labels, and no other with the same file names.
        others = {leaf for leaf in leaves if "labels" not in leaf.lower().split("/")}
        if others and others != leaves:
            label_keys = set[str]().union(*map(self._get_keys, leaves - others))
            leaves -= {leaf for leaf in others if label_keys & self._get_keys(leaf)}
        return [index for leaf in leaves for index in self._indices[leaf]]

    def find_listed_images(self, lists: Sequence[ImageList], bases: set[str]) -> SplitImages:
        """`bases` has the base directories of all datasets, which may reuse image names."""
        find_owned = cache(partial(self._find_owned_directories, bases=bases))
        groups: dict[frozenset[str], dict[str, str]] = defaultdict(dict)
        for path, base in dict.fromkeys(lists):
            for directory, lines in self._read_list(path).items():
                matches = directory.strip("./") and self._leaves.resolve_path(directory, base)[1]
                # If the directory is absent or was renamed, only the image names are matched.
                groups[matches or find_owned(base)] |= lines
        split, keys, indices = SplitImages([], []), self._keys, self._indices
        for directories, lines in groups.items():
            candidates = (
                index for leaf in directories or indices for index in indices.get(leaf, ())
            )
            listed = [index for index in candidates if keys[index] in lines]
            listed_keys = {keys[index] for index in listed}
            split.indices.extend(listed)
            split.unmatched_lines.extend(lines[key] for key in lines if key not in listed_keys)
        return split

    def _read_list(self, path: str) -> dict[str, dict[str, str]]:
        """Return the lines of an image list, by directory and then by image key."""
        if (text := self._container.read_text(path)) is None:
            raise InputError("damaged_archive", f"The split list {quote_value(path)} is damaged.")
        lines: dict[str, dict[str, str]] = defaultdict(dict)
        for line in normalize_slashes(text).splitlines():
            if line := line.strip(' \t"'):
                key = get_image_key(line)
                # The line may have a trailer, or an image suffix that is not in IMAGE_SUFFIXES.
                if key not in self._key_set or ("/" in line and " " in line):
                    line = re.sub(_LINE_TRAILER, r"\1", line[:MAX_PATH_LENGTH], count=1)
                    key = (
                        get_stem(line).lower()
                        if get_suffix(line).isalpha()
                        else get_image_key(line)
                    )
                lines[line.rpartition("/")[0]][key] = line
        return lines

    def _find_owned_directories(self, base: str, bases: set[str]) -> frozenset[str]:
        """Find the directories whose nearest ancestor among `bases` is `base`."""
        return frozenset(
            leaf
            for leaf in self._descendants.get(base, ())
            if next(filter(bases.__contains__, reversed(_list_ancestors(leaf)))) == base
        )

    def _get_keys(self, directory: str) -> set[str]:
        return {self._keys[index] for index in self._indices[directory]}

    @cached_property
    def _key_set(self) -> set[str]:
        return set(self._keys)

    @cached_property
    def _indices(self) -> dict[str, list[int]]:
        """Image indices by leaf, which is a directory that directly contains annotations."""
        indices = defaultdict(list)
        for index, (path, name) in enumerate(zip(self._files, self._image_names, strict=True)):
            if name:
                path = f"{get_directory(path)}/{normalize_slashes(name)}".lstrip("/")
            indices[path.rpartition("/")[0]].append(index)
        return dict(indices)

    @cached_property
    def _descendants(self) -> dict[str, list[str]]:
        """The leaves at or under each directory."""
        descendants = defaultdict(list)
        for leaf in self._indices:
            for ancestor in _list_ancestors(leaf):
                descendants[ancestor].append(leaf)
        return dict(descendants)

    @cached_property
    def _leaves(self) -> PathSuffixIndex:
        return PathSuffixIndex(self._indices)


def _list_ancestors(directory: str) -> list[str]:
    """List the directories from the input's root down to `directory`, inclusive."""
    parts = directory.split("/", _MAX_DEPTH) if directory else []
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]
