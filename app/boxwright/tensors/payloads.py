"""Files or request parts as named arrays. The content decides each one's format."""

import os
import re
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from boxwright.errors import InputError, UnsupportedError
from boxwright.io import npy
from boxwright.io.files import map_file
from boxwright.io.zip import Zip, is_zip
from boxwright.limits import Limits
from boxwright.tensors.dtypes import NON_NUMERIC_ARRAY
from boxwright.tensors.names import Tensors, check_count, index_by_name
from boxwright.tensors.nested_lists import read_nested_lists
from boxwright.tensors.safetensors import is_safetensors, read_safetensors
from boxwright.text import decode_text, format_names, quote_value

_EXPECTED_FORMATS = "Expected .npz, .safetensors, one named .npy per tensor, or JSON nested lists."


def load_tensor_files(paths: Iterable[str], limits: Limits) -> Tensors:
    return read_payloads(((os.path.basename(path), map_file(path)) for path in paths), limits)


def read_payloads(files: Iterable[tuple[str, memoryview]], limits: Limits) -> Tensors:
    """Read (name, content) pairs. Only a `.npy` file takes its tensor's name from the file's."""
    tensors: list[tuple[str, NDArray[Any]]] = []
    for name, data in files:
        used_bytes = sum(tensor.nbytes for _, tensor in tensors)
        limits.check_limit("max_tensor_bytes", used_bytes + len(data), "Bytes of tensors")
        tensors += _read_payload(name, data, limits, used_bytes) if data else []
    if not tensors:
        raise InputError(
            "empty_input", f"The input is empty: it has no tensors. {_EXPECTED_FORMATS}"
        )
    return index_by_name(tensors)


def _read_payload(
    name: str, data: memoryview, limits: Limits, used_bytes: int
) -> list[tuple[str, NDArray[Any]]]:
    if data[: len(npy.MAGIC)] == npy.MAGIC:
        tensor_name = re.sub(r"(?i)\.npy$", "", name) or "0"  # the name of a list's first array
        return [(tensor_name, npy.read_npy(tensor_name, data))]
    if is_zip(data):
        return _read_npz(Zip(data, limits), limits, used_bytes)
    if is_safetensors(data):
        return read_safetensors(data)
    if decode_text(bytes(data[:1024])).lstrip()[:1] in ("{", "["):
        return read_nested_lists(data, limits)
    raise UnsupportedError(
        "unsupported_payload",
        f"{quote_value(name) if name else 'The input'} is not a tensor file. {_EXPECTED_FORMATS}",
    )


def _read_npz(archive: Zip, limits: Limits, used_bytes: int) -> list[tuple[str, NDArray[Any]]]:
    members = {
        index: path.removesuffix(".npy")
        for index, path in enumerate(archive.names)
        # macOS adds a hidden `._NAME.npy` beside each file that it zips.
        if path.endswith(".npy") and not path.rpartition("/")[2].startswith(".")
    }
    if not members:
        raise UnsupportedError(
            "unsupported_payload",
            f"The zip holds no .npy file, only {format_names(archive.names, max_count=3)}. Write "
            "tensors with numpy.savez; files from torch.save are pickles, and are never loaded.",
        )
    check_count(len(members))
    size = used_bytes + sum(archive.sizes[index] for index in members)
    limits.check_limit("max_tensor_bytes", size, "Bytes of tensors, decompressed")
    tensors = []
    for name, content in zip(members.values(), archive.read_entries(list(members)), strict=True):
        if content is None:
            message = f"{quote_value(name)} in the .npz fails its size or checksum."
            raise InputError("damaged_tensor", message)
        try:
            tensors.append((name, npy.read_npy(name, memoryview(content))))
        except InputError as error:
            if error.code != "unsupported_dtype":
                raise
            tensors.append((name, NON_NUMERIC_ARRAY))
    return tensors
