"""Access to the files of a zip, a tar, a directory or a single upload. Each is imported on use."""

from boxwright.annotations.containers.base import Container
from boxwright.errors import InputError, UnsupportedError
from boxwright.io.files import Buffer
from boxwright.limits import Limits

_REPACK_ADVICE = "Unpack it, and send the annotations as a zip or a tar.gz."
_IMAGE_ADVICE = "Send the annotation files that the labelling tool exported, in a zip."
# The standard library's module for each compression of a tar, by signature.
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd starts with a skippable frame
    b"\xfd7zXZ\x00": "lzma",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_UNSUPPORTED_SIGNATURES = {
    b"Rar!\x1a\x07": f"a RAR archive. {_REPACK_ADVICE}",
    b"7z\xbc\xaf\x27\x1c": f"a 7z archive. {_REPACK_ADVICE}",
    b"\xff\xd8\xff": f"a JPEG image. {_IMAGE_ADVICE}",
    b"\x89PNG": f"a PNG image. {_IMAGE_ADVICE}",
}


def open_bytes(data: Buffer, name: str, limits: Limits) -> Container:
    """Select the container by the content of `data`. `name` only labels a single file."""
    from boxwright.io.zip import has_zip_trailer, is_zip

    if not data:
        raise InputError(
            "empty_input",
            f"{name or 'The input'} is empty (0 bytes); expected an archive or an annotation file.",
        )
    if is_zip(data):
        from boxwright.annotations.containers.zip_archive import ZipContainer

        return ZipContainer(data, limits)
    header = bytes(data[:512])
    compression = next(
        (_COMPRESSIONS[key] for key in _COMPRESSIONS if header.startswith(key)), None
    )
    if compression or _is_tar_header(header):
        from boxwright.annotations.containers.tar_archive import TarContainer

        return TarContainer(data, compression, limits)
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if header.startswith(signature):
            raise UnsupportedError("unsupported_archive", f"The input is {description}")
    if has_zip_trailer(data):
        raise UnsupportedError(
            "unsupported_archive",
            f"The input is a self-extracting zip or the last part of a split zip. {_REPACK_ADVICE}",
        )
    from boxwright.annotations.containers.single_file import SingleFileContainer

    return SingleFileContainer(data, name, limits)


def _is_tar_header(header: bytes) -> bool:
    """A v7 header and a GNU volume label have no `ustar` magic, so the checksum identifies them."""
    checksum = sum(header[:148] + b" " * 8 + header[156:])
    return (
        header[257:262] == b"ustar"
        or header[148:156].strip(b" \0").lstrip(b"0") == b"%o" % checksum
    )
