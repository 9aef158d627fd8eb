import zipfile

import pytest

import boxwright
from tests.helpers import count_warnings, get_corners, make_voc_xml, read_annotations
from tests.reference import datasets


def make_xml_files(*paths):
    """The nth file has one box that is n pixels wide."""
    return {path: make_voc_xml((0, 0, number, 5)) for number, path in enumerate(paths, 1)}


def read_widths(files, **options):
    return sorted(box[2] for box in get_corners(read_annotations(files, **options)))


THREE_FILES = make_xml_files("Annotations/a.xml", "Annotations/b.v2.xml", "Annotations/c.xml")
LAYOUTS = {
    "ImageSets": THREE_FILES
    | {
        "ImageSets/Main/train.txt": "a\nb.v2\n",
        "ImageSets/Main/val.txt": "c",
        "ImageSets/Main/cat_train.txt": "a 1",
        "ImageSets/Layout/train.txt": "c",
    },
    "VoTT": THREE_FILES
    | {
        "ImageSets/Main/cat_train.txt": "a.jpg 1\nb.v2.jpg -1",
        "ImageSets/Main/cat_val.txt": "c.jpg  1",
    },
    "darknet lists": THREE_FILES
    | {"train.txt": "data/obj/a.jpg\r\nD:\\obj\\b.v2.JPG", "valid.txt": "obj/c.jpg"},
    "folders": make_xml_files(
        "test_set/train2017/a.xml", "test_set/train2017/b.xml", "test_set/valid/a.xml"
    ),
    "file names": make_xml_files("train_1.xml", "train_2.xml", "val_1.xml"),
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_split_option_selects_images(files):
    assert read_widths(files, split=["all"]) == read_widths(files, split=["trainval"]) == [1, 2, 3]
    assert (read_widths(files, split=["train"]), read_widths(files, split=["val"])) == ([1, 2], [3])
    with pytest.raises(boxwright.OptionError, match="Splits found: train, val"):
        read_annotations(files, split=["test"])


def test_root_directory_names_split_only_by_whole_name():
    files = make_xml_files("test_project/extra/a.xml", "test_project/test/b.xml")
    assert read_widths(files, split=["test"]) == [2]
    assert (
        read_annotations(make_xml_files("test_project/a.xml", "test_project/train_07.xml")).splits
        == []
    )
    assert read_annotations(make_xml_files("train2017/xml/a.xml")).splits == ["train"]


def test_image_lists_apply_to_own_dataset():
    files = make_xml_files("2007/Annotations/a.xml", "2012/Annotations/a.xml")
    files |= {"2007/ImageSets/Main/train.txt": "a\ngone", "2012/ImageSets/Main/val.txt": "a"}
    assert read_widths(files, split=["train"]) == [1]
    assert count_warnings(read_annotations(files, split=["train"])) == {"listed_image_missing": 1}


def test_classes_and_difficult_filter_boxes():
    hard = make_voc_xml((0, 0, 2, 5), name="dog").replace(
        "<bndbox>", "<difficult> 1 </difficult><bndbox>"
    )
    files = {"a.xml": make_voc_xml((0, 0, 1, 5)), "b.xml": hard}
    assert (read_widths(files, classes=["dog"]), read_widths(files, difficult=False)) == ([2], [1])
    with pytest.raises(boxwright.OptionError, match="Classes found: cat, dog"):
        read_annotations(files, classes=["Dog"])


def test_nested_annotations_require_include():
    files = make_xml_files("Annotations/a.xml", "Annotations/backup/b.xml")
    assert (read_widths(files), count_warnings(read_annotations(files))) == (
        [1],
        {"nested_folder": 1},
    )
    assert read_annotations(files).folders == ["Annotations", "Annotations/backup"]
    assert (
        read_widths(files, include="backup") == read_widths(files, include="*/backup/*.xml") == [2]
    )
    assert read_widths(make_xml_files("Annotations/x/a.xml", "Annotations/y/a.xml")) == [1, 2]
    with pytest.raises(
        boxwright.OptionError, match="Directories found: Annotations, Annotations/backup"
    ):
        read_annotations(files, include="nothing")


def test_duplicates_count_once_and_equal_names_twice():
    files = make_xml_files("all/a.xml", "other/a.xml")
    files |= dict.fromkeys(["train/a.xml", "all/a - Copy.xml", "all/b.xml"], files["all/a.xml"])
    assert read_widths(files, split=["all"]) == [1, 1, 2]
    assert count_warnings(read_annotations(files, split=["all"])) == {"duplicate_image": 2}
    assert read_widths(files, split=["train"]) == [1]


def test_discovery_selects_one_of_two_formats():
    pictures = datasets.make_random_dataset(0, 40)
    files = datasets.to_voc(pictures) | datasets.to_yolo(pictures)
    dataset = read_annotations(files)
    assert (dataset.format, count_warnings(dataset)) == ("voc", {"other_format": 40})
    assert len(read_annotations(files, annotations="yolo").table.xyxy) == len(dataset.table.xyxy)
    with pytest.raises(boxwright.OptionError, match="Formats found: voc, yolo"):
        read_annotations(files, annotations="coco")


def test_label_file_accepts_reserved_name():
    files = {f"{name}.txt": f"0 .5 .5 .{len(name)} .5" for name in ("a", "test", "labels")}
    dataset = read_annotations(files)
    assert (len(dataset.table.xyxy), dataset.table.labels, dataset.warnings) == (3, ["0"], [])


def test_duplicate_csv_files_do_not_increase_coverage():
    pictures = datasets.make_random_dataset(0)
    duplicates = dict.fromkeys(["all.csv", "train.csv"], datasets.to_csv(pictures)["labels.csv"])
    assert read_annotations(datasets.to_voc(pictures) | duplicates).format == "voc"


def test_stray_file_does_not_select_format():
    dataset = read_annotations(
        datasets.to_yolo(datasets.make_random_dataset(0)) | make_xml_files("stray.xml")
    )
    assert (dataset.format, count_warnings(dataset)) == ("yolo", {"other_format": 1})


def read_splits(files, **options):
    """The splits and the widths that are fitted, and those that are held out."""
    dataset = read_annotations(files, **options)
    held_out = sorted(dataset.held_out.xyxy[:, 2].tolist()) if dataset.held_out else None
    return dataset.fitted_splits, read_widths(files, **options), dataset.held_out_split, held_out


def make_image_sets(**lists):
    return THREE_FILES | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}


SPLIT_FILES = make_xml_files("train/a.xml", "val/b.xml", "test/c.xml")
SPLIT_CASES = {
    "val is scored": (SPLIT_FILES, None, (["train"], [1], "val", [2])),
    "also when train is asked for": (SPLIT_FILES, "train", (["train"], [1], "val", [2])),
    "test where val is fitted": (SPLIT_FILES, "train,val", (["train", "val"], [1, 2], "test", [3])),
    "all": (SPLIT_FILES, "all", (["all"], [1, 2, 3], None, None)),
    "all of a set with no splits": (THREE_FILES, "ALL", (["all"], [1, 2, 3], None, None)),
    "nothing would be left": (
        make_xml_files("val/a.xml", "test/b.xml"), None, (["all"], [1, 2], None, None)
    ),
    "folders that are not held out": (
        make_xml_files("train/a.xml", "extra/b.xml", "test/c.xml"),
        None,
        (["train", "rest"], [1, 2], "test", [3]),
    ),
    "a word that is joined to the split's": (
        make_xml_files("trainset/a.xml", "TestImages/b.xml"), None, (["train"], [1], "test", [2])
    ),
    "words that capitals divide": (
        make_xml_files("petsTrain/a.xml", "VOCValAnnotations/b.xml", "Interval/c.xml"),
        None,
        (["train", "rest"], [1, 3], "val", [2]),
    ),
    "TrainVal is trainval": (
        make_xml_files("petsTrainVal/a.xml", "petsTest/b.xml"),
        None,
        (["trainval"], [1], "test", [2]),
    ),
    "other words for val": (
        make_xml_files("train/a.xml", "eval/b.xml", "minival2014/c.xml", "medieval/d.xml"),
        None,
        (["train", "rest"], [1, 4], "val", [2, 3]),
    ),
    "a list named eval": (
        THREE_FILES | {"train.txt": "a.jpg", "eval.txt": "c.jpg"},
        None,
        (["train"], [1], "val", [3]),
    ),
    "words inside train and val": (
        make_xml_files("train/test_tube/a.xml", "val/car/b.xml", "val/train/c.xml"),
        None,
        (["train"], [1], "val", [2, 3]),
    ),
    "words inside train and test": (
        make_xml_files("train/CrashTest/a.xml", "test/obj_train_data/b.xml"),
        None,
        (["train"], [1], "test", [2]),
    ),
    "a split inside another": (
        make_xml_files("training/a.xml", "training/my_val/b.xml", "testing/c.xml"),
        None,
        (["train"], [1], "val", [2]),
    ),
    "train_val is trainval": (
        make_xml_files("train_val/a.xml", "test/b.xml"), None, (["trainval"], [1], "test", [2])
    ),
    "train_test is no split": (
        make_xml_files("train_val_test/a.xml", "more/b.xml"), None, (["all"], [1, 2], None, None)
    ),
    "most images are not held out by a name alone": (
        make_xml_files("test_rig/a.xml", "test_rig/b.xml", "field/c.xml"),
        None,
        (["all"], [1, 2, 3], None, None),
    ),
    "the trainer's keys come before CVAT's": (
        make_xml_files("a/a.xml", "b/b.xml", "c/c.xml")
        | {"data.yaml": "train: a\nval: b\nTrain: c\nValidation: c"},
        None,
        (["train"], [1], "val", [2]),
    ),
    "a yaml of another layout": (
        make_xml_files("labels/train/a.xml", "labels/val/b.xml")
        | {"data.yaml": "train: ../train/images\nval: ../valid/images"},
        None,
        (["train"], [1], "val", [2]),
    ),
    "trainval covers val": (
        make_image_sets(trainval="a\nb.v2", train="a", val="b.v2", test="c"),
        None,
        (["trainval"], [1, 2], "test", [3]),
    ),
    "a trainval that holds test is none": (
        make_image_sets(trainval="b.v2\nc", train="a", val="b.v2", test="c"),
        None,
        (["train"], [1], "val", [2]),
    ),
    "val overlaps train": (
        make_image_sets(train="a\nb.v2", val="b.v2\nc"), None, (["train"], [1, 2], "val", [3])
    ),
    "val holds a copy from train": (
        SPLIT_FILES | {"val/a.xml": SPLIT_FILES["train/a.xml"]}, None, (["train"], [1], "val", [2])
    ),
    "only a test list": (make_image_sets(test="c"), None, (["rest"], [1, 2], "test", [3])),
    "darknet's lists before ImageSets": (
        make_image_sets(train="a", val="c") | {"train.txt": "c.jpg", "test.txt": "a.jpg"},
        None,
        (["train"], [3], "test", [1]),
    ),
    "a list of another name": (make_image_sets(night="c"), "night", (["night"], [3], None, None)),
    "names with spaces": (
        make_xml_files("photo 1.xml", "photo 2.xml", "photo.xml")
        | {"ImageSets/Main/train.txt": "photo 1", "ImageSets/Main/val.txt": "photo 2  -1"},
        None,
        (["train"], [1], "val", [2]),
    ),
    "images of a kind that we do not open": (
        THREE_FILES | {"train.txt": "scans/a.dcm", "valid.txt": "b.v2.dcm"},
        None,
        (["train"], [1], "val", [2]),
    ),
    "a list of images and their XML": (
        THREE_FILES
        | {"train.txt": "./images/a.jpg ./annotations/a.xml", "val_list.txt": "c.jpg c.xml"},
        None,
        (["train"], [1], "val", [3]),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("files", "split", "expected"), SPLIT_CASES.values(), ids=SPLIT_CASES)
def test_selector_assigns_fitted_and_held_out_images(files, split, expected):
    assert read_splits(files, split=split) == expected


def make_cvat_xml(subset, width):
    box = f'<box label="cat" xtl="0" ytl="0" xbr="{width}" ybr="5"/>'
    image = f'<image name="{width}.jpg" subset="{subset}" width="99" height="99">{box}</image>'
    return f"<annotations>{image}</annotations>"


def test_cvat_subset_accepts_any_name():
    files = {"a.xml": make_cvat_xml("Train day", 1), "b.xml": make_cvat_xml("val_day", 2)}
    assert (read_splits(files), read_widths(files, split="val_day")) == (
        (["train"], [1], "val", [2]),
        [2],
    )
    files = {
        "train/annotations.xml": make_cvat_xml("default", 1),
        "val/annotations.xml": make_cvat_xml("default", 2),
    }
    assert read_splits(files) == (["train"], [1], "val", [2])


def test_held_out_boxes_share_filters_and_repairs():
    files = SPLIT_FILES | {
        "val/d.xml": make_voc_xml((90, 0, 120, 5)),
        "val/e.xml": make_voc_xml((0, 0, 9, 5), name="x"),
    }
    assert read_splits(files, classes="cat")[3] == [2, 100]
    assert count_warnings(read_annotations(files))["held_out_clipped_box"] == 1


def test_held_out_fault_does_not_stop_fit():
    files = make_xml_files("train/a.xml") | {"val/b.xml": make_voc_xml((0, 0, 2, 5), size=None)}
    assert read_splits(files) == (["train"], [1], None, None)
    assert count_warnings(read_annotations(files)) == {"held_out_unusable": 1}


def make_label_files(*paths):
    """The nth file has one box with x2 = n / 10."""
    return {path: f"0 {number / 20} .5 {number / 10} .5" for number, path in enumerate(paths, 1)}


def test_yaml_excludes_labels_in_no_split():
    files = make_label_files("train/labels/a.txt", "validate/labels/b.txt", "old/labels/c.txt")
    files["data.yaml"] = "train: ../train/images\nval: ../valid/images\ntest:\nnames: [a]"
    assert read_splits(files) == (["train"], [0.1], None, None)
    assert count_warnings(read_annotations(files)) == {"unmatched_path": 1, "in_no_split": 2}
    assert (read_widths(files, split="all"), read_annotations(files, split="all").warnings) == (
        [0.1, 0.2, 0.3],
        [],
    )


def test_unmatched_yaml_falls_back_to_names():
    files = make_label_files("labels/train/a.txt", "labels/val/b.txt")
    files["data.yaml"] = "train: images/x\nval: images/y\nnames: [a]"
    assert read_splits(files) == (["train"], [0.1], "val", [0.2])
    assert count_warnings(read_annotations(files)) == {"unused_splits": 1}


def test_discovery_selects_best_matching_yaml():
    files = make_label_files("datasets/mine/labels/train/a.txt", "datasets/mine/labels/val/b.txt")
    splits = "train: images/train\nval: images/val\n"
    files["yolov5/data/Other.yaml"] = f"path: ../datasets/other\n{splits}names: [a, b, c]"
    files["yolov5/data/mine.yaml"] = f"path: ../datasets/mine\n{splits}names: [a]"
    assert (
        read_annotations(files).class_count,
        count_warnings(read_annotations(files))["unused_splits"],
    ) == (1, 1)


def test_discovery_merges_disjoint_yamls():
    files = make_label_files(
        *(f"{top}/labels/{split}/a.txt" for split in "xy" for top in ("one", "two"))
    )
    files |= dict.fromkeys(["one/data.yaml", "two/data.yaml"], "train: images/x\nval: images/y")
    assert read_splits(files) == (["train"], [0.1, 0.2], "val", [0.3, 0.4])


def test_image_list_matches_within_its_directory():
    files = make_label_files("labels/day/1.txt", "labels/night/2.txt")
    files |= {"train.txt": "images/day/1.jpg\nimages/day/2.jpg", "val.txt": "images/night/2.jpg"}
    assert read_splits(files) == (["train"], [0.1], "val", [0.2])


def test_split_excludes_backups_of_labels():
    files = make_label_files(
        "x/labels/a.txt", "x/backup/a.txt", "x/more/b.txt", "x/new/labels/c.txt"
    )
    files |= {"data.yaml": "train: x"}
    assert (read_widths(files), count_warnings(read_annotations(files))) == (
        [0.1, 0.3, 0.4],
        {"in_no_split": 1},
    )


@pytest.mark.parametrize("top", ["my_imagesets", "ImageSets/pets"])
def test_dataset_accepts_parent_named_imagesets(top):
    assert read_widths(make_label_files(f"{top}/labels/a.txt")) == [0.1]


@pytest.mark.parametrize(
    ("current", "stale"),
    [
        ("labels/day", "labels_old/day"),
        ("Annotations", "old annotations"),
        ("labels", "labels/backup"),
        ("pets/labels", "pets - Copy (2)/labels"),
    ],
)
def test_reader_excludes_stale_labels(current, stale):
    paths = [f"{current}/a.txt", "night/labels/a.txt", f"{stale}/a.txt", f"{stale}/deleted.txt"]
    files = make_label_files(*paths)
    assert read_widths(files) == read_widths(files, split="all") == [0.1, 0.2]
    assert count_warnings(read_annotations(files)) == {"stale_labels": 2}
    assert read_widths(files, include=stale) == [0.3, 0.4]


def test_reader_excludes_stale_multi_image_file():
    files = {"boxes.txt": "a.jpg 0,0,1,5,0", "boxes_old.txt": "a.jpg 0,0,2,5,0"}
    assert read_widths(files, resize="none") == [1]


@pytest.mark.parametrize("directories", [("labels", "labels_v2"), ("labels_a", "labels_b")])
def test_conflicting_versions_require_include(directories):
    files = make_label_files(*(f"{directory}/a.txt" for directory in directories))
    with pytest.raises(boxwright.InputError, match=" and ".join(directories)) as caught:
        read_annotations(files)
    widths = [read_widths(files, **suggestion) for suggestion in caught.value.suggestions]
    assert widths == [[0.1], [0.2], [0.1, 0.2]]
    assert read_widths(dict.fromkeys(files, "0 .1 .5 .2 .5")) == [0.2]


@pytest.mark.parametrize("paths", [("train_labels", "val_labels"), ("old", "new"), ("v1", "v2")])
def test_reader_keeps_distinct_images_with_equal_names(paths):
    files = make_label_files(*(f"{path}/a.txt" for path in paths))
    assert read_widths(files, split="all") == [0.1, 0.2]


def test_reader_counts_complementary_files_with_warning():
    files = {"things.txt": "a.jpg 0,0,1,5,0\nb.jpg 0,0,2,5,0", "stuff.txt": "a.jpg 0,0,3,5,0"}
    dataset = read_annotations(files, "none", image_size=9)
    assert (len(dataset.table.xyxy), count_warnings(dataset)["annotated_twice"]) == (3, 2)


@pytest.mark.parametrize(
    "directories",
    [
        ("covid_test", "face_mask", "glove"),
        ("test_tube_1", "test_tube_2", "toy_train", "glove", "mask"),
        ("ValSugana", "Trento", "Garda"),
    ],
)
def test_class_directory_forms_no_split(directories):
    dataset = read_annotations(make_label_files(*(f"{name}/{name}.txt" for name in directories)))
    assert (len(dataset.table.files), dataset.held_out) == (len(directories), None)


@pytest.mark.parametrize("names", [("train", "test_tube", "car"), ("test", "control", "blank")])
def test_directory_named_after_class_forms_no_split(names):
    files = {f"{name}/a.xml": make_voc_xml((0, 0, 9, 5), name=name) for name in names}
    assert len(read_annotations(files).table.files) == 3


@pytest.mark.parametrize(
    "directories",
    [
        ("pets", "pets_test"),
        ("day_train", "night_test"),
        ("train", "extra_test"),
        ("x", "test_set"),
    ],
)
def test_qualified_name_with_counterpart_forms_split(directories):
    files = make_xml_files(*(f"{directory}/a.xml" for directory in directories))
    assert read_splits(files)[1:] == ([1], "test", [2])


@pytest.mark.parametrize(
    ("name", "config"), [("obj.data", "train = data/train.txt"), ("data.yaml", "train: train.txt")]
)
def test_discovery_reads_hundreds_of_exports(name, config):
    files = {}
    for task in range(300):
        files[f"{task}/{name}"], files[f"{task}/obj.names"] = config, "cat"
        files[f"{task}/train.txt"] = "data/obj_train_data/frame.jpg"
        files[f"{task}/obj_train_data/frame.txt"] = f"0 .5 .5 {0.1 + task / 1000} .5"
    dataset = read_annotations(files)
    assert (len(dataset.table.xyxy), dataset.warnings) == (300, [])


def test_overlapping_configs_exceed_limit():
    files = {f"labels/{index}.txt": "0 .5 .5 .2 .2" for index in range(1000)}
    files |= {f"{index}.data": "train = labels" for index in range(300)}
    with pytest.raises(boxwright.LimitError, match="Over 256 dataset configs"):
        read_annotations(files)


@pytest.mark.parametrize("task", ["detect", "predict-seg"])
def test_discovery_excludes_predictions_by_default(task):
    files = make_label_files("labels/a.txt", f"runs/{task}/exp/labels/b.txt")
    assert (read_widths(files), count_warnings(read_annotations(files))) == (
        [0.1],
        {"predictions": 1},
    )
    assert read_widths(files, split=read_annotations(files).fitted_splits) == [0.1]
    assert (read_widths(files, split="all"), read_widths(files, include="runs")) == (
        [0.1, 0.2],
        [0.2],
    )
    assert read_widths(make_label_files("runs/detect/exp/labels/b.txt")) == [0.1]


def test_full_list_outranks_partial_xml():
    pictures = datasets.make_random_dataset(0, 30)
    few, full = datasets.to_voc(pictures[:10]), datasets.to_lines(pictures, "train.txt")
    dataset = read_annotations(few | full, "none")
    assert (dataset.format, count_warnings(dataset)) == ("lines", {"other_format": 10})


def test_box_lists_supply_splits_to_xml():
    pictures = datasets.make_random_dataset(0)
    files = datasets.to_voc(pictures) | datasets.to_lines(pictures[:9], "train.txt")
    dataset = read_annotations(files | datasets.to_lines(pictures[9:], "val.txt"))
    assert (dataset.format, len(dataset.table.files), len(dataset.held_out.files)) == ("voc", 9, 3)


def test_yaml_outranks_data_file():
    files = make_label_files("labels/x/a.txt", "labels/y/b.txt")
    files |= {"obj.data": "train = images/y", "my.yaml": "train: images/x\nval: images/y"}
    assert read_widths(files) == [0.1]


def test_config_path_resolves_to_nearest_labels_directory():
    files = make_label_files("b/v1/labels/x/a.txt", "b/v1/images/x/a.txt", "a/labels/x/a.txt")
    assert read_widths(files | {"b/cfg/data.yaml": "train: /mnt/images/x"}) == [0.1]


def test_file_name_outranks_image_directory():
    lists = {"train.txt": "train2017/a.jpg 0,0,1,5,0", "val.txt": "train2017/b.jpg 0,0,2,5,0"}
    assert read_splits(lists, resize="none") == (["train"], [1], "val", [2])


def test_corrupt_split_list_raises_error():
    data = datasets.pack_zip(make_image_sets(train="b.v2\n", val="c"), zipfile.ZIP_STORED)
    with pytest.raises(boxwright.InputError, match=r"train\.txt' is damaged"):
        read_annotations(data.replace(b"b.v2\n", b"b.v3\n"))


def test_yaml_selects_format_unless_split_is_all():
    pictures = datasets.make_random_dataset(0)
    files = datasets.to_voc(pictures) | datasets.to_yolo(pictures) | {"data.yaml": "train: images"}
    assert (read_annotations(files).format, read_annotations(files, split="all").format) == (
        "yolo",
        "voc",
    )


def test_discovery_parses_all_multi_image_files():
    pictures = datasets.make_random_dataset(0, 60)
    parts = (datasets.to_coco(pictures[row : row + 3]) for row in range(0, 60, 3))
    files = {f"{row}.json": part["instances.json"] for row, part in enumerate(parts)}
    assert len(read_annotations(files | datasets.to_voc(pictures[:20])).table.files) == 60
