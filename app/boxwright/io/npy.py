"""Arrays as views on bytes. `np.load` copies, and allocates the size that a header declares."""

import io
import math
import threading
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from boxwright.errors import InputError
from boxwright.text import quote_value

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 4096
_WARNING_FILTERS_LOCK = threading.Lock()  # catch_warnings modifies process-wide state


def get_bfloat16_dtype() -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def view_array(
    name: str, data: memoryview, dtype: np.dtype[Any], shape: Sequence[int], fortran: bool = False
) -> NDArray[Any]:
    """View `data` as an array of `dtype` and `shape`. `name` identifies it in errors."""
    try:
        if len(shape) > 8 or not all(0 <= side < 1 << 31 for side in shape):
            raise ValueError
        expected_bytes = math.prod(shape) * dtype.itemsize
        if expected_bytes == len(data):
            return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
        cause = (
            f"is truncated or corrupt: {dtype} of shape {tuple(shape)} takes "
            f"{expected_bytes:,} bytes, and it has {len(data):,}"
        )
    except ValueError, TypeError:
        cause = f"declares the invalid shape {quote_value(shape)} for {dtype}"
    raise InputError("damaged_tensor", f"{quote_value(name)} {cause}.")


@lru_cache(maxsize=64)  # the frames of a video repeat a few headers
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    major, _ = npy_format.read_magic(stream := io.BytesIO(header))
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    # NumPy's warnings would copy the input to the log.
    with _WARNING_FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
        return read(stream)


def read_npy(name: str, data: memoryview) -> NDArray[Any]:
    """View the .npy file `data` as a numeric array. `name` identifies it in errors."""
    # The header's length follows the magic and the version, in two bytes (1.0) or four.
    text_start = 10 if bytes(data[6:7]) == b"\x01" else 12
    header_bytes = text_start + int.from_bytes(data[8:text_start], "little")
    try:
        shape, fortran, dtype = _parse_header(bytes(data[: min(header_bytes, _MAX_HEADER_BYTES)]))
    except Exception:  # NumPy evaluates the header as a literal, which can raise any error
        raise InputError(
            "damaged_tensor",
            f"{quote_value(name)} has no valid .npy header. Write it with numpy.save.",
        ) from None
    if dtype == np.dtype("V2"):  # numpy.save writes bfloat16 as V2
        dtype = get_bfloat16_dtype()
    elif dtype.kind not in "fiub":
        raise InputError(
            "unsupported_dtype",
            f"{quote_value(name)} has {quote_value(dtype)}; expected a numeric dtype. "
            "Pickles are never loaded.",
        )
    return view_array(name, data[header_bytes:], dtype, shape, fortran)
