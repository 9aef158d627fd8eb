"""The size of each layer's feature map, by the rules and defaults of darknet's `parser.c`."""

from collections.abc import Sequence

from boxwright.models.configs.darknet.sections import Section
from boxwright.models.configs.values import MAX_STRIDE, ConfigError, StridesError
from boxwright.options import MAX_SIDE, format_size

MapSize = tuple[int, int]  # width and height, in cells

_SIZE_PRESERVING_KINDS = (
    "shortcut dropout activation batchnorm normalization empty history softmax cost contrastive "
    "yolo Gaussian_yolo region"
)
_SIZE_ADVICE = "Check that width= and height= are multiples of every stride"


def compute_map_sizes(layers: Sequence[Section], input_size: MapSize) -> list[MapSize]:
    sizes: list[MapSize] = []
    for layer in layers:
        size = _compute_output_size(layer, sizes[-1] if sizes else input_size, sizes)
        if not all(1 <= side <= MAX_SIDE for side in size):
            raise ConfigError(f"{layer} outputs a map of {format_size(size)} cells")
        sizes.append(size)
    return sizes


def compute_stride(layer: Section, map_size: MapSize, input_size: MapSize) -> int:
    stride = input_size[0] // map_size[0]
    if (map_size[0] * stride, map_size[1] * stride) != input_size:
        raise ConfigError(
            f"{layer} has {format_size(map_size)} cells for {format_size(input_size)} pixels, "
            f"which is not an integer stride. {_SIZE_ADVICE}"
        )
    return stride


def _compute_output_size(layer: Section, size: MapSize, earlier: Sequence[MapSize]) -> MapSize:
    match layer.kind:
        case "convolutional" | "crnn" | "conv_lstm":
            kernel = layer.get_integer("size", 1 if layer.kind == "convolutional" else 3)
            padding = kernel // 2 if layer.get_flag("pad") else layer.get_integer("padding", 0, 0)
            return _count_windows(layer, size, kernel, 2 * padding)
        case "maxpool" | "local_avgpool":
            if layer.get_flag("maxpool_depth"):
                return size
            kernel = layer.get_integer("size", layer.get_integer("stride", 1))
            return _count_windows(layer, size, kernel, layer.get_integer("padding", kernel - 1, 0))
        case "upsample":
            factor = layer.get_integer("stride", 2, minimum=-MAX_STRIDE)
            return _rescale_map(size, abs(factor), upsample=factor >= 0)
        case "reorg" | "reorg3d":
            return _rescale_map(size, layer.get_integer("stride", 1), layer.get_flag("reverse"))
        case "route":
            sizes = sorted({earlier[index] for index in layer.get_layer_indices("layers")})
            if len(sizes) > 1:
                names = " and ".join(map(format_size, sizes[:2]))
                raise ConfigError(f"layers= of {layer} joins maps of {names} cells. {_SIZE_ADVICE}")
            return sizes[0]
        case "sam" | "scale_channels":
            return earlier[layer.get_layer_indices("from")[0]]
        case "avgpool" | "implicit":
            return 1, 1
    if layer.kind not in _SIZE_PRESERVING_KINDS.split():
        raise StridesError(f"the stride of {layer} is unknown", [])
    return size


def _count_windows(layer: Section, size: MapSize, kernel: int, total_padding: int) -> MapSize:
    stride = layer.get_integer("stride", 1)
    return (
        (size[0] + total_padding - kernel) // layer.get_integer("stride_x", stride) + 1,
        (size[1] + total_padding - kernel) // layer.get_integer("stride_y", stride) + 1,
    )


def _rescale_map(size: MapSize, factor: int, upsample: bool) -> MapSize:
    width, height = size
    return (width * factor, height * factor) if upsample else (width // factor, height // factor)
