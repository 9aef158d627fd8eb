"""The named models with anchors. `dense_models.py` adds the forms of their outputs."""

import math
from functools import partial
from typing import Any, Literal

from boxwright.models import anchor_generators as generators
from boxwright.models.anchor_generators import AnchorGenerator, DefaultBoxes, Pyramid
from boxwright.models.box_coders import DeltaCoder, YoloCoder
from boxwright.models.export_settings import ExportSettings
from boxwright.models.matchers import Matcher
from boxwright.models.score_converters import ScoreConverter
from boxwright.models.spec import Anchor, FeatureLevel, ModelSpec, build_even_masks

PresetName = Literal[
    "yolov2", "yolov3", "yolov4", "yolov3-tiny", "yolov4-tiny", "yolov5", "yolov7", "yolov5-p6",
    "retinanet", "faster-rcnn", "ssd300", "efficientdet", "ssd-mobilenet",
]  # fmt: skip


def _parse_anchors(text: str, unit: int = 1) -> tuple[Anchor, ...]:
    pairs = (pair.split(",") for pair in text.split())
    return tuple((float(width) * unit, float(height) * unit) for width, height in pairs)


def _build_yolo(
    name: str,
    anchors: tuple[Anchor, ...],
    scale_xy_by_stride: dict[int, float],
    iou_thresh: float = 1,
    **fields: Any,
) -> ModelSpec:
    masks = build_even_masks(len(anchors), len(scale_xy_by_stride))
    levels = tuple(
        FeatureLevel(stride, mask, scale_xy, iou_thresh)
        for (stride, scale_xy), mask in zip(scale_xy_by_stride.items(), masks, strict=True)
    )
    return ModelSpec(name=name, levels=levels, k=len(anchors), anchors=anchors, **fields)


def _build_grid_model(
    name: str, grid: AnchorGenerator, strides: tuple[int, ...], **fields: Any
) -> ModelSpec:
    levels = tuple(FeatureLevel(stride, ()) for stride in strides)
    model = ModelSpec(name=name, metric="iou", levels=levels, k=0, anchors=(), **fields)
    return model.replace_generator(grid)


_build_darknet = partial(
    _build_yolo,
    input_size=(416, 416),
    resize="stretch",
    metric="iou",
    matcher=Matcher("darknet"),
    box_coder=YoloCoder("exp"),
)
_build_yolov5 = partial(
    _build_yolo,
    input_size=(640, 640),
    resize="letterbox",
    metric="ratio",
    matcher=Matcher("yolov5"),
    box_coder=YoloCoder("squared"),
)

_V2 = _parse_anchors(
    "0.57273,0.677385 1.87446,2.06253 3.33843,5.47434 7.88282,3.52778 9.77052,9.16828", 32
)
_V3 = _parse_anchors("10,13 16,30 33,23 30,61 62,45 59,119 116,90 156,198 373,326")
_V4 = _parse_anchors("12,16 19,36 40,28 36,75 76,55 72,146 142,110 192,243 459,401")
_TINY = _parse_anchors("10,14 23,27 37,58 81,82 135,169 344,319")
_P6 = _parse_anchors(
    "19,27 44,40 38,94 96,68 86,152 180,137 140,301 303,264 238,542 436,615 739,380 925,792"
)
_RETINANET = Pyramid(
    sizes=((32, 40, 50), (64, 80, 101), (128, 161, 203), (256, 322, 406), (512, 645, 812)),
    ratios=(0.5, 1, 2),
)
_RPN = Pyramid(sizes=((32,), (64,), (128,), (256,), (512,)), ratios=(0.5, 1, 2))
_SSD = DefaultBoxes(
    scales=(0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05),
    aspect_ratios=((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
)
_COARSE_FIRST = ExportSettings(coarse_first=True)
_TORCHVISION_MAX_LOG_SIZE = math.log(1000 / 16)

_MODELS = (
    _build_darknet(
        "yolov2", _V2, {32: 1}, box_coder=None, export=ExportSettings(region_layer=True)
    ),
    _build_darknet("yolov3", _V3, {8: 1, 16: 1, 32: 1}, export=_COARSE_FIRST),
    _build_darknet("yolov4", _V4, {8: 1.2, 16: 1.1, 32: 1.05}, iou_thresh=0.213),
    _build_darknet("yolov3-tiny", _TINY, {16: 1, 32: 1}, export=_COARSE_FIRST),
    _build_darknet("yolov4-tiny", _TINY, {16: 1.05, 32: 1.05}, export=_COARSE_FIRST),
    _build_yolov5("yolov5", _V3, {8: 2, 16: 2, 32: 2}),
    _build_yolov5(
        "yolov7",
        _V4,
        {8: 2, 16: 2, 32: 2},
        score_converter=ScoreConverter(single_class_uses_objectness=True),
    ),
    _build_yolov5("yolov5-p6", _P6, {8: 2, 16: 2, 32: 2, 64: 2}, input_size=(1280, 1280)),
    _build_grid_model(
        "retinanet",
        _RETINANET,
        (8, 16, 32, 64, 128),
        input_size=(1333, 800),
        resize="shortest",
        matcher=Matcher("matcher"),
        box_coder=DeltaCoder(max_log_size=_TORCHVISION_MAX_LOG_SIZE),
        score_converter=ScoreConverter(candidate_limit=("level", 1000)),
    ),
    _build_grid_model(
        "faster-rcnn",
        _RPN,
        (4, 8, 16, 32, 64),
        input_size=(1333, 800),
        resize="shortest",
        matcher=Matcher("matcher", positive_iou=0.7),
        export=ExportSettings(two_stage=True),
    ),
    _build_grid_model(
        "ssd300",
        _SSD,
        (8, 16, 32, 64, 100, 300),
        input_size=(300, 300),
        resize="stretch",
        matcher=Matcher("ssd"),
        box_coder=DeltaCoder((10, 10, 5, 5), max_log_size=_TORCHVISION_MAX_LOG_SIZE),
        score_converter=ScoreConverter(
            "softmax", background="first", first_class_id=1, candidate_limit=("class", 400)
        ),
    ),
    _build_grid_model(
        "efficientdet",
        generators.EFFICIENTDET_GENERATOR,
        (8, 16, 32, 64, 128),
        input_size=(512, 512),
        resize="letterbox",
        matcher=Matcher("argmax"),
        box_coder=DeltaCoder(axes="yx"),
    ),
    _build_grid_model(
        "ssd-mobilenet",
        generators.SSD_MOBILENET_GENERATOR,
        (16, 32, 64, 128, 256, 512),
        input_size=(300, 300),
        resize="stretch",
        matcher=Matcher("argmax"),
        box_coder=DeltaCoder((10, 10, 5, 5), axes="yx"),
        score_converter=ScoreConverter(background="first"),
    ),
)
PRESETS = {model.name: model for model in _MODELS}
DEFAULT_PRESET = PRESETS["yolov4"]
