"""A realistic large input, on a server with the Kubernetes manifest's limits."""

import json

import yaml

from boxwright.limits import ENV_PREFIX
from tests.conftest import ROOT
from tests.servers import run_server, wait_until
from tests.service.raw_http import read_log_lines

IMAGES, BOXES = 118_287, 860_000  # as in COCO train2017


def generate_coco_train2017():
    """Yield a file of COCO train2017's size, 457 MB, which consists mostly of polygons."""
    images = [
        {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(IMAGES)
    ]
    yield f'{{"images":{json.dumps(images)},"categories":[{{"id":1,"name":"a"}}],'.encode()
    outline = ",".join(["123.45"] * 64)
    for start in range(0, BOXES, 2000):
        rows = ",".join(
            f'{{"segmentation":[[{outline}]],"image_id":{n % IMAGES},"category_id":1,"id":{n},'
            f'"bbox":[1,2,{5 + n % 601},{5 + n % 463}]}}'
            for n in range(start, start + 2000)
        )
        yield (f",{rows}" if start else f'"annotations":[{rows}').encode()
    yield b"]}"


def test_manifest_limits_admit_coco_train2017():
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    settings = {
        variable["name"].removeprefix(ENV_PREFIX): variable["value"]
        for variable in variables
        if "value" in variable
    }
    with run_server(**settings) as server:
        response = server.post("/anchors", generate_coco_train2017())
        assert response.json()["dataset"]["boxes"] == BOXES
        assert wait_until(lambda: read_log_lines(server)[1:])[-1]["bytes_in"] > 457e6
