"""The shape of error responses, whichever layer produces them."""

import json

import pytest

import boxwright
from tests.service.raw_http import build_head, open_connection, read_response

LONG_TEXT = "x" * 70_000


def send_raw_request(server, request):
    connection, stream = open_connection(server)
    with connection, stream:
        connection.sendall(request)
        status, content = read_response(stream)
    return status, json.loads(content)


@pytest.mark.parametrize(
    ("suffix", "headers", "expected_status"),
    [("", {"X": LONG_TEXT}, 431), (f"?{LONG_TEXT}", {}, 431), ("", {"Content-Length": "x"}, 400)],
    ids=["long header", "long URL", "invalid header"],
)
def test_transport_error_uses_format_of_route(server, suffix, headers, expected_status):
    for path, field in [("/v2/models/cornernet/infer", "error"), ("/decode", "detail")]:
        status, content = send_raw_request(server, build_head(f"POST {path}{suffix}", headers))
        assert status == expected_status and content[field]


def test_problem_type_has_one_title_across_statuses(server):
    problems = [
        server.post("/decode").json(),
        server.post("/decode", b"x", {"Content-Encoding": "gzip"}).json(),
        send_raw_request(server, build_head("POST /decode", {"Content-Length": 10 * "9"}))[1],
        send_raw_request(server, build_head("POST /decode", {"X": LONG_TEXT}))[1],
        server.get("/nothing").json(),
    ]
    assert [(problem["status"], problem["type"], problem["title"]) for problem in problems] == [
        (422, "urn:boxwright:InputError", "Invalid input"),
        (400, "urn:boxwright:InputError", "Invalid input"),
        (413, "urn:boxwright:LimitError", "Limit exceeded"),
        (431, "urn:boxwright:LimitError", "Limit exceeded"),
        (404, "about:blank", "Not Found"),
    ]


def test_curl_advice_appears_only_for_curl_mistakes(server, annotations_zip, tmp_path):
    stripped = annotations_zip.replace(b"\n", b"").replace(b"\0", b"")  # as curl -d @FILE sends it
    form_type = {"Content-Type": "application/x-www-form-urlencoded"}
    for request in [("/anchors",), ("/decode",), ("/anchors", stripped, form_type)]:
        assert "--data-binary @" in server.post(*request).json()["detail"]
    (path := tmp_path / "empty.zip").touch()
    for api in (boxwright, boxwright.Client(server.url)):
        with pytest.raises(boxwright.InputError) as caught:
            api.fit_anchors(path)
        assert caught.value.code == "empty_input" and "curl" not in caught.value.detail


def test_worker_error_keeps_option_names_and_suggestions(server, annotations_zip):
    files = {"file": annotations_zip, "model": (None, "yolov55")}  # the worker parses form fields
    problem = server.post("/anchors", files=files).json()
    assert (problem["option_names"], problem["suggestions"]) == (["model"], [{"model": "yolov5"}])
