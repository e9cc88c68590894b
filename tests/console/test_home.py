"""The home page and the menu, in a real browser."""

import re

from playwright.sync_api import expect

from tests.helpers.actions import open_custom_task, submit_refund
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.console import PHONE_OPTIONS, check_page, click_and_wait
from tests.helpers.constants import LARGE_REFUND

POWERS = ("admin", "revoke", "lift", "compensate", "settle", "audit", "govern", "watch")


def test_the_home_page_and_the_menu_say_what_needs_a_person(
    create_tenant, mock_server, open_console
):
    shop = create_tenant(
        combine_edits(
            add_custom_tool({"params": {"n": "integer"}, "system": "ledger"}),
            set_config_value("systems/ledger", {"url": mock_server.url}),
            set_config_value("sign_in/people/dana", ["owner", "supervisor"]),
        )
    )
    page = open_console(shop, "dana")
    expect(page.locator(".home-count.good")).to_have_count(6)
    check_page(page, "home-quiet")

    submit_refund(shop, LARGE_REFUND)
    shop.admin.revoke("agent", "research", quarantine=True)
    mock_server.responses["/do"] = (500, {})
    mandate = open_custom_task(shop)
    agent = shop.create_agent("operations")
    for number in range(5):
        agent.act(mandate, "do", {"n": number})
    for _ in range(10):
        submit_refund(shop, {"order": "o-91", "amount": "5"})
    page.reload()
    expected_texts = {
        "approvals": "1 waiting for you",
        "doubts": "5 to settle",
        "anomalies": "Repeated refusals",
        "kill-switches": "Quarantine of the agent research",
        "systems": "1 paused",
        "services": "All are healthy",
    }
    for section, expected_text in expected_texts.items():
        expect(page.locator(f"#home-{section}")).to_contain_text(expected_text)
    expect(page.locator("[data-count=approvals]")).to_have_text("1")
    expect(page.locator("[data-count=operations]")).to_have_text("5")
    check_page(page, "home")
    click_and_wait(page.get_by_role("link", name="See all in doubt"))
    expect(page.locator("#doubts tbody tr")).to_have_count(5)

    other_page = open_console(create_tenant(), "admin")
    expect(other_page.locator(".home-count.good")).to_have_count(5)

    page = open_console(shop, "supervisor-1", **PHONE_OPTIONS)
    expect(page.locator(".home-cards h2")).to_have_text(["Approval requests"])
    for section in ("doubts", "anomalies", "kill-switches", "systems", "services"):
        assert page.request.get(f"home/{section}").status == 403
    expect(page.get_by_role("navigation")).to_be_hidden()
    page.get_by_role("button", name="Menu").click()
    check_page(page, "menu")
    click_and_wait(page.get_by_role("navigation").get_by_role("link", name="Approvals 1"))
    expect(page).to_have_url(re.compile("/approvals$"))


def test_everything_that_the_menu_and_the_home_page_offer_opens(create_tenant, open_console):
    def add_people(config):
        for power in POWERS:
            config["roles"][f"only-{power}"] = {"powers": [power]}
            config["sign_in"]["people"][f"with-{power}"] = f"only-{power}"
        config["sign_in"]["people"]["c-104"] = "customer"

    shop = create_tenant(add_people)
    for name in ("c-104", "supervisor-1", *(f"with-{power}" for power in POWERS)):
        page = open_console(shop, name)
        urls = page.locator("#menu a, main a, [data-source]").evaluate_all(
            "elements => elements.map(element => element.href ?? element.dataset.source)"
        )
        statuses = {url: page.request.get(url).status for url in {*urls, "menu-counts"}}
        assert statuses == dict.fromkeys(statuses, 200), name
        page.close()
