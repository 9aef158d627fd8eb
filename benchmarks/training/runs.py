"""The CSV files of planned runs and of results."""

import csv
from pathlib import Path

# Runs that agree on these columns see the same batches and start from the same weights.
GROUP_COLUMNS = ("dataset", "input_size", "step_count", "seed", "frozen_backbone")
PLAN_COLUMNS = (*GROUP_COLUMNS, "assigner", "anchor_set", "anchors")
RESULT_COLUMNS = (*PLAN_COLUMNS, "map", "map50")


def read_runs(path):
    if not Path(path).exists():
        return []
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def append_runs(path, runs, columns):
    with open(path, "a", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerows(runs)


def get_key(run, columns):
    return tuple(run[column] for column in columns)


def format_anchors(anchors):
    return " ".join(f"{width:.0f}x{height:.0f}" for width, height in anchors)


def parse_anchors(text):
    return [tuple(map(float, pair.split("x"))) for pair in text.split()]
