"""The pages of tasks and conversations, in a real browser."""

from datetime import timedelta

from playwright.sync_api import expect

from remit_contracts.limits import CHAIN_HOPS
from remit_rules.explanation import explain_action
from tests.helpers.actions import create_agent_with_mandate, fetch_verified_summary
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.office import COLLEAGUE, create_office, open_session
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process


def test_the_tree_says_which_limit_narrowed_also_to_the_tasks_own_person(shop, open_console):
    operations, mandate = create_agent_with_mandate(shop, "returns")
    child = operations.delegate(
        mandate,
        "payments",
        {"shop.refund": {"params": {"amount": {"max": 90}, "order": "o-77"}}},
        budgets={"EUR": 200},
    )
    params = {"order": "o-77", "amount": "80"}
    outcome = shop.create_agent("payments").act(child, "shop.refund", params)
    explanation = str(explain_action(fetch_verified_summary(shop, outcome)))
    assert "shop.refund amount narrowed from no limit to at most 90" in explanation
    expected_changes = [
        "shop.refund order: from o-77 or o-78 or o-79 or o-80 to o-77",
        "shop.refund amount: from no limit to at most 90",
        "Budget in EUR: from 1,000 to 200",
    ]
    page = open_console(shop, "admin", f"tasks/{mandate.task}")
    expect(page.locator(".budget")).to_have_text(
        ["920.00 of 1,000 EUR left", "920.00 of 1,000 EUR left", "120.00 of 200 EUR left"]
    )
    expect(page.locator(".narrowed li")).to_have_text(expected_changes)
    check_page(page, "task")
    with pause_process(shop.stack, "executor"):
        page.reload()
        expect(page.locator("main")).to_contain_text("The executor did not answer, so what is left")
        expect(page.locator(".budget").last).to_have_text("Budget: 200 EUR")

    shop.apply(set_config_value("sign_in/people/c-104", "customer"))
    page = open_console(shop, "c-104", f"tasks/{mandate.task}")
    expect(page.locator(".narrowed li")).to_have_text(expected_changes)
    expect(page.locator(".budget").last).to_have_text("Budget: 200 EUR")
    expect(page.locator("main a[href*='/operations']")).to_have_count(0)
    check_page(page, "task-own")
    click_and_wait(page.locator("tbody a").first)
    expect(page.locator("#error")).to_have_count(0)


def test_a_deep_and_wide_tree_fits_its_page(create_tenant, open_console):
    shop = create_tenant(
        combine_edits(
            set_config_value("tasks/refund/max_depth", CHAIN_HOPS),
            set_config_value("agents/operations/delegates_to", ["operations"]),
        )
    )
    operations, mandate = create_agent_with_mandate(shop)
    parent = mandate
    for max_amount in range(CHAIN_HOPS - 2, 0, -1):
        permissions = {"shop.refund": {"params": {"amount": {"max": max_amount}}}}
        parent = operations.delegate(parent, "operations", permissions)
    for _ in range(12):
        operations.delegate(mandate, "operations", ["shop.orders"], expires_in=timedelta(hours=1))
    wait_until(lambda: shop.admin.list_tasks().tasks)
    wait_until(lambda: shop.admin.get_task(mandate.task).total == CHAIN_HOPS + 12)

    page = open_console(shop, "admin", f"tasks/{mandate.task}")
    expect(page.locator(".tree")).to_contain_text("amount: from at most 2 to at most 1")
    expect(page.locator(".tree")).to_contain_text("Removed shop.refund, shop.reviews")
    expect(page.locator(".tree")).to_contain_text("Expiry: from")
    check_page(page, "task-deep")
    page.get_by_text("8 more delegations by operations").click()
    expect(page.locator(".node:not(.human):visible")).to_have_count(CHAIN_HOPS + 12)
    check_page(page, "task-wide")


def test_a_person_starts_a_new_conversation(create_tenant, open_console):
    office = create_office(create_tenant)
    session = open_session(office)
    session.call("vault.read")
    assert "start a new conversation" in session.act("mail.send", {"to": COLLEAGUE}).reason.detail
    page = open_console(office, "officer-1")

    click_and_wait(page.get_by_role("link", name="New conversation"))
    click_and_wait(page.get_by_role("button", name="I have closed my chats"))

    expect(page.get_by_role("status")).to_contain_text("Done")
    check_page(page, "conversation")
    assert session.act("mail.send", {"to": COLLEAGUE}).state == "succeeded"

    page.goto("/sign-in")
    check_page(page, "sign-in")
