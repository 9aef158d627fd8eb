"""Paths inside a container, which use forward slashes, and file types by suffix."""

import re
from collections.abc import Iterable, Sequence

from boxwright.annotations.formats import FORMATS

MAX_PATH_LENGTH = 4096  # PATH_MAX on Linux
ANNOTATION_SUFFIXES = tuple(dict.fromkeys(suffix for spec in FORMATS for suffix in spec.suffixes))
CONFIG_SUFFIXES = ("yaml", "yml", "data")
CLASS_LIST_SUFFIXES = ("names", "labels")
# Files that may be read whole. The byte limits apply to these.
TEXT_SUFFIXES = frozenset((*ANNOTATION_SUFFIXES, *CONFIG_SUFFIXES, *CLASS_LIST_SUFFIXES, "list"))
IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jfif", "mpo", "png", "bmp", "webp", "tif", "tiff", "dng", "gif", "avif"}
    | {"ppm", "pgm", "jp2", "heic", "heif"}
)
# Notes, code, weights, caches and videos, which never contain boxes.
IGNORED_SUFFIXES = frozenset(
    {"md", "rst", "pdf", "html", "svg", "log", "py", "pyc", "ipynb", "sh", "bat", "toml", "cfg"}
    | {"ini", "pbtxt", "pt", "pth", "weights", "onnx", "h5", "cache", "shapes", "db"}
    | {"mp4", "avi", "mov", "mkv"}
)
# The path components that differ between an image and its annotation file.
ROLE_DIRECTORIES = frozenset(
    {"images", "image", "img", "imgs", "jpegimages", "image_2", "labels", "annotations", "label_2"}
)
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | TEXT_SUFFIXES


def normalize_slashes(path: str) -> str:
    if "\\" not in path:
        return path
    # In Shift-JIS and GBK, a backslash after an escaped lead byte is part of a character.
    return re.sub(r"(?<=%[89A-F][0-9A-F])\\", "%5C", path).replace("\\", "/")


def normalize_path(name: str) -> str | None:
    """Return a relative path, or `None` for a directory or a hidden file."""
    path = "/" + normalize_slashes(name)
    if "/." in path or "//" in path:
        *parents, basename = path.split("/")
        path = "/".join(["", *(parent for parent in parents if parent.strip(".")), basename])
    return None if "/." in path or "/__MACOSX/" in path or path[-1] == "/" else path[1:]


def normalize_paths(names: Sequence[str]) -> list[str | None]:
    """Apply `normalize_path`, which only filters directories if no name has a special sequence."""
    joined = "/" + "\0/".join(names)
    if any(sequence in joined for sequence in ("\\", "/.", "//", "__MACOSX")):
        return list(map(normalize_path, names))
    return [name if name[-1:] != "/" else None for name in names]


def list_directories(paths: Iterable[str]) -> list[str]:
    return [path.rpartition("/")[0] for path in paths]


def get_suffix(path: str) -> str:
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def get_directory(path: str) -> str:
    return path.rpartition("/")[0]


def get_basename(path: str) -> str:
    return path.rpartition("/")[2]


def get_stem(path: str) -> str:
    name = get_basename(path)
    return name.rpartition(".")[0] or name


def get_image_key(path: str) -> str:
    """Return the lowercase stem that an image, its annotation file and its list entry share."""
    name = path.rpartition("/")[2].lower()
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix in _KNOWN_SUFFIXES else name


def count_common_parts(*paths: Sequence[str]) -> int:
    """Count the leading components that all `paths` share."""
    columns = enumerate(zip(*paths, strict=False))
    return next((index for index, parts in columns if len(set(parts)) > 1), min(map(len, paths)))
