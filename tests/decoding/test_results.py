"""Indexing of detections, labels, category ids and drawing."""

import json

import numpy as np
import pytest
from PIL import Image

import boxwright
from boxwright.cli import main
from boxwright.decoding.output.drawing import draw_detections
from tests.conftest import ROOT
from tests.helpers import encode_npz
from tests.reference.encoding import encode_heatmaps

NAMES = ["box", "no", "traffic cone"]
COCO_OPTIONS = {"format": "coco", "image_ids": 1, "image_size": 100, "resize": "stretch"}
LABEL_FILES = {
    "classes.txt": "\ufeffbox\r\nno\r\ntraffic cone\r\n\r\n",
    "data.yaml": "nc: 3\nnames:\n  1: no\n  0: box\n  2: traffic cone\n",
    "list.yml": "names: [box, no, traffic cone]",
    "config.json": json.dumps({"id2label": dict(enumerate(NAMES))}, indent="\t"),
    "list.json": json.dumps(NAMES),
}


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (-1, [3]),
        (slice(2), [0, 1]),
        ([3, 0], [3, 0]),
        ([], []),
        (np.array([True, False, False, True]), [0, 3]),
    ],
)
def test_detections_index_all_columns(tensors, index, rows):
    (detections,) = boxwright.decode(tensors).images
    selected = detections[index]
    for name in ("xyxy", "confidence", "class_id", "corner_scores"):
        assert getattr(selected, name).tolist() == getattr(detections, name)[rows].tolist()


def test_detections_iterate_and_reject_invalid_index(tensors):
    (detections,) = boxwright.decode(tensors).images
    assert [len(row) for row in detections] == [1] * 4
    for index in (4, np.array([True, False])):
        with pytest.raises(IndexError):
            detections[index]


@pytest.mark.parametrize("file_name", LABEL_FILES)
def test_labels_load_from_file(tensors, tmp_path, file_name, server, capsys):
    (path := tmp_path / file_name).write_text(LABEL_FILES[file_name], newline="")
    assert boxwright.decode(tensors, labels=path).labels == NAMES
    with boxwright.Client(server.url) as client:
        assert client.decode(tensors, labels=str(path)).labels == NAMES
    assert main(["decode", str(ROOT / "examples/tensors.npz"), "--labels", str(path)]) == 0
    assert '"label":"traffic cone"' in capsys.readouterr().out


def test_server_never_reads_labels_path(tensors, tmp_path, server):
    (path := tmp_path / "classes.txt").write_text("\n".join(NAMES))
    response = server.post("/decode", encode_npz(tensors), labels=str(path))
    assert response.status_code == 422 and "labels has 1 entries" in response.text


@pytest.mark.parametrize("content", ["names: [a, [b]]", "names: [a", "train: images", ""])
def test_labels_reject_invalid_document(tensors, tmp_path, content):
    (path := tmp_path / "data.yaml").write_text(content)
    with pytest.raises(boxwright.BoxwrightError, match="labels"):
        boxwright.decode(tensors, labels=path)


@pytest.mark.parametrize(("class_count", "class_id"), [(80, 11), (90, 12), (91, 13)])
def test_coco_labels_follow_class_count(class_count, class_id):
    tensors = encode_heatmaps("centernet", [(2, 2, 6, 8, class_id)], class_count, (10, 10))
    result = boxwright.decode(tensors, model="centernet", labels="coco", **COCO_OPTIONS)
    assert result.labels[class_id] == "stop sign"
    assert result.to_coco()[0] | {"score": 1} == {
        "image_id": 1, "category_id": 13, "bbox": [20, 20, 40, 60], "score": 1
    }  # fmt: skip


def test_coco_format_requires_category_ids(tensors):
    with pytest.raises(boxwright.OptionError) as caught:
        boxwright.decode(tensors, **COCO_OPTIONS)
    assert caught.value.suggestions == [{"category_ids": "1,2,3"}, {"category_ids": "0,1,2"}]
    rows = boxwright.decode(tensors, **COCO_OPTIONS, **caught.value.suggestions[0]).to_coco()
    assert [row["category_id"] for row in rows] == [1, 2, 3, 2]


def test_drawing_renders_non_latin_labels(tensors):
    detections = boxwright.decode(tensors, image_size="480x320", resize="stretch").images[0][0]

    def render_label(label):
        draw_detections(image := Image.new("RGB", (480, 320)), detections, [label] * 3)
        return image.tobytes()

    assert render_label("кот") != render_label("пёс")  # placeholder glyphs would be identical
    first, second = render_label("猫"), render_label("犬")
    assert first != second or first == render_label("0")  # the class id, if no font has them
