"""`.safetensors`: a header's length, the JSON header, and the tensors' bytes.

The official loader copies, and has no bfloat16 for NumPy.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from boxwright.errors import InputError
from boxwright.io.npy import view_array
from boxwright.tensors.dtypes import get_dtype
from boxwright.tensors.names import check_count

_MAX_HEADER_BYTES = 1 << 20


class _HeaderEntry(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def is_safetensors(data: memoryview) -> bool:
    return bytes(data[8:9]) == b"{" and b"\0" in bytes(data[:8])


def read_safetensors(data: memoryview) -> list[tuple[str, NDArray[Any]]]:
    length = int.from_bytes(data[:8], "little")
    if length > min(len(data) - 8, _MAX_HEADER_BYTES):
        raise _build_format_error(
            f"it claims a header of {length:,} bytes, in a file of {len(data):,}"
        )
    try:
        header = msgspec.json.decode(data[8 : 8 + length], type=dict[str, msgspec.Raw])
        header.pop("__metadata__", None)
        check_count(len(header))
        entries = {
            name: msgspec.json.decode(raw, type=_HeaderEntry) for name, raw in header.items()
        }
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise _build_format_error(f"its header is not valid ({error})") from None

    body, position, tensors = data[8 + length :], 0, []
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        start, end = entry.data_offsets
        if start != position or end < start:
            raise _build_format_error("its tensors overlap or leave gaps")
        dtype = get_dtype(entry.dtype, name)
        tensors.append((name, view_array(name, body[start:end], dtype, entry.shape)))
        position = end
    if position != len(body):
        raise _build_format_error(
            f"its header accounts for {position:,} bytes, and there are {len(body):,}"
        )
    return tensors


def write_safetensors(tensors: Mapping[str, NDArray[Any]]) -> list[bytes | memoryview]:
    """Return a file's chunks. Only tensors that are not little-endian and C-ordered are copied."""
    header, chunks, position = {}, [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        kind = "BF" if tensor.dtype.name == "bfloat16" else tensor.dtype.kind.upper()
        type_name = f"{kind}{8 * tensor.itemsize}"
        dtype = get_dtype(type_name, name)
        chunks.append(np.ascontiguousarray(tensor, dtype).reshape(-1).view(np.uint8).data)
        header[name] = _HeaderEntry(
            type_name, list(tensor.shape), (position, position + tensor.nbytes)
        )
        position += tensor.nbytes
    text = msgspec.json.encode(header)
    text += b" " * (-(len(text) + 8) % 64)
    return [len(text).to_bytes(8, "little") + text, *chunks]


def _build_format_error(reason: str) -> InputError:
    return InputError("damaged_tensor", f"The safetensors file is truncated or damaged: {reason}.")
