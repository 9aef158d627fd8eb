"""Append runs to a plan: each anchor set, for each dataset, input size, assigner and seed."""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import boxwright
from benchmarks.autoanchor import run_autoanchor
from benchmarks.training import runs
from benchmarks.training.data import read_labels
from benchmarks.training.prepare import DATASETS

MODELS = {"ratio": "yolov5", "best_iou": "yolov3", "iou_thresh": "yolov4"}
# The pretrained network has these anchors, so they are the default under every assigner.
DEFAULT_ANCHORS = np.array(
    runs.parse_anchors("10x13 16x30 33x23 30x61 62x45 59x119 116x90 156x198 373x326")
)
ANCHOR_SETS = ("default", "fitted", "spread", "recommended", "autoanchor", "per_level")


def select_autoanchor_set(sizes):
    """YOLOv5 keeps its anchors unless they match at most 98% of the boxes and a fit has more."""

    def compute_recall(anchors):
        return (np.abs(np.log2(sizes[:, None] / anchors)).max(2).min(1) < 2).mean()

    if compute_recall(DEFAULT_ANCHORS) > 0.98:
        return DEFAULT_ANCHORS
    anchors = run_autoanchor(sizes)
    return max(DEFAULT_ANCHORS, anchors[anchors.prod(1).argsort()], key=compute_recall)


def fit_per_level(sizes, metric):
    """Fit three anchors per level, to the boxes whose best default anchor is on that level."""
    overlaps = np.minimum(sizes[:, None], DEFAULT_ANCHORS).prod(2)
    ious = overlaps / (sizes.prod(1)[:, None] + DEFAULT_ANCHORS.prod(1) - overlaps)
    levels = np.split(DEFAULT_ANCHORS, 3)
    for index in range(len(levels)):
        level_sizes = sizes[ious.argmax(1) // 3 == index]
        if len(level_sizes) >= 12 and len(level_sizes) > 0.02 * len(sizes):
            result = boxwright.fit_anchors(level_sizes, model="yolov2", k=3, metric=metric)
            levels[index] = result.anchors
    return np.vstack(levels)


def build_anchor_sets(directory, input_size, assigner):
    sizes = np.vstack([rows[:, 3:] for *_, rows in read_labels(directory, "train", input_size)])
    fit_dataset = partial(boxwright.fit_anchors, directory / "data.yaml", resize="letterbox")
    result = fit_dataset(
        model=MODELS[assigner],
        input_size=input_size,
        compare=DEFAULT_ANCHORS.tolist(),
        anchor_set="spread",
    )
    return {
        "default": DEFAULT_ANCHORS,
        "fitted": result.anchors,
        "spread": result.spread.anchors,
        "recommended": result.verdict.anchors,
        "per_level": fit_per_level(sizes, result.options.metric),
    } | ({"autoanchor": select_autoanchor_set(sizes)} if assigner == "ratio" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path, help="the CSV file to append to")
    parser.add_argument("--data-directory", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--input-sizes", nargs="+", type=int, default=[256])
    parser.add_argument("--assigners", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--anchor-sets", nargs="+", choices=ANCHOR_SETS, default=ANCHOR_SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--step-count", type=int, default=800)
    parser.add_argument("--frozen-backbone", action="store_true", help="train neck and heads only")
    arguments = parser.parse_args()
    rows = []
    for case in product(arguments.datasets, arguments.input_sizes, arguments.assigners):
        dataset, input_size, assigner = case
        anchor_sets = build_anchor_sets(arguments.data_directory / dataset, input_size, assigner)
        rows += [
            {
                "dataset": dataset,
                "input_size": input_size,
                "step_count": arguments.step_count,
                "seed": seed,
                "frozen_backbone": int(arguments.frozen_backbone),
                "assigner": assigner,
                "anchor_set": name,
                "anchors": runs.format_anchors(anchors),
            }
            for name, anchors in anchor_sets.items()
            if name in arguments.anchor_sets
            for seed in arguments.seeds
        ]
    runs.append_runs(arguments.plan, sorted(rows, key=lambda row: row["seed"]), runs.PLAN_COLUMNS)


if __name__ == "__main__":
    main()
