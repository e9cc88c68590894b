"""The approval inbox and the approval of several requests, in a real browser."""

from playwright.sync_api import expect

from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.config_edits import set_config_value
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.polling import wait_until

ORDERS = ("o-77", "o-78", "o-79", "o-80")


def submit_refunds(shop, orders):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    return [
        agent.act(mandate, "shop.refund", {"order": order, "amount": "101"}) for order in orders
    ]


def format_titles(*orders):
    return [f"Refund 101.00 EUR for {order}" for order in orders]


def test_search_sort_and_approve_one_after_another(shop, open_console):
    shop.apply(set_config_value("approvals/supervisor/needs/supervisor", 2))
    submit_refunds(shop, ORDERS)
    page = open_console(shop, "supervisor-1", "approvals")
    titles = page.locator("#inbox .request-title")
    expect(titles).to_have_text(format_titles(*ORDERS))
    page.get_by_label("Search").fill("o-79")
    click_and_wait(page.get_by_role("button", name="Apply"))
    expect(titles).to_have_text(format_titles("o-79"))
    expect(page.locator("#inbox-count")).to_have_text("4 requests waiting for you · 1 match")
    page.get_by_label("Search").fill("")
    page.get_by_label("Sort").select_option("Newest first")
    click_and_wait(page.get_by_role("button", name="Apply"))

    click_and_wait(titles.nth(1))
    next_button = page.get_by_role("button", name="Approve and next")
    click_and_wait(next_button)
    expect(page.locator("h1")).to_have_text(format_titles("o-78"))
    # While a new page's guard runs, a click where the button is does not reach it.
    assert not next_button.evaluate(
        """(button) => {
            button.style.animationName = "none";
            button.offsetWidth;
            button.style.animationName = "";
            const { x, y } = button.getBoundingClientRect();
            return document.elementFromPoint(x + 9, y + 9) === button;
        }"""
    )
    expect(page.get_by_role("status")).to_contain_text("previous request is recorded")
    click_and_wait(page.locator(".kicker").get_by_role("link"))
    expect(titles).to_have_text(format_titles("o-80", "o-78", "o-77", "o-79"))
    expect(page.locator("#inbox li").last).to_contain_text("You approved")
    expect(page.locator("#inbox-count")).to_contain_text("3 requests waiting for you")
    check_page(page, "inbox")


def test_approving_several_approves_only_what_was_shown(shop, open_console):
    outcomes = submit_refunds(shop, ORDERS)
    page = open_console(shop, "supervisor-1", "approvals")
    page.get_by_label("Select all").check()
    click_and_wait(page.get_by_role("button", name="Review selected"))
    expect(page.locator(".selected-request")).to_contain_text(["101.00 EUR"] * 4)
    check_page(page, "inbox-selected")
    page.get_by_label("for o-80").uncheck()

    other = shop.create_person("supervisor-2")
    other.reject(other.get_approval(outcomes[2].action), "No.")
    shop.backend.orders["o-78"]["payment_method"] = "card-6666"
    shop.apply(set_config_value("retention/contact", "x"))
    wait_until(lambda: any(request.changed for request in other.list_approvals()))
    click_and_wait(page.get_by_role("button", name="Approve the checked requests"))
    expect(page.locator("#results")).to_contain_text("You approved 1 of 3 requests")
    expect(page.locator("#results li")).to_contain_text(
        ["Succeeded", "It changed. Review it again.", "It had already ended."]
    )
    check_page(page, "inbox-results")
    assert [refund["order"] for refund in shop.backend.refunds.values()] == ["o-77"]
    assert [request.approvers for request in other.list_approvals()] == [[], []]
