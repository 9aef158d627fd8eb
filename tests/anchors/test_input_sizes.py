"""`compare_input_sizes` and `by_input_size`."""

import pytest

import boxwright
from boxwright.anchors.evaluation import input_sizes
from tests.anchors.scenes import make_crowded_pictures, make_pictures_of_sizes, pack_pictures

SMALL_BOXES = pack_pictures(make_crowded_pictures(0, typical=0.015))


def get_counts(row):
    return row.unassigned, row.crowded, row.below_threshold


def test_rows_match_hand_computed_values():
    pictures = make_pictures_of_sizes([[5, 40], [10, 40], [20, 40], [40, 40]], side=400)
    result = boxwright.fit_anchors(pack_pictures(pictures), k=1, compare_input_sizes="832,208,416")
    assert [
        (row.input_size, row.small_box_fraction, row.upscaled_image_fraction, row.relative_cost)
        for row in result.by_input_size
    ] == [((208, 208), 0.5, 0, 0.25), ((416, 416), 0.25, 1, 1), ((832, 832), 0, 1, 4)]


@pytest.mark.parametrize("model", ["yolov4", "yolov5", "retinanet", "efficientdet"])
def test_requested_row_equals_job_at_that_size(model):
    size = "256" if model == "yolov5" else "256x192"
    result = boxwright.fit_anchors(SMALL_BOXES, model=model, compare_input_sizes=[size])
    resized = boxwright.fit_anchors(SMALL_BOXES, model=model, input_size=size)
    assert list(map(get_counts, result.by_input_size)) == [
        get_counts(resized.assignment),
        get_counts(result.assignment),
    ]


def test_default_sizes_require_small_boxes():
    rows = boxwright.fit_anchors(SMALL_BOXES).by_input_size
    assert [row.input_size[0] for row in rows] == [416, 640, 832, 1248]
    assert rows[0].crowded > rows[1].crowded > rows[3].crowded
    large_boxes = pack_pictures(make_crowded_pictures(0, typical=0.3, spread=0.3))
    assert boxwright.fit_anchors(large_boxes).by_input_size == []
    assert boxwright.fit_anchors(SMALL_BOXES, resize="none").by_input_size == []


@pytest.mark.parametrize("model", ["yolov4", "retinanet", "efficientdet", "ssd-mobilenet"])
def test_default_row_approximates_job_at_that_size(model):
    row = boxwright.fit_anchors(SMALL_BOXES, model=model).by_input_size[2]
    expected = boxwright.fit_anchors(SMALL_BOXES, model=model, input_size=row.input_size)
    assert get_counts(row) == pytest.approx(get_counts(expected.assignment), abs=24)  # of 240


def test_sampled_counts_approximate_exact_counts(monkeypatch):
    source = pack_pictures(make_crowded_pictures(0, images=100, typical=0.015))
    exact = [row.crowded for row in boxwright.fit_anchors(source).by_input_size]
    monkeypatch.setattr(input_sizes, "_MIN_LIST_SAMPLE_SIZE", 1000)
    sampled = [row.crowded for row in boxwright.fit_anchors(source).by_input_size]
    assert sampled != exact and sampled == pytest.approx(exact, rel=0.15)


def test_size_array_has_null_counts():
    rows = boxwright.fit_anchors([[5, 9], [30, 30]], k=1, compare_input_sizes=832).by_input_size
    assert [row.small_box_fraction for row in rows] == [0.5, 0]
    assert {(*get_counts(row), row.upscaled_image_fraction) for row in rows} == {(None,) * 4}


def test_client_sends_compare_input_sizes(server):
    options = {"compare_input_sizes": [(640, 320), 800], "strides": [4, 8, 16]}
    with boxwright.Client(server.url) as client:
        remote = client.fit_anchors(SMALL_BOXES, **options)
    assert remote.render() == boxwright.fit_anchors(SMALL_BOXES, **options).render()
