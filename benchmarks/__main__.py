"""python -m benchmarks [SUITE ...] [--data FOLDER] [--darknet BINARY]"""

import argparse
import compileall
import os
import platform
import tempfile
from importlib import import_module, metadata
from pathlib import Path

import boxwright

SUITES = (
    "reading",
    "fitting",
    "assignment",
    "decoding",
    "decoding_interfaces",
    "dense_models",
    "matrix",
    "load",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
parser.add_argument("--data", type=Path, help="real data; without it, synthetic stand-ins are used")
parser.add_argument("--darknet", type=Path, help="a darknet binary, to time its calc_anchors")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()}")

versions = [f"{name} {metadata.version(name)}" for name in ("numpy", "torch", "onnxruntime")]
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {', '.join(versions)}")
print("Inputs:", "real where named" if arguments.data else "synthetic stand-ins")
compileall.compile_dir(Path(boxwright.__file__).parent, quiet=1)  # as an install would
with tempfile.TemporaryDirectory() as scratch:
    inputs = import_module("benchmarks.inputs").Inputs(
        arguments.data, arguments.darknet, Path(scratch)
    )
    for suite in arguments.suites or SUITES:
        import_module(f"benchmarks.{suite}").run_suite(inputs)
