"""Lets a client that is still sending its body read an early error response.

Closing a socket with unread data resets the connection, which discards the response. So the
response is sent in full, the remaining body is drained, and only then is the response completed.
"""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_DRAIN_SECONDS = 30
DRAIN_IDLE_SECONDS = 2


class RequestDrainMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        is_unread = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers

        async def receive_message() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def send_message(message: Message) -> None:
            if is_unread and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            elif is_unread:
                message = {**message, "more_body": True}
            await send(message)

        await self._app(scope, receive_message, send_message)
        if is_unread:
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_DRAIN_SECONDS):
                    while is_unread:
                        await asyncio.wait_for(receive_message(), DRAIN_IDLE_SECONDS)
            await send({"type": "http.response.body"})
