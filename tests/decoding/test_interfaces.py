"""Each feature gives Python's result through the command, /decode, the V2 protocol and Client."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

import boxwright
from boxwright.cli import main
from tests.conftest import ROOT
from tests.decoding.test_center_models import make_face_tensors, make_object_tensors
from tests.helpers import encode_npy, encode_npz
from tests.reference import decoding as reference
from tests.reference.encoding import YOLOS, encode_heatmaps, encode_yolo, quantize_array
from tests.service.test_inference_protocol import build_inputs

IMAGE = {"image_size": "640x480", "resize": "stretch"}
CONFIG = ROOT / "examples/model.yaml"


def build_feature_cases():
    heads = encode_yolo(YOLOS["yolov5"], [(20, 30, 70, 90, 1)], 80, (128, 128))
    by_node = {f"/model.24/m.{n}/Conv_output_0": head for n, head in enumerate(heads)}
    export = reference.remove_objectness(reference.build_yolo_export(YOLOS["yolov5"], heads))
    integers, (scale, zero), _ = quantize_array(export / np.r_[[128] * 4, [1] * 80][:, None])
    heatmap, size, offset = make_object_tensors().values()
    corners = encode_heatmaps("cornernet", [(1.5, 2, 9, 11.25, 1)], 2, (16, 12), background=-20)
    yolo = {"model": "yolov5", "input_size": 128}
    pose = np.concatenate([export[:, :4], export[:, 5:6], export[:, :2], export[:, 5:6]], 1)
    rows = np.zeros((1, 300, 6), np.float32)
    rows[0, 0] = 20, 30, 70, 90, 0.9, 3
    return {
        "pose": ({"output0": pose}, yolo | {"model": "yolov8", "num_keypoints": 1}),
        "finished rows": ({"output0": rows}, yolo | {"model": "yolo26"}),
        "raw heads": (by_node, yolo | {"anchors": "9,9, 20,20, 30,30 " * 3}),
        "config": (by_node, yolo | {"config": CONFIG, "image_size": "640x480"}),
        "int8": (
            {"out:0": integers},
            yolo | {"model": "yolov8", "quantization": f"{scale}:{zero}"},
        ),
        "landmarks": (make_face_tensors(), {"model": "centerface", **IMAGE}),
        "bind and gather": (
            {"out": np.concatenate([heatmap, size], 1), "box/offset": offset, "id": size},
            {"model": "centernet", "score_threshold": 0.5, "gather": "id"}
            | {"bind": "heatmap_center=out[0:2],size=out[2:4],offset_center=box/offset"},
        ),
        "scales": (
            {f"{name}@{scale}": t for scale in (0.5, 1) for name, t in corners.items()},
            {"model": "cornernet", "scales": "0.5,1", "nms": "gaussian", "merge": True, **IMAGE},
        ),
    }


@pytest.mark.parametrize(
    ("tensors", "options"), build_feature_cases().values(), ids=build_feature_cases()
)
def test_interfaces_return_same_result(tensors, options, server, tmp_path):
    assert_interfaces_agree(tensors, options, server, tmp_path)


def test_interfaces_agree_on_real_detectors(real_data, server, tmp_path, subtests):
    for name, case in json.loads((real_data / "detectors/cases.json").read_text()).items():
        if not (case.get("foreign") or case.get("or_refused")):
            with subtests.test(name):
                tensors = dict(np.load(real_data / f"detectors/{name}.npz"))
                assert_interfaces_agree(tensors, case["options"], server, tmp_path)


def assert_interfaces_agree(tensors, options, server, tmp_path):
    local = boxwright.decode(tensors, **options)
    assert len(local.images[0])
    with boxwright.Client(server.url) as client:
        assert client.decode(tensors, **options).render() == local.render()

    query = {name: value for name, value in options.items() if name != "config"}
    config = {"config": (CONFIG.name, CONFIG.read_bytes())} if "config" in options else {}
    parts = {name: encode_npy(tensor) for name, tensor in tensors.items()}
    for files in ({"file": encode_npz(tensors)}, parts):
        assert server.post("/decode", files=files | config, **query).content == local.render()

    (tmp_path / "in.npz").write_bytes(encode_npz(tensors))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["decode", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out"), *flags]) == 0
    assert (tmp_path / "out").read_bytes() == local.render() + b"\n"

    parameters = query | ({"config": CONFIG.read_text()} if config else {})
    (image,) = local.images
    expected = {"boxes": image.xyxy, "scores": image.confidence, **image.columns}
    expected.pop("corner_scores", None)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        declared = client.get_model_metadata(options["model"])["outputs"]
        # Triton's client cannot send float16 as JSON.
        for binary in {True, any(tensor.dtype == np.float16 for tensor in tensors.values())}:
            answer = client.infer(
                options["model"], build_inputs(tensors, binary), parameters=parameters
            )
            for name, column in expected.items():
                np.testing.assert_allclose(answer.as_numpy(name), column, rtol=1e-6)
            for output in declared:
                assert [-1, *answer.as_numpy(output["name"]).shape[1:]] == output["shape"]


def test_server_rejects_config_path(server):
    tensors, options = build_feature_cases()["config"]
    answer = server.post("/decode", encode_npz(tensors), **options | {"config": str(CONFIG)})
    assert answer.status_code == 422
    with (
        triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client,
        pytest.raises(InferenceServerException, match=r"Config 'config'.*darknet cfg"),
    ):
        client.infer("yolov5", build_inputs(tensors), parameters=options | {"config": str(CONFIG)})


def test_server_decodes_single_npy(server):
    tensors, options = build_feature_cases()["int8"]
    answer = server.post("/decode", encode_npy(tensors["out:0"]), **options)
    assert answer.content == boxwright.decode(tensors, **options).render()


def test_inference_rejects_integer_overflow(server):
    tensor = {"name": "a", "datatype": "INT8", "shape": [2], "data": [1, 200]}
    answer = server.post("/v2/models/yolov8/infer", json.dumps({"inputs": [tensor]}))
    assert "INT8 cannot hold" in answer.json()["error"]


def test_drawing_shows_landmarks(tmp_path):
    (tmp_path / "face.npz").write_bytes(encode_npz(make_face_tensors()))
    Image.new("RGB", (480, 400)).save(tmp_path / "in.png")
    words = ["face.npz", "--image", "in.png", "-o", "out.png"]
    words = [str(tmp_path / word) if "." in word else word for word in words]
    assert main(["decode", *words, "--model", "centerface", "--resize", "stretch"]) == 0
    drawn = np.asarray(Image.open(tmp_path / "out.png")).any(2)
    assert drawn[170, [190, 270]].all() and not drawn[170, 200:260].any()  # the eyes
    assert not drawn[300:].any()  # the model's threshold holds, and not drawing's lower one


def test_config_leaves_model_unset(server, tmp_path):
    tensors, options = build_feature_cases()["config"][0], {"config": CONFIG, "input_size": 128}
    local = boxwright.decode(tensors, **options)
    assert local.options.model is None and len(local.images[0])
    with boxwright.Client(server.url) as client:
        assert client.decode(tensors, **options).render() == local.render()
    (tmp_path / "in.npz").write_bytes(encode_npz(tensors))
    Image.new("RGB", (128, 128)).save(tmp_path / "in.png")
    words = [tmp_path / "in.npz", "--image", tmp_path / "in.png", "-o", tmp_path / "out.png"]
    assert main(["decode", *map(str, words), f"--config={CONFIG}", "--input-size=128"]) == 0


@pytest.mark.parametrize("shapes", [[(3,)], [(1, 255, 8, 8)] * 3, [(1, 84, 336)], [(1, 85, 1008)]])
def test_error_names_config_instead_of_model(shapes):
    with pytest.raises(boxwright.InputError, match=r"config 'model\.yaml'") as caught:
        boxwright.decode([np.full(shape, 0.5) for shape in shapes], config=CONFIG, input_size=128)
    assert "model=yolov4" not in str(caught.value)
