"""Mean average precision, by COCO's matching and 101-point interpolation."""

import numpy as np
import torch
from torchvision.ops import box_iou, nms

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MIN_BOXES_PER_CLASS = 10  # the AP of a rarer class is mostly noise
MAX_DETECTIONS = 100


def match_detections(rows, boxes, class_ids):
    """Apply NMS to one image's rows (x1, y1, x2, y2, score, class), and match them to its boxes.

    Returns (D, 12): the score, the class and a true-positive flag for each IoU threshold.
    """
    rows = rows[rows[:, 4] > 0.001]
    rows = rows[nms(rows[:, :4] + 10_000 * rows[:, 5:], rows[:, 4], 0.6)[:MAX_DETECTIONS]]
    ious = torch.where(rows[:, 5:] == class_ids, box_iou(rows[:, :4], boxes), 0).numpy()
    threshold_indices = np.arange(len(IOU_THRESHOLDS))
    available = np.ones((len(IOU_THRESHOLDS), len(boxes)))
    true_positives = np.zeros((len(rows), len(IOU_THRESHOLDS)))
    for index in np.flatnonzero(ious.max(1) >= IOU_THRESHOLDS[0]):
        remaining = ious[index] * available
        true_positives[index] = remaining.max(1) >= IOU_THRESHOLDS
        available[threshold_indices, remaining.argmax(1)] *= 1 - true_positives[index]
    return np.hstack([rows[:, 4:].numpy(), true_positives])


def compute_map(detections, boxes, class_ids):
    """Return mAP at 0.5:0.95 and at 0.5, in points, from arrays with one row per image."""
    tensors = map(torch.from_numpy, (detections, boxes, class_ids))
    matches = np.vstack([match_detections(*image) for image in zip(*tensors, strict=True)])
    matches = matches[np.argsort(-matches[:, 0], kind="stable")]
    precisions = []
    for class_id, box_count in enumerate(np.bincount(class_ids[class_ids >= 0])):
        if box_count < MIN_BOXES_PER_CLASS:
            continue
        for hit_counts in matches[matches[:, 1] == class_id, 2:].cumsum(0).T:
            precision = np.append(hit_counts / np.arange(1, len(hit_counts) + 1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            ranks = np.searchsorted(hit_counts / box_count, np.linspace(0, 1, 101))
            precisions.append(envelope[ranks].mean())
    by_threshold = 100 * np.reshape(precisions, (-1, len(IOU_THRESHOLDS))).mean(0)
    return float(by_threshold.mean()), float(by_threshold[0])
