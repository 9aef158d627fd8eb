"""The matchers that assign by placed IoU, without their table of every box and every anchor.

Each anchor goes to the box with the highest IoU, the first among equals, and is a positive if that
IoU reaches the threshold. The matchers differ in how they force a box's best anchors:

matcher     All that tie become positives, but still go to the box with the highest IoU.
ssd         The first goes to the box. Of two boxes that force one anchor, the later wins.
argmax      As ssd, but the earlier box wins.
mmdet-grid  All that tie go to the box, and the later wins. Only cells with a box center count.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxwright.anchors.assigners.assign_result import AssignResult
from boxwright.anchors.assigners.placed_iou import (
    GridOffsets,
    compute_overlap,
    compute_shape_ious,
    list_shapes,
)
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.errors import OptionError
from boxwright.geometry.boxes import BoolMask, FloatArray, IndexArray, compute_iou
from boxwright.models.anchor_generators import MAX_INPUT_SIDE, SSD_SIDE, DefaultBoxes
from boxwright.models.spec import ModelSpec

_BOX_CHUNK_SIZE = 1024  # rounded to whole images; keeps a batch's arrays in the cache
_PAIR_CHUNK_SIZE = 1 << 18  # bounds the memory for a crowded image
_IOU_TOLERANCE = 0.999  # widens a search window, so that rounding excludes no anchor
_MIN_IOU = 1e-12  # a box that overlaps no anchor has no best anchor
_FORCED_MATCH_QUALITY = 2  # exceeds any IoU


class _Matches(NamedTuple):
    anchor_keys: IndexArray  # unique for each image, level, cell and shape
    box_indices: IndexArray
    quality: FloatArray
    is_positive: BoolMask


def assign_targets(boxes: InputBoxes, model: ModelSpec) -> AssignResult:
    assert boxes.locations
    if (side := boxes.locations.input_sizes.max()) > MAX_INPUT_SIDE:
        raise OptionError(
            "invalid_option",
            f"input_size and resize give an input side of {side:,.0f} px; "
            f"{model.name}'s assignment supports up to {MAX_INPUT_SIDE:,}.",
            ["input_size", "resize"],
            [{"input_size": None, "resize": None}],
        )
    positive_counts = np.zeros(len(model.levels), np.int64)
    unassigned_mask, placed_iou = np.ones(len(boxes), bool), np.empty(len(boxes), np.float32)
    order = np.argsort(boxes.image_indices, kind="stable")
    images = boxes.image_indices[order]
    batch_starts = np.unique(np.searchsorted(images, images[::_BOX_CHUNK_SIZE]))
    for indices in np.split(order, batch_starts[1:]):
        batch = _ImageBatch(boxes.select_boxes(indices), model)
        anchor_keys, box_indices, _, is_positive = batch.match_anchors()
        unassigned_mask[indices[box_indices[is_positive]]] = False
        levels = anchor_keys[is_positive] // batch.keys_per_level % len(model.levels)
        positive_counts += np.bincount(levels, minlength=len(model.levels))
        placed_iou[indices] = batch.best_ious
    return AssignResult(
        positive_counts.tolist(),
        unassigned_mask,
        placed_iou=placed_iou if model.anchor_generator else None,
    )


class _ImageBatch:
    """The boxes of a few whole images."""

    def __init__(self, boxes: InputBoxes, model: ModelSpec) -> None:
        assert boxes.locations
        self._model, self._offsets = model, GridOffsets(boxes, model)
        self._sizes, self._shapes = boxes.sizes.astype(np.float32), list_shapes(model)
        centers, half_sizes = boxes.locations.centers, boxes.sizes / 2
        self._corners = np.vstack([centers - half_sizes, centers + half_sizes], dtype=np.float32)
        self._first_boxes, self._images = np.unique(boxes.image_indices, True, True)[1:]
        self._shape_ious = compute_shape_ious(self._sizes, self._offsets.distance, model)
        self.best_ious = self._shape_ious.max(0)
        self._column_count, self._row_count = map(int, self._offsets.grid.count.max((1, 2)))
        self.keys_per_level = self._row_count * self._column_count * len(self._shape_ious)

    def match_anchors(self) -> _Matches:
        """Return the winning match of each anchor that may be a positive."""
        matcher = self._model.matcher
        threshold = np.float32(matcher.positive_iou)
        min_iou = np.clip(self.best_ious, _MIN_IOU, threshold) * _IOU_TOLERANCE
        if matcher.name == "matcher":
            # Any box of the image takes a forced anchor if its IoU exceeds the forcing box's.
            min_iou = np.where(self._shape_ious >= min_iou, min_iou, threshold * _IOU_TOLERANCE)
            min_iou = np.minimum.reduceat(min_iou, self._first_boxes, axis=1)[:, self._images]
        winners: list[_Matches] = []
        for boxes, keys, ious in self._find_pairs(np.broadcast_to(min_iou, self._shape_ious.shape)):
            best_ious = np.zeros_like(self.best_ious)
            np.maximum.at(best_ious, boxes, ious)
            is_forced = (ious == best_ious[boxes]) & (ious >= matcher.min_forced_iou)
            is_positive = ious > threshold if matcher.name == "mmdet-grid" else ious >= threshold
            if matcher.name == "matcher":
                is_positive |= is_forced
            else:
                winners.append(self._force_matches(boxes[is_forced], keys[is_forced]))
            winners = [_select_winners([*winners, _Matches(keys, boxes, ious, is_positive)])]
        return winners[0]

    def _force_matches(self, boxes: IndexArray, keys: IndexArray) -> _Matches:
        name = self._model.matcher.name
        if name != "mmdet-grid":
            starts = np.flatnonzero(np.diff(boxes, prepend=-1))
            boxes, keys = boxes[starts], np.minimum.reduceat(keys, starts)
        priority = len(self.best_ious) - boxes if name == "argmax" else boxes
        quality = (_FORCED_MATCH_QUALITY + priority).astype(np.float64)
        return _Matches(keys, boxes, quality, np.ones(len(boxes), bool))

    def _find_pairs(
        self, min_ious: FloatArray
    ) -> Iterator[tuple[IndexArray, IndexArray, FloatArray]]:
        """Yield box indices, anchor keys and IoUs that reach `min_ious` (A, N), by whole boxes."""
        offsets, shape_count = self._offsets, len(min_ious)
        # There is one window of cells for each box and each shape that can reach its minimum.
        box, shape = np.nonzero((self._shape_ious >= min_ious).T)
        counts = [len(level.mask) for level in self._model.levels]
        level, min_iou = np.repeat(np.arange(len(counts)), counts)[shape], min_ious[shape, box]
        sizes, shapes = self._sizes[:, box], self._shapes[:, shape]
        origin, stride, count, position, distance = (
            values[:, level, box] for values in (*offsets.grid, offsets.position, offsets.distance)
        )
        min_area = (sizes.prod(0) + shapes.prod(0)) * min_iou / (1 + min_iou)
        radius = (sizes + shapes) / 2 - min_area / compute_overlap(sizes, shapes, distance)[::-1]
        first_cell = np.maximum(np.ceil((position - radius) / stride), 0)
        last_cell = np.minimum(np.floor((position + radius) / stride), count - 1)
        widths, heights = np.maximum(last_cell - first_cell + 1, 0).astype(np.intp)
        windows = np.vstack([first_cell, origin, stride, shapes])
        if is_center_only := self._model.matcher.name == "mmdet-grid":
            grid = offsets.grid
            cells = np.minimum((offsets.position + grid.origin) // grid.stride, grid.count - 1)
            center_keys = self._compute_cell_keys(
                self._images, np.arange(len(counts))[:, None], cells
            )

        for window, index in _iterate_windows(box, widths * heights):
            cell, *geometry = windows.take(window, axis=1).reshape(4, 2, -1)
            cell += np.divmod(index, widths[window])[::-1]
            corners = self._compute_anchor_corners(cell, *geometry)
            ious = compute_iou(self._corners.take(box[window], axis=1).T, corners.T)
            keep = np.flatnonzero(ious >= min_iou[window])
            window, ious = window[keep], ious[keep]
            keys = self._compute_cell_keys(self._images[box[window]], level[window], cell[:, keep])
            if is_center_only:
                keep = np.flatnonzero(np.isin(keys, center_keys))
                window, ious, keys = window[keep], ious[keep], keys[keep]
            yield box[window], keys * shape_count + shape[window], ious

    def _compute_cell_keys(
        self, images: IndexArray, levels: IndexArray, cells: FloatArray
    ) -> IndexArray:
        column, row = cells.astype(np.intp)
        map_index = images * len(self._model.levels) + levels
        return np.asarray((map_index * self._row_count + row) * self._column_count + column)

    def _compute_anchor_corners(
        self, cell: FloatArray, origin: FloatArray, stride: FloatArray, shapes: FloatArray
    ) -> FloatArray:
        """Compute (4, M) corners with the framework's rounding, which decides ties of IoU."""
        center, half, unit = origin + cell * stride, shapes / 2, 1
        if isinstance(self._model.anchor_generator, DefaultBoxes):  # in fractions of the input
            center = (cell.astype(np.float32) + 0.5) / (SSD_SIDE / stride.astype(np.float32))
            half, unit = (shapes / SSD_SIDE / 2).astype(np.float32), SSD_SIDE
        corners: FloatArray = np.vstack([center - half, center + half], dtype=np.float32)
        return corners * unit


def _iterate_windows(
    box_indices: IndexArray, cell_counts: IndexArray
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield each cell's window and its index in that window, in chunks of whole boxes."""
    offsets = np.arange(0, cell_counts.sum(), _PAIR_CHUNK_SIZE)
    first_windows = np.searchsorted(cell_counts.cumsum(), offsets, "right")
    starts = np.unique(np.searchsorted(box_indices, box_indices[first_windows]))
    for start, end in pairwise([0, *starts[1:], len(box_indices)]):
        counts = cell_counts[start:end]
        windows = np.repeat(np.arange(start, end), counts)
        yield windows, np.arange(len(windows)) - np.repeat(counts.cumsum() - counts, counts)


def _select_winners(parts: list[_Matches]) -> _Matches:
    """Keep the best match of each anchor. It is a positive if any match of that anchor was."""
    matches = _Matches(*map(np.concatenate, zip(*parts, strict=True)))
    keys, inverse = np.unique(matches.anchor_keys, return_inverse=True)
    quality = np.zeros(len(keys), matches.quality.dtype)
    np.maximum.at(quality, inverse, matches.quality)
    is_best = matches.quality == quality[inverse]
    box_indices = np.full(len(keys), matches.box_indices.max(initial=0))
    np.minimum.at(box_indices, inverse[is_best], matches.box_indices[is_best])
    is_positive = np.zeros(len(keys), bool)
    is_positive[inverse[matches.is_positive]] = True
    return _Matches(keys, box_indices, quality, is_positive)
