import io
import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import boxwright
from boxwright.limits import Limits
from boxwright.tensors.payloads import read_payloads
from boxwright.tensors.safetensors import write_safetensors
from tests.helpers import assert_same_rows, encode_npy, encode_npz, to_rows
from tests.reference.encoding import encode_noisy_heatmaps

PAYLOADS = {
    "npz": lambda tensors: [("", encode_npz(tensors))],
    "safetensors": lambda tensors: [("", safetensors.numpy.save(tensors, {"by": "test"}))],
    "npy": lambda tensors: [
        (f"{name}.npy", encode_npy(tensor)) for name, tensor in tensors.items()
    ],
}


def load_files(files, **limits):
    return read_payloads([(name, memoryview(data)) for name, data in files], Limits(**limits))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("payload", PAYLOADS)
def test_payloads_preserve_tensors(tensors, payload, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in tensors.items()}
    loaded = load_files(PAYLOADS[payload](tensors))
    assert loaded.keys() == tensors.keys()
    assert all(loaded[n].dtype == dtype and np.array_equal(loaded[n], tensors[n]) for n in tensors)


def test_payloads_accept_any_byte_and_memory_order(tensors):
    expected = to_rows(boxwright.decode(tensors).images[0])
    odd = {name: np.asfortranarray(tensor[0].astype(">f8")) for name, tensor in tensors.items()}
    odd["tag_tl"] = odd["tag_tl"][0]
    as_json = json.dumps({name: tensor.tolist() for name, tensor in odd.items()}).encode("utf-16")
    for data in (encode_npz(odd), as_json, b"".join(write_safetensors(odd))):
        assert_same_rows(to_rows(boxwright.decode(load_files([("", data)])).images[0]), expected)


def test_official_loader_reads_written_safetensors(tensors):
    loaded = safetensors.numpy.load(b"".join(write_safetensors(tensors)))
    assert all(np.array_equal(loaded[name], tensors[name]) for name in tensors)


@pytest.mark.parametrize("payload", PAYLOADS)
def test_payloads_return_views(payload):
    files = PAYLOADS[payload](encode_noisy_heatmaps("cornernet", np.random.default_rng(0)))
    boxwright.decode(load_files(files))
    tracemalloc.start()
    boxwright.decode(load_files(files))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_500_000  # one heatmap is 5 MB


def make_npy_header(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(output := io.BytesIO(), header)
    return output.getvalue() + bytes(16)


def make_safetensors_header(**entry):
    header = json.dumps({"a": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]} | entry})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(16)


INVALID_FILES = {
    "huge npy": make_npy_header((1 << 20, 1 << 20)),
    "negative npy": make_npy_header((-2, -2)),
    "pickle": encode_npy(np.array([{}], object)),
    "huge safetensors": make_safetensors_header(shape=[1 << 30], data_offsets=[0, 1 << 32]),
    "negative offsets": make_safetensors_header(data_offsets=[-16, 0]),
    "float8": make_safetensors_header(dtype="F8_E4M3"),
    "huge header": (1 << 50).to_bytes(8, "little") + b"{}",
    "deep JSON": b'{"a":' + b"[" * 100_000,
    "not tensors": b"hello",
}


@pytest.mark.parametrize("data", INVALID_FILES.values(), ids=INVALID_FILES)
def test_payloads_reject_invalid_headers(data):
    with pytest.raises(boxwright.InputError):
        load_files([("a.npy", data)])


def test_npz_limit_counts_decompressed_bytes(tensors_npz):
    with pytest.raises(boxwright.LimitError, match=r"decompressed.*BOXWRIGHT_MAX_TENSOR_BYTES"):
        load_files([("", tensors_npz)], max_tensor_bytes=2 * len(tensors_npz))


@pytest.mark.parametrize("setting", ["BOXWRIGHT_MAX_BATCH", "BOXWRIGHT_MAX_TOTAL_DETECTIONS"])
def test_decode_enforces_batch_limits(tensors, monkeypatch, setting):
    monkeypatch.setenv(setting, "5")
    with pytest.raises(boxwright.LimitError, match=setting):
        boxwright.decode({name: tensor.repeat(6, 0) for name, tensor in tensors.items()})


@pytest.mark.parametrize("member", [np.array("photo.jpg"), np.array([{"id": 1}], object)])
def test_npz_skips_unused_non_numeric_member(tensors, member):
    result = boxwright.decode(load_files([("", encode_npz(tensors | {"source": member}))]))
    assert len(result.images[0]) == 4 and result.warnings[0].examples == ["source"]
    with pytest.raises(boxwright.InputError, match="'tag_tl' holds strings or objects"):
        boxwright.decode(load_files([("", encode_npz(tensors | {"tag_tl": member}))]))
