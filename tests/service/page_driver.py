"""Drives one tab of the web page, and builds the files that the tests upload."""

import io
import mimetypes
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

EXAMPLES = Path(__file__).parents[2] / "examples"
HTML_INJECTION = "<img src=x onerror=alert(1)>"
PHONE_VIEWPORT = {"width": 375, "height": 667}
BLUE = (0, 0, 200)


def make_upload(name, content):
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return {"name": name, "mimeType": media_type, "buffer": content}


def make_npz(tensors, name="mine.npz"):
    np.savez(content := io.BytesIO(), **tensors)
    return make_upload(name, content.getvalue())


def make_npy(name, array):
    np.save(content := io.BytesIO(), array)
    return make_upload(f"{name}.npy", content.getvalue())


def make_png(name, size, color=BLUE):
    Image.new("RGB", size, color).save(content := io.BytesIO(), "png")
    return make_upload(name, content.getvalue())


class TabDriver:
    def __init__(self, page, route):
        self.page, self.route = page, route
        self.locator = page.locator(f"#{route}").locator

    def load_page(self, server):
        self.page.goto(server.url)
        expect(self.page.locator("main")).to_be_visible()
        return self.open_tab()

    def open_tab(self):
        self.page.click(f"[aria-controls={self.route}]")
        return self

    def get_field(self, name):
        return self.locator(f"[name={name}]")

    def set_option(self, name, value):
        """Edit a field without pressing Enter. A select or a checkbox submits the job."""
        field = self.get_field(name)
        if not field.is_visible():
            self.locator(".more summary").click()
        control_type = field.evaluate("field => field.type")
        if control_type == "checkbox":
            field.set_checked(value)
        elif control_type == "text":
            field.fill(str(value))
        else:
            field.select_option(str(value).lower())
        return self

    def submit_option(self, name, text):
        self.set_option(name, text).get_field(name).press("Enter")
        return self

    def add_files(self, *files):
        self.locator(".data input").set_input_files(files)
        return self

    def add_config(self, file):
        self.locator(".config input").set_input_files(file)
        return self

    def drop_paths(self, *paths, selector=".drop-zone"):
        """Use the browser's own drag and drop, which alone can deliver a directory."""
        self.locator(selector).scroll_into_view_if_needed()
        bounds = self.locator(selector).bounding_box()
        position = {"x": bounds["x"] + 10, "y": bounds["y"] + 10}
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        session = self.page.context.new_cdp_session(self.page)
        for event_type in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": event_type, "data": data, **position})
        return self

    def remove_file(self, name):
        self.page.get_by_label(f"Remove {name}").click()
        return self

    def click_button(self, text):
        self.page.locator(f"#{self.route}").get_by_role("button", name=text, exact=True).click()
        return self

    def load_sample(self):
        return self.click_button("Try the sample").wait_for_result()

    def wait_until_idle(self):
        expect(self.page.locator(f"#{self.route}:not([aria-busy])")).to_be_visible()
        return self

    def wait_for_result(self):
        self.wait_until_idle()
        expect(self.locator(".message")).to_be_empty()
        expect(self.locator(".result[data-state=current]")).to_be_visible()
        return self

    def list_file_names(self):
        texts = self.locator(".file-list li").all_text_contents()
        return [text.removesuffix("\N{MULTIPLICATION SIGN}") for text in texts]

    def list_suggestions(self):
        return self.wait_until_idle().locator(".message .suggestions button").all_text_contents()

    def list_marked_fields(self):
        fields = self.wait_until_idle().locator("[aria-invalid=true]")
        return fields.evaluate_all("fields => fields.map(field => field.name)")

    def download_file(self, selector):
        """Return the suggested file name and the content."""
        with self.page.expect_download() as download:
            self.locator(selector).click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def get_curl_command(self):
        return self.wait_for_result().locator(".curl pre").text_content()

    def run_curl_command(self, directory=EXAMPLES):
        command = ["bash", "-c", f"{self.get_curl_command()} --silent --fail-with-body"]
        return subprocess.check_output(command, cwd=directory)
