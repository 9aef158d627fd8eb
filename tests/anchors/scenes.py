"""Generated datasets for the assigners and the verdict."""

import numpy as np

from tests.reference import datasets


def make_crowded_pictures(seed, images=6, boxes=40, typical=0.05, spread=0.9):
    """Make clustered boxes, a fifth of them near-duplicates, which compete for anchors."""
    rng, pictures = np.random.default_rng(seed), []
    for number in range(images):
        extent = rng.integers(200, 700, 2)
        fraction = typical * np.exp(
            rng.normal(0, spread, (boxes, 1)) + rng.normal(0, 0.4, (boxes, 2))
        )
        size = fraction.clip(0.003, 0.9) * extent
        center = (rng.random(2) + rng.normal(0, 0.08, (boxes, 2))) * extent
        duplicate_count = boxes // 5
        size[:duplicate_count] = size[boxes - duplicate_count :] * rng.uniform(
            0.9, 1.1, (duplicate_count, 2)
        )
        center[:duplicate_count] = center[boxes - duplicate_count :]
        corner = (center - size / 2).clip(0, extent - size)
        rows = [("cat", *row) for row in np.hstack([corner, corner + size]).round(3).tolist()]
        pictures.append(datasets.AnnotatedImage(f"img{number}", *extent.tolist(), rows))
    return pictures


def make_pictures_of_sizes(sizes, side=416, per_image=1, first=0):
    """Square images of one input's size, with boxes of these sizes side by side in them."""
    rng, pictures = np.random.default_rng(0), []
    for start in range(0, len(sizes), per_image):
        chunk = np.array(sizes[start : start + per_image], float)
        corner = rng.random(chunk.shape) * (side - chunk)
        rows = [("cat", *row) for row in np.hstack([corner, corner + chunk]).round(3).tolist()]
        pictures.append(datasets.AnnotatedImage(f"img{first + start}", side, side, rows))
    return pictures


def pack_pictures(pictures=(), **splits):
    files = datasets.to_voc(pictures)
    for name, item in splits.items():
        files |= {f"{name}/{path}": text for path, text in datasets.to_voc(item).items()}
    return datasets.pack_zip(files)


def make_random_sizes(seed, count=300, typical=50, spread=0.8):
    rng = np.random.default_rng(seed)
    return typical * np.exp(rng.normal(0, spread, (count, 1)) + rng.normal(0, 0.3, (count, 2)))
