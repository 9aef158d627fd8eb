"""Records one log line and the metrics of each request, without any of its content."""

import json
import logging
import re
import secrets
import time
from datetime import UTC, datetime

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from boxwright.service.monitoring.metrics import Metrics
from boxwright.service.monitoring.tracebacks import describe_error
from boxwright.service.problems import CLIENT_CLOSED_STATUS, handle_error

logger = logging.getLogger("boxwright")

_SAFE_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_NO_SNIFF_HEADER = b"x-content-type-options", b"nosniff"


class RequestLogMiddleware:
    """Routes add fields to the log line through `request.state.log`."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time = time.perf_counter()
        client_id = Headers(scope=scope).get("x-request-id", "")
        request_id = client_id if _SAFE_ID.fullmatch(client_id) else secrets.token_hex(8)
        log = {"request_id": request_id, "method": scope["method"], "path": scope["path"][:200]}
        scope.setdefault("state", {})["log"] = log

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                log["status"] = message["status"]
                id_header = b"x-request-id", request_id.encode()
                message["headers"] = [*message["headers"], id_header, _NO_SNIFF_HEADER]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            log["bug"] = describe_error(error)
            if "status" not in log:
                await (await handle_error(Request(scope), error))(scope, receive, send_with_id)
        finally:
            log["seconds"] = time.perf_counter() - start_time
            log.setdefault("status", CLIENT_CLOSED_STATUS)
            self._metrics.record_request(getattr(scope.get("route"), "path", "other"), log)
            line = {
                key: round(value, 6) if key.endswith("seconds") else value
                for key, value in log.items()
            }
            level = logging.ERROR if "bug" in log else logging.INFO
            logger.log(level, json.dumps({"time": datetime.now(UTC).isoformat(), **line}))
