"""The Open Inference Protocol (KServe V2), over the same decode."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from pydantic import with_config

from boxwright import __version__
from boxwright.decoding.registry import MODEL_NAMES
from boxwright.errors import InputError, OptionError
from boxwright.service.requests.admission import Cancellation
from boxwright.service.requests.uploads import receive_body
from boxwright.service.routes.context import authenticate_request
from boxwright.service.routes.inference_adapter import (
    JSON_LENGTH_HEADER,
    TensorMetadata,
    decode_inference_request,
    list_model_inputs,
    list_model_outputs,
)
from boxwright.text import format_names, quote_value

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])


@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True)
class ServerMetadata:
    name: str
    """Always `boxwright`."""
    version: str
    """The version of Boxwright."""
    extensions: list[str]
    """The protocol extensions that the server supports."""


@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True)
class ModelMetadata:
    name: str
    """The value of the `model` option that this model stands for."""
    versions: list[str]
    """Each model has the single version `1`."""
    platform: str
    """Always `boxwright`."""
    inputs: list[TensorMetadata]
    """The required tensors. Empty if the model identifies its tensors by shape."""
    outputs: list[TensorMetadata]
    """The tensors of a response, each with one row for each detection."""


def _get_model_name(request: Request) -> str:
    model: str = request.path_params["model"]
    version = request.path_params.get("version", "1")
    if model not in MODEL_NAMES or version != "1":
        raise InputError(
            "unknown_model",
            f"There is no model {quote_value(model)} of version {quote_value(version)}. "
            f"Expected version 1 of one of: {', '.join(MODEL_NAMES)}.",
        )
    return model


# `name` fixes a route's operationId, from which generated clients take their method names.
@router.get("", name="server_metadata")
async def get_server_metadata() -> ServerMetadata:
    return ServerMetadata("boxwright", __version__, ["binary_tensor_data", "parameters"])


@router.get("/health/live", name="server_live")
async def get_liveness() -> dict[str, bool]:
    """Returns `{"live": true}`."""
    return {"live": True}


@router.get("/health/ready", name="server_ready")
async def get_readiness() -> dict[str, bool]:
    """Returns `{"ready": true}`."""
    return {"ready": True}


@router.get("/models/{model}", name="model_metadata")
@router.get("/models/{model}/versions/{version}", include_in_schema=False)
async def get_model_metadata(request: Request) -> ModelMetadata:
    model = _get_model_name(request)
    return ModelMetadata(
        model, ["1"], "boxwright", list_model_inputs(model), list_model_outputs(model)
    )


@router.get("/models/{model}/ready", name="model_ready")
@router.get("/models/{model}/versions/{version}/ready", include_in_schema=False)
async def get_model_readiness(request: Request) -> dict[str, str | bool]:
    """Returns the model's `name`, and `ready`, which is always true."""
    return {"name": _get_model_name(request), "ready": True}


@router.post("/models/{model}/infer", name="model_infer")
@router.post("/models/{model}/versions/{version}/infer", include_in_schema=False)
async def run_inference(request: Request) -> Response:
    """The options of `/decode` go in `parameters`. Triton's binary tensor extension, and gzip,
    deflate or zstd bodies, are accepted."""
    service, model = authenticate_request(request), _get_model_name(request)
    if request.query_params:
        detail = f"Send {format_names(request.query_params)} in `parameters`, not in the URL."
        raise OptionError("unknown_option", detail)
    length = request.headers.get(JSON_LENGTH_HEADER)
    if length is not None and not (length.isdecimal() and len(length) < 19):
        detail = f"{JSON_LENGTH_HEADER} is {quote_value(length)}; expected a byte count."
        raise InputError("bad_request", detail)
    json_length = None if length is None else int(length)

    def run_decode(cancellation: Cancellation) -> Response:
        ((_, body),) = buffer.get_parts()
        return decode_inference_request(
            model, body, json_length, service.settings, cancellation.raise_if_cancelled
        )

    with (
        service.decode.admit_request(request) as admitted,
        service.buffers.acquire_buffer(admitted.content_length, json_length or 0) as buffer,
    ):
        await receive_body(admitted, buffer)
        return await admitted.run_job(run_decode)
