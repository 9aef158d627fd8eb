"""Trained networks' outputs, against their own code's post-processing."""

import json

import numpy as np
import pytest

import boxwright
from boxwright.cli import main
from tests.decoding.test_dense_models import assert_other_models_refuse, assert_suggestions_advance
from tests.helpers import assert_same_rows, to_rows

CASES = [
    "yolo_fastest_heads", "yolov5n_heads", "yolov5n_export", "yolov8n_tflite", "yolov8n_int8",
    "centerface_photo", "centerface_crowd", "openseeface", "centernet_keep_res", "centernet_flip",
]  # fmt: skip


@pytest.fixture
def load_case(real_data):
    cases = json.loads((real_data / "networks/cases.json").read_text())
    return lambda name: (dict(np.load(real_data / f"networks/{name}.npz")), cases[name])


@pytest.mark.parametrize("name", CASES)
def test_networks_match_owners_in_python_and_over_http(name, load_case, real_data, server):
    tensors, case = load_case(name)
    local = boxwright.decode(tensors, **case["options"])
    (image,) = local.images
    assert_same_rows(to_rows(image), case["detections"], case["tolerance"], scores=1e-5)
    assert not image.truncated
    assert {notice.code for notice in local.warnings} <= {"unused_tensor"}
    if "landmarks" in case:
        np.testing.assert_allclose(image.landmarks, case["landmarks"][0], atol=case["tolerance"])

    file = (real_data / f"networks/{name}.npz").read_bytes()
    assert server.post("/decode", files={"file": file}, **case["options"]).content == local.render()
    with boxwright.Client(server.url) as client:
        assert client.decode(tensors, **case["options"]).render() == local.render()


def test_decode_rejects_swapped_and_negative_heads(load_case):
    tensors, case = load_case("centernet_keep_res")
    with pytest.raises(boxwright.InputError, match="swapped"):
        boxwright.decode(tensors | {"wh": tensors["reg"], "reg": tensors["wh"]}, **case["options"])
    with pytest.raises(boxwright.InputError, match="negative size"):
        boxwright.decode(tensors | {"wh": -tensors["wh"]}, **case["options"])


@pytest.mark.parametrize("name", ["centerface_photo", "centerface_crowd"])
def test_centernet_warns_of_centerface_offsets(load_case, name):
    tensors, _ = load_case(name)
    renamed = {"hm": tensors["537"], "wh": tensors["538"], "reg": tensors["539"]}
    result = boxwright.decode(renamed, model="centernet")
    assert [notice.code for notice in result.warnings] == ["centered_offsets"]


def list_detector_cases(real_data):
    cases = json.loads((real_data / "detectors/cases.json").read_text())
    for name, case in cases.items():
        path = real_data / f"detectors/{name}.npz"
        yield name, path, dict(np.load(path)), case


def assert_matches_case(result, case):
    (image,), size = result.images, (result.options.image_size or [result.options.input_size])[0]
    tolerances = case["tolerance"], case.get("score_tolerance", 1e-4)
    assert_same_rows(to_rows(image), case["detections"], *tolerances)
    if "landmarks" in case:
        expected = np.clip(case["landmarks"][0], 0, size)
        np.testing.assert_allclose(image.landmarks.clip(0, size), expected, atol=case["tolerance"])
    if "visibility" in case:
        np.testing.assert_allclose(image.visibility, case["visibility"][0], atol=1e-3)


def test_detectors_match_owners_through_every_interface(real_data, server, tmp_path):
    for name, path, tensors, case in list_detector_cases(real_data):
        if case.get("foreign") or name == "yolov5_gridless_rows":
            continue
        options, output_path = case["options"], tmp_path / f"{name}.json"
        local = boxwright.decode(tensors, **options)
        assert_matches_case(local, case)
        assert server.post("/decode", path.read_bytes(), **options).content == local.render()
        with boxwright.Client(server.url) as client:
            assert client.decode(tensors, **options).render() == local.render()
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        main(["decode", str(path), *flags, "-o", str(output_path)])
        assert output_path.read_bytes().strip() == local.render()


def test_other_models_refuse_detectors_or_give_their_boxes(real_data):
    for name, _, tensors, case in list_detector_cases(real_data):

        def is_expected(model, result, name=name, case=case):
            if name in ("yolov5_flat_heads", "yolov5_anchor_first"):
                return model in ("yolov3", "yolov4", "yolov7")
            assert_matches_case(result, case)
            return True

        with np.errstate(all="ignore"):
            assert_other_models_refuse(tensors, case["options"], is_expected)


def test_suggestions_lead_to_model_of_detectors(real_data):
    for name, _, tensors, case in list_detector_cases(real_data):
        options = case["options"]
        known = {key: options[key] for key in ("input_size", "quantization") if key in options}
        known = known if "input_size" in known else known | {"input_size": 800}
        models = {found["model"] for found in assert_suggestions_advance(tensors, known)}
        if case.get("foreign") or name == "yolov5_gridless_rows":
            assert not models, name
        else:
            assert options["model"] in models, name
