"""`boxwright decode DIRECTORY --ground-truth JSON`"""

import json

import numpy as np
import pytest

from boxwright.cli import main
from tests.reference.encoding import encode_heatmaps

CATEGORIES = [{"id": 7, "name": "dog"}, {"id": 3, "name": "cat"}]


@pytest.fixture
def truth(tmp_path):
    """Image i has one box of class i % 2, and its outputs are stored in a different way."""
    (directory := tmp_path / "outputs").mkdir()
    images, annotations = [], []
    for index, name in enumerate(["photo.v1", "b.jpg", "000012", "d"]):
        width, file_name = 100 * (index + 1), ["photo.v1.jpg", "val/b.jpg", "c.jpg", "d.png"][index]
        images.append({"id": 10 + index, "width": width, "height": 50, "file_name": file_name})
        bbox, category_id = [0.2 * width, 10, 0.4 * width, 30], [3, 7][index % 2]
        annotations.append({"id": index, "image_id": 10 + index, "bbox": bbox})
        annotations[-1]["category_id"] = category_id
        tensors = encode_heatmaps("centernet", [(2, 2, 6, 8, index % 2)], 2, (10, 10))
        if name == "d":
            (directory / name).mkdir()
            for role, tensor in tensors.items():
                np.save(directory / name / role, tensor)
        else:
            np.savez(directory / f"{name}.npz", **tensors)
    (directory / "README.md").write_text("not a tensor file")
    return {"images": images, "annotations": annotations, "categories": CATEGORIES}


@pytest.fixture
def run_check(tmp_path, truth, capsys):
    def run_command(*flags):
        (truth_path := tmp_path / "outputs/truth.json").write_text(json.dumps(truth))
        arguments = [
            tmp_path / "outputs",
            "--ground-truth",
            truth_path,
            "-o",
            tmp_path / "out.json",
        ]
        status = main(
            ["decode", *map(str, arguments), "--model=centernet", "--resize=stretch", *flags]
        )
        return status, *capsys.readouterr()

    return run_command


def read_results(tmp_path, field):
    rows = json.loads((tmp_path / "out.json").read_text())
    return [row[field] for row in sorted(rows, key=lambda row: row["image_id"])]


def test_check_writes_results_and_prints_map(run_check, truth, tmp_path):
    status, stdout, _ = run_check()
    assert status == 0 and stdout.splitlines()[0].endswith("= 1.000")
    for field in ("image_id", "category_id", "bbox"):
        expected = [annotation[field] for annotation in truth["annotations"]]
        np.testing.assert_allclose(read_results(tmp_path, field), expected)


def test_check_matches_labels_to_categories_by_name(run_check, truth, tmp_path):
    truth["categories"] = [*CATEGORIES, {"id": 0, "name": "animals"}]
    status, _, stderr = run_check()
    assert status == 2 and "2 classes do not match the ground truth's 3 categories" in stderr
    assert run_check("--labels=Dog,cat", "--no-metrics")[:2] == (0, "")
    assert read_results(tmp_path, "category_id") == [7, 3, 7, 3]


def test_check_rejects_labels_that_contradict_category_order(run_check):
    assert run_check("--labels=cat,hound")[0] == 0
    assert run_check("--labels=hound,cat")[0] == 2


def test_check_names_failed_files_and_keeps_old_results(run_check, tmp_path):
    (tmp_path / "out.json").write_text("old")
    content = (tmp_path / "outputs/b.jpg.npz").read_bytes()
    for name, data in {"b.jpg": content[:200], "c": content, "unknown": content}.items():
        (tmp_path / f"outputs/{name}.npz").write_bytes(data)
    status, stdout, stderr = run_check()
    assert (status, stdout, (tmp_path / "out.json").read_text()) == (1, "", "old")
    assert all(f"{name}.npz: " in stderr for name in ("b.jpg", "c", "unknown"))


def test_check_evaluates_only_images_with_files(run_check, tmp_path):
    (tmp_path / "outputs/000012.npz").unlink()
    status, stdout, stderr = run_check()
    assert status == 0 and stdout.splitlines()[0].endswith("= 1.000")
    assert "1 of the ground truth's 4 images" in stderr


def test_check_rejects_ground_truth_without_sizes(run_check, truth):
    del truth["images"][1]["width"]
    status, _, stderr = run_check()
    assert status == 1 and "`width` - at `$.images[1]`" in stderr
