"""Consecutive jobs on the web page: option resets, file routing and browser history."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.page_driver import EXAMPLES, TabDriver, make_npy, make_npz, make_png, make_upload

CSV_WITHOUT_SIZES = "".join(f"{i}.jpg,0,0,{10 + 7 * i},{200 - 5 * i},cat\n" for i in range(30))


def test_new_tensors_reset_options_and_offer_reuse(decode_tab, server, tensors):
    quantized = {name: np.int16(np.clip(array, -99, 99) * 100) for name, array in tensors.items()}
    pairs = {name: np.concatenate([array, array]) for name, array in quantized.items()}
    options = {"image_size": "96x64", "resize": "stretch", "quantization": "0.01:0", "flip": True}
    for name, value in options.items():
        decode_tab.set_option(name, value)
    decode_tab.add_files(make_npz(pairs)).wait_for_result()
    decode_tab.add_files(EXAMPLES / "tensors.npz")
    assert decode_tab.get_curl_command() == f"curl -F 'file=@tensors.npz' '{server.url}/decode'"
    expect(decode_tab.locator(".previous-job")).to_contain_text("Quantization: 0.01:0")
    for text in ("Image size: 96x64", "Resize: stretch"):
        decode_tab.locator(".previous-job").get_by_text(text).click()
    assert decode_tab.get_curl_command().endswith("/decode?image_size=96x64&resize=stretch'")


def test_new_dataset_resets_options_and_offers_reuse(anchors_tab):
    default_command = anchors_tab.load_sample().get_curl_command()
    anchors_tab.set_option("k", 6).set_option("split", "val").set_option("spread", True)
    anchors_tab.wait_for_result().locator("#framework").select_option("paddle")
    edited_command = anchors_tab.get_curl_command()
    assert anchors_tab.add_files(EXAMPLES / "annotations.zip").get_curl_command() == default_command
    expect(anchors_tab.locator("#framework")).to_have_value("darknet")
    assert anchors_tab.click_button("All of these").get_curl_command() == edited_command
    expect(anchors_tab.locator(".previous-job")).to_be_hidden()


def test_option_typed_before_drop_applies_to_that_dataset_only(anchors_tab):
    anchors_tab.load_sample().set_option("image_size", "300x300")
    anchors_tab.add_files(make_upload("first.csv", CSV_WITHOUT_SIZES.encode())).wait_for_result()
    expect(anchors_tab.locator("[data-for=split]")).to_be_hidden()
    anchors_tab.add_files(make_upload("second.csv", CSV_WITHOUT_SIZES.encode()))
    assert "image_size" in anchors_tab.list_marked_fields()


def test_reset_clears_files_options_and_result(anchors_tab, page):
    anchors_tab.set_option("k", 6).add_config(EXAMPLES / "model.cfg").load_sample()
    anchors_tab.click_button("Reset")
    for _ in ("after the reset", "after a reload"):
        expect(anchors_tab.locator(".placeholder")).to_be_visible()
        expect(anchors_tab.locator(".previous-job")).to_be_hidden()
        expect(anchors_tab.get_field("k")).to_have_value("")
        expect(anchors_tab.get_field("model")).to_have_value("yolov4")
        assert anchors_tab.list_file_names() == []
        page.reload()


@pytest.mark.parametrize("has_old_image", [False, True])
def test_image_dropped_before_new_tensors_joins_new_job(decode_tab, tensors, has_old_image):
    if has_old_image:
        decode_tab.load_sample()
    else:
        decode_tab.add_files(EXAMPLES / "tensors.npz").wait_for_result()
    decode_tab.add_files(make_png("new.png", (96, 64)))
    expect(decode_tab.locator(".message")).to_have_text("Now add the tensors.")
    expect(decode_tab.locator(".result")).to_be_hidden()
    decode_tab.add_files(make_npz(tensors, "new.npz"))
    assert decode_tab.list_file_names() == ["new.png", "new.npz"]
    assert "resize" in decode_tab.list_marked_fields()


def test_merge_button_adds_image_to_previous_job(decode_tab):
    decode_tab.load_sample().add_files(make_png("larger.png", (960, 640)))
    decode_tab.click_button("Add to tensors.npz instead").wait_for_result()
    assert decode_tab.list_file_names() == ["tensors.npz", "larger.png"]
    expect(decode_tab.locator("#detections")).to_contain_text("80.0, 300.0, 380.0, 560.0")


def test_npy_files_accumulate_until_job_has_result(decode_tab, tensors):
    files = [make_npy(name, array) for name, array in tensors.items()]
    decode_tab.add_files(*files[:2]).wait_until_idle().add_files(*files[2:]).wait_for_result()
    assert len(decode_tab.list_file_names()) == len(files)
    assert decode_tab.add_files(make_npy("other", np.zeros(3))).list_file_names() == ["other.npy"]


def test_drop_routes_files_by_type(anchors_tab, page):
    decode_tab = TabDriver(page, "decode")
    anchors_tab.load_sample().drop_paths(EXAMPLES / "model.cfg")
    expect(anchors_tab.locator("#dataset")).to_contain_text("For model.cfg")
    anchors_tab.add_files(EXAMPLES / "model.yaml")
    expect(anchors_tab.locator("#dataset")).to_contain_text("For model.yaml")
    anchors_tab.drop_paths(EXAMPLES / "tensors.npz", selector=".config input")
    expect(decode_tab.locator("#detection-summary")).to_be_visible()
    decode_tab.add_files(make_upload("names.txt", b"\xef\xbb\xbfa, box\r\nball\r\ncone\r\n"))
    expect(decode_tab.locator("#detections")).to_contain_text("a, box")
    assert decode_tab.list_file_names() == ["tensors.npz"]
    assert anchors_tab.list_file_names() == ["annotations.zip", "model.yaml"]
    decode_tab.drop_paths(EXAMPLES / "annotations.zip", EXAMPLES / "model.cfg")
    expect(anchors_tab.wait_for_result().locator("#dataset")).to_contain_text("For model.cfg")
    assert decode_tab.list_file_names() == ["tensors.npz"]


def test_directory_or_multiple_datasets_keep_loaded_dataset(anchors_tab, tmp_path):
    for name in ("a.xml", "b.xml"):
        (tmp_path / name).write_text("<annotation/>")
    anchors_tab.load_sample()
    for paths in ([tmp_path], list(tmp_path.iterdir())):
        expect(anchors_tab.drop_paths(*paths).locator(".error")).to_contain_text("in one zip")
        expect(anchors_tab.locator(".result")).to_be_hidden()
        assert anchors_tab.list_file_names() == ["annotations.zip"]
        anchors_tab.click_button("Fit anchors").wait_for_result()


def test_back_restores_tab_files_and_options(anchors_tab, page):
    anchors_tab.add_config(EXAMPLES / "model.cfg").add_files(EXAMPLES / "annotations.zip")
    anchors_command = anchors_tab.submit_option("input_size", 608).get_curl_command()
    decode_tab = TabDriver(page, "decode").open_tab().load_sample()
    decode_command = decode_tab.submit_option("score_threshold", 0.9).get_curl_command()
    page.get_by_role("link", name="API docs").click()
    page.wait_for_url("**/docs")
    page.go_back()
    assert decode_tab.get_curl_command() == decode_command
    assert decode_tab.list_file_names() == ["tensors.npz", "photo.png"]
    page.go_back()
    assert anchors_tab.get_curl_command() == anchors_command


def test_page_works_without_indexeddb(page, server):
    page.add_init_script("IDBFactory.prototype.open = () => { throw new Error('disabled') }")
    tab = TabDriver(page, "decode").load_page(server).load_sample()
    expect(tab.locator("#detection-summary")).to_contain_text("4 detections")


def test_reload_asks_again_for_file_too_large_to_store(decode_tab, page):
    page.evaluate("Object.defineProperty(Blob.prototype, 'size', { get: () => 2 ** 30 }), null")
    decode_tab.set_option("top_k", 7).add_files(EXAMPLES / "tensors.npz").wait_for_result()
    page.reload()
    expect(decode_tab.locator(".message")).to_contain_text("Choose tensors.npz again")
    assert "top_k=7" in decode_tab.add_files(EXAMPLES / "tensors.npz").get_curl_command()
