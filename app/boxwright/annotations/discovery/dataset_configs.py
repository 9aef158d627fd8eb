"""Dataset configs: YOLOv5's `data.yaml` and darknet's `obj.data`."""

import re
from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import (
    CONFIG_SUFFIXES,
    TEXT_SUFFIXES,
    get_basename,
    get_directory,
    get_suffix,
    normalize_slashes,
)
from boxwright.annotations.discovery.suffix_index import PathSuffixIndex
from boxwright.annotations.formats.parsing import ParseError
from boxwright.annotations.table import MAX_CLASS_COUNT, normalize_class_name
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import LimitError

MAX_CONFIG_LENGTH = 1 << 18
_MAX_TOTAL_YAML_LENGTH = 1 << 21  # of distinct files; PyYAML parses about 300 kB per second
_CONVENTIONAL_NAMES = ("data.yaml", "dataset.yaml", "obj.data", "obj.names", "classes.txt")
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_NULL_VALUES = ("", "null", "~", "None")
# Files without such a key, such as a model's yaml, are skipped unparsed.
_DATASET_KEY = r"""(?i)(?<!\w)(train|names|kpt_shape)["']?[ \t]*[:=]"""


class DatasetConfig(NamedTuple):
    path: str
    root: str = ""
    splits: Mapping[str, list[str]] = {}  # entries as written, relative to `root`
    names: Mapping[int, str] = {}
    names_file: str = ""
    class_count: int = 0
    keypoint_value_count: int = 0
    files: Mapping[str, str] = {}  # the input's path for each entry that names a text file


def rank_config_path(path: str) -> tuple[bool, int]:
    """Return a sort key that puts conventional names first, and then shallow paths."""
    return get_basename(path).lower() not in _CONVENTIONAL_NAMES, path.count("/")


def read_dataset_configs(container: Container, log: WarningLog) -> list[DatasetConfig]:
    """Return the configs in the order of `rank_config_path`."""
    configs, yaml_length = [], 0
    parsed: dict[tuple[str, str | None], DatasetConfig | None] = {}  # exports repeat one config
    for path in sorted(container.list_files(*CONFIG_SUFFIXES), key=rank_config_path):
        key = suffix, text = get_suffix(path), container.read_text(path)
        if key not in parsed and (
            text is None or re.search(_DATASET_KEY, text[:MAX_CONFIG_LENGTH])
        ):
            yaml_length += min(len(text), MAX_CONFIG_LENGTH) if text and suffix != "data" else 0
            if yaml_length > _MAX_TOTAL_YAML_LENGTH:
                raise LimitError(
                    "limit_exceeded",
                    f"The dataset yaml files have over {_MAX_TOTAL_YAML_LENGTH:,} characters in "
                    f"total, counted up to {path}. Remove those that are not in use.",
                )
            try:
                parsed[key] = parse_dataset_config(path, text)
            except ParseError as error:
                log.add_files("damaged_file", [f"{path}: {error}"])
        if config := parsed.get(key):
            configs.append(config._replace(path=path))
    return _resolve_files(container, configs)


def _resolve_files(container: Container, configs: list[DatasetConfig]) -> list[DatasetConfig]:
    entries = [
        [
            entry
            for entry in chain([config.names_file], *config.splits.values())
            if get_suffix(entry) in TEXT_SUFFIXES
        ]
        for config in configs
    ]
    basenames = {get_basename(entry).lower() for entry in chain.from_iterable(entries)}
    paths = container.list_files(*set(map(get_suffix, basenames)))
    index = PathSuffixIndex(path for path in paths if get_basename(path).lower() in basenames)
    resolved = []
    for config, config_entries in zip(configs, entries, strict=True):
        base = get_directory(config.path)
        matches = {
            entry: index.resolve_path(entry, base, config.root)[1] for entry in config_entries
        }
        resolved.append(config._replace(files={e: min(matches[e]) for e in matches if matches[e]}))
    return resolved


def parse_dataset_config(path: str, text: str | None) -> DatasetConfig | None:
    """Return `None` for a valid file that is not a dataset config."""
    if text is None:
        raise ParseError("it is unreadable, or fails its checksum")
    if len(text) > MAX_CONFIG_LENGTH:
        raise ParseError(f"it is longer than {MAX_CONFIG_LENGTH:,} characters")
    document = _parse_data_file(text) if get_suffix(path) == "data" else _parse_yaml(text)
    try:
        return _build_config(path, document) if isinstance(document, dict) else None
    except AttributeError, TypeError, ValueError, OverflowError:
        raise ParseError("its paths, names, class count or kpt_shape are not valid") from None


def _parse_data_file(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def _parse_yaml(text: str) -> object:
    import yaml

    try:
        # BaseLoader constructs only strings, so a class named "no" does not become False.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        raise ParseError(f"it is not valid YAML{location}") from None


def _build_config(path: str, document: dict[str, Any]) -> DatasetConfig | None:
    # CVAT also writes subset names such as Train as keys. Sorting lets `train` overwrite `Train`.
    values = {
        key.lower(): value for key, value in sorted(document.items()) if value not in _NULL_VALUES
    }
    if not (isinstance(values.get("train"), str | list) or values.keys() & {"names", "kpt_shape"}):
        return None
    splits = {}
    for key, split in _SPLIT_KEYS.items():
        if split not in splits and isinstance(value := values.get(key), str | list):
            entries = [value] if isinstance(value, str) else dict.fromkeys(value)
            splits[split] = [normalize_slashes(entry.strip()) for entry in entries]

    names, names_file = values.get("names", []), ""
    if isinstance(names, str):
        names_file = normalize_slashes(names)
        names = []
    pairs = enumerate(names) if isinstance(names, list) else names.items()
    names = {int(class_id): normalize_class_name(name) for class_id, name in pairs}
    # YOLOv5 counts the names, and reads nc only if there are none.
    class_count = (
        max(names) + 1 if names else int(float(values.get("nc", values.get("classes", 0))))
    )
    if not 0 <= class_count <= MAX_CLASS_COUNT:
        raise ValueError
    point_count, dimensions = map(int, values.get("kpt_shape", (0, 0)))
    root = normalize_slashes(values.get("path", "").strip())
    return DatasetConfig(
        path, root, splits, names, names_file, class_count, point_count * dimensions
    )
