"""The real Triton client against a real server."""

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import boxwright
from tests.reference.encoding import TENSORS, encode_heatmaps


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def build_inputs(tensors, binary=True):
    return [
        triton.InferInput(name, tensor.shape, np_to_triton_dtype(tensor.dtype)).set_data_from_numpy(
            tensor, binary
        )
        for name, tensor in tensors.items()
    ]


def test_server_reports_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    for model, names in TENSORS.items():
        assert client.is_model_ready(model, "1")
        required = set(names) - ({"offset_center"} if model == "centernet" else set())
        assert {entry["name"] for entry in client.get_model_metadata(model)["inputs"]} == required
    landmarks = {"name": "landmarks", "datatype": "FP32", "shape": [-1, 5, 2]}
    assert client.get_model_metadata("centerface")["outputs"][-1] == landmarks
    assert client.get_model_metadata("yolov8")["inputs"] == []
    assert not client.is_model_ready("yolo") and not client.is_model_ready("cornernet", "2")


@pytest.mark.parametrize(
    ("dtype", "binary", "compression"),
    [
        ("f4", True, None),
        ("f4", False, None),
        ("f2", True, None),
        ("f8", True, "gzip"),
        ("f4", False, "deflate"),
    ],
)
@pytest.mark.parametrize("model", TENSORS)
def test_inference_returns_detections(client, model, dtype, binary, compression):
    single = encode_heatmaps(
        model, [(1.5, 2, 9, 11.25, 1), (4, 4, 15, 9, 0)], 2, (16, 12), background=-20
    )
    tensors = {name: tensor.repeat(2, 0).astype(dtype) for name, tensor in single.items()}
    options = {"image_size": "160x60", "resize": "stretch", "score_threshold": 0.9}
    result = client.infer(
        model,
        build_inputs(tensors, binary),
        parameters=options,
        request_id="r1",
        priority=1,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.as_numpy("boxes").tolist() == [[15, 10, 90, 56.25], [40, 20, 150, 45]] * 2
    assert result.as_numpy("class_ids").tolist() == [1, 0, 1, 0]
    assert result.as_numpy("image_index").tolist() == [0, 0, 1, 1]
    expected = boxwright.decode(tensors, model=model, **options).images[0].confidence
    np.testing.assert_allclose(result.as_numpy("scores")[:2], expected, rtol=1e-6)
    assert result.get_response()["id"] == "r1"


def test_inference_rejects_list_parameter(client, tensors):
    with pytest.raises(InferenceServerException, match=r"input_size: expected a number.*640x480"):
        client.infer("cornernet", build_inputs(tensors), parameters={"input_size": [192, 128]})


def test_inference_returns_only_requested_outputs(client, tensors):
    outputs = [triton.InferRequestedOutput("scores", False), triton.InferRequestedOutput("boxes")]
    result = client.infer(
        "cornernet", build_inputs(tensors), outputs=outputs, parameters={"score_threshold": 1}
    )
    assert (result.as_numpy("boxes").shape, result.as_numpy("scores").shape) == ((0, 4), (0,))
    assert result.as_numpy("class_ids") is None


def test_inference_errors_name_cause(client, tensors):
    with pytest.raises(InferenceServerException, match="give model=cornernet"):
        client.infer("centernet", build_inputs(tensors))
    with pytest.raises(InferenceServerException, match="Unknown option 'topk'"):
        client.infer("cornernet", build_inputs(tensors), parameters={"topk": 5})
    with pytest.raises(InferenceServerException, match="no model 'yolo'"):
        client.infer("yolo", build_inputs(tensors))
