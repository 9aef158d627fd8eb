"""Reading annotations, each case side by side with its baseline."""

import json
import os
import subprocess
import tracemalloc
from functools import partial

import numpy as np

from benchmarks import classic
from benchmarks.inputs import encode_form
from benchmarks.measuring import (
    COLUMNS,
    MB,
    Connection,
    print_row,
    print_table_header,
    report_speedup,
    report_time_ratio,
    run_command,
    time_interleaved,
)
from boxwright.annotations.containers.local import open_local
from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.pipeline import read_dataset
from boxwright.limits import Limits
from tests.helpers import read_annotations
from tests.reference import datasets
from tests.servers import run_server

# The counts of COCO's instances_train2017.json, whose polygons bring it to about 457 MB.
_COCO_IMAGES, _COCO_BOXES, _VERTICES = 118_287, 860_001, 26
_DISTINCT_OUTLINES = 5000
_MAX_GROWTH = 12  # of time and of memory, for 10 times the input


def prepare_calc_anchors(darknet, directory):
    """Return a callable that runs darknet on `directory`. It needs an image list, but no images."""
    labels = [path for path in sorted(directory.rglob("*.txt")) if path.name != "classes.txt"]
    files = {
        "train.txt": "".join(f"{path.with_suffix('.jpg')}\n" for path in labels),
        "obj.data": "classes = 20\ntrain = train.txt\n",
    }
    cwd = datasets.write_files(files, directory.with_name(f"{directory.name}_darknet"))
    arguments = [darknet.resolve(), "detector", "calc_anchors", "obj.data"]
    arguments += ["-num_of_clusters", "9", "-width", "416", "-height", "416"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return partial(subprocess.run, arguments, cwd=cwd, check=True, **streams)


def read_directory(directory):
    read_dataset(open_local(directory, Limits()), ReadingOptions(), "stretch", lambda *_: None)


def read_raw_files(directory):
    for parent, _, names in os.walk(directory):
        for name in names:
            descriptor = os.open(f"{parent}/{name}", os.O_RDONLY)
            os.read(descriptor, 1 << 16)
            os.close(descriptor)


def benchmark_yolo_directories(inputs):
    for case, name, report, target in [
        ("VOC 2007", "voc2007", report_time_ratio, 1.5),
        ("WIDER FACE", "voc_widerface", report_speedup, 2),
    ]:
        directory = inputs.write_yolo_directory(name)
        ours, baseline = partial(read_directory, directory), partial(read_raw_files, directory)
        report_time_ratio(f"{case} as YOLO labels, reading", ours, "os.read", baseline, None)
        if inputs.darknet:
            ours = partial(run_command, "anchors", directory)
            theirs = prepare_calc_anchors(inputs.darknet, directory)
            report(f"{case} as YOLO labels, whole command", ours, "calc_anchors", theirs, target)


def benchmark_voc_zip(inputs):
    path = inputs.get_voc_zip("voc2007")
    form, baseline = encode_form({"file": path.read_bytes()}), partial(classic.load_boxes, path)
    with run_server() as server:
        ours = partial(Connection(server).post, "/anchors", *form)
        report_time_ratio("VOC 2007, HTTP request", ours, "zipfile and ElementTree", baseline, 0.25)


def measure_peak_bytes(work):
    """Traces Python's and NumPy's allocations, but not the XML parser's."""
    tracemalloc.start()
    work()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def benchmark_scaling():
    print_table_header("Reading 10,000 images against 1,000", "Format", "Time", "Memory", "Target")
    images = datasets.make_random_dataset(7, 10_000)
    for name, write in datasets.WRITERS.items():
        archives = (datasets.pack_zip(write(subset)) for subset in (images[:1000], images))
        works = [partial(read_annotations, archive) for archive in archives]
        pairs = time_interleaved(*works, rounds=3, seconds=0), map(measure_peak_bytes, works)
        ratios = [large / small for small, large in pairs]
        target = f"{_MAX_GROWTH}x{' MISSED' * (max(ratios) > _MAX_GROWTH)}"
        print_row(name, *(f"{ratio:.1f}x" for ratio in ratios), target)


def write_large_coco(path):
    """Synthetic, with the keys of the real file in their order."""
    rng = np.random.default_rng(0)
    images = [
        {"license": 3, "file_name": f"{number:012}.jpg", "height": 480, "width": 640, "id": number}
        | dict.fromkeys(("coco_url", "flickr_url"), f"http://example.com/images/{number:024}.jpg")
        for number in range(_COCO_IMAGES)
    ]
    outlines = rng.uniform(0, 480, (_DISTINCT_OUTLINES, 2 * _VERTICES)).round(2).tolist()
    outlines = [json.dumps(xy, separators=(",", ":")) for xy in outlines]
    sizes = np.exp(rng.normal(4, 0.9, (_COCO_BOXES, 1)) + rng.normal(0, 0.3, (_COCO_BOXES, 2)))
    sizes = sizes.clip(2, 470)
    boxes = np.hstack([rng.random(sizes.shape) * ((640, 480) - sizes), sizes]).round(2).tolist()
    annotations = (
        f'{{"segmentation": [{outlines[number % len(outlines)]}],"area": {box[2] * box[3]},'
        f'"iscrowd": 0,"image_id": {number % _COCO_IMAGES},"bbox": {box},'
        f'"category_id": {number % 80},"id": {number}}}'
        for number, box in enumerate(boxes)
    )
    categories = [{"id": number, "name": f"class {number}"} for number in range(80)]
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)},"annotations": [{",".join(annotations)}')
        file.write(f'],"categories": {json.dumps(categories)}}}')
    return path


def benchmark_large_coco(inputs):
    path, peaks = write_large_coco(inputs.scratch / "instances.json"), []
    report_speedup(
        f"COCO, {path.stat().st_size / MB:.0f} MB with polygons, whole command",
        lambda: peaks.append(run_command("anchors", path)),
        "json.load",
        lambda: json.loads(path.read_bytes()),
        4,
        rounds=2,
    )
    print(f"\nThe command's peak memory on that COCO file: {max(peaks) / MB:.0f} MB.")


def run_suite(inputs):
    print_table_header("Reading annotations", *COLUMNS)
    benchmark_yolo_directories(inputs)
    benchmark_voc_zip(inputs)
    benchmark_large_coco(inputs)
    benchmark_scaling()
