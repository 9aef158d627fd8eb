"""A user's config through every interface, and what a format implies."""

import shutil

import numpy as np
import pytest
import yaml

import boxwright
from boxwright.cli import main
from tests.anchors.scenes import make_random_sizes
from tests.conftest import ROOT

ZIP, CFG, YAML = (
    ROOT / "examples" / name for name in ("annotations.zip", "model.cfg", "model.yaml")
)
SIZES = make_random_sizes(0)


def get_warning_codes(result):
    return [notice.code for notice in result.warnings]


@pytest.mark.parametrize(
    ("format_name", "expected"),
    [
        ("json", ("yolov4", (416, 416), "stretch")),
        ("txt", ("yolov4", (416, 416), "stretch")),
        ("darknet", ("yolov4", (608, 608), "stretch")),
        ("yolov5", ("yolov5", (640, 640), "letterbox")),
        ("mmyolo", ("yolov5", (640, 640), "letterbox")),
        ("mmdet", ("yolov3", (608, 608), "shortest")),
        ("paddle", ("yolov3", (608, 608), "stretch")),
        ("torchvision", ("retinanet", (1333, 800), "shortest")),
        ("detectron2", ("retinanet", (1333, 800), "shortest")),
        ("efficientdet", ("efficientdet", (512, 512), "letterbox")),
        ("tensorflow", ("ssd-mobilenet", (300, 300), "stretch")),
    ],
)
def test_format_implies_model(format_name, expected, server):
    with boxwright.Client(server.url) as client:
        local, remote = (api.fit_anchors(SIZES, format=format_name) for api in (boxwright, client))
    assert (local.options.model, local.options.input_size, local.options.resize) == expected
    assert (
        local.render() == remote.render()
        and get_warning_codes(local) == get_warning_codes(remote) == []
    )
    if format_name not in ("json", "txt"):
        assert "{}x{}".format(*expected[1]).encode() in local.render()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"model": "yolov4", "format": "yolov5"}, "model=yolov5"),
        ({"model": "yolov7", "format": "darknet"}, "model=yolov4"),
        ({"resize": "stretch", "format": "mmdet"}, "Give resize=shortest"),
    ],
)
def test_mismatched_format_warns(options, advice, server):
    with boxwright.Client(server.url) as client:
        for api in (boxwright, client):
            (notice,) = api.fit_anchors(SIZES, **options).warnings
            assert notice.code == "format_mismatch" and advice in notice.message


def test_format_applies_framework_resize():
    result = boxwright.fit_anchors(SIZES, model="yolov3", format="mmdet")
    assert (result.options.resize, result.options.input_size) == ("shortest", (416, 416))
    assert get_warning_codes(result) == []


def test_attached_configs_report_mismatches():
    result = boxwright.fit_anchors(SIZES, attach="configs")
    assert "Warning: These anchors were fitted for a model" in result.attachments["yolov5"]
    assert "Warning" not in result.attachments["darknet"]
    unsuitable = {"config", "yolov5", "mmdet", "mmyolo", "torchvision", "detectron2"}
    unsuitable |= {"efficientdet", "tensorflow"}
    assert set(result.unsuitable_formats) == unsuitable


def test_attached_json_holds_same_output_and_lists_formats(server):
    expected = boxwright.fit_anchors(ZIP, format="mmdet").render()
    response = server.post("/anchors", ZIP.read_bytes(), format="mmdet", attach="json,configs")
    result = response.json()
    assert result["attachments"]["mmdet"].encode() == expected
    formats = {item["name"]: item["suggestions"] for item in result["formats"]}
    assert list(formats)[:2] == ["mmdet", "txt"] and "torchvision" not in formats
    assert formats["mmdet"] == [] and formats["yolov5"][0]["model"] == "yolov5"


def test_formats_list_native_framework_first():
    result = boxwright.fit_anchors(SIZES, model="retinanet", attach="configs")
    assert [item.name for item in result.formats] == ["torchvision", "detectron2", "mmdet"]


def test_alternatives_hold_other_anchor_sets():
    alike = np.random.default_rng(0).uniform(60, 90, (200, 2))
    result = boxwright.fit_anchors(alike, model="yolov5", attach="yolov5,alternatives")
    for name, anchor_set in [
        ("baseline.", result.baseline),
        ("spread.", result.spread),
        ("fitted.", result),
        ("", result.verdict),
    ]:
        written = yaml.safe_load(result.attachments[f"{name}yolov5"])["anchors"]
        assert written == anchor_set.anchors.reshape(3, 6).tolist()


@pytest.mark.parametrize("config", [CFG, YAML])
def test_interfaces_return_same_config(config, server, tmp_path, capsys):
    result = boxwright.fit_anchors(ZIP, config=config, format="config")
    assert result.options.model is None and result.options.config.name == config.name
    output = tmp_path / f"mine{config.suffix}"
    for extra in ([], ["--server", server.url]):
        assert main(["anchors", str(ZIP), "--config", str(config), "-o", str(output), *extra]) == 0
        assert output.read_bytes() == result.render() != config.read_bytes()
    files = {"file": ZIP.read_bytes(), "config": (config.name, config.read_bytes())}
    response = server.post("/anchors", files=files, format="config")
    assert response.content == result.render()
    assert f'"model{config.suffix}"' in response.headers["Content-Disposition"]

    again = boxwright.fit_anchors(ZIP, config=output)
    assert np.array_equal(again.baseline.anchors, result.verdict.anchors)
    assert again.verdict.recommendation != "switch"


def test_options_override_config(tmp_path):
    result = boxwright.fit_anchors(
        SIZES, config=CFG, input_size="640x320", k=4, num_classes=7, anchor_set="fitted"
    )
    (written := tmp_path / "a.cfg").write_bytes(result.render("config"))
    again = boxwright.fit_anchors(SIZES, config=written)
    assert (again.options.input_size, again.options.k, again.dataset.num_classes) == (
        (640, 320),
        4,
        7,
    )


def test_command_overwrites_only_earlier_output(tmp_path, capsys):
    mine, other = shutil.copy(CFG, tmp_path / "mine.cfg"), tmp_path / "other.cfg"
    other.write_bytes(b"# a week of tuning\n" + CFG.read_bytes())
    for output in (mine, other):
        before = output.read_bytes()
        assert main(["anchors", str(ZIP), "--config", str(mine), "-o", str(output)]) == 2
        assert output.read_bytes() == before
    for seed in "01":
        words = [
            "--config",
            str(mine),
            "-o",
            str(tmp_path / "copy.cfg"),
            "--k",
            "4",
            "--seed",
            seed,
        ]
        assert main(["anchors", str(ZIP), *words]) == 0
    assert main(["anchors", str(ZIP), "--config", str(mine), "-o", str(tmp_path / "a.yaml")]) == 2


def test_anchor_count_config_has_no_baseline(tmp_path):
    document = yaml.safe_load(YAML.read_text()) | {"anchors": 3}
    (config := tmp_path / "a.yaml").write_text(yaml.safe_dump(document, default_flow_style=None))
    result = boxwright.fit_anchors(ZIP, config=config, sweep=2, attach="svg,configs,alternatives")
    assert result.baseline is result.holdout.baseline_fit is None
    assert result.verdict.recommendation != "keep"
    assert np.size(yaml.safe_load(result.render("config"))["anchors"]) == result.anchors.size
    assert main(["anchors", str(ZIP), "--config", str(config)]) == 0


@pytest.mark.parametrize("options", [{"format": "config"}, {"config": CFG, "model": "yolov4"}])
def test_invalid_config_options_raise(options):
    with pytest.raises(boxwright.OptionError, match="config"):
        boxwright.fit_anchors(SIZES, **options)


def test_region_compare_anchors_are_in_cells():
    line = "anchors = 0.57,0.68, 1.87,2.06, 3.34,5.47"
    result = boxwright.fit_anchors(SIZES, model="yolov2", compare=line)
    np.testing.assert_allclose(result.baseline.anchors[1], [59.84, 65.92])
    assert get_warning_codes(result) == ["anchors_in_cells"]
    with pytest.raises(boxwright.OptionError, match="in cells"):
        boxwright.fit_anchors(SIZES, compare=line)
    in_pixels = boxwright.fit_anchors(SIZES / 20, model="yolov2", k=2, compare=line)
    assert in_pixels.baseline.anchors[1].tolist() == [1.87, 2.06]


def test_current_anchors_keep_their_levels(tmp_path):
    rows = [[50, 50], [20, 20], [90, 90]]
    document = yaml.safe_load(YAML.read_text())
    document["anchors"] = rows[: len(document["anchors"])]
    (config := tmp_path / "a.yaml").write_text(yaml.safe_dump(document, default_flow_style=None))
    result = boxwright.fit_anchors(SIZES, config=config, attach="yolov5,alternatives")
    assert yaml.safe_load(result.attachments["baseline.yolov5"])["anchors"] == document["anchors"]


def test_spread_anchors_match_fitted_recall_without_baseline(tmp_path):
    config = tmp_path / "model.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(YAML.read_text()) | {"anchors": 3}))
    sizes = [*make_random_sizes(0, 2500, typical=20, spread=0.4).clip(4, 60), *[[70, 4]] * 4]
    result = boxwright.fit_anchors(sizes, config=config)
    assert result.baseline is None
    assert result.spread.fit.best_possible_recall >= result.fit.best_possible_recall
