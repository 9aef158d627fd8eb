"""Matching a path from another machine to the input's path with the longest common suffix.

Only the input's own paths are compared, so a match never lies outside the input.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from boxwright.annotations.containers.paths import ROLE_DIRECTORIES, count_common_parts
from boxwright.annotations.splits.names import SPLIT_WORD

PathParts = tuple[str, ...]

MAX_SUFFIX_PARTS = 8
_ROLE_WILDCARD = "/"  # replaces every component in ROLE_DIRECTORIES


def _split_path(path: str) -> PathParts:
    parts = (part.lstrip(".") for part in path.lower().split("/"))
    return tuple(_ROLE_WILDCARD if part in ROLE_DIRECTORIES else part for part in parts if part)


class PathSuffixIndex:
    """Paths by the components that `split_path` returns, and by every suffix of those."""

    def __init__(
        self, paths: Iterable[str], split_path: Callable[[str], PathParts] = _split_path
    ) -> None:
        self.by_parts: dict[PathParts, list[str]] = defaultdict(list)
        for path in paths:
            self.by_parts[split_path(path)].append(path)
        self._find_nearest = cache(self._select_nearest)

    @cached_property
    def by_suffix(self) -> dict[PathParts, list[str]]:
        index: dict[PathParts, list[str]] = defaultdict(list)
        for parts, paths in self.by_parts.items():
            for start in range(len(parts))[-MAX_SUFFIX_PARTS - 1 :]:
                index[parts[start:]] += paths
        return index

    def find_longest_match(self, parts: PathParts) -> list[str]:
        matches = (self.by_suffix.get(parts[start:]) for start in range(len(parts)))
        return self.by_parts.get(parts) or next(filter(None, matches), [])

    def resolve_path(self, entry: str, base: str, root: str = "") -> tuple[int, frozenset[str]]:
        """Resolve `root/entry` from the directory `base`. Return the suffix length and paths."""
        parts = _split_path(posixpath.normpath(posixpath.join(base, root, entry)))
        parts = parts[-MAX_SUFFIX_PARTS:]
        if not parts:
            return 0, frozenset([""])
        for start in range(len(parts)):
            suffix = parts[start:]
            # other/images and mine/labels share only a role component, which is weak evidence.
            is_generic = set(suffix) == {_ROLE_WILDCARD} and len(suffix) < len(_split_path(entry))
            if is_generic and start and SPLIT_WORD.fullmatch(parts[start - 1]):
                break  # valid/images must not match the images of all splits
            if suffix in self.by_suffix and (paths := self._find_nearest(suffix, base, is_generic)):
                return len(suffix), paths
        return 0, frozenset()

    def _select_nearest(self, suffix: PathParts, base: str, ancestors_only: bool) -> frozenset[str]:
        base_parts, ranks = _split_path(base), {}
        # A match directly in `base` is optimal, which keeps the cost linear in the dataset count.
        for path in self.by_parts.get(base_parts + suffix) or self.by_suffix[suffix]:
            prefix = _split_path(path)[: -len(suffix)]
            common_count = count_common_parts(prefix, base_parts)
            if common_count == len(prefix) or not ancestors_only:
                ranks[path] = common_count, -len(prefix), "labels" in path.split("/")
        best_rank = max(ranks.values(), default=None)
        return frozenset(path for path, rank in ranks.items() if rank == best_rank)
