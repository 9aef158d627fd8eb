"""Runs the app under uvicorn."""

import multiprocessing
import sys
from contextlib import suppress
from functools import partial

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from boxwright.service.app import create_app
from boxwright.service.monitoring.metrics import Metrics, SharedMetrics
from boxwright.service.processes import terminate_with_parent
from boxwright.service.requests.spool import check_temporary_directory
from boxwright.service.settings import Settings
from boxwright.service.transport.protocol import HttpProtocol

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"plain": {"class": "logging.StreamHandler"}},
    "loggers": {
        "boxwright": {"handlers": ["plain"], "level": "INFO"},
        "uvicorn": {"handlers": ["plain"], "level": "INFO"},
        "python_multipart": {"level": "CRITICAL"},  # it quotes bytes of the body
    },
}


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        # Otherwise the kernel keeps accepting connections for as long as any worker drains.
        for socket in self.sockets:
            socket.close()
        super().terminate_all()


def run_server(host: str, port: int, workers: int) -> None:
    settings = Settings.from_environment()  # report an invalid setting once, not in each worker
    check_temporary_directory()
    # Windows cannot pass sockets as SharedMetrics does.
    metrics = SharedMetrics() if workers > 1 and sys.platform != "win32" else None
    config = uvicorn.Config(
        partial(_create_process_app, metrics),
        factory=True,
        host=host,
        port=port,
        workers=workers,
        http=HttpProtocol,
        ws="none",
        log_config=_LOGGING,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=settings.shutdown_seconds,
        timeout_worker_healthcheck=30,  # includes imports; the default, 5 s, kills a slow start
    )
    with suppress(KeyboardInterrupt):
        if workers > 1:
            _Supervisor(config, [config.bind_socket()]).run()
        else:
            uvicorn.Server(config).run()


def _create_process_app(metrics: Metrics | None) -> FastAPI:
    if (supervisor := multiprocessing.parent_process()) and supervisor.pid:
        terminate_with_parent(supervisor.pid)
    return create_app(metrics=metrics)
