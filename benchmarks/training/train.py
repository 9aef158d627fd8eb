"""Train one YOLOv5n for each planned run that the results file lacks, and append its mAP.

The runs of one dataset, input size, schedule and seed train in lockstep on the same batches. On a
GPU each run's step is one CUDA graph on its own stream. This module needs only torch, torchvision,
NumPy and Pillow, on Python 3.12 or later.
"""

import argparse
import copy
import multiprocessing
import os
import time
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import torch

from benchmarks.training import runs
from benchmarks.training.data import load_split, sample_mosaics
from benchmarks.training.loss import DetectionLoss
from benchmarks.training.metrics import compute_map
from benchmarks.training.network import BACKBONE_DEPTH, load_pretrained

BATCH_SIZE = 8
WARMUP_FRACTION = 1 / 8
MAX_CANDIDATES = 1000  # per validation image, before NMS
# Anchor sets that have different names but equal values are trained once.
TRAINING_COLUMNS = (*runs.GROUP_COLUMNS, "assigner", "anchors")


class Trainer:
    def __init__(self, network, loss, learning_rate):
        frozen_layers = {
            id(layer): layer
            for layer in network.model[:BACKBONE_DEPTH]
            if not next(layer.parameters()).requires_grad
        }
        self.network, self.loss = copy.deepcopy(network, frozen_layers), loss  # shares those layers
        self.parameters = [p for p in self.network.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": 5e-4},
            {"params": [p for p in self.parameters if p.ndim == 1]},
        ]
        self.optimizer = torch.optim.SGD(groups, 0.0, momentum=0.937, nesterov=True, fused=True)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate

    def run_step(self, boxes, class_targets, valid_mask, *inputs):
        self.optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=boxes.is_cuda, cache_enabled=False):
            logits = self.network(*inputs)
        self.loss.compute_loss(logits, boxes, class_targets, valid_mask).backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, 10.0, foreach=True)
        self.optimizer.step()

    @torch.no_grad()
    def predict_boxes(self, images):
        """Return (N, MAX_CANDIDATES, 6) rows of corners, score and class."""
        self.network.eval()
        rows = []
        for batch in images.split(64):
            logits = self.network(batch / 255)
            scores = logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()
            top_scores, indices = scores.flatten(1).topk(MAX_CANDIDATES)
            boxes = self.loss.decode_boxes(logits, self.loss.priors)
            boxes = boxes.take_along_dim(indices[..., None] // scores.shape[2], 1)
            rows.append(torch.dstack([boxes, top_scores, indices % scores.shape[2]]))
        return torch.cat(rows).cpu().numpy()


def capture_step(run_step):
    """Run a step twice, then return a CUDA graph of it and the stream that it was captured on."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run_step()
        run_step()
        torch.cuda.empty_cache()
        graph.capture_begin()
        run_step()
        graph.capture_end()
    torch.cuda.synchronize()
    return graph, stream


def build_step_function(load_batch, step_functions, device):
    """Return a function that loads one batch and steps every run on it."""
    if device == "cpu":
        return lambda: [function() for function in (load_batch, *step_functions)]
    batch_graph, _ = capture_step(load_batch)
    step_graphs = [capture_step(function) for function in step_functions]
    main_stream = torch.cuda.current_stream()

    def launch_graphs():
        batch_graph.replay()
        batch_ready = main_stream.record_event()
        for graph, stream in step_graphs:
            stream.wait_event(batch_ready)
            with torch.cuda.stream(stream):
                graph.replay()
        for _, stream in step_graphs:
            main_stream.wait_stream(stream)

    return launch_graphs


@cache
def load_splits(directory, input_size, device):
    return [load_split(directory, split, input_size, device) for split in ("train", "val")]


def train_group(keys, arguments, deadline):
    """Train the runs whose TRAINING_COLUMNS are `keys`, and return each key's mAP and mAP50."""
    start_time = time.time()
    if start_time > deadline:
        return {}
    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset, (input_size, step_count, seed, is_frozen) = keys[0][0], map(int, keys[0][1:5])
    training, validation = load_splits(arguments.data_directory / dataset, input_size, device)
    class_count = int(max(training.class_ids.max(), validation.class_ids.max())) + 1
    torch.manual_seed(seed)
    network = load_pretrained(arguments.weights, class_count)
    network.to(device, memory_format=torch.channels_last)
    network.model[:BACKBONE_DEPTH].requires_grad_(not is_frozen)

    def sample_batch():
        images, boxes, class_ids = sample_mosaics(training, BATCH_SIZE)
        class_targets = class_ids[..., None] == torch.arange(class_count, device=device)
        images = images.contiguous(memory_format=torch.channels_last)
        inputs = network.extract_features(images) if is_frozen else [images]
        return boxes, class_targets.float(), class_ids >= 0, *inputs

    def load_batch():
        for buffer, tensor in zip(batch, sample_batch(), strict=True):
            buffer.copy_(tensor)

    batch, learning_rate = sample_batch(), torch.zeros((), device=device)
    losses = [DetectionLoss(runs.parse_anchors(key[6]), key[5], input_size, device) for key in keys]
    trainers = [Trainer(network, loss, learning_rate) for loss in losses]
    step_functions = [partial(trainer.run_step, *batch) for trainer in trainers]
    run_step = build_step_function(load_batch, step_functions, device)
    setup_time = time.time()
    for step in range(1, step_count + 1):
        progress = step / step_count
        learning_rate.fill_(0.01 * min(progress / WARMUP_FRACTION, 1) * (1 - 0.99 * progress))
        run_step()
    expected = validation.boxes.cpu().numpy(), validation.class_ids.cpu().numpy()
    training_time = time.time()
    scores = [compute_map(run.predict_boxes(validation.images), *expected) for run in trainers]
    print(
        f"{' '.join(keys[0][:4])}: {len(keys)} runs; setup {setup_time - start_time:.0f} s, "
        f"training {training_time - setup_time:.0f} s, scoring {time.time() - training_time:.0f} s",
        flush=True,
    )
    return dict(zip(keys, scores, strict=True))


def run_worker_task(keys, arguments, deadline):
    scores = train_group(keys, arguments, deadline)
    torch.cuda.empty_cache()  # releases the memory pools of the group's graphs
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path, help="the CSV file that benchmarks.training.plan wrote")
    parser.add_argument("results", type=Path, help="the CSV file to append to")
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True, help="yolov5n.pt")
    parser.add_argument("--workers", type=int, default=1, help="groups to train at once")
    parser.add_argument("--timeout", type=float, default=float("inf"), help="seconds to start in")
    arguments = parser.parse_args()

    results = runs.read_runs(arguments.results)
    scores = {
        runs.get_key(run, TRAINING_COLUMNS): (float(run["map"]), float(run["map50"]))
        for run in results
    }
    finished_keys = {runs.get_key(run, runs.PLAN_COLUMNS) for run in results}
    pending, groups = defaultdict(list), defaultdict(list)
    for run in runs.read_runs(arguments.plan):
        if runs.get_key(run, runs.PLAN_COLUMNS) not in finished_keys:
            pending[runs.get_key(run, TRAINING_COLUMNS)].append(run)

    def append_results(new_scores):
        rows = [
            run | {"map": f"{mean_ap:.2f}", "map50": f"{mean_ap50:.2f}"}
            for key, (mean_ap, mean_ap50) in new_scores.items()
            for run in pending.pop(key, [])
        ]
        runs.append_runs(arguments.results, rows, runs.RESULT_COLUMNS)

    append_results(scores)
    for key in pending:
        groups[key[: len(runs.GROUP_COLUMNS)]].append(key)
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # lets 32 streams run concurrently
    task = partial(run_worker_task, arguments=arguments, deadline=time.time() + arguments.timeout)
    with multiprocessing.get_context("spawn").Pool(arguments.workers) as pool:
        for new_scores in pool.imap_unordered(task, groups.values()):
            append_results(new_scores)


if __name__ == "__main__":
    main()
