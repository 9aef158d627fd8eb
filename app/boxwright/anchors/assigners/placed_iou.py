"""Placed IoU: the best IoU of a box with the anchors at their real positions.

An intersection is the product of one length for each axis, and each length decreases with the
distance between centers. So the best position of an anchor shape is its level's nearest cell.
"""

from itertools import chain

import numpy as np

from boxwright.anchors.input_boxes import BoxLocations, InputBoxes
from boxwright.geometry.boxes import FloatArray
from boxwright.geometry.similarity import iterate_chunks
from boxwright.models.anchor_generators import DefaultBoxes
from boxwright.models.spec import ModelSpec

# Boxes without locations are spread evenly by the R2 sequence (Roberts, 2018).
_R2_STEPS = np.array([[0.7548776662466927], [0.5698402909980532]])
_CELL_CENTERS = DefaultBoxes((), ())  # a YOLO's anchors lie on the same points as SSD's


class GridOffsets:
    """Boxes relative to each level's cell centers. Arrays are (2, levels, N), in input pixels.

    Attributes:
        grid: The cell centers of each box's image.
        position: The box center's offset from the first cell center.
        distance: Its absolute offset from the nearest cell center.
    """

    def __init__(self, boxes: InputBoxes, model: ModelSpec) -> None:
        locations = boxes.locations or _generate_locations(boxes, model)
        input_sizes = locations.input_sizes.take(locations.image_indices, axis=1)
        generator = model.anchor_generator or _CELL_CENTERS
        self.grid = generator.compute_points(input_sizes, model.strides)
        origin, stride, count = (values.astype(np.float32) for values in self.grid)
        self.position = locations.centers[:, None].astype(np.float32) - origin
        nearest_cell = np.clip(np.rint(self.position / stride), 0, count - 1)
        self.distance = np.abs(self.position - nearest_cell * stride)


def compute_overlap(side: FloatArray, anchor_side: FloatArray, distance: FloatArray) -> FloatArray:
    """Compute the overlap of two intervals from their lengths and their centers' distance."""
    overlap: FloatArray = (side + anchor_side) * 0.5
    overlap -= distance
    np.minimum(overlap, side, out=overlap)
    np.minimum(overlap, anchor_side, out=overlap)
    return np.maximum(overlap, np.zeros_like(side), out=overlap)  # a scalar 0 is 3x as slow


def compute_offset_iou(sizes: FloatArray, shapes: FloatArray, distance: FloatArray) -> FloatArray:
    """Compute (..., N) IoUs of boxes (2, N) and anchors (2, ..., 1) at center distances (2, N)."""
    intersection = compute_overlap(sizes[0], shapes[0], distance[0])
    intersection *= compute_overlap(sizes[1], shapes[1], distance[1])
    union = sizes[0] * sizes[1] + shapes[0] * shapes[1]
    union -= intersection
    intersection /= union
    return intersection


def list_shapes(model: ModelSpec) -> FloatArray:
    """List the (2, A) widths and heights of all levels' anchors, level by level."""
    return np.array(list(chain(*model.anchors_by_level)), np.float64).T


def compute_shape_ious(sizes: FloatArray, distance: FloatArray, model: ModelSpec) -> FloatArray:
    """Compute the (A, N) best IoUs of (2, N) sizes with each shape of `list_shapes`."""
    shapes = np.array(model.anchors, np.float32).T[..., None]
    return np.concatenate(
        [
            compute_offset_iou(sizes, shapes[:, list(level.mask)], distance[:, index])
            for index, level in enumerate(model.levels)
        ]
    )


def compute_placed_iou(boxes: InputBoxes, model: ModelSpec) -> FloatArray:
    """Compute each box's best IoU with any anchor of the model's grid, as (N,)."""
    best_ious = np.empty(len(boxes), np.float32)
    for chunk in iterate_chunks(len(boxes), len(model.anchors)):
        batch = boxes.select_boxes(chunk)
        distance = GridOffsets(batch, model).distance
        best_ious[chunk] = compute_shape_ious(batch.sizes.astype(np.float32), distance, model).max(
            0
        )
    return best_ious


def _generate_locations(boxes: InputBoxes, model: ModelSpec) -> BoxLocations:
    input_size = np.array(model.input_size, np.float64)[:, None]
    margin = np.minimum(boxes.sizes, input_size) / 2
    centers = margin + (_R2_STEPS * np.arange(len(boxes))) % 1 * (input_size - 2 * margin)
    return BoxLocations(centers, np.zeros(len(boxes), np.intp), input_size)
