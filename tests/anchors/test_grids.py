"""Fitting the grids of RetinaNet, Faster R-CNN and SSD, and writing them for their frameworks."""

import itertools
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import yaml

import boxwright
from tests.anchors.scenes import (
    make_crowded_pictures,
    make_pictures_of_sizes,
    make_random_sizes,
    pack_pictures,
)
from tests.reference import assignment as dense

GRID_MODELS = ["retinanet", "faster-rcnn", "ssd300"]


@pytest.fixture(scope="module")
def source():
    return pack_pictures(make_crowded_pictures(0, typical=0.1))


def compute_focal_loss(images, anchors):
    best = np.concatenate(
        [dense.compute_iou_table(boxes, anchors).max(1) for _, _, boxes in images]
    )
    return -((1 - best) ** 2 * np.log(best)).mean()


def test_default_grids_match_torchvision():
    retinanet, rpn, ssd = (boxwright.fit_anchors([[9, 9]], model=m).baseline for m in GRID_MODELS)
    assert retinanet.anchors[:4].tolist() == [[46, 22], [56, 28], [70, 36], [32, 32]]
    assert rpn.anchors[-3:].tolist() == [[724, 362], [512, 512], [362, 724]]
    assert [len(level.mask) for level in ssd.levels] == [4, 6, 6, 6, 4, 4]
    assert ssd.anchors[-2].tolist() == pytest.approx([300, 184.555], abs=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_grid_fit_matches_exhaustive_search(seed):
    sizes = make_random_sizes(seed, 60, typical=30, spread=0.3).clip(4, 120) * [1, 2]
    pictures = make_pictures_of_sizes(sizes, side=256, per_image=60)
    images = [dense.stretch_image(picture, 256, 256) for picture in pictures]

    def compute_loss(size, ratio):
        sizes = [[size * 2**level] for level in range(5)]
        levels = dense.generate_pyramid_anchors(256, 256, sizes, [ratio], (4, 8, 16, 32, 64))
        return compute_focal_loss(images, np.concatenate(levels))

    parameters = itertools.product(np.geomspace(16, 64, 12), np.geomspace(1.2, 3.2, 5))
    grid = boxwright.fit_anchors(
        pack_pictures(pictures), model="faster-rcnn", k=1, input_size=256
    ).grid
    assert compute_loss(grid.sizes[0][0], grid.ratios[0]) <= 1.02 * min(
        itertools.starmap(compute_loss, parameters)
    )


@pytest.mark.parametrize("model", GRID_MODELS)
@pytest.mark.parametrize("typical", [0.02, 0.3])
def test_grid_fit_keeps_head_shape_and_exceeds_default(model, typical):
    result = boxwright.fit_anchors(
        pack_pictures(make_crowded_pictures(1, typical=typical, spread=0.3)), model=model
    )
    counts = [
        [len(level.mask) for level in anchor_set.levels] for anchor_set in (result, result.baseline)
    ]
    assert counts[0] == counts[1] and result.spread is None
    assert result.assignment.placed_iou > result.baseline.assignment.placed_iou + 0.005
    if model != "ssd300":
        sizes = np.array(result.grid.sizes)
        assert np.array_equal(sizes[1:], 2 * sizes[:-1])
        assert sizes[0].min() > 0.14 * 32 - 0.1 and sizes[0].max() < 2.2 * 32 + 0.1


def test_grid_fit_keeps_optimal_default_grid():
    default = boxwright.fit_anchors([[9, 9]], model="ssd300").baseline
    middles = {0: 4, 1: 8, 2: 16, 3: 32}
    boxes = [
        ("cat", center - width / 2, center - height / 2, center + width / 2, center + height / 2)
        for level, half_step in middles.items()
        for width, height in default.anchors[default.levels[level].mask].tolist()
        for center in [half_step * (2 * (150 // (2 * half_step)) + 1)]
    ]
    pictures = make_pictures_of_sizes([[1, 1]], side=300)
    pictures[0].boxes = boxes
    result = boxwright.fit_anchors(pack_pictures(pictures), model="ssd300")
    assert result.grid == default.grid and result.verdict.recommendation == "keep"


def test_grid_fit_ignores_file_order():
    pictures = make_crowded_pictures(2, images=30)
    renamed = [
        type(p)(f"z{99 - n}", p.width, p.height, p.boxes[::-1]) for n, p in enumerate(pictures)
    ]
    one, other = (
        boxwright.fit_anchors(pack_pictures(p), model="retinanet") for p in (pictures, renamed)
    )
    assert one.grid == other.grid


@pytest.mark.parametrize(("k", "sizes", "ratios"), [(15, 3, 5), (4, 2, 2), (5, 1, 5)])
def test_k_sets_anchors_per_cell(source, k, sizes, ratios):
    grid = boxwright.fit_anchors(source, model="retinanet", k=k).grid
    assert (len(grid.sizes[0]), len(set(grid.ratios))) == (sizes, ratios)


def run_fragment(result, format_name, monkeypatch):
    generators = SimpleNamespace(AnchorGenerator=dict, DefaultBoxGenerator=dict)
    detection = MagicMock(anchor_utils=generators)
    monkeypatch.setitem(sys.modules, "torchvision.models", SimpleNamespace(detection=detection))
    exec(result.render(format_name), names := {})
    return names


@pytest.mark.parametrize(
    ("model", "head"), [("retinanet", "bbox_head"), ("faster-rcnn", "rpn_head")]
)
def test_pyramid_fragments_hold_grid(source, model, head, monkeypatch):
    result = boxwright.fit_anchors(source, model=model, input_size="1000x600", anchor_set="fitted")
    sizes, ratios = np.array(result.grid.sizes).tolist(), list(result.grid.ratios)
    names = run_fragment(result, "torchvision", monkeypatch)
    assert names["anchor_generator"] == {"sizes": sizes, "aspect_ratios": [ratios] * 5}
    assert (names["min_size"], names["max_size"]) == (600, 1000)

    generator = run_fragment(result, "mmdet", monkeypatch)["model"][head]["anchor_generator"]
    np.testing.assert_allclose(np.outer(generator["strides"], generator["scales"]), sizes)
    assert generator["ratios"] == ratios and generator["octave_base_scale"] is None

    config = yaml.safe_load(result.render("detectron2"))
    assert config["MODEL"]["ANCHOR_GENERATOR"] == {"SIZES": sizes, "ASPECT_RATIOS": [ratios]}
    assert (config["INPUT"]["MIN_SIZE_TRAIN"][-1], config["INPUT"]["MAX_SIZE_TEST"]) == (600, 1000)


def test_ssd_fragments_hold_grid(source, monkeypatch):
    result = boxwright.fit_anchors(source, model="ssd300", anchor_set="fitted")
    scales, ratios = list(result.grid.scales), list(map(list, result.grid.aspect_ratios))
    generator = run_fragment(result, "torchvision", monkeypatch)["anchor_generator"]
    assert (generator["scales"], generator["aspect_ratios"]) == (scales, ratios)
    generator = run_fragment(result, "mmdet", monkeypatch)["model"]["bbox_head"]["anchor_generator"]
    assert generator["min_sizes"] + generator["max_sizes"][-1:] == pytest.approx(
        np.multiply(scales, 300)
    )
    assert (
        generator["max_sizes"][:-1] == generator["min_sizes"][1:] and generator["ratios"] == ratios
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "retinanet", "format": "darknet"}, "cannot hold"),
        ({"model": "faster-rcnn", "attach": "txt"}, "cannot hold"),
        ({"model": "ssd300", "format": "detectron2"}, "mmdet, torchvision"),
        ({"model": "yolov5", "format": "torchvision"}, "cannot hold"),
        ({"model": "retinanet", "spread": True}, "spread"),
        ({"model": "retinanet", "method": "kmeans"}, "kmeans"),
        ({"model": "retinanet", "compare": "1,2"}, "compare"),
        ({"model": "ssd300", "input_size": 512}, "input_size"),
        ({"model": "retinanet", "input_size": 9000}, "up to 8,192"),
        ({"model": "retinanet", "k": 37}, "1 to 36"),
        ({"model": "ssd300", "k": 9}, "Option k"),
    ],
)
def test_grid_model_rejects_inapplicable_option(source, options, words):
    with pytest.raises(boxwright.OptionError, match=words):
        boxwright.fit_anchors(source, **options)


@pytest.mark.parametrize("seed", range(3))
def test_grid_fit_preserves_mean_iou(seed):
    usual, small = make_random_sizes(seed, 280, 120, 0.4), make_random_sizes(seed, 20, 14, 0.2)
    pictures = make_pictures_of_sizes(np.vstack([usual, small]).clip(2, 700), side=800)
    result = boxwright.fit_anchors(pack_pictures(pictures), model="retinanet")
    assert result.assignment.placed_iou > result.baseline.assignment.placed_iou - 0.002
    assert result.assignment.below_threshold < result.baseline.assignment.below_threshold
