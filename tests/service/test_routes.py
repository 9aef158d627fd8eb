import json
import zipfile

import httpx
import jsonschema
import numpy as np
import pytest
import safetensors.numpy

import boxwright
from boxwright.anchors.export.rendering import OUTPUTS
from boxwright.service.app import create_app
from boxwright.service.monitoring import tracebacks
from tests.conftest import ROOT
from tests.helpers import encode_npy, make_voc_xml
from tests.reference import datasets
from tests.reference.encoding import encode_noisy_heatmaps
from tests.servers import wait_until
from tests.service.raw_http import read_log_lines

SPEC = create_app().openapi()
CURL_DEFAULT = {"Content-Type": "application/x-www-form-urlencoded"}


def assert_documented(route, response):
    content = SPEC["paths"][route]["post"]["responses"][str(response.status_code)]["content"]
    schema = content[response.headers["content-type"]]["schema"]
    jsonschema.validate(response.json(), schema | {"components": SPEC["components"]})


def test_committed_openapi_matches_server(server):
    committed = json.loads((ROOT / "openapi/openapi.json").read_text())
    assert server.get("/openapi.json").json() == committed, "run: python -m scripts.generate"


def test_anchors_accepts_form_raw_and_chunked_bodies(server, annotations_zip):
    expected = boxwright.fit_anchors(annotations_zip, sweep=2, split="train").render()
    for body in (
        {"files": {"file": annotations_zip}},
        {"content": annotations_zip, "headers": CURL_DEFAULT},
        {"content": iter([annotations_zip[:99], annotations_zip[99:]])},
    ):
        response = server.post("/anchors", **body, sweep=2, split="train")
        assert response.content == expected
        assert_documented("/anchors", response)


@pytest.mark.parametrize("format", sorted(set(OUTPUTS) - {"json", "config"}))
def test_download_headers_carry_verdict_and_split(server, annotations_zip, format):
    response = server.post("/anchors", annotations_zip, format=format, input_size=3008)
    result = boxwright.fit_anchors(annotations_zip, format=format, input_size=3008)
    assert response.headers["x-boxwright-verdict"] == result.verdict.recommendation
    assert response.headers["x-boxwright-split"] == "train"
    assert "empty_box" in response.headers["x-boxwright-warnings"]
    assert response.headers["content-type"].startswith(OUTPUTS[format][0])
    assert OUTPUTS[format][1] in response.headers["content-disposition"]
    if format != "svg":  # its element ids are random
        assert response.content == result.render()


def test_split_header_escapes_names(server):
    files = {"Annotations/a.xml": make_voc_xml((1, 1, 9, 9)), "ImageSets/Main/\u8a13 x.txt": "a"}
    response = server.post("/anchors", datasets.pack_zip(files), k=1, split="\u8a13 x")
    assert response.headers["x-boxwright-split"] == "%E8%A8%93%20x"


def test_decode_accepts_every_payload(server, tensors, tensors_npz):
    expected = boxwright.decode(tensors, labels="a,b,c").render()
    as_json = json.dumps({name: tensor.tolist() for name, tensor in tensors.items()})
    for body in (
        {"files": {"file": tensors_npz}},
        {"content": tensors_npz, "headers": CURL_DEFAULT},
        {"content": iter([safetensors.numpy.save(tensors)])},
        {
            "files": {name: ("x.npy", encode_npy(tensor)) for name, tensor in tensors.items()}
            | {"size": b""}
        },
        {
            "files": [
                ("file", (f"{name}.npy", encode_npy(tensor))) for name, tensor in tensors.items()
            ]
        },
        {"content": as_json, "headers": {"Content-Type": "application/json"}},
    ):
        response = server.post("/decode", **body, labels=["a", "b", "c"])
        assert response.content == expected
        assert_documented("/decode", response)


def test_spooled_upload_matches_local_result(server):
    """Large enough to be spooled, and to be shared among forked processes."""
    files = datasets.to_voc(datasets.make_random_dataset(0, 4500))
    files |= {f"Annotations/{name}.xml": "<annotation>" for name in "az"}
    body = datasets.pack_zip(files | {"video.mp4": bytes(70 << 20)}, zipfile.ZIP_STORED)
    assert server.post("/anchors", body).content == boxwright.fit_anchors(body).render()
    assert list(server.temporary_directory.iterdir()) == []


def test_reused_buffer_exposes_no_earlier_request(server):
    for seed, classes in enumerate([30, 29, 30]):
        tensors = encode_noisy_heatmaps("cornernet", np.random.default_rng(seed), classes)
        body = safetensors.numpy.save(tensors)
        assert server.post("/decode", body).content == boxwright.decode(tensors).render()
    assert server.post("/decode", body[:-9]).json()["code"] == "damaged_tensor"


def test_openapi_request_examples_decode_expected_box(server):
    def get_example(route):
        return json.dumps(
            SPEC["paths"][route]["post"]["requestBody"]["content"]["application/json"]["example"]
        )

    (image,) = server.post("/decode", get_example("/decode")).json()["images"]
    assert [(row["box"], round(row["score"], 6)) for row in image["detections"]] == [
        ([0.25, 0.5, 2.25, 2.5], 0.85)
    ]
    response = server.post("/v2/models/cornernet/infer", get_example("/v2/models/{model}/infer"))
    assert response.json()["outputs"][0]["data"] == [0.25, 0.5, 2.25, 2.5]
    assert_documented("/v2/models/{model}/infer", response)


FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PROBLEMS = [
    ("/anchors", {"content": b"x", "clusters": 9}, 422, "unknown_option"),
    ("/anchors", {"content": b"x", "k": [3, 4]}, 422, "invalid_option"),
    ("/anchors", {"files": {"k": (None, "x"), "file": b"x"}}, 422, "invalid_option"),
    ("/anchors", {"files": [("file", b"x"), ("file", b"y")]}, 422, "unexpected_part"),
    ("/anchors", {}, 422, "empty_input"),
    ("/anchors", {"content": b"Rar!\x1a\x07\x00"}, 415, "unsupported_archive"),
    ("/anchors", {"content": b"--b\r\n\r\nhalf a file", "headers": FORM}, 400, "bad_request"),
    (
        "/anchors",
        {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}},
        400,
        "bad_request",
    ),
    ("/decode", {"content": b"x", "sigma": "nan"}, 422, "invalid_option"),
    ("/decode", {"content": b'{"top_k": 5}'}, 422, "invalid_tensor"),
    ("/decode", {}, 422, "empty_input"),
    ("/decode", {"content": encode_npy([1.0])}, 422, "unnamed_tensor"),
    ("/decode", {"content": b'{"hm": [[[1]]]}'}, 422, "missing_tensor"),
    ("/decode", {"content": b"x", "headers": {"Content-Encoding": "gzip"}}, 400, "bad_request"),
]


@pytest.mark.parametrize(("route", "request_parts", "status", "code"), PROBLEMS)
def test_invalid_request_returns_documented_problem(server, route, request_parts, status, code):
    response = server.post(route, **request_parts)
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert_documented(route, response)


@pytest.mark.parametrize("route", ["/", "/static/index.html", "/docs"])
def test_pages_require_cache_revalidation(server, route):
    response = server.get(route)
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-cache")


def test_unknown_route_and_method_return_problems(server):
    assert server.get("/nothing").json()["code"] == "not_found"
    assert server.get("/decode").headers["allow"] == "POST"


@pytest.mark.parametrize("in_worker", [False, True])
def test_describe_error_omits_message(in_worker):
    try:
        int("confidential".upper())
    except ValueError as error:
        lines = tracebacks.describe_error(
            tracebacks.WorkerError(*tracebacks.describe_error(error)) if in_worker else error
        )
    assert lines[0] == "ValueError" and "test_routes.py" in lines[1]
    assert "CONFIDENTIAL" not in "".join(lines)


def test_log_line_has_request_id_and_no_content(server):
    files = datasets.to_voc(datasets.make_random_dataset(0, classes=["confidential"]))
    response = server.post(
        "/anchors", datasets.pack_zip(files), {"X-Request-ID": "abc-1"}, classes="secret"
    )
    assert "confidential" in response.text and response.headers["x-request-id"] == "abc-1"
    (line,) = wait_until(
        lambda: [entry for entry in read_log_lines(server) if entry["request_id"] == "abc-1"]
    )
    assert (line["status"], line["code"]) == (422, "no_match") and line["compute_seconds"] > 0
    assert "confidential" not in server.log.read_text() and "secret" not in server.log.read_text()
    assert (
        httpx.get(f"{server.url}/health", headers={"X-Request-ID": 'a"b'}).headers["x-request-id"]
        != 'a"b'
    )
