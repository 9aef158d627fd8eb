"""Prometheus metrics, for one server process or for several."""

import json
import os
import socket
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

type Metrics = LocalMetrics | SharedMetrics

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100, 300)
_LOG_FIELDS = ("job", "status", "bytes_in", "seconds", "queue_seconds", "compute_seconds")
_MAX_RECORD_BYTES = 1024


class LocalMetrics:
    """Counters and histograms only, because they can be summed across processes."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        counter = partial(Counter, namespace="boxwright", registry=self._registry)
        timer = partial(Histogram, namespace="boxwright", registry=self._registry, buckets=_BUCKETS)
        job_label = ["job_type"]  # Prometheus reserves `job` for the scrape target
        self._requests = counter("requests", "Requests answered.", ["route", "status"])
        self._bytes = counter("received_bytes", "Body bytes received.", job_label)
        self._duration = timer("request_seconds", "From headers to response.", ["route"])
        self._queue = timer("queue_seconds", "Waiting for a slot, after the upload.", job_label)
        self._compute = timer("compute_seconds", "Running in a slot.", job_label)

    def record_request(self, route: str, log: dict[str, Any]) -> None:
        self._requests.labels(route, log["status"]).inc()
        self._duration.labels(route).observe(log["seconds"])
        if "bytes_in" in log:
            self._bytes.labels(log["job"]).inc(log["bytes_in"])
        if "compute_seconds" in log:
            self._queue.labels(log["job"]).observe(log["queue_seconds"])
            self._compute.labels(log["job"]).observe(log["compute_seconds"])

    def render_metrics(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        combined = CollectorRegistry()  # a host such as gunicorn shares metrics through files
        multiprocess.MultiProcessCollector(combined)  # type: ignore[no-untyped-call]
        return generate_latest(combined)


class SharedMetrics:
    """Metrics stored in the supervisor process, to which its children send records by socket.

    prometheus_client's own sharing uses mapped files, and writing to one on a full disk is fatal.
    """

    def __init__(self) -> None:
        self._sender, receiver = socket.socketpair(type=socket.SOCK_DGRAM)
        Thread(target=_serve_metrics, args=[receiver], daemon=True).start()

    def record_request(self, route: str, log: dict[str, Any]) -> None:
        fields = {key: log[key] for key in _LOG_FIELDS if key in log}
        self._sender.send(json.dumps([route, fields]).encode())

    def render_metrics(self) -> bytes:
        reader, writer = socket.socketpair()
        with reader, reader.makefile("rb") as stream:
            with writer:
                socket.send_fds(self._sender, [b"?"], [writer.fileno()])
            return stream.read()


def _serve_metrics(receiver: socket.socket) -> None:
    """Each datagram is a request record, or carries a socket to write the metrics to."""
    metrics = LocalMetrics()
    while True:
        message, descriptors, _, _ = socket.recv_fds(receiver, _MAX_RECORD_BYTES, 1)
        if not descriptors:
            metrics.record_request(*json.loads(message))
            continue
        with suppress(OSError), socket.socket(fileno=descriptors[0]) as writer:
            writer.sendall(metrics.render_metrics())  # fails if the reading process has exited
