"""`boxwright anchors`: the summary, and the format that `-o` implies."""

import pytest

import boxwright
from boxwright.cli import main
from tests.anchors.scenes import make_crowded_pictures, pack_pictures
from tests.conftest import ROOT

SOURCE = pack_pictures(make_crowded_pictures(0, typical=0.015))


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.zip").write_bytes(SOURCE)
    return lambda line: (main(["anchors", "data.zip", *line.split()]), *capsys.readouterr())


def test_headline_holds_recommended_set_for_named_model(run_command):
    result = boxwright.fit_anchors(SOURCE, model="yolov4")
    assert result.verdict.recommendation != "switch"
    assert f"\nAnchors: {result.render('txt').decode()}\n" in run_command("--model yolov4")[1]
    fitted = boxwright.fit_anchors(SOURCE).render("txt").decode()
    bare_output = run_command("")[1]
    assert f"\nAnchors: {fitted}\n" in bare_output and "(recommended)" in bare_output


def test_summary_lists_input_sizes(run_command):
    row = boxwright.fit_anchors(SOURCE, compare_input_sizes=832).by_input_size[1]
    lines = run_command("--compare-input-sizes 832")[1].splitlines()
    cells = next(line for line in lines if "832x832" in line).split()
    assert cells == [
        "832x832",
        f"{row.small_box_fraction:.1%}",
        "0",
        str(row.crowded),
        "100%",
        "4.00",
    ]


def test_output_warns_if_set_is_not_recommended(run_command):
    assert "give --anchor-set recommended" in run_command("--format txt")[2]
    assert "--anchor-set" not in run_command("--format txt --model yolov4")[2]


@pytest.mark.parametrize(
    ("model", "file_name", "format_name"),
    [
        ("yolov5", "a.py", "mmyolo"),
        ("yolov3", "a.py", "mmdet"),
        ("yolov4", "a.yaml", "yolov5"),
        ("retinanet", "a.yaml", "detectron2"),
        ("efficientdet", "a.yaml", "efficientdet"),
        ("ssd-mobilenet", "a.config", "tensorflow"),
    ],
)
def test_output_suffix_selects_only_format(run_command, tmp_path, model, file_name, format_name):
    assert run_command(f"--model {model} -o {file_name}")[0] == 0
    expected = boxwright.fit_anchors(SOURCE, model=model, format=format_name).render()
    assert (tmp_path / file_name).read_bytes() == expected


@pytest.mark.parametrize(
    ("arguments", "format_names"),
    [
        ("--model retinanet -o a.py", "mmdet, torchvision"),
        ("-o a.py", "mmdet, mmyolo, torchvision"),
        (f"--config {ROOT}/examples/model.cfg -o a.yaml", "config, darknet, mmdet, paddle"),
    ],
)
def test_ambiguous_suffix_suggests_formats(run_command, arguments, format_names):
    status, _, errors = run_command(arguments)
    assert status == 2 and f"one of {format_names}," in errors
