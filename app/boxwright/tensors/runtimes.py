"""What runtimes return in Python, as named arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.errors import InputError
from boxwright.tensors.dtypes import build_dtype_error, is_float, is_integer
from boxwright.tensors.names import index_by_name
from boxwright.tensors.nested_lists import convert_lists
from boxwright.text import quote_value

# What a runtime returns: arrays by name, a list of arrays, one array, or a list of those.
Outputs = Any
_DLPACK_CPU = 1


def name_tensors(outputs: Any, scales: Sequence[float] | None) -> dict[str, Any]:
    """Index a mapping, a list of arrays, one array, `[mapping]`, or one of these per scale."""
    if scales and isinstance(outputs, list | tuple):
        if len(outputs) != len(scales):
            raise InputError(
                "missing_tensor",
                f"Option scales has {len(scales)} entries, and the list has {len(outputs)}. "
                "Expected the network's outputs at each scale, in that order.",
                ["scales"],
            )
        return index_by_name(
            (f"{name}@{scale}", tensor)
            for scale, at_scale in zip(scales, outputs, strict=True)
            for name, tensor in name_tensors(at_scale, None).items()
        )
    if type(outputs) is np.ndarray:
        return {"0": outputs}
    tensors = index_by_name(_list_entries(outputs))
    for name, tensor in tensors.items():
        if type(tensor) is not np.ndarray and _is_opaque(tensor):
            tensors[name] = to_array(name, tensor)
    return tensors


def _is_opaque(tensor: Any) -> bool:
    """Return whether it is a tensor that has no `shape` attribute, such as an `OrtValue`."""
    shape = getattr(tensor, "shape", None)
    return callable(shape) or (shape is None and hasattr(tensor, "__dlpack__"))


def _list_entries(outputs: Any) -> Iterable[tuple[object, Any]]:
    if hasattr(outputs, "items"):
        return list(outputs.items())
    if hasattr(outputs, "shape") or hasattr(outputs, "__dlpack__"):
        return enumerate([outputs])
    if not isinstance(outputs, list | tuple):
        raise InputError(
            "unnamed_tensor",
            "Expected a mapping of names to arrays, a list of arrays or one array, and found "
            f"{type(outputs).__name__}.",
        )
    if not (outputs and hasattr(outputs[0], "items")):
        return enumerate(outputs)
    if len(outputs) > 1:
        raise InputError(
            "duplicate_tensor",
            f"Found a list of {len(outputs)} mappings. If they are a network's stacks, pass the "
            "last: outputs[-1]. If they are one image at several sizes, give scales.",
            ["scales"],
        )
    return _list_entries(outputs[0])


def get_shape(tensor: Any) -> tuple[int, ...]:
    """Return the shape without converting. It is () unless this is an array or nested lists."""
    sides: list[int] = []
    while _is_nested_lists(tensor) and tensor and len(sides) < 8:
        sides.append(len(tensor))
        tensor = tensor[0]
    shape = getattr(tensor, "shape", ())
    return (*sides, *(shape() if callable(shape) else shape))


def get_container_type(entry: Any) -> str | None:
    """Return `list` or `mapping` if `entry` is a container of tensors."""
    if isinstance(entry, list | tuple) and not _is_nested_lists(entry):
        return "list"
    return "mapping" if hasattr(entry, "items") else None


def to_array(name: str, tensor: Any) -> NDArray[Any]:
    if _is_nested_lists(tensor):
        return convert_lists(name, tensor)
    try:
        array = tensor if type(tensor) is np.ndarray else _convert_tensor(tensor)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            "invalid_tensor", f"Tensor {quote_value(name)} cannot be read as an array: {error}"
        ) from None
    if not (is_float(array.dtype) or is_integer(array.dtype)):
        raise build_dtype_error(
            name, "strings or objects" if array.dtype == object else array.dtype
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def _is_nested_lists(tensor: Any) -> bool:
    return isinstance(tensor, list | tuple) and not (
        tensor and (hasattr(tensor[0], "dtype") or hasattr(tensor[0], "__dlpack__"))
    )


def _convert_tensor(tensor: Any) -> NDArray[Any]:
    """Return a view of a runtime's tensor, or a copy if it is on another device."""
    if hasattr(tensor, "detach"):  # torch; float32 holds every bfloat16 exactly
        tensor = tensor.detach().cpu()
        return np.asarray(tensor.float() if str(tensor.dtype).endswith("bfloat16") else tensor)
    if hasattr(tensor, "is_tensor"):  # an OrtValue
        return np.asarray(tensor.numpy())
    if hasattr(tensor, "__dlpack__"):
        if tensor.__dlpack_device__()[0] != _DLPACK_CPU:
            return np.from_dlpack(tensor, device="cpu")
        if not hasattr(tensor, "__array__"):
            return np.from_dlpack(tensor)
    return np.asarray(tensor)
