"""What runtimes return, quantized tensors and image ids."""

import json
import subprocess
import sys

import numpy as np
import pytest

import boxwright
from boxwright.decoding.options import DecodeOptions
from boxwright.decoding.registry import MODEL_NAMES
from tests.conftest import ROOT
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import encode_heatmaps, encode_noisy_heatmaps, quantize_array


def test_model_option_lists_registered_models():
    assert sorted(DecodeOptions.build_schemas()["model"]["enum"]) == sorted(MODEL_NAMES)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("probabilities", [False, True])
def test_quantized_corners_match_reference(dtype, probabilities):
    tensors = encode_noisy_heatmaps(
        "cornernet", np.random.default_rng(0), classes=2, side=30, objects=8
    )
    integers, scales = {}, {}
    for name, tensor in tensors.items():
        if probabilities and "heatmap" in name:
            tensor = 1 / (1 + np.exp(-tensor))
        integers[name], scales[name], tensors[name] = quantize_array(tensor, dtype)
    expected = reference.decode_cornernet(tensors, 0, probabilities=probabilities)
    assert len(expected) > 5
    text = ",".join(f"{name}={scale}:{zero}" for name, (scale, zero) in scales.items())
    as_lists = {name: tensor.tolist() for name, tensor in integers.items()}
    for given, quantization in ((integers, scales), (integers, text), (as_lists, text)):
        result = boxwright.decode(given, quantization=quantization, max_detections=10_000)
        assert_same_rows(to_rows(result.images[0]), expected)


def test_unnamed_quantization_applies_to_integer_tensors():
    heatmap, size = np.full((5, 5), -128, np.int8), np.full((2, 5, 5), 2.0)
    heatmap[2, 2] = 64
    for quantization in ("0.00390625:-128", (1 / 256, -128)):
        result = boxwright.decode(
            {"hm": heatmap, "wh": size}, model="centernet", quantization=quantization
        )
        assert to_rows(result.images[0]).tolist() == [[1.5, 1.5, 3.5, 3.5, 0.75, 0]]
        assert json.loads(result.render())["options"]["quantization"] == "0.00390625:-128"


@pytest.mark.parametrize(
    ("quantization", "cause"),
    [
        ("0.1", "scale:zero_point"),
        ("-128:0.1", "scale above 0"),
        ("0.1:0,tag_lt=0.2:0", "names 'tag_lt'"),
        ("0.1:0,0.2:0", "twice"),
        ("tag_br=0.1:0", "'tag_tl' holds int8.*names tag_br"),
        ("0.1:0,offset_tl=0.1:0", "'offset_tl' holds fractions"),
    ],
)
def test_decode_rejects_invalid_quantization(quantization, cause):
    tensors = encode_heatmaps("cornernet", [(1.5, 1, 8, 8, 0)], 1, (10, 10))
    tensors |= {name: tensors[name].astype(np.int8) for name in ("tag_tl", "tag_br")}
    with pytest.raises(boxwright.BoxwrightError, match=cause):
        boxwright.decode(tensors, quantization=quantization)


def test_decode_accepts_wrapped_mapping_and_squeezed_maps():
    tensors = encode_heatmaps("centernet", [(2, 2, 6, 9, 0)], 1, (10, 12))
    flat = {name: tensor.squeeze() for name, tensor in tensors.items()}
    last = {name: np.moveaxis(t, 0, 2) if t.ndim == 3 else t for name, t in flat.items()}
    pair = {name: t.repeat(2, 0) for name, t in tensors.items()}
    pair["heatmap_center"] = pair["heatmap_center"][:, 0]
    for given in ([tensors], flat, last, pair):
        assert boxwright.decode(given, model="centernet").images[-1].xyxy.tolist() == [[2, 2, 6, 9]]


def test_decode_accepts_torch_gradients_and_bfloat16(tensors):
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.bfloat16):
        given = {n: torch.tensor(t, dtype=dtype, requires_grad=True) for n, t in tensors.items()}
        plain = {name: tensor.detach().float().numpy() for name, tensor in given.items()}
        assert boxwright.decode([given]).render() == boxwright.decode(plain).render()


def test_decode_imports_only_numpy_and_pydantic():
    code = (
        "import sys, numpy, pydantic; pydantic.create_model('Warmup', x=(int, 0));"
        "before = set(sys.modules); import boxwright;"
        "boxwright.decode(numpy.zeros((84, 8400)), model='yolov8', input_size=640);"
        "maps = {'hm': numpy.zeros((5, 5)), 'wh': numpy.ones((2, 5, 5))};"
        "boxwright.decode(maps, model='centernet');"
        "loaded = {name.partition('.')[0] for name in set(sys.modules) - before};"
        "allowed = {'boxwright', 'numpy', 'pydantic', 'pydantic_core', *sys.stdlib_module_names};"
        "sys.exit(sorted(loaded - allowed) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("given", "expected"),
    [(["000007"], "000007"), ("000007", "000007"), ("7", 7), (["7"], "7"), ([7], 7), ("0", 0)],
)
def test_image_ids_keep_their_spelling(given, expected, tensors, server):
    options = {"format": "coco", "image_size": 100, "resize": "stretch", "image_ids": given}
    options["category_ids"] = "1,2,3"
    with boxwright.Client(server.url) as client:
        for api in (boxwright, client):
            assert api.decode(tensors, **options).to_coco()[0]["image_id"] == expected


class DlpackTensor:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def wrap_ort_value(array):
    return pytest.importorskip("onnxruntime").OrtValue.ortvalue_from_numpy(array)


@pytest.mark.parametrize("wrap_array", [DlpackTensor, wrap_ort_value])
def test_decode_accepts_opaque_tensors(tensors, wrap_array):
    wrapped = {name: wrap_array(tensor) for name, tensor in tensors.items()}
    assert boxwright.decode(wrapped).render() == boxwright.decode(tensors).render()
    export = np.load(ROOT / "examples/yolov8.npz")["output0"].copy()
    options = {"model": "yolov8", "input_size": 320}
    for outputs in (wrap_array(export), [wrap_array(export)]):
        assert len(boxwright.decode(outputs, **options).images[0]) == 4


def test_zero_quantization_means_float_tensor(tensors):
    expected = to_rows(boxwright.decode(tensors).images[0])
    for quantization in ((0.0, 0), dict.fromkeys(tensors, (0.0, 0))):
        result = boxwright.decode(tensors, quantization=quantization)
        assert_same_rows(to_rows(result.images[0]), expected)
    with pytest.raises(boxwright.InputError, match="int8"):
        boxwright.decode(
            tensors | {"tag_tl": tensors["tag_tl"].astype("i1")}, quantization=(0.0, 0)
        )
