"""YOLO post-processing baselines: dense and tuned NumPy, and Ultralytics' own code.

Each decoder returns the scores of the kept boxes in descending order, shape (N,).
"""

import sys

import cv2
import numpy as np

SCORE_THRESHOLD = 0.25
STRIDES = (8, 16, 32)


def compute_sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def compute_bin_means(logits):
    """Reduce (N, 4 * bin_count) distribution logits to (N, 4) edge distances, in cells."""
    weights = np.exp(logits.reshape(len(logits), 4, logits.shape[1] // 4))
    return weights @ np.arange(weights.shape[2], dtype=np.float32) / weights.sum(2)


def _run_opencv_nms(centers, sizes, scores, class_ids, iou_threshold):
    boxes = np.concatenate([centers - sizes / 2, sizes], 1)
    keep_indices = cv2.dnn.NMSBoxesBatched(boxes, scores, class_ids, SCORE_THRESHOLD, iou_threshold)
    return scores[keep_indices]


def build_dense_yolov5_decoder(yolo, heads, decode_export):
    """Build a decoder that decodes every cell of `heads` and passes the rows to `decode_export`."""
    grids = [
        np.dstack(np.meshgrid(range(head.shape[3]), range(head.shape[2]))).astype(np.float32) - 0.5
        for head in heads
    ]
    level_anchors = np.array_split(yolo.anchors.astype(np.float32), len(heads))

    def decode_heads():
        level_rows = []
        for head, grid, stride, anchors in zip(heads, grids, STRIDES, level_anchors, strict=True):
            logits = head.reshape(len(anchors), -1, *head.shape[2:]).transpose(0, 2, 3, 1)
            rows = compute_sigmoid(logits)
            rows[..., :2] = (rows[..., :2] * 2 + grid) * stride
            rows[..., 2:4] = (rows[..., 2:4] * 2) ** 2 * anchors[:, None, None]
            level_rows.append(rows.reshape(-1, rows.shape[-1]))
        return decode_export(np.concatenate(level_rows)[None])

    return decode_heads


def decode_yolov5_export_dense(export):
    """Score every row of a (1, N, 5 + C) export."""
    scores = export[0, :, 5:] * export[0, :, 4:5]
    best_scores, class_ids = scores.max(1), scores.argmax(1)
    mask = best_scores > SCORE_THRESHOLD
    boxes = export[0, mask, :4]
    return _run_opencv_nms(boxes[:, :2], boxes[:, 2:], best_scores[mask], class_ids[mask], 0.45)


def decode_yolov5_export_tuned(export):
    """Score only the rows of a (1, N, 5 + C) export whose objectness passes the threshold."""
    rows = export[0][export[0, :, 4] > SCORE_THRESHOLD]
    scores = rows[:, 5:] * rows[:, 4:5]
    return _run_opencv_nms(rows[:, :2], rows[:, 2:4], scores.max(1), scores.argmax(1), 0.45)


def decode_yolov8_export_tuned(export):
    """Gather only the columns of a (1, 4 + C, N) export whose best score passes the threshold."""
    best_scores = export[0, 4:].max(0)
    (indices,) = (best_scores > SCORE_THRESHOLD).nonzero()
    rows = export[0][:, indices].T
    class_ids = rows[:, 4:].argmax(1)
    return _run_opencv_nms(rows[:, :2], rows[:, 2:4], best_scores[indices], class_ids, 0.7)


def decode_yolov8_heads_sparse(heads):
    """Decode only the passing cells of (1, 64 + C, H, W) heads, with no validation and no NMS.

    Returns:
        (N, 4) corner boxes in input pixels, (N,) scores and (N,) class ids, unsorted.
    """
    min_logit = np.log(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD))
    levels = []
    for head, stride in zip(heads, STRIDES, strict=True):
        cells = head.reshape(head.shape[1], -1)
        best_logits = cells[64:].max(0)
        (indices,) = (best_logits > min_logit).nonzero()
        rows = cells[:, indices].T
        centers = np.stack(np.divmod(indices, head.shape[3])[::-1], 1) + 0.5
        distances = compute_bin_means(rows[:, :64])
        boxes = np.concatenate([centers - distances[:, :2], centers + distances[:, 2:]], 1) * stride
        levels.append((boxes, compute_sigmoid(best_logits[indices]), rows[:, 64:].argmax(1)))
    return tuple(map(np.concatenate, zip(*levels, strict=True)))


def build_ultralytics_nms(export, with_torchvision=True, class_count=0):
    """Build a call of Ultralytics' NMS on an export or finished rows; None if it is not installed.

    Args:
        export: (1, 4 + C + keypoint values, N) or (1, N, 6), in input pixels.
        with_torchvision: Ultralytics uses torchvision's NMS only if that module is imported.
        class_count: C, where the export has keypoints.
    """
    try:
        import torch
        import torchvision
        from ultralytics.utils.nms import non_max_suppression
    except ImportError:
        return None
    tensor = torch.from_numpy(export)

    def decode_export():
        if not with_torchvision:
            del sys.modules["torchvision"]
        (rows,) = non_max_suppression(tensor, SCORE_THRESHOLD, 0.7, max_det=1000, nc=class_count)
        sys.modules["torchvision"] = torchvision
        return rows[:, 4].numpy()

    return decode_export


def build_ultralytics_head(heads, bin_count):
    """Build a call of Ultralytics' Detect head and NMS; None if it is not installed.

    Args:
        heads: (1, 4 * bin_count + C, H, W) logits for each of STRIDES.
        bin_count: 16 for YOLOv8; 1 for YOLO26, whose top-k selection replaces NMS.
    """
    try:
        import torch
        import torchvision  # noqa: F401 (selects Ultralytics' faster NMS)
        from ultralytics.nn.modules.head import Detect
        from ultralytics.utils.nms import non_max_suppression
    except ImportError:
        return None
    channel_counts = (4 * bin_count, heads[0].shape[1] - 4 * bin_count)
    is_end_to_end = bin_count == 1
    module = Detect(channel_counts[1], bin_count, is_end_to_end, (16, 16, 16)).eval()
    module.stride, module.end2end = torch.tensor(STRIDES).float(), is_end_to_end
    maps = [torch.from_numpy(head) for head in heads]

    @torch.inference_mode()
    def decode_heads():
        boxes, scores = torch.cat([level.flatten(2) for level in maps], 2).split(channel_counts, 1)
        export = module._inference({"boxes": boxes, "scores": scores, "feats": maps})
        if is_end_to_end:
            export = module.postprocess(export.permute(0, 2, 1))
        return non_max_suppression(export, SCORE_THRESHOLD, 0.7, max_det=1000)[0][:, 4].numpy()

    return decode_heads
