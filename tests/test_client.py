import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import boxwright
from boxwright.annotations.containers.local import open_local
from boxwright.client.packing import pack_directory
from boxwright.limits import Limits
from tests.conftest import ROOT
from tests.helpers import make_image
from tests.reference import datasets
from tests.servers import run_server


@pytest.fixture
def client(server):
    with boxwright.Client(server.url) as client:
        yield client


@pytest.fixture
def write_yolo_directory(tmp_path):
    images_with_boxes = datasets.make_random_dataset(0)
    images = {
        f"images/{p.name}.jpg": make_image((p.height, p.width), orientation=6)
        for p in images_with_boxes
    }
    return datasets.write_files(
        datasets.to_yolo(images_with_boxes) | images | {"weights.pt": "x"}, tmp_path
    )


@pytest.mark.parametrize("options", [{}, {"model": "yolov5"}, {"resize": "none", "image_size": 50}])
def test_directory_upload_matches_local_result(client, write_yolo_directory, options):
    remote = client.fit_anchors(write_yolo_directory, **options)
    assert remote.render() == boxwright.fit_anchors(write_yolo_directory, **options).render()
    assert isinstance(remote, boxwright.AnchorResult) and remote.anchors.dtype == np.int64


def test_pack_directory_omits_pixels_and_weights(write_yolo_directory):
    pack_directory(
        open_local(write_yolo_directory, Limits()), file := io.BytesIO(), with_image_sizes=True
    )
    members = zipfile.ZipFile(file).infolist()
    assert {member.filename[-4:] for member in members} == {".txt", ".jpg"}
    assert max(member.file_size for member in members if "images/" in member.filename) < 50


def test_fit_anchors_matches_local_result_for_all_sources(client, annotations_zip, tmp_path):
    images_with_boxes = datasets.make_random_dataset(0, classes=['a, "b"', "c"])
    path = (
        datasets.write_files(
            {"val.json": datasets.to_coco(images_with_boxes)["instances.json"]}, tmp_path
        )
        / "val.json"
    )
    for source, options in [
        (annotations_zip, {"sweep": 2, "compare": [(10.5, 13), (16, 30)], "format": "darknet"}),
        (path, {"split": "val", "classes": ['a, "b"'], "k": 2, "difficult": False}),
        (
            np.array(datasets.compute_stretched_sizes(images_with_boxes)),
            {"input_size": (640, 320), "format": "png"},
        ),
    ]:
        assert (
            client.fit_anchors(source, **options).render()
            == boxwright.fit_anchors(source, **options).render()
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"score_threshold": 1}, {"labels": ["a,b", "c", "d"], "nms": "gaussian"},
     {"format": "coco", "image_ids": [7], "image_size": (480, 320), "resize": "stretch",
      "category_ids": [1, 2, 3]}],
)  # fmt: skip
def test_decode_matches_local_result(client, tensors, options):
    tensors |= {
        "tag_tl": tensors["tag_tl"].tolist(),
        "frame": 7,
        "offset_tl": tensors["offset_tl"].astype(">f2"),
    }
    remote, local = client.decode(tensors, **options), boxwright.decode(tensors, **options)
    assert (remote.render(), remote.warnings) == (local.render(), local.warnings)
    assert remote.images[0].xyxy.shape == local.images[0].xyxy.shape


def test_client_raises_local_errors(client, tensors):
    for call in (
        lambda api: api.fit_anchors(b"Rar!\x1a\x07"),
        lambda api: api.fit_anchors("no/such.zip"),
        lambda api: api.fit_anchors([[1, 2]]),
        lambda api: api.decode(tensors, flip=True),
        lambda api: api.decode(tensors | {"tag_tl": tensors["tag_tl"] * np.nan}),
    ):
        with pytest.raises(boxwright.BoxwrightError) as local:
            call(boxwright)
        with pytest.raises(boxwright.BoxwrightError) as remote:
            call(client)
        assert (type(remote.value), vars(remote.value)) == (type(local.value), vars(local.value))


def test_unreachable_error_omits_password(tensors):
    with run_server() as server:
        client = boxwright.Client(server.url.replace("//", "//me:password@"))
    with pytest.raises(boxwright.ServerError, match="No answer") as caught:
        client.decode(tensors)
    assert "password" not in str(caught.value)


def test_client_imports_only_modules_of_its_job(server):
    script = """
import sys, numpy, boxwright
tensors = dict(numpy.load(sys.argv[2]))
boxwright.decode(tensors)
assert not {"httpx", "boxwright.client"} & sys.modules.keys()
assert len(boxwright.Client(sys.argv[1]).decode(tensors).images[0]) == 4
assert not {"fastapi", "boxwright.anchors", "boxwright.annotations"} & sys.modules.keys()
"""
    arguments = [server.url, ROOT / "examples/tensors.npz"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
