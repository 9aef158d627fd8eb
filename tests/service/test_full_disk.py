"""An unusable temporary directory. RLIMIT_FSIZE simulates a full disk."""

import os
import resource
import shutil
import subprocess
import zipfile

import pytest

from tests.reference.datasets import pack_zip
from tests.servers import SERVE_COMMAND, run_server, wait_until
from tests.service.raw_http import read_json_response, start_upload

MIB = 1 << 20


@pytest.fixture(scope="module")
def disk_limited_server():
    with run_server() as server:
        assert server.post("/anchors").status_code == 422  # the worker has started
        yield server


def limit_file_size(process, byte_count):
    process.rlimit(resource.RLIMIT_FSIZE, (byte_count, resource.RLIM_INFINITY))


def assert_disk_error(status, problem):
    assert (status, problem["code"]) == (503, "overloaded")
    assert "disk" in problem["detail"] and "TMPDIR" in problem["detail"]


@pytest.mark.parametrize("packet", [500, MIB])
def test_full_disk_rejects_spooled_upload(disk_limited_server, annotations_zip, packet):
    limit_file_size(server_process := disk_limited_server.list_processes()[0], 17 * MIB)
    upload = start_upload(disk_limited_server, "/anchors", 17 * MIB + 4 * packet, bytes(17 * MIB))
    for _ in range(4):
        disk_limited_server.get("/health")  # so that the packets arrive separately
        upload.send(bytes(packet))
    assert_disk_error(*read_json_response(upload))
    assert disk_limited_server.post("/anchors", annotations_zip).status_code == 200
    limit_file_size(server_process, resource.RLIM_INFINITY)


def test_full_disk_rejects_worker_copy(disk_limited_server, annotations_zip):
    (worker,) = disk_limited_server.list_workers()
    limit_file_size(worker, 17 * MIB)
    response = disk_limited_server.post(
        "/anchors", pack_zip({"a.mp4": bytes(70 * MIB)}, zipfile.ZIP_STORED)
    )
    assert_disk_error(response.status_code, response.json())
    assert disk_limited_server.post("/anchors", annotations_zip).status_code == 200


def test_shared_metrics_use_no_disk(tensors_npz):
    with run_server("--workers", "2") as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2)
        assert server.post("/decode", tensors_npz).status_code == 200
        assert list(server.temporary_directory.iterdir()) == []
        shutil.rmtree(server.temporary_directory)
        assert server.post("/decode", tensors_npz).status_code == 200
        wait_until(lambda: '{route="/decode",status="200"} 2.0' in server.get("/metrics").text, 5)


def test_missing_tmpdir_rejects_spooled_upload(annotations_zip):
    with run_server() as server:
        server.temporary_directory.rmdir()
        response = server.post("/anchors", bytes(17 * MIB))
        assert_disk_error(response.status_code, response.json())
        assert server.post("/anchors", annotations_zip).status_code == 200


@pytest.mark.parametrize("name", ["missing", "/proc"])  # not even root can write to /proc
def test_unwritable_tmpdir_prevents_startup(tmp_path, name):
    environment = os.environ | {"TMPDIR": str(tmp_path / name)}
    command = [*SERVE_COMMAND, "--port", "0", "--workers", "2"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 2 and "TMPDIR=" in line and "writable directory" in line
