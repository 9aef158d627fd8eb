"""Public datasets and real network outputs, against independently computed answers."""

import json
import zipfile

import numpy as np
import pytest

import boxwright
from tests.helpers import assert_same_rows, to_rows
from tests.reference.datasets import pack_zip


@pytest.fixture
def fit(real_data):
    return lambda name, **options: boxwright.fit_anchors(
        real_data / f"datasets/{name}.zip", **options
    )


def read_members(real_data, name):
    with zipfile.ZipFile(real_data / f"datasets/{name}.zip") as archive:
        return {member: archive.read(member) for member in archive.namelist()}


@pytest.mark.parametrize("seed", [0, 1])
def test_counts_and_fit_match_peers(real_data, fit, seed):
    iou_margins, ratio_margins = [], []
    for name, expected in json.loads((real_data / "datasets/expected.json").read_text()).items():
        result = fit(name, seed=seed, split="all")
        assert (result.dataset.format, result.dataset.boxes) == (
            expected["format"],
            expected["boxes"],
        )
        assert result.baseline.fit.mean_iou == pytest.approx(expected["stock_mean_iou"], abs=2e-5)
        iou_margins.append(result.fit.mean_iou - expected["best_peer_mean_iou"])
        if peer := expected.get("autoanchor_ratio_fitness"):
            ours = fit(name, model="yolov5", seed=seed, split="all").fit.ratio_fitness
            ratio_margins.append(ours - peer)
    for margins in (iou_margins, ratio_margins):
        assert min(margins) >= -0.0005 and np.mean(margins) > 0


def test_options_select_boxes(fit):
    assert fit("coco_hituav", split="all").dataset.boxes == 24_899
    assert fit("voc2007", split="trainval").dataset.images == 5011
    assert fit("voc2007", difficult=False, split="all").dataset.boxes == 24_640
    with pytest.raises(boxwright.InputError, match="image_size"):
        fit("yolo_voc2007", resize="letterbox")


def test_six_formats_give_same_fit(real_data, fit):
    expected = fit("same100_voc").fit.mean_iou
    for name in ("coco", "yolo", "cvat", "labelme", "openimages"):
        result = fit(f"same100_{name}")
        assert (result.dataset.boxes, result.fit.mean_iou) == (
            273,
            pytest.approx(expected, abs=1e-4),
        )
    both = read_members(real_data, "same100_voc") | read_members(real_data, "same100_yolo")
    assert boxwright.fit_anchors(pack_zip(both)).dataset.boxes == 273


def test_sizes_from_images_agree_with_voc(real_data, fit):
    stems = [
        name[-15:-4]
        for name in read_members(real_data, "yolo_with_20_images")
        if name.endswith(".jpg")
    ]
    same = {
        name: data
        for name, data in read_members(real_data, "same100_voc").items()
        if name[-15:-4] in stems
    }
    expected = boxwright.fit_anchors(pack_zip(same), resize="letterbox").sizes
    found = fit("yolo_with_20_images", resize="letterbox").sizes
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=0.001)


def test_holdout_scores_unseen_boxes(fit):
    result = fit("voc2007")
    assert (result.dataset.boxes, result.holdout.split, result.holdout.boxes) == (
        15_662,
        "test",
        14_976,
    )
    result = fit("yolo_with_20_images")
    assert result.fit.mean_iou == pytest.approx(0.79, abs=0.01)
    assert result.holdout.fit.mean_iou == pytest.approx(0.68, abs=0.03)


def test_assigners_match_frameworks_and_grids_exceed_peer(real_data, fit):
    margins = []
    for name, models in json.loads((real_data / "datasets/assignment.json").read_text()).items():
        peer, ours = models.pop("retinanet_peer"), fit(name, model="retinanet", split="all")
        margins.append(ours.assignment.placed_iou - peer["placed_iou"])
        assert ours.assignment.placed_iou > ours.baseline.assignment.placed_iou - 0.001
        excess = ours.assignment.below_threshold - peer["below_threshold"]
        assert excess <= 0.005 * ours.dataset.boxes
        for model, expected in models.items():
            baseline, boxes = fit(name, model=model, split="all").baseline, expected.pop("boxes")
            by_level = [level.positives for level in baseline.levels]
            found = vars(baseline.assignment) | {"positives_by_level": by_level}
            for figure, value in expected.items():
                allowed = {"abs": 0.001 if figure == "placed_iou" else max(0.002 * boxes, 1)}
                allowed = {"rel": 0.01} if figure.startswith("positives") else allowed
                assert found[figure] == pytest.approx(value, **allowed), (name, model, figure)
    assert min(margins) >= 0 and np.mean(margins) >= 0.02


@pytest.mark.parametrize("model", ["yolov4", "yolov5", "yolov7"])
@pytest.mark.parametrize("name", ["voc_bccd", "voc_widerface"])
def test_verdict_avoids_plain_fit_for_uniform_or_tiny_boxes(fit, name, model):
    assert fit(name, model=model).verdict.recommendation != "switch"


def test_decoding_matches_original_implementations(real_data, server):
    for name, case in json.loads((real_data / "tensors/cases.json").read_text()).items():
        path = real_data / f"tensors/{name}.npz"
        local = boxwright.decode(np.load(path), **case["options"])
        remote = server.post("/decode", files={"file": path.read_bytes()}, **case["options"]).json()
        for image, answer, expected in zip(
            local.images, remote["images"], case["detections"], strict=True
        ):
            over_http = [
                [*row["box"], row["score"], row["class_id"]] for row in answer["detections"]
            ]
            for found in (to_rows(image), over_http):
                assert_same_rows(found, expected, coordinates=1e-3, scores=1e-5)
