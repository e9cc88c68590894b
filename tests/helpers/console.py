"""Drives and checks the console's pages in a browser."""

import os
import re
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 390, "height": 844}}
PHONE_OPTIONS = {"viewport": VIEWPORTS["phone"]}
# A backtick, a subject key, a bare id, a carriage return, "1 mandates" or "107,903 ms".
UNREADABLE_TEXT = re.compile(
    r"`|\blocal#|\b[0-9a-f]{32,}\b|U\+000D|(?<![\w.,:/-])1 [a-z]{3,}[^\Wsu]s\b|\d,\d{3} ms"
)
# Returns the page's text, except for full ids, which are labelled and meant to be copied.
GET_TEXT_SCRIPT = """() => {
    const ids = [...document.querySelectorAll(".full-id")];
    for (const id of ids) id.hidden = true;
    const text = document.body.innerText;
    for (const id of ids) id.hidden = false;
    return text;
}"""

expect.set_options(timeout=20_000)


def click_and_wait(control):
    """Click, and wait for the next page. A click alone can return while the old page is shown."""
    with control.page.expect_event("load"):
        control.click()


def repeat_post(button):
    """Submit the form of `button`, and assert that the same request again has the same result."""
    page = button.page
    with page.expect_response(lambda response: response.request.method == "POST") as posted:
        click_and_wait(button)
    response = posted.value
    headers = response.request.all_headers()
    repeated = page.request.post(response.url, data=response.request.post_data, headers=headers)
    assert repeated.status == response.status
    assert repeated.headers["location"] == response.headers["location"]


def list_accessibility_faults(page):
    """Return the rule and the element of each serious violation that axe finds."""
    return [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in Axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]


def check_page(page, name):
    """Check the wording, accessibility and width of the loaded page, on a desktop and a phone.

    If SCREENSHOT_DIRECTORY is set, save `<name>-desktop.png` and `<name>-phone.png` there.
    """
    expect(page.locator(".loading")).to_have_count(0)
    screenshot_directory = os.environ.get("SCREENSHOT_DIRECTORY")
    original_viewport = page.viewport_size
    for device, viewport in VIEWPORTS.items():
        page.set_viewport_size(viewport)
        if screenshot_directory:
            page.screenshot(path=Path(screenshot_directory, f"{name}-{device}.png"), full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"], device
        assert list_accessibility_faults(page) == [], device
    page.set_viewport_size(original_viewport)
    assert UNREADABLE_TEXT.findall(page.evaluate(GET_TEXT_SCRIPT)) == []
