"""The pages of agents, in a real browser, and `remit access`."""

from playwright.sync_api import expect

from tests.helpers.actions import submit_refund
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.processes import run_cli


def test_the_page_and_the_command_show_real_state_and_effective_access(shop, open_console):
    def run_access(agent, *options):
        return run_cli(shop.stack.home.path, "access", agent, "--tenant", shop.tenant, *options)

    shop.admin.get_bundle(submit_refund(shop))
    page = open_console(shop, "admin", "agents")
    shop.admin.revoke("agent", "payments")
    shop.admin.revoke("agent", "research", quarantine=True)
    expect(page.locator("tbody .badge")).to_have_text(
        ["Active", "Active", "Stopped", "Quarantined"]
    )
    check_page(page, "agents")

    click_and_wait(page.get_by_role("link", name="concierge"))
    report = run_access("concierge", "--json")
    expected_tools = ["shop.export", "shop.orders", "shop.refund", "shop.reviews"]
    assert list(report["tools"]) == expected_tools
    assert report["unreachable"] == ["warehouse.ship"]
    assert report["unused"] == ["shop.export", "shop.orders", "shop.reviews"]
    expect(page.locator(".access h3")).to_have_text(expected_tools)
    expect(page.locator(".access li:has-text('Not yet') h3")).to_have_text(report["unused"])
    refund = page.locator(".access li:has-text('shop.refund')")
    expect(refund).to_contain_text("by operations")
    expect(refund).to_contain_text("operations, payments")
    check_page(page, "agent")

    click_and_wait(refund.get_by_role("link", name="payments"))
    expect(page.locator("#state")).to_contain_text("A kill switch stops all its work")
    expect(page.get_by_text("Blocked now")).to_have_count(5)
    check_page(page, "agent-stopped")
    output = run_access("payments")
    assert output.startswith("payments is stopped. Kill switch ")
    assert output.count("blocked") == 5
    assert "Narrowing the role support also affects concierge, operations." in output

    page.goto("agents?agent=research")
    expect(page.locator(".access li:has-text('Blocked now') code")).to_have_text(["shop.export"])
