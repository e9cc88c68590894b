"""Kill switches, undo and actions in doubt, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.helpers.actions import create_agent_with_mandate, open_custom_task, submit_custom_action
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.console import check_page, click_and_wait, repeat_post
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process

UNDOABLE_TOOL = {
    "params": {"n": "integer"},
    "call": {"path": "/do", "object": "id"},
    "undo": {"path": "/undo/$object"},
}


def test_stop_an_agent_undo_only_the_previewed_effects_and_lift(shop, open_console):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    agent.act(mandate, "shop.refund", {"order": "o-78", "amount": "5"})
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.admin.revoke("agent", "operations", quarantine=True, note="Odd refunds")
    pending.wait(30)
    page = open_console(shop, "admin", "operations", timezone_id="Asia/Tokyo")
    page.get_by_label("Name or id").fill("operation")
    click_and_wait(page.get_by_role("button", name="Preview"))
    expect(page.get_by_role("alert")).to_contain_text("There is no such agent")
    page.get_by_label("Name or id").fill("operations")
    click_and_wait(page.get_by_role("button", name="Preview"))
    expect(page.locator(".overlaps")).to_contain_text("Quarantine of the agent operations")
    expect(page.locator("#impact")).to_contain_text("1 mandate")
    check_page(page, "kill")

    page.get_by_label("Why, for the evidence").fill("First line\nSecond line")
    repeat_post(page.get_by_role("button", name="Stop now"))
    expect(page.locator(".stages .reached")).to_have_count(3)
    assert "First line\nSecond line" in page.locator("#report").inner_text()
    assert len(shop.admin.list_revocations()) == 2

    click_and_wait(page.get_by_role("link", name="Preview an undo"))
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    page.get_by_label("Effects since (Asia/Tokyo)").fill("2020-01-01T09:00")
    click_and_wait(page.get_by_role("button", name="Preview"))
    for expected_text in ("shop.refund", "o-78", "EUR", "r-1", "for c-104"):
        expect(page.locator("#undoable tbody tr")).to_contain_text(expected_text)
    check_page(page, "undo")
    assert shop.backend.refunds["r-1"]["status"] != "cancelled"

    repeat_post(page.get_by_role("button", name="Undo 1 effect"))
    expect(page.locator("#effects tbody tr")).to_contain_text("Undone")
    expect(page.locator("#report")).to_contain_text("1 listed effect")
    assert shop.backend.refunds["r-1"]["status"] == "cancelled"
    (order,) = shop.admin.list_revocations()[0].orders
    assert order.since.isoformat() == "2020-01-01T00:00:00+00:00"
    check_page(page, "report")

    expect(page.get_by_text("Lifting this leaves 1 other kill switch in force")).to_be_visible()
    page.get_by_label("Why it is safe").fill("Fixed.")
    repeat_post(page.get_by_role("button", name="Lift"))
    expect(page.get_by_role("status")).to_contain_text("Lifted by admin")
    expect(page.locator(".overlaps")).to_contain_text("still stopped")
    check_page(page, "report-lifted")
    page.goto("operations/history")
    expect(page.locator("tbody tr")).to_have_count(2)
    check_page(page, "history")


def test_an_effect_confirmed_after_the_preview_stays_and_the_report_is_paged(
    create_tenant, open_console
):
    replies = [{"id": f"x-{number}"} for number in range(26)]
    backend = MockHttpServer({"/do": respond_in_sequence(*replies), "/undo/x-25": (422, {})})
    tenant = create_tenant(add_custom_tool(UNDOABLE_TOOL), backend=backend)
    mandate = open_custom_task(tenant)
    agent = tenant.create_agent("operations")
    for number in range(26):
        agent.act(mandate, "do", {"n": number})
    backend.responses["/do"] = (500, {})
    agent.act(mandate, "do", {"n": 26})
    tombstone = tenant.admin.revoke("task", mandate.task).tombstone
    page = open_console(tenant, "admin", f"operations/{tombstone}/undo")
    expect(page.locator("#undoable tbody tr")).to_have_count(26)

    (unsettled,) = tenant.admin.list_unsettled()
    tenant.admin.settle(unsettled, applied=True, object="late")
    click_and_wait(page.get_by_role("button", name="Undo 26 effects"))
    assert tenant.admin.get_containment_report(tombstone, wait=60).complete
    expect(page.get_by_role("link", name="Undone (25)")).to_be_visible()
    assert backend.get_requests("/undo/late") == []

    expect(page.locator("#effects tbody tr")).to_have_count(25)
    click_and_wait(page.get_by_role("link", name="Next page"))
    expect(page.locator("#effects tbody tr")).to_have_count(2)
    click_and_wait(page.get_by_role("link", name="Undo failed (1)"))
    for expected_text in ("x-25", "422", "ordered by admin"):
        expect(page.locator("#effects tbody tr")).to_contain_text(expected_text)
    check_page(page, "report-failed-undo")


def test_an_irreversible_effect_is_described_and_a_misspelled_person_is_refused(
    create_tenant, open_console
):
    tool = {"params": {"n": "integer"}, "call": {"path": "/do", "object": "id"}}
    tenant = create_tenant(add_custom_tool(tool), backend=MockHttpServer({"/do": {"id": "x-1"}}))
    mandate = open_custom_task(tenant)
    outcome = tenant.create_agent("operations").act(mandate, "do", {"n": 7})
    wait_until(lambda: tenant.admin.search_actions(object="x-1").actions)
    page = open_console(tenant, "admin", "operations/kill?kind=subject&id=c-105")
    page.get_by_role("button", name="Stop now").click()
    expect(page.locator("form").get_by_role("alert")).to_contain_text("Did you mean c-104?")
    check_page(page, "kill-misspelled")

    tombstone = tenant.admin.revoke("task", mandate.task).tombstone
    tenant.admin.get_containment_report(tombstone, wait=30)
    for path in (f"{tombstone}/undo", f"{tombstone}?group=irreversible"):
        page.goto(f"operations/{path}")
        for expected_text in ("do: n 7", "x-1", outcome.action[-8:]):
            expect(page.locator("tbody tr")).to_contain_text(expected_text)
        expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_an_action_in_doubt_appears_by_itself_and_is_settled_once(create_tenant, open_console):
    tenant = create_tenant(
        combine_edits(
            add_custom_tool(UNDOABLE_TOOL),
            set_config_value("roles/clerk", {"powers": ["settle"]}),
            set_config_value("sign_in/people/clerk", "clerk"),
        ),
        backend=MockHttpServer({"/do": (500, {"error": "The ledger is locked"})}),
    )
    page = open_console(tenant, "admin", "operations")
    expect(page.get_by_text("No action is in doubt")).to_be_visible()
    outcome = submit_custom_action(tenant, {"n": 1})
    for expected_text in ("operations", "for c-104", "500", "Only a person can settle it"):
        expect(page.locator("#doubts tbody tr")).to_contain_text(expected_text)
    expect(page.locator(f"#doubts a[href$='/actions/{outcome.action}']")).to_be_visible()
    check_page(page, "operations")

    page = open_console(tenant, "clerk", "operations")
    click_and_wait(page.get_by_role("link", name="Settle"))
    expect(page.locator("#doubt")).to_contain_text("The ledger is locked")
    expect(page.locator("main a")).to_have_count(0)
    stale_page = page.context.new_page()
    stale_page.goto(page.url)
    page.get_by_label("Finding").select_option("yes")
    page.get_by_role("button", name="Settle").click()
    expect(page.locator("form").get_by_role("alert")).to_contain_text("undo needs")
    check_page(page, "doubt")
    page.get_by_label("Object that it made").fill("x-9")
    repeat_post(page.get_by_role("button", name="Settle"))
    expect(page.get_by_role("status")).to_contain_text("is settled")
    outcome.wait(30)
    assert (outcome.state, outcome.object) == ("succeeded", "x-9")

    stale_page.get_by_label("Finding").select_option("no")
    stale_page.get_by_role("button", name="Settle").click()
    expect(stale_page.locator("form").get_by_role("alert")).to_contain_text("was not recorded")


@pytest.mark.parametrize("service", ["executor", "authority"])
def test_a_kill_switch_does_not_wait_for_a_service_that_hangs(shop, open_console, service):
    create_agent_with_mandate(shop)
    page = open_console(shop, "admin")
    with pause_process(shop.stack, service):
        page.reload()
        expect(page.locator("#home-services")).to_contain_text(f"The {service} service")
        click_and_wait(page.get_by_role("link", name="Use a kill switch"))
        expect(page.locator("#kill-switches")).to_contain_text("No kill switch is in force")
        page.get_by_label("Name or id").fill("operations")
        click_and_wait(page.get_by_role("button", name="Preview"))
        expect(page.locator("#impact")).to_contain_text(f"The {service} service did not answer")
        click_and_wait(page.get_by_role("button", name="Stop now"))
        expect(page.locator("#report")).to_contain_text(f"{service} service")
        expect(page.locator("#effects")).to_contain_text("did not answer")
        check_page(page, f"report-without-{service}")
        (kill_switch,) = shop.admin.list_kill_switches().kill_switches
        assert kill_switch.is_fenced == (service != "executor")
    expect(page.locator(".stages .reached")).to_have_count(3)
    expect(page.locator("#effects")).to_contain_text("Running at the time (0)")
