"""Timing, memory, a cheap HTTP client, and tables."""

import gc
import http.client
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

MB = 1e6
COLUMNS = ("Case", "Boxwright", "Beside", "Its time", "Ratio", "Target")
RIVAL_SERVICE = (sys.executable, "-m", "benchmarks.rival_service")
_COMMAND_WITH_PEAK = (
    "import sys; from boxwright.cli import launch_process; status = launch_process();"
    "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(status)"
)


def time_call(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_interleaved(*works, rounds=5, seconds=0.15):
    """Return each callable's median seconds. Interleaving spreads machine noise over all."""
    gc.freeze()  # or a baseline that makes many objects would pay for all of torch's too
    samples = [[] for _ in works]
    for _ in range(rounds):
        for work, times in zip(works, samples, strict=True):
            block = [time_call(work)]
            while sum(block) < seconds:
                block.append(time_call(work))
            times.append(statistics.median(block))
    return [statistics.median(times) for times in samples]


class Connection:
    """A keep-alive HTTP client with negligible overhead beside the server's time."""

    def __init__(self, server):
        self._http = http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)

    def request(self, route, body, headers=None):
        self._http.request("POST", route, body, headers or {})
        response = self._http.getresponse()
        return response.status, response.read()

    def post(self, route, body, headers=None):
        try:
            status, content = self.request(route, body, headers)
        except ConnectionError:  # the server closed the idle connection
            self._http.close()
            status, content = self.request(route, body, headers)
        assert status == 200, content
        return content


def run_command(*words):
    """Run `boxwright`, and return its peak memory in bytes."""
    arguments = [sys.executable, "-c", _COMMAND_WITH_PEAK, *map(str, words)]
    return _parse_peak_memory(
        subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    )


def _parse_peak_memory(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def read_peak_memory(processes):
    return sum(
        _parse_peak_memory(Path(f"/proc/{item.pid}/status").read_text()) for item in processes
    )


def reset_peak_memory(processes):
    for item in processes:
        Path(f"/proc/{item.pid}/clear_refs").write_text("5")


def format_milliseconds(seconds):
    value = seconds * 1000
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f} ms"


def print_table_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def report_speedup(case, ours, rival, theirs, target, **timing_options):
    our_time, their_time = time_interleaved(ours, theirs, **timing_options)
    ratio = their_time / our_time
    goal = f"{target}x{' MISSED' * (ratio < target)}" if target else ""
    print_row(
        case,
        format_milliseconds(our_time),
        rival,
        format_milliseconds(their_time),
        f"{ratio:.1f}x as fast",
        goal,
    )


def report_time_ratio(case, ours, baseline, theirs, target, **timing_options):
    our_time, their_time = time_interleaved(ours, theirs, **timing_options)
    ratio = our_time / their_time
    goal = f"{target}x{' MISSED' * (ratio > target)}" if target else ""
    print_row(
        case,
        format_milliseconds(our_time),
        baseline,
        format_milliseconds(their_time),
        f"{ratio:.2f}x the time",
        goal,
    )
