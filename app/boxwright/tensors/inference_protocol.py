"""A request of the Open Inference Protocol (KServe V2), with Triton's binary tensor extension."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from boxwright.errors import InputError
from boxwright.io.npy import view_array
from boxwright.limits import Limits
from boxwright.tensors.dtypes import get_dtype, is_integer
from boxwright.tensors.names import MAX_TENSORS, Tensors, index_by_name
from boxwright.tensors.nested_lists import convert_lists, parse_json
from boxwright.text import quote_value, truncate_text

Parameters = dict[str, bool | int | float | str]


class RequestInput(BaseModel):
    name: str = Field(description="The tensor's name.")
    shape: list[int] = Field(max_length=8, description="The size of each axis.")
    datatype: str = Field(description="The element type, such as FP32, FP16, BF16 or INT8.")
    parameters: Parameters | None = Field(None, description="binary_data_size, in bytes.")
    data: Any = Field(None, description="The elements in row-major order, unless they are binary.")


class RequestOutput(BaseModel):
    name: str = Field(description="The name of an output to return.")
    parameters: Parameters | None = Field(None, description="binary_data=true for binary data.")


class InferenceRequest(BaseModel):
    id: str | None = Field(None, max_length=1024, description="Echoed in the response.")
    parameters: Parameters | None = Field(None, description="The options of /decode.")
    inputs: list[RequestInput] = Field(max_length=MAX_TENSORS, description="The raw tensors.")
    outputs: list[RequestOutput] | None = Field(
        None, max_length=MAX_TENSORS, description="The outputs to return. Default: all."
    )


def read_request(
    body: memoryview, json_length: int | None, limits: Limits
) -> tuple[InferenceRequest, Tensors]:
    """Parse `body`: JSON, of `json_length` bytes if binary tensors follow it."""
    position = len(body) if json_length is None else json_length
    if position > len(body):
        raise _build_request_error(
            f"Inference-Header-Content-Length is {position:,}, past the body's end"
        )
    try:
        request = InferenceRequest.model_validate(parse_json(body[:position], limits))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        path, reason = first["loc"], first["msg"]
        if first["type"] == "bool_type":  # the first of the types that a parameter may have
            path, reason = path[:-1], 'expected a number, a boolean, or text such as "640x480"'
        raise _build_request_error(
            f"{truncate_text('.'.join(map(str, path))) or 'body'}: {reason}"
        ) from None

    tensors: list[tuple[str, NDArray[Any]]] = []
    for tensor in request.inputs:
        dtype = get_dtype(tensor.datatype, tensor.name)
        size = (tensor.parameters or {}).get("binary_data_size")
        if isinstance(size, int) and size >= 0:
            data, position = body[position : position + size], position + size
        elif size is None and tensor.data is not None:
            data = _convert_json_data(tensor, dtype).reshape(-1).view(np.uint8).data
        else:
            raise _build_request_error(
                f"input {quote_value(tensor.name)} needs data or a binary_data_size"
            )
        tensors.append((tensor.name, view_array(tensor.name, data, dtype, tensor.shape)))
    if position != len(body):
        raise _build_request_error(
            f"its inputs account for {position:,} bytes, and there are {len(body):,}"
        )
    return request, index_by_name(tensors)


def _convert_json_data(tensor: RequestInput, dtype: np.dtype[Any]) -> NDArray[Any]:
    numbers = convert_lists(tensor.name, tensor.data)
    with np.errstate(all="ignore"):
        values = numbers.astype(dtype)
    if is_integer(dtype) and (values != numbers).any():
        raise _build_request_error(
            f"input {quote_value(tensor.name)} has numbers that {tensor.datatype} cannot hold"
        )
    return values


def _build_request_error(reason: str) -> InputError:
    return InputError("invalid_request", f"The inference request is not valid: {reason}.")
