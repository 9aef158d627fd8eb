"""The result of the decode job."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypedDict

import numpy as np

from boxwright.decoding.candidates import CORNER_SCORES, LANDMARKS, VALUES, VISIBILITY
from boxwright.decoding.labels import get_class_names, resolve_category_ids
from boxwright.decoding.options import DecodeOptions
from boxwright.errors import Notice, OptionError
from boxwright.geometry.boxes import FloatArray, IndexArray

Coordinates = Literal["heatmap", "input", "image"]


class CocoResult(TypedDict):
    image_id: int | str
    """The image's entry in `image_ids`."""
    category_id: int
    """The class's entry in `category_ids`."""
    bbox: list[float]
    """x, y, width and height, in image pixels."""
    score: float
    """The confidence, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's N detections, by descending score. Index it as a NumPy array to select rows."""

    xyxy: FloatArray  # (N, 4)
    confidence: FloatArray  # (N,)
    class_id: IndexArray  # (N,)
    columns: dict[str, FloatArray]  # the model's other outputs, each with N rows
    truncated: bool  # whether max_detections or top_k dropped detections

    @property
    def corner_scores(self) -> FloatArray | None:
        """(N, 2) scores of the top-left and the bottom-right corner."""
        return self.columns.get(CORNER_SCORES)

    @property
    def landmarks(self) -> FloatArray | None:
        """(N, points, 2) in the coordinates of the boxes, not clipped."""
        return self.columns.get(LANDMARKS)

    @property
    def visibility(self) -> FloatArray | None:
        """(N, points) scores of a pose model's landmarks, from 0 to 1."""
        return self.columns.get(VISIBILITY)

    @property
    def values(self) -> dict[str, FloatArray]:
        """(N, channels) for each name in `gather`."""
        return {
            name.removeprefix(VALUES): column
            for name, column in self.columns.items()
            if name.startswith(VALUES)
        }

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: Any) -> Self:
        """Select rows by an integer, a slice, a sequence of integers or a boolean mask."""
        rows = np.arange(len(self))[index].reshape(-1)
        columns = {name: column[rows] for name, column in self.columns.items()}
        return type(self)(
            self.xyxy[rows], self.confidence[rows], self.class_id[rows], columns, self.truncated
        )


@dataclass(frozen=True, eq=False)
class DecodeResult:
    coordinates: Coordinates
    map_size: tuple[int, int] | None  # width and height of the finest map; an export has none
    num_classes: int | None  # None if the tensors hold class ids and no option counts them
    images: list[Detections]
    options: DecodeOptions
    warnings: list[Notice]

    @property
    def labels(self) -> list[str] | None:
        """The name of each class id, if `labels` was given."""
        return get_class_names(self.options.labels, self.num_classes)

    def render(self, format: str | None = None) -> bytes:
        """Serialize to the service's JSON. `format` defaults to the option of that name."""
        from boxwright.decoding.output.response import serialize_result

        format = format or self.options.format
        if format not in ("json", "coco"):
            message = f"format={format!r} is not valid; expected json or coco."
            raise OptionError("invalid_option", message, ["format"])
        return serialize_result(self, format)

    @classmethod
    def from_json(cls, content: bytes) -> DecodeResult:
        from boxwright.decoding.output.response import parse_result

        return parse_result(content)

    def resolve_categories(self) -> Self:
        """Return a copy with `format=coco` and resolved `category_ids`."""
        warnings = list(self.warnings)
        ids = resolve_category_ids(self.options, self.num_classes, warnings)
        options = self.options.model_copy(update={"format": "coco", "category_ids": ids})
        return replace(self, options=options, warnings=warnings)

    def to_coco(self) -> list[CocoResult]:
        """Return the list that pycocotools' `COCO.loadRes` takes."""
        image_ids, category_ids = self.options.image_ids, self.options.category_ids
        if not (image_ids and category_ids and self.coordinates == "image"):
            raise OptionError(
                "invalid_option",
                "COCO results need a decode with format=coco, image_ids and image_size.",
                ["format", "image_ids", "image_size"],
            )
        return [
            {"image_id": image_id, "category_id": category_ids[class_id],
             "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for image_id, image in zip(image_ids, self.images, strict=True)
            for (x1, y1, x2, y2), score, class_id in zip(
                image.xyxy.tolist(), image.confidence.tolist(), image.class_id.tolist(), strict=True
            )
        ]  # fmt: skip
