"""uvicorn's httptools protocol, with four changes. The app itself runs under any ASGI server.

- A request that offers an upgrade (Java's client, `curl --http2`) keeps its body.
- A large body is read directly from the socket. uvicorn copies each byte four more times, which
  nearly doubles the time of a COCO-sized decode.
- Reading continues behind a pipelined request, so that a disconnect cancels the active one.
- Headers have a size limit and a timeout, and a client must keep reading its response.
"""

import asyncio
import math
import sys
from functools import cache

import httptools
from starlette.datastructures import Headers
from starlette.types import Message
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from boxwright.errors import BoxwrightError, InputError, LimitError
from boxwright.limits import MIB
from boxwright.service.problems import build_error_response, build_problem
from boxwright.service.requests.admission import TransferRateMonitor
from boxwright.service.requests.uploads import RECEIVE_BUFFER_KEY
from boxwright.service.settings import Settings
from boxwright.service.transport.request_drain import DRAIN_IDLE_SECONDS

_MAX_HEAD_BYTES = 1 << 16  # httptools cannot parse a longer URL
_BODY_CHUNK_SIZE = 1 << 19  # fits a core's cache while a form is parsed
_MAX_BACKLOG_BYTES = 8 * MIB
_MAX_PAUSE_SECONDS = 1
_TIMEOUT_CHECK_SECONDS = 0.5

_get_settings = cache(Settings.from_environment)


class HttpProtocol(HttpToolsProtocol):
    url = b""  # of the request being parsed
    _active_cycle: RequestResponseCycle | None = None  # `cycle` is the last request parsed
    _pause_timer: asyncio.TimerHandle | None = None
    _is_discarding = False
    _is_parser_bypassed = False
    _head_bytes = 0  # since the parser last reported headers or body, which also bounds trailers
    _unsent_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._backlog = bytearray()  # unparsed bytes behind a pipelined request
        self._head_deadline = self.loop.time() + _get_settings().header_seconds
        self._send_monitor = TransferRateMonitor(_get_settings())
        self._check_timeouts()

    def connection_lost(self, exc: Exception | None) -> None:
        self._check_timer.cancel()
        self._cancel_pause()
        self._disconnect_active_cycle()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if not self._is_discarding:
            if self.pipeline:
                self._backlog += data
            else:
                self._parse_data(data)
            self._read_ahead()

    def on_headers_complete(self) -> None:
        header_bytes = sum(len(name) + len(value) for name, value in self.headers)
        if len(self.url) + header_bytes >= _MAX_HEAD_BYTES:
            self._reject_request(error := _build_head_size_error())
            raise error  # stops the parser
        self._head_bytes = 0
        super().on_headers_complete()
        length = int(Headers(raw=self.headers).get("content-length", 0))
        is_large = length > _BODY_CHUNK_SIZE
        # On Windows a paused transport keeps a read pending, which would take part of the body.
        if is_large and not self.parser.should_upgrade() and sys.platform != "win32":
            self._enable_direct_reads(self.cycle, length)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._active_cycle = None
        self._head_deadline = self.loop.time() + _get_settings().header_seconds
        self._cancel_pause()
        if self._is_parser_bypassed:  # it would parse the next request as the rest of this body
            self.transport.close()
        super().on_response_complete()
        while self._backlog and not self.pipeline and not self.transport.is_closing():
            data = bytes(self._backlog[:_MAX_HEAD_BYTES])
            del self._backlog[:_MAX_HEAD_BYTES]
            self._parse_data(data)
        self._read_ahead()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._active_cycle = cycle
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        return True  # so uvicorn starts no request until `_parse_data` has removed the offer

    def _parse_data(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self._head_bytes += len(data)
        try:
            while data:
                data = self._feed_parser(data)
        except httptools.HttpParserError:
            self._reject_request(InputError("bad_request", "The request is not valid HTTP/1.1."))
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._reject_request(_build_head_size_error())

    def _feed_parser(self, data: bytes | memoryview) -> bytes:
        """Return the bytes to parse next: after an upgrade offer, the request without it."""
        try:
            self.parser.feed_data(data)
            return b""
        except httptools.HttpParserUpgrade as upgrade:
            method, version = self.parser.get_method(), self.parser.get_http_version()
            if method == b"CONNECT":  # an upgrade whatever its headers are
                raise httptools.HttpParserError from None
            lines = [b"%b %b HTTP/%b" % (method, self.url, version.encode())]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._reset_parser()
            return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])

    def _reset_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def _enable_direct_reads(self, cycle: RequestResponseCycle, unread_bytes: int) -> None:
        receive_parsed = cycle.receive

        async def receive_message() -> Message:
            nonlocal unread_bytes
            is_pending = cycle.body or cycle.waiting_for_100_continue or cycle.disconnected
            is_direct = cycle.more_body and not is_pending
            message = {**await (self._read_chunk(unread_bytes) if is_direct else receive_parsed())}
            unread_bytes -= len(message.get("body", b""))
            return message

        cycle.receive = receive_message  # type: ignore[method-assign,assignment]

    async def _read_chunk(self, unread_bytes: int) -> Message:
        self.flow.pause_reading()
        self._is_parser_bypassed = True
        get_buffer = self.scope["state"].get(RECEIVE_BUFFER_KEY)
        chunk_size = min(unread_bytes, _BODY_CHUNK_SIZE)
        buffer = get_buffer()[:unread_bytes] if get_buffer else bytearray(chunk_size)
        if not (byte_count := await self._receive_into(buffer)):
            self.cycle.disconnected = True
            self.transport.close()
            return {"type": "http.disconnect"}
        if byte_count == unread_bytes:
            self._reset_parser()
            self._is_parser_bypassed = self.cycle.more_body = False
            self.cycle.message_event.clear()
        chunk = buffer if byte_count == len(buffer) else buffer[:byte_count]
        return {"type": "http.request", "body": chunk, "more_body": self.cycle.more_body}

    async def _receive_into(self, buffer: memoryview | bytearray) -> int:
        """Return the number of bytes received, or 0 if the connection is lost."""
        await asyncio.sleep(0)  # a fast sender must not monopolize the event loop
        if self.transport.is_closing():
            return 0
        try:
            # A duplicate, because the event loop cannot wait on a socket that a transport owns.
            with self.transport.get_extra_info("socket").dup() as socket:
                try:
                    return int(socket.recv_into(buffer))
                except BlockingIOError:
                    return await self.loop.sock_recv_into(socket, buffer)
        except OSError:
            return 0

    def _read_ahead(self) -> None:
        if self.pipeline and not self._pause_timer and not self.transport.is_closing():
            self.flow.resume_reading()
            if len(self._backlog) > _MAX_BACKLOG_BYTES:
                self.transport.pause_reading()  # not through `flow`, which any request may resume
                self._pause_timer = self.loop.call_later(_MAX_PAUSE_SECONDS, self._discard_input)

    def _cancel_pause(self) -> None:
        if self._pause_timer:
            self._pause_timer.cancel()
            self._pause_timer = None
            if not self.transport.is_closing():
                self.transport.resume_reading()

    def _discard_input(self) -> None:
        """Close after responding to the complete requests. The client must retry the others."""
        self._is_discarding = True
        self._backlog.clear()
        if self.pipeline and self.cycle.more_body:
            self.pipeline.popleft()
        if last_cycle := self.pipeline[0][0] if self.pipeline else self._active_cycle:
            self.cycle, last_cycle.keep_alive = last_cycle, False
        self._cancel_pause()
        self.flow.resume_reading()

    def _disconnect_active_cycle(self) -> None:
        if self._active_cycle:
            self._active_cycle.disconnected = True
            self._active_cycle.message_event.set()

    def _check_timeouts(self) -> None:
        self._check_timer = self.loop.call_later(_TIMEOUT_CHECK_SECONDS, self._check_timeouts)
        settings, unsent = _get_settings(), self.transport.get_write_buffer_size()
        # uvicorn writes more only after the client has read some, so any change is progress.
        self._send_monitor.add_bytes(abs(self._unsent_bytes - unsent) if unsent else math.inf)
        self._unsent_bytes = unsent
        if self._send_monitor.lag_seconds > settings.stall_seconds:
            self.transport.abort()
        elif not self._active_cycle and self.loop.time() > self._head_deadline:
            if self._head_bytes:
                detail = f"The headers took over {settings.format_setting('header_seconds')}."
                self._reject_request(InputError("upload_timeout", detail))
            else:
                self.transport.close()

    def _reject_request(self, error: BoxwrightError) -> None:
        if self._is_discarding or self.transport.is_closing():
            return
        cycle = self._active_cycle
        self._discard_input()
        if cycle and not cycle.more_body:  # the error is in a later, pipelined request
            return
        self._disconnect_active_cycle()
        if not (cycle and cycle.response_started):
            response = build_error_response(build_problem(error), self.url.decode("latin-1"))
            lines = [*map(b": ".join, response.raw_headers), b"connection: close", b""]
            status_line = STATUS_LINE[response.status_code]
            self.transport.write(status_line + b"\r\n".join([*lines, response.body]))
        # Closing with unread data would reset the connection and discard the response.
        self.transport.write_eof()
        self.loop.call_later(DRAIN_IDLE_SECONDS, self.transport.close)


def _build_head_size_error() -> LimitError:
    return LimitError(
        "headers_too_large",
        f"The URL and the headers exceed {_MAX_HEAD_BYTES:,} bytes. Send a long option as a "
        "field of a multipart form, as in: curl -F 'labels=<names.txt'",
    )
