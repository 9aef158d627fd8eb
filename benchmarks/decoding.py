"""Decoding beside its baselines."""

import json
import os
from functools import partial

import numpy as np

import boxwright
from benchmarks import dense_heatmaps, dense_yolo
from benchmarks.decoding_inputs import load_yolo_outputs
from benchmarks.inputs import build_decode_request
from benchmarks.measuring import (
    COLUMNS,
    RIVAL_SERVICE,
    Connection,
    print_table_header,
    report_speedup,
    report_time_ratio,
    run_command,
)
from tests.helpers import encode_npz
from tests.reference import encoding
from tests.servers import run_server


def check_same_work(model, tensors):
    """Check that the baseline returns the same top scores."""
    theirs = dense_heatmaps.decode_in_torch(model, tensors)[1].sort(descending=True).values[:10]
    ours = boxwright.decode(tensors, model=model).images[0].confidence[:10]
    np.testing.assert_allclose(ours, theirs[theirs > 0], atol=1e-5)


def compare_heatmap_models(inputs):
    print_table_header("Decoding heatmaps, 80 x 128 x 128", *COLUMNS)
    tensors, rng = inputs.coco_sized, np.random.default_rng(0)
    # No real outputs of this size exist for the other models, so they reuse coco_sized's maps.
    borrowed = tensors | {"heatmap_center": tensors["heatmap_tl"][..., ::-1].copy()}
    borrowed |= dict.fromkeys(("offset_center", "shift_tl", "shift_br"), tensors["offset_br"])
    borrowed["size"] = 2 + np.abs(tensors["offset_tl"]) * 20
    for model, names in encoding.TENSORS.items():
        for source, given in {
            "coco_sized": {name: borrowed[name] for name in names},
            "synthetic": encoding.encode_noisy_heatmaps(model, rng),
        }.items():
            check_same_work(model, given)
            case, ours = f"{model}, {source}", partial(boxwright.decode, given, model=model)
            graph = dense_heatmaps.build_onnx_decoder(model, given)
            report_speedup(
                case, ours, "dense ONNX Runtime", graph, 8 if model == "cornernet" else 5
            )
            report_speedup(
                case,
                ours,
                "dense PyTorch",
                partial(dense_heatmaps.decode_in_torch, model, given),
                50,
                rounds=3,
            )


def compare_heatmap_variants(inputs):
    print_table_header("CornerNet on other inputs", *COLUMNS)
    tensors = inputs.coco_sized
    plain, shape = partial(boxwright.decode, tensors), tensors["heatmap_tl"].shape
    for case, heatmap in {
        "constant maps": np.full(shape, -3),
        "maps of three values": np.random.default_rng(0).integers(-3, 0, shape),
        "one long slope": np.linspace(-9, 3, np.prod(shape)).reshape(shape),
    }.items():
        given = tensors | dict.fromkeys(("heatmap_tl", "heatmap_br"), heatmap.astype(np.float32))
        theirs = partial(dense_heatmaps.decode_in_torch, "cornernet", given)
        report_speedup(case, partial(boxwright.decode, given), "dense PyTorch", theirs, 1, rounds=3)

    def build_decode(convert):
        return partial(boxwright.decode, {name: convert(value) for name, value in tensors.items()})

    for case, ours, target in [
        ("Gaussian NMS to 100", partial(plain, nms="gaussian", max_detections=100), 2),
        ("channels last", build_decode(lambda tensor: tensor.transpose(0, 2, 3, 1).copy()), 1.5),
        ("float16", build_decode(lambda tensor: tensor.astype(np.float16)), 1.5),
        ("int8", build_int8_decode(tensors), 1),
        ("batch of 16", build_decode(lambda tensor: tensor.repeat(16, 0)), 32),
    ]:
        report_time_ratio(case, ours, "one plain decode", plain, target)


def build_int8_decode(tensors, **options):
    integers, quantization = {}, {}
    for name, tensor in tensors.items():
        integers[name], quantization[name], _ = encoding.quantize_array(tensor)
    return partial(boxwright.decode, integers, quantization=quantization, **options)


def compare_yolo(inputs):
    print_table_header("Decoding YOLO at 640, 80 classes", *COLUMNS)
    heads, v5_export, v8_export = load_yolo_outputs(inputs)
    build = partial(dense_yolo.build_dense_yolov5_decoder, encoding.YOLOS["yolov5"], heads)
    dense, tuned = dense_yolo.decode_yolov5_export_dense, dense_yolo.decode_yolov5_export_tuned
    for case, tensors, rival, theirs, target in [
        ("raw heads", heads, "dense NumPy and OpenCV", build(dense), 15),
        ("raw heads", heads, "the same, scoring only rows that pass", build(tuned), None),
        ("export", v5_export, "tuned NumPy and OpenCV", partial(tuned, v5_export), None),
    ]:
        ours = partial(boxwright.decode, tensors, model="yolov5", input_size=640)
        np.testing.assert_allclose(ours().images[0].confidence, theirs(), atol=1e-5)
        report_speedup(f"yolov5, {case}", ours, rival, theirs, target)

    fractions = v8_export.copy()
    fractions[:, :4] /= 640
    for case, model, tensors in [("raw heads", "yolov5", heads), ("export", "yolov8", [fractions])]:
        given, options = dict(enumerate(tensors)), {"model": model, "input_size": 640}
        floats = partial(boxwright.decode, given, **options)
        report_time_ratio(
            f"{model}, {case}, int8", build_int8_decode(given, **options), "float32", floats, 1
        )


def compare_payloads(inputs, server):
    print_table_header("POST /decode, 11 MB", *COLUMNS)
    targets = {"safetensors": 1.5, "V2": 1.5, "npz": 2.5, "npz form": 2.5, "npy": 2.5}
    with run_server(command=RIVAL_SERVICE) as rival:
        ours, theirs = Connection(server), Connection(rival)
        for payload, target in targets.items():
            route, *request = build_decode_request(payload, inputs.coco_sized)
            drain = partial(theirs.post, "/drain", *request)
            report_time_ratio(
                payload, partial(ours.post, route, *request), "draining the body", drain, target
            )


def compare_export_check(inputs, file_count=5000):
    """The command's time includes its startup. The files are hard links, so all are cached."""
    print_table_header(f"COCO results for {file_count:,} YOLOv8 outputs at 640", *COLUMNS)
    source = inputs.write_file("output.npz", encode_npz({"output0": load_yolo_outputs(inputs)[2]}))
    (directory := inputs.scratch / "outputs").mkdir()
    for index in range(file_count):
        os.link(source, directory / f"{index}.npz")
    images = [
        {"id": index, "width": 640, "height": 320 + index % 320} for index in range(file_count)
    ]
    truth = json.dumps({"images": images, "categories": [{"id": index} for index in range(80)]})
    flags = ["--ground-truth", inputs.write_file("truth.json", truth.encode()), "--no-metrics"]
    flags += ["--model=yolov8", "--input-size=640", "--resize=letterbox"]
    ours = partial(run_command, "decode", directory, *flags, "-o", inputs.scratch / "results.json")

    def load_files():
        for path in directory.iterdir():
            with np.load(path) as archive:
                archive["output0"]

    report_time_ratio("the command", ours, "numpy.load", load_files, 1.5, rounds=1)


def run_suite(inputs):
    compare_heatmap_models(inputs)
    compare_heatmap_variants(inputs)
    compare_yolo(inputs)
    compare_export_check(inputs)
    with run_server() as server:
        compare_payloads(inputs, server)
