"""The JSON form of a decode result."""

from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np

from boxwright.decoding.candidates import CORNER_SCORES, LANDMARKS, VALUES, VISIBILITY
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.result import Coordinates, DecodeResult, Detections
from boxwright.errors import Notice


class Detection(TypedDict):
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 (xyxy), in the pixels or cells that `coordinates` names."""
    score: float
    """The confidence, from 0 to 1."""
    class_id: int
    """The index of the class, from 0."""
    label: NotRequired[str]
    """The name of the class, if `labels` was given."""
    tl_score: NotRequired[float]
    """A corner model's score for the top-left corner, from 0 to 1."""
    br_score: NotRequired[float]
    """A corner model's score for the bottom-right corner, from 0 to 1."""
    landmarks: NotRequired[list[tuple[float, float]]]
    """x and y of each landmark or keypoint, in the coordinates of `box`. They are not clipped."""
    visibility: NotRequired[list[float]]
    """A pose model's score for each landmark, from 0 to 1."""
    values: NotRequired[dict[str, list[float]]]
    """The channels of each tensor in `gather`, at this detection's cell."""


class ImageDetections(TypedDict):
    detections: list[Detection]
    """The detections, by descending score."""
    truncated: bool
    """Whether `max_detections` or `top_k` dropped detections."""


class DecodeResponse(TypedDict):
    coordinates: Coordinates
    """The unit of the boxes: image pixels, input pixels or heatmap cells."""
    map_size: tuple[int, int] | None
    """The width and height of the finest feature map, in cells. An export has none."""
    num_classes: int | None
    """The number of classes. It is null for finished rows unless `labels` gives it."""
    column_shapes: NotRequired[dict[str, list[int]]]
    """The shape of one detection's `landmarks`, `visibility`, `corner_scores` or `values.NAME`."""
    gathered: NotRequired[dict[str, int]]
    """The number of channels of each tensor in `gather`."""
    images: list[ImageDetections]
    """One entry for each image in the batch."""
    options: DecodeOptions
    """The options in force, with the model's defaults and the detected values."""
    warnings: list[Notice]
    """Input that was skipped or interpreted by assumption."""


def serialize_result(result: DecodeResult, output_format: str) -> bytes:
    if output_format == "coco":
        return msgspec.json.encode(result.to_coco())
    labels, first = result.labels, result.images[0]
    response: DecodeResponse = {
        "coordinates": result.coordinates,
        "map_size": result.map_size,
        "num_classes": result.num_classes,
        "images": [
            {"detections": _build_rows(image, labels), "truncated": image.truncated}
            for image in result.images
        ],
        "options": result.options,
        "warnings": result.warnings,
    }
    if first.columns:
        response["column_shapes"] = {name: [*c.shape[1:]] for name, c in first.columns.items()}
    if first.values:
        response["gathered"] = {name: column.shape[1] for name, column in first.values.items()}
    return msgspec.json.encode(response, enc_hook=DecodeOptions.model_dump)


def parse_result(content: bytes) -> DecodeResult:
    response = msgspec.json.decode(content)
    return DecodeResult(
        response["coordinates"],
        response["map_size"] and tuple(response["map_size"]),
        response["num_classes"],
        [_parse_rows(image, response.get("column_shapes", {})) for image in response["images"]],
        DecodeOptions.model_validate_json(msgspec.json.encode(response["options"])),
        [Notice(**notice) for notice in response["warnings"]],
    )


def _build_rows(image: Detections, labels: list[str] | None) -> list[Detection]:
    fields = zip(
        image.xyxy.tolist(), image.confidence.tolist(), image.class_id.tolist(), strict=True
    )
    rows: list[Any] = [
        {"box": box, "score": score, "class_id": class_id} for box, score, class_id in fields
    ]
    if labels:
        for row in rows:
            row["label"] = labels[row["class_id"]]
    for name, column in image.columns.items():
        for row, value in zip(rows, column.tolist(), strict=True):
            if name == CORNER_SCORES:
                row["tl_score"], row["br_score"] = value
            elif name in (LANDMARKS, VISIBILITY):
                row[name] = value
            else:
                row.setdefault("values", {})[name.removeprefix(VALUES)] = value
    return rows


def _parse_rows(image: ImageDetections, column_shapes: dict[str, list[int]]) -> Detections:
    rows = image["detections"]
    return Detections(
        np.reshape([row["box"] for row in rows], (-1, 4)),
        np.array([row["score"] for row in rows]),
        np.array([row["class_id"] for row in rows], np.intp),
        {
            name: np.reshape([_get_value(row, name) for row in rows], (-1, *shape))
            for name, shape in column_shapes.items()
        },
        image["truncated"],
    )


def _get_value(row: Any, name: str) -> Any:
    if name == CORNER_SCORES:
        return row["tl_score"], row["br_score"]
    return row["values"][name.removeprefix(VALUES)] if name.startswith(VALUES) else row[name]
