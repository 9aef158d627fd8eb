"""Lists with a line for each image, CSV without a header, and KITTI."""

from typing import get_args

import pytest

from boxwright.annotations.formats import FORMATS
from boxwright.annotations.options import FormatName
from tests.annotations.test_formats import ENCODERS
from tests.helpers import count_warnings, get_corners, get_label_names, read_annotations
from tests.reference import datasets

KITTI_ROW = "Car 0 0 -1.5 10 20 50 60 1.5 1.6 3.9 1 1.5 20 -1.5"


def test_annotations_option_lists_every_format():
    assert set(get_args(FormatName)) == {item.name for item in FORMATS}


@pytest.mark.parametrize("save", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("name", datasets.UNSIZED_WRITERS)
def test_unsized_format_round_trips_dataset(name, save):
    pictures = datasets.make_random_dataset(0, classes=["cat", "dog"])
    files = {path: save(text) for path, text in datasets.UNSIZED_WRITERS[name](pictures).items()}
    dataset, boxes = (
        read_annotations(files, "none"),
        [box for item in pictures for box in item.boxes],
    )
    assert (get_corners(dataset), get_label_names(dataset)) == (
        [list(b[1:]) for b in boxes],
        [b[0] for b in boxes],
    )
    assert (dataset.format, dataset.class_count, dataset.warnings) == (name.split("-")[0], 2, [])
    assert len(dataset.table.files) == len(pictures)


ONE_BOX_AND_AN_IMAGE_WITH_NONE = {
    "lines": "no boxes 1.jpg\nC:\\my set 2\\a 1.jpg  10,20,50,60,3 \n",
    "lines whose paths end in digits": "000001\n000002 10.0,20,50,60,3\n",
    "lines with sizes": "0 my set 2/b.jpg 90 70\n1 my set 2/a.jpg 90 70 3 10 20 50 60\n",
    "csv": "b.jpg,,,,,\na.jpg,10,20,50,60,3\n",
    "csv with a title": "sep=,\nMy boxes,,,,,\na.jpg,1E+01,20,50,60,3\nb.jpg,,,,,\n",
    "csv with semicolons and quotes": '"a; b.jpg";10,0;20;50;60;3\nb.jpg;;;;;\n',
    "csv with short names": "label,y2,x2,y1,x1,image\n3,60,50,20,10,a.jpg\n,,,,,b.jpg\n",
}


@pytest.mark.parametrize("name", ONE_BOX_AND_AN_IMAGE_WITH_NONE)
def test_unsized_format_accepts_syntax_variants(name):
    dataset = read_annotations(ONE_BOX_AND_AN_IMAGE_WITH_NONE[name].encode(), "none")
    assert (get_corners(dataset), get_label_names(dataset), dataset.warnings) == (
        [[10, 20, 50, 60]],
        ["3"],
        [],
    )
    assert (dataset.format, len(dataset.table.files)) == (name.split()[0], 2)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg 10,20,50,60,0 10,20,5",
        "a.jpg 10,20,50,60,0 10,x,50,60,0",
        "a.jpg 10,20,50,60,0\nb.jpg 10,x,50,60,0",
        "0 a.jpg 90 70 0 10 20 50 60\n1 b.jpg 90 70 0 10 20 50",
        "b.jpg,n/a,20,50,60,cat\na.jpg,10,20,50,60,cat",
        f"{KITTI_ROW}\nPedestrian 0 0 -1.5 10 20 5",
    ],
)
def test_reader_counts_invalid_box_and_continues(text):
    dataset = read_annotations(text.encode(), "none")
    assert (get_corners(dataset), count_warnings(dataset)) == (
        [[10, 20, 50, 60]],
        {"unreadable_box": 1},
    )
    assert dataset.class_count == 1


def test_kitti_handles_scores_regions_and_empty_files():
    files = {"0.txt": "", "1.txt": f"{KITTI_ROW} 0.9\n{KITTI_ROW.replace('Car', 'DontCare')}"}
    dataset = read_annotations(files, "none")
    assert (get_corners(dataset), dataset.class_count, dataset.warnings) == (
        [[10, 20, 50, 60]],
        1,
        [],
    )
    assert len(dataset.table.files) == 2
