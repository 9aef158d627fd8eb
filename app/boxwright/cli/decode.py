"""`boxwright decode`"""

import argparse
import io
import os
from collections.abc import Sequence
from typing import Any

from boxwright.cli.jobs import connect_client, parse_job
from boxwright.cli.output import check_output, write_output
from boxwright.cli.terminal import print_warnings
from boxwright.decoding.labels import read_labels_option
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.result import DecodeResult
from boxwright.decoding.pipeline import run_decode_job
from boxwright.limits import Limits
from boxwright.options import format_size
from boxwright.tensors.payloads import load_tensor_files

_DRAWING_THRESHOLD = 0.3
_IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help=".npz, .safetensors, .json, or NAME.npy for each tensor. With --ground-truth, a "
        "directory with one such file for each image",
    )
    parser.add_argument(
        "--image",
        help="the source image, which gives --image-size. With -o FILE.png, detections are "
        f"drawn on it, and --score-threshold is {_DRAWING_THRESHOLD} where it would be 0",
    )
    parser.add_argument(
        "--ground-truth",
        metavar="JSON",
        help="a COCO annotation file, which gives image ids, sizes and category ids: write COCO "
        "results for a directory to -o, and print their mAP",
    )
    parser.add_argument(
        "--no-metrics",
        dest="metrics",
        action="store_false",
        help="with --ground-truth, only write the results",
    )
    parsed, option_values = parse_job(parser, DecodeOptions, arguments)
    inputs = [*parsed.files, parsed.image, parsed.ground_truth, option_values.get("labels")]
    check_output(parsed.output, [str(path) for path in inputs if path])
    values = dict(read_labels_option(option_values))
    if parsed.ground_truth or os.path.isdir(parsed.files[0]):
        from boxwright.cli.decode_directory import run_export_check

        run_export_check(parser, parsed, values)
        return
    image_format = parsed.output and _IMAGE_FORMATS.get(parsed.output.suffix.lower())
    if image_format and not parsed.image:
        parser.error(f"-o {parsed.output} is a drawing, which needs --image")
    if parsed.image:
        from boxwright.decoding.output.drawing import draw_detections, load_image

        image = load_image(parsed.image)
        image_size = values.setdefault("image_size", image.size)
        if DecodeOptions.parse_values(values).image_size != [image.size]:
            parser.error(
                f"--image-size {image_size} differs from the image's {format_size(image.size)}"
            )

    result = _decode_files(parsed.files, values, parsed.server)
    if image_format:
        if len(result.images) != 1:
            parser.error(f"the tensors hold {len(result.images)} images, and --image gives one")
        detections = result.images[0]
        if not (result.options.score_threshold or "score_threshold" in values):
            detections = detections[detections.confidence >= _DRAWING_THRESHOLD]
        draw_detections(image, detections, result.labels)
        image.save(content := io.BytesIO(), image_format)
        write_output(content.getvalue(), parsed.output)
    else:
        write_output(result.render() + b"\n", parsed.output)
    print_warnings(result.warnings)


def _decode_files(paths: list[str], values: dict[str, Any], server_url: str | None) -> DecodeResult:
    options, limits = DecodeOptions.parse_values(values), Limits.from_environment()
    tensors = load_tensor_files(paths, limits)
    if server_url:
        with connect_client(server_url) as client:
            return client.decode(tensors, **values)
    return run_decode_job(tensors, options, limits)
