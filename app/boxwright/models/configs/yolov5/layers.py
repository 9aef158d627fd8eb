"""The layers of a model yaml, and the stride factors of YOLOv5's and YOLOv7's own modules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from boxwright.models.configs.values import (
    MAX_STRIDE,
    ConfigError,
    parse_integer,
    parse_layer_index,
    parse_number,
)
from boxwright.models.configs.yolov5.yaml_nodes import YamlNode
from boxwright.text import quote_value


@dataclass(frozen=True)
class _StrideRule:
    """A module's stride factor: `fixed` times the yaml argument at the index `argument`."""

    argument: int | None = None
    default: int = 1
    fixed: int = 1
    upsamples: bool = False  # it divides the stride


_CSP_BLOCKS = "Bottleneck RepBottleneck Res RepRes ResX RepResX Ghost ST ST2"
_KEEP_STRIDE = (
    "Bottleneck GhostSPPCSPC BottleneckCSP C3 C3x C3TR C3SPP C3Ghost SPP SPPF SPPCSPC Res ResX "
    "RepBottleneck RepRes RepResX RobustConv2 TransformerBlock SwinTransformerBlock "
    "SwinTransformer2Block Concat Chuncat Shortcut Foldcut Sum ImplicitA ImplicitM nn.BatchNorm2d "
    "nn.ZeroPad2d nn.Identity nn.Dropout nn.Dropout2d nn.SiLU nn.ReLU nn.LeakyReLU"
)
_CONVOLUTIONS = (  # their arguments are channels, kernel, stride
    "Conv DWConv GhostConv RepConv RepConv_OREPA RobustConv CrossConv MixConv2d GhostBottleneck "
    "Ghost nn.Conv2d"
)
_STRIDE_RULES = {
    **dict.fromkeys(_KEEP_STRIDE.split(), _StrideRule()),
    **{f"{block}CSP{form}": _StrideRule() for block in _CSP_BLOCKS.split() for form in "ABC"},
    **dict.fromkeys(_CONVOLUTIONS.split(), _StrideRule(2)),
    **dict.fromkeys(("nn.ConvTranspose2d", "DWConvTranspose2d"), _StrideRule(2, upsamples=True)),
    **dict.fromkeys(("Stem", "GhostStem"), _StrideRule(fixed=4)),
    **dict.fromkeys(("MP", "Contract"), _StrideRule(0, default=2)),
    **dict.fromkeys(("SP", "nn.MaxPool2d", "nn.AvgPool2d"), _StrideRule(1)),
    "Focus": _StrideRule(2, fixed=2),
    "ReOrg": _StrideRule(fixed=2),
    "DownC": _StrideRule(1, default=2),
    "Expand": _StrideRule(0, default=2, upsamples=True),
    "nn.Upsample": _StrideRule(1, upsamples=True),
}
_STRIDE_IS_KERNEL_BY_DEFAULT = {"nn.MaxPool2d", "nn.AvgPool2d"}
_REPEATS_INSIDE = {"DownC"}  # it downsamples once, whatever its repeat count
_NONE = {"None", "null", "~"}


@dataclass(frozen=True)
class Layer:
    """A row of `backbone` or `head`: [from, number, module, args]."""

    index: int
    line: int
    source: YamlNode
    repeats: YamlNode
    module: str
    arguments: Sequence[YamlNode]

    def __str__(self) -> str:
        return f"layer {self.index} ({quote_value(self.module)} on line {self.line})"

    def parse_sources(self) -> list[int]:
        """Return the indices of the input layers. The image has the index -1."""
        if self.index == 0:
            return [-1]
        nodes = self.source.items or [self.source]
        return [parse_layer_index(node.text, str(self), self.index) for node in nodes]


def parse_layers(rows: Sequence[YamlNode]) -> list[Layer]:
    layers = []
    for index, row in enumerate(rows):
        if row.kind != "list" or len(row.items) != 4 or row.items[3].kind != "list":
            raise ConfigError(
                f"layer {index}, on line {row.line}, is not [from, number, module, args]"
            )
        source, repeats, module, arguments = row.items
        layers.append(Layer(index, row.line, source, repeats, module.text, arguments.items))
    return layers


def compute_stride_factor(layer: Layer, depth_multiple: float) -> Fraction | None:
    """Compute a layer's output stride over its input stride, or None for an unknown module."""
    rule = _STRIDE_RULES.get(layer.module)
    if rule is None:
        return None
    arguments = {i: node.text for i, node in enumerate(layer.arguments) if node.text not in _NONE}
    if layer.module == "nn.Upsample" and 0 in arguments:
        raise ConfigError(f"{layer} has a fixed output size")
    if layer.module in _STRIDE_IS_KERNEL_BY_DEFAULT and 0 in arguments:
        arguments.setdefault(1, arguments[0])
    factor = rule.default
    if rule.argument is not None and rule.argument in arguments:
        factor = parse_integer(arguments[rule.argument], f"the stride of {layer}")
    if factor * rule.fixed == 1:
        return Fraction(1)
    count = parse_number(layer.repeats.text, str(layer))
    is_repeated = count > 1 and layer.module not in _REPEATS_INSIDE
    repeats = max(round(count * depth_multiple), 1) if is_repeated else 1
    if repeats * math.log2(factor * rule.fixed) > math.log2(MAX_STRIDE):
        raise ConfigError(f"{layer} has a stride beyond {MAX_STRIDE}")
    return Fraction(factor * rule.fixed) ** (-repeats if rule.upsamples else repeats)
