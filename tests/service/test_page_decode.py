"""The decode tab: results, drawing and suggestions."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.reference import encoding
from tests.service.page_driver import (
    BLUE,
    EXAMPLES,
    HTML_INJECTION,
    PHONE_VIEWPORT,
    make_npy,
    make_npz,
    make_png,
    make_upload,
)


def download_picture(tab):
    content = tab.wait_for_result().download_file("#download-picture")[1]
    return Image.open(io.BytesIO(content)).convert("RGB")


def download_detections(tab):
    content = tab.wait_for_result().download_file("#download-json")[1]
    return json.loads(content)["images"][0]["detections"]


def make_yolov8_export(rows, input_size=256):
    """Build an export whose first columns are `rows`: center, size, score and any keypoints."""
    prior_count = sum((input_size // stride) ** 2 for stride in (8, 16, 32))
    export = np.zeros((1, len(rows[0]), prior_count), np.float32)
    export[0, :, : len(rows)] = np.transpose(rows)
    return make_npy("output0", export)


def set_yolov8_options(tab):
    return tab.set_option("model", "yolov8").set_option("input_size", 256)


def test_screen_download_and_curl_agree(decode_tab):
    decode_tab.load_sample()
    expect(decode_tab.locator("#detections")).to_contain_text("40.0, 150.0, 190.0, 280.0")
    for threshold, expected_count in (("0", 4), ("0.9", 1)):
        decode_tab.locator("#score-threshold").fill(threshold)
        response = decode_tab.run_curl_command()
        assert decode_tab.download_file("#download-json") == ("detections.json", response)
        boxes = [detection["box"] for detection in json.loads(response)["images"][0]["detections"]]
        assert len(boxes) == expected_count
        box_texts = [", ".join(f"{value:.1f}" for value in box) for box in boxes]
        expect(decode_tab.locator("#detections td:nth-child(3)")).to_have_text(box_texts)
    decode_tab.submit_option("labels", ",".join([HTML_INJECTION] * 3))
    expect(decode_tab.locator("#detections")).to_contain_text(HTML_INJECTION)


def test_removing_image_returns_to_network_coordinates(decode_tab):
    decode_tab.load_sample().remove_file("photo.png").wait_for_result()
    expect(decode_tab.locator("#detections")).to_contain_text("4.0, 15.0, 19.0, 28.0")


def test_batch_entries_use_their_own_images(decode_tab, tensors):
    batch = {name: np.concatenate([array, array]) for name, array in tensors.items()}
    decode_tab.set_option("resize", "stretch")
    decode_tab.add_files(make_npz(batch), make_png("a.png", (480, 320), "red"))
    expect(decode_tab.locator(".message")).to_contain_text("holds 2 images, and you chose 1")
    decode_tab.add_files(make_png("c.png", (9, 9)), make_png("b.png", (2400, 640)))
    assert decode_tab.list_marked_fields() == ["image_size"]
    decode_tab.remove_file("c.png").wait_for_result().locator("#batch").select_option("1")
    expect(decode_tab.locator("#detections")).to_contain_text("200.0, 300.0, 950.0, 560.0")
    picture = download_picture(decode_tab)
    assert picture.size == (2400, 640)
    assert picture.getpixel((220, 500)) == BLUE != picture.getpixel((200, 500))


def test_table_shows_more_rows_on_request(decode_tab):
    boxes = [(x, y, x + 4, y + 4, 0) for x in range(0, 48, 8) for y in range(0, 40, 8)]
    decode_tab.add_files(make_npz(encoding.encode_heatmaps("centernet", boxes, 1, (48, 40))))
    decode_tab.click_button("Model: centernet").wait_for_result()
    expect(decode_tab.locator("#more-rows")).to_contain_text("the best 20 of 30")
    expect(decode_tab.click_button("Show more").locator("#detections tbody tr")).to_have_count(30)
    expect(decode_tab.locator("#more-rows")).to_be_hidden()


def test_config_decodes_raw_heads(decode_tab):
    heads = {str(side): np.full((1, 255, side, side), -9, np.float32) for side in (26, 13)}
    heads["13"][0, :6, 6, 6] = 0, 0, 0, 0, 9, 9
    decode_tab.add_files(make_npz(heads)).wait_until_idle().drop_paths(EXAMPLES / "model.cfg")
    [detection] = download_detections(decode_tab)
    assert np.reshape(detection["box"], (2, 2)).mean(0) == pytest.approx([208, 208])


def test_export_metadata_supplies_model_size_and_labels(decode_tab):
    metadata = (
        b"author: Ultralytics\ntask: detect\nstride: 32\nimgsz: [256, 256]\nnames: {0: drone}\n"
    )
    export = make_yolov8_export([(30, 20, 10, 8, 0.9)])
    decode_tab.add_files(
        export, make_upload("metadata.yaml", metadata), make_png("a.png", (512, 512))
    )
    [detection] = download_detections(decode_tab)
    assert (detection["label"], detection["box"]) == ("drone", [50, 32, 70, 48])


def test_suggestions_supply_resize_for_image(decode_tab):
    decode_tab.add_files(make_yolov8_export([(30, 20, 10, 8, 0.9)]), make_png("a.png", (512, 256)))
    for _ in ("model", "resize"):
        if suggestions := decode_tab.list_suggestions():
            decode_tab.click_button(suggestions[0])
    assert "resize=letterbox" in decode_tab.get_curl_command()


def test_yolo_tensors_mark_model_and_not_bind(decode_tab):
    decode_tab.add_files(make_yolov8_export([(30, 20, 10, 8, 0.9)]))
    marked_fields = decode_tab.list_marked_fields()
    assert "model" in marked_fields and "bind" not in marked_fields
    assert "flip" not in decode_tab.locator(".message").inner_text()


def test_suggestion_corrects_wrong_input_size(decode_tab):
    decode_tab.set_option("model", "yolov8").set_option("input_size", 640)
    decode_tab.add_files(make_yolov8_export([(30, 20, 10, 8, 0.9)]))
    assert "input_size" in decode_tab.list_marked_fields()
    decode_tab.click_button(decode_tab.list_suggestions()[0]).wait_for_result()
    expect(decode_tab.locator("#detections")).to_contain_text("25.0, 16.0, 35.0, 24.0")
    expect(decode_tab.locator("#detection-summary")).to_contain_text("input pixels")


def test_picture_shows_landmarks(decode_tab):
    channel_counts = {"537": 1, "538": 2, "539": 2, "540": 10}
    face = {
        name: np.zeros((1, count, 16, 16), np.float32) for name, count in channel_counts.items()
    }
    face["537"][0, 0, 8, 8], face["538"][:], face["540"][:] = 0.9, np.log(8), 0.5
    decode_tab.set_option("model", "centerface").set_option("resize", "stretch")
    picture = download_picture(decode_tab.add_files(make_npz(face), make_png("a.png", (160, 160))))
    assert picture.getpixel((85, 85)) != BLUE == picture.getpixel((95, 95))
    expect(decode_tab.locator("#detections")).to_contain_text("4: (85.0, 85.0)")


def test_picture_shows_only_visible_keypoints(decode_tab):
    export = make_yolov8_export([(100, 100, 120, 120, 0.9, 80, 90, 0.95, 120, 110, 0.1)])
    set_yolov8_options(decode_tab).set_option("num_keypoints", 2).set_option("resize", "stretch")
    picture = download_picture(decode_tab.add_files(export, make_png("a.png", (256, 256))))
    assert picture.getpixel((80, 90)) != BLUE == picture.getpixel((120, 110))
    expect(decode_tab.locator("#detections")).to_contain_text("1: (120.0, 110.0), visibility 0.10")


def test_captions_leave_small_boxes_uncovered(decode_tab):
    centers = [(x, y) for x in range(100, 160, 14) for y in range(100, 160, 14)]
    export = make_yolov8_export([(x, y, 10, 10, 0.9) for x, y in centers])
    set_yolov8_options(decode_tab).set_option("resize", "stretch")
    picture = download_picture(decode_tab.add_files(export, make_png("a.png", (256, 256))))
    assert {picture.getpixel(center) for center in centers} == {BLUE}
    caption_pixel = (97, 80)  # above the top row
    assert picture.getpixel(caption_pixel) != BLUE
    decode_tab.locator("#show-captions").uncheck()
    assert download_picture(decode_tab).getpixel(caption_pixel) == BLUE


def test_captions_keep_font_size_on_phone(decode_tab):
    decode_tab.load_sample().page.set_viewport_size(PHONE_VIEWPORT)
    decode_tab.page.wait_for_function("""() => {
        const canvas = document.querySelector("canvas");
        const size = parseFloat(canvas.getContext("2d").font) * canvas.clientWidth / canvas.width;
        return canvas.clientWidth < 375 && size >= 12;
    }""")
