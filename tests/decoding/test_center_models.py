"""The center models: conventions, binding, thresholds, flips and landmarks."""

import json
from functools import partial

import numpy as np
import pytest

import boxwright
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import encode_heatmaps, quantize_array, to_cells

decode = partial(boxwright.decode, model="centernet")


def make_random_heads(rng, batch=1, size_channels=2, shape=(3, 11, 13)):
    classes, *sides = shape
    return {
        "heatmap_center": rng.normal(-3, 2.5, (batch, classes, *sides)),
        "size": rng.uniform(1.6, 3, (batch, size_channels, *sides)),
        "offset_center": rng.random((batch, 2, *sides)),
    }


@pytest.mark.parametrize("seed", range(48))
def test_centernet_conventions_match_reference(seed):
    rng = np.random.default_rng(seed)
    flip = seed % 2 == 1
    tensors = make_random_heads(rng, 4, (1, 2, 4)[seed % 3])
    if rng.random() < 0.3:
        del tensors["offset_center"]
    choices = {
        "axes": ["xy", "yx"],
        "size_encoding": ["linear", "log"],
        "size_scale": [1, 0.7],
        "center_bias": [None, 0, 0.25],
        "kernel": [1, 3],
        "top_k": [5, 60, 1000],
    }
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    threshold = [None, 0.01, 0.4][rng.integers(3)]
    given = {name: t.transpose(0, 2, 3, 1).copy() for name, t in tensors.items()}
    given = given if rng.random() < 0.5 else tensors
    result = decode(given, flip=flip, score_threshold=threshold, **options)
    assert len(result.images) == (2 if flip else 4)
    for image, index in zip(result.images, range(0, 4, 2 if flip else 1), strict=True):
        all_rows = reference.decode_centernet(
            tensors, index, flip=flip, **options | {"top_k": None}
        )
        all_rows = [row for row in all_rows if row[4] >= (threshold or 0)]
        assert_same_rows(to_rows(image), all_rows[: options["top_k"]])
        dropped = all_rows[options["top_k"] :]
        assert image.truncated == any(row[4] >= (threshold or 0.3) for row in dropped)


def test_size_channels_give_hand_computed_boxes():
    heatmap = np.zeros((9, 9))
    heatmap[4, 3] = 0.9

    def decode_box(*size, **options):
        sizes = np.ones((len(size), 9, 9)) * np.array(size)[:, None, None]
        return (
            decode({"hm": heatmap, "wh": sizes}, center_bias=0, **options).images[0].xyxy.tolist()
        )

    assert decode_box(2) == [[2, 3, 4, 5]]
    assert (
        decode_box(2, 6)
        == decode_box(6, 2, axes="yx")
        == decode_box(1, 3, size_scale=2)
        == [[2, 1, 4, 7]]
    )
    assert decode_box(1, 2, 3, 4) == decode_box(2, 1, 4, 3, axes="yx") == [[2, 2, 6, 8]]
    assert decode_box(0, 0, size_encoding="log", size_scale=2) == [[2, 3, 4, 5]]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("flip", [False, True])
def test_score_threshold_keeps_all_peaks_above_it(dtype, flip):
    tensors = make_random_heads(np.random.default_rng(1), 2 if flip else 1, shape=(2, 40, 50))
    options = {"flip": flip, "score_threshold": 0.3}
    if dtype == np.int8:
        integers, scale, tensors["heatmap_center"] = quantize_array(tensors["heatmap_center"])
        given, options["quantization"] = tensors | {"heatmap_center": integers}, scale
    else:
        given = tensors = {name: tensor.astype(dtype) for name, tensor in tensors.items()}
    expected = [
        row for row in reference.decode_centernet(tensors, 0, None, flip=flip) if row[4] >= 0.3
    ]
    result = decode(given, **options)
    assert len(expected) > 200
    assert_same_rows(to_rows(result.images[0]), expected)
    assert (result.images[0].truncated, result.options.top_k) == (False, None)
    for top_k, is_truncated in ((len(expected), False), (len(expected) - 1, True)):
        capped = decode(given, top_k=top_k, **options)
        assert (capped.images[0].truncated, bool(capped.warnings)) == (is_truncated, is_truncated)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("value", [0.3, 0.7, 1])
def test_score_threshold_keeps_equal_score(value, dtype):
    heatmap = np.zeros((5, 5), dtype)
    heatmap[2, 2] = value
    tensors, score = {"hm": heatmap, "wh": np.full((2, 5, 5), 2.0)}, float(heatmap[2, 2])
    assert decode(tensors, score_threshold=score).images[0].confidence.tolist() == [score]


def test_corner_top_k_sets_truncated(tensors):
    def is_truncated(**options):
        return boxwright.decode(tensors, **options).images[0].truncated

    assert is_truncated(top_k=3, score_threshold=0.5)
    assert not is_truncated(top_k=3, score_threshold=0.85)  # the fourth corners score 0.82
    assert is_truncated(top_k=3) and not is_truncated(top_k=4, score_threshold=0.5)


def test_candidate_limit_sets_truncated(monkeypatch):
    monkeypatch.setattr("boxwright.decoding.heatmap.map_detector.MAX_CANDIDATES", 7)
    tensors = make_random_heads(np.random.default_rng(0))
    (image,) = decode(tensors, score_threshold=0.01).images
    assert image.truncated
    assert_same_rows(to_rows(image), reference.decode_centernet(tensors, 0, 7))


@pytest.mark.parametrize("align", ["center", "top-left"])
@pytest.mark.parametrize(
    ("resize", "input_size"), [("none", (352, 224)), ("letterbox", (256, 256))]
)
def test_alignment_restores_image_coordinates(resize, input_size, align):
    truth, map_size = [[20.3, 30.7, 120.1, 90.9]], (input_size[0] // 4, input_size[1] // 4)
    cells = to_cells(np.reshape(truth, (2, 2)), (333, 211), resize, input_size, map_size, align)
    tensors = encode_heatmaps("centernet", [(*cells.ravel(), 0)], 1, map_size)
    options = {"image_size": (333, 211), "resize": resize, "input_size": input_size}
    np.testing.assert_allclose(decode(tensors, align=align, **options).images[0].xyxy, truth, 1e-5)


def test_padding_error_suggests_resize_none():
    tensors = encode_heatmaps("centernet", [], 1, (168, 104))
    with pytest.raises(boxwright.InputError, match="resize=none"):
        decode(tensors, image_size="640x402", resize="pad")
    with pytest.raises(boxwright.InputError, match="does not fit"):
        decode(tensors, image_size="1280x804", resize="none", input_size="672x416")


@pytest.mark.parametrize("channels_last", [False, True])
def test_bind_takes_names_positions_and_channels(channels_last):
    tensors = make_random_heads(np.random.default_rng(0))
    expected = reference.decode_centernet(tensors, 0)
    joined = np.concatenate(list(tensors.values()), 1)
    if channels_last:
        joined = joined.transpose(0, 2, 3, 1)
        tensors = {name: tensor.transpose(0, 2, 3, 1) for name, tensor in tensors.items()}
    heatmap, size, offset = tensors.values()
    for given, bind in [
        ({"a/b:0": joined}, "heatmap_center=a/b:0[:3], size=a/b:0[3:5], offset_center=a/b:0[5:7]"),
        (joined, {"hm": "0[0:3]", "wh": "0[3:-2]", "reg": "0[-2:7]"}),
        ([offset, size, heatmap], {"heatmap_center": 2, "size": 1, "offset_center": 0}),
        ({"hm": heatmap, "wh": offset, "reg": size}, "size=reg,offset_center=wh"),
        ({"out/hm": heatmap, "out/scale": size, "out/reg": offset}, "size=scale"),
    ]:
        assert_same_rows(to_rows(decode(given, bind=bind).images[0]), expected)


@pytest.mark.parametrize("threshold", [0.2, 1])
def test_gather_returns_channels_at_centers(threshold):
    tensors = make_random_heads(np.random.default_rng(0), 2)
    y, x = np.mgrid[:11, :13]
    extra = {
        "id": np.array([[x, y, x + y], [x, y, x - y]], float),
        "offset_center": 0 * tensors["size"],
    }
    result = decode(tensors | extra, gather="id,id[2:]", nms="hard", score_threshold=threshold)
    assert result.warnings == []
    for image, sign in zip(result.images, (1, -1), strict=True):
        assert bool(len(image)) == (threshold < 1)
        x, y = ((image.xyxy[:, :2] + image.xyxy[:, 2:]) / 2).round().T
        np.testing.assert_array_equal(image.values["id"], np.column_stack([x, y, x + sign * y]))
        np.testing.assert_array_equal(image.values["id[2:]"], image.values["id"][:, 2:])
    again = boxwright.DecodeResult.from_json(result.render())
    assert again.images[1].values["id"].shape == result.images[1].values["id"].shape
    assert again.render() == result.render()


@pytest.mark.parametrize(
    "setting", ["BOXWRIGHT_MAX_TENSOR_BYTES", "BOXWRIGHT_MAX_TOTAL_DETECTIONS"]
)
def test_gathered_values_count_toward_limits(monkeypatch, setting):
    monkeypatch.setenv(setting, "500")
    tensors = make_random_heads(np.random.default_rng(0)) | {"id": np.zeros((1, 320, 11, 13))}
    assert len(decode(tensors).images[0]) > 30
    with pytest.raises(boxwright.LimitError, match=setting):
        decode(tensors, gather="id")


def make_face_tensors():
    """Its box is 4 cells wide and 6 high, about (5.75, 4.25)."""
    tensors = {name: np.zeros((1, c, 10, 12)) for name, c in {"537": 1, "538": 2, "539": 2}.items()}
    tensors["537"][0, 0, 4, 5:7] = 0.9, 0.8
    tensors["537"][0, 0, 9, 0] = 0.49
    tensors["538"] += np.log([6, 4])[:, None, None]
    tensors["539"] += np.array([-0.25, 0.25])[:, None, None]
    points = [0.5, 0.25, 0.5, 0.75, 0, 0, 1, 1, 0.25, 0.5]
    return tensors | {"540": np.zeros((1, 10, 10, 12)) + np.array(points)[:, None, None]}


def test_centerface_returns_hand_computed_landmarks():
    options = {"model": "centerface", "image_size": "24x40", "resize": "stretch"}
    result = boxwright.decode(make_face_tensors(), **options)
    (face,) = json.loads(result.render())["images"][0]["detections"]
    np.testing.assert_allclose(face["box"], [7.5, 5, 15.5, 29])
    points = [[9.5, 17], [13.5, 17], [7.5, 5], [15.5, 29], [11.5, 11]]
    np.testing.assert_allclose(face["landmarks"], points)
    assert len(boxwright.decode(make_face_tensors(), nms="none", **options).images[0]) == 2
    none = boxwright.decode(make_face_tensors(), score_threshold=0.95, **options)
    assert boxwright.DecodeResult.from_json(none.render()).images[0].landmarks.shape == (0, 5, 2)


def make_object_tensors():
    boxes = [(1.3 + 5 * i, 2.4, 5.1 + 5 * i, 9.2, 0) for i in range(5)]
    return encode_heatmaps("centernet", boxes, 2, (32, 12), background=-9)


MISBOUND_HEADS = {
    "swapped": lambda t: t | {"size": t["offset_center"], "offset_center": t["size"]},
    "negative size": lambda t: t | {"size": -t["size"]},
    "in pixels": lambda t: t | {"offset_center": 16 * t["offset_center"]},
    "cannot be a heatmap": lambda t: t | {"heatmap_center": t["size"] + 2},
}


@pytest.mark.parametrize("cause", MISBOUND_HEADS)
def test_decode_rejects_misbound_heads(cause):
    with pytest.raises(boxwright.InputError, match=cause) as caught:
        decode(MISBOUND_HEADS[cause](make_object_tensors()))
    assert caught.value.code == "implausible_head"


def test_decode_accepts_isolated_negative_sizes():
    tensors = make_object_tensors()
    one_negative = tensors["size"].copy()
    one_negative[..., :5] *= -1
    assert len(decode(tensors | {"size": one_negative}, score_threshold=0.5).images[0]) == 4
    empty_scene = {"heatmap_center": tensors["heatmap_center"] - 7, "size": -tensors["size"]}
    assert len(decode(empty_scene).images[0]) == 0


def test_decode_warns_of_other_conventions():
    def list_codes(changed, **options):
        return [
            notice.code for notice in decode(make_object_tensors() | changed, **options).warnings
        ]

    centered, fractions = (
        make_object_tensors()["offset_center"] - 0.5,
        make_object_tensors()["size"] / 32,
    )
    assert list_codes({}) == list_codes({"offset_center": centered}, center_bias=0.5) == []
    assert list_codes({"offset_center": centered}) == ["centered_offsets"]
    assert list_codes({"size": fractions}) == ["tiny_boxes"]


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("last", ["0[22:24]", "0[22:]"])
def test_layout_detection_handles_class_count_equal_to_map_side(axes, last):
    heads = make_random_heads(np.random.default_rng(0), shape=(20, 20, 20))
    joined = np.concatenate(list(heads.values()), 1).transpose(axes)
    result = decode(joined, bind={"hm": "0[:20]", "wh": "0[20:22]", "reg": last})
    assert_same_rows(to_rows(result.images[0]), to_rows(decode(heads).images[0]))


def test_decode_drops_thin_object_without_failing_batch():
    heatmap, size = np.full((2, 1, 9, 9), -9.0), np.full((2, 2, 9, 9), 6.0)
    heatmap[:, 0, 4, 4], size[0, 0] = 2, -0.05
    result = decode({"hm": heatmap, "wh": size}, score_threshold=0.3)
    assert [image.xyxy.tolist() for image in result.images] == [[], [[1.5, 1.5, 7.5, 7.5]]]
    size[0, 0] = -6
    with pytest.raises(boxwright.InputError, match="negative size"):
        decode({"hm": heatmap, "wh": size})


def test_missing_tensor_error_lists_shapes_and_models():
    unnamed = dict(zip("abc", make_object_tensors().values(), strict=True))
    with pytest.raises(boxwright.InputError) as caught:
        boxwright.decode(unnamed)
    assert "a (1, 2, 12, 32), b (1, 2, 12, 32)" in caught.value.detail
    assert caught.value.suggestions == [
        {"model": "centernet", "bind": "heatmap_center=a,size=b,offset_center=c"}
    ]
    with pytest.raises(boxwright.InputError, match="give model=centerface"):
        decode(make_face_tensors())
    with pytest.raises(boxwright.InputError, match="give model=centerface"):
        decode(list(make_face_tensors().values()))


BAD_OPTIONS = [
    ({"bind": "size"}, "role=name"),
    ({"bind": "size=a,size=b"}, "twice"),
    ({"bind": "sizes=size"}, "roles are heatmap_center, size, offset_center"),
    ({"bind": "size=wh"}, "names 'wh'"),
    ({"bind": "size=size[0]"}, r"name\[0:2\]"),
    ({"bind": "size=size[0:4]"}, "lacks the channels"),
    ({"gather": "id"}, "names 'id'"),
    ({"anchors": "10,13"}, "does not apply"),
    ({"align": "top-left", "resize": "stretch", "image_size": 9}, "align"),
    ({"resize": "none", "image_size": 9}, "input_size"),
    ({"merge": True}, "needs NMS"),
    ({"model": "cornernet", "size_scale": 4}, "model=centernet"),
]


@pytest.mark.parametrize(("options", "cause"), BAD_OPTIONS)
def test_decode_rejects_invalid_options(options, cause):
    with pytest.raises(boxwright.BoxwrightError, match=cause):
        decode(make_object_tensors(), **options)


def test_flip_finds_weak_peaks_of_mirrored_view():
    heatmap = np.zeros((2, 1, 9, 9))
    heatmap[0, 0, 1, 1], heatmap[1, 0, 6, 2] = 1.04, 0.002  # the first counts as 1
    (image,) = decode({"hm": heatmap, "wh": np.full((2, 2, 9, 9), 3.0)}, flip=True).images
    assert to_rows(image).tolist() == [[0, 0, 3, 3, 0.5, 0], [5, 5, 8, 8, 0.001, 0]]


def test_flip_counts_working_bytes_toward_limit(monkeypatch):
    monkeypatch.setenv("BOXWRIGHT_MAX_TENSOR_BYTES", str(11 * 13 * 16 - 1))
    tensors = make_random_heads(np.random.default_rng(0), 2)
    assert len(decode(tensors).images) == 2
    with pytest.raises(boxwright.LimitError, match="one class's map"):
        decode(tensors, flip=True)
