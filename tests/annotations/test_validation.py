"""Input that could be read as the wrong boxes gives the right ones, or an error that says why."""

import json

import numpy as np
import pytest

import boxwright
from tests.helpers import (
    count_warnings,
    get_corners,
    get_label_names,
    make_voc_xml,
    read_annotations,
)
from tests.reference import datasets

RNG = np.random.default_rng(0)
SIZES = RNG.uniform(0.05, 0.3, (40, 2))
CENTERS = RNG.uniform(SIZES / 2, 1 - SIZES / 2)
CORNERS = np.hstack([CENTERS - SIZES / 2, CENTERS + SIZES / 2])
ANGLES = RNG.uniform(-np.pi / 2, np.pi / 2, (40, 1))
BOX = "0 .3 .4 .4 .4"


def make_label_files(*columns):
    rows = np.hstack([np.zeros((len(columns[0]), 1)), *columns])
    return {f"{n}.txt": " ".join(f"{x:.8g}" for x in row) for n, row in enumerate(rows, 10)}


def make_points(*offsets):
    return np.hstack([CENTERS + SIZES * offset for offset in offsets])


RECTANGLE = [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]
EXTRA_COLUMNS = {
    "landmarks": make_points((-0.2, -0.2), (0.2, -0.2), (0, 0), (-0.2, 0.2), (0.2, 0.2)),
    "missing landmarks": np.full((40, 10), -1),
    "two eyes": make_points((-0.2, -0.2), (0.2, -0.2)),
    "plate corners": make_points(*RECTANGLE),
    "degrees": np.degrees(ANGLES),
    "radians": ANGLES,
    "cos and sin": np.hstack([np.cos(ANGLES), np.sin(ANGLES)]),
    "three scores": RNG.random((40, 3)),
}


@pytest.mark.parametrize("yaml", [{}, {"data.yaml": "names: [a]"}])
@pytest.mark.parametrize("extra", EXTRA_COLUMNS.values(), ids=EXTRA_COLUMNS)
def test_extended_box_requires_yolo_rows(extra, yaml):
    files = make_label_files(CENTERS, SIZES, extra) | yaml
    with pytest.raises(boxwright.InputError, match="yolo_rows=box"):
        read_annotations(files)
    np.testing.assert_allclose(
        read_annotations(files, yolo_rows="box").table.xyxy, CORNERS, atol=1e-6
    )


def test_box_with_outline_requires_yolo_rows():
    outlines = [make_points(*(RECTANGLE * 2)[: 4 + n % 4])[n] for n in range(40)]
    rows = zip(make_label_files(CENTERS, SIZES).items(), outlines, strict=True)
    files = {name: " ".join([box, *map(str, outline)]) for (name, box), outline in rows}
    with pytest.raises(boxwright.InputError, match="yolo_rows=box"):
        read_annotations(files)
    np.testing.assert_allclose(
        read_annotations(files, yolo_rows="box").table.xyxy, CORNERS, atol=1e-6
    )


def test_overhanging_boxes_with_landmarks_require_yolo_rows():
    centers = CENTERS.copy()
    centers[:15, 0] = 1 - SIZES[:15, 0] * 0.35
    with pytest.raises(boxwright.InputError, match="yolo_rows=box"):
        read_annotations(make_label_files(centers, SIZES, centers - SIZES / 5, centers + SIZES / 5))


def test_unlabelled_pose_parses_as_box():
    keypoints = np.tile(np.hstack([CENTERS, np.full((40, 1), 2)]), 4)
    keypoints[::3] = 0
    found = read_annotations(make_label_files(CENTERS, SIZES, keypoints)).table.xyxy
    np.testing.assert_allclose(found, CORNERS, atol=1e-6)


def test_closed_polygons_need_no_option():
    rings = make_points(*RECTANGLE, (-0.5, 0), RECTANGLE[0]) / 4 + 0.25
    np.testing.assert_allclose(
        read_annotations(make_label_files(rings)).table.xyxy, CORNERS / 4 + 0.25, atol=1e-6
    )


def test_oriented_boxes_need_no_option():
    quads = make_points((0, -0.5), (0.5, 0), (0, 0.5), (-0.5, 0)) / 2
    np.testing.assert_allclose(
        read_annotations(make_label_files(quads)).table.xyxy, CORNERS / 2, atol=1e-6
    )


def test_box_like_polygons_require_yolo_rows():
    triangles = make_label_files(make_points((-0.5, -0.5), (0.5, 0), (0, 0.5)) / 4 + 0.25)
    with pytest.raises(boxwright.InputError, match="yolo_rows=polygon"):
        read_annotations(triangles)
    found = read_annotations(triangles, yolo_rows="polygon").table.xyxy
    np.testing.assert_allclose(found, CORNERS / 4 + 0.25, atol=1e-6)
    # Rows that differ in length are outlines.
    varied = {name: row + " .3 .3" * (n % 3) for n, (name, row) in enumerate(triangles.items())}
    assert len(get_corners(read_annotations(varied))) == 40


@pytest.mark.parametrize(
    ("row", "code"),
    [
        *((row, "unreadable_box") for row in ("0 .5 .5", "0 .5 x .2 .2", "0 1.2.3 .5 .2 .2")),
        *((row, "unreadable_box") for row in ("-1 .5 .5 .2 .2", "7 50 50 20 20", "class x y w h")),
        ("0 .3 .4 .4 .40 .3 .2 .1 .6", "ambiguous_row"),  # two rows with no line end between
        ("0 .1 .2 .5 .3 .3 .6 .4", "ambiguous_row"),  # a polygon that is cut off
    ],
)
def test_reader_skips_only_invalid_row(row, code):
    for text in (f"{BOX}\n{row}", f"{row}\n{BOX}"):
        dataset = read_annotations({"a.txt": text})
        assert (get_corners(dataset), count_warnings(dataset)) == (
            [[0.1, 0.2, 0.5, 0.6]],
            {code: 1},
        )
        assert dataset.class_count == 1


def test_edge_polygon_parses_as_polygon():
    assert get_corners(read_annotations(b"0 .9 .8 .9 .7 .95 .7 1 .8 .95 1")) == [[0.9, 0.7, 1, 1]]


def test_few_transposed_boxes_raise_error():
    inside, beyond = (1, 1, 9, 9), (70, 1, 99, 9)
    with pytest.raises(boxwright.InputError, match="seem to be swapped"):
        read_annotations({"a.xml": make_voc_xml(*[inside] * 45, *[beyond] * 5, size=(80, 100))})


def make_transposed_voc():
    pictures = datasets.make_random_dataset(0, 60)
    return datasets.to_voc(
        [datasets.AnnotatedImage(p.name, p.height, p.width, p.boxes) for p in pictures]
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (make_label_files(CORNERS), "corners in place of a center"),
        (
            make_label_files(np.vstack([CORNERS[:35] / 5 + 0.4, CORNERS[35:] / 9 + 0.85])),
            "corners in place",
        ),
        (make_label_files(np.ones((40, 1)), CENTERS, SIZES), "an id before the box"),
        (make_label_files(np.arange(40.0)[:, None], CENTERS, SIZES), "an id before the box"),
        (make_transposed_voc(), "width and height seem to be swapped"),
    ],
)
def test_misread_columns_raise_error(files, cause):
    with pytest.raises(boxwright.InputError, match=cause):
        read_annotations(files)


@pytest.mark.parametrize(("count", "overhang"), [(40, 0.1), (6, 0.5)])
def test_reader_clips_minor_overhang(count, overhang):
    centers = CENTERS.copy()
    centers[:count, 0] = SIZES[:count, 0] * (0.5 - overhang)
    assert (
        count_warnings(read_annotations(make_label_files(centers, SIZES)))["clipped_box"] == count
    )


OTHER_FORMATS = {
    "gt.txt": "1,1,912,484,97,109,0,7,1\n2,1,912,484,97,109,0,7,1\n",  # MOT
    "by chance.txt": "1 1 912 484 97 109\n" * 9 + "1 1 0 0 1 1\n",
    "jde.txt": "0 1 .3 .4 .1 .2\n0 2 .6 .4 .1 .2\n",  # a track id before the box
    "det.txt": "1 -1 794.2 47.5 71.2 174.8 67.5 -1 -1 -1\n",
    "visdrone.txt": "684,8,273,116,0,0,0,0\n406,119,265,70,0,0,0,0\n",
    "dota.txt": "gsd:0.146\n2753 2408 2861 2385 2888 2468 2805 2502 small-vehicle 0\n",
    "wider.txt": "0--Parade/0_Parade_1.jpg\n1\n449 330 122 149 0 0 0 0 0 0\n",
    "counted.txt": "2\n10 20 50 60\n15 25 55 65\n",
    "pixels.txt": "0 10 20 50 60\n",
    "mot.csv": "1,1,912,484,97,109,0,7,1\n",
    "quads.csv": "image,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,1,1,9,2,8,9,2,8\n",
    "sizes.csv": "image,x,y,w,h,label\na.jpg,1,1,9,9,cat\n",
    "rows.json": '{"type": "dataset"}\n{"type": "image", "file": "a.jpg"}\n',
    "rows.ndjson": '{"type": "dataset"}\n{"type": "image", "file": "a.jpg"}\n',
    "sagemaker.json": '{"file": "a.jpg", "annotations": [{"class_id": 0, "left": 1, "top": 2}]}',
    "keyed.json": '{"images": {"a": 1}, "annotations": {"a": []}}',
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_unsupported_format_reports_no_corruption(name):
    for source in ({name: OTHER_FORMATS[name]}, OTHER_FORMATS[name].encode()):
        with pytest.raises(boxwright.InputError, match="format that Boxwright does not") as caught:
            read_annotations(source)
        assert "damaged" not in str(caught.value).lower() and "truncated" not in str(caught.value)


@pytest.mark.parametrize("write", [datasets.to_lines, datasets.to_headerless_csv])
def test_xywh_columns_raise_error(write):
    pictures = datasets.make_random_dataset(0)
    for item in pictures:
        item.boxes = [(name, x1, y1, x2 - x1, y2 - y1) for name, x1, y1, x2, y2 in item.boxes]
    with pytest.raises(boxwright.InputError, match="not the corners"):
        read_annotations(write(pictures), "none")


def make_coco_json(*annotations, categories=()):
    images = [{"id": 1, "width": 100, "height": 80}]
    annotations = [{"image_id": 1, "category_id": 1} | item for item in annotations]
    return json.dumps(
        {"images": images, "annotations": annotations, "categories": categories}
    ).encode()


COCO_BOXES = {
    "turned by CVAT": {"bbox": [10, 25, 40, 20], "attributes": {"rotation": 90.0}},
    "other attributes": {"bbox": [20, 15, 20, 40], "attributes": ["occluded"]},
    "corners": {"bbox": [20, 15, 40, 55], "bbox_mode": 0},
    "corners by name": {"bbox": [20, 15, 40, 55], "bbox_mode": "BoxMode.XYXY_ABS"},
    "a corner and a size": {"bbox": [20, 15, 20, 40], "bbox_mode": 1},
    "a flat polygon": {"segmentation": [20, 15, 40, 30, 25, 55]},
}


@pytest.mark.parametrize("annotation", COCO_BOXES.values(), ids=COCO_BOXES)
def test_coco_reads_box_encodings(annotation):
    assert get_corners(read_annotations(make_coco_json(annotation))) == [[20, 15, 40, 55]]


def test_coco_rejects_invalid_bbox_mode():
    with pytest.raises(boxwright.InputError, match="bbox_mode is 3"):
        read_annotations(make_coco_json({"bbox": [0.1, 0.1, 0.2, 0.2], "bbox_mode": 3}))
    with pytest.raises(boxwright.InputError, match="not the corners"):
        read_annotations(make_coco_json(*[{"bbox": [50, 50, 9, 9], "bbox_mode": 0}] * 2))


def test_crowd_option_keeps_crowds_but_not_ignored():
    crowd, ignored = {"bbox": [1, 1, 2, 2], "iscrowd": 1}, {"bbox": [1, 1, 9, 9], "ignore": True}
    dataset = read_annotations(make_coco_json(crowd, ignored), crowd=True)
    assert (get_corners(dataset), count_warnings(dataset)) == (
        [[1, 1, 3, 3]],
        {"ignored_region": 1},
    )
    with pytest.raises(boxwright.InputError, match="crowd=true"):
        read_annotations(make_coco_json(crowd))


def test_cvat_masks_count_as_single_objects():
    mask = {"bbox": [1, 1, 2, 2], "iscrowd": 1, "segmentation": {"counts": [1], "size": [80, 100]}}
    cvat_mask, box = mask | {"attributes": {"occluded": False}}, {"bbox": [1, 1, 9, 9]}
    dataset = read_annotations(make_coco_json(cvat_mask, cvat_mask, mask, box))
    assert (len(dataset.table.xyxy), count_warnings(dataset)) == (3, {"crowd_region": 1})
    data = make_coco_json(mask, mask, box)
    with pytest.raises(boxwright.InputError, match="2 of 3 objects have iscrowd=1") as caught:
        read_annotations(data)
    fixes = caught.value.suggestions
    assert [len(read_annotations(data, **fix).table.xyxy) for fix in fixes] == [3, 1]


@pytest.mark.parametrize("scores", [RNG.uniform(0.25, 1, (40, 1)), np.ones((40, 1))])
def test_leading_score_requires_yolo_rows(scores):
    files = make_label_files(scores, CENTERS, SIZES)
    with pytest.raises(boxwright.InputError, match="yolo_rows=score-first"):
        read_annotations(files)
    leading = read_annotations(files, yolo_rows="score-first")
    trailing = read_annotations(make_label_files(CENTERS, SIZES, scores))
    np.testing.assert_allclose([leading.table.xyxy, trailing.table.xyxy], [CORNERS] * 2, atol=1e-6)


def test_coco_counts_categories_without_supercategory():
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}]
    categories += [{"id": 9, "name": "_background_"}]
    categories += [{"id": n, "name": f"pet {n}", "supercategory": "pets"} for n in (1, 2, 3)]
    assert (
        read_annotations(make_coco_json({"bbox": [1, 1, 2, 2]}, categories=categories)).class_count
        == 3
    )


def test_coco_chunks_preserve_images_and_classes():
    pictures = datasets.make_random_dataset(0, 1500)
    dataset, boxes = (
        read_annotations(datasets.to_coco(pictures)),
        [b for p in pictures for b in p.boxes],
    )
    assert len(boxes) > 4096  # more than one batch
    assert (get_label_names(dataset), get_corners(dataset)) == (
        [b[0] for b in boxes],
        [list(b[1:]) for b in boxes],
    )
    assert dataset.table.count_boxes_per_image().tolist() == [len(item.boxes) for item in pictures]


def test_labelme_merges_grouped_polygons():
    def make_part(label, group, x):
        return {"label": label, "group_id": group, "points": [[x, 1], [x + 5, 2], [x, 9]]}

    shapes = [
        make_part("a", 0, 10),
        make_part("b", 0, 20),
        make_part("a", 0, 30),
        *[make_part("a", None, 40)] * 2,
    ]
    dataset = read_annotations(json.dumps({"shapes": shapes}).encode(), "none")
    assert [box[::2] for box in get_corners(dataset)] == [[10, 35], [20, 25], [40, 45], [40, 45]]
    rectangles = [item | {"shape_type": "rectangle"} for item in shapes]
    assert (
        len(get_corners(read_annotations(json.dumps({"shapes": rectangles}).encode(), "none"))) == 5
    )


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 45),
        ({"data.yaml": "train: .\nnc: 1"}, 1),
        ({"data.yaml": "train: .\nnc: 50"}, 50),
        ({"data.yaml": "nc: 9\nnames: [a, b]"}, 2),
        ({"obj.data": "classes = 3\nnames = x/my.names", "my.names": "a\nb\nc"}, 3),
        ({"_darknet.labels": "a\nb", "yolov5s.yaml": "nc: 80"}, 2),
    ],
)
def test_class_count_covers_list_and_ids(files, count):
    dataset = read_annotations({"a.txt": f"{BOX}\n44 .5 .5 .2 .2"} | files)
    assert (dataset.class_count, len(get_corners(dataset))) == (max(count, 45), 2)
    assert count_warnings(dataset) == ({"unnamed_class": 1} if count < 45 else {})


def test_reader_selects_shortest_sufficient_class_list():
    lists = {f"{count}_classes.txt": f"class of {count}\n" * count for count in (2, 4, 9)}
    dataset = read_annotations({"a.txt": "2 .5 .5 .2 .2"} | lists)
    assert (dataset.class_count, count_warnings(dataset)) == (4, {"class_list": 2})


def test_commented_yolo_file_parses_as_yolo():
    assert read_annotations(f"# flamingo, xmin\n{BOX}".encode()).format == "yolo"


def test_numeric_csv_parses_as_csv():
    dataset = read_annotations(b"image,xmin,ymin,xmax,ymax\n1,0.3,0.3,0.4,0.4\n")
    assert (dataset.format, get_corners(dataset)) == ("csv", [[0.3, 0.3, 0.4, 0.4]])


def test_csv_accepts_image_named_sum():
    text = "filename,class,xmin,ymin,xmax,ymax\nsum,cat,1,1,9,9\na,dog,1,1,8,8\nSum,2,2,2,17,17"
    assert get_label_names(read_annotations(text.encode(), "none")) == ["cat", "dog"]
