"""A tar of annotations. One pass stores the text files and records the offsets of the others."""

import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from compression import zstd
from importlib import import_module
from typing import IO, cast

from boxwright.annotations.containers.base import Container, resolve_link
from boxwright.annotations.containers.paths import TEXT_SUFFIXES, get_suffix, normalize_path
from boxwright.errors import BoxwrightError, InputError
from boxwright.io.files import Buffer, Content
from boxwright.limits import MIB, Limits
from boxwright.text import ESCAPE_INVALID

_MAX_PADDING_BYTES = 16 * MIB
# Further text is read in a second pass, so a decompression bomb fails before it fills memory.
_MAX_FIRST_PASS_BYTES = 128 * MIB
_TYPES_WITHOUT_CONTENT = (tarfile.DIRTYPE, b"D", b"V")  # GNU's dumped directory and volume label


class _BufferReader(io.RawIOBase):
    """A file object over a buffer, which `BytesIO` would copy."""

    def __init__(self, data: Buffer) -> None:
        self._data, self._position = data, 0

    def read(self, size: int = -1) -> bytes:
        chunk = bytes(self._data[self._position : None if size < 0 else self._position + size])
        self._position += len(chunk)
        return chunk

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position


class _HeaderReader:
    """Limits the reads of `tarfile`, which trusts the sizes in extended headers."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.tell = stream, stream.tell
        self.remaining_bytes, self.last_block = MIB, b""

    def read(self, size: int) -> bytes:
        self.remaining_bytes -= size
        if size < 0 or self.remaining_bytes < 0:
            raise tarfile.ReadError
        self.last_block = self._stream.read(size)
        return self.last_block

    def seek(self, offset: int) -> int:
        if offset < self.tell() - 1:  # a negative member size would cause an infinite loop
            raise tarfile.ReadError
        return self._stream.seek(offset)


class TarContainer(Container):
    def __init__(self, data: Buffer, compression: str | None, limits: Limits) -> None:
        self.limits = limits
        reader = _BufferReader(data)
        stream = import_module(f"compression.{compression}").open(reader) if compression else reader
        self._stream = cast(IO[bytes], stream)
        self._extents: list[tuple[int, int]] = []  # offset and size
        self._texts: dict[int, bytes] = {}
        self._last_prefix = (-1, b"")
        try:
            names, links = self._scan_members(len(data))
            super().__init__(names, limits)
            self.add_links(links)
            self.check_text_sizes([size for _, size in self._extents])
            # The second pass also reads members that have a text suffix only through a link.
            text_indices = {self.entries[path] for path in self.list_files(*TEXT_SUFFIXES)}
            for index in sorted(text_indices - self._texts.keys()):
                offset, size = self._extents[index]
                self._stream.seek(offset)
                self._texts[index] = self._stream.read(size)
        except BoxwrightError:
            raise
        except (tarfile.TarError, OSError, EOFError, zlib.error, ValueError, LookupError,
                RecursionError, OverflowError, lzma.LZMAError, zstd.ZstdError):  # fmt: skip
            raise InputError(
                "damaged_archive",
                f"The input of {len(data):,} bytes is not a complete tar: it is truncated, "
                "corrupt, or a single compressed file. Pack it again as a zip or a tar.gz.",
            ) from None

    def _scan_members(self, input_bytes: int) -> tuple[list[str], dict[str, str]]:
        """Return the regular files' names, and the target of each link."""
        headers = _HeaderReader(self._stream)
        archive = tarfile.TarFile(
            fileobj=cast(IO[bytes], headers), encoding="utf-8", errors=ESCAPE_INVALID
        )
        names: list[str] = []
        links: dict[str, str] = {}
        text_bytes = 0
        for member_count, member in enumerate(iter(archive.next, None), 1):
            archive.members.clear()  # type: ignore[attr-defined]
            archive.pax_headers = {}  # global headers would accumulate
            headers.remaining_bytes = MIB
            self.limits.check_limit("max_entries", member_count, "Entries in the tar")
            self.check_sizes(0, archive.offset - input_bytes)  # skipped members decompress too
            if member.isfile() and not member.issparse() and member.size >= 0:
                if get_suffix(normalize_path(member.name) or "") in TEXT_SUFFIXES:
                    text_bytes += member.size
                    self.check_sizes(member.size, text_bytes)
                    if text_bytes <= _MAX_FIRST_PASS_BYTES:
                        self._texts[len(names)] = self._stream.read(member.size)
                names.append(member.name)
                self._extents.append((member.offset_data, member.size))
            elif member.issym():
                links[member.name] = resolve_link(member.name, member.linkname)
            elif member.islnk():
                links[member.name] = normalize_path(member.linkname) or "/"
            elif member.type not in _TYPES_WITHOUT_CONTENT:
                links[member.name] = "/"  # a sparse file or a device is reported as a broken link
        # `tarfile` treats truncation or a bad header as the end, and the stream's CRC comes last.
        padding = self._stream.read(_MAX_PADDING_BYTES + 1)
        is_complete = headers.last_block == bytes(tarfile.BLOCKSIZE) and not padding.strip(b"\0")
        if not is_complete or len(padding) > _MAX_PADDING_BYTES:
            raise tarfile.ReadError
        return names, links

    def read_files(self, paths: Sequence[str]) -> Iterator[Content | None]:
        return (self._texts[self.entries[path]] for path in paths)

    def read_prefix(self, path: str, length: int) -> bytes:
        offset, size = self._extents[self.entries[path]]
        # A backward seek restarts decompression, so a longer prefix extends the previous one.
        prefix = self._last_prefix[1] if self._last_prefix[0] == offset else b""
        self._stream.seek(offset + len(prefix))
        prefix += self._stream.read(max(min(length, size) - len(prefix), 0))
        self._last_prefix = (offset, prefix)
        return prefix[:length]
