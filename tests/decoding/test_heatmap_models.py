import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import boxwright
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import TENSORS, encode_heatmaps, encode_noisy_heatmaps, to_cells

IMAGE = (333, 210)
TRUTH = np.array(
    [[20.3, 30.7, 120.1, 90.9, 0], [150.2, 15.5, 320.8, 200.4, 11], [40.6, 120.2, 99.9, 180.3, 79]]
)
GEOMETRY = {
    "pad": (None, (96, 64)),
    "stretch": ((320, 256), (80, 64)),
    "letterbox": ((320, 256), (80, 64)),
}


def encode_truth(model, resize, mirrored=False):
    input_size, map_size = GEOMETRY[resize]
    cells = to_cells(TRUTH[:, :4].reshape(-1, 2), IMAGE, resize, input_size, map_size).reshape(
        -1, 4
    )
    if mirrored:
        cells[:, [0, 2]] = map_size[0] - cells[:, [2, 0]]
    tensors = encode_heatmaps(model, np.column_stack([cells, TRUTH[:, 4]]), 80, map_size)
    return tensors, {
        "model": model,
        "image_size": IMAGE,
        "resize": resize,
        "input_size": input_size,
    }


@pytest.mark.parametrize("resize", GEOMETRY)
@pytest.mark.parametrize("model", TENSORS)
def test_coco_results_score_perfect_map(model, resize):
    tensors, options = encode_truth(model, resize)
    result = boxwright.decode(tensors, format="coco", image_ids=[139], labels="coco", **options)
    np.testing.assert_allclose(result.images[0].xyxy, TRUTH[:, :4], atol=0.01)

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": 139}],
        "categories": [{"id": i} for i in (1, 13, 90)],
    }
    truth.dataset["annotations"] = [
        {"id": category, "image_id": 139, "category_id": category, "iscrowd": 0,
         "bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        for (x1, y1, x2, y2, _), category in zip(TRUTH, (1, 13, 90), strict=True)
    ]  # fmt: skip
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(json.loads(result.render())), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("model", list(TENSORS)[:3])
def test_flip_pools_both_views(model):
    (plain, options), (mirrored, _) = encode_truth(model, "pad"), encode_truth(model, "pad", True)
    pair = {name: np.concatenate([plain[name], mirrored[name]]) for name in plain}
    (pooled,) = boxwright.decode(pair, flip=True, nms="none", **options).images
    np.testing.assert_allclose(pooled.xyxy, TRUTH[:, :4].repeat(2, 0), atol=0.01)
    assert len(boxwright.decode(pair, flip=True, **options).images[0]) == 3


def test_batch_takes_size_per_image():
    single = encode_heatmaps("centernet", [(2, 2, 6, 12, 0)], 1, (10, 10))
    batch = {name: tensor.repeat(2, 0) for name, tensor in single.items()}
    result = boxwright.decode(batch, model="centernet", image_size="100x50,20x30", resize="stretch")
    assert [image.xyxy.tolist() for image in result.images] == [
        [[20, 10, 60, 50]],
        [[4, 6, 12, 30]],
    ]


@pytest.mark.parametrize("seed", range(4))
def test_heatmap_models_match_reference(seed):
    def check_model(model, reference_decoder, **options):
        tensors = encode_noisy_heatmaps(
            model, np.random.default_rng(seed), classes=2, side=40, objects=12
        )
        expected = reference_decoder(tensors, 0)
        assert len(expected) > 5
        assert_same_rows(
            to_rows(boxwright.decode(tensors, model=model, **options).images[0]), expected
        )

    check_model("centernet", reference.decode_centernet)
    check_model("centripetalnet", reference.decode_centripetalnet)
    check_model(
        "centripetalnet",
        lambda *given: reference.decode_centripetalnet(*given, stride=16),
        input_size=640,
    )
    check_model(
        "centernet-triplets",
        lambda *given: reference.decode_triplets(*given, 20),
        image_size=800,
        resize="stretch",
    )


@pytest.mark.parametrize(("overhang", "found"), [(1.2499, 1), (1.25, 0)])
def test_triplets_drop_box_five_pixels_outside_image(overhang, found):
    tensors = encode_heatmaps("centernet-triplets", [(0, 1, 8, 8, 0)], 1, (10, 10))
    tensors["offset_tl"][0, 0] = -overhang
    assert len(boxwright.decode(tensors, model="centernet-triplets").images[0]) == found


def test_centernet_without_offsets_uses_cell_center():
    tensors = encode_heatmaps("centernet", [(2, 2, 6, 8, 0)], 1, (10, 10))
    result = boxwright.decode(
        {"hm": tensors["heatmap_center"], "wh": tensors["size"]}, model="centernet"
    )
    assert result.images[0].xyxy.tolist() == [[2.5, 2.5, 6.5, 8.5]]


@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_nms_matches_reference(method, seed):
    tensors = encode_noisy_heatmaps(
        "cornernet", np.random.default_rng(seed), classes=9, side=32, objects=40
    )
    options = {"ae_threshold": 20, "top_k": 45, "max_detections": 10_000}
    candidates = to_rows(boxwright.decode(tensors, **options).images[0])
    assert len(candidates) > 250
    expected = reference.run_nms(candidates, method, 0.4, 0.3)
    options |= {"nms": method, "iou_threshold": 0.4, "sigma": 0.3}
    assert_same_rows(to_rows(boxwright.decode(tensors, **options).images[0]), expected)
    capped = boxwright.decode(tensors, **options | {"max_detections": 10})
    assert_same_rows(to_rows(capped.images[0]), expected[:10])
    assert capped.images[0].truncated and capped.warnings[0].code == "truncated"


def decode_two_boxes(second_score, second_class=0, **options):
    """Their IoU is exactly a half."""
    heatmap, size = np.zeros((2, 9, 9)), np.full((2, 9, 9), 6.0)
    heatmap[0, 4, 3], heatmap[second_class, 4, 5] = 0.9, second_score
    result = boxwright.decode({"hm": heatmap, "wh": size}, model="centernet", **options)
    return result.images[0].confidence.tolist()


def test_nms_applies_exact_thresholds():
    assert decode_two_boxes(0.8, nms="hard") == decode_two_boxes(0.8, nms="linear") == [0.9, 0.8]
    assert decode_two_boxes(0.8, nms="hard", iou_threshold=0.4999) == [0.9]
    assert decode_two_boxes(0.8, 1, nms="hard", iou_threshold=0.4999) == [0.9, 0.8]
    assert decode_two_boxes(0.8, nms="gaussian") == pytest.approx([0.9, 0.8 * np.exp(-0.5)])
    assert decode_two_boxes(0.002, nms="linear", iou_threshold=0.4999) == [0.9, 0.001]
    assert decode_two_boxes(0.00199, nms="linear", iou_threshold=0.4999) == [0.9]
    assert decode_two_boxes(0.8, score_threshold=0.8) == [0.9, 0.8]
    assert decode_two_boxes(0.8, score_threshold=0.8001) == [0.9]
    assert decode_two_boxes(0.8, nms="gaussian", score_threshold=0.5) == [0.9]


def test_max_detections_sets_truncated_only_if_exceeded(tensors):
    assert [boxwright.decode(tensors, max_detections=n).images[0].truncated for n in (3, 4)] == [
        True,
        False,
    ]


BAD_OPTIONS = [
    ({"kernel": 4}, "odd"),
    ({"top_k": 1001}, "top_k"),
    ({"ae_threshold": float("nan")}, "finite"),
    ({"image_size": "640x480"}, "go together"),
    ({"resize": "pad"}, "go together"),
    ({"image_size": "640,480", "resize": "stretch"}, "WxH"),
    ({"image_size": "9x9,9x9", "resize": "stretch"}, "2 entries"),
    ({"image_size": 640, "resize": "letterbox"}, "input_size"),
    ({"image_size": 640, "resize": "pad"}, "192x192 or 96x96"),
    ({"flip": True}, "pairs"),
    ({"labels": "coco"}, "80 entries"),
    ({"format": "coco"}, "image_ids"),
    ({"heatmaps": "probabilities"}, "outside"),
    ({"layout": "nhwc"}, "shape"),
    ({"model": "centernet"}, "model=cornernet"),
    ({"topk": 5}, "Unknown option"),
]


@pytest.mark.parametrize(("options", "cause"), BAD_OPTIONS)
def test_decode_rejects_invalid_options(tensors, options, cause):
    with pytest.raises(boxwright.BoxwrightError, match=cause):
        boxwright.decode(tensors, **options)


@pytest.mark.parametrize("model", list(TENSORS)[1:])
def test_error_names_matching_model(model):
    with pytest.raises(boxwright.InputError, match=f"give model={model}\\."):
        boxwright.decode(encode_heatmaps(model, [], 1, (5, 5)))


BAD_TENSORS = {
    "dequantize": lambda t: t | {"tag_tl": t["tag_tl"].astype(np.int8)},
    "needs tag_br": lambda t: {name: value for name, value in t.items() if name != "tag_br"},
    "given twice": lambda t: t | {"tl_heat": t["heatmap_tl"]},
    r"'offset_br' has shape \(1, 2, 31, 48\)": lambda t: (
        t | {"offset_br": t["offset_br"][:, :, 1:]}
    ),
    "empty axis": lambda t: {name: value[:0] for name, value in t.items()},
    "layout=nchw or": lambda t: {name: value[..., :2] for name, value in t.items()},
    "before the sigmoid": lambda t: t | {"heatmap_tl": t["heatmap_tl"].clip(0, 1)},
    "give bind": lambda t: list(t.values()),
    "equal length": lambda t: t | {"tag_tl": [[1], [1, 2]]},
}


@pytest.mark.parametrize("cause", BAD_TENSORS)
def test_decode_rejects_invalid_tensors(tensors, cause):
    with pytest.raises(boxwright.InputError, match=cause):
        boxwright.decode(BAD_TENSORS[cause](tensors), model="cornernet")


def test_decode_rejects_unequal_strides():
    tensors = encode_heatmaps("cornernet", [(1, 1, 8, 8, 0)], 1, (96, 128))

    def list_warnings(input_size):
        return [item.code for item in boxwright.decode(tensors, input_size=input_size).warnings]

    assert list_warnings("384x512") == list_warnings("383x511") == list_warnings("765x1017") == []
    with pytest.raises(boxwright.InputError, match="unequal strides") as caught:
        list_warnings(512)
    assert caught.value.suggestions == [{"input_size": "512x683"}, {"input_size": "384x512"}]
    with pytest.raises(boxwright.InputError, match="give input_size=384x512"):
        list_warnings("512x384")


@pytest.mark.parametrize("model", TENSORS)
def test_axes_yx_swaps_channel_pairs(model):
    tensors, options = encode_truth(model, "stretch")
    swapped = {name: t[:, ::-1] if t.shape[1] == 2 else t for name, t in tensors.items()}
    result = boxwright.decode(swapped, axes="yx", **options)
    np.testing.assert_allclose(result.images[0].xyxy, TRUTH[:, :4], atol=0.01)


def test_triplets_use_centers_of_mirrored_view():
    model = "centernet-triplets"
    (plain, options), (mirrored, _) = encode_truth(model, "pad"), encode_truth(model, "pad", True)
    plain["heatmap_center"][:] = -np.inf
    pair = {name: np.concatenate([plain[name], mirrored[name]]) for name in plain}
    (pooled,) = boxwright.decode(pair, flip=True, nms="hard", **options).images
    np.testing.assert_allclose(pooled.xyxy, TRUTH[:, :4], atol=0.01)


def encode_crowd(model, count):
    corners = [(2 + 5 * (index % 40), 2 + 5 * (index // 40)) for index in range(count)]
    boxes = [(x, y, x + 3, y + 3, index % 80) for index, (x, y) in enumerate(corners)]
    return encode_heatmaps(model, boxes, 80, (204, corners[-1][1] + 8), background=-9)


@pytest.mark.parametrize("model", TENSORS)
def test_default_top_k_keeps_confident_crowd(model):
    tensors = encode_crowd(model, 300)
    result = boxwright.decode(tensors, model=model)
    assert (len(result.images[0]), result.images[0].truncated, result.warnings) == (300, False, [])
    (capped,) = boxwright.decode(tensors, model=model, top_k=100).images
    assert capped.truncated and len(capped) <= 100


def test_corner_limit_sets_truncated(monkeypatch):
    monkeypatch.setattr("boxwright.decoding.heatmap.map_detector._MAX_CORNERS", 120)
    (image,) = boxwright.decode(encode_crowd("cornernet", 121), model="cornernet").images
    assert (len(image), image.truncated) == (120, True)


@pytest.mark.parametrize("input_size", ["400x1000", "1000x400"])
def test_resize_shortest_ignores_padding(input_size):
    """A 333x210 image becomes 634x400, which is padded to 640x416."""
    cells = TRUTH * [634 / 333 / 4, 400 / 210 / 4, 634 / 333 / 4, 400 / 210 / 4, 1]
    tensors = encode_heatmaps("centernet", cells, 80, (160, 104))
    options = {"image_size": IMAGE, "resize": "shortest", "input_size": input_size}
    (image,) = boxwright.decode(tensors, model="centernet", **options).images
    np.testing.assert_allclose(image.xyxy, TRUTH[:, :4], atol=0.01)


def test_decode_rejects_transposed_image_size():
    boxes = [(1, 20, 8, 30, 0), (55, 25, 63, 35, 0)]
    tensors = encode_heatmaps("centernet", boxes, 1, (64, 64))
    options = {"model": "centernet", "input_size": 256, "resize": "letterbox"}
    assert len(boxwright.decode(tensors, image_size="640x360", **options).images[0]) == 2
    with pytest.raises(boxwright.InputError) as caught:
        boxwright.decode(tensors, image_size="360x640", **options)
    assert caught.value.suggestions == [{"image_size": "640x360"}]
