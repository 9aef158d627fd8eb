"""Admission control: which requests may upload, and when their jobs run."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fastapi import Request

from boxwright.errors import BusyError, InputError, LimitError
from boxwright.limits import get_setting_name
from boxwright.service.settings import Settings

_EVICTION_LAG_SECONDS = 2  # an upload that lags this much may be evicted when the server is full


def build_disconnect_error() -> InputError:
    return InputError("client_gone", "The client closed the connection.")


class TransferRateMonitor:
    """Measures the lag behind `min_bytes_per_second`. A burst repays lag but earns no credit."""

    def __init__(self, settings: Settings) -> None:
        self._rate, self._paid_until = settings.min_bytes_per_second, time.monotonic()

    def add_bytes(self, byte_count: float) -> None:
        self._paid_until = min(self._paid_until + byte_count / self._rate, time.monotonic())

    @property
    def lag_seconds(self) -> float:
        return time.monotonic() - self._paid_until


class Cancellation:
    """A job either polls `raise_if_cancelled`, or sets `on_cancel` to a function that stops it."""

    is_cancelled = False
    on_cancel: Callable[[], None] | None = None

    def cancel_job(self) -> None:
        self.is_cancelled = True
        if callback := self.on_cancel:
            callback()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise build_disconnect_error()


class AdmissionController:
    """One job type's slots, queue and byte budget. Only the event loop thread may use it."""

    def __init__(self, job_type: str, body_limit_name: str, settings: Settings) -> None:
        self.job_type, self.body_limit_name, self.settings = job_type, body_limit_name, settings
        slot_count: int = getattr(settings, f"{job_type}_slots")
        self._max_requests: int = slot_count + getattr(settings, f"{job_type}_queue")
        self._byte_budget: int = getattr(settings, f"{job_type}_bytes_in_flight")
        self._requests: set[AdmittedRequest] = set()
        self.executor = ThreadPoolExecutor(slot_count, job_type)

    @contextmanager
    def admit_request(self, request: Request) -> Iterator[AdmittedRequest]:
        admitted = AdmittedRequest(self, request)
        self.check_body_size(admitted, admitted.content_length)
        if len(self._requests) >= self._max_requests:
            self._evict_slowest_upload(admitted, "queue")
        self._requests.add(admitted)
        try:
            yield admitted
        finally:
            self._requests.discard(admitted)

    def check_body_size(self, admitted: AdmittedRequest, byte_count: int) -> None:
        """Check the limit and the budget. A request that is alone may exceed the budget."""
        is_decompressed = admitted.content_encoding and admitted.stored_bytes
        description = f"Bytes in the request{', decompressed' if is_decompressed else ''}"
        self.settings.check_limit(self.body_limit_name, byte_count, description)
        while used := sum(other.stored_bytes for other in self._requests - {admitted}):
            if used + byte_count <= self._byte_budget:
                return
            self._evict_slowest_upload(admitted, "bytes_in_flight")

    def _evict_slowest_upload(self, admitted: AdmittedRequest, setting: str) -> None:
        slowest = max(self._requests - {admitted}, key=lambda other: other.lag_seconds)
        if slowest.lag_seconds < _EVICTION_LAG_SECONDS:
            raise self.build_busy_error(setting)
        self._requests.remove(slowest)
        slowest.is_evicted = True
        if slowest.upload_timeout and not slowest.upload_timeout.expired():
            slowest.upload_timeout.reschedule(0)

    def build_busy_error(self, setting: str) -> BusyError:
        name = f"{self.job_type}_{setting}"
        limit = f"{get_setting_name(name)}={getattr(self.settings, name)}"
        return BusyError("overloaded", f"The server is at its limit ({limit}). Try again shortly.")


class AdmittedRequest:
    def __init__(self, controller: AdmissionController, request: Request) -> None:
        self.controller, self.request, self.settings = controller, request, controller.settings
        self.content_length = int(request.headers.get("content-length", 0))
        encoding = request.headers.get("content-encoding", "").lower()
        self.content_encoding = "" if encoding == "identity" else encoding
        self.stored_bytes, self.is_evicted = 0, False
        self.rate_monitor = TransferRateMonitor(self.settings)
        self.upload_timeout: asyncio.Timeout | None = None  # set while the body is arriving
        request.state.log["job"] = controller.job_type

    @property
    def lag_seconds(self) -> float:
        return self.rate_monitor.lag_seconds if self.upload_timeout else 0

    async def run_job[T](self, job: Callable[[Cancellation], T]) -> T:
        """Run `job` in a slot, after the body is read. A disconnect or a timeout cancels it."""
        cancellation, log, queue_time = Cancellation(), self.request.state.log, time.perf_counter()

        def run_timed_job() -> T:
            start_time = time.perf_counter()
            log["queue_seconds"] = start_time - queue_time
            try:
                return job(cancellation)
            finally:
                log["compute_seconds"] = time.perf_counter() - start_time

        submitted = self.controller.executor.submit(run_timed_job)
        result = asyncio.wrap_future(submitted)
        disconnect = asyncio.ensure_future(self.request.receive())  # the only message left
        try:
            done, _ = await asyncio.wait(
                (result, disconnect),
                timeout=self.settings.job_seconds,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            disconnect.cancel()
            was_queued = submitted.cancel()
            if not submitted.done():
                cancellation.cancel_job()
        if result in done:
            try:
                return result.result()
            finally:
                del result, submitted, done  # an error's traceback would keep the body alive
        await asyncio.gather(result, return_exceptions=True)  # the body counts until the job ends
        if done:
            raise build_disconnect_error()
        if was_queued:
            raise self.controller.build_busy_error("slots")
        limit = self.settings.format_setting("job_seconds")
        raise LimitError("limit_exceeded", f"The job took over {limit}.")
