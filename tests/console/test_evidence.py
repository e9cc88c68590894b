"""The search and the page of an action, in a real browser."""

import re
from datetime import UTC
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.helpers.actions import create_agent_with_mandate, submit_refund
from tests.helpers.config_edits import add_policy
from tests.helpers.console import check_page, click_and_wait
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.office import COLLEAGUE, create_office, open_work
from tests.helpers.processes import run_cli


def test_find_an_action_by_its_business_key_verify_its_bundle_and_challenge_it_once(
    shop, open_console, tmp_path
):
    outcome = submit_refund(shop)
    shop.admin.get_bundle(outcome)
    page = open_console(shop, "admin", "actions")
    page.get_by_role("searchbox").fill(" o-77 ")
    click_and_wait(page.get_by_role("button", name="Search"))
    check_page(page, "search")
    click_and_wait(page.get_by_role("link", name="Refund 80.00 EUR for o-77"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the bundle").click()
    download.value.save_as(tmp_path / "bundle.json")
    output = run_cli(
        tmp_path,
        "verify",
        tmp_path / "bundle.json",
        "--trust",
        shop.stack.home.trust_path,
        "--json",
    )
    assert output["replayed"]

    page.get_by_label("What is wrong").fill("Not mine.\nAsk Ann.")
    with page.expect_request("**/notes") as request_info, page.expect_event("load"):
        page.get_by_role("button", name="Challenge").dblclick()
    request = request_info.value
    repeat = page.request.post(request.url, data=request.post_data, headers=request.all_headers())
    assert repeat.ok
    page.get_by_label("What is wrong").fill("It was Ann's.")
    click_and_wait(page.get_by_role("button", name="Add a correction"))
    expect(page.locator("#notes strong")).to_have_text(
        ["Challenge by admin", "Correction by admin"]
    )
    assert page.locator("#notes .multiline").first.inner_text() == "Not mine.\nAsk Ann."


def test_a_refusal_marks_the_first_control_and_the_later_ones(shop, open_console):
    outcome = submit_refund(shop, {"order": "o-91", "amount": "5"})
    shop.admin.get_bundle(outcome)
    query = urlencode({"code": outcome.reason.code, "since": "2020-01-01T01:00:00+01:00"})
    page = open_console(shop, "admin", f"actions?agent=operations&{query}")
    expect(page.locator(".applied-filter")).to_have_count(2)
    check_page(page, "search-filtered")
    click_and_wait(page.locator("tbody a"))
    check_page(page, "action-refused")
    assert outcome.action in page.url

    expect(page.locator(".trace .first")).to_contain_text("The person may do this themselves")
    expect(page.get_by_text("Would also stop it")).to_have_count(2)
    page.get_by_role("button", name="Start trace").click()
    page.get_by_role("button", name="Next step").click()
    expect(page.locator(".trace li:visible")).to_have_count(2)


def test_an_actions_page_follows_it_and_shows_which_checks_did_not_run(shop, open_console):
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.admin.get_bundle(outcome)
    page = open_console(shop, "admin", f"actions/{outcome.action}")
    expect(page.locator(".outcome")).to_contain_text("Waiting for approval")
    shop.approve("supervisor-1", outcome)
    expect(page.locator(".outcome")).to_contain_text("Succeeded")
    expect(page.locator("#approvals")).to_contain_text("supervisor-1 approved in the console")
    check_page(page, "action-approved")

    # The mandate lacks the tool, so no facts are fetched, and nothing that needs them is checked.
    agent, mandate = create_agent_with_mandate(shop, "research")
    refused = agent.act(mandate, "shop.refund", LARGE_REFUND)
    shop.admin.get_bundle(refused)
    page.goto(f"actions/{refused.action}")
    expect(page.locator(".trace .fail")).to_have_count(1)
    expect(page.locator(".trace li", has_text="are complete")).to_contain_text("Not checked")
    check_page(page, "action-not-checked")
    page.goto("tasks")
    expect(page.locator("tbody tr")).to_have_count(2)
    check_page(page, "tasks")


def test_an_actions_page_shows_its_history_shadow_result_and_rejection(create_tenant, open_console):
    office = create_office(create_tenant)
    office.apply(
        add_policy(
            '@id("<i>no-sharing</i>") @shadow '
            'forbid (principal, action == Action::"file.share", resource);'
            '@description("Mail <b>waits</b>.") @approval("review") '
            'forbid (principal, action == Action::"mail.send", resource);'
        )
    )
    work = open_work(office)
    work.act("web.read")
    created = work.act("file.create")
    work.act("file.share", {"file": created.object})
    held = work.act("mail.send", {"to": COLLEAGUE})

    page = open_console(office, "manager-1", f"approvals/{held.action}")
    click_and_wait(page.get_by_role("link", name="Reject…"))
    page.get_by_label("the agent will see it").fill("<b>Ask</b> first.")
    click_and_wait(page.get_by_role("button", name="Reject the request"))
    assert held.wait(30).rejection_note == "<b>Ask</b> first."
    office.admin.get_bundle(held)

    page = open_console(office, "admin", f"actions/{held.action}")
    expect(page.locator("#rejection")).to_contain_text("manager-1: <b>Ask</b> first.")
    expect(page.locator("main")).to_contain_text("Mail <b>waits</b>.")
    page.goto("./actions")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Shadow policies").select_option("true")
    click_and_wait(page.get_by_role("button", name="Search"))
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("In shadow: refuse (<i>no-sharing</i>)")
    click_and_wait(page.locator("tbody a"))
    expect(page.locator("#shadow")).to_contain_text("from allow to refuse")
    expect(page.locator("#history")).to_contain_text(re.compile(r"Untrusted content\s*Read"))
    expect(page.locator("#history").get_by_role("link")).to_have_attribute(
        "href", re.compile(created.action)
    )


def test_a_relying_party_sees_only_its_values_and_days_are_the_readers(create_tenant, open_console):
    def add_bank(config):
        config["roles"]["bank"] = {"relies_on": {"systems": "shop", "values": ["params.amount"]}}
        config["sign_in"]["people"]["bank-1"] = "bank"

    shop = create_tenant(add_bank)
    shop.admin.get_bundle(submit_refund(shop))
    (summary,) = shop.admin.search_actions().actions
    # In this zone, the action's day is never its day in UTC.
    zone = "Pacific/Kiritimati" if summary.at.astimezone(UTC).hour >= 10 else "Pacific/Pago_Pago"
    local_day = summary.at.astimezone(ZoneInfo(zone)).date().isoformat()
    page = open_console(shop, "bank-1", "actions", timezone_id=zone)
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("First day").fill(local_day)
    page.get_by_label("Last day").fill(local_day)
    click_and_wait(page.get_by_role("button", name="Search"))
    click_and_wait(page.locator("tbody a"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Refund 80.00 EUR for [order]")
    expect(page.locator("main")).not_to_contain_text("o-77")
    check_page(page, "action-relying-party")
