"""Routes for probes and monitoring."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import with_config

from boxwright import __version__
from boxwright.service.routes.context import get_service, is_authorized

router = APIRouter(tags=["Operations"])


@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True)
class Health:
    status: Literal["ok"]
    """Always `ok`."""
    version: str
    """The version of Boxwright."""


@with_config(use_attribute_docstrings=True)
@dataclass(frozen=True)
class KeyStatus:
    required: bool
    """Whether the server was started with an API key."""
    accepted: bool
    """Whether a job sent with this request's headers would pass the API key check."""


@router.get("/health", name="health")
async def get_health() -> Health:
    """Responds immediately, even when every job slot is busy."""
    return Health("ok", __version__)


@router.get("/auth", openapi_extra={"security": [{}, {"ApiKey": []}]})
async def check_api_key(request: Request, response: Response) -> KeyStatus:
    """Tests an API key before a large upload. The status is 200 whether or not the key is right."""
    response.headers["Cache-Control"] = "no-store"
    return KeyStatus(get_service(request).settings.api_key is not None, is_authorized(request))


@router.get("/metrics", response_class=PlainTextResponse, name="metrics")
def get_metrics(request: Request) -> Response:
    """Prometheus metrics, summed over the server's processes."""
    content = get_service(request).metrics.render_metrics()
    return Response(content, media_type="text/plain; version=0.0.4")
