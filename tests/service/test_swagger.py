"""The OpenAPI document, and Swagger UI in real Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.conftest import ROOT
from tests.servers import run_server
from tests.service.test_form_options import CFG

JSON, FORM, RAW = "application/json", "multipart/form-data", "application/octet-stream"


def open_operation(page, server, route):
    page.goto(f"{server.url}/docs")
    block = page.locator(".opblock", has=page.locator(f'[data-path="{route}"]'))
    block.locator(".opblock-summary-control").click()
    block.locator(".try-out__btn").click()
    return block


def select_media_type(block, kind, upload=None):
    block.locator(".body-param-content-type select").select_option(kind)
    field = block.locator("textarea" if kind == JSON else "input[type=file]").first
    expect(field).to_be_visible()
    if upload:
        field.set_input_files(ROOT / "examples" / upload)


def assert_executes(block, text):
    block.locator("button.execute").click()
    expect(block.locator(".live-responses-table")).to_contain_text(text)
    expect(block.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")


@pytest.mark.parametrize("kind", [FORM, RAW])
@pytest.mark.parametrize("upload", [None, "tensors.npz"])
def test_json_example_survives_media_type_change(page, server, kind, upload):
    block = open_operation(page, server, "/decode")
    select_media_type(block, JSON)
    expect(block.locator("textarea")).to_contain_text("heatmap_tl")
    example = block.locator("textarea").input_value()
    select_media_type(block, kind, upload)
    if upload:
        assert_executes(block, "tl_score")
    select_media_type(block, JSON)
    expect(block.locator("textarea")).to_have_value(example)
    assert_executes(block, "2.25")


def test_form_does_not_send_edited_json(page, server):
    block = open_operation(page, server, "/decode")
    select_media_type(block, JSON)
    block.locator("textarea").fill('{"mine": []}')
    select_media_type(block, FORM, "tensors.npz")
    assert_executes(block, "tl_score")


@pytest.mark.parametrize("config", [None, "mine.cfg"])
def test_config_field_is_optional(page, server, config):
    block = open_operation(page, server, "/anchors")
    select_media_type(block, FORM, "annotations.zip")
    if config:
        file = {"name": config, "mimeType": "text/plain", "buffer": CFG}
        block.locator('[data-property-name="config"] input[type=file]').set_input_files(file)
    assert_executes(block, config or "mean_iou")


@pytest.mark.parametrize(
    ("route", "name"), [("/anchors", "annotations.zip"), ("/decode", "tensors.npz")]
)
def test_plain_upload_is_default_call(page, server, route, name):
    block, path = open_operation(page, server, route), ROOT / "examples" / name
    file_input = block.locator('[data-property-name="file"] input[type=file]')
    expect(file_input).to_be_visible()  # without a change of media type
    file_input.set_input_files(path)
    with page.expect_response(lambda response: response.request.method == "POST") as caught:
        block.locator("button.execute").click()
    assert caught.value.url == server.url + route
    assert caught.value.json() == server.post(route, path.read_bytes()).raise_for_status().json()
    expect(
        block.locator('[data-param-name="seed"], [data-param-name="format"]').first
    ).to_contain_text("Default")


def test_response_shows_box_example_and_description(page, server):
    response = open_operation(page, server, "/decode").locator('tr.response[data-code="200"]')
    example = json.loads(response.locator("pre.example").text_content())
    assert example["images"][0]["detections"][0]["box"] == [40, 60, 360, 300]
    schema = page.locator(".models article", has=page.get_by_text("Detection", exact=True)).last
    schema.get_by_text("Expand all").first.click()
    expect(schema).to_contain_text("(xyxy), in the pixels")


def test_anchors_example_has_no_null_in_arrays(page, server):
    response = open_operation(page, server, "/anchors").locator('tr.response[data-code="200"]')
    text = response.locator("pre.example").text_content()
    assert json.loads(text)["anchors"] == [[23, 31], [62, 88], [156, 198]]
    assert "[null" not in "".join(text.split())


def test_authorize_dialog_sends_api_key(page):
    with run_server(api_key="sesame") as server:
        block = open_operation(page, server, "/decode")
        page.click(".auth-wrapper button.authorize")
        page.fill(".auth-container input", "sesame")
        page.click(".auth-container button.authorize")
        page.click("button.btn-done")
        select_media_type(block, FORM, "tensors.npz")
        assert_executes(block, "tl_score")


def test_inference_example_executes(page, server):
    block = open_operation(page, server, "/v2/models/{model}/infer")
    block.locator('[data-param-name="model"] select').select_option("cornernet")
    assert_executes(block, "2.25")


def test_schema_describes_all_fields(server):
    schemas = server.get("/openapi.json").json()["components"]["schemas"]
    assert {"AnchorResult", "Detection", "Problem", "ModelMetadata"} <= schemas.keys()
    undescribed = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, field_schema in schema.get("properties", {}).items()
        if not field_schema.get("description")
    ]
    assert undescribed == []
