"""`boxwright decode DIRECTORY --ground-truth JSON`"""

import argparse
import tempfile
from importlib.util import find_spec
from typing import Any

from boxwright.cli.output import write_output
from boxwright.cli.terminal import print_message, print_warnings, show_progress
from boxwright.decoding.evaluation.directory import (
    MAX_FAILURES,
    decode_directory,
    list_tensor_files,
)
from boxwright.decoding.evaluation.ground_truth import GroundTruth
from boxwright.errors import InputError

_INSTALL_COMMAND = "pip install pycocotools"


def run_export_check(
    parser: argparse.ArgumentParser, parsed: argparse.Namespace, option_values: dict[str, Any]
) -> None:
    """Write the COCO results of a directory of outputs, and print their metrics."""
    directory, *other_paths = parsed.files
    if not parsed.ground_truth:
        parser.error(f"{directory} is a directory, which needs --ground-truth")
    if other_paths:
        parser.error(f"--ground-truth takes one directory, and got {len(parsed.files)} paths")
    for name in ("image", "server", "image_size", "image_ids"):
        if getattr(parsed, name):
            parser.error(f"--{name.replace('_', '-')} does not apply with --ground-truth")
    prints_metrics = parsed.metrics and find_spec("pycocotools")
    if not (parsed.output or prints_metrics):
        parser.error(f"give -o for a results file, or run {_INSTALL_COMMAND} for the metrics")
    truth = GroundTruth(parsed.ground_truth)
    excluded_paths = [parsed.ground_truth, parsed.output, parsed.config, parsed.labels]
    if not (paths := list_tensor_files(directory, [str(path) for path in excluded_paths if path])):
        raise InputError(
            "empty_input", f"{directory} has no .npz, .npy, .safetensors or .json file."
        )

    try:
        with tempfile.TemporaryFile() as results_file:
            with show_progress() as on_progress:
                report = decode_directory(paths, truth, option_values, results_file, on_progress)
            for failure in report.failures:
                print_message(f"error: {failure}")
            if report.failures:
                count = f"{len(report.failures)}{'+' * (len(report.failures) == MAX_FAILURES)}"
                message = f"{count} of {len(paths):,} files failed, so there are no results."
                raise InputError("failed_files", message)
            if parsed.output:
                write_output(results_file, parsed.output)
            results_file.seek(0)
            results = results_file.read() if prints_metrics else b""
    except OSError as error:
        message = f"Cannot write a temporary file in TMPDIR: {error.strerror}."
        raise InputError("unwritable_file", message) from None

    print_warnings(report.warnings.values())
    print_message(f"{report.detection_count:,} detections in {len(paths):,} images")
    if missing_count := truth.image_count - len(paths):
        subject = f"{missing_count:,} of the ground truth's {truth.image_count:,} images"
        print_message(f"warning: {subject} have no file, and are not evaluated")
    if prints_metrics and report.detection_count:
        from boxwright.decoding.evaluation.coco_metrics import compute_coco_metrics

        summary = compute_coco_metrics(parsed.ground_truth, results, report.paths_by_image_id)
        write_output(summary.encode(), None)
    elif parsed.metrics and not prints_metrics:
        print_message(f"for the COCO metrics, run {_INSTALL_COMMAND}")
