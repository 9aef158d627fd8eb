"""Jobs and processes stop when their client disconnects or their server exits."""

import socket

import pytest

from tests.servers import has_exited, run_server, wait_until
from tests.service.raw_http import (
    build_head,
    build_post,
    open_connection,
    read_log_lines,
    read_response,
    start_upload,
)
from tests.service.slow_jobs import SLOW_ANCHORS, SLOW_DECODE, start_slow_job

MIB = 1 << 20
HEALTH = build_head("GET /health", {})
PIPELINED = {
    "small": HEALTH * 3,
    "large": build_post(bytes(4 * MIB)),
    "too large": build_post(bytes(32 * MIB)),
}


@pytest.mark.parametrize(
    ("job", "pipelined"), [(SLOW_ANCHORS, "small"), *((SLOW_DECODE, entry) for entry in PIPELINED)]
)
def test_disconnect_cancels_job_behind_pipelined_request(server, job, pipelined):
    line_count = len(read_log_lines(server))
    connection = start_slow_job(server, job)
    connection.send(PIPELINED[pipelined])
    connection.close()
    (line,) = wait_until(
        lambda: [entry for entry in read_log_lines(server)[line_count:] if entry["path"] in job[0]],
        5,
    )
    assert line["status"] == 499 and "compute_seconds" in line
    assert "Traceback" not in server.log.read_text()


def test_abandoned_pipeline_logs_no_traceback(server, tensors_npz):
    for _ in range(10):
        connection, stream = open_connection(server)
        with connection, stream:
            connection.sendall((build_post(tensors_npz) + HEALTH) * 3)
    assert server.post("/decode", tensors_npz).status_code == 200
    assert "Traceback" not in server.log.read_text()


def test_server_answers_thousands_of_pipelined_requests(server):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(HEALTH * 3000)
        assert {read_response(stream)[0] for _ in range(3000)} == {200}


def test_invalid_pipelined_bytes_keep_earlier_response(server, tensors_npz):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(build_post(tensors_npz) + b"hello\r\n\r\n")
        assert read_response(stream)[0] == 200
        assert stream.read() == b""


@pytest.mark.parametrize("workers", [1, 2])
def test_sigkill_ends_all_processes_and_frees_port(workers):
    with run_server("--workers", str(workers)) as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == workers)
        connection = start_slow_job(server, SLOW_ANCHORS)
        processes = server.list_processes()
        server.process.kill()
        wait_until(lambda: all(map(has_exited, processes)), 3)
        connection.close()
        socket.create_server(("127.0.0.1", server.port)).close()


def test_oversized_backlog_closes_connection_after_response():
    route, body = SLOW_DECODE
    with run_server(job_seconds=4) as server:  # longer than the 1 s read pause
        connection = start_upload(server, route, len(body), body)
        connection.send(PIPELINED["too large"])
        response = connection.getresponse()
        assert b"BOXWRIGHT_JOB_SECONDS" in response.read()
        assert response.headers["Connection"] == "close"
