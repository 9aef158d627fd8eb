"""A server on loopback under load, during a concurrent fit, and under input past its limits."""

import gzip
import io
import resource
import struct
import tarfile
import threading
import time
import zipfile
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import boxwright
from benchmarks.inputs import build_decode_request
from benchmarks.measuring import (
    COLUMNS,
    MB,
    RIVAL_SERVICE,
    Connection,
    format_milliseconds,
    print_row,
    print_table_header,
    read_peak_memory,
    report_time_ratio,
    reset_peak_memory,
    time_call,
)
from tests.conftest import ROOT
from tests.reference import datasets
from tests.servers import run_server

MIB, GIB = 1 << 20, 1 << 30


def run_in_parallel(clients, work):
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(work, range(clients)))


def measure_request_rate(server, request, clients, seconds=1.5):
    """The rate, and the rate per second of the server's processor time."""

    def run_client(_):
        connection, count = Connection(server), 0
        while time.perf_counter() < deadline:
            connection.post(*request)
            count += 1
        return count

    def get_cpu_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in server.list_processes()[:2])

    Connection(server).post(*request)
    before, started = get_cpu_seconds(), time.perf_counter()
    deadline = started + seconds
    count = sum(run_in_parallel(clients, run_client))
    return count / (time.perf_counter() - started), count / (get_cpu_seconds() - before)


def report_throughput(inputs):
    columns = ("1 client", "4 clients", "Per core-second", "Memory for one")
    print_table_header(
        "Requests per second, and as a multiple of the hand-made service's", "Request", *columns
    )

    def measure_rates(server, request):
        alone, per_core = measure_request_rate(server, request, 1)
        return np.array([alone, measure_request_rate(server, request, 4)[0], per_core])

    def format_rates(ours):
        return [
            f"{rate:.0f} ({ratio:.1f}x)" for rate, ratio in zip(ours, ours / theirs, strict=True)
        ]

    form = build_decode_request("npz form", inputs.coco_sized)
    with run_server(command=RIVAL_SERVICE) as rival:
        theirs = measure_rates(rival, form)
        print_row("hand-made service, npz form", *(f"{rate:.0f}" for rate in theirs), "")
        print_row(
            "only draining the body", *format_rates(measure_rates(rival, ("/drain", *form[1:]))), ""
        )
    requests = {
        "/decode, npz form": form,
        "/decode, safetensors": build_decode_request("safetensors", inputs.coco_sized),
        "/anchors, VOC 2007": ("/anchors", inputs.get_voc_zip("voc2007").read_bytes()),
        "/anchors, WIDER FACE": ("/anchors", inputs.get_voc_zip("voc_widerface").read_bytes()),
    }
    for case, request in requests.items():
        with run_server() as server:
            time.sleep(1)
            reset_peak_memory(processes := server.list_processes())
            idle = read_peak_memory(processes)
            Connection(server).post(*request)
            memory = f"{(read_peak_memory(processes) - idle) / MB:.0f} MB"
            ours = measure_rates(server, request)
        cells = format_rates(ours) if "decode" in case else (f"{rate:.1f}" for rate in ours)
        print_row(case, *cells, memory)
    print(f"\nThe idle server and its worker take {idle / MB:.0f} MB.")


def report_fixed_cost(inputs):
    """Compare small requests with the same job in process, plus an empty FastAPI request."""
    print_table_header("Small requests", *COLUMNS)
    tensors = dict(np.load(ROOT / "examples/tensors.npz"))
    request = build_decode_request("safetensors", tensors)
    annotations = (ROOT / "examples/annotations.zip").read_bytes()
    with run_server() as server, run_server(command=RIVAL_SERVICE) as rival:
        post, client = Connection(server).post, boxwright.Client(server.url)
        post_to_rival = Connection(rival).post

        def decode_locally():
            return boxwright.decode(tensors).render(), post_to_rival("/drain", request[1])

        def fit_locally():
            return boxwright.fit_anchors(annotations).render(), post_to_rival("/drain", annotations)

        for case, send_request, run_locally, target in [
            ("/decode", partial(post, *request), decode_locally, 1.5),
            ("Client.decode", partial(client.decode, tensors), decode_locally, 2.5),
            ("/anchors", partial(post, "/anchors", annotations), fit_locally, 1.2),
            ("Client.fit_anchors", partial(client.fit_anchors, annotations), fit_locally, 1.3),
        ]:
            send_request()
            report_time_ratio(case, send_request, "local call and drain", run_locally, target)


def report_isolation(inputs):
    body, stop = inputs.get_voc_zip("voc_widerface").read_bytes(), threading.Event()
    with run_server() as server:
        decode = partial(
            Connection(server).post, *build_decode_request("safetensors", inputs.coco_sized)
        )
        fit = partial(Connection(server).post, "/anchors", body)

        def fit_repeatedly():
            while not stop.is_set():
                fit()

        def measure_percentile():
            return np.percentile([time_call(decode) for _ in range(500)], 95)

        fit(), decode()
        idle = measure_percentile()
        (fitting_thread := threading.Thread(target=fit_repeatedly)).start()
        busy = measure_percentile()
        stop.set(), fitting_thread.join()
    print(
        f"\n/decode's 95th percentile is {format_milliseconds(idle)} idle and "
        f"{format_milliseconds(busy)} while WIDER FACE is fitted: {busy / idle:.1f}x (target: 3x)."
    )


def read_resident_memory(server):
    return sum(server.measure_processes(lambda process: process.memory_full_info().pss).values())


def run_soak_test(inputs, seconds=15):
    path = inputs.get_voc_zip("voc2007")
    jobs = [
        (("/anchors", path.read_bytes()), boxwright.fit_anchors(path).render()),
        (
            build_decode_request("npz form", inputs.coco_sized),
            boxwright.decode(inputs.coco_sized).render(),
        ),
    ]

    def run_client(number):
        (request, expected), connection, outcomes = jobs[number % 4 > 0], Connection(server), []
        while time.perf_counter() < deadline:
            status, content = connection.request(*request)
            outcomes.append(
                f"{request[0].split('?')[0]} {'right' if content == expected else status}"
            )
        return outcomes

    with run_server() as server, ThreadPoolExecutor(1) as pool:
        deadline, memory = time.perf_counter() + seconds, []
        clients = pool.submit(run_in_parallel, 64, run_client)
        while not clients.done():
            memory.append(read_resident_memory(server) / MB)
            time.sleep(0.25)
        outcomes = Counter(outcome for outcomes in clients.result() for outcome in outcomes)
        left = len(list(server.temporary_directory.iterdir()))
    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
    print(f"\n64 clients for {seconds} s: {dict(sorted(outcomes.items()))}. Peak memory in each "
          f"quarter: {quarters} MB. Temporary files left: {left}.")  # fmt: skip


def build_zip_of_zeros(name, mebibytes, members=1):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(members):
            with archive.open(f"{number}{name}", "w", force_zip64=True) as member:
                for _ in range(mebibytes):
                    member.write(bytes(MIB))
    return output.getvalue()


def build_oversized_requests():
    zeros = gzip.compress(bytes(64 * MIB))
    member = tarfile.TarInfo("a.xml")
    member.size = 5 * GIB
    deflater = zlib.compressobj(1)
    inflating = b"".join(deflater.compress(bytes(MIB)) for _ in range(600)) + deflater.flush()
    entry = b"PK\x01\x02" + bytes(42)
    end = struct.pack("<4s8xII2x", b"PK\x05\x06", len(entry) * 1_100_000, 4)
    batch = {name: np.zeros((5000, 2, 3, 3), np.float32) for name in ("hm", "wh")}
    return {
        "zip of 4.4 GiB of XML": ("/anchors", build_zip_of_zeros(".xml", 900, members=5)),
        "zip of 1,100,000 entries": ("/anchors", b"PK\x03\x04" + entry * 1_100_000 + end),
        "tar.gz of 5 GiB": ("/anchors", gzip.compress(member.tobuf()) + zeros * 80),
        "npz of 600 MiB": ("/decode", build_zip_of_zeros(".npy", 600)),
        "deflated V2 body of 600 MiB": (
            "/v2/models/cornernet/infer",
            inflating,
            {"Content-Encoding": "deflate"},
        ),
        "chunked body of 520 MiB": ("/decode", iter([bytes(MIB)] * 520)),
        "JSON of 70 MiB": ("/decode", b'{"a": [' + b"0," * 35 * MIB + b"0]}"),
        "batch of 5,000": build_decode_request("safetensors", batch, "centernet"),
    }


def report_limits(inputs):
    print_table_header(
        "Past the limits, with each process capped at 2 GiB", "Input", "Status", "Time"
    )
    with run_server() as server:
        for process in server.list_processes():
            process.rlimit(resource.RLIMIT_DATA, (2 * GIB, 2 * GIB))
        for case, request in build_oversized_requests().items():
            started = time.perf_counter()
            status, content = Connection(server).request(*request)
            assert b"BOXWRIGHT_MAX" in content, content
            print_row(case, status, format_milliseconds(time.perf_counter() - started))
    print()
    files = datasets.to_voc(datasets.make_random_dataset(3, 100_000))
    for count in (10_000, 100_000):
        with run_server() as server:
            connection = Connection(server)
            connection.post("/anchors", datasets.pack_zip(dict(list(files.items())[:20])))
            body, idle = (
                datasets.pack_zip(dict(list(files.items())[:count])),
                read_peak_memory(server.list_processes()),
            )
            seconds = time_call(partial(connection.post, "/anchors", body))
            memory = (read_peak_memory(server.list_processes()) - idle) / MB
        print(
            f"{count:,} VOC files: {format_milliseconds(seconds)}, and {memory:.0f} MB above idle."
        )


def run_suite(inputs):
    for suite in (
        report_fixed_cost,
        report_throughput,
        report_isolation,
        run_soak_test,
        report_limits,
    ):
        suite(inputs)
