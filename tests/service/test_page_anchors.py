"""The anchors tab, compared with the library and with its own curl command."""

import io
import json
import re
from codecs import BOM_UTF8

import pytest
from PIL import Image
from playwright.sync_api import expect

import boxwright
from tests.reference import datasets
from tests.service.page_driver import EXAMPLES, PHONE_VIEWPORT, make_upload

# The fit of these boxes suits only the finest level, so the result also has spread anchors.
SMALL_BOXES_ZIP = datasets.pack_zip(
    datasets.to_voc(datasets.make_random_dataset(0, 60, typical_size=0.03))
)
SMALL_BOXES = make_upload("small.zip", SMALL_BOXES_ZIP)
FORKED_YAML = b"""\
nc: 3
anchors: 3
backbone: [[-1, 1, MyStem, []], [-1, 1, MyStage, []], [-1, 1, MyStage, []], [-1, 1, MyStage, []]]
head: [[[1, 2, 3], 1, MyHead, [nc, anchors]]]
"""


def format_anchors(anchors):
    return ", ".join(f"{width},{height}" for width, height in anchors.tolist())


def read_table_row(tab, heading, index=0):
    return tab.locator("#fit tr", has_text=heading).nth(index).locator("td").all_text_contents()[1:]


def assert_outputs_agree(tab, directory=EXAMPLES):
    """Assert that the screen, the download and the curl command agree, and return their text."""
    output = tab.run_curl_command(directory)
    assert tab.download_file("#download-output")[1] == output
    assert tab.locator("#config").text_content() == output.decode()
    return output.decode()


def test_sample_matches_library(anchors_tab, annotations_zip):
    anchors_tab.set_option("model", "yolov5").set_option("sweep", 4).load_sample()
    expected = boxwright.fit_anchors(annotations_zip, model="yolov5", sweep=4)
    expect(anchors_tab.locator("#verdict li")).to_have_text(expected.verdict.reasons)
    expect(anchors_tab.locator("#warning-count")).to_have_text("1 warning")
    expect(anchors_tab.locator(".warnings")).to_contain_text("img000007.xml")
    expect(anchors_tab.locator("#sweep tr").last).to_contain_text(
        f"{expected.sweep[3].fit.mean_iou:.3f}"
    )
    assert assert_outputs_agree(anchors_tab) == expected.render("yolov5").decode()
    assert anchors_tab.download_file("#download-txt") == (
        "yolo_anchors.txt",
        expected.render("txt"),
    )


@pytest.mark.parametrize(
    "model", ["yolov4", "retinanet", "ssd300", "efficientdet", "ssd-mobilenet"]
)
def test_outputs_agree_for_preset(anchors_tab, annotations_zip, model):
    anchors_tab.set_option("model", model).load_sample()
    format_name = anchors_tab.locator("#framework").input_value()
    expected = boxwright.fit_anchors(annotations_zip, model=model, format=format_name)
    assert assert_outputs_agree(anchors_tab) == expected.render().decode()
    expect(anchors_tab.locator("#download-txt")).to_be_visible(visible=expected.grid is None)


def test_verdict_follows_selected_framework(anchors_tab, annotations_zip):
    options = {"model": "yolov3", "input_size": "608x352"}
    anchors_tab.set_option("model", "yolov3").set_option("input_size", "608x352").load_sample()
    anchors_tab.locator("#framework").select_option("mmdet")
    expected = boxwright.fit_anchors(annotations_zip, format="mmdet", **options)
    assert assert_outputs_agree(anchors_tab) == expected.render().decode()
    expect(anchors_tab.locator("#recommended")).to_have_text(
        format_anchors(expected.verdict.anchors)
    )
    expect(anchors_tab.locator("#dataset")).to_contain_text("resize shortest")


def test_outputs_and_plot_hold_selected_set(anchors_tab, tmp_path):
    (tmp_path / "small.zip").write_bytes(SMALL_BOXES_ZIP)
    anchors_tab.add_files(SMALL_BOXES).wait_for_result()
    result = boxwright.fit_anchors(SMALL_BOXES_ZIP, model="yolov4")
    anchor_sets = {"current": result.baseline, "fitted": result, "spread": result.spread}
    for heading, get_cell in {
        "Mean IoU": lambda anchor_set: f"{anchor_set.fit.mean_iou:.3f}",
        "Positives": lambda anchor_set: f"{anchor_set.assignment.positives:,}",
    }.items():
        assert read_table_row(anchors_tab, heading) == list(map(get_cell, anchor_sets.values()))
    assert result.verdict.recommendation == "spread"
    expect(anchors_tab.locator("#anchor-sets :checked")).to_have_value("spread")
    expect(anchors_tab.locator("#recommended")).to_have_text(format_anchors(result.spread.anchors))
    for name in ("spread", "current", "fitted"):
        anchors_tab.locator(f"#anchor-sets [value={name}]").check()
        expected_text = format_anchors(anchor_sets[name].anchors)
        assert expected_text in assert_outputs_agree(anchors_tab, tmp_path)
        assert anchors_tab.download_file("#download-txt")[1].decode().strip() == expected_text
        assert (
            f"{name} anchors, to scale"
            in anchors_tab.download_file("#download-plot")[1].decode().lower()
        )


def test_keep_verdict_downloads_own_config_with_its_encoding(
    anchors_tab, annotations_zip, tmp_path
):
    recommended = boxwright.fit_anchors(annotations_zip, config=EXAMPLES / "model.cfg", spread=True)
    latin1_comment = b"# caf\xe9\r\n"
    content = BOM_UTF8 + latin1_comment + recommended.render("config").replace(b"\n", b"\r\n")
    (config := tmp_path / "mine.cfg").write_bytes(content)
    (tmp_path / "annotations.zip").write_bytes(annotations_zip)
    anchors_tab.set_option("num_classes", 7).add_config(config).load_sample()
    expect(anchors_tab.locator("#verdict h2")).to_have_text("Keep the current anchors")
    file_name, output = anchors_tab.download_file("#download-output")
    assert (file_name, output) == ("mine.cfg", anchors_tab.run_curl_command(tmp_path))
    assert output.startswith(BOM_UTF8) and latin1_comment in output
    assert b"classes=7" in output.replace(b" ", b"")
    expect(anchors_tab.remove_file("mine.cfg").locator("#dataset")).to_contain_text("For yolov4")


def test_typing_marks_result_stale(anchors_tab, annotations_zip):
    anchors_tab.load_sample().set_option("k", 6)
    expect(anchors_tab.locator(".result")).to_have_attribute("data-state", "stale")
    expect(anchors_tab.locator(".export:not([inert])")).to_have_count(0)
    anchors_tab.set_option("k", "").wait_for_result().submit_option("k", 6).wait_for_result()
    expected = boxwright.fit_anchors(annotations_zip, k=6)
    assert read_table_row(anchors_tab, "Mean IoU")[1] == f"{expected.fit.mean_iou:.3f}"


def test_unsuitable_framework_offers_suggestions(anchors_tab):
    anchors_tab.load_sample().locator("#framework").select_option("yolov5")
    expect(anchors_tab.wait_for_result().locator("#config")).to_be_hidden()
    assert "stretch" not in anchors_tab.locator("#unsuitable .suggestions").inner_text()
    anchors_tab.locator("#unsuitable button").first.click()
    expect(anchors_tab.wait_for_result().locator("#dataset")).to_contain_text(
        "For yolov5 at 640x640, with resize letterbox"
    )
    anchors_tab.submit_option("k", 8).click_button("Anchor count: 9").wait_for_result()
    expect(anchors_tab.locator("#config")).to_be_visible()


def test_forked_yaml_fits_after_suggestion(anchors_tab):
    anchors_tab.add_config(make_upload("fork.yaml", FORKED_YAML)).click_button("Try the sample")
    assert "strides" in anchors_tab.list_marked_fields()
    anchors_tab.click_button("Strides: 8,16,32").wait_for_result()
    expect(anchors_tab.locator("#config")).to_contain_text("MyHead")
    assert "strides" not in anchors_tab.add_config(EXAMPLES / "model.yaml").get_curl_command()


def test_grid_from_result_is_accepted_as_current_anchors(anchors_tab, annotations_zip):
    result = json.loads(boxwright.fit_anchors(annotations_zip, model="retinanet").render())
    anchors_tab.set_option("model", "retinanet").set_option("compare", json.dumps(result["grid"]))
    current_iou, fitted_iou = read_table_row(anchors_tab.load_sample(), "Placed IoU")
    assert current_iou == fitted_iou == f"{result['assignment']['placed_iou']:.3f}"


def test_input_size_table_refits_at_chosen_size(anchors_tab):
    expect(anchors_tab.load_sample().locator("#input-sizes")).to_be_hidden()
    rows = boxwright.fit_anchors(SMALL_BOXES_ZIP, model="yolov4").by_input_size
    anchors_tab.add_files(SMALL_BOXES).wait_for_result()
    meters = anchors_tab.locator("#input-sizes meter")
    fractions = meters.evaluate_all("meters => meters.map(meter => meter.value)")
    assert fractions == pytest.approx([row.small_box_fraction for row in rows])
    size_text = "x".join(map(str, rows[-1].input_size))
    assert (
        f"input_size={size_text}" in anchors_tab.click_button(f"Use {size_text}").get_curl_command()
    )
    expect(anchors_tab.locator("#dataset")).to_contain_text(f"at {size_text}")


def test_toggles_select_splits_and_classes(anchors_tab):
    images = datasets.make_random_dataset(0, 40, classes=['a, "b"', "c", "d"])
    files = datasets.to_voc(images)
    for split, subset in (("train", images[:25]), ("val", images[25:])):
        files[f"ImageSets/Main/{split}.txt"] = "\n".join(image.name for image in subset)
    anchors_tab.add_files(make_upload("set.zip", datasets.pack_zip(files))).wait_for_result()
    for name in ("all", "val", "c", 'a, "b"', "d", "c"):
        anchors_tab.click_button(name)
    expect(anchors_tab.locator("[aria-pressed=true]")).to_have_text(["val", 'a, "b"', "d"])
    box_count = sum(name != "c" for image in images[25:] for name, *_ in image.boxes)
    expect(anchors_tab.locator("#dataset")).to_contain_text(f"Boxes fitted: {box_count},")


def test_plot_labels_stay_legible_on_phone(anchors_tab):
    anchors_tab.page.set_viewport_size(PHONE_VIEWPORT)
    subplots = anchors_tab.load_sample().locator("#plot div")
    svg = anchors_tab.download_file("#download-plot")[1].decode()
    subplot_points = float(re.search(r'width="([\d.]+)pt"', svg)[1]) / subplots.count()
    font_sizes = [100 * float(scale) for scale in re.findall(r"scale\(([\d.]+) -", svg)]
    assert min(font_sizes) * subplots.first.bounding_box()["width"] / subplot_points >= 10
    assert len(set(Image.open(io.BytesIO(subplots.first.screenshot())).tobytes())) > 100
