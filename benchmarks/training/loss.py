"""Label assignment and loss for three assigners. All shapes are static, for CUDA graphs."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as compute_bce

from benchmarks.training.network import ANCHORS_PER_LEVEL, STRIDES

# The IoU above which an anchor other than the best is also positive: darknet's iou_thresh.
IOU_THRESH = {"best_iou": 1.0, "iou_thresh": 0.213}
IGNORE_THRESH = 0.7
OBJECTNESS_BALANCE = (4.0, 1.0, 0.4)


class DetectionLoss:
    """`assigner` is "ratio" (YOLOv5), "best_iou" (YOLOv3) or "iou_thresh" (YOLOv4).

    `anchors` is (9, 2) widths and heights in input pixels, the finest level first.
    """

    def __init__(self, anchors, assigner, input_size, device):
        self.assigner, self.input_size = assigner, input_size
        anchors = torch.tensor(anchors, dtype=torch.float32)
        priors, balances, first_indices = [], [], []
        for level, stride in enumerate(STRIDES):
            cells, slots = torch.arange(input_size // stride), torch.arange(ANCHORS_PER_LEVEL)
            row, column, slot = torch.cartesian_prod(cells, cells, slots).T
            first_indices.append(slots + sum(map(len, priors)))
            sizes = anchors[level * ANCHORS_PER_LEVEL + slot]
            priors.append(torch.column_stack([column, row, sizes, torch.full_like(row, stride)]))
            balances.append(torch.full((len(row),), OBJECTNESS_BALANCE[level] / len(row)))
        self.priors = torch.cat(priors).to(device)  # (P, 5): column, row, width, height, stride
        self.balances = torch.cat(balances).to(device)
        self.anchors = anchors.to(device)
        self.first_indices = torch.cat(first_indices).to(device)[:, None]  # (9, 1)
        self.strides = self.priors[self.first_indices, 4]  # (9, 1)
        # A box's own cell, its horizontal neighbor and its vertical neighbor.
        self.neighbor_axes = torch.tensor([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]], device=device)

    def decode_boxes(self, logits, priors):
        """Return (..., 4) corners in input pixels."""
        centers = (2 * logits[..., :2].sigmoid() - 0.5 + priors[..., :2]) * priors[..., 4:]
        if self.assigner == "ratio":
            half_sizes = 2 * logits[..., 2:4].sigmoid() ** 2 * priors[..., 2:4]
        else:
            half_sizes = logits[..., 2:4].clamp(-6, 6).exp() * priors[..., 2:4] / 2
        return torch.cat([centers - half_sizes, centers + half_sizes], -1)

    def assign_targets(self, boxes):
        """Return prior indices and the positive mask, (B, T, 9, 3), for corners (B, T, 4)."""
        sizes = (boxes[..., 2:] - boxes[..., :2])[:, :, None]
        centers = (boxes[..., 2:] + boxes[..., :2])[:, :, None, None] / 2
        positions, map_sides = centers / self.strides[..., None], self.input_size / self.strides
        cells = positions.floor() + self.neighbor_axes * (positions % 1 - 0.5).sign()
        inside = ((cells >= 0) & (cells < map_sides[..., None])).all(-1)
        cell_indices = (cells[..., 1] * map_sides + cells[..., 0]) * inside
        indices = self.first_indices + ANCHORS_PER_LEVEL * cell_indices.long()
        if self.assigner == "ratio":
            ratios = sizes / self.anchors
            return indices, inside & ((ratios < 4) & (ratios > 0.25)).all(-1, keepdim=True)
        overlaps = torch.minimum(sizes, self.anchors).prod(-1)
        ious = overlaps / (sizes.prod(-1) + self.anchors.prod(-1) - overlaps)
        matched = (ious > IOU_THRESH[self.assigner]).scatter(-1, ious.argmax(-1, True), True)
        return indices, matched[..., None] & inside & (self.neighbor_axes.sum(1) == 0)

    def compute_loss(self, logits, boxes, class_targets, valid_mask):
        """Return the batch's loss.

        Args:
            logits: (B, P, 5 + C).
            boxes: (B, T, 4) corners in input pixels.
            class_targets: (B, T, C) one-hot rows.
            valid_mask: (B, T), false for padding.
        """
        indices, positive_mask = self.assign_targets(boxes)
        shape = indices.shape
        valid_mask = valid_mask[..., None, None].expand(shape).flatten(1)
        indices, positive_mask = indices.flatten(1), positive_mask.flatten(1) & valid_mask
        selected = logits.gather(1, indices[..., None].expand(-1, -1, logits.shape[2]))
        predicted = self.decode_boxes(selected, self.priors[indices]).view(*shape, 4)
        box_losses = compute_ciou_loss(predicted, boxes[:, :, None, None])
        class_logits = selected[..., 5:].view(*shape, -1)
        class_targets = class_targets[:, :, None, None].expand_as(class_logits)
        class_losses = compute_bce(class_logits, class_targets, reduction="none").sum(-1)
        class_losses = class_losses * (class_logits.shape[-1] > 1)
        ious = (1 - box_losses.detach()).clamp(min=0).flatten(1)

        def scatter_maxima(values):
            zeros = torch.zeros_like(logits[..., 4])
            return zeros.scatter_reduce(1, indices, values.float(), "amax")

        if self.assigner == "ratio":  # YOLOv5's hyp.scratch-low.yaml: a mean on each level
            by_level = (-1, len(STRIDES), ANCHORS_PER_LEVEL * shape[-1])
            weights = positive_mask.view(by_level)
            weights = weights / weights.sum((0, 2), keepdim=True).clamp(min=1)
            losses = (0.05 * box_losses + 0.5 / 80 * class_losses).view(by_level)
            targets = scatter_maxima(ious * positive_mask)
            objectness = compute_bce(logits[..., 4], targets, self.balances, reduction="sum")
            return (losses * weights).sum() * len(logits) + objectness * (
                self.input_size / 640
            ) ** 2
        # As in darknet, all positives weigh the same, and a well-placed negative is ignored.
        targets = scatter_maxima(positive_mask)
        weights = (1 - scatter_maxima((ious > IGNORE_THRESH) & valid_mask)).maximum(targets)
        objectness = compute_bce(logits[..., 4], targets, weights, reduction="sum")
        losses = (5 * box_losses + class_losses).flatten(1) * positive_mask
        return 0.3 * (losses.sum() + objectness) / positive_mask.sum().clamp(min=1)


def compute_ciou_loss(predicted, expected):
    """Return 1 - CIoU of corners (..., 4). torchvision's version has data-dependent shapes."""
    starts, ends = predicted[..., :2], predicted[..., 2:]
    expected_starts, expected_ends = expected[..., :2], expected[..., 2:]
    width, height = (ends - starts + 1e-6).unbind(-1)
    expected_width, expected_height = (expected_ends - expected_starts + 1e-6).unbind(-1)
    overlap = (ends.minimum(expected_ends) - starts.maximum(expected_starts)).clamp(min=0)
    intersection = torch.mul(*overlap.unbind(-1))
    iou = intersection / (width * height + expected_width * expected_height - intersection)
    diagonal = (ends.maximum(expected_ends) - starts.minimum(expected_starts)).square().sum(-1)
    distance = (starts + ends - expected_starts - expected_ends).square().sum(-1) / 4
    angle = (width / height).atan() - (expected_width / expected_height).atan()
    aspect = (2 / torch.pi * angle).square()
    aspect_weight = (aspect / (aspect + 1 - iou + 1e-6)).detach()
    return 1 - iou + distance / (diagonal + 1e-6) + aspect_weight * aspect
