"""Request bodies with a Content-Encoding."""

import gzip
import zipfile
import zlib
from compression import zstd

import httpx
import numpy as np
import pytest

import boxwright
from tests.reference import datasets

ENCODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("route", ["/anchors", "/decode"])
def test_compressed_body_matches_plain_body(server, annotations_zip, tensors_npz, route, encoding):
    body = annotations_zip if route == "/anchors" else tensors_npz
    expected = server.post(route, body).raise_for_status().content
    form = httpx.Request("POST", "/", files={"file": body})
    compress, headers = ENCODINGS[encoding], {"Content-Encoding": encoding.upper()}
    members = compress(body[:500]) + compress(b"") + compress(body[500:])
    for content, content_type in [
        (compress(body), "application/octet-stream"),
        (iter([members[:7], members[7:]]), "application/octet-stream"),
        (compress(form.read()), form.headers["Content-Type"]),
    ]:
        response = server.post(route, content, headers | {"Content-Type": content_type})
        assert response.content == expected


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_large_compressed_body_matches_local_result(server, encoding):
    """The noise makes the body large enough for direct reads; the zeros fill whole blocks."""
    noise = np.random.default_rng(0).bytes(2 << 20)
    files = {"a.mp4": noise + bytes(20 << 20)} | datasets.to_voc(datasets.make_random_dataset(0))
    body = datasets.pack_zip(files, zipfile.ZIP_STORED)
    response = server.post("/anchors", ENCODINGS[encoding](body, 1), {"Content-Encoding": encoding})
    assert response.content == boxwright.fit_anchors(body).render()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_corrupt_compressed_body_returns_400(server, annotations_zip, encoding):
    body = ENCODINGS[encoding](annotations_zip)
    for content in (body[:-1], body + b"trailing bytes", annotations_zip):
        response = server.post("/anchors", content, {"Content-Encoding": encoding})
        assert (response.status_code, response.json()["code"]) == (400, "bad_request")
        assert f"Content-Encoding, {encoding}" in response.json()["detail"]


def test_unknown_encoding_returns_415(server, annotations_zip):
    response = server.post("/anchors", annotations_zip, {"Content-Encoding": "br"})
    assert response.status_code == 415 and "'br'; expected gzip" in response.json()["detail"]
