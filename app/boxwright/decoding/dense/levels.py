"""The feature levels that an output may have, given the options."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import Shape
from boxwright.errors import OptionError
from boxwright.models.priors import PointGenerator, PriorLevel, build_grid_levels, compute_map_size
from boxwright.models.spec import ModelSpec, OutputSpec, build_even_masks

_STRIDES = tuple(1 << exponent for exponent in range(9))


def list_level_sets(
    output: OutputSpec, input_size: PixelSize, shapes: Collection[Shape], options: DecodeOptions
) -> Iterator[list[PriorLevel]]:
    """Yield the possible lists of levels, the likeliest first. Each starts with the finest."""
    for source in output.priors:
        if isinstance(source, PointGenerator):
            points = source._replace(
                strides=tuple(options.strides or source.strides),
                anchors=options.anchors or source.anchors,
            )
            if len(points.anchors) % len(points.strides) == 0:
                yield points.build_levels(input_size)
        elif grid := options.grid or source.anchor_generator:
            strides = options.strides or grid.level_strides or source.strides
            if len(grid.compute_shapes(input_size)) != len(strides):
                message = f"Option grid needs one level for each of the strides {list(strides)}."
                raise OptionError("invalid_option", message, ["grid", "strides"])
            yield build_grid_levels(grid, input_size, strides)
        else:
            if not (source.anchors or options.anchors or not output.layout.per_level):
                message = f"{options.subject} lists no anchors. Give anchors."
                raise OptionError("invalid_option", message, ["anchors"])
            for choice in _list_yolo_strides(source, input_size, shapes, options):
                yield _build_yolo_levels(source, choice, input_size, options)


def _list_yolo_strides(
    model: ModelSpec, input_size: PixelSize, shapes: Collection[Shape], options: DecodeOptions
) -> Iterator[Sequence[int]]:
    """With `anchors`, a preset stands for a network with any number of raw heads."""
    max_level_count = len(options.anchors or model.anchors) or model.k
    if len(strides := options.strides or model.strides) <= max_level_count:
        yield strides
    is_fixed = options.config or options.strides or len(shapes) == len(model.levels)
    if options.anchors and not is_fixed and 0 < len(shapes) <= max_level_count:
        sides = {pair for shape in shapes for pair in pairwise(shape)}
        lengths = {length for shape in shapes for length in shape}
        map_sizes = {stride: compute_map_size(input_size, stride) for stride in _STRIDES}
        yield from combinations(
            [s for s, (w, h) in map_sizes.items() if (h, w) in sides or w * h in lengths],
            len(shapes),
        )


def _build_yolo_levels(
    model: ModelSpec, strides: Sequence[int], input_size: PixelSize, options: DecodeOptions
) -> list[PriorLevel]:
    anchors, levels = options.anchors or model.anchors or [(1, 1)] * model.k, model.levels
    if len(strides) != len(levels):  # each level takes the scale_xy of the nearest stride
        levels = tuple(min(levels, key=lambda level: abs(level.stride - s)) for s in strides)
    if len(strides) != len(model.levels) or len(anchors) != model.k or not options.config:
        masks = build_even_masks(len(anchors), len(strides))
        first, last = (sum(math.prod(anchors[index]) for index in masks[end]) for end in (0, -1))
        if first > last and len(masks[0]) == len(masks[-1]):  # listed from the coarsest level
            masks.reverse()
        levels = tuple(replace(level, mask=mask) for level, mask in zip(levels, masks, strict=True))
    prior_levels = []
    for stride, level in zip(strides, levels, strict=True):
        map_size = compute_map_size(input_size, stride)
        x, y = input_size[0] / map_size[0], input_size[1] / map_size[1]
        sizes = [anchors[index] for index in level.mask]
        prior_levels.append(PriorLevel(map_size, (x / 2, y / 2), (x, y), sizes, level.scale_xy))
    return prior_levels
