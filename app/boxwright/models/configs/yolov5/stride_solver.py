"""The strides of the detection levels in a model yaml that may contain unknown modules.

A known module fixes the ratio of its output stride to its input stride, and a known join makes its
input strides equal. These constraints may determine the levels whatever the unknown modules do.
Otherwise an unknown module is taken to preserve the stride, but only if neither its name nor its
arguments indicate resampling, no constraint contradicts that, and the resulting levels confirm it.
"""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from boxwright.models.configs.values import MAX_STRIDE, ConfigError, StridesError, suggest_strides
from boxwright.models.configs.yolov5.layers import Layer, compute_stride_factor

_IMAGE = -1  # the index of the network's input, whose stride is 1
_DOWNSAMPLING_NAME = re.compile(
    r"down|pool|stem|focus|spd|space|patch|embed|merging|reorg|hwd|haar|dwt|wavelet|^mp", re.I
)
_UPSAMPLING_NAME = re.compile(r"^up|_up|up$|sampl|carafe|deconv|transpose|pixel.?shuffle", re.I)
_ELEMENTWISE_JOIN_NAME = re.compile(r"concat|bifpn|add", re.I)
_STEM_NAME = re.compile(r"stem|pool|embed", re.I)
_MAX_RATIO = MAX_STRIDE**2


class _StrideRatios:
    """A weighted union-find over layer indices: `stride[i] = ratio * stride[parent]`."""

    def __init__(self) -> None:
        self._parents: dict[int, tuple[int, Fraction]] = {}

    def _find_root(self, index: int) -> tuple[int, Fraction]:
        path = []
        while index in self._parents:
            path.append(index)
            index = self._parents[index][0]
        ratio = Fraction(1)
        for node in reversed(path):
            ratio *= self._parents[node][1]
            if not 1 / _MAX_RATIO <= ratio <= _MAX_RATIO:
                raise ConfigError(f"layer {node} has a stride beyond {MAX_STRIDE}")
            self._parents[node] = index, ratio
        return index, ratio

    def get_ratio(self, index: int, reference: int = _IMAGE) -> Fraction | None:
        """Return `stride[index] / stride[reference]`, or None if it is undetermined."""
        (root, ratio), (other_root, other_ratio) = map(self._find_root, (index, reference))
        return ratio / other_ratio if root == other_root else None

    def add_ratio(self, index: int, reference: int, factor: Fraction = Fraction(1)) -> bool:
        """Require `stride[index] = factor * stride[reference]`. Return False on a contradiction."""
        (root, ratio), (other_root, other_ratio) = map(self._find_root, (index, reference))
        if root != other_root:
            self._parents[root] = other_root, factor * other_ratio / ratio
        return root != other_root or ratio == factor * other_ratio


def infer_strides(layers: Sequence[Layer], outputs: Sequence[int], depth: float) -> list[int]:
    """Compute the strides of the layers at the indices `outputs`, in pixels.

    Raises:
        StridesError: The file does not determine them. Its `estimate` is in the order of `outputs`.
    """
    ratios, unknown_layers = _StrideRatios(), []
    for layer in layers:
        if (factor := compute_stride_factor(layer, depth)) is None:
            unknown_layers.append(layer)
            continue
        first, *others = layer.parse_sources()
        ratios.add_ratio(layer.index, first, factor)
        for other in others:
            if not ratios.add_ratio(other, first):
                ratio = ratios.get_ratio(other, first)
                raise ConfigError(f"{layer} joins maps whose strides differ by a factor of {ratio}")
    proven_strides = [ratios.get_ratio(index) for index in outputs]
    if all(proven_strides):
        if strides := _to_integers(proven_strides):
            return strides
        raise ConfigError(f"its layers give the strides {', '.join(map(str, proven_strides))}")

    doubtful = [layer for layer in unknown_layers if _estimate_factor(layer) is not None]
    contradicted = [
        layer
        for layer in unknown_layers
        if _estimate_factor(layer) is None and not _add_identity_constraint(ratios, layer)
    ]
    strides = _to_integers([ratios.get_ratio(index) for index in outputs])
    if strides and not contradicted:
        levels = sorted(strides)
        # A hidden downsampling before every level would shift the whole pyramid.
        if _is_pyramid(levels) and (any(proven_strides) or (levels[0] >= 8 and levels[-1] >= 32)):
            return strides

    for layer in unknown_layers:
        ratios.add_ratio(
            layer.index, layer.parse_sources()[0], _estimate_factor(layer) or Fraction(1)
        )
    estimate = _to_integers([ratios.get_ratio(index) for index in outputs])
    suggestions = suggest_strides(len(outputs))
    if estimate:
        levels = sorted(estimate)
        is_typical = _is_pyramid(levels) and levels[0] in (4, 8)
        suggestions.insert(
            0 if is_typical and not contradicted else len(suggestions), tuple(levels)
        )
    layer = (doubtful or contradicted or unknown_layers)[0]
    cause = f"the stride of {layer} is unknown, because neither YOLOv5 nor YOLOv7 has that module"
    raise StridesError(cause, suggestions, estimate)


def _add_identity_constraint(ratios: _StrideRatios, layer: Layer) -> bool:
    """Constrain an unknown layer to the stride of its inputs. Return False on a contradiction."""
    first, *others = layer.parse_sources()
    input_ratios = {ratios.get_ratio(other, first) for other in others}
    if input_ratios - ({1, None} if _ELEMENTWISE_JOIN_NAME.search(layer.module) else {1}):
        return True  # it fuses several levels, so only later joins can determine its stride
    return all(ratios.add_ratio(index, first) for index in (*others, layer.index))


def _estimate_factor(layer: Layer) -> Fraction | None:
    """Estimate the stride factor of an unknown layer, or return None if nothing indicates one."""
    arguments = {node.text for node in layer.arguments}
    if layer.index == 0:
        return Fraction(4 if _STEM_NAME.search(layer.module) or "4" in arguments else 2)
    if layer.source.items:
        return None
    if _DOWNSAMPLING_NAME.search(layer.module):
        return Fraction(2)
    if _UPSAMPLING_NAME.search(layer.module):
        return Fraction(1, 2)
    return Fraction(2) if "2" in arguments else None


def _is_pyramid(strides: Sequence[int]) -> bool:
    return all(coarse == 2 * fine for fine, coarse in pairwise(strides))


def _to_integers(strides: Sequence[Fraction | None]) -> list[int]:
    """Return an empty list unless every stride is an integer up to `MAX_STRIDE`."""
    valid = [int(s) for s in strides if s and s.denominator == 1 and s <= MAX_STRIDE]
    return valid if len(valid) == len(strides) else []
