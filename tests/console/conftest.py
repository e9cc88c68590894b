"""Fixtures that drive the console in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    """Chromium, for one module only: Playwright's event loop would disturb other tests."""
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    candidates = (shutil.which(name) for name in names if name)
    program = next(filter(None, candidates), None)
    if program is None:
        pytest.skip("this needs Chromium on the PATH, or named in CHROMIUM")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as chromium,
    ):
        yield chromium


@pytest.fixture
def open_console(browser, stack):
    """A function that signs a person in through the form and returns the page.

    No page may raise an error or violate its content security policy.
    """
    contexts = []
    page_errors = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            page_errors.append(message.text)

    def sign_in(tenant, name, path="", **options):
        base_url = f"{stack.addresses['console']}/t/{tenant.tenant}/"
        context = browser.new_context(base_url=base_url, **options)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", page_errors.append)
        page.on("console", record_policy_violation)
        code = stack.home.console_code_path.read_text()
        page.goto(f"./{path}#{code}")
        if options.get("java_script_enabled") is False:
            page.get_by_label("Stack code").fill(code)
        page.get_by_label("Person").fill(name)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url("**/t/**")
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert page_errors == []
