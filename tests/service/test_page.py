"""Behavior that both tabs of the web page share: loading, requests, errors, focus and layout."""

import json
import os

import pytest
from playwright.sync_api import expect

from tests.conftest import ROOT
from tests.reference import datasets
from tests.servers import run_server
from tests.service.page_driver import (
    EXAMPLES,
    HTML_INJECTION,
    PHONE_VIEWPORT,
    TabDriver,
    make_upload,
)

# Delays each response body until the test releases it, by which time abort() has no effect.
DELAY_RESPONSES_SCRIPT = """
    const readText = Blob.prototype.text;
    window.releaseCallbacks = [];
    Blob.prototype.text = async function () {
        const text = await readText.call(this);
        await new Promise((release) => releaseCallbacks.push(release));
        return text;
    };
"""
# True if the focused element's top edge is in the viewport and nothing covers it.
IS_FOCUS_VISIBLE_SCRIPT = """() => {
    const focused = document.activeElement;
    const { x, y, width } = focused.getBoundingClientRect();
    const topmost = document.elementFromPoint(x + width / 2, y + 4);
    return focused !== document.body && focused.contains(topmost);
}"""


def test_samples_equal_examples():
    for sample in (ROOT / "app/boxwright/service/static/samples").iterdir():
        assert sample.read_bytes() == (EXAMPLES / sample.name).read_bytes()


def test_page_load_logs_no_error(page, server):
    status_codes, console_messages = [], []
    page.on("response", lambda response: status_codes.append(response.status))
    page.on("console", lambda message: console_messages.append(message))
    TabDriver(page, "anchors").load_page(server)
    assert set(status_codes) == {200}
    assert [message.text for message in console_messages if message.type != "verbose"] == []


def test_form_offers_all_options_and_models(anchors_tab, server):
    paths = server.get("/openapi.json").json()["paths"]
    ignored_names = {"anchors": {"attach"}, "decode": {"format", "image_ids", "category_ids"}}
    for route in ("anchors", "decode"):
        tab = TabDriver(anchors_tab.page, route)
        schemas = {
            item["name"]: item["schema"] for item in paths[f"/{route}"]["post"]["parameters"]
        }
        field_names = tab.locator("form [name]").evaluate_all("all => all.map(item => item.name)")
        assert schemas.keys() - set(field_names) == ignored_names[route]
        model_names = tab.get_field("model").locator("option").all_text_contents()[1:]
        assert model_names == schemas["model"]["enum"]


def test_page_discards_superseded_response(page, server):
    page.add_init_script(DELAY_RESPONSES_SCRIPT)
    tab = TabDriver(page, "anchors").load_page(server).click_button("Try the sample")
    page.wait_for_function("() => releaseCallbacks.length === 1")
    tab.set_option("model", "yolov5")
    page.wait_for_function("() => releaseCallbacks.length === 2")
    page.evaluate("releaseCallbacks[1]()")
    expect(tab.locator("#dataset")).to_contain_text("yolov5")
    page.evaluate("async () => { releaseCallbacks[0](); await new Promise(requestAnimationFrame) }")
    assert "yolov5" in tab.locator("#dataset").inner_text()


def test_typing_aborts_upload(anchors_tab, page):
    page.route("**/anchors?*", lambda route: None)  # never responds
    with page.expect_request("**/anchors?*"):
        anchors_tab.click_button("Try the sample")
    with page.expect_event("requestfailed"):
        anchors_tab.set_option("k", 6)
    expect(anchors_tab.locator(".message")).to_have_text("Press Enter to use the new options.")


def test_page_shows_user_text_as_text(anchors_tab):
    images = datasets.make_random_dataset(0, classes=[HTML_INJECTION, "other"])
    files = datasets.to_voc(images) | {f"{HTML_INJECTION}.xml": "<"}
    anchors_tab.add_files(make_upload(f"{HTML_INJECTION}.zip", datasets.pack_zip(files)))
    for selector in ("#classes", ".warnings", ".data", ".curl pre", "[data-for=classes]"):
        expect(anchors_tab.locator(selector)).to_contain_text(HTML_INJECTION)
    anchors_tab.submit_option("split", HTML_INJECTION)
    expect(anchors_tab.locator(".error")).to_contain_text(HTML_INJECTION)
    assert anchors_tab.list_marked_fields() == ["split"]
    assert anchors_tab.page.locator("img").count() == 0


def test_curl_command_quotes_names_and_sends_long_values(anchors_tab, annotations_zip, tmp_path):
    (dataset := tmp_path / "it's; a,set.zip").write_bytes(annotations_zip)
    (config := tmp_path / "my $model.cfg").write_bytes((EXAMPLES / "model.cfg").read_bytes())
    anchors_tab.set_option("classes", "car," + " " * 1000 + "person")  # too long for a URL
    anchors_tab.add_config(config).add_files(dataset)
    assert "--form-string" in anchors_tab.get_curl_command()
    output = anchors_tab.run_curl_command(tmp_path)
    assert b"classes=2" in output.replace(b" ", b"")
    assert anchors_tab.download_file("#download-output") == (config.name, output)


def test_error_uses_problem_fields_and_ignores_message_text(anchors_tab, page):
    problem = {
        "detail": "Option seed needs input_size. Give resize=stretch.",
        "option_names": ["k", "spread", "no_such_option"],
        "suggestions": [
            {"k": 6, "spread": True, "sweep": None, "classes": ["car", "person"]},
            {"compare": [[10, 13], [16, 30]]},
            {"no_such_option": 1},
        ],
    }
    page.route("**/anchors?*", lambda route: route.fulfill(status=422, json=problem), times=1)
    anchors_tab.set_option("sweep", 3).click_button("Try the sample")
    assert anchors_tab.list_marked_fields() == ["k", "spread"]
    suggestions = anchors_tab.list_suggestions()
    assert suggestions == [
        "Anchor count: 6; Spread: true; Clear Fit up to k; Classes: car,person",
        "Current anchors: 10,13, 16,30",
    ]
    expect(anchors_tab.locator(".message p").first).to_have_text(problem["detail"])
    expect(anchors_tab.click_button("Edit Spread").get_field("spread")).to_be_focused()
    command = anchors_tab.click_button(suggestions[0]).get_curl_command()
    assert all(part in command for part in ("k=6", "spread=true", "classes=car,person"))
    assert "sweep" not in command


def test_error_marks_field_and_offers_undo(anchors_tab, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    anchors_tab.load_sample().submit_option("input_size", "big")
    expect(anchors_tab.locator(".error")).to_contain_text("expected WxH")
    expect(anchors_tab.locator(".error")).to_be_in_viewport(ratio=0.99)
    expect(anchors_tab.locator(".result")).to_be_hidden()
    assert anchors_tab.list_marked_fields() == ["input_size"]
    anchors_tab.click_button("Undo the change").wait_for_result()
    expect(anchors_tab.get_field("input_size")).to_have_value("")


def test_error_distinguishes_network_failure_from_changed_file(
    anchors_tab, page, annotations_zip, tmp_path
):
    (dataset := tmp_path / "set.zip").write_bytes(annotations_zip)
    page.context.set_offline(True)
    anchors_tab.click_button("Try the sample")
    expect(anchors_tab.locator(".error")).to_contain_text("The server did not respond")
    page.context.set_offline(False)
    anchors_tab.add_files(dataset).wait_for_result()
    os.utime(dataset, (1, 1))
    anchors_tab.submit_option("k", 6)
    expect(anchors_tab.locator(".error")).to_contain_text("set.zip has changed")


@pytest.mark.parametrize("has_clipboard_api", [True, False])
def test_copy_button_fills_clipboard(page, server, has_clipboard_api):
    page.add_init_script("window.clipboard = navigator.clipboard")
    if not has_clipboard_api:
        page.add_init_script("delete Navigator.prototype.clipboard")
    tab = TabDriver(page, "decode").load_page(server).load_sample()
    page.evaluate("clipboard.writeText('')")
    expect(tab.click_button("Copy").locator(".copy")).to_have_text("Copied")
    assert page.evaluate("clipboard.readText()").strip() == tab.get_curl_command()


def test_keyboard_completes_job(anchors_tab, page):
    page.on("filechooser", lambda _: None)  # interception starts asynchronously, so enable it early
    for key in ("ArrowRight", "Tab", "Tab"):
        page.keyboard.press(key)
    with page.expect_file_chooser() as dialog:
        page.keyboard.press("Space")
    dialog.value.set_files(EXAMPLES / "tensors.npz")
    expect(page.locator("#detection-summary")).to_contain_text("4 detections")
    for key in ("Tab", "Enter"):  # the file's remove button
        page.keyboard.press(key)
    expect(page.locator("#detection-summary")).to_be_hidden()
    expect(page.locator("#decode .data input")).to_be_focused()


@pytest.mark.parametrize(
    "viewport", [PHONE_VIEWPORT, {"width": 1280, "height": 600}], ids=json.dumps
)
def test_focus_stays_in_viewport(anchors_tab, page, viewport):
    page.set_viewport_size(viewport)
    steps = [
        (".sample", "Enter"),
        ("#anchor-sets :checked", "ArrowRight"),  # reruns the job from within the result
        ("[name=classes]", "x"),
        ("[name=classes]", "Enter"),  # an error hides the result
        (".message button >> nth=-1", "Enter"),  # undo removes the focused button
        ("#download-plot", "Tab"),
    ]
    for selector, key in steps:
        anchors_tab.locator(selector).press(key)
        anchors_tab.wait_until_idle()
        assert page.evaluate(IS_FOCUS_VISIBLE_SCRIPT), (selector, key)


@pytest.mark.parametrize("route", ["anchors", "decode"])
def test_layout_fits_phone_width(page, server, route):
    page.set_viewport_size({"width": 340, "height": 700})
    tab = TabDriver(page, route).load_page(server)
    if route == "anchors":
        tab.set_option("compare_input_sizes", "640,1280x736")
    tab.load_sample().locator(".more").evaluate("details => details.open = true")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_page_checks_api_key_before_upload(page):
    with run_server(api_key="sesame") as server:
        uploads = []
        page.on("request", lambda request: request.method == "POST" and uploads.append(request))
        tab, key_input = TabDriver(page, "decode").load_page(server), page.locator("#api-key input")
        expect(key_input).to_be_visible()
        tab.click_button("Try the sample")
        expect(tab.locator(".message")).to_contain_text("Enter the server's API key")
        key_input.fill("\N{EURO SIGN} barley")
        key_input.press("Enter")
        expect(page.locator("#api-key output")).to_contain_text("rejected")
        expect(tab.click_button("Decode").locator(".error")).to_contain_text("rejected")
        assert uploads == []
        key_input.fill("sesame")
        key_input.press("Enter")
        assert "$BOXWRIGHT_API_KEY" in tab.get_curl_command()
        assert "sesame" not in tab.get_curl_command()
