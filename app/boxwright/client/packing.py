"""Packing the files of a local directory that a server needs into a zip."""

import stat
import struct
import zipfile
import zlib
from functools import partial
from typing import IO

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import IMAGE_SUFFIXES, TEXT_SUFFIXES
from boxwright.annotations.discovery.classification import find_unknown_files
from boxwright.annotations.validation.image_header import read_header_size
from boxwright.errors import InputError

_MIN_DEFLATE_BYTES = 4096


def pack_directory(directory: Container, file: IO[bytes], *, with_image_sizes: bool) -> None:
    """Write a zip to `file`. Each image is replaced by a PNG header with its displayed size."""
    with zipfile.ZipFile(file, "w") as archive:
        paths = directory.list_files(*sorted(TEXT_SUFFIXES))
        for path, content in zip(paths, directory.read_files(paths), strict=True):
            if content is None:
                raise InputError("unreadable_file", f"Cannot read {path}.")
            is_large = len(content) > _MIN_DEFLATE_BYTES
            method = zipfile.ZIP_DEFLATED if is_large else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(path), content, method, 1)
        for path in directory.list_files(*sorted(IMAGE_SUFFIXES)) if with_image_sizes else ():
            size = read_header_size(partial(directory.read_prefix, path))
            archive.writestr(zipfile.ZipInfo(path), _encode_png_header(*size) if size else b"")
        # Empty entries make the server return the same warnings as a local call.
        for path in find_unknown_files(directory):
            archive.writestr(zipfile.ZipInfo(path), b"")
        for path in directory.broken_links:
            link = zipfile.ZipInfo(path)
            link.external_attr = stat.S_IFLNK << 16
            archive.writestr(link, b"/")


def _encode_png_header(width: int, height: int) -> bytes:
    chunk = b"IHDR" + struct.pack(">IIBB3x", width, height, 8, 2)
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I17sI4x4s", 13, chunk, zlib.crc32(chunk), b"IDAT")
