"""Comparisons of a tensor's elements in their stored type, without conversion.

NumPy handles 16-bit floats one at a time, so those are compared through their bits as integers.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxwright.tensors.dtypes import is_integer
from boxwright.tensors.tensor import Tensor, build_non_finite_error

Array = NDArray[Any]
_INFINITY_BITS = {"e": 0x7C00, "E": 0x7F80}  # float16, bfloat16
_MAX_INTEGER_KEY = 2.0**65


def _is_half(values: Array) -> bool:
    return values.dtype.char in _INFINITY_BITS


def compute_sort_keys(values: Array) -> Array:
    """Return keys that order as `values` do, with -0 equal to 0. `values` must hold no NaN."""
    if not _is_half(values):
        return values
    bits = values.view(np.int16)
    sign = bits >> 15
    keys: Array = bits & 0x7FFF
    keys ^= sign
    keys -= sign
    return keys


def compute_key_threshold(tensor: Tensor, value: float) -> Any:
    """Return the key that exactly the elements with a real value above `value` exceed."""
    if tensor.quantization:
        value = value / tensor.quantization.scale + tensor.quantization.zero_point
    if is_integer(tensor.values.dtype):
        return math.floor(min(max(value, -_MAX_INTEGER_KEY), _MAX_INTEGER_KEY))
    kind = tensor.values.dtype.type
    nearest = kind(value)
    if float(nearest) > value:
        nearest = np.nextafter(nearest, kind(-math.inf))
    return compute_sort_keys(np.array([nearest]))[0] if _is_half(tensor.values) else nearest


def select_top_indices(keys: Array, count: int) -> NDArray[np.intp]:
    """Return the indices of the `count` largest keys. Ties go to the lower index."""
    if len(keys) <= count:
        return np.arange(len(keys))
    threshold = np.partition(keys, -count)[-count]
    above = np.flatnonzero(keys > threshold)
    return np.append(above, np.flatnonzero(keys == threshold)[: count - len(above)])


def compute_run_maxima(tensor: Tensor, run_length: int) -> Array:
    """Return the maximum of each `run_length` elements of a 1-D tensor. NaN and +inf are errors."""
    values, starts = tensor.values, np.arange(0, tensor.values.size, run_length)
    if _is_half(values):
        # As integers, the largest non-negative float is the greatest signed value, and the largest
        # negative float is the least unsigned value. A negative NaN is the greatest unsigned value.
        signed = np.maximum.reduceat(values.view(np.int16), starts).view(values.dtype)
        unsigned = np.minimum.reduceat(values.view(np.uint16), starts).view(values.dtype)
        maxima: Array = np.maximum(signed, unsigned)
        check_maximum(tensor.name, _find_greatest_bits(values, "u"))
    else:
        maxima = np.maximum.reduceat(values, starts)
    check_maximum(tensor.name, float(np.maximum.reduce(maxima)))
    return maxima


def compute_value_range(tensor: Tensor) -> tuple[float, float]:
    """Return the smallest range that holds 0 and every real value. NaN and +inf are errors.

    As unsigned integers, floats run from 0 up to +NaN, and then from -0 down to -NaN. So one pass
    finds the greatest value if none is negative, and otherwise the least.
    """
    values = tensor.values
    if tensor.quantization:
        low, high = tensor.dequantize(np.array([values.min(), values.max()])).tolist()
    else:
        low = high = _find_greatest_bits(values, "u")
        if math.copysign(1, low) < 0:
            high = _find_greatest_bits(values, "i")
    check_maximum(tensor.name, math.nan if math.isnan(low) else high)
    return min(low, 0), max(high, 0)


def _find_greatest_bits(values: Array, kind: str) -> float:
    return float(values.view(f"{kind}{values.itemsize}").max().view(values.dtype))


def check_maximum(name: str, maximum: float) -> None:
    if math.isnan(maximum):
        raise build_non_finite_error(name, "NaN")
    if maximum == math.inf:
        raise build_non_finite_error(name, "+inf")


def check_logits(tensor: Tensor) -> None:
    """Reject NaN and +inf."""
    if is_integer(tensor.values.dtype) or not tensor.values.size:
        return
    if _is_half(tensor.values):
        compute_value_range(tensor)
    else:
        check_maximum(tensor.name, float(np.maximum.reduce(tensor.values, None)))


def check_finite(tensor: Tensor) -> None:
    values = tensor.values
    if _is_half(values):
        is_finite = bool(
            (values.view(np.uint16) & 0x7FFF).max() < _INFINITY_BITS[values.dtype.char]
        )
    else:
        is_finite = is_integer(values.dtype) or bool(np.isfinite(values).all())
    if not is_finite:
        raise build_non_finite_error(
            tensor.name, "NaN" if np.isnan(values).any() else "an infinity"
        )
