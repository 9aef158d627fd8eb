"""The class count is the one that a trainer needs for these files."""

import pytest

import boxwright
from tests.helpers import count_warnings, get_label_names, make_voc_xml, read_annotations

YOLO_FILES = {"a.txt": "0 .5 .5 .2 .2\n1 .5 .5 .3 .3", "classes.txt": "cat\nbird\nfox"}


def make_csv(**columns):
    rows = [",".join(["a.jpg,99,99,1,1,9,9", *row]) for row in zip(*columns.values(), strict=True)]
    header = ",".join(["filename,width,height,xmin,ymin,xmax,ymax", *columns])
    return {"boxes.csv": "\n".join([header, *rows])}


def make_voc_files(*names):
    return {f"{name}.xml": make_voc_xml((1, 1, 9, 9), name=name) for name in names}


@pytest.mark.parametrize("heading", ["category_id", "Species", "type", "Klasse", "类别"])
def test_csv_detects_class_heading(heading):
    dataset = read_annotations(make_csv(id="123", score=[".5", ".6", ".7"], **{heading: "aba"}))
    assert (get_label_names(dataset), dataset.class_count) == (list("aba"), 2)


@pytest.mark.parametrize("columns", [{"Tierart": "abc"}, {"Tierart": "abc", "type": "xxy"}])
def test_unknown_class_heading_requires_class_column(columns):
    files = make_csv(**columns)
    with pytest.raises(boxwright.OptionError, match="class column") as caught:
        read_annotations(files)
    counts = [read_annotations(files, **fix).class_count for fix in caught.value.suggestions]
    assert counts == ([3, 2, 1] if "type" in columns else [3, 1])
    with pytest.raises(boxwright.OptionError, match="class_column='x' matches no column"):
        read_annotations(files, class_column="x")


def test_class_column_overrides_detected_heading():
    files = make_csv(label="aaa", breed="xyz")
    assert read_annotations(files).class_count == 1
    assert read_annotations(files, class_column="Breed").class_count == 3


def test_csv_without_class_candidates_has_one_class():
    files = make_csv(camera="xxx", blur=["0.5", "1", "0.25"], area="789")
    assert read_annotations(files).class_count == 1


def test_ambiguous_csv_does_not_block_another_format():
    assert read_annotations(make_csv(Tierart="abc") | make_voc_files("a")).format == "voc"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (make_csv(label="027"), 8),
        (make_csv(label=["1.0", "3.0"]), 4),
        (make_csv(label=["4006381333931", "7"]), 2),
        (make_csv(label="7a"), 2),
        (make_voc_files("0", "2", "7"), 8),
        (make_voc_files("30", "50", "70"), 3),
    ],
)
def test_integer_ids_count_up_to_highest_id(files, expected):
    assert read_annotations(files).class_count == expected


@pytest.mark.parametrize(
    ("files", "classes", "expected"),
    [(YOLO_FILES, "bird", 3), (make_csv(label="027"), "2", 8), (make_voc_files(*"abc"), "b", 1)],
)
def test_classes_option_preserves_count_of_ids(files, classes, expected):
    dataset = read_annotations(files, classes=classes)
    assert (get_label_names(dataset), dataset.class_count) == ([classes], expected)


def test_id_beyond_class_list_raises_class_count():
    dataset = read_annotations(YOLO_FILES | {"b.txt": "5 .5 .5 .2 .2"})
    assert (dataset.class_count, count_warnings(dataset)) == (6, {"unnamed_class": 1})


def test_similar_class_names_stay_separate_with_warning():
    dataset = read_annotations(make_csv(label=["cat", "Cat.", "dog"]))
    assert (dataset.class_count, dataset.warnings[0].examples) == (3, ["Cat. / cat"])
