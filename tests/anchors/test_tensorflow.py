"""EfficientDet and the TensorFlow Object Detection API: generators, matcher, fit and decoding."""

import json
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest

import boxwright
from boxwright.models.anchor_generators import MULTISCALE_GENERATOR
from boxwright.models.grid_option import parse_grid
from tests.anchors.scenes import make_crowded_pictures, pack_pictures
from tests.helpers import encode_npz
from tests.reference import assignment as dense

CASES = {
    "efficientdet": ({"model": "efficientdet"}, dense.generate_efficientdet_anchors),
    "ssd": ({"model": "ssd-mobilenet"}, dense.generate_ssd_anchors),
    "multiscale": (
        {"model": "ssd-mobilenet", "compare": asdict(MULTISCALE_GENERATOR)},
        dense.generate_multiscale_anchors,
    ),
}
INPUT_SIZE = (200, 128)  # the width is no multiple of most strides
PICTURES = make_crowded_pictures(0, images=4, typical=0.1)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    options, generate_anchors = CASES[request.param]
    source = pack_pictures(PICTURES)
    result = boxwright.fit_anchors(source, input_size=INPUT_SIZE, resize="stretch", **options)
    return result, generate_anchors


@pytest.mark.parametrize(
    ("name", "side", "row_count"),
    [("efficientdet", 512, 49_104), ("ssd", 300, 1917), ("multiscale", 320, 12_804)],
)
def test_default_generator_has_published_row_count(name, side, row_count):
    baseline = boxwright.fit_anchors([[9, 9]], input_size=side, **CASES[name][0]).baseline
    cell_counts = [np.ceil(side / level.stride) ** 2 for level in baseline.levels]
    assert np.dot(cell_counts, [len(level.mask) for level in baseline.levels]) == row_count


def test_argmax_matcher_matches_dense_oracle(case):
    result, generate_anchors = case
    images = [dense.stretch_image(picture, *INPUT_SIZE) for picture in PICTURES]
    assert result.baseline.assignment.unassigned
    for anchor_set in (result, result.baseline):
        generate = partial(generate_anchors, **vars(anchor_set.grid))
        expected = dense.count_matcher_targets(images, generate, 0.5, "first")
        assert [level.positives for level in anchor_set.levels] == expected.pop("by_level")
        actual = {name: getattr(anchor_set.assignment, name) for name in expected}
        assert actual == pytest.approx(expected, abs=1e-5)


def test_fit_keeps_head_shape_and_improves_assignment(case):
    result, _ = case
    assert [len(level.mask) for level in result.levels] == [
        len(level.mask) for level in result.baseline.levels
    ]
    assert result.assignment.placed_iou > result.baseline.assignment.placed_iou
    assert result.assignment.unassigned < result.baseline.assignment.unassigned
    recommended = result if result.verdict.recommendation == "switch" else result.baseline
    assert result.verdict.grid == recommended.grid and result.grid != result.baseline.grid


def test_fitted_grid_decodes_without_conversion(case, server):
    result, generate_anchors = case
    grid = json.loads(result.render())["grid"]
    anchors = np.concatenate(generate_anchors(*INPUT_SIZE, **grid))
    is_inside = ((anchors[:, :2] > 0) & (anchors[:, 2:] < INPUT_SIZE)).all(1)
    rows = np.flatnonzero(is_inside)[[0, 7, -1]]
    scores = np.full((1, len(anchors), 3), 0.001, np.float32)
    scores[0, rows, 1] = [0.9, 0.8, 0.7]
    tensors = {"box_encodings": np.zeros((1, len(anchors), 4), np.float32), "scores": scores}
    response = server.post(
        "/decode",
        files={"file": encode_npz(tensors)},
        model=result.options.model,
        grid=json.dumps(grid),
        input_size="200x128",
        nms="none",
    )
    assert response.status_code == 200, response.text
    boxes = [detection["box"] for detection in response.json()["images"][0]["detections"]]
    np.testing.assert_allclose(boxes, anchors[rows], atol=0.01)


@pytest.mark.parametrize(("model", "k"), [("efficientdet", 4), ("ssd-mobilenet", 4)])
def test_k_sets_anchors_per_cell(model, k):
    result = boxwright.fit_anchors(pack_pictures(PICTURES), model=model, k=k)
    assert len(result.levels[-1].mask) == k


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("[1, 2]", "expected a grid"),
        ("{", "expected a grid"),
        ({"sizes": [[32]], "ratios": [1], "other": 1}, "expected a grid"),
        ({"sizes": [[-1]], "ratios": [1]}, "sizes: input should be greater"),
        ({"sizes": [[1] * 7], "ratios": [1] * 6}, "up to 36"),
        ({"scales": [0.1], "aspect_ratios": [[2], [2]]}, "number of levels"),
        (asdict(MULTISCALE_GENERATOR) | {"max_level": 2}, "min_level to max_level"),
    ],
)
def test_parse_grid_rejects_invalid_grid(grid, message):
    with pytest.raises(ValueError, match=message):
        parse_grid(grid)
