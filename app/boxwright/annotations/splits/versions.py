"""Selecting one version of the labels, where an input also contains older or newer ones."""

import glob
import re
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from boxwright.annotations.containers.paths import get_directory
from boxwright.annotations.splits.names import SPLIT_WORD
from boxwright.annotations.table import AnnotationTable
from boxwright.errors import InputError
from boxwright.geometry.boxes import BoolMask

_STALE_WORDS = "old|older|backup|backups|bak|bk|orig|original|prev|previous|copy|unused"
_REVISION_WORDS = r"new|fixed|final|corrected|cleaned|updated|revised|v\d+"
_STALE_SUFFIX = re.compile(rf"(?:^|[-_. ]+)(?:{_STALE_WORDS})[-_ ()\d]*$")
_STALE_WORD = re.compile(f"(?<![a-z])(?:{_STALE_WORDS})(?![a-z])")
_VERSION_WORD = re.compile(rf"(?<![a-z])(?:{_STALE_WORDS}|{_REVISION_WORDS})(?![a-z])|\(\d+\)")


def find_stale_images(
    table: AnnotationTable, image_hashes: NDArray[np.uint64], box_digests: NDArray[np.uint64]
) -> BoolMask:
    """Find the images of superseded sources, such as labels_old beside labels.

    A source is a directory of per-image files, or one multi-image file. Sources are versions of
    each other if their paths differ only by version and half of the smaller one's images recur.

    Args:
        image_hashes: (M,) hashes of each image's name and size.
        box_digests: (M,) hashes of each image's set of boxes.

    Raises:
        InputError: Two versions have different boxes, and their names do not show which is current.
    """
    is_per_image = not any(table.image_names)
    indices = defaultdict(list)
    for index, source in enumerate(
        map(get_directory, table.files) if is_per_image else table.files
    ):
        indices[source].append(index)
    versions = defaultdict(list)
    for source in indices:
        key, has_stale_name = _parse_source_path(source, is_per_image)
        versions[key].append((has_stale_name, source))

    def read_digests(source: str) -> dict[int, int]:
        rows = indices[source]
        return dict(zip(image_hashes[rows].tolist(), box_digests[rows].tolist(), strict=True))

    is_stale = np.zeros(len(table.files), bool)
    for (is_best_stale, best_source), *others in (
        sorted(v) for v in versions.values() if len(v) > 1
    ):
        best_digests = read_digests(best_source)
        for has_stale_name, source in others:
            digests = read_digests(source)
            shared = [key for key in digests if key in best_digests]
            if 2 * len(shared) < min(len(digests), len(best_digests)):
                continue
            if has_stale_name and not is_best_stale:
                is_stale[indices[source]] = True
            elif any(digests[key] != best_digests[key] for key in shared):
                raise _build_conflict_error([best_source, source], len(shared))
    return is_stale


def _parse_source_path(source: str, is_directory: bool) -> tuple[tuple[str, ...], bool]:
    """Return the path without its version, and whether its name marks it as superseded."""
    parts, key, is_stale = source.lower().split("/"), [], False
    if not is_directory:
        stem = parts.pop().rpartition(".")[0]
        is_stale = bool(_STALE_WORD.search(stem))
        key.append(re.sub(r"[\W_]", "", _VERSION_WORD.sub("", stem)))
    for part in parts:
        if "label" in part or "annotation" in part:  # train_labels and val_labels stay distinct
            is_stale |= bool(_STALE_WORD.search(part))
            key += SPLIT_WORD.findall(part)
        else:
            is_stale |= bool(_STALE_SUFFIX.search(part))
            key.append(_STALE_SUFFIX.sub("", part))
    return tuple(filter(None, key)), is_stale


def _build_conflict_error(sources: list[str], image_count: int) -> InputError:
    # A directory's glob also matches its subdirectories, so it cannot exclude one.
    selectable = [a for a, b in (sources, sources[::-1]) if f"/{a}/" not in f"/{b}/" and a]
    return InputError(
        "annotated_twice",
        f"{sources[0] or '.'} and {sources[1]} give different boxes for {image_count:,} images of "
        "the same name and size. Select one version with include, or count both with include=*.",
        ["include"],
        [{"include": pattern} for pattern in [*map(glob.escape, selectable), "*"]],
    )
