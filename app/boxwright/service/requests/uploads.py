"""Streams a raw or multipart request body into a sink, within the size and rate limits.

Starlette's form parser would spool tensors to disk, and silently drops a truncated last part.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from boxwright.errors import BoxwrightError, BusyError, InputError
from boxwright.service.requests.admission import AdmittedRequest, build_disconnect_error
from boxwright.service.requests.buffers import BodyBuffer
from boxwright.service.requests.compression import BodyDecompressor
from boxwright.service.requests.options import RequestOptions
from boxwright.text import ESCAPE_INVALID

if TYPE_CHECKING:
    from python_multipart.multipart import MultipartCallbacks

# A key of the request's state. Its value returns the memory to receive the next bytes into.
RECEIVE_BUFFER_KEY = "receive_buffer"


class BodySink(Protocol):
    def start_part(self, field: str, filename: str) -> None:
        """Start a part. A raw body is a single part with empty names."""

    def write_chunk(self, chunk: memoryview) -> None: ...


async def receive_body(
    admitted: AdmittedRequest, sink: BodySink, options: RequestOptions | None = None
) -> None:
    """Write the decompressed body to `sink`, except for form fields that belong to `options`."""
    if not (options and options.has_form):
        sink.start_part("", "")
        state = admitted.request.scope["state"]
        if not admitted.content_encoding:
            state[RECEIVE_BUFFER_KEY] = getattr(sink, "get_free_space", None)
        try:
            return await _stream_body(admitted, lambda chunk: sink.write_chunk(memoryview(chunk)))
        finally:
            state.pop(RECEIVE_BUFFER_KEY, None)
    _, parameters = parse_options_header(admitted.request.headers["content-type"])
    try:
        if not parameters.get(b"boundary"):
            raise FormParserError("Content-Type has no boundary; let the client set that header")
        # The form must not reference the parser: the cycle would keep the body alive.
        form = _FormReader(sink, options)
        parser = MultipartParser(parameters[b"boundary"], form.get_callbacks())
        await _stream_body(admitted, parser.write)
        if not form.is_complete:
            raise FormParserError("it ends before its closing boundary")
    except FormParserError as error:
        raise InputError("bad_request", f"The multipart body is not valid: {error}.") from None


async def _stream_body(admitted: AdmittedRequest, consume: Callable[[bytes], object]) -> None:
    settings, get_time = admitted.settings, asyncio.get_running_loop().time
    deadline, received_bytes, has_more = get_time() + settings.upload_seconds, 0, True
    decompressor = admitted.content_encoding and BodyDecompressor(admitted.content_encoding)

    def store_chunk(chunk: bytes) -> None:
        if admitted.is_evicted:  # in the loop iteration that delivered this chunk
            raise TimeoutError
        admitted.rate_monitor.add_bytes(len(chunk))
        admitted.stored_bytes += len(chunk)
        admitted.controller.check_body_size(admitted, admitted.stored_bytes)
        consume(chunk)
        stall_deadline = get_time() + settings.stall_seconds - admitted.lag_seconds
        timeout.reschedule(min(stall_deadline, deadline))

    try:
        async with asyncio.timeout(min(settings.stall_seconds, settings.upload_seconds)) as timeout:
            admitted.upload_timeout = timeout
            while has_more:
                message = await admitted.request.receive()
                if message["type"] != "http.request":
                    raise build_disconnect_error()
                chunk, has_more = message.get("body", b""), message.get("more_body", False)
                received_bytes += len(chunk)
                if not decompressor:
                    store_chunk(chunk)
                    continue
                limit_name = admitted.controller.body_limit_name
                settings.check_limit(limit_name, received_bytes, "Bytes in the request")
                async for block in decompressor.decompress_chunk(chunk, not has_more):
                    store_chunk(block)
    except TimeoutError:
        raise _build_timeout_error(admitted, (timeout.when() or 0) >= deadline) from None
    finally:
        admitted.upload_timeout = None
        admitted.request.state.log["bytes_in"] = received_bytes


def _build_timeout_error(admitted: AdmittedRequest, is_past_deadline: bool) -> BoxwrightError:
    format_setting = admitted.settings.format_setting
    prefix = f"The upload was stopped after {admitted.stored_bytes:,} bytes"
    rate = format_setting("min_bytes_per_second", "bytes a second")
    if admitted.is_evicted:
        return BusyError("overloaded", f"{prefix}: the server is full, and it fell below {rate}.")
    reason = f"it fell {format_setting('stall_seconds')} behind {rate}"
    if is_past_deadline:
        reason = f"it took over {format_setting('upload_seconds')}"
    return InputError("upload_timeout", f"{prefix}: {reason}.")


class _FormReader:
    """Routes each part of a multipart body to the options or to the sink for files."""

    def __init__(self, file_sink: BodySink, options: RequestOptions) -> None:
        self._file_sink, self._options = file_sink, options
        self._sink: BodySink | None = None  # chosen when the part's first byte arrives
        self._header, self._disposition, self.is_complete = bytearray(), b"", False

    def get_callbacks(self) -> MultipartCallbacks:
        return {
            "on_header_field": self._extend_header,
            "on_header_value": self._extend_header,
            "on_header_end": self._finish_header,
            "on_part_data": lambda data, start, end: self._write_chunk(memoryview(data)[start:end]),
            "on_part_end": self._finish_part,
            "on_end": lambda: setattr(self, "is_complete", True),
        }

    def _extend_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _finish_header(self) -> None:
        name = b"content-disposition"
        if self._header[: len(name)].lower() == name:
            self._disposition = bytes(self._header[len(name) :])
        self._header.clear()

    def _write_chunk(self, chunk: memoryview) -> None:
        if chunk:
            self._sink = self._sink or self._start_part(chunk)
            self._sink.write_chunk(chunk)

    def _finish_part(self) -> None:
        if not self._sink:
            self._start_part(memoryview(b""))
        self._sink, self._disposition = None, b""

    def _start_part(self, chunk: memoryview) -> BodySink:
        _, names = parse_options_header(self._disposition)
        field, filename = (
            names.get(key, b"").decode("utf-8", ESCAPE_INVALID) for key in (b"name", b"filename")
        )
        # A tensor may have an option's name. No UTF-8 text starts with .npy's first byte.
        is_tensor = bytes(chunk[:1]) == b"\x93" and isinstance(self._file_sink, BodyBuffer)
        is_option = field in self._options.options_class.model_fields and not is_tensor
        sink = self._options if is_option else self._file_sink
        sink.start_part(field, filename)
        return sink
