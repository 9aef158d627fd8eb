"""A named array with its quantization."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boxwright.errors import InputError, OptionError
from boxwright.tensors.dtypes import is_integer
from boxwright.text import format_names, quote_value

EVERY_TENSOR = ""  # the key of a quantization that names no tensor


class Quantization(NamedTuple):
    scale: float
    zero_point: int


class Tensor(NamedTuple):
    name: str
    values: NDArray[Any]
    quantization: Quantization | None = None

    def replace_values(self, values: NDArray[Any]) -> Self:
        return type(self)(self.name, values, self.quantization)

    def dequantize(self, raw: NDArray[Any]) -> NDArray[np.float64]:
        """Convert elements of `values` to the real numbers that they represent."""
        numbers = raw.astype(np.float64)
        if self.quantization:
            numbers -= self.quantization.zero_point
            numbers *= self.quantization.scale
        return numbers


def check_quantized_names(given: Mapping[str, Quantization], names: Collection[str]) -> None:
    """Reject a name in `given` that no tensor has, since its tensor would get the default."""
    known = {EVERY_TENSOR, *names, *map(_strip_scale, names)}
    if unknown := [name for name in given if name not in known]:
        raise OptionError(
            "invalid_option",
            f"Option quantization names {quote_value(unknown[0])}, and the tensors are "
            f"{format_names(names)}.",
            ["quantization"],
        )


def _strip_scale(name: str) -> str:
    return name.rpartition("@")[0] or name


def attach_quantization(
    arrays: Mapping[str, NDArray[Any]], given: Mapping[str, Quantization]
) -> dict[str, Tensor]:
    """A quantization that names no tensor applies to the integer arrays, or else to all."""
    has_integers = any(is_integer(array.dtype) for array in arrays.values())
    if not (given or has_integers):
        return {name: Tensor(name, array) for name, array in arrays.items()}
    tensors = {}
    for name, array in arrays.items():
        integers = is_integer(array.dtype)
        quantization = given.get(name) or given.get(_strip_scale(name))
        if quantization is None and (integers or not has_integers):
            quantization = given.get(EVERY_TENSOR)
        if quantization and not quantization.scale:  # TFLite's (0.0, 0): not quantized
            quantization = None
        if integers and not quantization:
            raise InputError(
                "unsupported_dtype",
                f"Tensor {quote_value(name)} holds {array.dtype}. To dequantize it, give "
                "quantization=scale:zero_point, or name=scale:zero_point for each tensor"
                + (f" (it names {format_names(given)})." if given else "."),
                ["quantization"],
            )
        # JSON's lists hold integers as floats.
        if quantization and not integers and (array != np.rint(array)).any():
            raise OptionError(
                "invalid_option",
                f"Tensor {quote_value(name)} holds fractions, so it is not quantized. "
                "Leave it out of quantization.",
                ["quantization"],
            )
        tensors[name] = Tensor(name, array, quantization)
    return tensors


def build_non_finite_error(name: str, found: str) -> InputError:
    return InputError(
        "non_finite_tensor",
        f"Tensor {quote_value(name)} holds {found}. "
        "Only finite values, and -inf as a logit, can be decoded.",
    )
