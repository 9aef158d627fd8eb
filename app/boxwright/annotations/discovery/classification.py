"""Classifying an input's files as annotations, image lists, class lists or excluded files."""

import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import translate
from typing import NamedTuple

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import (
    ANNOTATION_SUFFIXES,
    CLASS_LIST_SUFFIXES,
    IGNORED_SUFFIXES,
    IMAGE_SUFFIXES,
    TEXT_SUFFIXES,
    get_basename,
    get_directory,
    list_directories,
)
from boxwright.annotations.splits.names import IMAGE_SETS_PATH, LIST_NAME
from boxwright.errors import OptionError
from boxwright.text import format_names, quote_value

_CLASS_LIST_NAME = "(?:.*_)?classes|labels|class_names"
_DOCUMENT_NAME = "readme.*|licen[cs]e|requirements"
_RESERVED_NAME = re.compile(f"{LIST_NAME.pattern}|{_CLASS_LIST_NAME}|{_DOCUMENT_NAME}")
_FOUR_NUMBERS = r"(?:[ \t,]-?[\d.][\d.e-]{0,30}[ \t]{0,8}){4}"
_PROBE_LENGTH = 1 << 14
# The output directories of YOLOv5, YOLOv7 and Ultralytics.
_PREDICTIONS = (
    r"(?:^|/)runs/(?:detect|predict|segment|pose|obb|track|train|val|test)(?:-seg)?(?:/|$)"
)


class ClassifiedFiles(NamedTuple):
    """An image list that also has boxes is in both `annotations` and `image_lists`."""

    annotations: dict[str, list[str]]  # by suffix
    directories: dict[str, set[str]]  # by suffix, before any exclusion
    excluded: dict[str, list[str]]  # by warning code
    image_lists: list[str]
    class_lists: list[str]


def classify_files(
    container: Container, config_files: Collection[str], include: str | None, read_all: bool
) -> ClassifiedFiles:
    """`config_files` are named by a dataset config. `read_all` keeps a detector's predictions."""
    annotations = {suffix: container.list_files(suffix) for suffix in ANNOTATION_SUFFIXES}
    annotations["txt"], image_lists, class_lists = _classify_text_files(container, config_files)
    directories = {suffix: set(list_directories(annotations[suffix])) for suffix in annotations}
    all_directories = set[str]().union(*directories.values())
    excluded: dict[str, list[str]] = {"nested_folder": [], "predictions": []}

    def exclude_files(code: str, suffix: str, is_excluded: Callable[[str], object]) -> None:
        if matches := set(filter(is_excluded, directories[suffix])):
            paths = annotations[suffix]
            excluded[code] += [path for path in paths if get_directory(path) in matches]
            annotations[suffix] = [path for path in paths if get_directory(path) not in matches]

    predictions = {
        path for path in all_directories if "runs/" in path and re.search(_PREDICTIONS, path)
    }
    if include:
        annotations = _filter_by_glob(annotations, include, all_directories)
    for suffix in ANNOTATION_SUFFIXES:
        if not (include or read_all) and predictions != all_directories:
            exclude_files("predictions", suffix, predictions.__contains__)
        selected = set(map(get_directory, annotations[suffix])) if include else directories[suffix]
        exclude_files("nested_folder", suffix, _find_nested_directories(selected).__contains__)
    return ClassifiedFiles(annotations, directories, excluded, image_lists, class_lists)


def find_unknown_files(container: Container) -> list[str]:
    """Find the files whose type is neither read nor deliberately ignored."""
    suffixes = container.by_suffix.keys() - TEXT_SUFFIXES - IMAGE_SUFFIXES - IGNORED_SUFFIXES
    paths = container.list_files(*sorted(suffixes))
    return [path for path in paths if not re.fullmatch(_DOCUMENT_NAME, get_basename(path).lower())]


def format_directories(directories: Iterable[str]) -> list[str]:
    return sorted(directory or "." for directory in directories)


def _classify_text_files(
    container: Container, config_files: Collection[str]
) -> tuple[list[str], list[str], list[str]]:
    """Return the `.txt` annotations, the image lists and the class lists."""
    annotations, image_lists = [], container.list_files("list")
    class_lists = container.list_files(*CLASS_LIST_SUFFIXES)
    for path in container.list_files("txt"):
        lowercase = path.lower()
        stem = lowercase[lowercase.rfind("/") + 1 : -4]
        if "imagesets/" in lowercase and IMAGE_SETS_PATH.fullmatch(path):
            image_lists.append(path)
        elif not _RESERVED_NAME.fullmatch(stem) and path not in config_files:
            annotations.append(path)
        else:
            # The content overrides the name, because an image may be named test.jpg.
            prefix = (container.read_text(path) or "")[:_PROBE_LENGTH]
            if re.fullmatch(_DOCUMENT_NAME, stem):
                prefix = prefix.partition("\n")[0]
            if re.search(_FOUR_NUMBERS, prefix):
                annotations.append(path)
            elif re.fullmatch(_CLASS_LIST_NAME, stem):
                class_lists.append(path)
            if LIST_NAME.fullmatch(stem):
                image_lists.append(path)
    return annotations, image_lists, class_lists


def _filter_by_glob(
    annotations: dict[str, list[str]], include: str, directories: set[str]
) -> dict[str, list[str]]:
    """Keep the paths in which `include` matches any run of consecutive components."""
    glob = include.replace("\\", "/").removeprefix("./").strip("/").replace("**/", "*")
    match = re.compile(translate(f"*/{glob}/*"), re.IGNORECASE).match
    matches = {
        key: [path for path in annotations[key] if match(f"/{path}/")] for key in annotations
    }
    if not any(matches.values()):
        raise OptionError(
            "no_match",
            f"include={quote_value(include)} matches no annotation file. "
            f"Directories found: {format_names(format_directories(directories))}.",
            ["include"],
            [{"include": None}],
        )
    return matches


def _find_nested_directories(directories: set[str]) -> set[str]:
    """Find subdirectories, such as backups, of an Annotations directory that contains files."""
    return {
        directory
        for directory in directories
        for match in re.finditer(r"(?i)(?:^|/)annotations(?=/)", directory)
        if directory[: match.end()] in directories
    }
