"""Binds tensors to the roles and levels of a `TensorLayout`, by their shapes alone."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, permutations
from typing import NamedTuple

from boxwright.decoding.coordinates import PixelSize
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.plan import Shape
from boxwright.models.box_coders import YoloCoder
from boxwright.models.priors import PriorLevel, PriorTable
from boxwright.models.spec import OutputSpec
from boxwright.tensors.layouts import MAX_CLASSES, Layout
from boxwright.tensors.names import Selection

# A pattern names the axes after the optional batch axis. An axis is a product of a (priors in a
# cell), c (channels of a prior), h and w (the map's sides).
_JOINED_PATTERNS = {"c hwa": "nchw", "hwa c": "nhwc"}
_MAP_PATTERNS = {"ac h w": "nchw", "h w ac": "nhwc"}
_YOLO_PATTERNS = {"a h w c": "nchw", "a c h w": "nchw", "a hw c": "nchw", "h w a c": "nhwc"}
_FIXED_WIDTHS = {"objectness": 1, "score_sum": 1, "class_ids": 1, "anchors": 4}
# Names only order the alternatives for tensors of equal shapes. Their values then decide.
_NAME_HINTS = {"boxes": "box|loc|reg", "scores": "cls|class|conf|logit|score", "anchors": "anchor"}


class TableView(NamedTuple):
    """Views a tensor as (batch, *row axes, channels), with no copy."""

    name: str
    shape: Shape  # to reshape to
    axes: tuple[int, ...]  # then to transpose by
    channels: slice
    channel_count: int


class Segment(NamedTuple):
    """The rows of one level, or all rows if the levels are joined."""

    tables: tuple[TableView, ...]  # in the order of the layout's tensors
    first_row: int
    row_count: int


class Binding(NamedTuple):
    """One way to read the tensors."""

    output: OutputSpec
    order: Layout
    segments: list[Segment]
    columns: dict[str, tuple[int, slice]]  # for each role: a table's index, and its channels
    levels: Sequence[PriorLevel]  # empty if the rows follow no known grid
    priors: PriorTable | None
    input_size: PixelSize  # of the network, with any padding
    batch_size: int
    class_count: int | None  # None if the rows hold class ids
    landmark_count: int


def bind_tensors(
    output: OutputSpec,
    levels: Sequence[PriorLevel],
    selections: Sequence[Selection],
    shapes: Mapping[str, Shape],
    input_size: PixelSize,
    options: DecodeOptions,
    *,
    is_ordered: bool,
    stated_class_count: int | None,
) -> Iterator[Binding]:
    """Yield each binding that the shapes allow.

    Args:
        levels: Empty to accept any number of rows.
        is_ordered: Whether `selections` are in the order of the layout's tensors.
        stated_class_count: From the labels. It settles the width of a pose model's keypoints.
    """
    layout, is_yolo = output.layout, isinstance(output.box_coder, YoloCoder)
    roles = [tensor.split("+") for tensor in layout.tensors.split()]
    patterns = _JOINED_PATTERNS
    if layout.per_level:
        flat_patterns = _JOINED_PATTERNS if layout.accepts_flat_levels else {}
        patterns = _MAP_PATTERNS | (_YOLO_PATTERNS if is_yolo else flat_patterns)
    if len(selections) != len(roles) * (len(levels) if layout.per_level else 1):
        return
    for pattern, order in patterns.items():
        if (options.layout or layout.order or order) != order:
            continue
        if layout.per_level:
            grids = [(*level.map_size, len(level.sizes)) for level in levels]
        else:
            shape = (1, 1, *_remove_box_class_axis(shapes[selections[0].name]))
            any_count = shape[-1 if order == "nchw" else -2] or 1
            grids = [(sum(level.row_count for level in levels) or any_count, 1, 1)]
        tables_by_level = [
            [
                view
                for selection in selections
                if (view := _match_pattern(pattern, selection, shapes, grid, anchor_major=is_yolo))
            ]
            for grid in grids
        ]
        bound_names = {view.name for tables in tables_by_level for view in tables}
        if any(len(tables) != len(roles) for tables in tables_by_level) or any(
            selection.name not in bound_names for selection in selections
        ):
            continue
        orderings_by_level = [
            [
                (tables, columns)
                for tables in ([tuple(views)] if is_ordered else _list_orderings(views, roles))
                if (columns := _assign_columns(output, roles, tables, options, stated_class_count))
            ]
            for views in tables_by_level
        ]
        row_counts = list(map(math.prod, grids))
        for choice in zip(*orderings_by_level, strict=False):
            columns = choice[0][1]
            batch_sizes = {
                view.shape[0]
                for tables, _ in choice
                for view, tensor_roles in zip(tables, roles, strict=True)
                if tensor_roles != ["anchors"] or view.shape[0] > 1
            }
            if len(batch_sizes) > 1 or any(other != columns for _, other in choice):
                continue
            converter, score_channels = output.score_converter, columns["scores"][1]
            class_count = score_channels.stop - score_channels.start - bool(converter.background)
            first_rows = accumulate(row_counts, initial=0)
            yield Binding(
                output,
                "nchw" if order == "nchw" else "nhwc",
                list(
                    map(
                        Segment,
                        (tables for tables, _ in choice),
                        first_rows,
                        row_counts,
                        strict=False,
                    )
                ),
                columns,
                levels,
                PriorTable(levels, is_yolo) if levels else None,
                input_size,
                batch_sizes.pop(),
                None if "class_ids" in columns else class_count + converter.first_class_id,
                layout.landmark_count or options.num_keypoints or 0,
            )


def _remove_box_class_axis(shape: Shape) -> Shape:
    """TensorRT's NMS plugins take boxes as (batch, N, 1, 4)."""
    return (*shape[:2], shape[3]) if len(shape) == 4 and shape[2:] == (1, 4) else shape


def _match_pattern(
    pattern: str,
    selection: Selection,
    shapes: Mapping[str, Shape],
    grid: tuple[int, int, int],
    anchor_major: bool,
) -> TableView | None:
    """View a tensor under `pattern`, for a `grid` of width, height and priors in a cell."""
    axis_names, shape = pattern.split(), shapes[selection.name]
    if pattern == "hwa c":
        shape = _remove_box_class_axis(shape)
    if len(shape) == len(axis_names):
        shape = (1, *shape)
    if len(shape) != len(axis_names) + 1 or not all(shape):
        return None
    sizes = dict(zip("wha", grid, strict=True))
    for axis_name, length in zip(axis_names, shape[1:], strict=True):
        quotient, remainder = divmod(length, math.prod(sizes[key] for key in axis_name.strip("c")))
        if remainder or ("c" not in axis_name and quotient != 1):
            return None
        if "c" in axis_name:
            sizes["c"] = quotient
    # n is the merged axis of the cells, and of their priors if those are adjacent in row order.
    sizes["n"] = sizes["h"] * sizes["w"]
    source, target = pattern.replace(" ", "").replace("hw", "n"), "anc" if anchor_major else "nac"
    if sizes["a"] == 1 or ("na" in source and not anchor_major):
        sizes["n"] *= sizes["a"]
        source, target = source.replace("a", ""), "nc"
    channels = slice(selection.start, selection.stop)
    if (selection.stop or 0) > sizes["c"]:
        return None
    return TableView(
        selection.name,
        (shape[0], *(sizes[key] for key in source)),
        (0, *(source.index(key) + 1 for key in target)),
        channels,
        len(range(sizes["c"])[channels]),
    )


def _list_orderings(views: list[TableView], roles: list[list[str]]) -> list[tuple[TableView, ...]]:
    def count_hints(ordering: tuple[TableView, ...]) -> int:
        return sum(
            bool(re.search(_NAME_HINTS.get(tensor_roles[0], "$^"), view.name, re.IGNORECASE))
            for view, tensor_roles in zip(ordering, roles, strict=True)
        )

    return sorted(permutations(views), key=count_hints, reverse=True)


def _assign_columns(
    output: OutputSpec,
    roles: list[list[str]],
    tables: tuple[TableView, ...],
    options: DecodeOptions,
    stated_class_count: int | None,
) -> dict[str, tuple[int, slice]] | None:
    """Divide each table's channels among its roles. Return None if they do not fit."""
    layout, widths = output.layout, {**_FIXED_WIDTHS, "boxes": output.box_coder.channel_count}
    if options.num_keypoints and "landmarks" not in layout.tensors:
        return None
    columns = {}
    for index, (view, tensor_roles) in enumerate(zip(tables, roles, strict=True)):
        free_count = view.channel_count - sum(widths.get(role, 0) for role in tensor_roles)
        landmark_width = 0
        if "landmarks" in tensor_roles:
            count = layout.landmark_count or options.num_keypoints or 0
            class_count = layout.score_count or stated_class_count or 1
            has_visibility = not layout.landmark_count and free_count != class_count + 2 * count
            landmark_width = count * (3 if has_visibility else 2)
        score_width = free_count - landmark_width
        if "scores" in tensor_roles:
            is_valid = bool(output.score_converter.background) < score_width <= MAX_CLASSES
            if not is_valid or layout.score_count not in (None, score_width):
                return None
        elif score_width:
            return None
        start = 0
        for role in tensor_roles:
            if width := (widths | {"scores": score_width, "landmarks": landmark_width})[role]:
                columns[role] = index, slice(start, start + width)
                start += width
    return columns
