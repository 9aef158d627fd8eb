"""A slow client, or one with oversized headers, must not block other clients."""

import json
import select
import time

import httpx
import numpy as np
import pytest

from boxwright.service.requests.buffers import BufferPool
from tests.helpers import encode_npz
from tests.servers import run_server, wait_until
from tests.service.raw_http import (
    build_head,
    build_post,
    open_connection,
    read_json_response,
    read_response,
    start_upload,
)

KIB, MIB = 1 << 10, 1 << 20
HEALTH = build_head("GET /health", {})


@pytest.fixture(scope="module")
def short_timeout_server():
    with run_server(stall_seconds=1, header_seconds=1) as server:
        yield server


def send_slowly(sockets, piece, pause, max_sends):
    """Send `piece` until a socket has a response, and return whether one has."""
    for _ in range(max_sends):
        if select.select(sockets, [], [], pause)[0]:
            return True
        for peer in sockets:
            peer.sendall(piece)
    return False


@pytest.mark.parametrize(("route", "length"), [("/decode", 512 * MIB), ("/anchors", 2048 * MIB)])
def test_declared_length_reserves_no_budget(server, annotations_zip, tensors_npz, route, length):
    uploads = [start_upload(server, route, length, b"x") for _ in range(2)]
    body = tensors_npz if route == "/decode" else annotations_zip
    assert server.post(route, body).status_code == 200
    for peer in uploads:
        peer.close()


def test_full_queue_evicts_slow_upload(annotations_zip):
    with run_server() as server:
        slow = [start_upload(server, "/anchors", MIB) for _ in range(9)]
        assert server.post("/anchors", annotations_zip).status_code == 503
        assert not send_slowly([peer.sock for peer in slow], b"x", 0.25, 9)
        assert server.post("/anchors", annotations_zip).status_code == 200
        (evicted,) = [peer for peer in slow if select.select([peer.sock], [], [], 0)[0]]
        status, problem = read_json_response(evicted)
        assert status == 503 and "BOXWRIGHT_MIN_BYTES_PER_SECOND" in problem["detail"]
        for peer in slow:
            peer.close()


def test_upload_holds_budget_until_it_stalls():
    with run_server(decode_bytes_in_flight=1000) as server:
        stalled = start_upload(server, "/decode", 1000, bytes(900))
        assert server.post("/decode", bytes(100)).status_code == 415
        assert "BYTES_IN_FLIGHT" in server.post("/decode", bytes(101)).json()["detail"]
        wait_until(lambda: server.post("/decode", bytes(101)).status_code == 415, 5)
        assert read_json_response(stalled)[0] == 503
        assert server.post("/decode", bytes(2000)).status_code == 415  # admitted when alone


def test_initial_burst_earns_no_stall_credit(short_timeout_server):
    upload = start_upload(short_timeout_server, "/decode", 8 * MIB, bytes(4 * MIB))
    assert send_slowly([upload.sock], b"x", 0.1, 50)
    status, problem = read_json_response(upload)
    assert status == 408 and "BOXWRIGHT_MIN_BYTES_PER_SECOND" in problem["detail"]


def test_upload_above_minimum_rate_outlasts_stall_timeout(short_timeout_server):
    upload = start_upload(short_timeout_server, "/decode", 20 * 8 * KIB)
    assert not send_slowly([upload.sock], bytes(8 * KIB), 0.1, 20)
    assert read_json_response(upload)[0] == 415


CHUNKED = build_head("POST /decode", {"Transfer-Encoding": "chunked"})
LONG_HEADS = {
    "one header": build_head("GET /health", {"X": "x" * 64 * KIB}),
    "many headers": build_head("GET /health", {f"X-{n}": "x" * 10 for n in range(5000)}),
    "url": build_head("GET /health?" + "x" * 64 * KIB, {}),
    "endless header": HEALTH[:-2] + b"X: " + b"x" * 16 * MIB,
    "endless trailer": CHUNKED + b"1\r\nx\r\n0\r\nX: " + b"x" * 16 * MIB,
}


@pytest.mark.parametrize("case", LONG_HEADS)
def test_oversized_head_returns_431(server, case):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(LONG_HEADS[case])
        status, content = read_response(stream)
        assert (status, json.loads(content)["code"]) == (431, "headers_too_large")
        assert stream.read() == b""


def test_head_limit_applies_per_request(server, tensors_npz):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(build_post(tensors_npz, X="x" * 60 * KIB) * 5 + LONG_HEADS["url"])
        assert [read_response(stream)[0] for _ in range(5)] == [200] * 5


@pytest.mark.parametrize("earlier_requests", [0, 1])
def test_unfinished_headers_return_408(short_timeout_server, earlier_requests):
    connection, stream = open_connection(short_timeout_server)
    with connection, stream:
        for _ in range(earlier_requests):
            connection.sendall(HEALTH)
            assert read_response(stream)[0] == 200
        connection.sendall(HEALTH[:-2] + b"X: ")
        assert send_slowly([connection], b"x", 0.1, 50)
        status, content = read_response(stream)
        assert status == 408 and b"BOXWRIGHT_HEADER_SECONDS" in content


def test_server_closes_idle_connection(short_timeout_server):
    connection, stream = open_connection(short_timeout_server)
    with connection, stream:
        assert stream.read() == b""


def test_active_connection_outlasts_header_timeout(short_timeout_server):
    connection, stream = open_connection(short_timeout_server)
    with connection, stream:
        for _ in range(10):
            connection.sendall(HEALTH)
            assert read_response(stream)[0] == 200
            time.sleep(0.2)


def request_large_response(server):
    """Request 20 MB, more than the socket buffers hold: 200 detections with a long label."""
    tensors = encode_npz({"hm": np.full((1, 1, 10, 20), 0.9), "wh": np.ones((1, 2, 10, 20))})
    options = {"model": "centernet", "top_k": "200", "labels": "x" * 100_000}
    form = httpx.Request("POST", "/", data=options, files={"file": tensors})
    body = form.read()
    headers = {"Content-Type": form.headers["Content-Type"]}
    connection = start_upload(server, "/decode", len(body), body, **headers)
    return connection, connection.getresponse()


def test_shutdown_aborts_stalled_reader():
    with run_server(stall_seconds=1) as server:
        connection, response = request_large_response(server)
        assert response.length > 20e6
        server.process.terminate()
        server.process.wait(10)
        connection.close()
        assert "Traceback" not in server.log.read_text()


def test_slow_reader_receives_whole_response(short_timeout_server):
    connection, response = request_large_response(short_timeout_server)
    for _ in range(20):
        assert len(response.read(1_000_000)) == 1_000_000
        time.sleep(0.15)
    assert response.read().endswith(b"}")
    connection.close()


def test_buffer_pool_counts_reused_buffers_against_limit():
    buffers = BufferPool()

    def is_reused():
        with buffers.acquire_buffer(200 * MIB) as first:
            memory = first.get_free_space().obj
        with buffers.acquire_buffer(200 * MIB) as second:
            return np.shares_memory(memory, second.get_free_space().obj)

    assert is_reused()
    with buffers.acquire_buffer(200 * MIB):  # an idle client holds the pooled buffer
        assert not is_reused()
    assert is_reused()
