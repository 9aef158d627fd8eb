"""The state that the routes share, and the API key check that guards it."""

import secrets

from fastapi import Request

from boxwright.errors import AuthenticationError
from boxwright.service.monitoring.metrics import Metrics
from boxwright.service.requests.admission import AdmissionController
from boxwright.service.requests.buffers import BufferPool
from boxwright.service.settings import Settings
from boxwright.service.worker.pool import WorkerPool


class ServiceContext:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings, self.metrics = settings, metrics
        self.anchors = AdmissionController("anchors", "max_upload_bytes", settings)
        self.decode = AdmissionController("decode", "max_tensor_bytes", settings)
        self.workers, self.buffers = WorkerPool(settings), BufferPool()


def get_service(request: Request) -> ServiceContext:
    service: ServiceContext = request.app.state.service
    return service


def is_authorized(request: Request) -> bool:
    if (api_key := get_service(request).settings.api_key) is None:
        return True
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    sent_key = request.headers.get("x-api-key") or (token if scheme.lower() == "bearer" else "")
    return secrets.compare_digest(sent_key.encode("latin-1"), api_key.get_secret_value().encode())


def authenticate_request(request: Request) -> ServiceContext:
    if not is_authorized(request):
        detail = "This server needs its API key, as X-API-Key or as a Bearer token."
        raise AuthenticationError("unauthorized", detail)
    return get_service(request)
