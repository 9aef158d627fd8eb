"""The options of the anchors job."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.table import MAX_CLASS_COUNT
from boxwright.models.anchor_generators import MAX_LEVEL_COUNT
from boxwright.models.grid_option import AnchorsOrGridOption
from boxwright.models.presets import DEFAULT_PRESET, PresetName
from boxwright.options import AS_TEXT, COMMA_SEPARATED, MAX_ANCHORS, Accepts, File, Size

AnchorFormat = Literal[
    "json",
    "txt",
    "config",
    "darknet",
    "yolov5",
    "mmdet",
    "mmyolo",
    "paddle",
    "torchvision",
    "detectron2",
    "efficientdet",
    "tensorflow",
    "png",
    "svg",
]
Attachment = Literal[AnchorFormat, "configs", "alternatives"]
AnchorResize = Literal["stretch", "letterbox", "shortest", "none"]
Metric = Literal["iou", "ratio"]
Method = Literal["optimize", "kmeans"]
Sort = Literal["area", "width"]
AnchorSetName = Literal["recommended", "fitted", "spread", "current"]


def _check_ascending(strides: list[int]) -> list[int]:
    if strides != sorted(strides):
        raise ValueError("expected the finest stride first, as in 8,16,32")
    return strides


_Strides = Annotated[
    list[Annotated[int, Field(ge=1, le=1024)]],
    Field(min_length=1, max_length=MAX_LEVEL_COUNT),
    AfterValidator(_check_ascending),
    COMMA_SEPARATED,
    AS_TEXT,
    Accepts("str | int | Sequence[int]"),
]
_InputSizes = Annotated[
    list[Size],
    Field(max_length=8),
    COMMA_SEPARATED,
    AS_TEXT,
    Accepts("str | int | Sequence[str | int | Sequence[int]]"),
]


class AnchorOptions(ReadingOptions):
    model: PresetName | None = Field(
        None,
        description="Preset for k, input_size, resize, metric and compare. "
        f"Default: the one that format implies, or else {DEFAULT_PRESET.name}.",
    )
    config: File | None = Field(
        None, description="Your darknet cfg, YOLOv5 or YOLOv7 model yaml, or pipeline.config."
    )
    strides: _Strides | None = Field(
        None,
        description="A YOLO model's strides in pixels, the finest first: 4,8,16,32. "
        "Default: the preset's, or those that the config's layers give.",
    )
    k: int | None = Field(
        None,
        ge=1,
        le=MAX_ANCHORS,
        description="Number of anchors; for a grid, the number in a cell. Default: the model's.",
    )
    input_size: Size | None = Field(
        None, description="Network input, as WxH or one number. Default: the model's."
    )
    compare_input_sizes: _InputSizes | None = Field(
        None,
        description="Up to 8 other input sizes for by_input_size: 640,1280x736. "
        "Default: a few larger ones if a tenth of the boxes are small.",
    )
    resize: AnchorResize | None = Field(
        None, description="How training fits an image to the input. Default: the model's."
    )
    metric: Metric | None = Field(
        None, description="Maximize mean_iou or ratio_fitness. Default: the model's."
    )
    method: Method = Field(
        "optimize", description="The best fit to be found, or the classic median k-means alone."
    )
    seed: int = Field(
        0, ge=0, lt=1 << 63, description="The same boxes and seed give the same anchors."
    )
    sort: Sort = Field("area", description="Order of the anchors.")
    compare: AnchorsOrGridOption | None = Field(
        None,
        description="Your current anchors, in input pixels: 10,13, 16,30, ... For a grid model, "
        "a grid as JSON. Default: the model's own.",
    )
    spread: bool = Field(
        False, description="Keep each level's anchors in a size range that suits its stride."
    )
    sweep: int | None = Field(
        None, ge=1, le=MAX_ANCHORS, description="Also give the fit for each k from 1 to this."
    )
    num_classes: int | None = Field(
        None,
        ge=1,
        le=MAX_CLASS_COUNT,
        description="Class count to write in a config. Default: as found.",
    )
    anchor_set: AnchorSetName | None = Field(
        None,
        description="The set in every output but the JSON. Default: recommended if model, config, "
        "compare or a framework's format is given, and otherwise fitted.",
    )
    format: AnchorFormat = Field(
        "json",
        description="The full result, yolo_anchors.txt, your config with the new anchors, a "
        "fragment of a framework's config, or a plot.",
    )
    attach: Annotated[list[Attachment], COMMA_SEPARATED, AS_TEXT] | None = Field(
        None,
        description="Formats to put in the JSON too: darknet,svg. configs means all that can hold "
        "the anchors, and alternatives adds each for the fitted, the baseline and the spread "
        "anchors. json makes the response the JSON, with the output of format attached.",
    )
