"""Selecting the splits to fit, and the held-out split to score the fit on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from boxwright.annotations.splits.duplicates import DuplicateDetector
from boxwright.annotations.splits.names import ROLES, get_split_role
from boxwright.annotations.splits.sources import SplitResolution
from boxwright.annotations.table import AnnotationTable
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import OptionError
from boxwright.geometry.boxes import BoolMask
from boxwright.text import format_names, quote_value

ALL = "all"
_REST = "rest"  # the images that are in no split with a role


class SplitSelection(NamedTuple):
    fitted_names: list[str]
    fitted_mask: BoolMask  # (image_count,)
    held_out_name: str | None = None
    held_out_mask: BoolMask | None = None


class SplitSelector:
    def __init__(
        self,
        table: AnnotationTable,
        splits: SplitResolution,
        duplicates: DuplicateDetector,
        log: WarningLog,
    ) -> None:
        self._table, self._splits, self._duplicates, self._log = table, splits, duplicates, log
        self._has_boxes = table.count_boxes_per_image() > 0
        self._role_masks = {role: self._build_mask(self._find_by_role(role)) for role in ROLES}
        has_role = np.logical_or.reduce(list(self._role_masks.values()))
        # A file with all boxes is often stored beside the files of the splits.
        self._duplicate_mask = ~has_role & duplicates.find_duplicates(has_role)
        self._rest_mask = ~has_role & ~self._duplicate_mask

    def select_splits(self, requested_splits: Sequence[str], is_complete: bool) -> SplitSelection:
        """Select `requested_splits`, or by default all that is not held out.

        Requesting the returned `fitted_names` selects the same images. `is_complete` says that
        split=all would read no further file.
        """
        names = list(dict.fromkeys(requested_splits or self._select_default_names()))
        if ALL in names:
            return SplitSelection([ALL], np.ones(len(self._table.files), bool))
        fitted_mask = self._select_images(names)
        if not requested_splits:
            self._log.add_images("duplicate_image", self._table, self._duplicate_mask)
            self._log.add_images("in_no_split", self._table, self._rest_mask & ~fitted_mask)
            if fitted_mask.all() and is_complete:
                names = [ALL]
        is_unseen = ~(fitted_mask | self._duplicates.find_duplicates(fitted_mask))
        for role in ("val", "test"):
            held_out_mask = self._role_masks[role] & is_unseen
            if (held_out_mask & self._has_boxes).any():
                return SplitSelection(names, fitted_mask, role, held_out_mask)
        return SplitSelection(names, fitted_mask)

    def _select_default_names(self) -> list[str]:
        trainval, train, val, test = self._role_masks.values()
        # A common script writes the union of val and test to trainval.
        if train.any() and (trainval & test).any():
            trainval = np.zeros_like(trainval)
        masks = {"trainval": trainval, "train": train & ~trainval}
        is_explicit, has_train = self._splits.is_explicit, (train | trainval).any()
        if not (is_explicit and has_train):
            masks[_REST] = self._rest_mask
        # Without a train split, a name alone never holds out the majority of the images.
        is_misnamed = (val | test).sum() > self._rest_mask.sum() and not (is_explicit or has_train)
        if is_misnamed or not any((mask & self._has_boxes).any() for mask in masks.values()):
            return [ALL]
        return [name for name, mask in masks.items() if mask.any()]

    def _select_images(self, requested_splits: Sequence[str]) -> BoolMask:
        names = []
        for split in requested_splits:
            matches = self._match_name(split)
            if not matches and split != _REST:
                raise self._build_error(f"split={quote_value(split)} matches no split")
            names += matches
        mask = self._build_mask(names) | (self._rest_mask & (_REST in requested_splits))
        if not mask.any():
            raise self._build_error(
                f"split={format_names(requested_splits)} has no annotated image"
            )
        lines = (line for name in names for line in self._splits.by_name[name].unmatched_lines)
        self._log.add_files("listed_image_missing", list(dict.fromkeys(lines)))
        return mask

    def _build_error(self, cause: str) -> OptionError:
        by_name = self._splits.by_name
        names = sorted(name for name in by_name if by_name[name].indices and name.isalnum())
        message = f"{cause}. Splits found: {format_names(sorted(by_name))}."
        suggestions = [{"split": name} for name in [*names[:4], ALL]]
        return OptionError("no_match", message, ["split"], suggestions)

    def _match_name(self, split: str) -> list[str]:
        if split in self._splits.by_name and not split.isalpha():  # train2017 excludes train2014
            return [split]
        matches = self._find_by_role(get_split_role(split) if split.isalpha() else split)
        if not matches and split == "trainval":
            train, val = self._find_by_role("train"), self._find_by_role("val")
            return train + val if train and val else []
        return matches

    def _find_by_role(self, role: str) -> list[str]:
        return [name for name in self._splits.by_name if get_split_role(name) == role]

    def _build_mask(self, names: Iterable[str]) -> BoolMask:
        mask = np.zeros(len(self._table.files), bool)
        for name in names:
            mask[self._splits.by_name[name].indices] = True
        return mask
