"""A real server on loopback, for the tests and the benchmarks."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

SERVE_COMMAND = (sys.executable, "-m", "boxwright", "serve")


@dataclass
class Server:
    port: int
    process: subprocess.Popen
    log: Path
    temporary_directory: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def post(self, route, content=None, headers=None, files=None, **options):
        request = {"content": content, "files": files, "headers": headers, "params": options}
        return httpx.post(f"{self.url}{route}", timeout=120, verify=False, **request)

    def get(self, route):
        return httpx.get(f"{self.url}{route}", verify=False)

    def list_processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def measure_processes(self, read):
        """Map each process to `read(process)`, omitting one that exits in the meantime."""
        found = {}
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                found[process] = read(process)
        return found

    def list_workers(self):
        return [process for process in self.list_processes()[1:] if not has_exited(process)]


def has_exited(process):
    """Linux reports a zombie when the main thread exits, but closes files after the last one."""
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    return True


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return outcome


@contextmanager
def run_server(*arguments, command=SERVE_COMMAND, **settings):
    """Yield a running server. `settings` are `BOXWRIGHT_*` variables, in lower case."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        log, temporary = Path(directory, "log"), Path(directory, "tmp")
        temporary.mkdir()
        variables = {f"BOXWRIGHT_{name.upper()}": str(value) for name, value in settings.items()}
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, "--port", str(port), *arguments],
                env=os.environ | variables | {"TMPDIR": str(temporary)},
                stdout=output,
                stderr=output,
            )
        server = Server(port, process, log, temporary)

        def is_responding():
            assert process.poll() is None, log.read_text()
            try:
                return server.get("/health").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(is_responding)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()
