"""The OpenAPI document. The job routes read their own requests, so FastAPI cannot describe them."""

import json
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from boxwright.anchors.export.rendering import OUTPUTS
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.result import AnchorResult
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.response import DecodeResponse
from boxwright.decoding.output.result import CocoResult
from boxwright.decoding.pipeline import decode
from boxwright.decoding.registry import MODEL_NAMES, TENSOR_NAMES
from boxwright.options import FILE_OPTIONS, Options
from boxwright.service import problems
from boxwright.service.headers import SPLIT_HEADER, VERDICT_HEADER, WARNINGS_HEADER
from boxwright.service.routes.inference_adapter import InferenceResponse
from boxwright.tensors.inference_protocol import InferenceRequest

type JsonObject = dict[str, Any]

_BINARY = {"type": "string", "format": "binary"}
_BINARY_CONTENT = {"application/octet-stream": {"schema": _BINARY}}
_ERROR_DESCRIPTIONS = {
    "400": "The body is truncated or malformed.",
    "401": "The API key is missing or wrong.",
    "408": "The request arrived too slowly.",
    "413": "The input exceeds a limit.",
    "415": "The input's file type or Content-Encoding is not supported.",
    "422": "An option, or the input, cannot be used.",
    "431": "The URL and the headers are too long. Send long options as fields of the form.",
    "503": "The server is busy, or its disk is full. Try again after Retry-After seconds.",
}
_HEADER_DESCRIPTIONS = {
    VERDICT_HEADER: "keep, switch or spread",
    SPLIT_HEADER: "The splits that were fitted, percent-encoded and separated by commas.",
    WARNINGS_HEADER: "The codes of the warnings, if there are any.",
}
_FIELD_EXAMPLES = {
    ("AnchorResult", "anchors"): [[23, 31], [62, 88], [156, 198]],
    ("Detection", "box"): [48.0, 240.5, 195.0, 371.0],
    ("CocoResult", "bbox"): [48.0, 240.5, 147.0, 130.5],
}
# One box, from (0.25, 0.5) to (2.25, 2.5), on a map of 3 by 3 cells.
_DECODE_EXAMPLE: JsonObject = {
    "heatmap_tl": [[[0.9, 0, 0], [0, 0, 0], [0, 0, 0]]],
    "heatmap_br": [[[0, 0, 0], [0, 0, 0], [0, 0, 0.8]]],
    **{f"tag_{corner}": [[[1.0] * 3] * 3] for corner in ("tl", "br")},
    **{f"offset_{corner}": [[[0.25] * 3] * 3, [[0.5] * 3] * 3] for corner in ("tl", "br")},
}
_INFER_EXAMPLE = {
    "inputs": [
        {"name": name, "datatype": "FP32", "shape": [len(data), 3, 3], "data": data}
        for name, data in _DECODE_EXAMPLE.items()
    ]
}
_BODY_TYPES = tuple[
    AnchorResult,
    DecodeResponse | list[CocoResult],
    problems.Problem,
    InferenceRequest,
    InferenceResponse,
    problems.InferenceError,
]


class _SchemaGenerator(GenerateJsonSchema):
    def tuple_schema(self, schema: Any) -> JsonObject:
        """Use `items` for a uniform tuple, because Swagger UI shows `prefixItems` as nulls."""
        result = super().tuple_schema(schema)
        if (items := result.get("prefixItems")) and items == items[:1] * len(items):
            result["items"] = result.pop("prefixItems")[0]
        return result


def build_openapi(app: FastAPI) -> JsonObject:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    # A field's description is the docstring on the line below it.
    adapter = TypeAdapter(_BODY_TYPES, config=ConfigDict(use_attribute_docstrings=True))
    generated = adapter.json_schema(
        mode="serialization",
        ref_template="#/components/schemas/{model}",
        schema_generator=_SchemaGenerator,
    )
    anchors, detections, problem, infer_request, infer_response, infer_error = (
        {"schema": schema} for schema in generated["prefixItems"]
    )
    components, paths = document["components"], document["paths"]
    components["schemas"] |= generated["$defs"]
    for (name, field), example in _FIELD_EXAMPLES.items():
        components["schemas"][name]["properties"][field]["examples"] = [example]
    api_key = {"type": "apiKey", "in": "header", "name": "X-API-Key"}
    components["securitySchemes"] = {"ApiKey": api_key}
    errors = _describe_errors(_ERROR_DESCRIPTIONS, {problems.MEDIA_TYPE: problem})

    outputs = {media_type: {"schema": {"type": "string"}} for media_type, _ in OUTPUTS.values()}
    form = _describe_form(AnchorOptions, "A zip or a tar of annotations, or one annotation file.")
    form["multipart/form-data"]["schema"]["required"] = ["file"]
    paths["/anchors"]["post"] |= _describe_job(
        parameters=_describe_query(AnchorOptions),
        body=form | _BINARY_CONTENT,
        result=outputs | {"application/json": anchors, "image/png": {"schema": _BINARY}},
        header_names=list(_HEADER_DESCRIPTIONS),
        errors=errors,
    )
    form = _describe_form(
        DecodeOptions, "The tensors, as .npz, .safetensors or .npy.", TENSOR_NAMES
    )
    nested_lists = {"type": "object", "additionalProperties": {"type": "array", "items": {}}}
    json_body = {"application/json": {"schema": nested_lists, "example": _DECODE_EXAMPLE}}
    example = decode(_DECODE_EXAMPLE, image_size="480x360", resize="stretch", labels="cat")
    paths["/decode"]["post"] |= _describe_job(
        parameters=_describe_query(DecodeOptions),
        body=form | json_body | _BINARY_CONTENT,  # Swagger UI opens on the first media type
        result={"application/json": detections | {"example": json.loads(example.render())}},
        header_names=[WARNINGS_HEADER],
        errors=errors,
    )

    model = {"name": "model", "in": "path", "required": True}
    model["schema"] = {"type": "string", "enum": MODEL_NAMES}
    not_found, content = {"404": "There is no such model."}, {"application/json": infer_error}
    for path in ("/v2/models/{model}", "/v2/models/{model}/ready"):
        paths[path]["get"]["parameters"] = [model]
        paths[path]["get"]["responses"] |= _describe_errors(not_found, content)
    paths["/v2/models/{model}/infer"]["post"] |= _describe_job(
        parameters=[model],
        body={"application/json": infer_request | {"example": _INFER_EXAMPLE}} | _BINARY_CONTENT,
        result={"application/json": infer_response} | _BINARY_CONTENT,
        header_names=[],
        errors=_describe_errors(_ERROR_DESCRIPTIONS | not_found, content),
    )
    return document


def _describe_job(
    *,
    parameters: list[JsonObject],
    body: JsonObject,
    result: JsonObject,
    header_names: list[str],
    errors: JsonObject,
) -> JsonObject:
    headers = {
        name: {"description": _HEADER_DESCRIPTIONS[name], "schema": {"type": "string"}}
        for name in header_names
    }
    success = {"description": "The result.", "content": result, "headers": headers}
    return {
        "parameters": parameters,
        "requestBody": {"required": True, "content": body},
        "responses": {"200": success, **errors},
        "security": [{}, {"ApiKey": []}],
    }


def _describe_query(options: type[Options]) -> list[JsonObject]:
    return [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in options.build_schemas().items()
        if name not in FILE_OPTIONS
    ]


def _describe_form(
    options: type[Options], file_description: str, tensor_names: Iterable[str] = ()
) -> JsonObject:
    descriptions = {
        "file": file_description,
        **{name: options.model_fields[name].description for name in FILE_OPTIONS},
        **dict.fromkeys(tensor_names, "One heatmap model's tensor as .npy, instead of `file`."),
    }
    properties = {name: _BINARY | {"description": text} for name, text in descriptions.items()}
    return {"multipart/form-data": {"schema": {"type": "object", "properties": properties}}}


def _describe_errors(descriptions: dict[str, str], content: JsonObject) -> JsonObject:
    return {code: {"description": text, "content": content} for code, text in descriptions.items()}
