"""Files on disk. Paths start with the name of their common directory, as in a zip of it."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import count_common_parts, get_suffix, normalize_path
from boxwright.errors import InputError
from boxwright.io.files import Content
from boxwright.limits import Limits
from boxwright.text import normalize_file_name

_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_READ_BYTES = 1 << 15


class ScanRoot(NamedTuple):
    """A file, or a directory's files with one of `suffixes` (all files if it is `None`)."""

    path: Path
    suffixes: Collection[str] | None = None
    recursive: bool = True


class DirectoryContainer(Container):
    def __init__(self, roots: Sequence[ScanRoot], limits: Limits) -> None:
        self.limits = limits
        self._total_bytes = self._directory_count = 0
        self._broken_names: list[str] = []
        locations: dict[str, str] = {}
        root_parts = [Path(os.path.abspath(root.path)).parts for root in roots]
        start = max(count_common_parts(*root_parts) - 1, 0)
        for root, parts in zip(roots, root_parts, strict=True):
            name = "/".join(part.lstrip(".") for part in parts[start:])
            files = self._scan_files(root, name) if root.path.is_dir() else {name: str(root.path)}
            if root.suffixes:
                files = {name: files[name] for name in files if get_suffix(name) in root.suffixes}
            locations |= files
            limits.check_limit("max_entries", len(locations), "Files in the directory")
        self._locations = list(locations.values())
        self._sizes = [0] * len(locations)  # a file that is read again counts once
        is_ascii = "".join(locations).isascii()
        super().__init__(
            list(locations if is_ascii else map(normalize_file_name, locations)), limits
        )
        broken_links = map(normalize_path, map(normalize_file_name, self._broken_names))
        self.broken_links = sorted(set(filter(None, broken_links)))

    def _scan_files(self, root: ScanRoot, name: str) -> dict[str, str]:
        """Map names to file system paths. A linked directory is listed under each of its names."""
        files: dict[str, str] = {}
        pending: list[tuple[str, str, tuple[str, ...]]] = [(str(root.path), f"{name}/", ())]
        while pending:
            location, prefix, ancestors = pending.pop()
            real_path = os.path.join(os.path.realpath(location), "")
            if any(ancestor.startswith(real_path) for ancestor in ancestors):  # a link cycle
                continue
            try:
                for entry in os.scandir(location):
                    if entry.is_symlink() and not os.path.exists(entry):
                        self._broken_names.append(prefix + entry.name)
                    elif entry.is_file():
                        files[prefix + entry.name] = entry.path
                    elif root.recursive and entry.is_dir() and entry.name[0] != ".":
                        child_prefix = f"{prefix}{entry.name}/"
                        pending.append((entry.path, child_prefix, (*ancestors, real_path)))
            except OSError as error:
                raise InputError(
                    "unreadable_file", f"Cannot read {location}: {error.strerror}."
                ) from None
            self._directory_count += 1
            entry_count = max(len(files), self._directory_count)
            self.limits.check_limit("max_entries", entry_count, "Files in the directory")
        return files

    def read_files(self, paths: Sequence[str]) -> Iterator[Content | None]:
        limits, sizes = self.limits, self._sizes
        max_total_bytes = limits.max_annotation_bytes
        first_read_bytes = min(_FIRST_READ_BYTES, limits.max_annotation_file_bytes)
        for index in map(self.entries.__getitem__, paths):
            try:
                # Three system calls for a small file, where `open` makes seven.
                descriptor = os.open(self._locations[index], _OPEN_FLAGS)
                try:
                    content = os.read(descriptor, first_read_bytes)
                    if len(content) == first_read_bytes:
                        size = os.fstat(descriptor).st_size
                        self.check_sizes(size, self._total_bytes - sizes[index] + size)
                        content = Path(self._locations[index]).read_bytes()
                finally:
                    os.close(descriptor)
            except OSError:
                yield None
                continue
            self._total_bytes += len(content) - sizes[index]
            sizes[index] = len(content)
            if self._total_bytes > max_total_bytes:
                self.check_sizes(0, self._total_bytes)
            yield content

    def read_prefix(self, path: str, length: int) -> bytes:
        try:
            with open(self._locations[self.entries[path]], "rb", buffering=0) as file:
                return file.read(length)
        except OSError:
            return b""
