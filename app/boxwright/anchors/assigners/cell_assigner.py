"""The assignment of darknet (`process_batch` in yolo_layer.c) and of YOLOv5 (`build_targets`).

A box's positives are its matching anchors in each of its cells. The cells do not depend on the
anchors, so they are computed once for all anchor sets. YOLOv7 starts from YOLOv5's candidates.
"""

from functools import cache, partial

import numpy as np

from boxwright.anchors.assigners.assign_result import AssignResult
from boxwright.anchors.input_boxes import BoxLocations, InputBoxes
from boxwright.geometry.boxes import BoolMask, FloatArray, IndexArray
from boxwright.geometry.similarity import (
    compute_size_iou,
    find_first_maximum,
    iterate_chunks,
    match_by_size_ratio,
)
from boxwright.models.spec import ModelSpec


class CellAssigner:
    def __init__(self, boxes: InputBoxes, uses_neighbor_cells: bool) -> None:
        assert boxes.locations
        self._sizes = boxes.sizes
        self._get_occupancy = cache(partial(_CellOccupancy, boxes.locations, uses_neighbor_cells))

    def assign_targets(self, model: ModelSpec) -> AssignResult:
        box_count = self._sizes.shape[1]
        chunks = [
            _match_anchors(self._sizes[:, chunk], model)
            for chunk in iterate_chunks(box_count, len(model.anchors))
        ]
        level_matches = map(np.hstack, zip(*chunks, strict=True))
        levels = list(zip(map(self._get_occupancy, model.strides), level_matches, strict=True))
        is_assigned, has_exclusive = np.zeros((2, box_count), bool)
        positive_counts = []
        for occupancy, matches in levels:
            match_counts = matches.sum(0, np.uint8)
            positive_counts.append(int((match_counts * occupancy.cell_counts).sum()))
            is_assigned |= match_counts > 0
            has_exclusive |= (match_counts > 0) & occupancy.has_exclusive_cell
        for occupancy, matches in levels:
            has_exclusive[occupancy.find_exclusive(matches, is_assigned & ~has_exclusive)] = True
        return AssignResult(positive_counts, ~is_assigned, is_assigned & ~has_exclusive)


def _match_anchors(sizes: FloatArray, model: ModelSpec) -> list[BoolMask]:
    """Match (2, N) sizes to the anchors. Each level's mask has the shape (its anchors, N)."""
    anchors = np.array(model.anchors, np.float64).T
    if model.matcher.requires_size_match:
        matches = match_by_size_ratio(sizes, anchors)
        return [matches[list(level.mask)] for level in model.levels]
    # darknet trains the best anchor of all levels, and any other above its level's iou_thresh.
    ious = compute_size_iou(sizes, anchors[..., None])
    is_best = find_first_maximum(ious)[1] == np.arange(len(ious), dtype=np.uint8)[:, None]
    return [
        is_best[list(level.mask)] | (ious[list(level.mask)] > level.iou_thresh)
        for level in model.levels
    ]


class _CellOccupancy:
    """The cells of one level that each box trains in.

    Attributes:
        cell_counts: (N,) the positives that one matching anchor gives each box.
        has_exclusive_cell: (N,) whether a box has a cell that no other box has.
    """

    def __init__(self, locations: BoxLocations, uses_neighbor_cells: bool, stride: int) -> None:
        images = locations.image_indices
        map_sizes = np.ceil(locations.input_sizes / stride)
        map_size = map_sizes.take(images, axis=1)
        position = locations.centers * (map_sizes / locations.input_sizes).take(images, axis=1)
        column, row = np.minimum(position, map_size - 1).astype(np.int64)
        column_count, row_count = map_sizes.max(1).astype(np.int64)
        cell_keys = (images * row_count + row) * column_count + column
        box_indices, self.cell_counts = np.arange(len(images)), np.ones(len(images), np.uint16)
        if uses_neighbor_cells:
            # On each axis, YOLOv5 adds the neighbor that is nearer to the center. A center on a
            # cell boundary gets the previous cell, and its own cell is counted twice.
            fraction, has_next = position - np.floor(position), map_size - position > 1
            uses_previous = (fraction < 0.5) & (position > 1)
            uses_next = (fraction > 0.5) & has_next
            self.cell_counts += uses_previous.sum(0, np.uint8)
            self.cell_counts += (uses_next | (fraction == 0) & has_next).sum(0, np.uint8)
            offsets = uses_next.view(np.int8) - uses_previous.view(np.int8)
            has_cell = np.vstack([np.ones(len(images), bool), offsets != 0])
            neighbor_keys = cell_keys + offsets * np.array([[1], [column_count]])
            cell_keys = np.vstack([cell_keys, neighbor_keys])[has_cell]
            box_indices = np.broadcast_to(box_indices, has_cell.shape)[has_cell]

        order = np.argsort(cell_keys)
        box_indices, is_repeat = box_indices[order], np.diff(cell_keys[order]) == 0
        follows_repeat = np.append(False, is_repeat)
        is_shared = follows_repeat | np.append(is_repeat, False)
        self.has_exclusive_cell = np.zeros(len(images), bool)
        self.has_exclusive_cell[box_indices[~is_shared]] = True
        # One entry for each box in each cell that holds several boxes.
        self._shared_cells = np.cumsum(~follows_repeat[is_shared]) - 1
        self._shared_boxes = box_indices[is_shared]

    def find_exclusive(self, matches: BoolMask, is_queried: BoolMask) -> IndexArray:
        """Find boxes with an anchor that no other box matches, in the cells of queried boxes."""
        is_queried_cell = np.zeros(len(self._shared_cells), bool)
        is_queried_cell[self._shared_cells[is_queried[self._shared_boxes]]] = True
        keep_mask = is_queried_cell[self._shared_cells]
        cells, boxes = self._shared_cells[keep_mask], self._shared_boxes[keep_mask]
        is_exclusive = np.zeros(len(boxes), bool)
        for is_match in matches[:, boxes]:
            is_exclusive |= is_match & (np.bincount(cells, is_match)[cells] == 1)
        return np.compress(is_exclusive, boxes)
