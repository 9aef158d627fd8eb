"""Reading an image's size from its header. Imported on use, because Pillow loads slowly."""

import io
import logging
import warnings
from collections.abc import Callable
from contextlib import suppress

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

# A JPEG's size follows its thumbnails, and TIFF and WebP can store metadata at the end.
_PREFIX_LENGTHS = (1 << 11, 1 << 16, 1 << 20, 1 << 26)
_ORIENTATION_TAG = 0x0112
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
# `Image.open` would reject aerial images as too large, although no pixel is decoded here.
_READERS: dict[bytes, Callable[[io.BytesIO], Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"GI": GifImagePlugin.GifImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
    b"II": TiffImagePlugin.TiffImageFile,
    b"MM": TiffImagePlugin.TiffImageFile,
    b"P5": PpmImagePlugin.PpmImageFile,
    b"P6": PpmImagePlugin.PpmImageFile,
    b"jP  ": Jpeg2KImagePlugin.Jpeg2KImageFile,
    b"ftyp": AvifImagePlugin.AvifImageFile,
}

# Without a handler, Pillow's log messages about a corrupt image go to standard error.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_header_size(read_prefix: Callable[[int], bytes]) -> tuple[int, int] | None:
    """Return (width, height) in pixels after EXIF rotation, or `None` if it is unreadable."""
    for length in _PREFIX_LENGTHS:
        prefix = read_prefix(length)
        reader = _READERS.get(prefix[:2]) or _READERS.get(prefix[4:8])
        if reader is None:
            break
        try:
            # If the prefix is not the whole file, a warning means that tags are missing.
            with warnings.catch_warnings(action="error" if len(prefix) == length else "ignore"):
                image = reader(io.BytesIO(prefix))
            return (image.height, image.width) if _is_transposed(image) else image.size
        except Exception:  # Pillow's plugins raise many exception types on invalid bytes
            if len(prefix) < length:
                break
    return None


def _is_transposed(image: Image.Image) -> bool:
    """Trainers treat an image with an invalid EXIF block as unrotated."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if block := image.info.get("exif"):  # absent for TIFF, whose size is already rotated
            (exif := Image.Exif()).load(block)
            return exif.get(_ORIENTATION_TAG) in _TRANSPOSING_ORIENTATIONS
    return False
