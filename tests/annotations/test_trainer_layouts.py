"""Every layout gives the boxes that its trainer would learn from, however it arrives."""

import json

import numpy as np
import pytest

import boxwright
from tests.annotations import layouts
from tests.helpers import count_warnings, make_voc_xml, read_annotations
from tests.reference import datasets
from tests.reference.datasets import Link, pack_tar, pack_zip, write_files

parametrize_layouts = pytest.mark.parametrize(
    "layout", layouts.LAYOUTS, ids=lambda item: item.__name__
)
EXPECTED_WARNINGS = {"in_no_split", "other_format", "duplicate_image", "size_from_image"}
EXPECTED_WARNINGS |= {"held_out_size_from_image"}
ROW = "0 .5 .5 .2 .2"


def split_at_random(seed):
    pictures = datasets.make_random_dataset(seed, 14)
    order = np.random.default_rng(seed).permutation(14)
    return [[pictures[row] for row in rows] for rows in np.split(order, [8, 12])]


def list_pixel_sizes(pictures):
    return sorted([x2 - x1, y2 - y1] for item in pictures for _, x1, y1, x2, y2 in item.boxes)


def fit_one_anchor(source, api=boxwright, **options):
    return api.fit_anchors(source, **{"k": 1, "method": "kmeans", "resize": "none"} | options)


def list_result_sizes(result):
    return sorted(result.sizes.round(4).tolist())


@pytest.fixture(scope="module")
def client(server):
    with boxwright.Client(server.url) as client:
        yield client


@parametrize_layouts
@pytest.mark.parametrize("seed", range(3))
def test_containers_return_training_boxes(layout, seed, tmp_path):
    train, val, test = split_at_random(seed)
    files = layout(train, val, test)
    nested_files = {f"pets v2/{name}": content for name, content in files.items()}
    for source in (
        write_files(files, tmp_path),
        pack_zip(files),
        pack_zip(nested_files),
        pack_tar(files),
    ):
        result = fit_one_anchor(source)
        assert list_result_sizes(result) == list_pixel_sizes(train)
        assert result.holdout.boxes == len(list_pixel_sizes(val))
        assert count_warnings(result).keys() <= EXPECTED_WARNINGS
        repeated = fit_one_anchor(source, split=result.options.split)
        assert list_result_sizes(repeated) == list_pixel_sizes(train)


@parametrize_layouts
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_client_matches_local_call(layout, resize, client, tmp_path):
    extra_files = {"notes.docx": "x", "weights.pt": "x", "gone.txt": Link("nowhere.txt")}
    write_files(layout(*split_at_random(0)) | extra_files, tmp_path)
    sources = [tmp_path, *tmp_path.rglob("*.yaml"), *tmp_path.rglob("*.data")]
    for source in sources + sorted(tmp_path.glob("labels/*"))[:1]:
        local = fit_one_anchor(source, resize=resize)
        assert fit_one_anchor(source, client, resize=resize).render() == local.render()


@pytest.mark.parametrize(
    "layout",
    [
        *(
            layouts.build_yolov5_layout,
            layouts.build_yolov5_voc_layout,
            layouts.build_roboflow_layout,
            layouts.build_moved_from_windows_layout,
        ),
        *(
            layouts.build_yolov7_lists_layout,
            layouts.build_darknet_layout,
            layouts.build_linked_directories_layout,
        ),
    ],
)
def test_dataset_config_locates_files(layout, tmp_path):
    train, val, test = split_at_random(0)
    write_files(layout(train, val, test), tmp_path / "set")
    (description,) = [*tmp_path.rglob("*.yaml"), *tmp_path.rglob("*.data")]
    result = fit_one_anchor(description)
    assert (list_result_sizes(result), result.holdout.boxes) == (
        list_pixel_sizes(train),
        len(list_pixel_sizes(val)),
    )
    assert result.dataset.num_classes == 3
    assert {item.name for item in result.classes} == set(datasets.CLASSES)


@pytest.mark.parametrize("root", ["../datasets/pets", "{}/datasets/pets"])
def test_yaml_resolves_from_trainer_directory(root, tmp_path, monkeypatch):
    train, val, test = split_at_random(0)
    files = layouts.build_yolov5_layout(train, val, test)
    yaml = files.pop("pets.yaml").replace("../datasets/pets", root.format(tmp_path))
    write_files(files, tmp_path / "datasets/pets")
    write_files(layouts.make_images_and_labels(test, "images/a"), tmp_path / "datasets/other")
    monkeypatch.chdir(write_files({"data/pets.yaml": yaml}, tmp_path / "yolov5"))
    assert list_result_sizes(fit_one_anchor("data/pets.yaml")) == list_pixel_sizes(train)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: images/gone\nval: images/val", "train=images/gone, which does not exist"),
        ("train: ../train/images", "train=../train/images, which does not exist"),
        ("nc: 80\nanchors: 3", "has no train key"),
        ('names: [a]\ntrain: "C:\\Users"', "not valid YAML at line 2"),
    ],
)
def test_invalid_yaml_raises_error(text, cause, tmp_path):
    write_files({"data.yaml": text, "labels/val/a.txt": ROW}, tmp_path)
    with pytest.raises(boxwright.InputError, match=cause):
        fit_one_anchor(tmp_path / "data.yaml")


@pytest.mark.parametrize("text", ["train: /content/pets/images", "Train: images  # as CVAT has it"])
def test_yaml_finds_adjacent_images(text, tmp_path):
    train, _, _ = split_at_random(0)
    write_files(layouts.make_images_and_labels(train, "images") | {"data.yaml": text}, tmp_path)
    assert list_result_sizes(fit_one_anchor(tmp_path / "data.yaml")) == list_pixel_sizes(train)


@pytest.mark.parametrize("directory", ["images/train", "train/images"])
def test_label_directory_finds_adjacent_images(directory, tmp_path):
    train, val, _ = split_at_random(0)
    files = layouts.make_images_and_labels(train, directory) | layouts.make_images_and_labels(
        val, directory.replace("train", "val")
    )
    result = fit_one_anchor(write_files(files, tmp_path) / directory.replace("images", "labels"))
    assert (list_result_sizes(result), result.warnings) == (list_pixel_sizes(train), [])


@pytest.mark.parametrize("pack", [pack_zip, pack_tar])
def test_upload_paths_stay_inside_upload(pack, tmp_path, monkeypatch):
    outside = {"labels/far/a.txt": ROW, "far.txt": "labels/far/a.jpg", "far.names": "secret"}
    monkeypatch.chdir(write_files(outside, tmp_path))
    traversal = "../" * 12 + str(tmp_path)
    for start in (tmp_path, traversal, "."):
        for pointer in (
            {"data.yaml": f"path: {start}\ntrain: images/far\nnames: far.names"},
            {"data.yaml": f"train: {start}/far.txt\nval: {start}/labels/far\nnames: [a]"},
            {"obj.data": f"train = {start}/far.txt\nnames = {start}/far.names"},
            {"train.txt": f"{start}/labels/far/a.jpg"},
            {"a.txt": Link(f"{start}/labels/far/a.txt")},
            {"train": Link(f"{start}/labels"), "obj.names": Link(f"{start}/far.names")},
        ):
            result = fit_one_anchor(
                pack({"own/b.txt": "0 .5 .5 .25 .25"} | pointer), resize="stretch"
            )
            assert result.sizes.tolist() == [[104, 104]]
            assert count_warnings(result).keys() & {"unused_splits", "broken_link"}
            assert b"secret" not in result.render()


def test_uploaded_yaml_does_not_read_disk(tmp_path):
    write_files({"labels/a.txt": ROW}, tmp_path)
    with pytest.raises(boxwright.InputError, match="config without its labels"):
        fit_one_anchor(f"path: {tmp_path}\ntrain: labels\nval: labels\n".encode())


def test_reader_accounts_for_every_file():
    used = datasets.to_voc(datasets.make_random_dataset(0, 60))
    ignored = ["README.md", "LICENSE", "train.py", "best.pt", "a.jpg", "hyp.yaml", ".git/HEAD"]
    counted = {f"calib/{number}.txt": "P0: 1 2 3" for number in range(30)}
    counted |= {f"labels/{number}.txt": ROW for number in range(5)}
    counted |= {"more.zip": "x", "a.xml.bak": "x", "gt.mat": "x", "results.csv": "epoch,loss\n1,2"}
    counted |= {"notes.json": "[]", "cut.json": '{"images', "project.xml": "<project/>"}
    counted |= {"empty.txt": "", "gone.xml": Link("/gone"), "data.yaml": "train: x\nnames: [a]"}
    counted |= {
        "Annotations/old/a.xml": make_voc_xml((1, 1, 5, 5)),
        "runs/detect/exp/labels/a.txt": ROW,
    }
    dataset = read_annotations(used | dict.fromkeys(ignored, "x") | counted)
    assert len(dataset.table.files) == len(used)
    assert sum(notice.count for notice in dataset.warnings) == len(counted)


def test_untidy_inputs_match_expected_results(real_data):
    for name, case in json.loads((real_data / "untidy/cases.json").read_text()).items():
        try:
            result = fit_one_anchor(
                real_data / "untidy" / name, **{"resize": None} | case["options"]
            )
        except boxwright.InputError as error:
            assert case.get("or_refused"), name
            is_known = error.code in ("ambiguous_rows", "boxes_outside_images")
            assert is_known or "an id before the box" in str(error), name
            continue
        assert result.dataset.boxes == case["boxes"], name
        assert result.dataset.num_classes == case.get("num_classes", result.dataset.num_classes)
        assert result.warnings or not case.get("warns"), name
        if "median" in case:
            assert np.abs(result.anchors[0] - case["median"]).max() <= 1, name
