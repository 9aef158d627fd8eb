"""The report of the anchors job. Its fields are the JSON response."""

# ruff: noqa: RUF009

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import AnchorPlan, build_plan
from boxwright.errors import Notice
from boxwright.models.anchor_generators import AnchorGenerator
from boxwright.options import Size

DECIMALS = 6  # further decimals would depend on the file order

Recommendation = Literal["switch", "keep", "spread"]
ROLE_BY_SET_NAME: dict[str, Recommendation] = {
    "fitted": "switch",
    "spread": "spread",
    "current": "keep",
}
_SizeRows = Annotated[
    NDArray[Any],
    GetPydanticSchema(
        lambda _type, _handler: core_schema.no_info_plain_validator_function(
            np.array,
            serialization=core_schema.plain_serializer_function_ser_schema(np.ndarray.tolist),
        )
    ),
    WithJsonSchema(
        {
            "type": "array",
            "description": "Rows of width and height, in input pixels.",
            "items": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2},
        }
    ),
]


def _describe_field(description: str, **options: Any) -> Any:
    """Declare a field of a base class, whose attribute docstring a subclass would not inherit."""
    return field(metadata={"description": description}, **options)


@dataclass(frozen=True)
class Fit:
    """Concentric boxes and anchors match if r = min(w/aw, aw/w, h/ah, ah/h) exceeds 0.25."""

    mean_iou: float
    """The mean over the boxes of the best IoU with a concentric anchor."""
    ratio_fitness: float
    """The mean of the best r, with 0 for a box that has no match: YOLOv5's fitness."""
    best_possible_recall: float
    """The fraction of boxes that have a match."""
    anchors_per_box: float
    """The mean number of matches."""


@dataclass(frozen=True)
class Assignment:
    """The model's own label assignment, applied to every box at its position."""

    positives: int
    """The number of training targets, over all images."""
    unassigned: int
    """The number of boxes with no positive, which training never sees."""
    crowded: int | None
    """For a YOLO, the number of boxes whose positives all belong to another box too."""
    below_threshold: int | None
    """For a grid, the number of boxes whose placed IoU is under the matcher's threshold."""
    placed_iou: float | None
    """For a grid, the mean best IoU with the anchors at their real positions."""
    unassigned_classes: dict[str, int]
    """The number of unassigned boxes by class, for up to 20 classes."""
    unassigned_images: list[str]
    """Up to 5 images with the most unassigned boxes."""


@dataclass(frozen=True)
class Level:
    """One output map of the detector."""

    stride: int
    """In input pixels."""
    mask: list[int]
    """The indices in `anchors` of this level's anchors, in channel order."""
    boxes: int
    """The number of boxes whose best concentric anchor is on this level."""
    positives: int | None
    """The number of training targets on this level. Null for an array of sizes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorSet:
    anchors: _SizeRows = _describe_field("Rows of width and height, in input pixels.")
    grid: AnchorGenerator | None = _describe_field(
        "For a grid model, the generator of the anchors."
    )
    fit: Fit = _describe_field("How closely the anchors fit the boxes.")
    assignment: Assignment | None = _describe_field("Null for an array of sizes.")
    levels: list[Level] = _describe_field("The finest level first.")
    stride_mismatch: float = _describe_field("The mean octaves outside the levels' size ranges.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Spread(AnchorSet):
    """The anchors that `spread=true` would give."""

    holdout_fit: Fit | None
    """Their fit on the boxes of `holdout`."""


@dataclass(frozen=True)
class Holdout:
    """The fit on boxes that the search did not see."""

    split: str
    """The held-out split's name, or `cross-validation`."""
    boxes: int
    """The number of boxes scored."""
    fit: Fit
    """Of the fitted anchors."""
    baseline_fit: Fit | None
    """Of the current anchors."""


@dataclass(frozen=True, eq=False)
class Verdict:
    recommendation: Recommendation
    """Train with the fitted anchors (`switch`), the current ones (`keep`) or the `spread` ones."""
    close_call: bool
    """Whether a small change to the data could change the recommendation."""
    reasons: list[str]
    """The explanation, in sentences."""
    anchors: _SizeRows
    """The recommended set: rows of width and height, in input pixels."""
    grid: AnchorGenerator | None
    """For a grid model, the generator of the recommended set."""


@dataclass(frozen=True)
class ClassFit:
    name: str
    """The class name."""
    boxes: int
    """The number of fitted boxes of this class."""
    mean_iou: float
    """With the fitted anchors."""
    selected_mean_iou: float
    """With the anchors that the option `anchor_set` selects."""


@dataclass(frozen=True)
class DatasetSummary:
    format: str
    """The annotation format, or `array`."""
    images: int
    """The number of images in the fitted splits."""
    boxes: int
    """The number of fitted boxes."""
    num_classes: int
    """The class count that a config gets."""
    splits: list[str]
    """All the splits that were found."""
    folders: list[str]
    """Up to 200 directories that annotations were read from."""
    max_boxes_per_image: int
    """The highest number of fitted boxes in one image; 0 for an array of sizes."""


@dataclass(frozen=True, eq=False)
class SweepPoint:
    k: int
    """The number of anchors; for a grid, the number in a cell."""
    anchors: _SizeRows
    """The fit for this k: rows of width and height, in input pixels."""
    fit: Fit
    """How closely these anchors fit the boxes."""


@dataclass(frozen=True)
class InputSizeRow:
    """The counts for a default size of a large dataset are estimated from a sample of images."""

    input_size: Size
    """As WxH, in pixels."""
    small_box_fraction: float
    """The fraction of boxes with a side under the model's finest stride."""
    unassigned: int | None
    """As in `assignment`, with anchors that suit this size."""
    crowded: int | None
    """As in `assignment`, with anchors that suit this size."""
    below_threshold: int | None
    """As in `assignment`, with anchors that suit this size."""
    upscaled_image_fraction: float | None
    """The fraction of images that are enlarged on either axis. Null if no image size is known."""
    relative_cost: float
    """The pixel count, divided by that of `options.input_size`."""


@dataclass(frozen=True)
class OutputFormat:
    """A text format that suits this kind of model."""

    name: str = _describe_field("The value of the option `format`.")
    file_name: str = _describe_field("A name for the downloaded file.")
    suggestions: list[dict[str, Any]] = _describe_field(
        "Option changes that resolve its entry in `unsuitable_formats`, if it has one."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorReport(AnchorSet):
    baseline: AnchorSet | None = _describe_field("The current anchors, if the model has any.")
    spread: Spread | None = _describe_field(
        "Null unless the verdict or `anchor_set` needs this set."
    )
    holdout: Holdout | None = _describe_field("Null without a held-out split or cross-validation.")
    verdict: Verdict = _describe_field("The recommended anchors, and the reasons.")
    classes: list[ClassFit] = _describe_field("The fit by class, the most frequent first.")
    dataset: DatasetSummary = _describe_field("What was read.")
    sweep: list[SweepPoint] = _describe_field("The fit for each k up to the option `sweep`.")
    by_input_size: list[InputSizeRow] = _describe_field("Other input sizes, and the one in use.")
    options: AnchorOptions = _describe_field("The resolved options. `split` is what was fitted.")
    warnings: list[Notice] = _describe_field("What was skipped, repaired or assumed.")
    attachments: dict[str, str] = _describe_field("The formats of `attach`.", default_factory=dict)
    unsuitable_formats: dict[str, str] = _describe_field(
        "Under `attach=configs`, why a format cannot hold the anchors or would train them wrongly.",
        default_factory=dict,
    )
    formats: list[OutputFormat] = _describe_field(
        "Under `attach=configs`, the formats for this model, the best default first.",
        default_factory=list,
    )
    # (N, 2) box sizes in input pixels. A result from a server has none.
    sizes: Annotated[_SizeRows | None, Field(exclude=True)] = field(default=None, repr=False)

    @cached_property
    def plan(self) -> AnchorPlan:
        return build_plan(self.options)

    @property
    def selected_name(self) -> str:
        """The set that the option `anchor_set` selects: `fitted`, `spread` or `current`."""
        role = select_role(self.options, self.verdict.recommendation)
        name = next(name for name, other in ROLE_BY_SET_NAME.items() if other == role)
        return "spread" if name == "fitted" and self.options.spread else name

    @property
    def selected(self) -> AnchorSet:
        """The set that the option `anchor_set` selects, which every output but the JSON holds."""
        return {"current": self.baseline, "spread": self.spread}.get(self.selected_name) or self


def select_role(options: AnchorOptions, recommendation: Recommendation) -> Recommendation:
    """Select the candidate that the resolved `options.anchor_set` names."""
    role = ROLE_BY_SET_NAME.get(options.anchor_set or "fitted", recommendation)
    return "switch" if role == "spread" and options.spread else role
