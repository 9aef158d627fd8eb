"""The types that describe a model. A preset and a user's config both give one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, Self

from boxwright.models.anchor_generators import AnchorGenerator
from boxwright.models.box_coders import BoxCoder
from boxwright.models.export_settings import ExportSettings
from boxwright.models.matchers import Matcher
from boxwright.models.priors import PointGenerator
from boxwright.models.score_converters import ScoreConverter

Anchor = tuple[float, float]


@dataclass(frozen=True)
class FeatureLevel:
    """One output map of a detector."""

    stride: int
    mask: tuple[int, ...]  # indices into the model's anchors, in channel order
    scale_xy: float = 1  # the width of the range of a predicted center, in cells
    iou_thresh: float = 1  # darknet also trains each anchor whose IoU is above this


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model with anchors: what fitting optimizes, and what decoding takes its priors from."""

    name: str
    input_size: tuple[int, int]
    resize: Literal["stretch", "letterbox", "shortest"]
    metric: Literal["iou", "ratio"]
    levels: tuple[FeatureLevel, ...]  # the finest first
    k: int  # the number of anchors, or with a generator the maximum in one cell
    anchors: tuple[Anchor, ...]  # in input pixels; empty if a config gives only their number
    matcher: Matcher
    box_coder: BoxCoder | None = None  # None if the model's outputs are not decoded
    score_converter: ScoreConverter = field(default_factory=ScoreConverter)
    num_classes: int | None = None
    anchor_generator: AnchorGenerator | None = None  # None for a YOLO, which lists its anchors
    export: ExportSettings = field(default_factory=ExportSettings)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(level.stride for level in self.levels)

    @property
    def anchors_by_level(self) -> list[list[Anchor]]:
        return [[self.anchors[index] for index in level.mask] for level in self.levels]

    def compute_masks(self, k: int) -> list[tuple[int, ...]]:
        """Share `k` anchors among the levels: in the model's own counts, or else evenly."""
        counts = [len(level.mask) for level in self.levels]
        is_own_count = sum(counts) == k
        return build_consecutive_masks(counts) if is_own_count else build_even_masks(k, len(counts))

    def replace_anchors(self, anchors: Iterable[Sequence[float]]) -> Self:
        """Return this model with `anchors`, sorted so that the finest level has the smallest."""
        pairs = [(width, height) for width, height in anchors]
        pairs.sort(key=lambda pair: (pair[0] * pair[1], pair[0]))
        levels = self._replace_masks(self.compute_masks(len(pairs)))
        return replace(self, anchors=tuple(pairs), levels=levels, k=len(pairs))

    def replace_generator(self, grid: AnchorGenerator) -> Self:
        """Return this model with `grid`, whose own levels replace the model's if it has any."""
        if grid.level_strides and grid.level_strides != self.strides:
            levels = tuple(FeatureLevel(stride, ()) for stride in grid.level_strides)
            return replace(self, levels=levels).replace_generator(grid)
        by_level = [shapes.T.tolist() for shapes in grid.compute_shapes(self.input_size)]
        counts = list(map(len, by_level))
        anchors = tuple((width, height) for level in by_level for width, height in level)
        levels = self._replace_masks(build_consecutive_masks(counts))
        return replace(self, anchor_generator=grid, anchors=anchors, levels=levels, k=max(counts))

    def _replace_masks(self, masks: list[tuple[int, ...]]) -> tuple[FeatureLevel, ...]:
        return tuple(
            replace(level, mask=mask) for level, mask in zip(self.levels, masks, strict=True)
        )


class TensorLayout(NamedTuple):
    """Which tensors a network outputs. `decoding/dense/binding.py` interprets it."""

    # Spaces separate tensors, and `+` joins the roles that share a tensor, in channel order. The
    # roles are boxes, objectness, scores, score_sum, class_ids, landmarks and anchors.
    tensors: str
    per_level: bool = False  # whether each level has its own tensors, or all rows are joined
    order: Literal["nchw", "nhwc"] | None = None  # channels first or last; None if detected
    scores: Literal["logits", "probabilities"] | None = None  # None if detected
    score_count: int | None = None  # the number of score columns, if it is fixed
    landmark_count: int | None = None  # None if the option num_keypoints gives it
    accepts_flat_levels: bool = True  # whether a level's map may be flattened to rows
    accepts_any_row_count: bool = False  # whether the graph may have dropped rows


class OutputSpec(NamedTuple):
    """One form of a dense detector's output."""

    layout: TensorLayout
    box_coder: BoxCoder
    # Alternatives, of which the shapes select one. Empty if the rows are queries or detections.
    priors: tuple[PointGenerator | ModelSpec, ...] = ()
    score_converter: ScoreConverter = ScoreConverter()
    defaults: Mapping[str, object] = {}  # these replace the model's


class DenseModel(NamedTuple):
    """One row of the table of dense detectors."""

    outputs: tuple[OutputSpec, ...]  # tried in this order
    defaults: Mapping[str, object]  # of the decode options
    validator_defaults: Mapping[str, object]  # these replace `defaults` under format=coco
    tensor_names: Mapping[str, str] = {}  # the framework's name of each role's tensor
    whole_pixels: bool = False  # whether its letterbox rounds the sides and margins
    clip_before_nms: Literal["image", "input"] | None = None
    # Values of an option that the tensors cannot show, and between which the user must choose.
    choices: Mapping[str, Sequence[object]] = {}


def build_even_masks(k: int, level_count: int) -> list[tuple[int, ...]]:
    """Share `k` anchors among the levels. The finest levels take any remainder."""
    share, remainder = divmod(k, level_count)
    return build_consecutive_masks([share + 1] * remainder + [share] * (level_count - remainder))


def build_consecutive_masks(counts: list[int]) -> list[tuple[int, ...]]:
    return [tuple(range(*bounds)) for bounds in pairwise(accumulate(counts, initial=0))]
