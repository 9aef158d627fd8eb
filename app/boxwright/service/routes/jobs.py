"""POST /anchors and POST /decode."""

from contextlib import closing
from functools import partial

from fastapi import APIRouter, Request, Response

from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import build_plan
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.pipeline import run_decode_job
from boxwright.service.headers import build_warnings_header
from boxwright.service.requests.admission import Cancellation
from boxwright.service.requests.options import RequestOptions
from boxwright.service.requests.spool import SpooledUpload
from boxwright.service.requests.uploads import receive_body
from boxwright.service.routes.context import authenticate_request
from boxwright.tensors.payloads import read_payloads

router = APIRouter(tags=["Jobs"])


@router.post("/anchors", summary="Fit a detector's anchors to a dataset")
async def fit_anchors(request: Request) -> Response:
    """Send a zip or a tar of annotations, or one annotation file, in any of the formats that
    `annotations` lists. The response gives the anchors, their fit, and whether to switch to them.
    Your own model's `config` is a second field of the form, as any other option may be."""
    service = authenticate_request(request)
    options = RequestOptions(request, AnchorOptions, service.settings)
    if not options.has_form:  # reject conflicting options before the upload
        build_plan(AnchorOptions.parse_values(options.get_values()))
    with service.anchors.admit_request(request) as admitted, closing(SpooledUpload()) as upload:
        await receive_body(admitted, upload, options)
        job = partial(service.workers.fit_anchors, upload, options.get_values())
        content, media_type, headers = await admitted.run_job(job)
    return Response(content, headers=headers, media_type=media_type)


@router.post("/decode", summary="Decode a detector's tensors into detections", name="decode")
async def decode_tensors(request: Request) -> Response:
    """Send one `.npz` or `.safetensors`, one `.npy` part for each tensor, or JSON nested lists.
    Name the `model`. A heatmap model's tensors are matched by name or by `bind`, and most others'
    by shape. With `image_size`, each `box` is x1, y1, x2, y2 (xyxy) in the image's pixels."""
    service = authenticate_request(request)
    options = RequestOptions(request, DecodeOptions, settings := service.settings)

    def run_decode(cancellation: Cancellation) -> Response:
        parsed = DecodeOptions.parse_values(options.get_values())
        tensors = read_payloads(buffer.get_parts(), settings)
        result = run_decode_job(tensors, parsed, settings, cancellation.raise_if_cancelled)
        headers = build_warnings_header(result.warnings)
        return Response(result.render(), headers=headers, media_type="application/json")

    with (
        service.decode.admit_request(request) as admitted,
        service.buffers.acquire_buffer(admitted.content_length) as buffer,
    ):
        await receive_body(admitted, buffer, options)
        return await admitted.run_job(run_decode)
