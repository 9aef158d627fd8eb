"""torchvision: a Python module with the anchor generator, and a function that builds the model."""

from boxwright.anchors.export.frameworks.base import Fragment, Framework, format_number_list
from boxwright.models.anchor_generators import DefaultBoxes, Pyramid
from boxwright.models.presets import PRESETS
from boxwright.models.spec import ModelSpec


def build_fragment(model: ModelSpec, max_boxes_per_image: int) -> Fragment:
    generator = model.anchor_generator
    if isinstance(generator, DefaultBoxes):
        builder, size_arguments = "ssd300_vgg16", ""
        definition = [
            "anchor_generator = detection.anchor_utils.DefaultBoxGenerator(",
            f"    aspect_ratios={format_number_list(generator.aspect_ratios)},",
            f"    scales={format_number_list(generator.scales)},",
            f"    steps={format_number_list(model.strides)},",
        ]
    else:
        assert isinstance(generator, Pyramid)
        builder = f"{'fasterrcnn' if model.export.two_stage else 'retinanet'}_resnet50_fpn"
        size_arguments = "min_size=min_size, max_size=max_size, "
        definition = [
            f"min_size, max_size = {min(model.input_size)}, {max(model.input_size)}",
            "anchor_generator = detection.anchor_utils.AnchorGenerator(",
            "    sizes=[",
            *(f"        {format_number_list(sizes)}," for sizes in generator.sizes),
            "    ],",
            f"    aspect_ratios=[{format_number_list(generator.ratios)}] * {len(model.levels)},",
        ]
    owner = "model.rpn" if model.export.two_stage else "model"
    alternative = f", or build_model(detection.{builder}_v2)" if size_arguments else ""
    return Fragment(
        [f"Call build_model(){alternative}. Keyword arguments go to torchvision's builder."],
        [
            "from torchvision.models import detection",
            "",
            f"num_classes = {model.num_classes and model.num_classes + 1}  # with the background",
            *definition,
            ")",
            "",
            "",
            f"def build_model(builder=detection.{builder}, **kwargs):",
            f"    model = builder(num_classes=num_classes, {size_arguments}**kwargs)",
            f"    {owner}.anchor_generator = anchor_generator",
            *(f"    {line}" for line in _build_head_lines(model)),
            "    return model",
        ],
    )


def _build_head_lines(model: ModelSpec) -> list[str]:
    """Replace the builder's head if it has another number of anchors per cell."""
    preset = PRESETS["faster-rcnn" if model.export.two_stage else "retinanet"]
    if isinstance(model.anchor_generator, DefaultBoxes) or model.k == preset.k:
        return []
    arguments = f"model.backbone.out_channels, {model.k}"
    if model.export.two_stage:
        return [
            "depth = len(model.rpn.head.conv)",
            f"model.rpn.head = detection.rpn.RPNHead({arguments}, depth)",
        ]
    return [
        "from torch.nn import GroupNorm",
        'is_v2 = builder.__name__.endswith("_v2")',
        "norm = (lambda channels: GroupNorm(32, channels)) if is_v2 else None",
        "class_count = model.head.classification_head.num_classes",
        f"model.head = detection.retinanet.RetinaNetHead({arguments}, class_count, norm)",
        'model.head.regression_head._loss_type = "giou" if is_v2 else "l1"',
    ]


FRAMEWORK = Framework(
    name="torchvision",
    file_name="anchors_torchvision.py",
    default_model=PRESETS["retinanet"],
    resizes={"matcher": ("shortest",), "ssd": ("stretch",)},
    generator_types=(Pyramid, DefaultBoxes),
    build_fragment=build_fragment,
)
