"""COCO's box metrics, computed by pycocotools."""

import io
from collections.abc import Collection
from contextlib import redirect_stdout

import msgspec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxwright.errors import InputError
from boxwright.io.files import open_file
from boxwright.text import decode_text


def compute_coco_metrics(truth_path: str, results: bytes, image_ids: Collection[int | str]) -> str:
    """Return COCOeval's summary of `results`, a non-empty JSON list, over `image_ids`."""
    with open_file(truth_path) as file:
        document = {"info": {}} | msgspec.json.decode(decode_text(file.read()))
    try:
        # COCOeval needs these fields, and counts a match with the id 0 as no match.
        for number, annotation in enumerate(document["annotations"], 1):
            _, _, width, height = annotation["bbox"]
            annotation.update({"area": width * height, "iscrowd": 0} | annotation, id=number)
        with redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = document
            truth.createIndex()
            evaluation = COCOeval(truth, truth.loadRes(msgspec.json.decode(results)), "bbox")
            evaluation.params.imgIds = list(image_ids)
            evaluation.evaluate()
            evaluation.accumulate()
    except (LookupError, TypeError, ValueError, AssertionError) as error:
        message = f"COCOeval cannot use the annotations of {truth_path}: {error!r}."
        raise InputError("invalid_ground_truth", message) from None
    with redirect_stdout(io.StringIO()) as summary:
        evaluation.summarize()
    return summary.getvalue()
