"""Decoding of a directory of tensor files into a COCO results file, one image at a time."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import IO, Any

import msgspec

from boxwright.decoding.evaluation.ground_truth import GroundTruth, TruthImage
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.pipeline import run_decode_job
from boxwright.errors import BoxwrightError, InputError, Notice, OptionError
from boxwright.limits import Limits
from boxwright.tensors.payloads import load_tensor_files

_SUFFIXES = (".npz", ".npy", ".safetensors", ".json")
MAX_FAILURES = 20
_MAX_EXAMPLES = 5


@dataclass
class DirectoryReport:
    paths_by_image_id: dict[int | str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # a path and its error, for each
    warnings: dict[str, Notice] = field(default_factory=dict)  # by code, counting files
    detection_count: int = 0


def list_tensor_files(directory: str, excluded_paths: list[str]) -> list[str]:
    """List the tensor files in `directory`, and its subdirectories of one image's `.npy` files."""
    excluded = {os.path.realpath(path) for path in excluded_paths}
    try:
        entries = list(os.scandir(os.path.realpath(directory)))
    except OSError as error:
        raise InputError("unreadable_file", f"Cannot read {directory}: {error.strerror}.") from None
    return sorted(
        os.path.join(directory, entry.name)
        for entry in entries
        if (entry.name.lower().endswith(_SUFFIXES) or entry.is_dir())
        and not (entry.name.startswith(".") or entry.path in excluded)
    )


def decode_directory(
    paths: list[str],
    truth: GroundTruth,
    option_values: dict[str, Any],
    results_file: IO[bytes],
    on_progress: Callable[[str, int, int], None],
) -> DirectoryReport:
    """Write a JSON list of every path's detections. It is incomplete if the report has failures."""
    limits, report, options = Limits.from_environment(), DirectoryReport(), None
    results_file.write(b"[")
    for index, path in enumerate(paths):
        on_progress(f"[{'#' * (20 * index // len(paths)):20}]", index, len(paths))
        try:
            is_directory = os.path.isdir(path)
            name = os.path.basename(path)
            image = truth.find_image(name if is_directory else os.path.splitext(name)[0])
            if (other_path := report.paths_by_image_id.setdefault(image.id, path)) != path:
                raise InputError("duplicate_image", f"{other_path} is for the same image.")
            files = list_tensor_files(path, []) if is_directory else [path]
            tensors = load_tensor_files(files, limits)
            if not is_directory and path.lower().endswith(".npy"):
                tensors = {"0": tensors.popitem()[1]}  # the file's name is the image's
            options = options or _resolve_options(tensors, image, truth, option_values)
            result = run_decode_job(
                tensors, options.model_copy(update=_describe_image(image)), limits
            )
        except BoxwrightError as error:
            if not options and (isinstance(error, OptionError) or error.suggestions):
                error.detail = f"{path}: {error}"
                raise  # the options are at fault, so no file can succeed
            report.failures.append(f"{path}: {error}")
            if len(report.failures) == MAX_FAILURES:
                break
            continue
        if rows := result.to_coco():
            results_file.write(b",\n" if report.detection_count else b"")
            results_file.write(memoryview(msgspec.json.encode(rows))[1:-1])
            report.detection_count += len(rows)
        for notice in result.warnings:
            total = report.warnings.get(notice.code) or replace(notice, count=0, examples=[])
            examples = [*total.examples, name][:_MAX_EXAMPLES]
            report.warnings[notice.code] = replace(total, count=total.count + 1, examples=examples)
    results_file.write(b"]\n")
    return report


def _describe_image(image: TruthImage) -> dict[str, Any]:
    return {"image_size": [(round(image.width), round(image.height))], "image_ids": [image.id]}


def _resolve_options(
    tensors: object, image: TruthImage, truth: GroundTruth, option_values: dict[str, Any]
) -> DecodeOptions:
    """Return the options for `format=coco`. A first decode gives the model's classes."""
    values = option_values | _describe_image(image)
    if "category_ids" not in values:
        probe_options = DecodeOptions.parse_values(values | {"format": "json"})
        probe = run_decode_job(tensors, probe_options, Limits.from_environment())
        values["category_ids"] = truth.match_categories(probe.labels, probe.num_classes)
    return DecodeOptions.parse_values(values | {"format": "coco"})
