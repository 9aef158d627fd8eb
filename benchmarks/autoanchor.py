"""A YOLOv5-style autoanchor: SciPy k-means with 30 starts, then 1,000 mutations scored in torch."""

import numpy as np
import torch
from scipy.cluster.vq import kmeans


def run_autoanchor(sizes, k=9, seed=0):
    rng = np.random.default_rng(seed)
    sizes = sizes[(sizes >= 2).any(1)].astype(np.float32)
    deviation = sizes.std(0)
    best = kmeans(sizes / deviation, k, iter=30, rng=rng)[0] * deviation
    boxes = torch.from_numpy(sizes)[:, None]

    def compute_fitness(anchors):
        ratios = boxes / torch.tensor(anchors, dtype=torch.float32)
        worst_side = torch.minimum(ratios, 1 / ratios).min(2).values.max(1).values
        return float((worst_side * (worst_side > 0.25)).mean())

    best_fitness = compute_fitness(best)
    for _ in range(1000):
        noise = (rng.random(best.shape) < 0.9) * rng.random() * rng.standard_normal(best.shape)
        candidate = (best * (1 + 0.1 * noise).clip(0.3, 3)).clip(2)
        if (candidate_fitness := compute_fitness(candidate)) > best_fitness:
            best, best_fitness = candidate, candidate_fitness
    return best
