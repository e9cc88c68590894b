"""The pages of one approval request, in a real browser."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from remit_contracts.types import get_current_time
from tests.helpers.actions import submit_custom_action, submit_refund
from tests.helpers.config_edits import add_custom_tool, add_policy, combine_edits, set_config_value
from tests.helpers.console import PHONE_OPTIONS, check_page, click_and_wait
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.polling import wait_until

with_and_without_scripts = pytest.mark.parametrize("has_scripts", [True, False])


def get_approve_button(page):
    return page.get_by_role("button", name="Approve", exact=True)


def approve(page):
    """Press Approve by keyboard, which the guard against double clicks does not delay."""
    with page.expect_event("load"):
        get_approve_button(page).press("Enter")


@contextmanager
def repeating_post(page):
    """Send the block's form submission a second time, and assert that it leads to a decision."""
    with page.expect_request(lambda request: request.method == "POST") as captured:
        yield
    headers = {
        "Origin": page.url.partition("/t/")[0],
        "Content-Type": "application/x-www-form-urlencoded",
    }
    response = page.request.post(captured.value.url, data=captured.value.post_data, headers=headers)
    assert response.status == 200
    assert "Your decision" in response.text()


def open_form(page, name):
    click_and_wait(page.get_by_role("link", name=f"{name}…"))


def change_payment_method(shop, card):
    shop.backend.orders["o-77"]["payment_method"] = card
    shop.apply(set_config_value("retention/contact", card))
    approver = shop.create_person("supervisor-1")
    wait_until(lambda: any(card in request.facts.values() for request in approver.list_approvals()))


def test_a_request_explains_itself_and_then_leads_to_its_outcome(shop, open_console):
    shop.apply(
        combine_edits(
            set_config_value("approvals/supervisor/escalate", {"after": "4h", "to": "director"}),
            set_config_value("roles/director/approves", {"shop.refund": {}}),
            set_config_value(
                "tools/shop.refund/derived/is_full_refund",
                {"type": "boolean", "expr": "params.amount == facts.total"},
            ),
        )
    )
    page = open_console(shop, "supervisor-1", "approvals", **PHONE_OPTIONS)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    customer = shop.create_person("c-104", "customers")
    mandate = customer.open_task("refund", agent="operations", order="o-77", goal="It broke.")
    outcome = shop.create_agent("operations").act(mandate, "shop.refund", LARGE_REFUND)
    click_and_wait(page.get_by_role("link", name="Refund 120.00 EUR for o-77"))
    expect(page.locator("h1 .said")).to_have_text(["120.00", "o-77"])
    expected_texts = {
        ".exact": "120.00 EUR",
        "#facts h2": "read from the business system just now",
        "#facts dl": "Is full refund true Calculated",
        "#goal": "It broke.",
        "#rule": "Once it has waited 4 hours, the role director may approve in place of supervisor",
        "#related-actions": "No other action has the same order",
    }
    for selector, expected_text in expected_texts.items():
        expect(page.locator(selector)).to_contain_text(expected_text, use_inner_text=True)
    check_page(page, "request")

    assert shop.backend.effect_count == 0
    with repeating_post(page), page.expect_event("load"):
        get_approve_button(page).dblclick()
    expect(page.locator("#decision")).to_contain_text("Succeeded. It was carried out.")
    expect(page.get_by_text("Withdraw your approval")).to_have_count(0)
    check_page(page, "request-succeeded")
    assert shop.backend.effect_count == 1

    page = open_console(shop, "supervisor-2", f"approvals/{outcome.action}")
    expect(page.locator("main")).to_contain_text("This request no longer waits for an answer")
    expect(page.locator("main")).not_to_contain_text("o-77")
    check_page(page, "request-ended")
    assert page.goto("approvals/0").status == 400
    check_page(page, "invalid-link")


@with_and_without_scripts
def test_a_typed_edit_never_approves_the_original(shop, open_console, has_scripts):
    outcome = submit_refund(shop, LARGE_REFUND)
    path = f"approvals/{outcome.action}"
    page = open_console(shop, "supervisor-1", path, java_script_enabled=has_scripts)
    stale_page = open_console(shop, "supervisor-2", path, java_script_enabled=has_scripts)
    assert page.locator("main :is(input:not([type=hidden]), textarea)").count() == 0
    open_form(page, "Edit")
    assert page.get_by_role("button", name="Approve").count() == 0

    amount = page.get_by_label("Amount (EUR)")
    expect(amount).to_have_value("120.00")
    page.get_by_label("Note").fill("Less\nthe postage")
    amount.fill("105,00")
    amount.press("Enter")
    expect(page.locator("form").get_by_role("alert")).to_contain_text("with no comma")
    expect(amount).to_have_value("105,00")
    expect(page.get_by_label("Note")).to_have_value("Less\nthe postage")
    if has_scripts:
        check_page(page, "request-edit")
    amount.fill("105.00")
    with repeating_post(page), page.expect_event("load"):
        amount.press("Enter")
    expect(page.locator("#decision")).to_contain_text("Replaced.")

    wait_until(shop.create_person("supervisor-2").list_approvals)
    approve(stale_page)
    expect(stale_page.locator("h1")).to_have_text("Refund 105.00 EUR for o-77")
    expect(stale_page.get_by_role("status")).to_contain_text("An edit replaced the request")
    expect(stale_page.locator(".changed")).to_contain_text("was 120.00, is now 105.00 EUR")
    expect(stale_page.locator(".exact")).to_contain_text("105.00 EUR (entered by supervisor-1)")
    expect(stale_page.locator("h1 .said")).to_have_text("o-77")
    assert shop.backend.effect_count == 0
    if has_scripts:
        check_page(stale_page, "request-replacement")
        page.goto(stale_page.url)
        expect(page.locator("main")).to_contain_text("This request waits for somebody else")

    approve(stale_page)
    wait_until(lambda: shop.backend.effect_count)
    assert [refund["amount"] for refund in shop.backend.refunds.values()] == ["105.00"]


@with_and_without_scripts
def test_a_stale_page_shows_the_difference_and_keeps_a_typed_reason(
    shop, open_console, has_scripts
):
    outcome = submit_refund(shop, LARGE_REFUND)
    path = f"approvals/{outcome.action}"
    page = open_console(shop, "supervisor-1", path, java_script_enabled=has_scripts)
    set_config_value("tools/shop.refund/attempts", 3)(shop.config)
    set_config_value("approvals/supervisor/expires_in", "2h")(shop.config)
    change_payment_method(shop, "card-6666")
    approve(page)
    notice = page.get_by_text("your answer was not recorded")
    expect(notice).to_be_visible()
    assert page.reload().ok
    expect(notice).to_have_count(0 if has_scripts else 1)
    for expected_text in (
        "was card-4242, is now card-6666",
        "The tool's definition",
        "changed its time limit from 1 day to 2 hours",
    ):
        expect(page.locator(".changed")).to_contain_text(expected_text)
    assert shop.create_person("supervisor-1").get_approval(outcome.action).approvers == []
    if has_scripts:
        check_page(page, "request-stale")

    open_form(page, "Reject")
    assert page.get_by_role("button", name="Approve").count() == 0
    page.get_by_label("Reason").press_sequentially("Not\nthis card.")
    change_payment_method(shop, "card-7777")
    click_and_wait(page.get_by_role("button", name="Reject the request"))
    expect(page.locator(".changed")).to_contain_text("is now card-7777")
    expect(page.get_by_label("Reason")).to_have_value("Not\nthis card.")
    with repeating_post(page):
        click_and_wait(page.get_by_role("button", name="Reject the request"))
    expect(page.locator("#decision")).to_contain_text("You rejected")
    assert outcome.wait(30).rejection_note == "Not\nthis card."
    assert shop.backend.effect_count == 0


def test_an_approval_can_be_withdrawn_until_the_action_starts(shop, open_console):
    shop.apply(set_config_value("approvals/supervisor/needs/supervisor", 2))
    outcome = submit_refund(shop, LARGE_REFUND, start_at=get_current_time() + timedelta(hours=1))
    wait_until(shop.create_person("supervisor-1").list_approvals)
    page = open_console(shop, "supervisor-1", f"approvals/{outcome.action}")
    approve(page)
    expect(page.locator("#progress")).to_contain_text("still needs somebody else's")
    check_page(page, "request-answered")

    shop.approve("supervisor-2", outcome)
    click_and_wait(page.get_by_role("link", name="See its outcome"))
    page.get_by_text("Withdraw your approval").click()
    page.get_by_label("Reason").fill("Wrong order")
    check_page(page, "request-withdraw")
    with repeating_post(page):
        click_and_wait(page.get_by_role("button", name="Withdraw"))
    expect(page.locator("#decision")).to_contain_text("You withdrew")
    assert outcome.wait(30).state == "rejected"


def test_a_multiline_value_is_edited_in_place(create_tenant, mock_server, open_console):
    params = {"body": "string", "lines": {"type": "list", "items": "integer"}}
    tenant = create_tenant(
        combine_edits(
            add_custom_tool({"params": params}, {"url": mock_server.url}),
            add_policy('@approval("supervisor") forbid (principal, action, resource);'),
            set_config_value("roles/supervisor/approves/do", {}),
        )
    )
    outcome = submit_custom_action(tenant, {"body": "\nDear\tAnn,\nthanks", "lines": [1]})
    page = open_console(tenant, "supervisor-1", f"approvals/{outcome.action}")
    open_form(page, "Edit")
    page.get_by_label("Body").press("Control+End")
    page.keyboard.type("\nBob")
    check_page(page, "request-edit-multiline")
    click_and_wait(page.get_by_role("button", name="Replace the request"))
    [request] = wait_until(tenant.create_person("supervisor-2").list_approvals)
    assert request.params == {"body": "\nDear\tAnn,\nthanks\nBob", "lines": [1]}
    assert request.edits[0].params == ["body"]
