"""A file's bytes as one sliceable buffer."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from boxwright.errors import InputError

# Up to this size, one read is faster than two reads per archive entry.
_MAX_PRELOAD_BYTES = 32 << 20


class FileBuffer:
    """Reads slices on demand. Unlike mmap, it raises no SIGBUS if the file is truncated."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size = file, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, key: slice) -> memoryview:
        start, end, _ = key.indices(self._size)
        length = max(end - start, 0)
        self._file.seek(start)
        content = self._file.read(length)
        if len(content) < length:
            raise InputError(
                "unreadable_file",
                f"{self._file.name} had {self._size:,} bytes and was truncated while being read.",
            )
        return memoryview(content)


Buffer = memoryview | FileBuffer
Content = bytes | bytearray | memoryview


@contextmanager
def open_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open `path` for binary reading, and convert any OSError to InputError."""
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError("unreadable_file", f"Cannot read {path}: {error.strerror}.") from None


def open_buffer(file: IO[bytes]) -> Buffer:
    """Buffer a file that other processes may modify. `file` must stay open during use."""
    size = os.fstat(file.fileno()).st_size
    return FileBuffer(file, size) if size > _MAX_PRELOAD_BYTES else memoryview(file.read())


def map_open_file(file: IO[bytes]) -> memoryview:
    """Memory-map `file`. Truncation raises SIGBUS, so never use this in a caller's process."""
    if os.fstat(file.fileno()).st_size == 0:  # an empty file or a pipe cannot be mapped
        return memoryview(file.read())
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def map_file(path: str | os.PathLike[str]) -> memoryview:
    with open_file(path) as file:
        return map_open_file(file)
