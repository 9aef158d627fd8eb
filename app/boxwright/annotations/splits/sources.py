"""The sources of splits, in order of precedence: dataset configs, image lists, then names."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from boxwright.annotations.containers.paths import get_directory, get_stem, get_suffix
from boxwright.annotations.discovery.dataset_configs import DatasetConfig
from boxwright.annotations.splits.image_index import ImageIndex, ImageList, SplitImages
from boxwright.annotations.splits.names import (
    IMAGE_SETS_PATH,
    LIST_NAME,
    ROLES,
    SPLIT_WORD,
    get_split_role,
    infer_named_splits,
)
from boxwright.annotations.table import AnnotationTable
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import LimitError

_MAX_SPLITS = 32
_MAX_CONFIGS_PER_IMAGE = 256  # on average; bounds the cost of matching


class SplitResolution(NamedTuple):
    by_name: dict[str, SplitImages]
    is_explicit: bool  # a trainer is given these splits, and sees no other image
    config_path: str = ""


def resolve_config_splits(
    index: ImageIndex, configs: Sequence[DatasetConfig], log: WarningLog
) -> SplitResolution | None:
    """Merge the configs that match disjoint images. Of overlapping configs, use the best match."""
    matches, remaining_count = [], _MAX_CONFIGS_PER_IMAGE * max(len(index), 1000)
    for config in filter(attrgetter("splits"), configs):
        length, splits, unmatched_paths = _match_config(index, config)
        matches.append((config.path, length, splits, unmatched_paths))
        remaining_count -= sum(len(s.indices) + len(s.unmatched_lines) for s in splits.values())
        if remaining_count < 0:
            raise LimitError(
                "limit_exceeded",
                f"Over {_MAX_CONFIGS_PER_IMAGE} dataset configs, such as {config.path}, name the "
                "same images. Remove those that are not in use.",
            )
    # A yaml precedes a .data file, and a longer matching path suffix precedes a shorter one.
    matches.sort(key=lambda match: (get_suffix(match[0]) == "data", -match[1]))
    merged: dict[str, SplitImages] = defaultdict(lambda: SplitImages([], []))
    used_indices: set[int] = set()
    first_path = ""
    for path, _, splits, unmatched_paths in matches:
        indices = {image for split in splits.values() for image in split.indices}
        if not indices or not used_indices.isdisjoint(indices):
            log.add_files("unused_splits", [path])
            continue
        used_indices |= indices
        first_path = first_path or path
        log.add_files("unmatched_path", unmatched_paths)
        for name, split in splits.items():
            merged[name].indices.extend(split.indices)
            merged[name].unmatched_lines.extend(split.unmatched_lines)
    return SplitResolution(dict(merged), True, first_path) if merged else None


def resolve_splits(
    table: AnnotationTable,
    index: ImageIndex,
    list_paths: Sequence[str],
    requested_splits: Sequence[str],
    log: WarningLog,
) -> SplitResolution:
    """Resolve the splits from darknet's lists, else from ImageSets, else from names."""
    relevant = {*ROLES, *requested_splits}
    for lists in (_find_darknet_lists(list_paths, table), _find_image_sets(list_paths)):
        is_relevant = {name: bool(relevant & {name, get_split_role(name)}) for name in lists}
        names = sorted(lists, key=is_relevant.__getitem__, reverse=True)[:_MAX_SPLITS]
        bases = {image_list.base_directory for name in names for image_list in lists[name]}
        by_name = {name: index.find_listed_images(lists[name], bases) for name in names}
        names = list(filter(is_relevant.get, names))
        if any(by_name[name].indices for name in names):
            return SplitResolution(by_name, is_explicit=True)
        log.add_files("unused_splits", [path for name in names for path, _ in lists[name]])
    by_name = {
        name: SplitImages(indices, []) for name, indices in infer_named_splits(table).items()
    }
    return SplitResolution(by_name, is_explicit=False)


def _match_config(
    index: ImageIndex, config: DatasetConfig
) -> tuple[int, dict[str, SplitImages], list[str]]:
    """Return the longest matching path suffix, the nonempty splits and the unmatched paths."""
    max_length, splits, unmatched_paths = 0, {}, []
    for name, entries in config.splits.items():
        directories: set[str] = set()
        lists = []
        for entry in entries:
            if path := config.files.get(entry):
                lists.append(ImageList(path, get_directory(path)))
                continue
            base = get_directory(config.path)
            length, matches = index.directories.resolve_path(entry, base, config.root)
            directories |= matches
            max_length = max(max_length, length)
            if not matches:
                unmatched_paths.append(f"{config.path}: {entry}")
        split = index.find_listed_images(lists, {base for _, base in lists})
        split.indices.extend(index.find_images_under(directories))
        if split.indices:
            splits[name] = split
        else:
            unmatched_paths += [path for path, _ in lists]
    return max_length, splits, unmatched_paths


def _find_darknet_lists(paths: Sequence[str], table: AnnotationTable) -> dict[str, list[ImageList]]:
    lists = defaultdict(list)
    # A list that was parsed for its boxes gets its split from its name instead.
    for path in sorted(set(paths).difference(table.files if paths else ())):
        match = LIST_NAME.fullmatch(get_stem(path).lower())
        if match and not IMAGE_SETS_PATH.fullmatch(path):
            lists[match[1]].append(ImageList(path, get_directory(path)))
    return lists


def _find_image_sets(paths: Sequence[str]) -> dict[str, list[ImageList]]:
    """Prefer the detection task (Main) to other tasks, and lists of all classes to others."""
    ranked: dict[tuple[str, str], dict[tuple[bool, str, bool], list[str]]] = defaultdict(dict)
    for path in paths:
        if match := IMAGE_SETS_PATH.fullmatch(path):
            base, task, stem = match[1] or "", (match[2] or "main").lower(), get_stem(path).lower()
            # VoTT writes only per-class lists such as cat_train.txt. Each covers the whole split.
            prefix, _, last_word = stem.rpartition("_")
            is_per_class = bool(prefix and SPLIT_WORD.fullmatch(last_word))
            by_rank = ranked[base, last_word if is_per_class else stem]
            by_rank.setdefault((task != "main", task, is_per_class), []).append(path)
    lists: dict[str, list[ImageList]] = defaultdict(list)
    for (base, name), by_rank in ranked.items():
        lists[name] += [ImageList(path, base) for path in by_rank[min(by_rank)]]
    return lists
