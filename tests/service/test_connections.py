"""What the server changes in uvicorn's protocol: large bodies, and offers to upgrade."""

import itertools
import json
import time

import httpx
import numpy as np
import pytest
import safetensors.numpy

import boxwright
from tests.helpers import encode_npy
from tests.reference.encoding import encode_noisy_heatmaps
from tests.servers import run_server, wait_until
from tests.service.raw_http import (
    build_head,
    build_post,
    open_connection,
    read_json_response,
    read_log_lines,
    read_response,
    start_upload,
)

TENSORS = encode_noisy_heatmaps("cornernet", np.random.default_rng(0), classes=10)
RAW = safetensors.numpy.save(TENSORS)
FORM = httpx.Request(
    "POST", "/", files={name: encode_npy(tensor) for name, tensor in TENSORS.items()}
)
EXPECTED = json.loads(boxwright.decode(TENSORS).render())
UPGRADE = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


@pytest.mark.parametrize("seed", range(6))
def test_pipelined_requests_survive_arbitrary_packet_boundaries(server, seed):
    rng = np.random.default_rng(seed)
    chunked = build_head("POST /decode", {"Transfer-Encoding": "chunked", **UPGRADE})
    requests = [
        build_post(RAW),
        build_post(FORM.read(), **{"Content-Type": FORM.headers["Content-Type"]}),
        build_post(RAW, **UPGRADE),
        chunked + b"%x\r\n%b\r\n0\r\n\r\n" % (len(RAW), RAW),
    ]
    ordered = [requests[index] for index in rng.permutation(4)]
    near_ends = np.cumsum(list(map(len, ordered)))[:-1] + rng.integers(-2, 3, 3)
    data = b"".join(ordered) + build_head("GET /health", UPGRADE)
    boundaries = sorted([0, len(data), *near_ends, *rng.integers(len(data), size=8)])
    connection, stream = open_connection(server)
    with connection, stream:
        for start, end in itertools.pairwise(boundaries):
            connection.sendall(data[start:end])
            time.sleep(0.002)
        for _ in ordered:
            assert json.loads(read_response(stream)[1]) == EXPECTED
        assert read_response(stream)[0] == 200


def test_upgrade_offer_keeps_small_body(server, annotations_zip):
    response = server.post("/anchors", annotations_zip, UPGRADE)
    assert response.json()["dataset"]["images"] == 100


def test_server_sends_100_continue_before_large_body(server):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(build_post(RAW, Expect="100-continue")[: -len(RAW)])
        assert read_response(stream)[0] == 100
        connection.sendall(RAW)
        assert json.loads(read_response(stream)[1]) == EXPECTED


@pytest.mark.parametrize("request_bytes", [build_head("CONNECT localhost:1", {}), b"hello\r\n\r\n"])
def test_server_rejects_connect_and_invalid_http(server, request_bytes):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(request_bytes)
        assert read_response(stream)[0] == 400
        assert stream.read() == b""


def test_interrupted_large_uploads_leak_no_descriptors():
    with run_server(stall_seconds=0.5) as server:
        assert server.post("/decode", RAW).json() == EXPECTED
        process = server.list_processes()[0]
        descriptors = process.num_fds()
        start_upload(server, "/decode", len(RAW), RAW[:-1]).close()
        wait_until(lambda: read_log_lines(server)[-1]["status"] == 499)
        stalled = start_upload(server, "/decode", len(RAW), RAW[:-1])
        status, problem = read_json_response(stalled)
        assert status == 408 and f"after {len(RAW) - 1:,} bytes" in problem["detail"]
        wait_until(lambda: process.num_fds() <= descriptors, 5)
        assert server.post("/decode", RAW).json() == EXPECTED
