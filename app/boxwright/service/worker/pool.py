"""The server's pool of worker processes: one for each slot, replaced when it exits."""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from queue import LifoQueue
from typing import Any

from boxwright.errors import BusyError
from boxwright.limits import MIB, Limits
from boxwright.service.requests.admission import Cancellation
from boxwright.service.requests.spool import SpooledUpload
from boxwright.service.settings import Settings

type WorkerProcess = subprocess.Popen[bytes]


class WorkerPool:
    def __init__(self, settings: Settings) -> None:
        self._limits = Limits(**settings.model_dump(include=set(Limits.model_fields)))
        self._memory_bytes = settings.anchors_memory_bytes
        self._idle: LifoQueue[WorkerProcess | None] = LifoQueue()  # None: not started yet
        for _ in range(settings.anchors_slots):
            self._idle.put(None)

    @asynccontextmanager
    async def manage_processes(self) -> AsyncIterator[None]:
        """Start the first worker ahead of its first job, and stop all of them on exit."""
        self._idle.put(self._idle.get() or self._start_process())
        yield
        for process in filter(None, self._idle.queue):
            _stop_process(process)

    def fit_anchors(
        self, upload: SpooledUpload, values: Mapping[str, object], cancellation: Cancellation
    ) -> tuple[bytes, str, dict[str, str]]:
        """Block until a worker returns the response's content, media type and headers."""
        process, is_reusable = self._idle.get(), False
        try:
            if process is None or process.poll() is not None:
                process = self._start_process()
            cancellation.on_cancel = process.kill
            cancellation.raise_if_cancelled()
            job = values, self._limits, upload.filename or "", upload.file.tell()
            outcome, is_reusable = _send_job(process, job, upload)
        except OSError, EOFError, pickle.UnpicklingError:
            raise BusyError(
                "worker_died",
                "The worker process exited before it finished the job, possibly for lack of "
                "memory. Try again, or send fewer annotations.",
            ) from None
        finally:
            cancellation.on_cancel = None
            # A process that was killed just after it replied must not receive the next job.
            if process and (cancellation.is_cancelled or not is_reusable):
                _stop_process(process)
            self._idle.put(process)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _start_process(self) -> WorkerProcess:
        module = "boxwright.service.worker.process"
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(os.getpid()), str(self._memory_bytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            pipesize=MIB,
        )


def _send_job(process: WorkerProcess, job: object, upload: SpooledUpload) -> Any:
    assert process.stdin and process.stdout
    pickle.dump(job, process.stdin)
    upload.file.seek(0)
    shutil.copyfileobj(upload.file, process.stdin, MIB)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _stop_process(process: WorkerProcess) -> None:
    process.kill()
    with suppress(OSError), process:  # closes the pipes and waits
        pass
