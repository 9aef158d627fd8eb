"""The fit alone, on sizes already in memory: its speed and its quality beside the peers'."""

import itertools
import json
import re
import subprocess
import sys
import time
from functools import partial

import numpy as np

import boxwright
from benchmarks import classic
from benchmarks.autoanchor import run_autoanchor
from benchmarks.measuring import (
    COLUMNS,
    MB,
    print_row,
    print_table_header,
    report_speedup,
    report_time_ratio,
    run_command,
    time_call,
)
from tests.helpers import encode_npy
from tests.reference.anchors import compute_mean_score, compute_scores, make_scene_sizes

K = 9
SEEDS = range(5)
IOU_TOLERANCE = 0.0002
# Small boxes are the hardest case, since one pixel is a large fraction of an anchor's side.
SMALL_BOXES = {"about 3 px": 12, "about 6 px": 22, "about 12 px": 45}


def cycle_seeds(work):
    """One run of the classic algorithm can take twice as long as the next."""
    seeds = itertools.cycle(SEEDS)
    return lambda: work(seed=next(seeds))


def report_fit_speed(inputs):
    print_table_header("Fitting, from sizes in memory", *COLUMNS)
    path = inputs.get_voc_zip("voc2007")
    boxes = classic.load_boxes(path)
    fit = cycle_seeds(partial(boxwright.fit_anchors, boxes * 416))
    run_script = cycle_seeds(partial(classic.cluster_boxes, boxes, K))
    report_speedup("VOC 2007", fit, "classic clustering", run_script, 100, seconds=0.5)
    sizes = boxwright.fit_anchors(path, model="yolov5", split="all").sizes
    fit = cycle_seeds(partial(boxwright.fit_anchors, sizes, model="yolov5"))
    evolution = cycle_seeds(partial(run_autoanchor, sizes))
    report_speedup("VOC 2007, for yolov5", fit, "autoanchor", evolution, 30, seconds=0.5)
    small = make_scene_sizes(0, 1_100_000, SMALL_BOXES["about 6 px"])
    all_boxes, a_tenth = (
        cycle_seeds(partial(boxwright.fit_anchors, subset)) for subset in (small, small[::10])
    )
    report_time_ratio(
        "1,100,000 small boxes", all_boxes, "a tenth of them", a_tenth, 12, seconds=0.5
    )


def report_command_speed(inputs):
    print_table_header("The whole command", *COLUMNS)
    path = inputs.get_voc_zip("voc2007")

    def run_script(seed):
        arguments = [sys.executable, classic.__file__, path, str(seed)]
        subprocess.run(arguments, capture_output=True, check=True)

    ours = partial(run_command, "anchors", path, "--split", "all")
    report_speedup("VOC 2007", ours, "classic script", cycle_seeds(run_script), 10)
    many = np.exp(np.random.default_rng(0).normal(4, 0.6, (10_000_000, 2)))
    array, peaks = inputs.write_file("many.npy", encode_npy(many)), []
    seconds = time_call(lambda: peaks.append(run_command("anchors", array)))
    above = (peaks[0] - many.nbytes) / MB
    print(f"\nTen million boxes: {seconds:.1f} s, and a peak of {above:.0f} MB above the input.")


def run_lloyd(sizes, average, seed):
    """k-means by IoU, vectorized so that many starts on many boxes are affordable."""
    sizes = np.asfortranarray(sizes)
    centers = sizes[np.random.default_rng(seed).choice(len(sizes), K, replace=False)]
    before = None
    for _ in range(300):
        nearest = np.argmax([compute_scores(sizes, center) for center in centers], axis=0)
        if np.array_equal(nearest, before):
            break
        for index in np.unique(nearest):
            centers[index] = average(sizes[nearest == index], axis=0)
        before = nearest
    return centers


def run_calc_anchors(darknet, directory, sizes):
    """darknet's own anchors, from one label file that holds every size."""
    np.savetxt(directory / "boxes.txt", sizes / 416, "0 0.5 0.5 %.8f %.8f")
    (directory / "train.list").write_text("boxes.jpg\n")
    (directory / "boxes.data").write_text("classes=1\ntrain=train.list\n")
    time.sleep(1)  # it is seeded from the clock's seconds
    arguments = (
        f"detector calc_anchors boxes.data -num_of_clusters {K} -width 416 -height 416".split()
    )
    subprocess.run(
        [darknet, *arguments], cwd=directory, input=b"\n", capture_output=True, check=True
    )
    return np.array(re.findall(r"\d+", (directory / "anchors.txt").read_text()), float).reshape(
        K, 2
    )


def compute_best_peer_score(inputs, sizes):
    """Ten classic starts, and three of darknet or, without it, of its mean update."""
    found = [run_lloyd(sizes, np.median, seed) for seed in range(10)]
    for seed in range(3):
        if inputs.darknet:
            found.append(run_calc_anchors(inputs.darknet, inputs.scratch, sizes))
        else:
            found.append(run_lloyd(sizes, np.mean, seed))
    return max(compute_mean_score(sizes, anchors.round().clip(1)) for anchors in found)


def report_margin(case, sizes, theirs):
    ours = [
        compute_mean_score(sizes, boxwright.fit_anchors(sizes, seed=seed).anchors) for seed in SEEDS
    ]
    worst = min(ours) - theirs
    goal = f"-{IOU_TOLERANCE}" if worst >= -IOU_TOLERANCE else "MISSED"
    print_row(
        case, f"{len(sizes):,}", f"{np.mean(ours):.5f}", f"{theirs:.5f}", f"{worst:+.5f}", goal
    )


def report_quality(inputs):
    title = f"Mean IoU at k={K}, over {len(SEEDS)} seeds"
    print_table_header(title, "Set", "Boxes", "Boxwright", "Best peer", "Minimum margin", "Target")
    for seed, (case, typical) in enumerate(SMALL_BOXES.items()):
        sizes = make_scene_sizes(seed, 110_000, typical)
        report_margin(f"Synthetic, {case}", sizes, compute_best_peer_score(inputs, sizes))
    if inputs.real:
        # These peers' figures come with the data, since differential evolution takes minutes.
        directory = inputs.real / "datasets"
        for name, expected in json.loads((directory / "expected.json").read_text()).items():
            sizes = boxwright.fit_anchors(directory / f"{name}.zip", split="all").sizes
            report_margin(name, sizes, expected["best_peer_mean_iou"])


def run_suite(inputs):
    report_fit_speed(inputs)
    report_command_speed(inputs)
    report_quality(inputs)
