"""An approver's decisions and a person's own tasks, in a real browser."""

from playwright.sync_api import expect

from tests.helpers.actions import submit_refund
from tests.helpers.config_edits import set_config_value
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.polling import wait_until
from tests.helpers.processes import stop_services, wait_until_ready


def test_an_approver_sees_earlier_actions_and_then_that_their_approval_was_refused(
    shop, open_console
):
    shop.admin.get_bundle(submit_refund(shop))
    duplicate = submit_refund(shop, LARGE_REFUND)
    page = open_console(shop, "supervisor-1", f"decisions/{duplicate.action}/related")
    expect(page.locator("#related-actions li")).to_contain_text(["Refund 80.00 EUR for o-77"])
    expect(page.locator("#related-actions .badge")).to_have_text("Succeeded")
    check_page(page, "related-actions")

    assert page.goto(f"decisions/{duplicate.action}").ok
    decision = page.locator("#decision")
    expect(decision).to_contain_text("No decision of yours on this request is recorded yet")
    shop.approve("supervisor-1", duplicate)
    expect(decision).to_contain_text("Refused. It was not carried out.")
    expect(decision).to_contain_text("You approved")
    expect(decision.get_by_role("heading")).to_have_text("Refund 120.00 EUR for o-77")
    check_page(page, "decision-refused")

    approver = shop.create_person("supervisor-1")
    edited = submit_refund(shop, LARGE_REFUND)
    approver.edit(approver.get_approval(edited.action), {"amount": "110"}, note="Too much.\nSee 7.")
    click_and_wait(page.get_by_role("link", name="My decisions").last)
    expect(page.locator("#decisions .badge")).to_have_text(["Replaced", "Refused"])
    check_page(page, "decisions")
    click_and_wait(page.locator("#decisions a").first)
    expect(page.locator(".replacement")).to_contain_text("Refund 110.00 EUR for o-77")
    assert page.locator(".answers .multiline").inner_text() == "Too much.\nSee 7."
    check_page(page, "decision-edited")

    with stop_services(shop.stack, "evidence"):
        page.reload()
        expect(page.locator("main")).to_contain_text("The evidence service did not answer")
    wait_until_ready(shop.stack, "evidence")


def test_a_person_without_powers_follows_their_own_action_and_no_other(shop, open_console):
    shop.apply(set_config_value("sign_in/people/c-104", "customer"))
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.admin.get_bundle(outcome)
    page = open_console(shop, "c-104", "tasks")
    expect(page.locator("tbody tr")).to_have_count(1)
    check_page(page, "own-tasks")
    click_and_wait(page.locator("tbody a"))
    click_and_wait(page.get_by_role("link", name="Refund 120.00 EUR for o-77"))
    expect(page.locator(".outcome")).to_contain_text("Waiting for approval")

    approver = shop.create_person("supervisor-1")
    approver.reject(approver.get_approval(outcome.action), "Send a photo first.")
    wait_until(lambda: approver.get_decision(outcome.action).is_final)
    page.reload()
    expect(page.locator(".answers")).to_contain_text("An approver rejected")
    expect(page.locator(".answers")).to_contain_text("Send a photo first.")
    expect(page.locator("main")).not_to_contain_text("supervisor-1")
    check_page(page, "own-action")

    page = open_console(shop, "supervisor-2", "actions")
    expect(page.locator("main")).to_contain_text("do not have permission to see other people's")
    expect(page.locator("tbody tr")).to_have_count(0)
    check_page(page, "own-actions-empty")
    assert page.goto(f"actions/{outcome.action}").status == 403
    expect(page.locator("main")).to_contain_text("You do not have permission")
