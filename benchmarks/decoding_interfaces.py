"""Each decode feature through each interface, at two input sizes."""

import json
import time
from functools import partial
from urllib.parse import urlencode

import numpy as np
import safetensors.numpy
from tritonclient.utils import np_to_triton_dtype

import boxwright
from benchmarks.decoding_inputs import generate_features
from benchmarks.measuring import (
    MB,
    Connection,
    format_milliseconds,
    print_row,
    print_table_header,
    run_command,
    time_interleaved,
)
from tests.reference import encoding
from tests.servers import run_server


def measure_interfaces(inputs, server):
    """The larger input has ten times the cells, and ten times the objects."""
    columns = ("Python", "Client", "HTTP", "V2", "Command")
    print_table_header(
        "Each feature through each interface", "Feature", "Input", "One max", *columns
    )
    connection, worst = Connection(server), (0, "")
    with boxwright.Client(server.url) as client:
        for (feature, *small), (_, *large) in zip(
            generate_features(1), generate_features(10), strict=True
        ):
            times = []
            for tensors, options in (small, large):
                body = safetensors.numpy.save(tensors)
                flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
                times.append(
                    time_interleaved(
                        partial(_read_tensors, tensors),
                        partial(boxwright.decode, tensors, **options),
                        partial(client.decode, tensors, **options),
                        partial(connection.post, f"/decode?{urlencode(options)}", body),
                        partial(connection.post, *_build_inference_request(tensors, options)),
                        partial(
                            run_command,
                            "decode",
                            inputs.write_file("one.safetensors", body),
                            *flags,
                        ),
                        rounds=2,
                        seconds=0.02,
                    )
                )
                print_row(feature, f"{len(body) / MB:.1f} MB", *map(format_milliseconds, times[-1]))
            for column, before, after in zip(columns, times[0][1:], times[1][1:], strict=True):
                worst = max(worst, (after / before, f"{feature}, {column}"))
    print(f"\nWorst growth for 10x the input: {worst[0]:.1f}x ({worst[1]}).")


def _read_tensors(tensors):
    return [tensor.max() for tensor in tensors.values()]


def _build_inference_request(tensors, options):
    inputs = [
        {
            "name": name,
            "datatype": np_to_triton_dtype(tensor.dtype),
            "shape": tensor.shape,
            "parameters": {"binary_data_size": tensor.nbytes},
        }
        for name, tensor in tensors.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": options | {"binary_data_output": True}})
    body = b"".join([head.encode(), *(tensor.tobytes() for tensor in tensors.values())])
    route = f"/v2/models/{options['model']}/infer"
    return route, body, {"Inference-Header-Content-Length": len(head)}


def measure_cancellation():
    """Cancel the largest NMS job: 1,000 corners of each kind that all pair, in two views."""
    rng, side = np.random.default_rng(0), 256
    tensors = {
        name: np.zeros((2, encoding.count_channels(name, 1), side, side), np.float32)
        for name in encoding.TENSORS["cornernet"]
    }
    for name, half in (("heatmap_tl", slice(side // 2)), ("heatmap_br", slice(side // 2, None))):
        tensors[name][..., half, half] = rng.random((2, 1, side // 2, side // 2))
    route = "/decode?top_k=1000&flip=true&nms=gaussian&sigma=1000&max_detections=1000000"
    with run_server(job_seconds=2) as server:
        started = time.perf_counter()
        status, _ = Connection(server).request(route, safetensors.numpy.save(tensors))
        seconds = time.perf_counter() - started
    print(f"\nNMS on two million boxes, with a limit of 2 s: {status} after {seconds:.2f} s.")


def run_suite(inputs):
    with run_server() as server:
        measure_interfaces(inputs, server)
    measure_cancellation()
