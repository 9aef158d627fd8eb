"""Every format, detector and payload, through every interface, at three synthetic sizes."""

import zipfile
from functools import partial
from urllib.parse import urlencode

import numpy as np

import boxwright
from benchmarks.inputs import build_decode_request, encode_payload_files
from benchmarks.measuring import (
    MB,
    Connection,
    format_milliseconds,
    print_row,
    print_table_header,
    read_peak_memory,
    run_command,
    time_interleaved,
)
from boxwright.io.files import map_file
from boxwright.limits import Limits
from boxwright.tensors.payloads import read_payloads
from tests.reference import datasets, encoding
from tests.servers import run_server

COLUMNS = ("Input", "Size", "Floor", "Python", "Command", "HTTP", "Command's peak", "Server's peak")
IMAGES = {"small": 100, "usual": 5000, "10x": 50_000}
MODELS = ("yolov5", "retinanet", "faster-rcnn", "ssd300")
TENSOR_SHAPES = {"small": (1, 20, 64), "usual": (1, 80, 128), "10x": (10, 80, 128)}


class GrowthTracker:
    """The worst factor from the usual size to ten times it."""

    def __init__(self):
        self._usual, self.worst = None, (0, "")

    def measure_case(self, *case):
        with run_server() as server:
            self._measure_on_server(server, *case)

    def _measure_on_server(self, server, case, size, baseline, in_python, words, request):
        peaks, connection = [0], Connection(server)
        works = [baseline, in_python, words and (lambda: peaks.append(run_command(*words)))]
        works.append(partial(connection.post, *request))
        medians = iter(time_interleaved(*filter(None, works), rounds=3, seconds=0.05))
        times = [next(medians) if work else 0 for work in works]
        memory = [max(peaks), read_peak_memory(server.list_processes()[:2])]
        cells = [format_milliseconds(t) if t else "" for t in times] + [
            f"{m / MB:.0f} MB" if m else "" for m in memory
        ]
        print_row(case, size, *cells)
        figures = dict(zip(COLUMNS[3:], times[1:] + memory, strict=True))
        if size == "10x":
            for name, usual in self._usual.items():
                if usual:
                    self.worst = max(self.worst, (figures[name] / usual, f"{case}, {name}"))
        self._usual = figures

    def print_report(self):
        print(f"\nWorst growth for 10x the input: {self.worst[0]:.1f}x ({self.worst[1]}).")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            archive.read(member)


def measure_anchors(inputs):
    print_table_header("Anchors. The floor is zipfile reading the members", *COLUMNS)
    growth, sample_images = GrowthTracker(), datasets.make_random_dataset(11, max(IMAGES.values()))
    cases = [(name, write, {}) for name, write in datasets.WRITERS.items()]
    cases += [(name, write, {"resize": "none"}) for name, write in datasets.UNSIZED_WRITERS.items()]
    cases += [(f"coco, {model}", datasets.to_coco, {"model": model}) for model in MODELS]
    for name, write, options in cases:
        flags = [f"--{option}={value}" for option, value in options.items()]
        for size, images in IMAGES.items():
            path = inputs.write_file(
                "dataset.zip", datasets.pack_zip(write(sample_images[:images]))
            )
            growth.measure_case(
                name,
                size,
                partial(read_members, path),
                partial(boxwright.fit_anchors, path, **options),
                ("anchors", path, *flags),
                (f"/anchors?{urlencode(options)}", path.read_bytes()),
            )
    growth.print_report()


def read_files(paths):
    for path in paths:
        path.read_bytes()


def decode_files(paths, model):
    files = [(path.name, map_file(path)) for path in paths]
    boxwright.decode(read_payloads(files, Limits()), model=model)


def measure_decoding(inputs):
    print_table_header("Decoding from files. The floor is reading them", *COLUMNS)
    growth = GrowthTracker()
    cases = [(model, "safetensors") for model in encoding.TENSORS]
    cases += [("cornernet", payload) for payload in ("npz", "npy", "V2", "json")]
    for model, payload in cases:
        for size, (batch, classes, side) in TENSOR_SHAPES.items():
            if (payload, size) == ("json", "10x"):  # past BOXWRIGHT_MAX_JSON_BYTES
                continue
            single = encoding.encode_noisy_heatmaps(model, np.random.default_rng(11), classes, side)
            tensors = {name: tensor.repeat(batch, 0) for name, tensor in single.items()}
            request = build_decode_request(payload, tensors, model)
            files = (
                {"body": request[1]} if payload == "V2" else encode_payload_files(payload, tensors)
            )
            paths = [
                inputs.write_file(f"tensors/{name}", content) for name, content in files.items()
            ]
            local = (partial(decode_files, paths, model), ("decode", *paths, "--model", model))
            growth.measure_case(
                f"{model}, {payload}", size, partial(read_files, paths),
                *((None, None) if payload == "V2" else local), request,
            )  # fmt: skip
    growth.print_report()


def run_suite(inputs):
    measure_anchors(inputs)
    measure_decoding(inputs)
