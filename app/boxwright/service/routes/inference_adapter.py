"""The conversion of an Open Inference Protocol request to a decode, and of its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import msgspec
import numpy as np
from fastapi import Response
from numpy.typing import NDArray

from boxwright.decoding.candidates import CORNER_SCORES
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.result import DecodeResult
from boxwright.decoding.pipeline import run_decode_job
from boxwright.decoding.registry import DETECTORS
from boxwright.errors import OptionError
from boxwright.limits import Limits
from boxwright.options import OptionFile
from boxwright.tensors.dtypes import get_dtype
from boxwright.tensors.inference_protocol import (
    InferenceRequest,
    Parameters,
    read_request,
)
from boxwright.text import format_names, quote_value

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
# Parameters of the protocol itself, which are not decode options.
_RESERVED = {"binary_data_output", "priority", "timeout", "headers", "content_type"}
_RESERVED |= {"sequence_id", "sequence_start", "sequence_end"}


@dataclass(frozen=True)
class TensorMetadata:
    name: str
    """The tensor's name."""
    datatype: str
    """The element type, such as FP32."""
    shape: list[int]
    """The size of each axis, where -1 is any size."""


class ResponseOutput(TypedDict):
    name: str
    """boxes (xyxy), scores, class_ids, image_index, landmarks, visibility or values.NAME."""
    datatype: str
    """FP32 or INT64."""
    shape: list[int]
    """The size of each axis. The first is the number of detections in the batch."""
    data: NotRequired[list[float]]
    """The elements in row-major order, unless they are binary."""
    parameters: NotRequired[Parameters]
    """binary_data_size, in bytes."""


class InferenceResponse(TypedDict):
    model_name: str
    """The model in the URL."""
    model_version: str
    """Always 1."""
    id: NotRequired[str]
    """The request's id."""
    parameters: Parameters
    """coordinates, layout, heatmaps, truncated and warnings."""
    outputs: list[ResponseOutput]
    """The requested outputs."""


_COMMON_OUTPUTS = [
    TensorMetadata("boxes", "FP32", [-1, 4]),
    TensorMetadata("scores", "FP32", [-1]),
    TensorMetadata("class_ids", "INT64", [-1]),
    TensorMetadata("image_index", "INT64", [-1]),
]


def list_model_inputs(model: str) -> list[TensorMetadata]:
    """List the required named inputs: the protocol cannot mark an input as optional."""
    return [TensorMetadata(role, "FP32", [-1] * 4) for role in DETECTORS[model].required]


def list_model_outputs(model: str) -> list[TensorMetadata]:
    columns = DETECTORS[model].columns.items()
    return _COMMON_OUTPUTS + [TensorMetadata(name, "FP32", [-1, *shape]) for name, shape in columns]


def decode_inference_request(
    model: str, body: memoryview, json_length: int | None, limits: Limits, check: Callable[[], None]
) -> Response:
    request, tensors = read_request(body, json_length, limits)
    result = run_decode_job(tensors, _parse_options(model, request, limits), limits, check)
    columns, binary_chunks = _concatenate_images(result), []
    parameters: Parameters = {
        "coordinates": result.coordinates,
        "layout": str(result.options.layout),
        "heatmaps": str(result.options.heatmaps),
        "truncated": any(image.truncated for image in result.images),
        "warnings": " ".join(map(str, result.warnings)),
    }
    response = InferenceResponse(
        model_name=model, model_version="1", parameters=parameters, outputs=[]
    )
    if request.id is not None:
        response["id"] = request.id
    is_binary = (request.parameters or {}).get("binary_data_output", False)
    requested = {output.name: output.parameters for output in request.outputs or ()}
    for name, output_parameters in (requested or dict.fromkeys(columns)).items():
        if name not in columns:
            message = f"There is no output {quote_value(name)}, only {format_names(columns)}."
            raise OptionError("unknown_output", message)
        datatype = "FP32" if columns[name].dtype.kind == "f" else "INT64"
        with np.errstate(over="ignore"):
            values = columns[name].astype(get_dtype(datatype, name))
        output = ResponseOutput(name=name, datatype=datatype, shape=list(values.shape))
        if (output_parameters or {}).get("binary_data", is_binary):
            output["parameters"] = {"binary_data_size": values.nbytes}
            binary_chunks.append(values.tobytes())
        else:
            output["data"] = values.ravel().tolist()
        response["outputs"].append(output)
    header = msgspec.json.encode(response)
    if not binary_chunks:
        return Response(header, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(header))}
    return Response(b"".join([header, *binary_chunks]), 200, headers, "application/octet-stream")


def _parse_options(model: str, request: InferenceRequest, limits: Limits) -> DecodeOptions:
    values: dict[str, object] = {
        name: value for name, value in (request.parameters or {}).items() if name not in _RESERVED
    }
    for name, expected in (("model", model), ("format", "json")):
        if values.get(name, expected) != expected:
            raise OptionError(
                "invalid_option",
                f"Parameter {name}={quote_value(values[name])} does not apply: the URL names the "
                "model, and the outputs are tensors.",
                [name],
                [{name: None}],
            )
    if isinstance(text := values.get("config"), str):  # the file's text, never a path
        limits.check_limit("max_config_bytes", len(content := text.encode()), "Bytes in the config")
        values["config"] = OptionFile("config", content)
    return DecodeOptions.parse_values(values | {"model": model})


def _concatenate_images(result: DecodeResult) -> dict[str, NDArray[Any]]:
    images = result.images
    return {
        "boxes": np.concatenate([image.xyxy for image in images]),
        "scores": np.concatenate([image.confidence for image in images]),
        "class_ids": np.concatenate([image.class_id for image in images]),
        "image_index": np.repeat(np.arange(len(images)), [len(image) for image in images]),
    } | {
        name: np.concatenate([image.columns[name] for image in images])
        for name in images[0].columns
        if name != CORNER_SCORES
    }
