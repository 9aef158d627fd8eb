"""The classic algorithm: assign each box by IoU, and move each center to its boxes' medians.

It is Lloyd's k-means with the distance 1 - IoU of YOLOv2 (Redmon and Farhadi, 2017). The triangle
inequality (Hamerly, 2010) skips most comparisons and changes no result.
"""

import math

import numpy as np

from boxwright.anchors.optimization.weighted_sizes import WeightedBoxSizes
from boxwright.geometry.boxes import FloatArray, IndexArray
from boxwright.geometry.similarity import compute_size_iou, find_first_maximum, iterate_chunks

_MAX_ITERATIONS = 300  # a median update can increase the distance, so the loop could cycle
_BLOCK_SIZE = 128  # balances the scan of one block against the number of blocks
_FLOAT64_TOLERANCE, _FLOAT32_TOLERANCE = 1e-12, 1e-5  # well above the rounding error of an IoU


def draw_initial_centers(boxes: WeightedBoxSizes, k: int, rng: np.random.Generator) -> FloatArray:
    """Draw (2, k) distinct sizes, by weighted sampling (Efraimidis and Spirakis, 2006)."""
    keys = rng.standard_exponential(len(boxes)) / boxes.weights
    return boxes.sizes[:, np.sort(np.argpartition(keys, k - 1)[:k])]


def run_median_kmeans(boxes: WeightedBoxSizes, start: FloatArray) -> FloatArray:
    """Iterate from `start` (2, k) until no box changes its center. Ties go to the first center."""
    centers, drift = start.copy(), 0.0
    labels, max_drifts = _assign_labels(boxes.sizes, centers)
    medians = _ClusterMedians(boxes, labels, start.shape[1])
    for _ in range(_MAX_ITERATIONS):
        previous, (centers, empty_clusters) = centers, medians.compute_medians()
        for cluster in empty_clusters:  # restart it at the box with the lowest IoU
            centers[:, cluster] = previous[:, cluster]
            ious = np.max([compute_size_iou(boxes.sizes, center) for center in centers.T], axis=0)
            centers[:, cluster] = boxes.sizes[:, ious.argmin()]
        # Hamerly's bound: 1 - IoU is a metric, so a box keeps its label until two centers have
        # together moved by the margin between its best and its second-best IoU.
        moves = np.sort(1 - compute_size_iou(previous, centers))
        drift += float(moves[-2:].sum()) + _FLOAT64_TOLERANCE
        stale = np.flatnonzero(max_drifts <= drift)
        new_labels, margins = _assign_labels(boxes.sizes.take(stale, axis=1), centers)
        max_drifts[stale] = drift + margins
        changed = np.flatnonzero(new_labels != labels[stale])
        if not len(changed):
            break
        medians.move_boxes(stale[changed], labels[stale[changed]], new_labels[changed])
        labels[stale[changed]] = new_labels[changed]
    return centers


def _assign_labels(sizes: FloatArray, centers: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return each box's best center, and a lower bound on its IoU margin over the second best."""
    labels, margins = _compare_centers(sizes.astype(np.float32), centers.astype(np.float32))
    if len(near_ties := np.flatnonzero(margins < _FLOAT32_TOLERANCE)):
        labels[near_ties] = _compare_centers(sizes[:, near_ties], centers)[0]
    return labels, margins - _FLOAT32_TOLERANCE


def _compare_centers(sizes: FloatArray, centers: FloatArray) -> tuple[IndexArray, FloatArray]:
    labels, margins = np.empty(sizes.shape[1], np.intp), np.empty(sizes.shape[1])
    for chunk in iterate_chunks(len(labels), centers.shape[1]):
        ious = compute_size_iou(sizes[:, None, chunk], centers[:, :, None])  # (k, N)
        best_ious, labels[chunk] = find_first_maximum(ious)
        ious[labels[chunk], np.arange(len(best_ious))] = -1
        margins[chunk] = best_ious - ious.max(0)
    return labels, margins


class _ClusterMedians:
    """Weighted medians, updated in time proportional to the number of boxes that moved.

    Each side is sorted once and divided into blocks; the sorted arrays hold the widths and then
    the heights. The weight of each cluster in each block locates the block with a median.
    """

    def __init__(self, boxes: WeightedBoxSizes, labels: IndexArray, k: int) -> None:
        count = len(boxes)
        self._block_count, self._weights, self._k = math.ceil(count / _BLOCK_SIZE), boxes.weights, k
        length = self._block_count * _BLOCK_SIZE
        self._indices = np.tile(np.arange(count), (2, 1))  # the boxes are sorted by width already
        self._indices[1, np.argsort(boxes.sizes[1])] = np.arange(count) + length
        self._sorted_sizes, self._sorted_weights = np.zeros((2, 2 * length))
        self._sorted_sizes[self._indices] = boxes.sizes
        self._sorted_weights[self._indices] = boxes.weights
        self._sorted_labels = np.zeros(2 * length, np.uint8)
        self._sorted_labels[self._indices] = labels
        self._counts = self._sum_blocks(self._indices, labels, boxes.weights)

    def _sum_blocks(
        self, indices: IndexArray, labels: IndexArray, weights: FloatArray
    ) -> FloatArray:
        bins = (labels * (2 * self._block_count) + indices // _BLOCK_SIZE).ravel()
        counts = np.bincount(bins, np.concatenate([weights] * 2), self._k * 2 * self._block_count)
        return counts.reshape(self._k, -1).astype(np.float64, copy=False)

    def move_boxes(self, boxes: IndexArray, old_labels: IndexArray, labels: IndexArray) -> None:
        indices, weights = self._indices.take(boxes, axis=1), self._weights[boxes]
        self._counts += self._sum_blocks(indices, labels, weights)
        self._counts -= self._sum_blocks(indices, old_labels, weights)
        self._sorted_labels[indices] = labels

    def compute_medians(self) -> tuple[FloatArray, IndexArray]:
        """Return the (2, k) medians, and the indices of the empty clusters."""
        clusters, cumulative = np.arange(self._k)[:, None], self._counts.cumsum(1)
        total = cumulative[:, self._block_count - 1, None]
        middle_ranks = np.hstack([(total - 1) // 2, total // 2])
        ranks = np.hstack([middle_ranks, total + middle_ranks])  # (k, 4): by width, then by height
        block = (cumulative[:, None] > ranks[..., None]).argmax(2)
        ranks -= (cumulative - self._counts)[clusters, block]
        is_member = self._sorted_labels.reshape(-1, _BLOCK_SIZE)[block] == clusters[..., None]
        within_block = (self._sorted_weights.reshape(-1, _BLOCK_SIZE)[block] * is_member).cumsum(2)
        sides = self._sorted_sizes[
            block * _BLOCK_SIZE + (within_block > ranks[..., None]).argmax(2)
        ]
        return (sides[:, 0::2] + sides[:, 1::2]).T / 2, np.flatnonzero(total == 0)
