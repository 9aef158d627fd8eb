"""Reading and patching a darknet cfg. Defaults are those of AlexeyAB's darknet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from boxwright.models.box_coders import YoloCoder
from boxwright.models.configs.darknet.layer_sizes import compute_map_sizes, compute_stride
from boxwright.models.configs.darknet.sections import Section, parse_sections
from boxwright.models.configs.editing import TextEdit
from boxwright.models.configs.values import (
    ConfigError,
    StridesError,
    check_anchor_count,
    check_stride_count,
    parse_anchor_pairs,
    parse_integer,
    suggest_strides,
)
from boxwright.models.export_settings import DARKNET_MAX_BOXES, ExportSettings
from boxwright.models.matchers import Matcher
from boxwright.models.spec import Anchor, FeatureLevel, ModelSpec, build_consecutive_masks

# The channel count of one box. A Gaussian head adds an uncertainty to each coordinate.
_BOX_CHANNELS = {"yolo": 4, "Gaussian_yolo": 8, "region": None}
_DEFAULT_CLASSES = 20


@dataclass(frozen=True)
class _OutputLayer:
    """A [yolo], [Gaussian_yolo] or [region] layer."""

    layer: Section
    input_layer: Section
    stride: int
    mask: tuple[int, ...]
    k: int
    anchors: tuple[Anchor, ...]  # its whole list, in input pixels
    classes: int


def read_model(text: str, name: str, strides: tuple[int, ...]) -> ModelSpec:
    net, _, input_size, outputs = _parse_network(text, strides)
    k, anchors, masks = _merge_anchor_lists(outputs)
    check_anchor_count(k)
    coders = {_get_box_coder(output) for output in outputs}
    classes = {output.classes for output in outputs}
    return ModelSpec(
        name=name,
        input_size=input_size,
        resize="letterbox" if net.get_flag("letter_box") else "stretch",
        metric="iou",
        levels=tuple(
            FeatureLevel(
                output.stride,
                mask,
                output.layer.get_number("scale_x_y", 1),
                output.layer.get_number("iou_thresh", 1),
            )
            for output, mask in zip(outputs, masks, strict=True)
        ),
        k=k,
        anchors=anchors,
        matcher=Matcher("darknet"),
        box_coder=coders.pop() if len(coders) == 1 else None,
        num_classes=classes.pop() if len(classes) == 1 else None,
        export=ExportSettings(
            coarse_first=(outputs[0].layer.index > outputs[-1].layer.index),
            region_layer=(outputs[0].layer.kind == "region"),
        ),
    )


def _parse_network(
    text: str, strides: tuple[int, ...]
) -> tuple[Section, list[Section], tuple[int, int], list[_OutputLayer]]:
    """Return [net], the layers, the input size, and the output layers with the finest first."""
    net, layers = parse_sections(text)
    output_layers = [layer for layer in layers[1:] if layer.kind in _BOX_CHANNELS]
    if not output_layers:
        raise ConfigError("it has no [yolo], [Gaussian_yolo] or [region] layer, so no anchors")
    check_anchor_count(len(output_layers))
    for layer in output_layers:
        if layer.kind == "region" and len(output_layers) > 1:
            raise ConfigError(f"{layer} is not the only output layer")
    size = net.get_integer("width"), net.get_integer("height")
    level_count = len(output_layers)
    try:
        maps = compute_map_sizes(layers[: output_layers[-1].index + 1], size)
        estimate = [compute_stride(layer, maps[layer.index], size) for layer in output_layers]
    except StridesError as error:
        if not strides:
            raise StridesError(str(error), suggest_strides(level_count)) from None
        estimate = [1] * level_count  # the masks then order the levels
    masks = [_parse_mask(layer) for layer in output_layers]
    order = sorted(range(level_count), key=lambda index: (estimate[index], masks[index]))
    strides = strides or tuple(sorted(estimate))
    check_stride_count(strides, level_count)
    outputs = [
        _parse_output(output_layers[index], layers[output_layers[index].index - 1], stride)
        for index, stride in zip(order, strides, strict=True)
    ]
    return net, layers, size, outputs


def _parse_mask(layer: Section) -> tuple[int, ...]:
    k = layer.get_integer("num", 1)
    check_anchor_count(k)
    if "mask" not in layer or layer.kind == "region":
        return tuple(range(k))
    items = layer.get_items("mask")
    check_anchor_count(len(items))
    return tuple(parse_integer(item, f"mask= of {layer}", minimum=0) for item in items)


def _parse_output(layer: Section, input_layer: Section, stride: int) -> _OutputLayer:
    mask = _parse_mask(layer)
    k = max(layer.get_integer("num", 1), max(mask) + 1)  # num= is stale in darknet's own P7 cfg
    anchors: tuple[Anchor, ...] = ()
    if "anchors" in layer and layer.get_text("anchors"):
        unit = stride if layer.kind == "region" else 1
        pairs = parse_anchor_pairs(layer.get_items("anchors"), f"anchors= of {layer}")
        if len(pairs) < k:
            raise ConfigError(f"{layer} lists {len(pairs)} anchors, and num= and mask= need {k}")
        anchors = tuple((width * unit, height * unit) for width, height in pairs[:k])
    return _OutputLayer(
        layer, input_layer, stride, mask, k, anchors, layer.get_integer("classes", _DEFAULT_CLASSES)
    )


def _merge_anchor_lists(
    outputs: Sequence[_OutputLayer],
) -> tuple[int, tuple[Anchor, ...], list[tuple[int, ...]]]:
    """Return k, one anchor list for all levels, and each level's mask into it."""
    first = outputs[0]
    if all((output.k, output.anchors) == (first.k, first.anchors) for output in outputs):
        return first.k, first.anchors, [output.mask for output in outputs]
    # The layers' lists differ, so each contributes the anchors that its mask selects.
    counts = [len(output.mask) for output in outputs]
    anchors: tuple[Anchor, ...] = ()
    if all(output.anchors for output in outputs):
        anchors = tuple(output.anchors[row] for output in outputs for row in output.mask)
    return sum(counts), anchors, build_consecutive_masks(counts)


def _get_box_coder(output: _OutputLayer) -> YoloCoder | None:
    if output.layer.kind != "yolo":
        return None
    return YoloCoder("squared" if output.layer.get_flag("new_coords") else "exp")


def build_edits(text: str, model: ModelSpec, max_boxes_per_image: int) -> Iterator[TextEdit]:
    net, layers, _, outputs = _parse_network(text, model.strides)
    yield from net.set_value("width", model.input_size[0])
    yield from net.set_value("height", model.input_size[1])
    is_letterbox = model.resize == "letterbox"
    if net.get_flag("letter_box") != is_letterbox:
        yield from net.set_value("letter_box", int(is_letterbox))
    if is_letterbox and net.get_flag("mosaic"):  # darknet aborts on this combination
        yield from net.set_value("mosaic", 0)
    # darknet indexes one label array with each layer's max=, so all must be equal.
    limits = [output.layer.get_integer("max", DARKNET_MAX_BOXES) for output in outputs]
    filters: dict[int, int] = {}
    for output, level in zip(outputs, model.levels, strict=True):
        layer, mask, classes = output.layer, level.mask, model.num_classes or output.classes
        if classes != (model.num_classes or outputs[0].classes):
            raise ConfigError(
                f"{layer} and {outputs[0].layer} differ in classes=. Give num_classes"
            )
        _check_class_tables(output, classes)
        unit = output.stride if layer.kind == "region" else 1
        pairs = (",".join(f"{side / unit:.10g}" for side in anchor) for anchor in model.anchors)
        if output.anchors != model.anchors:
            yield from layer.set_value("anchors", ", ".join(pairs))
        yield from layer.set_value("num", len(model.anchors))
        yield from layer.set_value("classes", classes)
        if layer.kind != "region" and ("mask" in layer or len(outputs) > 1):
            yield from layer.set_value("mask", ",".join(map(str, mask)))
        if max_boxes_per_image > min(limits):
            yield from layer.set_value("max", max(max_boxes_per_image, *limits))
        box_channels = _BOX_CHANNELS.get(layer.kind) or layer.get_integer("coords", 4)
        filters[output.input_layer.index] = len(mask) * (box_channels + 1 + classes)
        if "embedding_layer" in layer and len(mask) != len(output.mask):
            # A tracker's embedding layer has a constant number of filters per anchor.
            embedding = layers[layer.get_layer_indices("embedding_layer")[0]]
            filters[embedding.index] = (
                embedding.get_integer("filters") // len(output.mask) * len(mask)
            )
    _check_filters(layers, filters)
    for index, count in filters.items():
        yield from layers[index].set_value("filters", count)


def _check_class_tables(output: _OutputLayer, classes: int) -> None:
    """Reject a key with one entry per class if the class count changes."""
    layer = output.layer
    stale = [key for key in ("tree", "map") if key in layer and classes != output.classes]
    if "counters_per_class" in layer and len(layer.get_items("counters_per_class")) != classes:
        stale.append("counters_per_class")
    if stale:
        raise ConfigError(
            f"{stale[0]}= of {layer} does not match classes={classes}. "
            "Remove that line or update it and classes="
        )


def _check_filters(layers: Sequence[Section], filters: dict[int, int]) -> None:
    """Reject new filter counts, keyed by layer index, that darknet could not build."""
    for index, count in filters.items():
        layer = layers[index]
        if layer.kind != "convolutional":
            raise ConfigError(f"{layer} feeds an output layer, but has no filters= to set")
        if count % layer.get_integer("groups", 1):
            raise ConfigError(f"groups= of {layer} does not divide the new filters={count}")
    for layer in layers:
        if "share_index" in layer:
            pair = (layer, layers[layer.get_layer_indices("share_index")[0]])
            if (
                len({filters.get(side.index) or side.get_integer("filters", 1) for side in pair})
                > 1
            ):
                raise ConfigError(f"{layer} shares weights, so its filters= cannot change alone")
