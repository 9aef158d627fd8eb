"""Splits inferred from the names of directories, files and CVAT subsets."""

import re
from collections import defaultdict
from functools import cache
from itertools import pairwise

from boxwright.annotations.containers.paths import (
    count_common_parts,
    get_directory,
    get_stem,
    list_directories,
    normalize_slashes,
)
from boxwright.annotations.table import AnnotationTable

ROLES = ("trainval", "train", "val", "test")
_SYNONYMS = {"training": "train", "testing": "test"} | dict.fromkeys(
    ("validation", "validate", "valid", "evaluation", "eval", "minival"), "val"
)
_WORDS = "|".join([*ROLES, *_SYNONYMS])
SPLIT_WORD = re.compile(f"(?<![a-z])({_WORDS})(?:set|data|dataset|images|labels)?(?![a-z])")
# Matches train, 2007_train, train2017, autosplit_train and train_list.
LIST_NAME = re.compile(rf"(?:\d{{4}}_|autosplit_)?({_WORDS})(?:\d{{4}}|_list)?")
# The groups are the dataset's directory and the task's directory. Both are optional.
IMAGE_SETS_PATH = re.compile(r"(?:(.*)/)?imagesets/(?:([^/]+)/)?[^/]+", re.IGNORECASE)
_WORD_BOUNDARY = "(?<=[a-z])(?=[A-Z])|(?=Train|Val|Test)"  # as in cocoVal and VOCVal
_GENERIC_WORD = (
    "(?:set|split|data|dataset|image|img|label|annotation|anno|ann|instance|obj|box|boxe|bbox|gt|"
    "dev|voc|coco|yolo|xml|json|csv|tsv|txt)s?"
)


def get_split_role(name: str) -> str:
    """Return one of `ROLES`, or `name` if it has no role."""
    word = match[1] if (match := LIST_NAME.fullmatch(name)) else name
    return _SYNONYMS.get(word, word)


def infer_named_splits(table: AnnotationTable) -> dict[str, list[int]]:
    """Return the image indices of each split."""
    names = _infer_image_splits(table)
    indices = defaultdict(list)
    for index, name in enumerate(names if any(names) else ()):
        indices[name].append(index)
    for index, subset in enumerate(table.subsets if any(table.subsets) else ()):
        if subset.lower() != names[index]:  # val_night is part of val, and also selectable
            indices[subset.lower()].append(index)
    indices.pop("", None)
    return dict(indices)


def _infer_image_splits(table: AnnotationTable) -> list[str]:
    """Return each image's split word, or "" if it has none."""
    first, last = (path.split("/")[:-1] for path in (min(table.files), max(table.files)))
    root_parts = first[: count_common_parts(first, last)]
    root_length, find_word = len("/".join(root_parts)), cache(_find_split_word)
    if any(table.image_names):
        directories = [get_directory(normalize_slashes(name)) for name in table.image_names]
        by_path = _infer_path_splits(set(table.files), root_length, table.labels)
        by_directory = _remove_class_directories(set(directories), table.labels)
        # The file's name takes precedence: keras-yolo3's val.txt may list train2017/a.jpg.
        splits = [
            find_word(subset) or by_path[path] or find_word(by_directory[directory])
            for path, directory, subset in zip(table.files, directories, table.subsets, strict=True)
        ]
    else:
        directories = list_directories(table.files)
        splits = list(
            map(
                _infer_path_splits(set(directories), root_length, table.labels).__getitem__,
                directories,
            )
        )
        # File names count only if all have a split word, which excludes photos of trains.
        if not any(splits) and all(find_word(get_stem(path)) for path in table.files):
            splits = [find_word(get_stem(path)) for path in table.files]
    # The common root counts only by a whole name: train2017 does, and test_project does not.
    root_name = "/".join(filter(LIST_NAME.fullmatch, map(str.lower, root_parts)))
    return splits if any(splits) else [find_word(root_name)] * len(splits)


def _infer_path_splits(paths: set[str], root_length: int, labels: list[str]) -> dict[str, str]:
    """Use each path's last split word, unless a parent determines it: train/test_tube is train."""
    stripped = _remove_class_directories({path[root_length:] for path in paths}, labels)
    outermost = {path: _find_split_directory(stripped[path[root_length:]]) for path in paths}
    sibling_roles = defaultdict(set)
    for parent, name in set(outermost.values()):
        sibling_roles[parent].add(get_split_role(name))
    splits = {}
    for path, (parent, name) in outermost.items():
        word, roles = _find_split_word(stripped[path[root_length:]]), sibling_roles[parent]
        is_determined = name and (get_split_role(word) in roles or {"train", "val"} <= roles)
        splits[path] = name if is_determined else word
    return splits


def _remove_class_directories(paths: set[str], labels: list[str]) -> dict[str, str]:
    """Map each path to itself without components, such as covid_test, that only resemble a split.

    A val or test word with a qualifier is a split if it is not a class name, and has a counterpart:
    a plain train split, the same qualifier in another role, or only splits as siblings.
    """
    siblings = defaultdict(set)
    for path in paths:
        for parent, name in pairwise(["", *path.split("/")]):
            siblings[parent].add(name)
    roles = {
        name: get_split_role(_find_split_word(name)) for name in set().union(*siblings.values())
    }
    if {"val", "test"}.isdisjoint(roles.values()):
        return {path: path for path in paths}
    qualifiers = {name: _extract_qualifier(name) for name in roles}
    qualifier_roles = defaultdict(set)
    for name, role in roles.items():
        qualifier_roles[qualifiers[name]].add(role)
    has_plain_train = not qualifier_roles[""].isdisjoint(("train", "trainval"))
    class_names = set(map(_split_words, labels))
    ignored = set()
    for names in siblings.values():
        has_only_splits = len(names) > 1 and all(map(roles.get, names))
        for name in (name for name in names if roles[name] in ("val", "test")):
            qualifier = qualifiers[name]
            has_counterpart = (
                has_plain_train or has_only_splits or len(qualifier_roles[qualifier]) > 1
            )
            is_class = _split_words(name) in class_names
            if (
                (is_class or not has_counterpart)
                if qualifier
                else (is_class and not has_plain_train)
            ):
                ignored.add(name)
    return {
        path: "/".join(name for name in path.split("/") if name not in ignored) for path in paths
    }


def _extract_qualifier(name: str) -> str:
    """Return the words of `name` that are neither split words nor generic: covid for covid_test."""
    words = SPLIT_WORD.sub("", " ".join(_split_words(name))).split()
    return " ".join(word for word in words if not re.fullmatch(_GENERIC_WORD, word))


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+", re.sub(_WORD_BOUNDARY, " ", text).lower()))


def _find_split_directory(path: str) -> tuple[str, str]:
    """Return the parent and split word of the first component that is wholly a split name."""
    parts = path.lower().split("/")
    for depth, part in enumerate(parts):
        if match := LIST_NAME.fullmatch(part):
            return "/".join(parts[:depth]), match[1]
    return "", ""


def _find_split_word(text: str) -> str:
    """Return the last split word in `text`, or ""."""
    if not re.search("train|val|test", text.lower()):
        return ""
    text = re.sub(_WORD_BOUNDARY, " ", text).lower()
    # train_val is trainval. train_test and train_val_test are the whole dataset.
    text = re.sub(r"train[-_+ ]+(?:validation|valid|e?val)", "trainval", text)
    words = SPLIT_WORD.findall(re.sub(r"train(?:val)?[-_+ ]+test", "", text))
    return words[-1] if words else ""
