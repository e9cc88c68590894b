"""Linking a Slack account, in a real browser."""

from playwright.sync_api import expect

from tests.helpers.console import check_page, click_and_wait
from tests.helpers.slack import LINK_CODE, connect_slack


def test_link_and_unlink_an_account(shop, open_console):
    page = open_console(shop, "supervisor-1", "slack")
    expect(page.get_by_text("Slack is not set up")).to_be_visible()
    check_page(page, "slack-not-set-up")
    menu_entry = page.get_by_role("navigation").get_by_role("link", name="Slack")
    expect(menu_entry).to_have_count(0)

    with connect_slack(shop) as slack:
        page.reload()
        expect(menu_entry).to_be_visible()
        check_page(page, "slack-unlinked")
        click_and_wait(page.get_by_role("button", name="Link my Slack account"))
        command = page.get_by_text("/remit link").inner_text().removeprefix("/remit ")
        (confirmation_code,) = LINK_CODE.findall(slack.run_command("U1", command))
        expect(page.get_by_text("Sent by @u1")).to_be_visible()

        page.get_by_label("Confirmation code").fill("AAAA-AAAA")
        page.get_by_role("button", name="Link this account").click()
        expect(page.get_by_text("not the confirmation code")).to_be_visible()
        check_page(page, "slack-pending")
        page.get_by_label("Confirmation code").fill(confirmation_code.lower())
        click_and_wait(page.get_by_role("button", name="Link this account"))
        expect(page.locator("main")).to_contain_text("@u1 (member ID U1)")
        check_page(page, "slack-linked")
        assert "linked to supervisor-1" in slack.run_command("U1", "")

        click_and_wait(page.get_by_role("button", name="Unlink"))
        expect(page.get_by_text("No Slack account is linked")).to_be_visible()
        assert "not linked" in slack.run_command("U1", "")
