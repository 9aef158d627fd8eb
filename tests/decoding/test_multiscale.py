"""Multi-scale tests and box merging."""

import numpy as np
import pytest

import boxwright
from tests.decoding.test_center_models import make_face_tensors
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import encode_heatmaps, make_random_boxes, to_cells

IMAGE, SCALES = (150, 101), (0.5, 1, 1.5)


def encode_scale(model, scale, resize, rng, truth):
    """The tensors for an image and its mirror, and the map that takes a pixel to a cell."""
    size = np.array([int(side * scale) for side in IMAGE])
    input_size = size | 127 if resize == "pad" else (size | 31) + 1
    map_size = (input_size + 1) // 4

    def map_to_cells(xy):
        return to_cells(xy, size, resize, input_size, map_size)

    views = []
    for mirrored in (False, True):
        corners = truth[:, :4] * scale + rng.uniform(0, 2, (len(truth), 4))
        cells = map_to_cells(corners.reshape(-1, 2)).reshape(-1, 4)
        if mirrored:
            cells[:, [0, 2]] = map_size[0] - cells[:, [2, 0]]
        views.append(encode_heatmaps(model, np.column_stack([cells, truth[:, 4]]), 2, map_size))
    tensors = {name: np.concatenate([view[name] for view in views]) for name in views[0]}
    for name in tensors:
        tensors[name] += rng.normal(0, 0.5 if "heatmap" in name else 0.01, tensors[name].shape)
    return tensors, map_to_cells, size


def unscale_rows(found, map_to_cells, size, scale):
    in_image = reference.clip_rows(reference.to_image(found, map_to_cells, size), size)
    return [[*np.divide(row[:4], scale), *row[4:]] for row in in_image]


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
def test_multiscale_cornernet_matches_reference(method, merge):
    rng = np.random.default_rng(len(method))
    truth, outputs, pooled = make_random_boxes(rng, 7, IMAGE, 2) * [1, 1, 1.1, 1.1, 1], [], []
    for scale in SCALES:
        tensors, map_to_cells, size = encode_scale("cornernet", scale, "pad", rng, truth)
        plain, flipped = (
            reference.decode_cornernet(tensors, index, ae_threshold=4, corner_scores=True)
            for index in (0, 1)
        )
        width = tensors["tag_tl"].shape[3]
        flipped = [[width - x2, y1, width - x1, *rest] for x1, y1, x2, *rest in flipped]
        pooled += unscale_rows(plain + flipped, map_to_cells, size, scale)
        outputs.append(tensors)
    expected = [row for row in reference.run_nms(pooled, method, merge=merge) if row[4] >= 0.1]
    options = {"image_size": IMAGE, "resize": "pad", "flip": True, "ae_threshold": 4}
    options |= {"nms": method, "merge": merge, "score_threshold": 0.1}
    named = {
        f"{name}@{scale}": tensor
        for scale, tensors in zip(("0.50", "1", "1.5"), outputs, strict=True)
        for name, tensor in tensors.items()
    }
    for given in (outputs, named):
        result = boxwright.decode(given, scales=SCALES, **options)
        assert_same_rows(to_rows(result.images[0]), expected)
        assert (result.map_size, result.warnings) == ((64, 32), [])


def test_multiscale_centernet_matches_reference():
    rng = np.random.default_rng(0)
    truth, outputs, pooled = make_random_boxes(rng, 7, IMAGE, 2), [], []
    for scale in SCALES:
        tensors, map_to_cells, size = encode_scale("centernet", scale, "none", rng, truth)
        pooled += unscale_rows(
            reference.decode_centernet(tensors, 0, flip=True), map_to_cells, size, scale
        )
        outputs.append([tensors])
    options = {"image_size": IMAGE, "resize": "none", "input_size": "160x128", "flip": True}
    result = boxwright.decode(
        outputs, model="centernet", scales="0.5,1,1.5", nms="gaussian", merge=True, **options
    )
    expected = reference.run_nms([[*row, row[4], row[4]] for row in pooled], "gaussian", merge=True)
    assert_same_rows(to_rows(result.images[0]), expected)


def test_merge_returns_hand_computed_box():
    heatmap, size = np.zeros((9, 9)), np.full((2, 9, 9), 6.0)
    heatmap[4, 3], heatmap[4, 5] = 0.75, 0.25  # their IoU is a half
    options = {"model": "centernet", "center_bias": 0, "iou_threshold": 0.4, "merge": True}
    result = boxwright.decode({"hm": heatmap, "wh": size}, nms="hard", **options)
    assert to_rows(result.images[0]).tolist() == [[0.5, 1, 6.5, 7, 0.75, 0]]


def test_decode_rejects_inconsistent_scales(tensors):
    options = {"model": "cornernet", "scales": "1,2", "image_size": 100, "resize": "stretch"}
    fewer_classes = {name: t[:, :2] if "heatmap" in name else t for name, t in tensors.items()}
    for given, changed, cause in [
        ([tensors], {}, "the list has 1"),
        (tensors, {}, "needs heatmap_tl@1"),
        ([tensors, fewer_classes], {}, "same heads"),
        ([tensors, tensors], {"scales": None}, r"outputs\[-1\].*give scales"),
        ([tensors, tensors], {"scales": "1,1.0"}, "twice"),
        ([tensors, tensors], {"scales": "1,0.01", "image_size": 50}, "to 0x0"),
        ([tensors, tensors], {"image_size": None, "resize": None}, "needs image_size"),
        ({f"{name}@1": t for name, t in tensors.items()}, {"scales": None}, "option scales"),
    ]:
        with pytest.raises(boxwright.BoxwrightError, match=cause):
            boxwright.decode(given, **options | changed)


def test_scales_restore_landmark_coordinates():
    options = {"model": "centerface", "image_size": "24x40", "resize": "stretch"}
    scaled = boxwright.decode([make_face_tensors()], scales=2, **options).images[0]
    np.testing.assert_allclose(
        scaled.landmarks, boxwright.decode(make_face_tensors(), **options).images[0].landmarks
    )


@pytest.mark.parametrize("model", ["centernet", "cornernet"])
def test_scales_default_to_hard_nms(model):
    tensors = encode_heatmaps(model, [(2, 2, 6, 9, 0)], 1, (10, 12))
    options = {"model": model, "scales": "1,2", "image_size": "10x12", "resize": "stretch"}
    assert boxwright.decode([tensors] * 2, **options).images[0].xyxy.tolist() == [[2, 2, 6, 9]]
    assert len(boxwright.decode([tensors] * 2, nms="none", **options).images[0]) == 2
