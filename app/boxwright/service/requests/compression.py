"""Streaming decompression of a request body that has a Content-Encoding."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable
from compression import zstd
from functools import partial
from typing import Any

from boxwright.errors import InputError, UnsupportedError
from boxwright.limits import MIB
from boxwright.text import quote_value

_create_zlib_decompressor = partial(zlib.decompressobj, zlib.MAX_WBITS | 32)  # either header
_FACTORIES: dict[str, Callable[[], Any]] = {
    **dict.fromkeys(("gzip", "x-gzip", "deflate"), _create_zlib_decompressor),
    "zstd": zstd.ZstdDecompressor,
}
_INPUT_CHUNK_SIZE = MIB // 4  # each step copies the input that it leaves unread
_OUTPUT_CHUNK_SIZE = MIB


class BodyDecompressor:
    """Accepts several gzip members or Zstandard frames in a row, as both formats require."""

    def __init__(self, encoding: str) -> None:
        if encoding not in _FACTORIES:
            detail = f"Content-Encoding is {quote_value(encoding)}; expected gzip, deflate or zstd."
            raise UnsupportedError("unsupported_payload", detail)
        self._encoding, self._stream = encoding, _FACTORIES[encoding]()

    async def decompress_chunk(self, chunk: bytes, is_last: bool) -> AsyncIterator[bytes]:
        """Yield the output in bounded blocks, so that the caller can enforce its limits."""
        for start in range(0, len(chunk), _INPUT_CHUNK_SIZE):
            pending: bytes | None = chunk[start : start + _INPUT_CHUNK_SIZE]
            while pending is not None:
                block, pending = await asyncio.to_thread(self._decompress_block, pending)
                yield block
        if is_last and not self._stream.eof:
            raise self._build_error("it is truncated")

    def _decompress_block(self, data: bytes) -> tuple[bytes, bytes | None]:
        """Return a block of output, and the input of the next step or None if there is none."""
        if self._stream.eof:
            self._stream = _FACTORIES[self._encoding]()
        try:
            block = self._stream.decompress(data, _OUTPUT_CHUNK_SIZE)
        except (zlib.error, zstd.ZstdError) as error:
            raise self._build_error(str(error)) from None
        if self._stream.eof:
            return block, self._stream.unused_data or None
        # zlib returns its unread input, whereas zstd buffers it.
        return block, getattr(self._stream, "unconsumed_tail", b"") if block else None

    def _build_error(self, reason: str) -> InputError:
        detail = f"The body does not match its Content-Encoding, {self._encoding}: {reason}."
        return InputError("bad_request", detail)
