"""Limits, overload, keys, workers and shutdown, each on a server of its own."""

import errno
import gzip
import os
import re
import signal
import socket
import subprocess
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import boxwright
from boxwright.service.requests.admission import Cancellation
from boxwright.service.requests.spool import SpooledUpload
from boxwright.service.settings import Settings
from boxwright.service.worker import pool as workers
from boxwright.service.worker.pool import WorkerPool
from tests.helpers import encode_npy
from tests.reference.datasets import pack_zip
from tests.servers import SERVE_COMMAND, has_exited, run_server, wait_until
from tests.service.raw_http import read_json_response, read_log_lines, start_upload
from tests.service.slow_jobs import SLOW_ANCHORS, SLOW_DECODE, start_slow_job

MIB = 1 << 20


@pytest.fixture(scope="module")
def limited_server():
    limits = {"max_upload_bytes": 20 * MIB, "max_tensor_bytes": 20 * MIB}
    with run_server(
        anchors_queue=0, decode_slots=1, decode_queue=1, stall_seconds=1.5, **limits
    ) as server:
        yield server


@pytest.mark.parametrize(("route", "setting"), [("/anchors", "UPLOAD"), ("/decode", "TENSOR")])
def test_size_limit_applies_to_declared_and_chunked_bodies(limited_server, route, setting):
    status, problem = read_json_response(start_upload(limited_server, route, 21 * MIB))
    assert status == 413 and f"BOXWRIGHT_MAX_{setting}_BYTES" in problem["detail"]
    assert limited_server.post(route, iter([bytes(MIB)] * 40)).status_code == 413


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
@pytest.mark.parametrize("route", ["/anchors", "/decode", "/v2/models/cornernet/infer"])
def test_size_limit_applies_to_decompressed_body(limited_server, route, compress):
    bomb = compress(bytes(100 * MIB), 1) * 10
    headers = {"Content-Encoding": "gzip" if compress is gzip.compress else "zstd"}
    response = limited_server.post(route, bomb, headers)
    assert response.status_code == 413
    assert re.search(r"decompressed: found at least 2[12],\d{3},\d{3},", response.text)


def test_full_queue_rejects_only_its_job_type(limited_server, annotations_zip, tensors_npz):
    stalled = start_upload(limited_server, "/anchors", 100)
    assert limited_server.post("/decode", tensors_npz).status_code == 200
    assert (
        limited_server.post("/anchors", annotations_zip, k=0).status_code == 422
    )  # not worth a retry
    # This client writes its whole body before it reads.
    response = start_upload(limited_server, "/anchors", 19 * MIB, bytes(19 * MIB)).getresponse()
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    with pytest.raises(boxwright.BusyError):
        boxwright.Client(limited_server.url, retries=0).fit_anchors(annotations_zip)
    assert boxwright.Client(limited_server.url).fit_anchors(annotations_zip).dataset.images == 100
    status, problem = read_json_response(stalled)
    assert status == 408 and "BOXWRIGHT_STALL_SECONDS" in problem["detail"]


@pytest.mark.parametrize("job", [SLOW_ANCHORS, SLOW_DECODE], ids=["anchors", "decode"])
def test_disconnect_cancels_job(limited_server, job):
    line_count = len(read_log_lines(limited_server))
    connection = start_slow_job(limited_server, job)
    assert limited_server.get("/health").status_code == 200
    connection.close()
    (line,) = wait_until(
        lambda: [
            entry for entry in read_log_lines(limited_server)[line_count:] if entry["status"] == 499
        ],
        5,
    )
    assert "compute_seconds" in line


def test_late_cancellation_replaces_worker(monkeypatch):
    pool, cancellation, exchange = WorkerPool(Settings()), Cancellation(), workers._send_job

    def send_then_cancel(*arguments):
        reply = exchange(*arguments)
        cancellation.cancel_job()
        return reply

    monkeypatch.setattr(workers, "_send_job", send_then_cancel)
    upload = SpooledUpload()
    upload.write_chunk(encode_npy(np.array([[5.0, 5.0]])))
    pool.fit_anchors(upload, {"k": "1"}, cancellation)
    monkeypatch.undo()
    assert pool.fit_anchors(upload, {"k": "1", "format": "txt"}, Cancellation())[0] == b"5,5"
    workers._stop_process(pool._idle.get())


def test_killed_worker_fails_one_request(limited_server, annotations_zip):
    connection = start_slow_job(limited_server, SLOW_ANCHORS)
    limited_server.list_workers()[0].kill()
    assert read_json_response(connection)[1]["code"] == "worker_died"
    assert limited_server.post("/anchors", annotations_zip).status_code == 200
    limited_server.list_workers()[0].kill()
    wait_until(lambda: not limited_server.list_workers())
    assert limited_server.post("/anchors", annotations_zip).status_code == 200


def test_job_timeout_names_its_setting():
    with run_server(job_seconds=0.5) as server:
        for route, body in (SLOW_ANCHORS, SLOW_DECODE):
            assert (
                "BOXWRIGHT_JOB_SECONDS"
                in read_json_response(start_upload(server, route, len(body), body))[1]["detail"]
            )


def test_memory_limit_names_its_setting(annotations_zip):
    with run_server(anchors_memory_bytes=512 * MIB) as server:
        response = server.post("/anchors", pack_zip({"a.json": b" " * 520 * MIB}))
        assert response.status_code == 413 and "ANCHORS_MEMORY_BYTES" in response.json()["detail"]
        assert server.post("/anchors", annotations_zip, format="png").status_code == 200


def test_server_checks_api_key_before_body(tensors, tensors_npz):
    with run_server(api_key="sesame") as server:
        for route in ("/anchors", "/decode", "/v2/models/cornernet/infer"):
            assert read_json_response(start_upload(server, route, 100))[0] == 401
        assert server.post("/decode", tensors_npz, {"X-API-Key": "sesame"}).status_code == 200
        assert len(boxwright.Client(server.url, api_key="sesame").decode(tensors).images[0]) == 4
        with pytest.raises(boxwright.AuthenticationError):
            boxwright.Client(server.url, api_key="sésame").decode(tensors)
        assert "sesame" not in server.log.read_text()


def is_port_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED


@pytest.mark.parametrize("worker_count", [1, 2])
def test_sigterm_closes_port_and_finishes_requests_in_flight(annotations_zip, worker_count):
    with run_server("--workers", str(worker_count)) as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == worker_count)
        size = len(annotations_zip)
        connection = start_upload(server, "/anchors", size, Expect="100-continue")
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")  # the request is admitted
        processes = server.list_processes()
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_port_closed(server.port), 10)
        connection.send(annotations_zip)
        assert read_json_response(connection)[0] == 200
        wait_until(lambda: all(map(has_exited, processes)), 20)


def test_auth_route_reports_key_status_with_200(server):
    assert server.get("/auth").json() == {"required": False, "accepted": True}
    with run_server(api_key="sesame") as guarded:
        for key in ("sesame", "wrong", ""):
            response = httpx.get(f"{guarded.url}/auth", headers={"X-API-Key": key})
            assert response.status_code == 200
            assert response.json() == {"required": True, "accepted": key == "sesame"}


def test_killed_server_leaves_no_file_or_worker():
    with run_server() as server:
        connection = start_upload(server, "/anchors", 90 * MIB, bytes(60 * MIB))
        parent, worker = server.list_processes()
        wait_until(lambda: parent.io_counters().write_chars > 20 * MIB)
        parent.kill()
        wait_until(lambda: has_exited(worker))
        assert list(server.temporary_directory.iterdir()) == []
        connection.close()


def test_metrics_sum_over_workers(tensors_npz):
    with run_server("--workers", "2") as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: server.post("/decode", tensors_npz), range(40)))
        wait_until(lambda: sum(line["path"] == "/decode" for line in read_log_lines(server)) == 40)
        for _ in range(6):
            text = server.get("/metrics").text
            assert not re.search(r"[{,](job|instance)=", text)  # Prometheus's own target labels
            assert 'boxwright_requests_total{route="/decode",status="200"} 40.0' in text
            assert (
                len(re.findall(r'(queue|compute)_seconds_count{job_type="decode"} 40.0', text)) == 2
            )


@pytest.mark.parametrize("key", ["", " \n"])
def test_empty_api_key_prevents_startup(key):
    environment = os.environ | {"BOXWRIGHT_API_KEY": key}
    ended = subprocess.run(
        [*SERVE_COMMAND, "--port", "0"], env=environment, capture_output=True, timeout=20
    )
    (line,) = ended.stderr.decode().splitlines()
    assert ended.returncode == 2 and "BOXWRIGHT_API_KEY: it is set, but empty" in line


def test_api_key_ignores_trailing_newline(tensors):
    with run_server(api_key="sesame\n", decode_slots="") as server:
        for key in ("sesame", "sesame\n"):
            assert len(boxwright.Client(server.url, api_key=key).decode(tensors).images[0]) == 4
        assert server.post("/decode").status_code == 401
