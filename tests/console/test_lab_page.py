"""The lab, in a real browser."""

import json

from playwright.sync_api import expect

from tests.helpers.console import check_page, click_and_wait


def test_the_lab_runs_and_exports(shop, open_console):
    page = open_console(shop, "admin", "lab")
    expect(page.locator("#outcome")).to_contain_text("Executed")
    ownership_step = page.locator(".trace li:has-text('The person may do this')")
    expect(ownership_step).to_contain_text("Not checked")
    check_page(page, "lab")
    page.get_by_label("Credentials").select_option("exchange")
    click_and_wait(page.get_by_role("button", name="Run", exact=True))
    expect(page.locator("#outcome")).to_contain_text("delegation policy")
    expect(page.locator("#research-token dd").last).to_have_text("read")
    expect(page.get_by_text("Passed", exact=True)).to_have_count(0)
    check_page(page, "lab-exchange")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export JSON").click()
    assert json.loads(download.value.path().read_text())["stopped_by"] == "hops"

    page.get_by_text("Runs to try").click()
    click_and_wait(page.get_by_role("link", name="Quarantine a compromised agent"))
    check_page(page, "lab-quarantine")
    page.get_by_text("Runs to try").click()
    click_and_wait(page.get_by_role("link", name="Turn the delegation policy off"))
    expect(page.locator("#outcome")).to_contain_text("resource ownership")
