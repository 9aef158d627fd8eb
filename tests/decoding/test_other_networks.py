"""Outputs that resemble a plain YOLO's. Neither they nor a suggestion may lead to wrong boxes."""

import numpy as np
import pytest

import boxwright
from tests.conftest import ROOT
from tests.decoding.test_dense_models import assert_other_models_refuse, get_decode_error
from tests.decoding.test_yolo import (
    GEOMETRY,
    INPUT,
    LAYOUTS,
    V5,
    compute_expected_rows,
    decode_yolo,
    make_trained_heads,
    split_anchors,
)
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.dense_encoding import encode_form
from tests.reference.encoding import Yolo, encode_yolo

MAP_SHAPES = [(INPUT[1] // stride, INPUT[0] // stride) for stride in (8, 16, 32)]


def make_random_heads(mean, channel_count):
    rng = np.random.default_rng(0)
    return [rng.normal(mean, 2, (1, channel_count, *shape)) for shape in MAP_SHAPES]


def test_random_heads_with_background_match_oracle():
    heads = make_random_heads(0, 24)
    for head in heads:
        split_anchors(head)[:, :, 4:] -= 5
    expected = compute_expected_rows(
        reference.build_yolo_export(V5, heads)[0], True, threshold=0.001
    )
    assert_same_rows(to_rows(decode_yolo(heads, score_threshold=0.001).images[0]), expected)


@pytest.mark.parametrize("channel_count", [66, 255])
@pytest.mark.parametrize("mean", [0, 3])
def test_decode_rejects_heads_without_background(channel_count, mean):
    error = get_decode_error(make_random_heads(mean, channel_count), model="yolov5", **GEOMETRY)
    assert ("mostly background" in error.detail, error.suggestions) == (True, [])


@pytest.mark.parametrize("class_count", [17, 43])
def test_heads_with_channel_count_of_yolov8_match_oracle(class_count):
    heads = make_trained_heads(V5, 0, class_count)
    expected = compute_expected_rows(reference.build_yolo_export(V5, heads)[0], True)
    assert_same_rows(to_rows(decode_yolo(heads).images[0]), expected)


@pytest.mark.parametrize("class_count", [1, 23, 43, 80])
@pytest.mark.parametrize("is_export", [False, True])
def test_models_without_anchors_refuse_yolov5(class_count, is_export):
    heads = make_trained_heads(V5, 0, class_count)
    outputs = [reference.build_yolo_export(V5, heads)] if is_export else heads
    anchored = ("yolov3", "yolov4", "yolov5", "yolov7", "yolov5-p6")
    assert_other_models_refuse(
        {str(index): tensor for index, tensor in enumerate(outputs)},
        {"input_size": INPUT},
        lambda model, _: model in anchored,
    )


@pytest.mark.parametrize("extra_count", [10, 32], ids=["landmarks", "mask coefficients"])
def test_decode_rejects_extra_channels_in_raw_heads(extra_count):
    rng, heads = np.random.default_rng(0), make_trained_heads(V5, 0, 1 + extra_count)
    for extra in (split_anchors(head)[:, :, 6:] for head in heads):
        extra[:] = rng.normal(size=extra.shape)
    assert "landmarks are not class" in get_decode_error(heads, model="yolov5", **GEOMETRY).detail


def test_decode_rejects_angle_channel():
    tensors, options, _ = encode_form("yolo11 export")
    tensors["0"][0, -1] = np.random.default_rng(0).random(504)
    assert "angle" in get_decode_error(tensors, **options).detail
    assert_other_models_refuse(tensors, options, lambda *_: False)


def test_decode_rejects_landmarks_in_fractions():
    export = reference.build_yolo_export(V5, make_trained_heads(V5, 0, 1)) / np.r_[INPUT * 2, 1, 1]
    faces = export.clip(0, 1)[..., [0, 1, 2, 3, 4, *[0, 1] * 5, 5]]
    assert "landmarks" in get_decode_error(faces, model="yolov5", **GEOMETRY).detail


def test_decode_rejects_joined_heads_without_grid():
    heads = map(LAYOUTS["anchors first"], make_trained_heads(V5, 0))
    rows = np.concatenate([1 / (1 + np.exp(-head.reshape(1, -1, 8))) for head in heads], 1)
    assert "follow no grid" in get_decode_error(rows, model="yolov5", **GEOMETRY).detail


def test_yolov5_decodes_deepstream_rows():
    (export,) = reference.build_yolo_export(V5, make_trained_heads(V5, 0))
    centers, half, classes = export[:, :2], export[:, 2:4] / 2, export[:, 5:]
    rows = np.c_[centers - half, centers + half, export[:, 4] * classes.max(1), classes.argmax(1)]
    assert_same_rows(to_rows(decode_yolo(rows).images[0]), compute_expected_rows(export, True))


def test_yolox_refuses_transposed_yolov8_export():
    tensors, options, expected = encode_form("yolo11 export")
    transposed = tensors["0"].transpose(0, 2, 1).copy()
    assert (
        "in place of the objectness"
        in get_decode_error(transposed, **options | {"model": "yolox"}).detail
    )
    assert get_decode_error(transposed, **options).suggestions == [{"layout": "nhwc"}]
    result = boxwright.decode(transposed, **options, layout="nhwc")
    assert_same_rows(to_rows(result.images[0]), expected, 0.01, 1e-5)


def test_decode_rejects_outputs_with_mask_prototypes():
    prototypes, heads = np.zeros((1, 32, 32, 48)), make_trained_heads(V5, 0, 35)
    tensors, options, _ = encode_form("yolo11 export")
    coefficients = np.random.default_rng(0).normal(0, 0.3, (1, 32, 504))
    export = np.concatenate([tensors["0"], coefficients], 1)
    assert "segmentation" in get_decode_error([export, prototypes], **options).detail
    assert not get_decode_error([*heads, prototypes], model="yolov5", **GEOMETRY).suggestions


def test_export_decodes_beside_auxiliary_maps():
    truth = [20, 30, 70, 90]
    heads = encode_yolo(V5, [(*truth, 1)], 2, (256, 256))
    features = [np.zeros((1, 10240 // side, side, side)) for side in (32, 16, 8)]
    outputs = [
        reference.build_yolo_export(V5, heads),
        *map(LAYOUTS["anchors first"], heads),
        *features,
    ]
    result = boxwright.decode(outputs, model="yolov7", input_size=256)
    np.testing.assert_allclose(result.images[0].xyxy, [truth], atol=1e-4)
    assert get_decode_error(outputs[1:], model="yolov7", input_size=256).code == "invalid_shape"


def test_error_names_nested_outputs():
    branch = {"boxes": np.zeros((1, 64, 504)), "scores": np.zeros((1, 80, 504))}
    with pytest.raises(boxwright.InputError, match=r"one2one \(a mapping\).*pass that entry"):
        decode_yolo({"one2many": branch, "one2one": branch}, "yolov8")


@pytest.mark.parametrize("strides", [(16, 32), (4, 8, 16, 32), (8, 16, 32, 64)])
def test_export_accepts_anchors_for_any_level_count(strides):
    yolo = Yolo(dict.fromkeys(strides, 2), np.full((3 * len(strides), 2), 40), True)
    export = reference.build_yolo_export(yolo, encode_yolo(yolo, [(20, 30, 70, 90, 1)], 2, INPUT))
    result = boxwright.decode(export, model="yolov5", input_size=INPUT, anchors=yolo.anchors)
    np.testing.assert_allclose(result.images[0].xyxy, [[20, 30, 70, 90]], atol=1e-4)
    assert result.warnings == []


@pytest.mark.parametrize("is_export", [False, True])
def test_yolov7_scores_single_class_by_objectness(is_export, tmp_path):
    def make_outputs(class_logit):
        heads = make_trained_heads(V5, 0, class_count=1)
        for head in heads:
            head[:, 5::6] = class_logit
        return reference.build_yolo_export(V5, heads) if is_export else heads

    expected = to_rows(decode_yolo(make_outputs(40)).images[0])
    text = (ROOT / "examples/model.yaml").read_text().replace("nc: 80", "nc: 1")
    (plain := tmp_path / "plain.yaml").write_text(text)
    (implicit := tmp_path / "implicit.yaml").write_text(text.replace("Detect", "IDetect"))
    for model, config in (("yolov7", None), ("yolov7", plain), (None, implicit)):
        result = decode_yolo(make_outputs(0), model, config=config, anchors=V5.anchors)
        assert_same_rows(to_rows(result.images[0]), expected)
    assert decode_yolo(make_outputs(0)).images[0].confidence.max() <= 0.5
    error = get_decode_error(make_outputs(0), config=plain, **GEOMETRY)
    assert error.suggestions == [{"model": "yolov7"}, {"model": "yolov5"}]


@pytest.mark.parametrize("model", ["yolov3", "yolov3-tiny"])
def test_darknet_models_suggest_yolov5_for_export(model):
    heads = make_trained_heads(V5, 0)
    error = get_decode_error(
        (reference.build_yolo_export(V5, heads), heads), model=model, **GEOMETRY
    )
    assert error.suggestions[0] == {"model": "yolov5"}
