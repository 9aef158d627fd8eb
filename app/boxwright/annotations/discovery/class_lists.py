"""Class names for class ids, and the class count that a network needs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxwright.annotations.containers.base import Container
from boxwright.annotations.discovery.dataset_configs import DatasetConfig, rank_config_path
from boxwright.annotations.table import (
    MAX_CLASS_COUNT,
    UNNAMED,
    AnnotationTable,
    BoxKind,
    index_distinct,
    normalize_class_name,
)
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import OptionError
from boxwright.text import format_names, quote_value


def read_class_lists(
    container: Container, paths: list[str], configs: Sequence[DatasetConfig], log: WarningLog
) -> list[DatasetConfig]:
    """Return the nonempty class lists in the files at `paths` and in `configs`."""

    def read_class_list(path: str) -> DatasetConfig:
        if (text := container.read_text(path)) is None:
            log.add_files("class_list", [path])
        names = [normalize_class_name(line) for line in (text or "").splitlines() if line.strip()]
        return DatasetConfig(path, names=dict(enumerate(names)), class_count=len(names))

    class_lists = list(map(read_class_list, sorted(paths, key=rank_config_path)))
    for config in configs:
        if path := config.files.get(config.names_file):
            names = read_class_list(path).names
            config = config._replace(names=names, class_count=config.class_count or len(names))
        class_lists.append(config)
    return [class_list for class_list in class_lists if class_list.class_count]


def name_class_ids(
    table: AnnotationTable, class_lists: list[DatasetConfig], active_path: str, log: WarningLog
) -> tuple[AnnotationTable, int]:
    """Replace class ids by names, and return the class count.

    The list at `active_path` is preferred, then a conventional name, then the closest length.
    """
    class_ids = list(map(int, table.labels))
    id_count = max(class_ids) + 1
    if not class_lists:
        return table, id_count

    def rank_list(config: DatasetConfig) -> tuple[object, ...]:
        surplus = config.class_count - id_count
        return config.path != active_path, rank_config_path(config.path), surplus < 0, abs(surplus)

    selected = min(class_lists, key=rank_list)
    class_count = selected.class_count
    # A config with only a count takes the names of a list of that length.
    same_length = (other.names for other in class_lists if len(other.names) == class_count)
    names = selected.names or next(same_length, {})
    conflicts = [other.path for other in class_lists if not other.names.items() <= names.items()]
    log.add_files("class_list", conflicts)
    log.add_boxes(
        "unnamed_class",
        table,
        (np.array(class_ids) >= class_count)[table.label],
        f"{selected.path} has {class_count:,} classes, and the class ids go up to {id_count - 1}, "
        f"so the class count is {id_count:,}. Correct the list or the ids before training.",
    )
    labels, label_map = index_distinct([names.get(index, str(index)) for index in class_ids])
    return replace(table, labels=labels, label=label_map[table.label]), max(class_count, id_count)


def count_named_classes(table: AnnotationTable, classes: Sequence[str], is_csv: bool) -> int:
    """Count the names in `classes`, or else in the table. Integer ids need the highest id plus one.

    Outside CSV, integers are ids only if they include 0: 30, 50 and 70 may be speed limit signs.
    """
    indices = np.flatnonzero(np.bincount(table.label[table.kind <= BoxKind.CROWD]))
    names = {table.labels[index] for index in indices.tolist()} | table.declared_labels
    matches = [re.fullmatch(r"([0-9]{1,7})(?:[.,]0+)?", name) for name in names - {UNNAMED}]
    ids = [int(match[1]) for match in matches if match]
    if 0 < len(ids) == len(matches) and max(ids) < MAX_CLASS_COUNT and (is_csv or 0 in ids):
        return max(ids) + 1
    return len(set(map(normalize_class_name, classes)) or names)


def check_class_column(table: AnnotationTable, class_column: str | None) -> None:
    """Raise an error if a CSV's class column is undetermined, or `class_column` matches none."""
    if headings := sorted(table.class_column_candidates):
        cause = (
            f"class_column={quote_value(class_column)} matches no column"
            if class_column
            else "The CSV has no known heading for its class column"
        )
        raise OptionError(
            "no_match" if class_column else "ambiguous_class_column",
            f"{cause}. Give one of these as class_column: {format_names(headings)}. Give "
            "class_column=none if all boxes have one class.",
            ["class_column"],
            [{"class_column": heading} for heading in [*headings[:8], "none"]],
        )


def check_class_names(table: AnnotationTable, classes: Sequence[str], log: WarningLog) -> None:
    """Warn of undecodable or similar names, and reject a name in `classes` that no box has."""
    escaped = [name for name in table.labels if "%" in name and re.search("%[89A-F][0-9A-F]", name)]
    log.add_files("name_encoding", escaped)
    groups = defaultdict(set)
    for name in table.labels:
        groups[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].add(name)
    similar = [" / ".join(sorted(names)) for names in groups.values() if len(names) > 1]
    log.add_files("similar_class_names", similar)
    if unknown := sorted(set(map(normalize_class_name, classes)).difference(table.labels)):
        raise OptionError(
            "no_match",
            f"classes={quote_value(unknown[0])} matches no class. "
            f"Classes found: {format_names(sorted(table.labels), max_count=100)}.",
            ["classes"],
            [{"classes": None}],
        )
