"""A dataset held on the training device, and YOLOv5's mosaic augmentation there."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

PADDING = 114


@dataclass(frozen=True)
class ImageSplit:
    images: torch.Tensor  # (N, 3, S, S) uint8, aligned top-left
    sizes: torch.Tensor  # (N, 2) width and height without the padding
    boxes: torch.Tensor  # (N, T, 4) corners in input pixels; padding rows are 0
    class_ids: torch.Tensor  # (N, T); -1 for padding


def read_labels(directory, split, input_size):
    """Yield each image's path, its letterboxed size and its rows (class, x, y, w, h) in pixels."""
    for path in sorted((directory / "images" / split).iterdir()):
        with Image.open(path) as image:
            size = np.rint(np.multiply(image.size, input_size / max(image.size))).astype(int)
        text = (directory / "labels" / split / f"{path.stem}.txt").read_text()
        yield path, size, np.array(text.split(), float).reshape(-1, 5) * [1, *size, *size]


def load_split(directory, split, input_size, device):
    paths, sizes, labels = zip(*read_labels(directory, split, input_size), strict=True)
    images = np.full((len(paths), input_size, input_size, 3), PADDING, np.uint8)
    rows = np.tile(np.float32([-1, 0, 0, 0, 0]), (len(paths), max(map(len, labels)), 1))
    for index, (width, height) in enumerate(sizes):
        image = Image.open(paths[index]).convert("RGB")
        images[index, :height, :width] = image.resize((width, height), Image.Resampling.BILINEAR)
        rows[index, : len(labels[index])] = labels[index]
    centers, half_sizes = rows[..., 1:3], rows[..., 3:] / 2
    boxes = np.concatenate([centers - half_sizes, centers + half_sizes], -1)
    arrays = images.transpose(0, 3, 1, 2), np.float32(sizes), boxes, rows[..., 0].astype(np.int64)
    return ImageSplit(*(torch.from_numpy(array).to(device) for array in arrays))


def sample_mosaics(split, batch_size):
    """Return images (B, 3, S, S), corners (B, 4T, 4) and class ids (B, 4T), -1 where unused.

    Four images meet at a random point. The mosaic is scaled by 0.5 to 1.5 and flipped half of the
    time, and its saturation and brightness vary.
    """
    device, side = split.images.device, split.images.shape[-1]

    def draw_uniform(low, high, *shape):
        return torch.empty(batch_size, *shape, device=device).uniform_(low, high)

    indices = torch.randint(len(split.images), (batch_size, 4), device=device)
    scales = draw_uniform(0.5, 1.5, 1, 1)
    junctions = side * (draw_uniform(0.4, 0.6, 1, 2) + scales * draw_uniform(-0.5, 0.5, 1, 2))
    tiles = torch.arange(4, device=device)
    is_before_junction = torch.stack([tiles % 2 == 0, tiles < 2], 1)
    origins = junctions - scales * split.sizes[indices] * is_before_junction  # (B, 4, 2)

    # The padding is 0 after the subtraction, so the four warped tiles can be summed.
    pixels = torch.arange(side, device=device) + 0.5
    coordinates = (pixels - origins[..., None]) / scales[..., None] * (2 / side) - 1
    columns, rows = coordinates.flatten(0, 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[:, :, None]), -1)
    sources = split.images[indices.flatten()].float() - PADDING
    warped = functional.grid_sample(sources, grid, align_corners=False)
    images = (warped.unflatten(0, (batch_size, 4)).sum(1) + PADDING) / 255
    brightness = images.amax(1, keepdim=True)
    images = torch.lerp(brightness, images, draw_uniform(0.3, 1.7, 1, 1, 1))
    images = (images * draw_uniform(0.6, 1.4, 1, 1, 1)).clamp(0, 1)

    boxes = split.boxes[indices] * scales[..., None] + origins.repeat(1, 1, 2)[:, :, None]
    boxes = boxes.flatten(1, 2)
    clipped = boxes.clamp(0, side)
    full_sizes, sizes = boxes[..., 2:] - boxes[..., :2], clipped[..., 2:] - clipped[..., :2]
    keep_mask = (sizes > 2).all(-1) & (sizes.prod(-1) > 0.1 * full_sizes.prod(-1))
    flip_mask = draw_uniform(0, 1, 1, 1) < 0.5
    x1, y1, x2, y2 = clipped.unbind(-1)
    return (
        torch.where(flip_mask[..., None], images.flip(-1), images),
        torch.where(flip_mask, torch.stack([side - x2, y1, side - x1, y2], -1), clipped),
        torch.where(keep_mask, split.class_ids[indices].flatten(1), -1),
    )
