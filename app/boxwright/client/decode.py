"""The decode job, sent to a server as safetensors with no copy of the tensors."""

from dataclasses import replace

import numpy as np

from boxwright.client.connection import RESULT_PARSE_ERRORS, Connection, build_query
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.output.result import DecodeResult
from boxwright.decoding.pipeline import run_decode_job
from boxwright.decoding.registry import get_detector, resolve_options, select_tensors
from boxwright.errors import BoxwrightError
from boxwright.limits import MIB, Limits
from boxwright.tensors.runtimes import Outputs, get_shape, name_tensors, to_array
from boxwright.tensors.safetensors import write_safetensors


def decode(server: Connection, tensors: Outputs, options: DecodeOptions) -> DecodeResult:
    named = name_tensors(tensors, options.scales)
    try:
        names = select_tensors({name: get_shape(named[name]) for name in named}, options)
        resolved = resolve_options(get_detector(options), options)
    except BoxwrightError:
        # This raises the same error with its suggestions, which need all the tensors.
        run_decode_job(tensors, options, Limits.from_environment())
        raise
    # An unused tensor is sent empty, so that the server still warns of it.
    arrays = dict.fromkeys(named, np.empty(0, np.float32))
    pieces = write_safetensors(arrays | {name: to_array(name, named[name]) for name in names})
    # The server is asked for JSON, so the defaults that format=coco selects are sent with it.
    implied = ("score_threshold", "multi_label") if options.format == "coco" else ()
    update = {"format": "json"} | {name: getattr(resolved, name) for name in implied}
    content = server.post_request(
        "decode",
        params=build_query(options.model_copy(update=update)),
        content=[
            piece[start : start + MIB] for piece in pieces for start in range(0, len(piece), MIB)
        ],
        headers={"Content-Length": str(sum(map(len, pieces)))},
    )
    try:
        result = DecodeResult.from_json(content)
    except RESULT_PARSE_ERRORS:
        raise server.build_response_error(200) from None
    # A query string cannot tell the id 7 from "7".
    result_options = result.options.model_copy(update={"image_ids": options.image_ids})
    result = replace(result, options=result_options)
    return result.resolve_categories() if options.format == "coco" else result
