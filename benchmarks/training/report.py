"""Print the tables of docs/verdict.md from results files, and draw its plot.

python -m benchmarks.training.report PLOT.png RESULTS.csv [RESULTS.csv ...]
"""

import sys
from collections import defaultdict
from itertools import chain

import numpy as np
from matplotlib.figure import Figure

from benchmarks.training import runs
from benchmarks.training.prepare import DATASETS

ASSIGNER_TITLES = {
    "ratio": "Size ratio (YOLOv5)",
    "best_iou": "Best IoU (YOLOv3)",
    "iou_thresh": "IoU threshold (YOLOv4)",
}


def load_cases(paths):
    """Map (schedule, assigner), then (dataset, input size), anchor set and seed to the mAP."""
    cases = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for run in chain.from_iterable(map(runs.read_runs, paths)):
        schedule = f"{run['step_count']} steps" + ", frozen backbone" * int(run["frozen_backbone"])
        by_case = cases[schedule, run["assigner"]]
        scores = by_case[run["dataset"], int(run["input_size"])]
        scores[run["anchor_set"]][run["seed"]] = float(run["map"])
    return cases


def compute_gains(scores, name):
    """Return one anchor set's mAP minus the default anchors', for each seed."""
    return np.array([value - scores["default"][seed] for seed, value in scores[name].items()])


def compute_seed_noise(by_case):
    """Return the pooled standard deviation between seeds of a gain over the default anchors."""
    gains = [compute_gains(scores, name) for scores in by_case.values() for name in scores]
    variances = [values.var(ddof=1) for values in gains if len(values) > 1 and values.any()]
    return np.sqrt(np.mean(variances)) if variances else np.nan


def print_cases(by_case):
    names = sorted({name for scores in by_case.values() for name in scores} - {"default"})
    print(f"| Dataset | Role | Input | Seeds | default | {' | '.join(names)} |")
    print("|---" * (5 + len(names)) + "|")
    for (dataset, input_size), scores in sorted(by_case.items()):
        baseline = list(scores["default"].values())
        cells = [dataset, DATASETS[dataset]["role"], input_size, len(baseline)]
        cells.append(f"{np.mean(baseline):.1f}")
        cells += [f"{compute_gains(scores, n).mean():+.1f}" if n in scores else "" for n in names]
        print(f"| {' | '.join(map(str, cells))} |")


def print_targets(by_case, role):
    gains = [
        {name: compute_gains(scores, name).mean() for name in scores}
        for (dataset, _), scores in by_case.items()
        if DATASETS[dataset]["role"] == role and "recommended" in scores
    ]
    if not gains:
        return
    recommended = np.array([case["recommended"] for case in gains])
    shortfall = np.mean([max(case.values()) for case in gains] - recommended)
    print(
        f"- {role}, {len(gains)} cases: recommended is {recommended.mean():+.2f} against default "
        f"({recommended.min():+.1f} to {recommended.max():+.1f}), {shortfall:.2f} below the best"
    )
    if leads := [c["recommended"] - c["autoanchor"] for c in gains if "autoanchor" in c]:
        print(f"  and {np.mean(leads):+.2f} against autoanchor")


def draw_plot(cases, path):
    """Plot the schedule that has the most cases: one row per case, one panel per assigner."""
    schedule, _ = max(cases, key=lambda key: len(cases[key]))
    assigners = [assigner for assigner in ASSIGNER_TITLES if (schedule, assigner) in cases]
    rows = {row for assigner in assigners for row in cases[schedule, assigner]}
    rows = sorted(rows, key=lambda row: (DATASETS[row[0]]["role"], row))
    figure = Figure((9, 1.5 + 0.25 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(assigners), sharex=True, sharey=True, squeeze=False)[0]
    styles = {
        "fitted": {"marker": "x", "color": "#d55e00"},
        "spread": {"marker": ".", "color": "#0072b2"},
        "recommended": {"marker": "o", "facecolors": "none", "edgecolors": "black", "s": 80},
    }
    for panel, assigner in zip(panels, assigners, strict=True):
        by_case = cases[schedule, assigner]
        panel.axvline(0, color="0.6", linewidth=1, zorder=0)
        for name, style in styles.items():
            indices = [index for index, row in enumerate(rows) if name in by_case.get(row, ())]
            gains = [compute_gains(by_case[rows[index]], name).mean() for index in indices]
            panel.scatter(gains, indices, label=name, **style)
        panel.set(title=ASSIGNER_TITLES[assigner], xlabel="mAP points over the default anchors")
        panel.grid(axis="y", color="0.93")
        panel.set_axisbelow(True)
    labels = [f"{name} {size} ({DATASETS[name]['role']})" for name, size in rows]
    panels[0].set_yticks(range(len(rows)), labels)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=90)


def main(plot_path, *results_paths):
    cases = load_cases(results_paths)
    for (schedule, assigner), by_case in sorted(cases.items()):
        print(f"\n## {ASSIGNER_TITLES[assigner]}, {schedule}\n")
        print_cases(by_case)
        print(f"\n- Seed noise (nan with one seed): {compute_seed_noise(by_case):.2f}")
        for role in ("choose", "judge"):
            print_targets(by_case, role)
    draw_plot(cases, plot_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
