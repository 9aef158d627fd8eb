"""The base class of containers."""

import posixpath
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from boxwright.annotations.containers.paths import (
    MAX_PATH_LENGTH,
    TEXT_SUFFIXES,
    get_suffix,
    normalize_path,
    normalize_paths,
)
from boxwright.errors import InputError
from boxwright.io.files import Content
from boxwright.limits import Limits
from boxwright.text import decode_text

_MAX_LINK_DEPTH = 4


class Container(ABC):
    """The visible files of an input. `entries` maps normalized paths to indices in `names`."""

    def __init__(self, names: Sequence[str], limits: Limits) -> None:
        if (length := max(map(len, names), default=0)) > MAX_PATH_LENGTH:
            raise InputError(
                "damaged_archive",
                f"A path has {length:,} characters; expected at most {MAX_PATH_LENGTH:,}.",
            )
        self.limits = limits
        self.entries: dict[str, int] = {}
        self.overwritten_paths: list[str] = []
        self.broken_links: list[str] = []
        for index, path in enumerate(normalize_paths(names)):
            if path:
                if path in self.entries:  # the last entry wins, as in extraction
                    self.overwritten_paths.append(path)
                self.entries[path] = index

    @cached_property
    def by_suffix(self) -> dict[str, list[str]]:
        """Sorted paths by lowercase suffix."""
        by_ending = defaultdict(list)
        groups: dict[str, list[str]] = defaultdict(list)
        for path in self.entries:
            by_ending[path[path.rfind(".") :]].append(path)
        for ending, paths in by_ending.items():
            groups[get_suffix(ending)] += paths
        return {suffix: sorted(paths) for suffix, paths in groups.items()}

    def list_files(self, *suffixes: str) -> list[str]:
        return list(chain.from_iterable(self.by_suffix.get(suffix, ()) for suffix in suffixes))

    def read_text(self, path: str) -> str | None:
        (content,) = self.read_files([path])
        return None if content is None else decode_text(bytes(content))

    def check_sizes(self, file_bytes: int, total_bytes: int) -> None:
        check_limit = self.limits.check_limit
        check_limit("max_annotation_bytes", total_bytes, "Bytes of annotations, decompressed")
        check_limit("max_annotation_file_bytes", file_bytes, "Bytes in one annotation file")

    def check_text_sizes(self, entry_sizes: Sequence[int]) -> None:
        """Apply the limits to the text files. A file counts again for each link to it."""
        sizes = [entry_sizes[self.entries[path]] for path in self.list_files(*TEXT_SUFFIXES)]
        self.check_sizes(max(sizes, default=0), sum(sizes))

    def add_links(self, targets_by_name: dict[str, str]) -> None:
        """Resolve an archive's links within `entries`. The file system is never accessed."""
        entries, targets = self.entries, {}
        for name, target in targets_by_name.items():
            link, target = normalize_path(name[:MAX_PATH_LENGTH]), posixpath.normpath(target)
            if link and target != "." and not link.startswith(f"{target}/"):  # not a cycle
                targets[link] = target
        broken_links = set(targets)
        for _ in range(_MAX_LINK_DEPTH if targets else 0):
            paths = sorted(entries)
            for link, target in targets.items():
                # "0" follows "/" in ASCII, so the slice is the content of the directory `target`.
                files = paths[bisect_left(paths, f"{target}/") : bisect_left(paths, f"{target}0")]
                for path in [target] if target in entries else files:
                    entries[link + path[len(target) :]] = entries[path]
                    broken_links.discard(link)
                self.limits.check_limit("max_entries", len(entries), "Files, with links resolved")
            if len(entries) == len(paths):
                break
        self.broken_links = sorted(broken_links)

    @abstractmethod
    def read_files(self, paths: Sequence[str]) -> Iterator[Content | None]:
        """Yield the bytes of each text file, or `None` if it is unreadable."""

    def read_prefix(self, path: str, length: int) -> bytes:
        """Read up to `length` leading bytes of an image. Fastest in the order of `entries`."""
        return b""


def resolve_link(name: str, target: str) -> str:
    """Return the `target` of the symbolic link `name`, relative to the archive's root."""
    return posixpath.join(posixpath.dirname(name.lstrip("/")), target[:MAX_PATH_LENGTH])
