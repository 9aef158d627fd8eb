"""Options that come as fields of a form: a config, and lists too long for a URL."""

import json
import subprocess
import sys

import numpy as np
import pytest

import boxwright
from boxwright.options import OptionFile
from tests.conftest import ROOT
from tests.helpers import encode_npy
from tests.service.raw_http import read_json_response, start_upload

CFG = b"""[net]
width=416
height=416
[convolutional]
stride=16
filters=21
[yolo]
mask=0,1,2
anchors=10,14, 23,27, 37,58
classes=2
num=3
"""
SENT = OptionFile("mine.cfg", CFG)
LABELS = [f"a class, of which this is number {number}" for number in range(4000)]


@pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
def test_form_accepts_config_before_or_after_file(server, annotations_zip, order):
    parts = [("file", annotations_zip), ("config", ("C:\\models\\mine.cfg", CFG))][::order]
    response = server.post("/anchors", files=parts)
    assert response.json()["options"]["config"] == "mine.cfg"
    assert response.content == boxwright.fit_anchors(annotations_zip, config=SENT).render()


def test_client_sends_config(server, annotations_zip, tmp_path):
    (path := tmp_path / "mine.cfg").write_bytes(CFG)
    result = boxwright.Client(server.url).fit_anchors(annotations_zip, config=path)
    assert result.render() == boxwright.fit_anchors(annotations_zip, config=SENT).render()


@pytest.mark.parametrize(
    ("query", "content_type"),
    [
        ("k=0", "multipart/form-data; boundary=b"),
        ("clusters=9", "multipart/form-data; boundary=b"),
        ("spread=true&method=kmeans", "application/zip"),
    ],
)
def test_server_validates_query_before_body(server, query, content_type):
    upload = start_upload(server, f"/anchors?{query}", 100, **{"Content-Type": content_type})
    assert read_json_response(upload)[0] == 422


def test_form_ignores_empty_fields(server, annotations_zip):
    unset = {"config": ("", b""), "k": (None, b"")}
    response = server.post("/anchors", files={"file": annotations_zip, **unset})
    assert response.content == boxwright.fit_anchors(annotations_zip).render()


def test_query_rejects_config_path(server, annotations_zip, tmp_path):
    (path := tmp_path / "mine.cfg").write_bytes(CFG)
    for body in ({"content": annotations_zip}, {"files": {"file": annotations_zip}}):
        problem = server.post("/anchors", **body, config=str(path)).json()
        assert problem["code"] == "invalid_option" and "-F config=@" in problem["detail"]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([("config", bytes((1 << 20) + 1))], "BOXWRIGHT_MAX_CONFIG_BYTES"),
        ([("classes", (None, bytes(3 << 20))), ("split", (None, bytes(2 << 20)))], "OPTION_BYTES"),
        ([("config", CFG), ("config", CFG)], "given twice"),
        ([("seed", (None, "2"))], "given twice"),
        ([("classes", ("names.txt", "a"))], "came as a file"),
        ([("modle", (None, "yolov5"))], "'modle', and there is no option of that name"),
        ([("file", b"0 .5 .5 .1 .1")], "Zip several files into one"),
    ],
)
def test_form_rejects_invalid_fields(server, annotations_zip, parts, expected):
    response = server.post("/anchors", files=[*parts, ("file", annotations_zip)], seed=1)
    assert expected in response.json()["detail"]


def test_form_and_query_concatenate_list_options(server, annotations_zip):
    files = {"k": (None, "2"), "compare": (None, "50,60"), "file": annotations_zip}
    result = server.post("/anchors", files=files, compare=["10,20", "30,40"]).json()
    assert len(result["anchors"]) == 2
    assert result["baseline"]["anchors"] == [[10, 20], [30, 40], [50, 60]]


def test_client_sends_long_lists(server, annotations_zip):
    tensors = {"hm": [[[0.0]]] * 3999 + [[[0.9]]], "wh": [[[1.0]], [[1.0]]]}
    options = {
        "model": "centernet",
        "layout": "nchw",
        "labels": LABELS,
        "category_ids": list(range(10**15, 10**15 + 4000)),
        "image_ids": [7],
        "image_size": 100,
        "resize": "stretch",
        "score_threshold": 0.5,
    }
    with boxwright.Client(server.url) as client:
        for format in ("json", "coco"):
            expected = boxwright.decode(tensors, **options, format=format).render()
            assert client.decode(tensors, **options, format=format).render() == expected
        with pytest.raises(boxwright.OptionError) as locally:
            boxwright.fit_anchors(annotations_zip, classes=LABELS)
        with pytest.raises(boxwright.OptionError) as remotely:
            client.fit_anchors(annotations_zip, classes=LABELS)
    assert remotely.value.args == locally.value.args


def test_command_sends_long_lists(server):
    labels = ",".join(letter * 30_000 for letter in "abc")
    command = [sys.executable, "-m", "boxwright", "decode", ROOT / "examples/tensors.npz"]
    output = subprocess.check_output([*command, "--labels", labels, "--server", server.url])
    assert len(json.loads(output)["images"][0]["detections"][0]["label"]) == 30_000


def test_content_disposition_omits_uploaded_filename(server, annotations_zip):
    files = {"file": annotations_zip, "config": ("a;b.cfg", CFG)}
    response = server.post("/anchors", files=files, format="config")
    assert b"[net]" in response.content and b"classes=3" in response.content
    assert response.headers["content-disposition"].endswith('.cfg"')
    assert "a;b" not in response.headers["content-disposition"]


def test_decode_uses_uploaded_config(server):
    head = np.full((1, 21, 26, 26), -9, np.float32)
    head[0, 7:13, 1, 1] = 0, 0, 0, 0, 9, 9  # the second anchor, as it is, in one cell
    by_form = server.post("/decode", files={"head": encode_npy(head), "config": ("a.cfg", CFG)})
    assert by_form.json()["images"][0]["detections"][0]["box"] == [12.5, 10.5, 35.5, 37.5]
    by_client = boxwright.Client(server.url).decode({"head": head}, config=OptionFile("a.cfg", CFG))
    assert by_client.render() == by_form.content


def test_npy_part_named_like_option_is_tensor(server, tensors):
    renamed = {"labels" if name == "heatmap_tl" else name: tensors[name] for name in tensors}
    parts = [(name, encode_npy(tensor)) for name, tensor in renamed.items()]
    parts.append(("labels", (None, "a,b,c")))
    response = server.post("/decode", files=parts, bind="heatmap_tl=labels")
    expected = boxwright.decode(renamed, bind="heatmap_tl=labels", labels="a,b,c")
    assert len(expected.images[0]) == 4 and response.content == expected.render()
