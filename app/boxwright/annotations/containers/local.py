"""Locating a dataset's files on disk from a local user's path. Uploads never use this module."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.directory import DirectoryContainer, ScanRoot
from boxwright.annotations.containers.paths import (
    CONFIG_SUFFIXES,
    IMAGE_SUFFIXES,
    ROLE_DIRECTORIES,
    get_directory,
    get_suffix,
    normalize_slashes,
)
from boxwright.annotations.discovery.dataset_configs import (
    MAX_CONFIG_LENGTH,
    DatasetConfig,
    parse_dataset_config,
)
from boxwright.annotations.formats.parsing import ParseError
from boxwright.annotations.splits.names import SPLIT_WORD
from boxwright.errors import InputError
from boxwright.io.files import open_file
from boxwright.limits import Limits
from boxwright.text import decode_text, truncate_text

_IMAGE_DIRECTORIES = ("images", "JPEGImages")
_LABEL_SUFFIXES = frozenset({"txt"})


def open_local(path: str | os.PathLike[str], limits: Limits) -> Container | None:
    """Open a directory, or the files that a dataset config names. Return `None` for other files."""
    if os.path.isdir(path):
        siblings = (_replace_part(Path(path), ("labels",), name) for name in _IMAGE_DIRECTORIES)
        image_roots = [ScanRoot(directory, IMAGE_SUFFIXES) for directory in siblings if directory]
        return DirectoryContainer([ScanRoot(Path(path)), *image_roots], limits)
    if get_suffix(os.path.basename(path)) in CONFIG_SUFFIXES:
        config_path = Path(os.path.abspath(path))
        roots = _iter_config_roots(config_path, _read_config(path), limits)
        return DirectoryContainer([ScanRoot(config_path), *dict.fromkeys(roots)], limits)
    return None


def _read_config(path: str | os.PathLike[str]) -> DatasetConfig:
    with open_file(path) as file:
        text = decode_text(file.read(MAX_CONFIG_LENGTH + 1))
    try:
        config = parse_dataset_config(os.path.basename(path), text)
    except ParseError as error:
        raise InputError("unreadable_file", f"Cannot read {path}: {error}.") from None
    if config is None or not config.splits.get("train"):
        raise InputError(
            "no_boxes",
            f"{path} has no train key; expected a dataset config with train and val. "
            "Give a model's config in the option config.",
        )
    return config


def _iter_config_roots(path: Path, config: DatasetConfig, limits: Limits) -> Iterator[ScanRoot]:
    if config.names_file and (names_path := _resolve_path(config.names_file, "", path.parent)):
        yield ScanRoot(names_path, recursive=False)
    for split, entries in config.splits.items():
        for entry in entries:
            resolved = _resolve_path(entry, config.root, path.parent)
            if resolved and resolved.is_file():
                yield ScanRoot(resolved)
                for listed in _read_listed_directories(resolved, limits):
                    matches = (_resolve_path(listed, "", file.parent) for file in (resolved, path))
                    if directory := next(filter(None, matches), None):
                        yield from _iter_image_roots(directory, recursive=False)
            elif resolved:
                yield from _iter_image_roots(resolved, recursive=True)
            elif split == "train":
                raise InputError(
                    "unreadable_file",
                    f"{path} has train={truncate_text(str(PurePosixPath(config.root, entry)))}, "
                    "which does not exist relative to the file's directory, that directory's "
                    "parent or the working directory.",
                )


def _read_listed_directories(list_path: Path, limits: Limits) -> list[str]:
    with open_file(list_path) as file:
        size = list_path.stat().st_size
        limits.check_limit("max_annotation_file_bytes", size, "Bytes in an image list")
        lines = normalize_slashes(decode_text(file.read())).splitlines()
    return sorted({get_directory(line.strip(' \t"')) for line in lines if line.strip()})


def _iter_image_roots(directory: Path, *, recursive: bool) -> Iterator[ScanRoot]:
    """Yield an image directory and its label directory, where they exist."""
    if os.path.isdir(directory):
        yield ScanRoot(directory, IMAGE_SUFFIXES | _LABEL_SUFFIXES, recursive)
    if label_directory := _replace_part(directory, _IMAGE_DIRECTORIES, "labels"):
        yield ScanRoot(label_directory, _LABEL_SUFFIXES, recursive)


def _resolve_path(entry: str, root: str, base_directory: Path) -> Path | None:
    """Return the first candidate that exists, or whose label directory exists."""
    for candidate in _iter_candidates(entry, root, base_directory):
        path = Path(os.path.abspath(candidate))
        if os.path.exists(path) or _replace_part(path, _IMAGE_DIRECTORIES, "labels"):
            return path
    return None


def _iter_candidates(entry: str, root: str, base_directory: Path) -> Iterator[Path]:
    """Yield `root/entry` relative to the config's directory and to likely trainer directories."""
    yield base_directory / root / entry
    yield base_directory / root / entry.removeprefix("../")  # Roboflow's convention
    parent = base_directory.parent
    for start in (parent, Path(), Path("datasets"), parent / "datasets"):
        yield start / root / entry
    # If the dataset moved together with its config, a suffix of the path still matches.
    parts = [part for part in PurePosixPath(root, entry).parts if part.strip("./")]
    has_labels = os.path.isdir(base_directory / "labels")
    for index in range(len(parts)):
        suffix = parts[index:]
        # A bare `images` is too generic: valid/images must not match the images of all splits.
        is_generic = ROLE_DIRECTORIES.issuperset(suffix) and (
            not has_labels or (index and SPLIT_WORD.fullmatch(parts[index - 1].lower()))
        )
        if not is_generic or tuple(suffix) == PurePosixPath(entry).parts:
            yield base_directory.joinpath(*suffix)


def _replace_part(directory: Path, old_names: tuple[str, ...], new_name: str) -> Path | None:
    """Replace the last component in `old_names`. Return the result if it is a directory."""
    parts = Path(os.path.abspath(directory)).parts
    for index in reversed(range(len(parts))):
        if parts[index] in old_names:
            replaced = Path(*parts[:index], new_name, *parts[index + 1 :])
            return replaced if os.path.isdir(replaced) else None
    return None
