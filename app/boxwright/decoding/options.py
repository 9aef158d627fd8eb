"""The options of the decode job. Where a default is None, the model or the tensors decide."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from boxwright.decoding.option_parsers import (
    Bindings,
    Quantizations,
    parse_ids,
    parse_labels,
    parse_numbers,
    parse_sizes,
)
from boxwright.geometry.resize import Align
from boxwright.models.box_coders import BoxFormat
from boxwright.models.dense_models import DENSE_MODELS
from boxwright.models.grid_option import GridOption
from boxwright.options import AS_TEXT, COMMA_SEPARATED, Accepts, Anchors, File, Options, Size
from boxwright.tensors.layouts import Layout
from boxwright.text import quote_value

HEATMAP_MODELS = ("cornernet", "centripetalnet", "centernet-triplets", "centernet", "centerface")
if TYPE_CHECKING:
    ModelName = str
else:
    ModelName = Literal[*HEATMAP_MODELS, *DENSE_MODELS]
Heatmaps = Literal["logits", "probabilities"]
Nms = Literal["none", "hard", "linear", "gaussian", "weighted"]
DecodeResize = Literal["pad", "stretch", "letterbox", "shortest", "none"]
Axes = Literal["xy", "yx"]
SizeEncoding = Literal["linear", "log"]
DecodeFormat = Literal["json", "coco"]

_DEFAULT_ALIGN: Align = "center"
_Id = Annotated[int, Field(ge=-(1 << 63), lt=1 << 63)]
_Scale = Annotated[float, Field(ge=0.01, le=100)]
_Stride = Annotated[int, Field(ge=1, le=1024)]
_MAX_LEVELS = Field(min_length=1, max_length=8)
_LABELS = Accepts("str | PathLike[str] | Sequence[str | int] | Mapping[Any, str] | NDArray[Any]")
_NOT_EMPTY = Field(min_length=1)
_SHORT_LIST = Field(min_length=1, max_length=16)


class DecodeOptions(Options):
    model: ModelName | None = Field(
        "cornernet", description="The detector that made the tensors. A config needs none."
    )
    config: Annotated[File, Accepts("str | PathLike[str] | Mapping[str, Any]")] | None = Field(
        None,
        description="An Ultralytics export's metadata, a darknet cfg, a YOLOv5 or YOLOv7 model "
        "yaml, or a pipeline.config.",
    )
    anchors: Anchors | None = Field(
        None, description="A YOLO's or RetinaFace's anchors, in input pixels: 10,13, 16,30, ..."
    )
    grid: GridOption | None = Field(
        None, description="The anchor generator, as the JSON object that /anchors returns."
    )
    strides: Annotated[list[_Stride], COMMA_SEPARATED, _MAX_LEVELS, AS_TEXT] | None = Field(
        None, description="Each level's stride in pixels, the finest first, if not the model's."
    )
    box_format: BoxFormat | None = Field(
        None, description="For model=boxes: the order of a box's four values."
    )
    bind: Bindings | None = Field(
        None, description="Which tensor has which role: size=out[1:3],... Default: by name."
    )
    quantization: Quantizations | None = Field(
        None, description="For integer tensors: scale:zero_point, or name=scale:zero_point,..."
    )
    layout: Layout | None = Field(None, description="Channels first or last. Default: detected.")
    heatmaps: Heatmaps | None = Field(
        None, description="Default: probabilities if all are within 0.05 of [0, 1], else logits."
    )
    axes: Axes | None = Field(
        None, description="yx: sizes and offsets come y first. Default: xy, but yx for centerface."
    )
    size_encoding: SizeEncoding | None = Field(
        None, description="log: sizes are exp of the values. Default: linear; log for centerface."
    )
    size_scale: float = Field(
        1.0, gt=0, description="Multiplies a center model's sizes into cells."
    )
    center_bias: float | None = Field(
        None, description="Added to a center's cell. Default: 0 with offsets, 0.5 without."
    )
    gather: Annotated[list[str], COMMA_SEPARATED, _SHORT_LIST, AS_TEXT] | None = Field(
        None, description="Other tensors, whose channels at each center come back as its values."
    )
    top_k: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="The limit on peaks in a heatmap, or on a dense model's candidates.",
    )
    kernel: int | None = Field(
        None, ge=1, le=99, description="Odd side of the peak window. Default: 3; 1 for centerface."
    )
    ae_threshold: float = Field(0.5, ge=0, description="Largest tag distance, exclusive.")
    score_threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The lowest score to return. Default: the model's.",
    )
    # A default_factory keeps a default that some models replace out of the schema.
    max_detections: int = Field(
        default_factory=lambda: 1000,
        ge=1,
        le=1_000_000,
        description="The limit for each image. Default: 1000, or torchvision's.",
    )
    nms: Nms | None = Field(None, description="The method of suppression. Default: the model's.")
    class_agnostic: bool | None = Field(
        None, description="Whether NMS suppresses across classes. Default: the model's."
    )
    multi_label: bool | None = Field(
        None,
        description="Whether every class that reaches score_threshold is a detection, and not only "
        "a box's best class. Default: the model's.",
    )
    classes: Annotated[list[_Id | str], BeforeValidator(parse_ids), _NOT_EMPTY, AS_TEXT] | None = (
        Field(None, description="The class ids or labels to keep, as 0,2 or person,car.")
    )
    num_keypoints: int | None = Field(
        None, ge=1, le=1000, description="The number of keypoints in a pose export."
    )
    iou_threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        description="NMS acts above this IoU. Default: the model's.",
    )
    sigma: float = Field(0.5, gt=0, description="Gaussian NMS scales by exp(-IoU^2 / sigma).")
    image_size: Annotated[list[Size], BeforeValidator(parse_sizes), _NOT_EMPTY, AS_TEXT] | None = (
        Field(None, description="WxH, for boxes in image pixels. One for all, or one per image.")
    )
    resize: DecodeResize | None = Field(
        None, description="How the image became the input. Goes with image_size."
    )
    align: Align = Field(
        default_factory=lambda: _DEFAULT_ALIGN,
        description="Where letterbox and none put the image. Default: center, or the model's.",
    )
    input_size: Size | None = Field(None, description="The network's input, as WxH in pixels.")
    flip: bool = Field(False, description="The batch holds pairs: an image, then its mirror.")
    scales: Annotated[list[_Scale], BeforeValidator(parse_numbers), _SHORT_LIST, AS_TEXT] | None = (
        Field(
            None, description="A multi-scale test, as 0.5,1,1.5. Tensors are then named NAME@0.5."
        )
    )
    merge: bool = Field(False, description="Average each kept box with those that NMS lowers.")
    labels: (
        Annotated[list[str], BeforeValidator(parse_labels), _NOT_EMPTY, AS_TEXT, _LABELS] | None
    ) = Field(
        None, description="Class names as a,b,c; coco; voc; or, locally, a file or a mapping."
    )
    format: DecodeFormat = Field(
        "json", description="coco: a results list for pycocotools. Needs image_ids and image_size."
    )
    image_ids: (
        Annotated[list[_Id | str], BeforeValidator(parse_ids), _NOT_EMPTY, AS_TEXT] | None
    ) = Field(None, description="For format=coco: each image's id, as 139,285.")
    category_ids: Annotated[list[_Id], COMMA_SEPARATED, _NOT_EMPTY, AS_TEXT] | None = Field(
        None, description="For format=coco: each class's id. Default: COCO's own for labels=coco."
    )

    @property
    def subject(self) -> str:
        """The detector's name in a message."""
        if self.config and not self.model:
            return f"config {quote_value(self.config.name)}"
        return f"model={self.model}"

    @model_validator(mode="before")
    @classmethod
    def _clear_default_model(cls, given: Any) -> Any:
        has_config = isinstance(given, dict) and given.get("config")
        return {"model": None} | given if has_config else given

    @field_validator("kernel")
    @classmethod
    def _check_kernel(cls, kernel: int | None) -> int | None:
        if kernel and kernel % 2 == 0:
            raise ValueError("expected an odd number")
        return kernel

    @field_validator("strides")
    @classmethod
    def _check_ascending(cls, strides: list[int] | None) -> list[int] | None:
        if strides and strides != sorted(set(strides)):
            raise ValueError("expected ascending strides, such as 8,16,32")
        return strides

    @field_validator("scales", "gather")
    @classmethod
    def _check_distinct(cls, items: list[Any] | None) -> list[Any] | None:
        if items and len(set(items)) < len(items):
            raise ValueError("expected no entry twice")
        return items
