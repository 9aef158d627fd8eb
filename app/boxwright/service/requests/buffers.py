"""Reusable buffers for request bodies, from which tensors are decoded without a copy."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from boxwright.limits import MIB
from boxwright.tensors.names import MAX_TENSORS, check_count

_ALIGNMENT = 64
_MAX_POOLED_BYTES = 256 * MIB


class BodyBuffer:
    """Consecutive parts of a body. In each, the byte at `aligned_offset` is aligned for NumPy."""

    def __init__(self, memory: NDArray[np.uint8], aligned_offset: int) -> None:
        self._memory, self._aligned_offset, self._end = memory, aligned_offset, 0
        self._parts: list[tuple[str, int, int]] = []

    def start_part(self, field: str, filename: str) -> None:
        check_count(len(self._parts) + 1)
        self._end += -(self._end + self._aligned_offset) % _ALIGNMENT
        name = filename if field in ("file", "files", "") else field
        self._parts.append((name, self._end, self._end))

    def write_chunk(self, chunk: memoryview) -> None:
        start, self._end = self._end, self._end + len(chunk)
        if self._end > len(self._memory):  # the body's length was not known in advance
            grown = np.empty(max(4 * self._end, 16 * MIB), np.uint8)
            grown[: len(self._memory)] = self._memory
            self._memory = grown
        self._memory.data[start : self._end] = chunk
        self._parts[-1] = (*self._parts[-1][:2], self._end)

    def get_free_space(self) -> memoryview:
        """Return the unwritten memory. `write_chunk` does not copy bytes received into it."""
        return self._memory.data[self._end :]

    def get_parts(self) -> list[tuple[str, memoryview]]:
        return [(name, self._memory.data[start:end]) for name, start, end in self._parts]


class BufferPool:
    """Reuses the memory of recent bodies, because page faults cost more than a decode.

    A `BodyBuffer` exposes only the bytes written to it, so an earlier request is never readable.
    """

    def __init__(self) -> None:
        self._free_buffers: list[NDArray[np.uint8]] = []
        self._reused_bytes = 0  # reused buffers are resident even if the client sends nothing

    @contextmanager
    def acquire_buffer(self, expected_bytes: int, aligned_offset: int = 0) -> Iterator[BodyBuffer]:
        size, free = expected_bytes + _ALIGNMENT * (MAX_TENSORS + 1), self._free_buffers
        indices = [index for index, memory in enumerate(free) if size <= len(memory) <= 2 * size]
        # Uninitialized pages become resident only when they are written.
        memory = free.pop(indices[-1]) if indices else np.empty(size + size // 64, np.uint8)
        reused_bytes = len(memory) if indices else 0
        self._reused_bytes += reused_bytes
        try:
            yield BodyBuffer(memory, aligned_offset)
        finally:
            self._reused_bytes -= reused_bytes
        # Skipped after an error, when a thread may still be reading the buffer.
        if MIB < len(memory) <= _MAX_POOLED_BYTES:
            free.append(memory)
            while self._reused_bytes + sum(map(len, free)) > _MAX_POOLED_BYTES:
                del free[0]
