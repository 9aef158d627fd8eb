"""Feature maps in any layout, as views of shape (batch, channels, H, W)."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from boxwright.errors import InputError
from boxwright.tensors.binding import TensorSpec
from boxwright.tensors.names import Selection
from boxwright.tensors.tensor import Tensor
from boxwright.text import format_names, quote_value

Layout = Literal["nchw", "nhwc"]
CHANNEL_AXES: dict[Layout, int] = {"nchw": -3, "nhwc": -1}
MAX_CLASSES = 100_000


class MapBinding(NamedTuple):
    """The channels of a tensor that fill one role."""

    spec: TensorSpec
    selection: Selection
    layout: Layout | None  # None for (batch, H, W)
    shape: tuple[int, ...] = ()  # of the view

    def view_tensor(self, tensors: Mapping[str, Tensor]) -> Tensor:
        name, start, stop = self.selection
        tensor = tensors[name]
        values = tensor.values
        values = view_channels_first(values, self.layout) if self.layout else values[:, None]
        return tensor.replace_values(values[:, start:stop])


def resolve_map_bindings(
    selections: Mapping[TensorSpec, Selection], tensors: Mapping[str, Tensor], layout: Layout | None
) -> tuple[list[MapBinding], Layout]:
    """Check every shape against the first selection, a heatmap. A missing `layout` is detected."""
    tensors = {name: tensors[name] for name, _, _ in selections.values()}
    for name, tensor in tensors.items():
        if not tensor.values.size or tensor.values.ndim not in (2, 3, 4):
            raise _build_shape_error(
                tensors[name],
                "expected (batch, channels, H, W) or (batch, H, W, channels), with or without the "
                "batch axis, and no empty axis",
            )
    layout = layout or _detect_layout(selections, tensors)
    return _bind_maps(selections, tensors, layout), layout


def view_channels_first(array: NDArray[Any], layout: Layout) -> NDArray[Any]:
    if array.ndim == 2:
        return array[None, None]
    batched = array if array.ndim == 4 else array[None]
    return batched if layout == "nchw" else batched.transpose(0, 3, 1, 2)


def build_layout_error(tensors: Mapping[str, Tensor]) -> InputError:
    shapes = format_names(f"{name} {tensor.values.shape}" for name, tensor in tensors.items())
    return InputError(
        "ambiguous_layout",
        f"The shapes fit channels first and last alike: {shapes}. Give layout=nchw or layout=nhwc.",
        ["layout"],
        [{"layout": layout} for layout in CHANNEL_AXES],
    )


def _build_shape_error(tensor: Tensor, reason: str, *option_names: str) -> InputError:
    message = f"Tensor {quote_value(tensor.name)} has shape {tensor.values.shape}; {reason}."
    return InputError("invalid_shape", message, option_names)


def _bind_maps(
    selections: Mapping[TensorSpec, Selection], tensors: Mapping[str, Tensor], layout: Layout
) -> list[MapBinding]:
    reference = max((tensor.values for tensor in tensors.values()), key=lambda values: values.ndim)
    batch_size, _, height, width = view_channels_first(reference, layout).shape
    bindings, heatmap, class_count = [], next(iter(tensors.values())), 0
    for spec, selection in selections.items():
        tensor = tensors[selection.name]
        lacks_channels = tensor.values.shape == (batch_size, height, width) and reference.ndim == 4
        binding = MapBinding(spec, selection, None if lacks_channels else layout)
        shape = binding.view_tensor(tensors).values.shape
        available = 1 if lacks_channels else view_channels_first(tensor.values, layout).shape[1]
        if not shape[1] or (selection.stop or 0) > available:
            reason = f"with layout={layout} it lacks the channels selected for {spec.role}"
            raise _build_shape_error(tensor, reason, "bind", "layout")
        class_count = class_count or shape[1]
        allowed = (class_count,) if spec.is_heatmap else spec.channels or shape[1:2]
        count = shape[1] if shape[1] in allowed else allowed[0]
        if shape != (batch_size, count, height, width):
            sides = (count, height, width) if layout == "nchw" else (height, width, count)
            others = f", or {format_names(allowed[1:])} channels" if allowed[1:] else ""
            raise _build_shape_error(
                tensor,
                f"as {spec.role}, expected {(batch_size, *sides)}{others}, to match "
                f"{quote_value(heatmap.name)} of shape {heatmap.values.shape} with layout={layout}",
            )
        bindings.append(binding._replace(shape=shape))
    if class_count > MAX_CLASSES:
        raise _build_shape_error(heatmap, f"expected at most {MAX_CLASSES:,} classes")
    return bindings


def _detect_layout(
    selections: Mapping[TensorSpec, Selection], tensors: Mapping[str, Tensor]
) -> Layout:
    """Decide by known channel counts (pairs, or the end of a slice), or else by trying both."""
    channel_counts: dict[str, float] = {}
    for spec, (name, start, stop) in selections.items():
        if start or stop:
            channel_counts[name] = max(stop or math.inf, channel_counts.get(name, 0))
        elif 2 in spec.channels:
            channel_counts[name] = 2
    shapes = [(count, tensors[name].values.shape) for name, count in channel_counts.items()]
    first_votes, last_votes = (
        sum(len(shape) > 2 and shape[axis] == count for count, shape in shapes)
        for axis in CHANNEL_AXES.values()
    )
    if first_votes != last_votes:
        return "nchw" if first_votes > last_votes else "nhwc"
    if all(tensor.values.ndim == 2 for tensor in tensors.values()):
        return "nchw"
    valid_layouts = []
    for layout in CHANNEL_AXES:
        with suppress(InputError):
            _bind_maps(selections, tensors, layout)
            valid_layouts.append(layout)
    if first_votes or len(valid_layouts) > 1:
        raise build_layout_error(tensors)
    return valid_layouts[0] if valid_layouts else "nchw"  # its error states the expected shape
