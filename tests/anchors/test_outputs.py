import io
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image

import boxwright
from tests.reference import datasets

# Every size is its own best anchor, and the orders by width and by area differ.
NINE = [[30, 5], [8, 25], [20, 20], [90, 30], [40, 80], [70, 70], [300, 60], [110, 200], [250, 250]]
LEVELS = [NINE[:3], NINE[3:6], NINE[6:]]


def render_text(format, **options):
    return (
        boxwright.fit_anchors(NINE, format=format, anchor_set="fitted", **options).render().decode()
    )


def parse_darknet_sections(text):
    blocks = re.split(r"^\[\w+\]$", re.sub(r"(?m)^#.*", "", text), flags=re.MULTILINE)[2:]
    keys = [dict(line.split("=") for line in block.replace(" ", "").split()) for block in blocks]
    return [before | head for before, head in zip(keys[::2], keys[1::2], strict=True)]


def test_txt_follows_sort():
    assert render_text("txt").startswith("30,5, 8,25, ") and render_text("txt").endswith(
        ", 250,250"
    )
    assert render_text("txt", sort="width").startswith("8,25, 20,20, 30,5, ")


@pytest.mark.parametrize("sort", ["area", "width"])
class TestLevelsUnderEitherOrder:
    def test_json_masks_select_level_anchors(self, sort):
        result = json.loads(render_text("json", sort=sort))
        assert [
            [result["anchors"][i] for i in level["mask"]] for level in result["levels"]
        ] == LEVELS
        assert [level["boxes"] for level in result["levels"]] == [3, 3, 3]

    @pytest.mark.parametrize(("model", "levels"), [("yolov4", LEVELS), ("yolov3", LEVELS[::-1])])
    def test_darknet_masks_select_level_anchors(self, sort, model, levels):
        sections = parse_darknet_sections(
            render_text("darknet", sort=sort, model=model, num_classes=80)
        )
        for section, level in zip(sections, levels, strict=True):
            anchors = np.array(section["anchors"].split(","), int).reshape(-1, 2)
            assert anchors[[int(i) for i in section["mask"].split(",")]].tolist() == level
            assert (section["filters"], section["classes"], section["num"]) == ("255", "80", "9")

    def test_yolov5_lists_finest_level_first(self, sort):
        assert yaml.safe_load(render_text("yolov5", sort=sort)) == {
            "anchors": np.reshape(LEVELS, (3, 6)).tolist()
        }

    def test_mmdet_and_mmyolo_order_levels(self, sort):
        exec(render_text("mmdet", sort=sort), config := {})
        generator = config["model"]["bbox_head"]["anchor_generator"]
        assert (np.array(generator["base_sizes"]).tolist(), generator["strides"]) == (
            LEVELS[::-1],
            [32, 16, 8],
        )
        exec(render_text("mmyolo", sort=sort), config := {})
        generator = config["model"]["bbox_head"]["prior_generator"]
        assert (np.array(generator["base_sizes"]).tolist(), generator["strides"]) == (
            LEVELS,
            [8, 16, 32],
        )

    def test_paddle_sets_head_and_reader(self, sort):
        config = yaml.safe_load(render_text("paddle", sort=sort))
        head = {"anchors": NINE, "anchor_masks": [[6, 7, 8], [3, 4, 5], [0, 1, 2]]}
        assert config["YOLOv3Head"] == head
        steps = {
            k: v for step in config["TrainReader"]["batch_transforms"] for k, v in step.items()
        }
        assert steps["Gt2YoloTarget"] == head | {"downsample_ratios": [32, 16, 8], "iou_thresh": 1}
        assert steps["BatchRandomResize"]["target_size"] == list(range(320, 609, 32))
        assert {"NormalizeBox", "PadBox", "NormalizeImage", "Permute"} < set(steps)


def test_darknet_fragment_sets_input():
    text = render_text("darknet", input_size="640x480", resize="letterbox")
    assert "\n[net]\nwidth=640\nheight=480\nletter_box=1\nmosaic=0\n" in text


def test_yolov2_fragment_uses_region_layer_in_cells():
    text = render_text("darknet", model="yolov2", k=9, num_classes=20)
    (section,) = parse_darknet_sections(text)
    assert "[region]" in text and "mask" not in section and section["filters"] == "225"
    assert section["anchors"].startswith("0.9375,0.15625,")


def test_uneven_k_suits_only_masked_formats():
    sections = parse_darknet_sections(render_text("darknet", k=7, num_classes=1))
    assert [(s["mask"], s["filters"]) for s in sections] == [
        ("0,1,2", "18"),
        ("3,4", "12"),
        ("5,6", "12"),
    ]
    for format, k in [("yolov5", 7), ("mmdet", 7), ("mmyolo", 7), ("darknet", 2), ("paddle", 2)]:
        with pytest.raises(boxwright.OptionError, match="Give k="):
            render_text(format, k=k)
    assert set(boxwright.fit_anchors(NINE, k=7, attach="configs").attachments) == {
        "txt",
        "darknet",
        "paddle",
    }


ALIKE = np.random.default_rng(0).uniform(60, 90, (200, 2))


@pytest.mark.parametrize("format", ["darknet", "yolov5", "mmdet", "mmyolo", "paddle"])
def test_fragments_state_verdict(format):
    result = boxwright.fit_anchors(ALIKE)
    assert result.verdict.recommendation != "switch"
    assert f"\n# Verdict: {result.verdict.recommendation}.".encode() in result.render(format)


def test_split_name_stays_text():
    pictures, name = datasets.make_random_dataset(0), "$a\\b$ --><b>\x1bimport os"
    result = boxwright.fit_anchors(datasets.pack_zip(datasets.to_voc(pictures)))
    assert b"of split all" in result.render("darknet") and b"(all)" in result.render("svg")
    result = replace(result, options=result.options.model_copy(update={"split": [f"{name}\nx"]}))
    assert all(
        line.startswith(("#", "nc:", "anchors:", "  - ["))
        for line in result.render("yolov5").decode().splitlines()
    )
    assert b"\x1b" not in result.render("yolov5")
    assert ElementTree.fromstring(result.render("svg")).find(".//{*}b") is None


def test_outputs_contain_no_class_names():
    pictures = datasets.make_random_dataset(0, classes=["<img src=x onerror=alert(1)>\nimport os"])
    result = boxwright.fit_anchors(
        datasets.pack_zip(datasets.to_voc(pictures)), sweep=3, attach="configs,svg"
    )
    assert ElementTree.fromstring(result.render("svg")).tag.endswith("svg")
    assert not any("onerror" in text for text in result.attachments.values())
    for model in ("yolov4", "ssd300"):
        many = boxwright.fit_anchors(np.tile(ALIKE, (10, 1)), model=model)
        assert Image.open(io.BytesIO(many.render("png"))).width > 1000
