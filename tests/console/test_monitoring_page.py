"""The monitoring page, in a real browser."""

from playwright.sync_api import expect

from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.anomalies import ADD_WATCHER, cause_refusals, wait_for_anomaly
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.constants import LARGE_REFUND

SET_UP_MONITORING = combine_edits(
    set_config_value("soc/repeated_denials/threshold", 3), ADD_WATCHER
)


def test_an_anomaly_is_acknowledged_and_the_page_stays_live(create_tenant, open_console):
    shop = create_tenant(SET_UP_MONITORING)
    page = open_console(shop, "admin", "monitoring")
    anomalies = page.locator("#anomalies")
    expect(anomalies).to_contain_text("No open anomalies")
    check_page(page, "monitoring-empty")
    cause_refusals(shop, 5)
    expect(anomalies).to_contain_text("5 times by operations")

    watcher_page = open_console(shop, "watcher", "monitoring")
    expect(watcher_page.locator("#anomalies")).to_contain_text("Repeated refusals")
    expect(watcher_page.locator("main button, main a[href*='/actions']")).to_have_count(0)
    watcher_page.close()

    click_and_wait(page.get_by_role("button", name="Acknowledge"))
    expect(anomalies).to_contain_text("No open anomalies")
    click_and_wait(page.get_by_role("link", name="All", exact=True))
    expect(anomalies).to_contain_text("Acknowledged by admin")

    page.locator("#agent-chart figcaption").click()
    page.locator(".legend a").first.focus()
    cause_refusals(shop, 3)
    expect(anomalies).to_contain_text("Open again")
    expect(anomalies).to_contain_text("with 3 more since")
    expect(page.locator("#agent-chart .legend")).to_have_text("operations 8")
    expect(page.locator(".legend a").first).to_be_focused()
    check_page(page, "monitoring-reopened")


def test_the_charts_filter_by_keyboard_and_lead_to_the_actions(create_tenant, open_console):
    shop = create_tenant(SET_UP_MONITORING)
    cause_refusals(shop, 26)
    (invalid,) = cause_refusals(shop, 1, agent="concierge", params={"order": "o-77"})
    agent, mandate = create_agent_with_mandate(shop)
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.admin.revoke("task", mandate.task)
    shop.admin.get_bundle(pending.wait(30))
    wait_for_anomaly(shop, count=26)
    page = open_console(shop, "admin", "monitoring")
    rows = page.locator("#refusals tbody tr")
    expect(page.locator("#agent-chart li")).to_have_text(["operations 26", "concierge 1"])
    expect(page.locator("#refusals")).to_contain_text(
        "1 waiting action that a kill switch cancelled"
    )
    check_page(page, "monitoring")
    click_and_wait(page.get_by_role("link", name="Next page"))
    expect(rows).to_have_count(2)

    for link in ("#code-chart a:text('Parameters invalid')", "#agent-chart .bars a"):
        with page.expect_event("load"):
            page.locator(link).press("Enter")
    expect(page.locator("#agent-chart li")).to_have_text(["concierge 1"])
    expect(page.locator(".chips a")).to_have_count(2)
    expect(rows).to_have_count(1)
    check_page(page, "monitoring-filtered")
    click_and_wait(rows.get_by_role("link", name="Action"))
    assert page.url.endswith(invalid.action)

    page.goto("monitoring?agent=concierge&code=params_invalid")
    click_and_wait(page.get_by_role("link", name="Search the evidence"))
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator(f"tbody a[href$='{invalid.action}']").first).to_be_visible()
