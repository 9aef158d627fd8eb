"""The options that resolve into the plan: anchor_set, strides, compare and k."""

import json

import numpy as np
import pytest

import boxwright
from tests.anchors.scenes import (
    make_crowded_pictures,
    make_pictures_of_sizes,
    make_random_sizes,
    pack_pictures,
)
from tests.conftest import ROOT
from tests.reference import datasets

SIZES = make_random_sizes(0, 2000)
TINY_SIZES = make_random_sizes(0, 2000, typical=4, spread=0.5)
YOLOV5_ANCHORS = np.reshape(
    [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (9, 2)
)
YOLOV5_CELLS = YOLOV5_ANCHORS / np.repeat([8, 16, 32], 3)[:, None]


def get_error(source, **options):
    with pytest.raises(boxwright.BoxwrightError) as raised:
        boxwright.fit_anchors(source, **options)
    return raised.value


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "fitted"),
        ({"format": "txt", "k": 3}, "fitted"),
        ({"model": "yolov4"}, "recommended"),
        ({"format": "darknet"}, "recommended"),
        ({"compare": "10,13, 60,60, 200,200"}, "recommended"),
        ({"config": ROOT / "examples/model.cfg"}, "recommended"),
        ({"model": "yolov4", "method": "kmeans"}, "fitted"),
        ({"model": "yolov4", "spread": True}, "fitted"),
    ],
)
def test_anchor_set_default_depends_on_named_model(options, expected):
    assert boxwright.fit_anchors(SIZES, **options).options.anchor_set == expected


@pytest.mark.parametrize("name", ["fitted", "spread", "current", "recommended"])
def test_anchor_set_selects_output_and_class_table(name):
    source = pack_pictures(make_crowded_pictures(0, typical=0.03))
    result = boxwright.fit_anchors(source, model="yolov5", anchor_set=name)
    sets = {"fitted": result, "spread": result.spread, "current": result.baseline}
    expected = sets.get(name, result.verdict)
    written = np.array(result.render("txt").split(b","), float).reshape(-1, 2)
    assert written.tolist() == expected.anchors.tolist()
    assert result.classes[0].mean_iou == pytest.approx(result.fit.mean_iou, abs=1e-5)
    assert result.classes[0].selected_mean_iou == pytest.approx(
        sets.get(name, result.spread).fit.mean_iou, abs=1e-5
    )


def test_strides_replace_preset_levels():
    result = boxwright.fit_anchors(SIZES, model="yolov5", strides="4,8,16,32")
    assert [(level.stride, len(level.mask)) for level in result.levels] == [
        (stride, 3) for stride in (4, 8, 16, 32)
    ]
    assert result.baseline is None and result.verdict.recommendation != "keep"
    assert len(boxwright.fit_anchors(SIZES, strides=[8, 16], k=8).levels[1].mask) == 4
    assert boxwright.fit_anchors(SIZES, strides=[8, 16, 32]).baseline is not None


@pytest.mark.parametrize("model", ["retinanet", "faster-rcnn", "ssd300", "efficientdet"])
def test_compare_accepts_grid_of_earlier_result(model, server):
    source = pack_pictures(make_crowded_pictures(0, images=2))
    first = boxwright.fit_anchors(source, model=model)
    with boxwright.Client(server.url) as client:
        second = client.fit_anchors(source, model=model, compare=json.loads(first.render())["grid"])
    assert (second.baseline.grid, second.baseline.assignment) == (first.grid, first.assignment)
    assert second.options.compare == first.grid


@pytest.mark.parametrize(
    ("options", "option_name"),
    [
        ({"model": "yolov5", "config": ROOT / "examples/model.cfg"}, "model"),
        ({"strides": "4,8", "anchor_set": "current"}, "anchor_set"),
        ({"model": "retinanet", "strides": "4,8"}, "strides"),
        ({"model": "retinanet", "anchor_set": "spread"}, "anchor_set"),
        ({"model": "efficientdet", "resize": "shortest"}, "resize"),
        ({"model": "ssd-mobilenet", "k": 2}, "k"),
        ({"model": "ssd300", "compare_input_sizes": 512}, "compare_input_sizes"),
        ({"resize": "none", "compare_input_sizes": 512}, "resize"),
        ({"compare": {"sizes": [[32]] * 5, "ratios": [1]}}, "compare"),
        ({"split": "train"}, "split"),
    ],
)
def test_conflict_suggestion_resolves_error(options, option_name):
    error = get_error(SIZES, **options)
    assert option_name in error.option_names and option_name in error.detail
    assert len(boxwright.fit_anchors(SIZES, **options | error.suggestions[0]).anchors)


@pytest.mark.parametrize("k", [None, 8, 12])
def test_k_suggestions_give_result_without_loop(k):
    options = {"format": "yolov5", "k": k}
    sizes = [[side, 2 * side] for side in range(10, 90, 10)]
    assert get_error(sizes, **options).suggestions[0] == {"k": 6}
    assert len(boxwright.fit_anchors(sizes, **options | {"k": 6}).anchors) == 6


@pytest.mark.parametrize(
    ("sizes", "cells"),
    [(SIZES, YOLOV5_CELLS), (TINY_SIZES, YOLOV5_CELLS), (SIZES, YOLOV5_CELLS.round())],
)
def test_compare_in_cells_suggests_pixels(sizes, cells):
    error = get_error(sizes, model="yolov5", compare=cells)
    assert error.option_names == ["compare"] and "in cells" in error.detail
    baseline = boxwright.fit_anchors(sizes, model="yolov5", **error.suggestions[0]).baseline
    expected = cells * np.repeat([8, 16, 32], 3)[:, None]
    assert sorted(baseline.anchors.tolist()) == sorted(expected.tolist())


def test_config_in_cells_suggests_pixels(tmp_path):
    config = tmp_path / "model.yaml"
    config.write_text(
        f"nc: 1\nanchors: {YOLOV5_CELLS.reshape(3, 6).tolist()}\nbackbone:\n"
        + "  - [-1, 1, Conv, [16, 3, 2]]\n" * 5
        + "head:\n  - [[2, 3, 4], 1, Detect, [nc, anchors]]\n"
    )
    error = get_error(SIZES, config=config)
    result = boxwright.fit_anchors(SIZES, config=config, **error.suggestions[0])
    assert error.option_names == ["config"]
    assert result.baseline.anchors.tolist() == YOLOV5_ANCHORS.tolist()


def test_tiny_pixel_anchors_stay_pixels():
    anchors = boxwright.fit_anchors(TINY_SIZES, model="yolov5").anchors + 0.25
    result = boxwright.fit_anchors(TINY_SIZES, model="yolov5", compare=anchors)
    assert sorted(result.baseline.anchors.tolist()) == sorted(anchors.tolist())


@pytest.mark.parametrize("is_tall", [True, False])
def test_grid_ratios_follow_elongated_boxes(is_tall):
    rng = np.random.default_rng(0)
    sizes = rng.uniform([10, 400], [20, 700], (200, 2))[:, :: 1 if is_tall else -1]
    source = pack_pictures(make_pictures_of_sizes(sizes, side=800))
    result = boxwright.fit_anchors(source, model="faster-rcnn")
    ratios = np.array(result.grid.ratios) ** (1 if is_tall else -1)
    assert ratios.min() > 15 and len(set(ratios)) == 3 and result.assignment.placed_iou > 0.55


@pytest.mark.parametrize("format_name", ["json", "txt", "yolov5"])
def test_yolov5_rejects_non_square_input_size(format_name):
    with pytest.raises(boxwright.OptionError, match="input_size=640x256") as caught:
        boxwright.fit_anchors([[9, 9]], model="yolov5", input_size="640x256", format=format_name)
    assert caught.value.suggestions == [{"input_size": "640"}]


def test_missing_image_size_error_omits_stretch_for_yolov5():
    with pytest.raises(boxwright.InputError, match="image_size=WxH") as caught:
        boxwright.fit_anchors(datasets.pack_zip({"a.txt": "0 .5 .5 .2 .2"}), model="yolov5")
    assert "stretch" not in caught.value.detail and caught.value.suggestions == []
