"""The usual dense decode of each model, in PyTorch and as the same graph in ONNX Runtime.

Each takes a sigmoid and a max pool of every cell, then a top-k over all of them.
"""

import io
import warnings

import onnxruntime
import torch
from torch.nn import functional

MAX_DETECTIONS = 1000


def find_peaks(heatmap, offset, k):
    _, _, height, width = heatmap.shape
    scores = heatmap.sigmoid()
    scores = scores * (scores == functional.max_pool2d(scores, 3, 1, 1))
    best, index = scores.flatten().topk(k)
    cell = index % (height * width)
    xy = torch.stack([cell % width, cell // width]) + gather_cells(offset, cell)
    return best, index // (height * width), cell, xy


def gather_cells(tensor, cell):
    return tensor[0].flatten(1)[:, cell]


def pair_corners(tensors, k, match_pairs):
    score_tl, class_tl, cell_tl, tl = find_peaks(tensors["heatmap_tl"], tensors["offset_tl"], k)
    score_br, class_br, cell_br, br = find_peaks(tensors["heatmap_br"], tensors["offset_br"], k)
    tl, br = tl[:, :, None].expand(2, k, k), br[:, None].expand(2, k, k)
    keep = (class_tl[:, None] == class_br) & (tl[0] < br[0]) & (tl[1] < br[1])
    keep = keep & match_pairs(tensors, cell_tl, cell_br, tl, br)
    scores = torch.where(keep, (score_tl[:, None] + score_br) / 2, -1.0)
    best, index = scores.flatten().topk(min(MAX_DETECTIONS, k * k))
    return torch.cat([tl, br]).flatten(1)[:, index], best, class_tl[index // k]


def match_tags(tensors, cell_tl, cell_br, tl, br):
    return (
        gather_cells(tensors["tag_tl"], cell_tl).T - gather_cells(tensors["tag_br"], cell_br)
    ).abs() < 0.5


def match_shifts(tensors, cell_tl, cell_br, tl, br):
    target_tl = tl + gather_cells(tensors["shift_tl"], cell_tl).exp()[:, :, None]
    target_br = br - gather_cells(tensors["shift_br"], cell_br).exp()[:, None]
    center, size = (tl + br) / 2, br - tl
    region = size / torch.where(size[0] * size[1] * 16 > 3500, 2.1, 2.4)
    inside = ((target_tl - center).abs() < region / 2) & ((target_br - center).abs() < region / 2)
    gap = (target_tl - target_br).abs()
    return inside[0] & inside[1] & (gap[0] * gap[1] <= region[0] * region[1] / 2)


def decode_triplets(tensors):
    boxes, scores, classes = pair_corners(tensors, 70, match_tags)
    center_scores, center_classes, _, xy = find_peaks(
        tensors["heatmap_center"], tensors["offset_center"], 70
    )
    middle, size = (boxes[:2] + boxes[2:]) / 2, boxes[2:] - boxes[:2]
    radius = size / torch.where(size[0] * size[1] * 16 > 22500, 10.0, 6.0)
    inside = (xy[:, None] - middle[:, :, None]).abs() < radius[:, :, None]
    inside = inside[0] & inside[1] & (classes[:, None] == center_classes)
    best = (inside * center_scores).max(1).values
    return boxes, torch.where((best > 0) & (scores > 0), (2 * scores + best) / 3, -1.0), classes


def decode_centernet(tensors):
    scores, classes, cell, xy = find_peaks(tensors["heatmap_center"], tensors["offset_center"], 100)
    half = gather_cells(tensors["size"], cell) / 2
    return torch.cat([xy - half, xy + half]), scores, classes


DECODERS = {
    "cornernet": lambda tensors: pair_corners(tensors, 100, match_tags),
    "centripetalnet": lambda tensors: pair_corners(tensors, 100, match_shifts),
    "centernet-triplets": decode_triplets,
    "centernet": decode_centernet,
}


@torch.inference_mode()
def decode_in_torch(model, arrays):
    return DECODERS[model]({name: torch.from_numpy(array) for name, array in arrays.items()})


def build_onnx_decoder(model, arrays):
    """Return a function that runs the exported graph on `arrays`."""

    class Graph(torch.nn.Module):
        def forward(self, *inputs):
            return DECODERS[model](dict(zip(arrays, inputs, strict=True)))

    file = io.BytesIO()
    inputs = tuple(map(torch.from_numpy, arrays.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Graph(), inputs, file, input_names=list(arrays), dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda: session.run(None, arrays)
