"""A process that runs anchor jobs, because parsing holds the GIL that decoding needs.

It reads a pickled job and then the upload from standard input, and writes the pickled outcome to
standard output. Both pickles are written by this package, never by a client.
"""

import gc
import mmap
import os
import pickle
import signal
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from io import BufferedReader
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast
from urllib.parse import quote

from boxwright.anchors.export.rendering import get_output_type
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.pipeline import run_anchor_job
from boxwright.anchors.result import AnchorResult
from boxwright.errors import BoxwrightError, LimitError
from boxwright.io.files import map_open_file
from boxwright.limits import MIB, get_setting_name
from boxwright.service.headers import SPLIT_HEADER, VERDICT_HEADER, build_warnings_header
from boxwright.service.monitoring.tracebacks import WorkerError, describe_error
from boxwright.service.processes import terminate_with_parent
from boxwright.service.requests.spool import TMPDIR, build_disk_error

_MAX_IN_MEMORY_BYTES = 64 * MIB
_MAX_IDLE_BYTES = 256 * MIB  # a larger worker is replaced, which releases all of its memory


@contextmanager
def _read_upload(source: IO[bytes], size: int) -> Iterator[memoryview]:
    if size <= _MAX_IN_MEMORY_BYTES:
        yield memoryview(source.read(size))
        return
    chunks = (source.read(min(MIB, size - start)) for start in range(0, size, MIB))
    try:
        with TemporaryFile(dir=TMPDIR) as file:
            file.writelines(chunks)
            file.flush()
            yield map_open_file(file)
    finally:
        deque(chunks, maxlen=0)  # the server reads no reply until it has written every chunk


def _render_response(result: AnchorResult) -> tuple[bytes, str, dict[str, str]]:
    media_type, filename = get_output_type(result)
    headers = build_warnings_header(result.warnings)
    headers[VERDICT_HEADER] = result.verdict.recommendation
    if result.options.split:
        headers[SPLIT_HEADER] = ",".join(quote(name, safe="") for name in result.options.split)
    if media_type != "application/json":
        headers["Content-Disposition"] = f'attachment; filename="{filename}"'
    return result.render(), media_type, headers


def _run_job(source: IO[bytes], memory_bytes: int) -> object:
    """Return the parts of the response, or the exception for the server to raise."""
    values, limits, filename, size = pickle.load(source)
    try:
        with _read_upload(source, size) as data:
            result = run_anchor_job(data, AnchorOptions.parse_values(values), limits, name=filename)
        return _render_response(result)
    except BoxwrightError as error:
        return copy(error)  # without the traceback, whose frames hold the job's memory
    except OSError as error:  # the only files are the upload's copy and matplotlib's cache
        return build_disk_error(error)
    except MemoryError:
        limit = f"{memory_bytes:,} bytes of memory ({get_setting_name('anchors_memory_bytes')})"
        return LimitError("limit_exceeded", f"The annotations need more than {limit}.")
    except Exception as error:
        return WorkerError(*describe_error(error))


def _limit_memory(max_bytes: int) -> None:
    """Upload limits cannot bound memory: a parsed file takes 1 to 100 times its size."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or max_bytes < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, hard))


def _get_resident_bytes() -> int:
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE


def main() -> None:
    server_pid, memory_bytes = map(int, sys.argv[1:])
    terminate_with_parent(server_pid)
    _limit_memory(memory_bytes)
    # A signal sent to the process group must let the server finish its requests.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # a decode takes a millisecond, and should not wait for a core
    # Parsing allocates millions of objects without cycles, so collect only between jobs.
    gc.disable()
    gc.freeze()
    source, sink = cast(BufferedReader, sys.stdin.buffer), sys.stdout.buffer
    sys.stdout = sys.stderr
    while source.peek():
        pickle.dump((_run_job(source, memory_bytes), _get_resident_bytes() < _MAX_IDLE_BYTES), sink)
        sink.flush()
        gc.collect()


if __name__ == "__main__":
    main()
