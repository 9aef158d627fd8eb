"""A zip archive in one buffer (PKWARE APPNOTE 6.3).

`zipfile` builds an object per entry before a limit can apply, does not bound an entry by its
declared size, and is about three times slower on many small files.
"""

import stat
import struct
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from boxwright.errors import InputError, UnsupportedError
from boxwright.io.files import Buffer, Content
from boxwright.limits import Limits
from boxwright.text import ESCAPE_INVALID, quote_value

_STORED, _DEFLATED, _BZIP2, _LZMA, _ZSTD = _METHODS = 0, 8, 12, 14, 93
_ZIP64_SENTINEL = 0xFFFFFFFF
_MAX_DEFLATE_RATIO = 1032
_ZIP64_TAG, _UNICODE_PATH_TAG = 0x0001, 0x7075
_END_SIGNATURE = b"PK\x05\x06"
_MAX_TRAILER_BYTES = 22 + 0xFFFF + 20  # end record, archive comment and Zip64 locator
_FILE_TYPE_BITS = 0o170000
_LOCAL_HEADER_BYTES, _ENTRY_BYTES = 30, 46
_ENTRY_DTYPE = np.dtype(
    {
        "names": ["signature", "flags", "method", "crc", "compressed", "size", "mode", "offset"],
        "formats": ["<u4", "<u2", "<u2", "<u4", "<u4", "<u4", "<u2", "<u4"],
        "offsets": [0, 8, 10, 16, 20, 24, 40, 42],
        "itemsize": _ENTRY_BYTES,
    }
)
_unpack_entry_lengths = struct.Struct("<28xHHH12x").unpack_from  # name, extra field, comment
_unpack_local_lengths = struct.Struct("<26xHH").unpack  # name, extra field


def is_zip(data: Buffer) -> bool:
    return bytes(data[:4]) in (b"PK\x03\x04", _END_SIGNATURE, b"PK\x07\x08")


def has_zip_trailer(data: Buffer) -> bool:
    return _END_SIGNATURE in bytes(data[-_MAX_TRAILER_BYTES:])


class Zip:
    """A zip's entries by index.

    Attributes:
        names: The name of each entry.
        sizes: The declared size of each entry, in bytes. No read returns more.
        link_indices: The entries that are symbolic links, whose content is the target path.
    """

    def __init__(self, data: Buffer, limits: Limits) -> None:
        self._data = data
        try:
            self._read_directory(_find_directory(data), limits)
        except InputError:
            raise
        except struct.error, ValueError, OverflowError:
            raise InputError(
                "damaged_archive",
                f"The zip of {len(data):,} bytes has no valid central directory: it is truncated, "
                "corrupt, or one part of a split zip. Zip it again as one file.",
            ) from None

    def _read_directory(self, directory: bytes, limits: Limits) -> None:
        starts, names = [], []
        position, end = 0, len(directory)
        for _ in range(limits.max_entries + 1):
            if position >= end:
                break
            name_length, extra_length, comment_length = _unpack_entry_lengths(directory, position)
            starts.append(position)
            position += _ENTRY_BYTES
            names.append(directory[position : position + name_length])
            position += name_length + extra_length + comment_length
        limits.check_limit("max_entries", len(starts), "Entries in the zip")

        # A stride of one byte puts a record at every offset, so `starts` indexes the entries.
        records = np.ndarray(max(end - _ENTRY_BYTES + 1, 0), _ENTRY_DTYPE, directory, strides=1)
        entries = records[starts]
        if position != end or (entries["signature"] != 0x02014B50).any():
            raise ValueError
        # macOS writes UTF-8 names without setting the UTF-8 flag, so the flag is ignored.
        self.names = [name.decode("utf-8", ESCAPE_INVALID) for name in names]
        if not b"".join(names).isascii():
            for index, start in enumerate(starts):
                field = _find_extra_field(directory, start, _UNICODE_PATH_TAG)
                # A CRC mismatch means that the entry was renamed after the field was written.
                if field[:5] == struct.pack("<BI", 1, zlib.crc32(names[index])) and field[5:]:
                    self.names[index] = field[5:].decode("utf-8", ESCAPE_INVALID)
        is_link = entries["mode"] & _FILE_TYPE_BITS == stat.S_IFLNK
        self.link_indices: list[int] = np.flatnonzero(is_link).tolist()
        extents = np.array([entries[key] for key in ("size", "compressed", "offset")], np.int64)
        for index in np.flatnonzero((extents == _ZIP64_SENTINEL).any(0)).tolist():
            rows = np.flatnonzero(extents[:, index] == _ZIP64_SENTINEL)
            field = _find_extra_field(directory, starts[index], _ZIP64_TAG)
            extents[rows, index] = struct.unpack_from(f"<{len(rows)}q", field)
        if (extents < 0).any() or (extents[2] > len(self._data) - _LOCAL_HEADER_BYTES).any():
            raise ValueError
        if extents[1].sum(dtype=np.float64) > len(self._data):  # overlapping entries: a zip bomb
            raise ValueError
        self.sizes: list[int] = extents[0].tolist()
        self._entries, self._extents = entries, extents

    def read_entries(self, indices: Sequence[int]) -> Iterator[Content | None]:
        """Yield each entry's bytes, or `None` on a size or CRC mismatch. Stored ones are views."""
        import deflate

        for size, compressed_size, offset, method, crc in self._iter_records(indices):
            content: Content = self._slice_data(offset, compressed_size)
            try:
                if method == _DEFLATED and 0 < size <= len(content) * _MAX_DEFLATE_RATIO:
                    content = deflate.deflate_decompress(content, size)
                elif method != _STORED:
                    content = _decompress_prefix(content, method, size + 1)
            except deflate.DeflateError:
                yield None
            else:
                yield content if len(content) == size and deflate.crc32(content) == crc else None

    def read_prefix(self, index: int, length: int) -> bytes:
        """Read up to `length` leading bytes of an entry, without a CRC check."""
        ((size, compressed_size, offset, method, _),) = self._iter_records([index])
        length = min(length, size)
        if method == _STORED or length == 0:
            return bytes(self._slice_data(offset, min(compressed_size, length)))
        block_size = {_BZIP2: 1 << 20, _ZSTD: 1 << 18}.get(method, 1024)  # decompressed whole
        input_size = min(compressed_size, 2 * length + block_size)
        return _decompress_prefix(self._slice_data(offset, input_size), method, length)

    def _slice_data(self, offset: int, length: int) -> memoryview:
        """Return `length` bytes of the entry whose local header is at `offset`."""
        start = offset + _LOCAL_HEADER_BYTES
        name_length, extra_length = _unpack_local_lengths(self._data[offset:start])
        start += name_length + extra_length
        return self._data[start : start + length]

    def _iter_records(self, indices: Sequence[int]) -> Iterator[tuple[int, ...]]:
        """Yield each entry's size, compressed size, local header offset, method and CRC."""
        rows = np.array(indices, np.intp)
        flags, methods, crcs = (self._entries[key][rows] for key in ("flags", "method", "crc"))
        if (flags & 1).any():
            raise UnsupportedError(
                "encrypted_archive",
                f"The zip entry {quote_value(self.names[rows[(flags & 1).argmax()]])} is "
                "encrypted. Zip it again without a password.",
            )
        if unsupported := set(methods.tolist()).difference(_METHODS):
            raise UnsupportedError(
                "unsupported_archive",
                f"The zip uses compression method {min(unsupported)}. Zip it again with Deflate.",
            )
        return zip(*self._extents[:, rows].tolist(), methods.tolist(), crcs.tolist(), strict=True)


def _find_directory(data: Buffer) -> bytes:
    trailer = bytes(data[-_MAX_TRAILER_BYTES:])
    offset = trailer[:-18].rindex(_END_SIGNATURE)
    disk, length, start = struct.unpack_from("<4xH6xII", trailer, offset)
    end = len(data) - len(trailer) + offset
    if offset >= 20 and trailer[offset - 20 : offset - 16] == b"PK\x06\x07":  # Zip64 locator
        (end,) = struct.unpack_from("<Q", trailer, offset - 12)
        disk, length, start = struct.unpack("<16xI20xQQ", data[end : end + 56])
    if disk or start + length > end:
        raise ValueError
    return bytes(data[start : start + length])


def _find_extra_field(directory: bytes, entry_start: int, expected_tag: int) -> bytes:
    name_length, extra_length, _ = _unpack_entry_lengths(directory, entry_start)
    position = entry_start + _ENTRY_BYTES + name_length
    end = position + extra_length
    while position + 4 <= end:
        tag, length = struct.unpack_from("<HH", directory, position)
        position += 4 + length
        if tag == expected_tag:
            return directory[position - length : min(position, end)]
    return b""


def _decompress_prefix(compressed: Content, method: int, length: int) -> bytes:
    """Return up to `length` bytes, or none if the stream is corrupt."""
    import bz2
    import lzma
    from compression import zstd

    try:
        if method == _DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, length)
        if method == _BZIP2:
            return bz2.BZ2Decompressor().decompress(compressed, length)
        if method == _ZSTD:
            return zstd.ZstdDecompressor().decompress(compressed, length)
        # A .lzma header is the five property bytes and an eight-byte length, here "unknown".
        stream = b"".join([compressed[4:9], b"\xff" * 8, compressed[9:]])
        return lzma.LZMADecompressor(lzma.FORMAT_ALONE, 1 << 28).decompress(stream, length)
    except zlib.error, OSError, lzma.LZMAError, zstd.ZstdError:
        return b""
