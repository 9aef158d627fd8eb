"""Element types, and their names in safetensors and the Open Inference Protocol."""

from typing import Any

import numpy as np

from boxwright.errors import InputError
from boxwright.io.npy import get_bfloat16_dtype
from boxwright.text import quote_value

# Replaces a file's member that holds strings or objects. It is an error only if a model reads it.
NON_NUMERIC_ARRAY = np.array(None)

_CODES = {"BOOL": "?"} | {
    f"{prefix}{8 * size}": f"<{prefix[0].lower()}{size}"
    for prefix in ("F", "FP", "I", "INT", "U", "UINT")
    for size in (1, 2, 4, 8)
    if size > 1 or prefix[0] != "F"
}


def get_dtype(type_name: str, tensor_name: str) -> np.dtype[Any]:
    if type_name == "BF16":
        return get_bfloat16_dtype()
    if type_name not in _CODES:
        raise build_dtype_error(tensor_name, quote_value(type_name))
    return np.dtype(_CODES[type_name])


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.char in "fdeE"  # E is bfloat16


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu"


def build_dtype_error(tensor_name: str, dtype: object) -> InputError:
    return InputError(
        "unsupported_dtype",
        f"Tensor {quote_value(tensor_name)} holds {dtype}; expected float16, bfloat16, float32, "
        "float64 or quantized integers.",
    )
