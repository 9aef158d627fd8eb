import ml_dtypes
import numpy as np
import pytest

import boxwright
from tests.conftest import ROOT
from tests.helpers import assert_same_rows, encode_npz, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import (
    YOLOS,
    Yolo,
    encode_yolo,
    make_random_boxes,
    quantize_array,
    to_cells,
)

INPUT, IMAGE = (192, 128), (500, 400)
GEOMETRY = {"input_size": INPUT, "image_size": IMAGE, "resize": "letterbox"}
V5 = YOLOS["yolov5"]
LAYOUTS = {
    "channels first": lambda head: head,
    "channels last": lambda head: head.transpose(0, 2, 3, 1).copy(),
    "anchors first": lambda head: split_anchors(head).transpose(0, 1, 3, 4, 2).copy(),
    "anchors last": lambda head: split_anchors(head).transpose(0, 3, 4, 1, 2).copy(),
}


def split_anchors(head):
    return head.reshape(len(head), 3, -1, *head.shape[2:])


def make_trained_heads(yolo, seed, class_count=3, size=INPUT):
    rng = np.random.default_rng(seed)
    heads = encode_yolo(yolo, make_random_boxes(rng, 12, size, class_count), class_count, size, rng)
    for head in heads:  # a second likely class, and weak boxes all over the padding
        split_anchors(head)[:, :, 4] += 4
        split_anchors(head)[:, :, 5] += 7
    return heads


def compute_expected_rows(export, best_class_only, iou_threshold=0.45, threshold=0.25):
    candidates = reference.select_yolo_rows(export, threshold, best_class_only)
    in_image = reference.to_image(
        candidates, lambda xy: to_cells(xy, IMAGE, "letterbox", INPUT, INPUT), IMAGE
    )
    kept = reference.clip_rows(reference.run_nms(in_image, "hard", iou_threshold), IMAGE)
    assert len(candidates) > len(kept) > 5
    return kept


def decode_yolo(tensors, model="yolov5", **options):
    return boxwright.decode(tensors, model=model, **GEOMETRY | options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("model", YOLOS)
def test_raw_heads_match_oracle(model, layout):
    yolo, seed = YOLOS[model], list(LAYOUTS).index(layout)
    dtype = [np.float32, np.float16, np.float64, ml_dtypes.bfloat16][seed]
    pairs = zip(make_trained_heads(yolo, seed), make_trained_heads(yolo, seed + 9), strict=True)
    heads = [np.concatenate(pair).astype(dtype) for pair in pairs]
    order = np.random.default_rng(seed).permutation(len(heads))
    result = decode_yolo(
        [LAYOUTS[layout](heads[i]) for i in order],
        model,
        score_threshold=0.05,
        anchors=yolo.anchors if "tiny" in model else None,
    )
    assert (result.num_classes, result.coordinates) == (3, "image")
    for image, export in zip(result.images, reference.build_yolo_export(yolo, heads), strict=True):
        assert_same_rows(
            to_rows(image), compute_expected_rows(export, yolo.squared, threshold=0.05)
        )


@pytest.mark.parametrize("fractions", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("class_count", [1, 2, 7])
def test_exports_match_oracle(class_count, dtype, fractions):
    unit = np.r_[INPUT * 2 if fractions else [1] * 4, 1, [1] * class_count]
    v5 = (
        reference.build_yolo_export(V5, make_trained_heads(V5, class_count, class_count)) / unit
    ).astype(dtype)
    assert_same_rows(to_rows(decode_yolo(v5).images[0]), compute_expected_rows(v5[0] * unit, True))
    assert_same_rows(
        to_rows(decode_yolo(v5[0].T, layout="nchw").images[0]),
        compute_expected_rows(v5[0] * unit, True),
    )

    v8 = reference.remove_objectness(v5).copy()
    expected = compute_expected_rows(np.insert(v8[0].T, 4, 1, axis=1) * unit, True, 0.7)
    for given, layout in ((v8, None), (v8[0], None), (v8[0].T.copy(), "nhwc")):
        result = decode_yolo(given, "yolov8", layout=layout)
        assert_same_rows(to_rows(result.images[0]), expected)
        assert (result.num_classes, result.map_size, result.warnings) == (class_count, None, [])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantized_tensors_match_their_values(dtype):
    heads = make_trained_heads(V5, 0)
    v5 = reference.build_yolo_export(V5, heads) / np.r_[INPUT * 2, 1, 1, 1, 1]
    v8 = reference.remove_objectness(v5.clip(0, 1))
    for model, tensors in (
        ("yolov5", heads),
        ("yolov3", heads),
        ("yolov7", [v5]),
        ("yolov8", [v8]),
    ):
        integers, scales, values = zip(
            *(quantize_array(item, dtype) for item in tensors), strict=True
        )
        found = decode_yolo(integers, model, quantization=dict(enumerate(scales))).images[0]
        assert len(found) > 5
        assert_same_rows(to_rows(found), to_rows(decode_yolo(values, model).images[0]))


@pytest.mark.parametrize("model", YOLOS)
def test_decode_route_accepts_fitted_anchors(model, server, annotations_zip):
    fit = server.post("/anchors", annotations_zip, model=model, input_size=320).json()
    options = {"model": model, "input_size": 320, "anchor_set": "fitted", "format": "txt"}
    text = server.post("/anchors", annotations_zip, **options).text
    truth = np.array([[20.3, 30.7, 70.1, 90.9, 0], [150.2, 15.5, 300.8, 200.4, 1]])
    yolo = YOLOS[model]._replace(anchors=np.array(fit["anchors"]))
    heads = dict(zip("abcd", encode_yolo(yolo, truth, 2, (320, 320)), strict=False))
    response = server.post(
        "/decode", encode_npz(heads), model=model, input_size=320, anchors=text
    ).json()
    found = [[*row["box"], row["class_id"]] for row in response["images"][0]["detections"]]
    np.testing.assert_allclose(found, truth, atol=0.001)
    assert (response["coordinates"], response["warnings"]) == ("input", [])


@pytest.mark.parametrize(("name", "squared"), [("model.cfg", False), ("model.yaml", True)])
def test_decode_accepts_patched_config(name, squared, tmp_path, annotations_zip):
    from boxwright.models.configs import read_config
    from boxwright.options import OptionFile

    fit = boxwright.fit_anchors(
        annotations_zip, config=ROOT / "examples" / name, format="config", anchor_set="fitted"
    )
    (path := tmp_path / name).write_bytes(fit.render())
    levels = read_config(OptionFile(name, path.read_bytes())).levels
    yolo = Yolo({item.stride: item.scale_xy for item in levels}, np.array(fit.anchors), squared)
    truth, size = [[20.3, 30.7, 70.1, 90.9, 2]], fit.options.input_size
    heads = encode_yolo(yolo, truth, 3, size)
    result = boxwright.decode(heads, config=path, input_size=size if squared else None)
    np.testing.assert_allclose(to_rows(result.images[0])[:, [0, 1, 2, 3, 5]], truth, atol=0.001)
    with pytest.raises(boxwright.InputError, match="has 3 classes"):
        boxwright.decode(encode_yolo(yolo, truth, 4, size), config=path, input_size=size)


def write_darknet_cfg(tmp_path, net="", layer=""):
    """Its masks overlap, as those of yolov4-tiny.cfg do."""
    head = "[convolutional]\nfilters=24\nsize=1\n[yolo]\nclasses=3\nnum=6\nscale_x_y=1.3\n" + layer
    head += "anchors=10,14, 23,27, 37,58, 81,82, 135,169, 344,319\n"
    pool = "[maxpool]\nsize={0}\nstride={0}\n".format
    text = (
        f"[net]\nwidth=192\nheight=128\n{net}{pool(16)}{head}mask=1,2,3\n{pool(2)}{head}mask=3,4,5"
    )
    (path := tmp_path / "own.cfg").write_text(text)
    return path


@pytest.mark.parametrize("new_coords", [False, True])
def test_cfg_supplies_masks_coding_size_and_resize(tmp_path, new_coords):
    anchors = YOLOS["yolov4-tiny"].anchors[[1, 2, 3, 3, 4, 5]]
    yolo = Yolo({16: 1.3, 32: 1.3}, anchors, new_coords)
    heads = make_trained_heads(yolo, 0)
    config = write_darknet_cfg(tmp_path, "letter_box=1\n", f"new_coords={int(new_coords)}\n")
    given = [1 / (1 + np.exp(-head.astype(float))) for head in heads] if new_coords else heads
    result = boxwright.decode(given, config=config, image_size=IMAGE)
    expected = compute_expected_rows(reference.build_yolo_export(yolo, heads)[0], False)
    assert_same_rows(to_rows(result.images[0]), expected)
    assert result.warnings == []


@pytest.mark.parametrize("model", ["yolov3-tiny", "yolov4-tiny"])
def test_tiny_models_suggest_both_masks(model):
    yolo = YOLOS[model]
    with pytest.raises(boxwright.OptionError) as caught:
        decode_yolo(make_trained_heads(yolo, 0), model)
    assert caught.value.option_names == ["anchors"]
    masks = ([0, 1, 2, 3, 4, 5], [1, 2, 3, 3, 4, 5])
    for suggestion, mask in zip(caught.value.suggestions, masks, strict=True):
        masked = yolo._replace(anchors=yolo.anchors[mask])
        heads = make_trained_heads(masked, 0)
        expected = compute_expected_rows(reference.build_yolo_export(masked, heads)[0], False)
        assert_same_rows(to_rows(decode_yolo(heads, model, **suggestion).images[0]), expected)


def test_decode_accepts_anchors_listed_coarse_first():
    heads, by_level = make_trained_heads(V5, 0), V5.anchors.reshape(3, 6)
    expected = to_rows(decode_yolo(heads).images[0])
    assert_same_rows(
        to_rows(decode_yolo(heads, anchors=by_level[::-1].tolist()).images[0]), expected
    )


def test_activated_heads_skip_sigmoid():
    heads = make_trained_heads(V5, 0)
    activated = [1 / (1 + np.exp(-head.astype(float))) for head in heads]
    assert_same_rows(
        to_rows(decode_yolo(activated).images[0]), to_rows(decode_yolo(heads).images[0])
    )
    with pytest.raises(boxwright.InputError, match="not raw"):
        decode_yolo(activated, "yolov4")


def test_decode_prefers_export_to_raw_heads():
    heads = make_trained_heads(V5, 0)
    export = reference.build_yolo_export(V5, heads)
    for outputs in ([export, *map(LAYOUTS["anchors first"], heads)], (export, heads)):
        result = decode_yolo(outputs)
        assert_same_rows(to_rows(result.images[0]), to_rows(decode_yolo(heads).images[0]))
        assert result.warnings[0].code == "unused_tensor"


def test_caps_flip_and_chunks_preserve_rows(monkeypatch):
    heads, options = (
        make_trained_heads(V5, 0),
        {"model": "yolov5", "input_size": INPUT, "nms": "none"},
    )
    (uncapped,) = boxwright.decode(heads, **options).images
    for cap in ("top_k", "max_detections"):
        for count in (len(uncapped), 5):
            (capped,) = boxwright.decode(heads, **options, **{cap: count}).images
            assert_same_rows(to_rows(capped), to_rows(uncapped)[:count])
            assert capped.truncated == (count == 5)
    mirrored = to_rows(uncapped)[:, [2, 1, 0, 3, 4, 5]] * [-1, 1, -1, 1, 1, 1] + [
        192,
        0,
        192,
        0,
        0,
        0,
    ]
    flip = {"flip": True, "nms": "hard", "iou_threshold": 1}
    (pooled,) = boxwright.decode([h.repeat(2, 0) for h in heads], **options | flip).images
    assert_same_rows(to_rows(pooled), np.concatenate([to_rows(uncapped), mirrored]))

    monkeypatch.setattr("boxwright.decoding.dense.rows.VALUE_CHUNK_SIZE", 50)
    for tensors in (heads, reference.build_yolo_export(V5, heads)):
        (capped,) = boxwright.decode(tensors, top_k=4, **options).images
        assert_same_rows(to_rows(capped), to_rows(uncapped)[:4])


def test_max_detections_ignores_boxes_in_padding():
    boxes = [(1, 1, 14, 30, 0), (1, 61, 14, 90, 0), (50, 50, 90, 90, 0), (110, 20, 150, 70, 0)]
    (image,) = decode_yolo(encode_yolo(V5, boxes, 1, INPUT), max_detections=1).images
    np.testing.assert_allclose(image.xyxy, [[106.25, 156.25, 231.25, 281.25]], 1e-5)
    assert image.truncated


def test_empty_image_gives_no_detections():
    heads = encode_yolo(V5, [], 2, INPUT)
    export = reference.build_yolo_export(V5, heads)
    v8 = reference.remove_objectness(export)
    for model, tensors in (("yolov3", heads), ("yolov5", export), ("yolov8", v8)):
        assert decode_yolo(tensors, model).images[0].xyxy.shape == (0, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_decode_rejects_non_finite_candidates(value, dtype):
    heads = encode_yolo(V5, [(3, 3, 12, 14, 0)], 2, INPUT)  # the first anchor's, at cell (0, 1)
    v5 = reference.build_yolo_export(V5, heads)
    v8 = reference.remove_objectness(v5)
    for model, tensors, indices in [
        ("yolov5", heads, [(0, 4, 9, 9), (0, 0, 1, 0), (0, 6, 1, 0)]),
        ("yolov5", [v5], [(0, 99, 4), (0, 24, 0), (0, 24, 6)]),
        ("yolov8", [v8], [(0, 5, 99), (0, 2, 8)]),
    ]:
        for index in indices:
            invalid = [item.astype(dtype) for item in tensors]
            invalid[0][index] = value
            with pytest.raises(boxwright.InputError) as caught:
                decode_yolo(invalid, model)
            assert caught.value.code == "non_finite_tensor"


def list_rejected_cases():
    """Return a model, tensors, options, and a suggestion or a pattern that the error must have."""
    heads = make_trained_heads(V5, 0)
    v5 = reference.build_yolo_export(V5, heads)
    v8 = reference.remove_objectness(v5)
    fractions = v8 / np.r_[INPUT * 2, 1, 1, 1][:, None]
    rows = np.array([[[10, 20, 30, 40, 0.9, 2]] * 300], float)
    return [
        ("yolov8", v5, {}, {"model": "yolov5"}),
        ("yolov5", v8, {}, {"model": "yolov8"}),
        ("yolov8", v8, {"layout": "nhwc"}, {"layout": "nchw"}),
        ("yolov5", v5.transpose(0, 2, 1), {}, {"layout": "nchw"}),
        ("yolov5", v5, {"input_size": "128x192"}, {"input_size": "192x128"}),
        ("yolov8", v8, {"input_size": "128x192"}, {"input_size": "192x128"}),
        ("yolov5", v5[..., :1], {}, r"reads \(N, 4 \+ 1 \+ classes\)"),
        ("cornernet", v8, {}, {"model": "yolov8"}),
        ("cornernet", heads, {}, "model=yolov3; or model=yolov4; .* only you can know"),
        ("yolov4", v5, {}, {"model": "yolov5"}),
        ("yolov8", heads, {}, {"model": "yolov5"}),
        ("yolov5", np.concatenate([v5, v5[..., :2]], 2), {}, "keypoints"),
        ("yolov8", np.concatenate([v8, v8[:, [0, 1, 4]]], 1), {}, "keypoints"),
        ("yolov8", np.concatenate([fractions, fractions[:, [0, 1, 4]]], 1), {}, "positions"),
        ("yolov8", fractions[:, [0, 1, 2, 3, 4, 0, 1]], {}, "positions"),
        ("yolov8", fractions[:, [0, 1, 2, 3, 4, 0, 1, 4]], {"score_threshold": 0.9}, "positions"),
        ("yolov5", rows, {}, {"model": "yolov8"}),
        ("yolov7", rows[0, :3, [5, 0, 1, 2, 3, 5, 4]].T, {}, "class ids"),
        (
            "yolov8",
            quantize_array(v8)[0],
            {"quantization": quantize_array(v8)[1]},
            "nothing of its scores",
        ),
        ("yolov8", np.zeros((1, 84, 8400)), {}, {"input_size": "640x640"}),
        ("yolov5", v5, {"input_size": 640}, "gives 25,200"),
        ("yolov5", heads, {"input_size": "384x256"}, {"input_size": "192x128"}),
        ("yolov5", heads, {"input_size": "128x192"}, {"input_size": "192x128"}),
        ("yolov5", heads[:2], {}, "maps of 24x16, 12x8, 6x4"),
        ("yolov5", [*heads, heads[0]], {}, "maps of 24x16, 12x8, 6x4"),
        ("yolov5", heads, {"anchors": V5.anchors.repeat(2, 0)}, "6, 6, 6 priors"),
        ("yolov5", heads, {"input_size": None}, {"input_size": "192x128"}),
        ("yolov5", heads, {"resize": "pad"}, {"resize": "letterbox"}),
        ("yolov5", heads, {"gather": "0"}, {"gather": None}),
        ("yolov8", v8, {"config": ROOT / "examples/model.yaml"}, {"config": None}),
        ("yolov8", v8, {"labels": "coco"}, "80 entries"),
    ]


@pytest.mark.parametrize(("model", "tensors", "options", "expected"), list_rejected_cases())
def test_error_names_cause_or_correction(model, tensors, options, expected):
    pattern = expected if isinstance(expected, str) else None
    with pytest.raises(boxwright.BoxwrightError, match=pattern) as caught:
        decode_yolo(tensors, model, **options)
    assert pattern or expected in caught.value.suggestions


def test_decode_rejects_p6_export_at_half_size():
    p6 = YOLOS["yolov5-p6"]
    export = reference.build_yolo_export(p6, make_trained_heads(p6, 0, size=(256, 256)))
    assert len(decode_yolo(export, "yolov5-p6", input_size=256).images[0])
    with pytest.raises(boxwright.InputError, match="contradicts input_size=128x128"):
        decode_yolo(export, "yolov5-p6", input_size=128)


def test_stretching_config_rejects_align():
    heads = [np.full((1, 255, side, side), -9.0) for side in (13, 26)]
    with pytest.raises(boxwright.OptionError, match="Give resize=letterbox"):
        boxwright.decode(
            heads, config=ROOT / "examples/model.cfg", image_size=IMAGE, align="top-left"
        )


def test_partial_export_decodes_with_warning():
    v8 = np.array([[[50, 60, 20, 40, 0.1, 0.8]] * 2]).transpose(0, 2, 1)
    result = boxwright.decode(v8, model="yolov8", input_size=640)
    assert to_rows(result.images[0]).tolist() == [[40, 40, 60, 80, 0.8, 1]]
    assert [notice.code for notice in result.warnings] == ["unusual_rows"]


def test_box_near_origin_stays_in_pixels():
    v8 = np.zeros((5, 504))
    v8[:, 0], v8[:2, -1] = (1, 1, 2, 2, 0.9), (176, 112)
    result = boxwright.decode(v8, model="yolov8", input_size=INPUT)
    assert result.images[0].xyxy.tolist() == [[0, 0, 2, 2]]


def test_fewer_heads_take_scale_xy_by_stride():
    yolo = Yolo({16: 1.1, 32: 1.05}, YOLOS["yolov4-tiny"].anchors, False)
    heads = make_trained_heads(yolo, 0)
    result = decode_yolo(heads, "yolov4", anchors=yolo.anchors)
    expected = compute_expected_rows(reference.build_yolo_export(yolo, heads)[0], False)
    assert_same_rows(to_rows(result.images[0]), expected)
