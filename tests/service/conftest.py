"""Chromium fixtures for the tests of the web page and Swagger UI."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.page_driver import TabDriver

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",  # an emulated GPU costs more CPU time than software rendering
]

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser_context():
    """One window for a module's tests, since opening a window costs more than most tests.

    It is not session-scoped: Playwright's event loop blocks `asyncio.run` while it is open.
    """
    if not CHROMIUM_PATH:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=CHROMIUM_FLAGS)
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.new_page()  # the window closes with its last page
        yield context


@pytest.fixture
def page(browser_context):
    """A page that fails the test on an uncaught error, a dialog or a request to another host."""
    page, failures = browser_context.new_page(), []

    def reject_request(route):
        failures.append(route.request.url)
        route.abort()

    page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), reject_request)
    page.on("pageerror", lambda error: failures.append(error))
    page.on("dialog", lambda dialog: failures.append(dialog.message))
    yield page
    page.close()
    browser_context.set_offline(False)
    assert failures == []


@pytest.fixture
def anchors_tab(page, server):
    return TabDriver(page, "anchors").load_page(server)


@pytest.fixture
def decode_tab(page, server):
    return TabDriver(page, "decode").load_page(server)
