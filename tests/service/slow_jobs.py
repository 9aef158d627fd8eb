"""Jobs that take many seconds."""

import numpy as np
import psutil

from tests.helpers import encode_npy, encode_npz
from tests.reference.encoding import encode_noisy_heatmaps
from tests.servers import wait_until
from tests.service.raw_http import start_upload

SLOW_ANCHORS = (
    "/anchors?sweep=64",
    encode_npy(np.random.default_rng(0).uniform(1, 400, (100_000, 2))),
)
SLOW_DECODE = (
    "/decode?top_k=1000&ae_threshold=99&nms=gaussian&sigma=1e6&max_detections=1000000",
    encode_npz(encode_noisy_heatmaps("cornernet", np.random.default_rng(0), classes=1)),
)


def start_slow_job(server, job):
    """Return the connection after the job has used 0.6 s of CPU time."""

    def get_cpu_seconds():
        return sum(
            times.user for times in server.measure_processes(psutil.Process.cpu_times).values()
        )

    before = get_cpu_seconds()
    connection = start_upload(server, job[0], len(job[1]), job[1])
    wait_until(lambda: get_cpu_seconds() > before + 0.6)
    return connection
