"""Reading and patching a YOLOv5 or YOLOv7 model yaml."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from boxwright.models.box_coders import YoloCoder
from boxwright.models.configs.editing import TextEdit
from boxwright.models.configs.values import (
    ConfigError,
    StridesError,
    check_anchor_count,
    check_stride_count,
    parse_anchor_pairs,
    parse_integer,
    parse_number,
    suggest_strides,
)
from boxwright.models.configs.yolov5.layers import Layer, parse_layers
from boxwright.models.configs.yolov5.stride_solver import infer_strides
from boxwright.models.configs.yolov5.yaml_nodes import YamlNode, parse_yaml
from boxwright.models.export_settings import ExportSettings
from boxwright.models.presets import PRESETS
from boxwright.models.score_converters import ScoreConverter
from boxwright.models.spec import Anchor, ModelSpec, build_even_masks
from boxwright.text import format_names, quote_value, truncate_text

_P6_STRIDE = 64  # a yaml has no input size; from this stride, the default is yolov5-p6's
# Other heads have channels for masks, bins or keypoints, or an unknown layout.
_DECODABLE_HEADS = ("Detect", "IDetect", "IAuxDetect")
_KNOWN_HEADS = (*_DECODABLE_HEADS, "Segment", "IBin", "IKeypoint")
_YOLOV7_MODULES = {"IDetect", "IAuxDetect", "MP", "SP", "SPPCSPC", "DownC", "ReOrg"}


@dataclass(frozen=True)
class _Network:
    settings: dict[str, YamlNode]
    layers: list[Layer]  # the head is the last
    strides: list[int]  # in the order of the anchor rows
    classes: YamlNode
    anchors: YamlNode

    @property
    def row_order(self) -> list[int]:
        """The anchor row indices, from the finest level to the coarsest."""
        return sorted(range(len(self.strides)), key=self.strides.__getitem__)


def read_model(text: str, name: str, strides: tuple[int, ...]) -> ModelSpec:
    network = _parse_network(text, strides)
    order = network.row_order
    rows = _parse_anchor_rows(network)
    per_level = len(rows[0]) if rows else parse_integer(network.anchors.text, "anchors:")
    k = per_level * len(order)
    check_anchor_count(k)
    is_yolov7 = any(layer.module in _YOLOV7_MODULES for layer in network.layers)
    preset = PRESETS["yolov7" if is_yolov7 else "yolov5"]
    return replace(
        preset,
        name=name,
        input_size=PRESETS[
            "yolov5-p6" if max(network.strides) >= _P6_STRIDE else "yolov5"
        ].input_size,
        levels=tuple(
            replace(preset.levels[0], stride=network.strides[row], mask=mask)
            for row, mask in zip(order, build_even_masks(k, len(order)), strict=True)
        ),
        k=k,
        anchors=tuple(anchor for row in order for anchor in rows[row]) if rows else (),
        box_coder=YoloCoder("squared") if network.layers[-1].module in _DECODABLE_HEADS else None,
        score_converter=ScoreConverter(single_class_uses_objectness=is_yolov7),
        num_classes=parse_integer(network.classes.text, "nc:"),
        export=ExportSettings(coarse_first=order[0] > order[-1]),
    )


def _parse_network(text: str, strides: tuple[int, ...]) -> _Network:
    document = parse_yaml(text)
    settings = document.to_dict() if document else {}
    for key in ("backbone", "head"):
        if key not in settings or not settings[key].items:
            raise ConfigError(
                f"it has no {key}: list (its keys: {format_names(map(quote_value, settings), 5)}); "
                "expected a model yaml, a darknet cfg or a pipeline.config"
            )
    layers = parse_layers(settings["backbone"].items + settings["head"].items)
    head = layers[-1]
    arguments = head.arguments[:2]
    if head.module not in _KNOWN_HEADS:
        by_name = {node.text: node for node in head.arguments}
        arguments = [by_name[name] for name in ("nc", "anchors") if name in by_name]
    if len(arguments) < 2:
        raise ConfigError(
            f"{head} is the last, but does not take [nc, anchors]. "
            "An anchor-free model, such as YOLOv8, needs no anchors"
        )
    for node in arguments:
        if node.text.isidentifier() and node.text not in settings:
            raise ConfigError(f"it has no {truncate_text(node.text, 40)}:, which {head} takes")
    # An argument is the name of a setting, or else the value itself.
    classes, anchors = (settings.get(node.text, node) for node in arguments)
    level_count = len(head.source.items) or 1
    check_anchor_count(level_count)
    if head.module == "IAuxDetect":  # the second half of its inputs is only used in training
        level_count = max(level_count // 2, 1)
    elif head.module not in _KNOWN_HEADS and anchors.items:
        level_count = len(anchors.items)
    elif head.module not in _KNOWN_HEADS:  # it may fuse its inputs into fewer levels
        if not 0 < len(strides) <= level_count:
            counts = (level_count, max(level_count - 1, 1))
            suggestions = [item for count in counts for item in suggest_strides(count)[:2]]
            raise StridesError(f"the number of levels of {head} is unknown", suggestions)
        level_count = len(strides)
    check_anchor_count(level_count)
    depth = settings.get("depth_multiple")
    depth_multiple = parse_number(depth.text, "depth_multiple:") if depth else 1
    row_strides = _reinfer_strides(layers, level_count, depth_multiple, strides)
    return _Network(settings, layers, row_strides, classes, anchors)


def _reinfer_strides(
    layers: Sequence[Layer], level_count: int, depth_multiple: float, strides: tuple[int, ...]
) -> list[int]:
    """Return each anchor row's stride: from `strides` if it is given, or else from the layers."""
    *body, head = layers
    try:
        sources = head.parse_sources()
        if len(sources) != level_count and head.module != "IAuxDetect":
            raise ConfigError(f"{head} has {len(sources)} inputs for {level_count} anchor rows")
        estimate: Sequence[int] = infer_strides(body, sources[:level_count], depth_multiple)
    except ConfigError as error:
        if not isinstance(error, StridesError):  # a fork may have changed a known module
            error = StridesError(str(error), suggest_strides(level_count))
        if not strides:
            raise error from None
        # In the wrong direction, check_anchor_order still puts each row on its level.
        estimate = error.estimate or strides
    if not strides:
        return list(estimate)
    check_stride_count(strides, level_count)
    order = sorted(range(level_count), key=estimate.__getitem__)
    return [strides[order.index(row)] for row in range(level_count)]


def _parse_anchor_rows(network: _Network) -> list[tuple[Anchor, ...]]:
    """Parse each level's anchors. The list is empty if `anchors` is only a count."""
    if network.anchors.kind == "scalar":
        return []
    rows = [
        parse_anchor_pairs([side.text for side in row.items], f"the anchors on line {row.line}")
        for row in network.anchors.items
    ]
    strides = network.strides
    if len(rows) != len(strides) or len(set(map(len, rows))) != 1 or not rows[0]:
        raise ConfigError(
            f"{network.layers[-1]} has {len(strides)} levels, so the anchors on line "
            f"{network.anchors.line} must be {len(strides)} lists of one length"
        )
    # The frameworks' check_anchor_order reverses rows whose areas are ordered against the strides.
    first, last = (sum(width * height for width, height in rows[end]) for end in (0, -1))
    return rows[::-1] if (last - first) * (strides[-1] - strides[0]) < 0 else rows


def build_edits(text: str, model: ModelSpec, max_boxes_per_image: int) -> Iterator[TextEdit]:
    """YOLOv5 has no limit on the boxes of an image, so `max_boxes_per_image` is unused."""
    network = _parse_network(text, model.strides)
    if model.num_classes and str(model.num_classes) != network.classes.text:
        for node in (network.classes, network.settings.get("nc", network.classes)):
            yield _replace_node(node, str(model.num_classes))
    by_row = sorted(zip(network.row_order, model.anchors_by_level, strict=True))
    if [tuple(level) for _, level in by_row] == _parse_anchor_rows(network):
        return
    rows = [[f"{side:.10g}" for anchor in level for side in anchor] for _, level in by_row]
    if network.anchors.kind == "scalar":
        lists = (f"[{', '.join(sides)}]" for sides in rows)
        yield _replace_node(network.anchors, f"[{', '.join(lists)}]")
        return
    for node, sides in zip(network.anchors.items, rows, strict=True):
        yield from _patch_row(node, sides)


def _replace_node(node: YamlNode, text: str) -> TextEdit:
    _check_unshared(node)
    return TextEdit(node.start, node.end, text)


def _patch_row(row: YamlNode, sides: Sequence[str]) -> Iterator[TextEdit]:
    """Edit each number separately, to preserve the row's spacing and comments."""
    _check_unshared(row)
    yield from map(_replace_node, row.items, sides, strict=False)
    last_kept = row.items[: len(sides)][-1]
    separator = ", " if row.flow else f"\n{' ' * row.column}- "
    added = "".join(f"{separator}{side}" for side in sides[len(row.items) :])
    yield TextEdit(last_kept.end, row.items[-1].end, added)


def _check_unshared(node: YamlNode) -> None:
    if node.has_yaml_anchor:
        raise ConfigError(
            f"the value on line {node.line} has a YAML anchor (&), so changing it could change "
            "others. Replace each alias by the value"
        )
