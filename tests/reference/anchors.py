"""Anchor arithmetic and searches, done the plain and slow way."""

from itertools import combinations
from statistics import fmean, median

import numpy as np


def compute_iou(box, anchor):
    overlap = min(box[0], anchor[0]) * min(box[1], anchor[1])
    return overlap / (box[0] * box[1] + anchor[0] * anchor[1] - overlap)


def compute_ratio(box, anchor):
    return min(box[0] / anchor[0], anchor[0] / box[0], box[1] / anchor[1], anchor[1] / box[1])


def compute_metrics(boxes, anchors):
    matches = [
        [r for anchor in anchors if (r := compute_ratio(box, anchor)) > 0.25] for box in boxes
    ]
    return {
        "mean_iou": fmean(max(compute_iou(box, anchor) for anchor in anchors) for box in boxes),
        "ratio_fitness": fmean(max(found, default=0) for found in matches),
        "best_possible_recall": fmean(bool(found) for found in matches),
        "anchors_per_box": fmean(map(len, matches)),
    }


def run_median_kmeans(boxes, centers):
    """Raises `StatisticsError` if a cluster runs empty."""
    before = None
    while True:
        nearest = [
            max(range(len(centers)), key=lambda i: compute_iou(box, centers[i])) for box in boxes
        ]
        if nearest == before:
            return centers
        before = nearest
        centers = [
            [
                median(b[side] for b, n in zip(boxes, nearest, strict=True) if n == i)
                for side in (0, 1)
            ]
            for i in range(len(centers))
        ]


def make_scene_sizes(seed, count, typical, image_widths=(960, 1360, 1920, 2000)):
    """Sizes (count, 2) at 416 of four classes of object, drawn in whole pixels on larger images."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(4, count, p=[0.45, 0.3, 0.2, 0.05])
    scale = np.log(typical) + rng.normal(0, 0.35, 4)[kind] + rng.gamma(6, 0.25, count) - 1.5
    aspect = rng.normal(0, 0.45, 4)[kind] + rng.normal(0, 0.3, count)
    pixels = np.exp([scale + aspect / 2, scale - aspect / 2]).round().clip(1)
    image = rng.choice(image_widths, count) * np.array([[1], [0.7]])
    return (pixels * 416 / image).clip(max=416).T


def compute_scores(sizes, anchor, metric="iou"):
    """One anchor against all sizes (N, 2), for sets too large to take a box at a time."""
    (widths, heights), (width, height) = sizes.T, anchor
    if metric == "iou":
        overlap = np.minimum(widths, width) * np.minimum(heights, height)
        return overlap / (widths * heights + width * height - overlap)
    worst = np.min([widths / width, width / widths, heights / height, height / heights], axis=0)
    return np.where(worst > 0.25, worst, 0)


def compute_mean_score(sizes, anchors, metric="iou"):
    return np.max([compute_scores(sizes, anchor, metric) for anchor in anchors], axis=0).mean()


def optimize_one_height(widths, k):
    """The highest mean IoU of k whole widths, on boxes of one height, by dynamic programming."""
    options = np.arange(1, int(widths.max()) + 2)
    table = np.minimum(options[:, None], widths) / np.maximum(options[:, None], widths)
    # The boxes between two neighboring anchors are served by one of the two.
    between = np.full((len(options), len(options)), -np.inf)
    for low, high in combinations(range(len(options)), 2):
        inside = (options[low] < widths) & (widths <= options[high])
        between[low, high] = np.maximum(table[low, inside], table[high, inside]).sum()
    up_to = (table * (widths <= options[:, None])).sum(1)
    for _ in range(k - 1):
        up_to = (up_to[:, None] + between).max(0)
    return (up_to + (table * (widths > options[:, None])).sum(1)).max() / len(widths)


def run_annealing(sizes, k, metric, seed, allowed=lambda row, anchor: True, steps=60_000):
    """Whole-pixel anchors by simulated annealing on every box. It takes seconds to minutes."""
    rng = np.random.default_rng(seed)
    distinct, counts = np.unique(sizes, axis=0, return_counts=True)
    distinct, shares = np.asfortranarray(distinct), counts / counts.sum()
    anchors = []
    while len(anchors) < k:
        anchor = np.exp(rng.uniform(0, 6, 2)).round()
        if allowed(len(anchors), anchor):
            anchors.append(anchor)
    table = np.array([compute_scores(distinct, anchor, metric) for anchor in anchors])
    current = table.max(0) @ shares
    for temperature in np.geomspace(3e-3, 3e-6, steps):
        row = rng.integers(k)
        step_size = np.maximum(anchors[row] * 10 ** rng.uniform(-2, -0.5), 0.8)
        candidate = anchors[row] + rng.normal(0, step_size)
        if rng.random() < 0.1:
            candidate = sizes[rng.integers(len(sizes))]
        candidate = candidate.round().clip(1)
        if not allowed(row, candidate):
            continue
        before, table[row] = table[row].copy(), compute_scores(distinct, candidate, metric)
        total = table.max(0) @ shares
        if total - current > temperature * np.log(rng.random()):
            anchors[row], current = candidate, total
        else:
            table[row] = before
    return sorted(([int(side) for side in anchor] for anchor in anchors), key=np.prod)
