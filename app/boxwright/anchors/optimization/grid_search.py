"""Fit a grid's sizes and ratios by compass search (Kolda, Lewis and Torczon, 2003) on placed IoU.

The loss is the focal loss of Zlocha, Dou and Glocker (2019), `-(1 - IoU)² ln(IoU)`, which leaves
fewer boxes under the matcher's threshold than the mean IoU does. A penalty keeps the mean IoU from
falling below that of the model's own grid.
"""

import numpy as np

from boxwright.anchors.assigners.placed_iou import (
    GridOffsets,
    compute_offset_iou,
    compute_placed_iou,
)
from boxwright.anchors.input_boxes import InputBoxes
from boxwright.anchors.optimization.grid_spaces import GridSpace, build_grid_space
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.models.spec import ModelSpec

# A few starts are searched on a small sample, and the best result is refined on a large one.
_SMALL_SAMPLE_SIZE, _LARGE_SAMPLE_SIZE, _START_COUNT = 400, 3000, 3
# In log size: from about a third of an octave to about one rounding step of a small anchor.
_COARSE_STEPS, _FINE_STEPS = (0.24, 0.12, 0.06), (0.1, 0.05, 0.025)
_MAX_ITERATIONS = 12  # for each step size; a search usually converges in three
_MIN_RELATIVE_GAIN = 0.001  # the sampling noise of the loss
_MIN_IOU = 1e-3  # keeps the loss finite for a box that overlaps no anchor
_PENALTY_WEIGHT = 2  # outweighs any usual gain in the focal loss
_SCORE_CHUNK_SIZE = 1 << 16  # fits in the cache


def fit_grid(boxes: InputBoxes, model: ModelSpec, k: int, is_quick: bool = False) -> ModelSpec:
    """Return `model` with a grid of k anchors in a cell. `is_quick` omits the large sample."""
    space = build_grid_space(model, k)
    centers = boxes.locations.centers if boxes.locations else boxes.sizes[:0]
    # Sorting by area, width and center makes the samples independent of the file order.
    order = np.lexsort(np.vstack([centers, boxes.sizes[:1], boxes.sizes.prod(0)]).round(2))
    sample = _BoxSample(boxes, order, _SMALL_SAMPLE_SIZE, model, space)
    starts = space.clamp_vectors(space.build_starts(sample.sizes))
    starts = starts[np.argsort(sample.compute_losses(starts), kind="stable")]
    best = sample.run_local_search(starts[0], _COARSE_STEPS)
    if not is_quick:
        others = (sample.run_local_search(start, _COARSE_STEPS) for start in starts[1:_START_COUNT])
        results = np.array([best, *others])
        sample = _BoxSample(boxes, order, _LARGE_SAMPLE_SIZE, model, space)
        best = sample.run_local_search(
            results[sample.compute_losses(results).argmin()], _FINE_STEPS
        )
    fitted = model.replace_generator(space.build_generator(best))
    if k != model.k:
        return fitted
    ious = np.array([compute_placed_iou(boxes, candidate) for candidate in (model, fitted)])
    return (model, fitted)[_compute_loss(ious, ious[0].mean()).argmin()]


def _compute_loss(placed_ious: FloatArray, min_mean_iou: float) -> FloatArray:
    """Reduce (..., N) placed IoUs to (...) losses."""
    ious = np.maximum(placed_ious, _MIN_IOU)
    focal_loss: FloatArray = -((1 - ious) ** 2 * np.log(ious)).mean(-1, dtype=np.float64)
    penalty: FloatArray = np.maximum(min_mean_iou - placed_ious.mean(-1), 0)
    return focal_loss + _PENALTY_WEIGHT * penalty


class _BoxSample:
    """A systematic sample of `count` boxes in `order`."""

    def __init__(
        self, boxes: InputBoxes, order: IndexArray, count: int, model: ModelSpec, space: GridSpace
    ) -> None:
        count = min(count, len(order))
        sample = boxes.select_boxes(order[(2 * np.arange(count) + 1) * len(order) // (2 * count)])
        self.sizes, self._space = sample.sizes.astype(np.float32), space
        self._distance = GridOffsets(sample, model).distance
        self._min_mean_iou = float(compute_placed_iou(sample, model).mean())

    def compute_losses(self, vectors: FloatArray) -> FloatArray:
        best_ious = np.zeros((len(vectors), self.sizes.shape[1]), np.float32)
        for level, shapes in enumerate(self._space.compute_shapes(vectors)):
            step = max(_SCORE_CHUNK_SIZE // (shapes.shape[2] * best_ious.shape[1]), 1)
            for start in range(0, len(vectors), step):
                chunk = slice(start, start + step)
                chunk_shapes = shapes[:, chunk, :, None].astype(np.float32)
                ious = compute_offset_iou(self.sizes, chunk_shapes, self._distance[:, level])
                np.maximum(best_ious[chunk], ious.max(1), out=best_ious[chunk])
        return _compute_loss(best_ious, self._min_mean_iou)

    def run_local_search(self, vector: FloatArray, steps: tuple[float, ...]) -> FloatArray:
        """Try each parameter, all sizes together, and the sum of all the improving moves."""
        is_size = np.arange(len(vector)) < self._space.size_count
        directions = np.vstack([np.eye(len(vector)), is_size])
        directions = np.vstack([directions, -directions])
        loss = self.compute_losses(vector[None])[0]
        for step in steps:
            for _ in range(_MAX_ITERATIONS):
                moves = self._space.clamp_vectors(vector * np.exp(step * directions))
                losses = self.compute_losses(moves)
                joint = np.sign(directions[losses < loss].sum(0, keepdims=True))
                moves = np.vstack([moves, self._space.clamp_vectors(vector * np.exp(step * joint))])
                losses = np.append(losses, self.compute_losses(moves[-1:]))
                if losses.min() >= loss * (1 - _MIN_RELATIVE_GAIN):
                    break
                vector, loss = moves[losses.argmin()], losses.min()
        return vector
