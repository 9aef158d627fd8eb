"""The table of dense detectors. A new detector is one row of `DENSE_MODELS`."""

from collections.abc import Mapping
from dataclasses import replace

from boxwright.models.anchor_generators import EFFICIENTDET_GENERATOR
from boxwright.models.box_coders import (
    AbsoluteCoder,
    DeltaCoder,
    DistanceCoder,
    OffsetCoder,
    YoloCoder,
)
from boxwright.models.presets import PRESETS
from boxwright.models.priors import PointGenerator
from boxwright.models.score_converters import ScoreConverter
from boxwright.models.spec import DenseModel, ModelSpec, OutputSpec, TensorLayout

type _Defaults = Mapping[str, object]


def _build_defaults(score_threshold: float, iou_threshold: float, **others: object) -> _Defaults:
    common = {"score_threshold": score_threshold, "iou_threshold": iou_threshold}
    return {**common, "nms": "hard", "multi_label": False, **others}


def _build_validator_defaults(score_threshold: float, multi_label: bool) -> _Defaults:
    return {"score_threshold": float(score_threshold), "multi_label": multi_label}


_P5, _P6 = (8, 16, 32), (8, 16, 32, 64)
_YOLO_POINTS = tuple(map(PointGenerator, (_P5, _P6, (4, 8, 16, 32), (16, 32))))
_YOLO_VALIDATOR = _build_validator_defaults(0.001, multi_label=True)
_CENTERS, _CORNERS = AbsoluteCoder("cxcywh"), AbsoluteCoder("xyxy")
_ROWS = TensorLayout("boxes+objectness+scores", order="nhwc", scores="probabilities")
_DETECTIONS = _ROWS._replace(tensors="boxes+scores+class_ids", score_count=1)


def build_anchored_yolo(spec: ModelSpec) -> DenseModel:
    """Build the row of a darknet model, or of a YOLOv5 or YOLOv7, which also has an export."""
    assert isinstance(spec.box_coder, YoloCoder)
    is_darknet, converter = spec.matcher.name == "darknet", spec.score_converter
    heads = TensorLayout("boxes+objectness+scores", per_level=True)
    outputs = [OutputSpec(heads, spec.box_coder, (spec,), converter)]
    if not is_darknet:
        grids: tuple[ModelSpec | PointGenerator, ...] = (spec,)
        grids += tuple(points._replace(counts=(3,)) for points in _YOLO_POINTS)
        outputs += [
            OutputSpec(_ROWS._replace(accepts_any_row_count=True), _CENTERS, grids, converter),
            OutputSpec(_DETECTIONS, _CORNERS, (spec,)),  # DeepStream-Yolo's, before NMS
        ]
    defaults = _build_defaults(0.25, 0.45, multi_label=is_darknet)
    return DenseModel(tuple(outputs), defaults, _YOLO_VALIDATOR, whole_pixels=True)


def _build_tiny_yolo(spec: ModelSpec) -> DenseModel:
    masks = ((0, 1, 2, 3, 4, 5), (1, 2, 3, 3, 4, 5))  # the second is that of darknet's weights
    lists = [
        ", ".join("{:g},{:g}".format(*spec.anchors[index]) for index in mask) for mask in masks
    ]
    return build_anchored_yolo(spec)._replace(choices={"anchors": lists})


def _build_anchor_free_yolo(coder: DistanceCoder, *extra_layouts: TensorLayout) -> DenseModel:
    export = TensorLayout("boxes+scores+landmarks", order="nchw", scores="probabilities")
    detections = _DETECTIONS._replace(tensors="boxes+scores+class_ids+landmarks")
    raw_layouts = [
        *(
            TensorLayout(tensors, per_level=True, accepts_flat_levels=False)
            for tensors in ("boxes+scores", "boxes scores", "boxes scores score_sum")
        ),
        TensorLayout("boxes scores", order="nchw", scores="logits"),  # the PyTorch head's
        *extra_layouts,
    ]
    outputs = (
        OutputSpec(export._replace(accepts_any_row_count=True), _CENTERS, _YOLO_POINTS),
        OutputSpec(export, _CORNERS, _YOLO_POINTS),
        OutputSpec(detections, _CORNERS, _YOLO_POINTS[:1]),  # DeepStream-Yolo's, before NMS
        OutputSpec(detections, _CORNERS, defaults={"nms": "none"}),
        *(OutputSpec(layout, coder, _YOLO_POINTS) for layout in raw_layouts),
    )
    return DenseModel(outputs, _build_defaults(0.25, 0.7), _YOLO_VALIDATOR, whole_pixels=True)


def _build_torchvision(spec: ModelSpec, defaults: _Defaults) -> DenseModel:
    assert spec.box_coder
    layout = TensorLayout("boxes scores", scores="logits")  # TFLite's hold probabilities
    return DenseModel(
        (OutputSpec(layout, spec.box_coder, (spec,), spec.score_converter),),
        {**defaults, "multi_label": True, "resize": spec.resize, "align": "top-left"},
        {},
        {"boxes": "bbox_regression", "scores": "cls_logits"},
        clip_before_nms="image",
    )


def build_tensorflow(spec: ModelSpec, iou_threshold: float = 0.6, **defaults: object) -> DenseModel:
    """Build the row of a model whose defaults are those of TFLite_Detection_PostProcess."""
    assert spec.box_coder
    has_background = spec.score_converter.background is not None
    layouts = (
        TensorLayout("boxes scores"),
        TensorLayout("boxes scores anchors"),
        TensorLayout("boxes scores", per_level=True),
    )
    return DenseModel(
        tuple(OutputSpec(item, spec.box_coder, (spec,), spec.score_converter) for item in layouts),
        _build_defaults(0.25, iou_threshold, class_agnostic=True, **defaults),
        _build_validator_defaults(1e-8 if has_background else 0.001, multi_label=has_background),
        {"boxes": "box_encodings", "scores": "class_predictions", "anchors": "anchors"},
    )


def _build_mediapipe_output(
    landmark_count: int, points: PointGenerator, side: int, score_threshold: float
) -> OutputSpec:
    layout = TensorLayout("boxes+landmarks scores", score_count=1, landmark_count=landmark_count)
    defaults = {"input_size": (side, side), "score_threshold": score_threshold}
    return OutputSpec(layout, OffsetCoder(), (points,), defaults=defaults)


def _build_mediapipe(*outputs: OutputSpec) -> DenseModel:
    defaults = _build_defaults(0.5, 0.3, nms="weighted", resize="letterbox")
    return DenseModel(outputs, {**defaults, **outputs[0].defaults}, {})


def _build_nanodet(points: PointGenerator, resize: str, *layouts: TensorLayout) -> DenseModel:
    layouts += (TensorLayout("scores+boxes", order="nhwc"),)
    return DenseModel(
        tuple(OutputSpec(layout, DistanceCoder(8), (points,)) for layout in layouts),
        _build_defaults(0.35, 0.6, multi_label=True, resize=resize),
        _build_validator_defaults(0.05, multi_label=True),
        clip_before_nms="input",
    )


_YOLOV8 = _build_anchor_free_yolo(
    DistanceCoder(16),
    TensorLayout("boxes+scores", order="nhwc", scores="logits"),  # ncnn's
)
_QUERIES = TensorLayout("boxes scores", order="nhwc", scores="logits")
_QUERY_CODER = AbsoluteCoder("cxcywh", "fractions")
_QUERY_NAMES = {"boxes": "pred_boxes", "scores": "logits"}
_BLAZE_POINTS = PointGenerator((8, 16), counts=(2, 6))
_SCRFD_POINTS = (PointGenerator(_P5, 0, (2,)), PointGenerator((*_P6, 128), 0))
_RETINAFACE_POINTS = PointGenerator(_P5, anchors=[(16 << index,) * 2 for index in range(6)])

DENSE_MODELS = {
    "yolov3": build_anchored_yolo(PRESETS["yolov3"]),
    "yolov3-tiny": _build_tiny_yolo(PRESETS["yolov3-tiny"]),
    "yolov4": build_anchored_yolo(PRESETS["yolov4"]),
    "yolov4-tiny": _build_tiny_yolo(PRESETS["yolov4-tiny"]),
    "yolov5": build_anchored_yolo(PRESETS["yolov5"]),
    "yolov5-p6": build_anchored_yolo(PRESETS["yolov5-p6"]),
    "yolov6": DenseModel(
        (OutputSpec(_ROWS, _CENTERS, _YOLO_POINTS, ScoreConverter(has_constant_objectness=True)),),
        _build_defaults(0.25, 0.45),
        _build_validator_defaults(0.03, multi_label=True),
        whole_pixels=True,
    ),
    "yolov7": build_anchored_yolo(PRESETS["yolov7"]),
    **dict.fromkeys(("yolov8", "yolov9", "yolov10", "yolo11", "yolo12"), _YOLOV8),
    "yolo26": _build_anchor_free_yolo(DistanceCoder()),
    "yolox": DenseModel(
        tuple(
            OutputSpec(_ROWS, coder, (PointGenerator(_P5, 0),))
            for coder in (DeltaCoder(), AbsoluteCoder("cxcywh", "pixels"))
        ),
        _build_defaults(0.25, 0.45, class_agnostic=True, align="top-left"),
        _build_validator_defaults(0.01, multi_label=False),
        whole_pixels=True,
    ),
    "detr": DenseModel(
        (OutputSpec(_QUERIES, _QUERY_CODER, (), ScoreConverter("softmax", background="last")),),
        _build_defaults(0.5, 0.5, nms="none"),
        _build_validator_defaults(0, multi_label=False),
        _QUERY_NAMES,
    ),
    "rt-detr": DenseModel(
        tuple(
            OutputSpec(layout, _QUERY_CODER)
            for layout in (_QUERIES, _DETECTIONS, _ROWS._replace(tensors="boxes+scores"))
        ),
        _build_defaults(0.5, 0.5, nms="none", multi_label=True),
        _build_validator_defaults(0, multi_label=True),
        _QUERY_NAMES,
    ),
    "retinanet": _build_torchvision(
        PRESETS["retinanet"], _build_defaults(0.05, 0.5, max_detections=300)
    ),
    "ssd300": _build_torchvision(
        PRESETS["ssd300"], _build_defaults(0.01, 0.45, max_detections=200, input_size=(300, 300))
    ),
    "retinaface": DenseModel(
        (
            OutputSpec(
                TensorLayout("boxes scores landmarks", score_count=2, landmark_count=5),
                DeltaCoder((10, 10, 5, 5)),
                (_RETINAFACE_POINTS,),
                ScoreConverter("softmax", background="first"),
            ),
        ),
        _build_defaults(0.5, 0.4),
        _build_validator_defaults(0.02, multi_label=False),
        {"boxes": "loc", "scores": "conf", "landmarks": "landms"},
    ),
    "boxes": DenseModel(
        (OutputSpec(TensorLayout("boxes scores", scores="probabilities"), _CORNERS),),
        _build_defaults(0.25, 0.45),
        _build_validator_defaults(0.001, multi_label=False),
        {"boxes": "boxes", "scores": "scores"},
        choices={"box_format": ("xyxy", "yxyx", "cxcywh")},
    ),
    "blazeface": _build_mediapipe(
        _build_mediapipe_output(6, _BLAZE_POINTS, 128, 0.5),
        _build_mediapipe_output(6, PointGenerator((4,)), 192, 0.6),
    ),
    "blazepalm": _build_mediapipe(_build_mediapipe_output(7, _BLAZE_POINTS, 192, 0.5)),
    "scrfd": DenseModel(
        tuple(
            OutputSpec(
                TensorLayout(tensors, per_level=True, score_count=1, landmark_count=5),
                DistanceCoder(),
                _SCRFD_POINTS,
            )
            for tensors in ("boxes scores landmarks", "boxes scores")
        ),
        _build_defaults(0.5, 0.4, align="top-left"),
        _build_validator_defaults(0.02, multi_label=False),
    ),
    "nanodet": _build_nanodet(
        PointGenerator(_P5), "letterbox", TensorLayout("boxes scores", per_level=True)
    ),
    "nanodet-plus": _build_nanodet(PointGenerator(_P6, 0), "stretch"),
    "ssd-mobilenet": build_tensorflow(PRESETS["ssd-mobilenet"], resize="stretch"),
    "efficientdet": build_tensorflow(  # the Lite models' anchors
        PRESETS["efficientdet"].replace_generator(replace(EFFICIENTDET_GENERATOR, anchor_scale=3)),
        iou_threshold=0.5,
    ),
}
