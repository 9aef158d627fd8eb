"""The assigners, against dense oracles and hand-computed cases."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import boxwright
from boxwright.anchors.assigners import iou_assigner
from tests.anchors.scenes import make_crowded_pictures, make_random_sizes, pack_pictures
from tests.helpers import make_voc_xml
from tests.reference import assignment as dense
from tests.reference.datasets import AnnotatedImage


def get_counts(anchor_set, expected):
    by_level = [level.positives for level in anchor_set.levels]
    assert anchor_set.assignment.positives == sum(by_level)
    actual = vars(anchor_set.assignment) | {"by_level": by_level}
    return {name: actual[name] for name in expected}


def iterate_yolo_sets(result):
    for anchor_set in filter(None, (result, result.baseline, result.spread)):
        levels = [(level.stride, level.mask) for level in anchor_set.levels]
        yield anchor_set, {"anchors": anchor_set.anchors.tolist(), "levels": levels}


@pytest.mark.parametrize(
    ("model", "iou_thresh"), [("yolov2", 1), ("yolov3", 1), ("yolov4", 0.213), ("yolov4-tiny", 1)]
)
@pytest.mark.parametrize("seed", range(2))
def test_darknet_assigner_matches_dense_oracle(model, iou_thresh, seed):
    pictures = make_crowded_pictures(seed)
    images = [dense.stretch_image(picture, 416, 320) for picture in pictures]
    result = boxwright.fit_anchors(pack_pictures(pictures), model=model, input_size="416x320")
    for anchor_set, layout in iterate_yolo_sets(result):
        list_targets = partial(dense.list_darknet_targets, **layout, iou_thresh=iou_thresh)
        expected = dense.count_yolo_targets(images, list_targets, len(result.levels))
        assert get_counts(anchor_set, expected) == expected and expected["crowded"]
        assert anchor_set.assignment.placed_iou is anchor_set.assignment.below_threshold is None


@pytest.mark.parametrize("model", ["yolov5", "yolov5-p6"])
@pytest.mark.parametrize("seed", range(3))
def test_yolov5_assigner_matches_dense_oracle(model, seed):
    pictures = make_crowded_pictures(seed, typical=0.025)
    images = [dense.letterbox_image(picture, 640, 512) for picture in pictures]
    options = {"model": model, "input_size": "640x512", "format": "mmyolo"}  # it may be non-square
    result = boxwright.fit_anchors(pack_pictures(pictures), **options)
    assert result.baseline.assignment.unassigned and result.baseline.assignment.crowded
    for anchor_set, layout in iterate_yolo_sets(result):
        list_targets = partial(dense.list_yolov5_targets, **layout, input_size=(640, 512))
        expected = dense.count_yolo_targets(images, list_targets, len(result.levels))
        assert get_counts(anchor_set, expected) == expected


@pytest.mark.parametrize(
    ("center", "positives"),
    [((99, 101), 3), ((100, 100), 1), ((96, 100), 3), ((96, 96), 5), ((3, 637), 1)],
)
def test_yolov5_assigner_counts_cells_at_centers_and_boundaries(center, positives):
    x, y = center
    labels = make_voc_xml((x - 2, y - 2, x + 2, y + 2), size=(640, 640)).encode()
    result = boxwright.fit_anchors(labels, model="yolov5", k=1, compare="4,4, 99,99, 400,400")
    assert [level.positives for level in result.baseline.levels] == [positives, 0, 0]


def test_config_masks_leave_boxes_unassigned(tmp_path):
    cfg = tmp_path / "one.cfg"
    cfg.write_text(
        "[net]\nwidth=320\nheight=320\n[convolutional]\nfilters=6\nsize=1\nstride=16\n"
        "[yolo]\nmask=1\nanchors=10,10, 100,100\nnum=2\nclasses=1\n"
    )
    boxes = [("gnat", 0, 0, 11, 11), ("gnat", 50, 50, 59, 59), ("cow", 0, 0, 90, 90)]
    pictures = [AnnotatedImage("a", 320, 320, boxes), AnnotatedImage("b", 320, 320, boxes[2:])]
    result = boxwright.fit_anchors(pack_pictures(pictures), config=cfg)
    assignment = result.baseline.assignment
    assert (assignment.positives, assignment.unassigned_classes) == (2, {"gnat": 2})
    assert assignment.unassigned_images == ["Annotations/a.xml"]
    assert result.assignment.unassigned == 0


@pytest.mark.parametrize("chunk_sizes", [(1024, 1 << 18), (16, 200)])
@pytest.mark.parametrize(("model", "threshold"), [("retinanet", 0.5), ("faster-rcnn", 0.7)])
@pytest.mark.parametrize("seed", range(2))
def test_torchvision_matcher_matches_dense_oracle(model, threshold, seed, chunk_sizes, monkeypatch):
    monkeypatch.setattr(iou_assigner, "_BOX_CHUNK_SIZE", chunk_sizes[0])
    monkeypatch.setattr(iou_assigner, "_PAIR_CHUNK_SIZE", chunk_sizes[1])
    pictures = make_crowded_pictures(seed, images=4, typical=0.1)
    images = [dense.resize_short_side(picture, 330, 200) for picture in pictures]
    result = boxwright.fit_anchors(pack_pictures(pictures), model=model, input_size="330x200")
    strides = [level.stride for level in result.levels]
    assert result.baseline.assignment.unassigned and result.assignment.crowded is None
    for anchor_set in (result, result.baseline):
        anchors = partial(dense.generate_pyramid_anchors, **vars(anchor_set.grid), strides=strides)
        expected = dense.count_matcher_targets(images, anchors, threshold, forcing="ties")
        assert anchor_set.assignment.placed_iou == pytest.approx(
            expected.pop("placed_iou"), abs=1e-5
        )
        assert get_counts(anchor_set, expected) == expected


@pytest.mark.parametrize("seed", range(3))
def test_ssd_matcher_matches_dense_oracle(seed):
    pictures = make_crowded_pictures(seed, typical=0.08)
    images = [dense.stretch_image(picture, 300, 300) for picture in pictures]
    result = boxwright.fit_anchors(pack_pictures(pictures), model="ssd300")
    assert result.baseline.assignment.unassigned
    for anchor_set in (result, result.baseline):
        levels = dense.generate_default_boxes(**vars(anchor_set.grid))
        expected = dense.count_matcher_targets(images, lambda *_, a=levels: a, 0.5, forcing="last")
        assert anchor_set.assignment.placed_iou == pytest.approx(
            expected.pop("placed_iou"), abs=1e-5
        )
        assert get_counts(anchor_set, expected) == expected


def test_mmdet_grid_assigner_matches_dense_oracle():
    pictures = make_crowded_pictures(0, images=3, typical=0.1)
    images = [dense.stretch_image(picture, 320, 320) for picture in pictures]
    result = boxwright.fit_anchors(
        pack_pictures(pictures), format="mmdet", input_size=320, resize="stretch"
    )
    assert result.baseline.assignment.unassigned
    for anchor_set in (result, result.baseline):
        levels = [
            dense.tile_shapes(anchor_set.anchors[mask], [320 // s] * 2, [s] * 2, [s / 2] * 2)
            for s, mask in ((level.stride, level.mask) for level in anchor_set.levels)
        ]
        expected = dense.count_matcher_targets(images, lambda *_, a=levels: a, 0.5, "centers")
        del expected["placed_iou"], expected["below_threshold"]
        assert get_counts(anchor_set, expected) == expected


@pytest.mark.parametrize(("model", "spread"), [("retinanet", 0.9), ("faster-rcnn", 0.9)])
def test_crowded_image_uses_bounded_memory(model, spread):
    source = pack_pictures(
        make_crowded_pictures(0, images=1, boxes=10_000, typical=0.02, spread=spread)
    )
    tracemalloc.start()
    boxwright.fit_anchors(source, model=model, compare_input_sizes="")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # a table of every box and every anchor would take 4 GB


@pytest.mark.parametrize("model", ["yolov4", "yolov5", "retinanet", "ssd300"])
def test_size_array_has_no_assignment(model):
    result = boxwright.fit_anchors(make_random_sizes(0), model=model)
    assert result.assignment is result.baseline.assignment is result.levels[0].positives is None


def test_resize_none_assigns_boxes_without_image_size():
    labels = b"a.jpg,10,10,30,30,cat\na.jpg,11,11,31,31,cat\nb.jpg,900,900,920,921,cat\n"
    source = b"filename,xmin,ymin,xmax,ymax,class\n" + labels
    result = boxwright.fit_anchors(source, resize="none", model="yolov2", k=1)
    assert np.array_equal(result.anchors, [[20, 20]])
    assert (result.assignment.positives, result.assignment.crowded) == (3, 2)
