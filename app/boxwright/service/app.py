"""The application factory."""

from functools import cache, partial

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from boxwright import __version__
from boxwright.errors import BoxwrightError
from boxwright.service.monitoring.metrics import LocalMetrics, Metrics
from boxwright.service.monitoring.request_log import RequestLogMiddleware
from boxwright.service.openapi import build_openapi
from boxwright.service.problems import handle_error
from boxwright.service.requests.spool import check_temporary_directory
from boxwright.service.routes import inference, jobs, operations, pages
from boxwright.service.routes.context import ServiceContext
from boxwright.service.settings import Settings
from boxwright.service.transport.request_drain import RequestDrainMiddleware


def create_app(settings: Settings | None = None, metrics: Metrics | None = None) -> FastAPI:
    """Create the ASGI application. `settings` defaults to the `BOXWRIGHT_*` variables."""
    check_temporary_directory()
    service = ServiceContext(settings or Settings.from_environment(), metrics or LocalMetrics())
    app = FastAPIOffline(
        title="Boxwright",
        version=__version__,
        description="Anchor boxes from annotations, and detections from a detector's raw tensors.",
        docs_url=None,  # routes/swagger.html replaces it; fastapi_offline supplies the scripts
        redoc_url=None,
        lifespan=lambda _: service.workers.manage_processes(),
        exception_handlers={BoxwrightError: handle_error, HTTPException: handle_error},
    )
    app.state.service = service
    for module in (jobs, inference, operations, pages):
        app.include_router(module.router)
    app.mount("/static", pages.PageFiles(directory=pages.STATIC_DIRECTORY))
    app.add_middleware(RequestLogMiddleware, metrics=service.metrics)
    app.add_middleware(RequestDrainMiddleware)
    app.openapi = cache(partial(build_openapi, app))  # type: ignore[method-assign]
    return app
