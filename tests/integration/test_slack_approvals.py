"""Approval requests in Slack: who gets which values, and which clicks count."""

import json
from urllib.parse import urlencode

import pytest
from aiohttp import web

from remit_examples.systems.base import run_in_background
from tests.helpers.actions import fetch_verified_summary, get_state_and_code, submit_refund
from tests.helpers.config_edits import add_machine, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.database import execute_sql, list_logged_events
from tests.helpers.http import send_http_request
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli
from tests.helpers.slack import (
    build_click,
    build_signature_headers,
    build_submission,
    connect_slack,
    get_buttons,
    get_text,
)

TITLE = "Refund 120.00 EUR for o-77"
VALUES = ["params.amount", "params.order", "facts.total"]
NEED_TWO = set_config_value("approvals/supervisor/needs/supervisor", 2)


def link_supervisors(slack):
    for number in (1, 2):
        slack.link_account(slack.tenant.create_person(f"supervisor-{number}"), f"U{number}")


@pytest.fixture
def slack(shop):
    with connect_slack(shop, values=VALUES) as workspace:
        link_supervisors(workspace)
        yield workspace


def list_approvers(shop, outcome):
    return shop.create_person("supervisor-2").get_approval(outcome.action).approvers


def provision_person(shop, name, *, is_active):
    user = {"userName": name, "externalId": name, "active": is_active}
    path = f"/v1/tenants/{shop.tenant}/scim/v2/Users"
    response = send_http_request(shop.stack, "authority", "POST", path, "directory", json=user)
    assert response.is_success, response.text


def explain_action_in_cli(shop, outcome):
    """Return the output of `remit why`, without its line wrapping."""
    output = run_cli(shop.stack.home.path, "why", outcome.action, "--tenant", shop.tenant)
    return " ".join(output.split())


def count_message_rows(shop, outcome):
    query = "SELECT count(*) FROM remit_policy.slack_messages WHERE action_id = %s"
    return execute_sql(shop.stack, query, outcome.action)[0].count


def test_votes_and_the_outcome_reach_every_message_and_the_evidence(shop, slack):
    shop.apply(NEED_TWO)
    slack.link_account(shop.create_person("c-104", "customers"), "U9")
    outcome = submit_refund(shop, LARGE_REFUND)
    first_message = slack.wait_for_message("U1", TITLE)
    assert "Amount: 120.00 EUR from the agent" in get_text(first_message)
    console_button = get_buttons(first_message)["Open in Remit"]
    assert console_button["url"].endswith(f"/t/{shop.tenant}/approvals/{outcome.action}")
    assert slack.click_button("U1", first_message, "Open in Remit") is None

    assert slack.click_button("U1", first_message, "Approve") is None
    assert "already approved" in slack.click_button("U1", first_message, "Approve")
    assert list(get_buttons(slack.wait_for_message("U1", "You have approved"))) == ["Open in Remit"]
    second_message = slack.wait_for_message("U2", "by supervisor-1. It has 1 of 2 approvals")
    assert shop.backend.effect_count == 0
    shop.approve("supervisor-2", outcome)

    for user_id in ("U1", "U2"):
        message = slack.wait_for_message(user_id, "Outcome: Succeeded")
        assert get_text(message).startswith(f"{TITLE}\nApproved by supervisor-1, supervisor-2.")
        assert list(get_buttons(message)) == ["Open in Remit"]
    assert "no longer waits" in slack.click_button("U2", second_message, "Approve")
    assert shop.backend.effect_count == 1
    assert len(slack.messages) == 2
    assert not any(text in json.dumps(slack.calls) for text in ("card-4242", "c-104"))
    outcome.wait(30)
    approvals = fetch_verified_summary(shop, outcome)["outcome"]["approvals"]
    assert [approval["channel"] for approval in approvals] == ["slack", "console"]
    assert "supervisor-1 approved it in Slack" in explain_action_in_cli(shop, outcome)
    wait_until(lambda: count_message_rows(shop, outcome) == 0)


def test_a_rejection_gives_the_agent_a_reason_and_by_default_slack_gets_no_value(shop, slack):
    shop.apply(slack.build_config_edit())
    outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U1", "Refund [amount] EUR for [order]")
    assert slack.click_button("U1", message, "Reject") is None
    (dialog,) = slack.list_calls("views.open")

    assert slack.send_payload(build_submission("U1", dialog["view"], "Not our\nfault.")) is None
    outcome.wait(30)

    assert get_state_and_code(outcome) == ("rejected", "rejected")
    assert outcome.rejection_note == "Not our\nfault."
    slack.wait_for_message("U1", "Rejected by supervisor-1.")
    response = slack.send_payload(build_submission("U2", dialog["view"], "Late."))
    assert "no longer waits" in response["errors"]["note"]
    (closure,) = fetch_verified_summary(shop, outcome)["outcome"]["closed_by"]
    assert (closure["by"], closure["channel"]) == ("local#supervisor-1", "slack")
    assert "supervisor-1 rejected it in Slack" in explain_action_in_cli(shop, outcome)
    sent_text = json.dumps(slack.calls)
    assert not any(text in sent_text for text in ("120.00", "o-77", "card-4242", "c-104", "fault"))


def test_the_buttons_of_a_changed_request_do_nothing_and_its_message_is_replaced(shop, slack):
    outcome = submit_refund(shop, LARGE_REFUND)
    old_message = slack.wait_for_message("U1", TITLE)
    slack.click_button("U1", old_message, "Reject")
    (dialog,) = slack.list_calls("views.open")

    shop.backend.orders["o-77"]["total"] = "130.00"
    shop.apply(set_config_value("retention/contact", "this change has the request decided again"))
    new_message = slack.wait_for_message("U1", "Total: 130.00 EUR")

    assert new_message["ts"] == old_message["ts"]
    assert "confirm" in get_buttons(new_message)["Approve"]
    slack.wait_for_message("U1", "waits for your approval again")
    assert "has changed" in slack.click_button("U1", old_message, "Approve")
    response = slack.send_payload(build_submission("U1", dialog["view"], "No."))
    assert "has changed" in response["errors"]["note"]
    assert list_approvers(shop, outcome) == []
    assert slack.click_button("U1", new_message, "Approve") is None
    slack.wait_for_message("U1", "Outcome: Succeeded")


def test_a_click_without_a_valid_signature_or_a_linked_approver_does_nothing(
    shop, slack, create_tenant
):
    slack.link_account(shop.create_person("c-104", "customers"), "U9")
    outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U1", TITLE)
    body = urlencode({"payload": json.dumps(build_click("U1", message, "Approve"))})

    for headers in (
        {},
        build_signature_headers(body, secret="another-signing-secret"),
        build_signature_headers(body, age_s=400),
        build_signature_headers(body.replace("U1", "U2")),
        build_signature_headers(body) | {"X-Slack-Request-Timestamp": "9" * 400},
    ):
        assert slack.post_body(body, headers).json()["error"] == "signature_invalid"
    for invalid_body in ("payload=x", "payload=[]", 'payload={"type":"shortcut"}', "a=%ff"):
        response = slack.post_body(invalid_body, build_signature_headers(invalid_body))
        assert response.json()["error"] == "malformed"
    assert slack.post_body("ssl_check=1&token=x", {}).status_code == 200
    assert "not linked" in slack.click_button("U7", message, "Approve")
    assert "that you made" in slack.click_button("U9", message, "Approve")
    assert "workspace" in slack.send_click(build_click("U1", message, "Approve", team_id="T0002"))
    with connect_slack(create_tenant()) as other_slack:
        link_supervisors(other_slack)
        assert "no longer waits" in other_slack.click_button("U1", message, "Approve")

    assert list_approvers(shop, outcome) == []
    wait_until(
        lambda: (
            {"slack#T0001/U7", "slack#T0001/U9"}
            <= {
                refusal.get("caller")
                for refusal in list_logged_events(shop.stack, shop.tenant, "input.refused")
            }
        )
    )


def test_lost_authority_applies_at_once_and_a_refused_click_cannot_be_replayed(shop, slack):
    shop.apply(add_machine("directory", "provision"))
    provision_person(shop, "c-104", is_active=True)
    outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U1", TITLE)
    click = build_click("U1", message, "Approve")
    people = shop.config["sign_in"]["people"]

    shop.apply(lambda _: people.pop("supervisor-1"))
    assert "current roles" in slack.send_click(click)
    shop.apply(lambda _: people.update({"supervisor-1": "supervisor"}))
    assert "already received" in slack.send_click(click)

    revocation = shop.admin.revoke("approver", "local#supervisor-1")
    assert "kill switch" in slack.click_button("U1", message, "Approve")
    shop.admin.lift(revocation.tombstone)

    provision_person(shop, "supervisor-1", is_active=False)
    assert "current roles" in slack.click_button("U1", message, "Approve")
    assert list_approvers(shop, outcome) == []


def test_a_rule_that_does_not_list_slack_gets_no_message_and_no_click(shop, slack):
    outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U1", TITLE)

    shop.apply(set_config_value("approvals/supervisor/channels", ["console"]))
    closed_message = slack.wait_for_message("U1", "no longer answer this request here")

    assert TITLE not in get_text(closed_message)
    request = shop.create_person("supervisor-1").get_approval(outcome.action)
    value = json.dumps({"action_id": outcome.action, "digest": request.digest})
    get_buttons(message)["Approve"]["value"] = value
    assert "only in Remit" in slack.click_button("U1", message, "Approve")
    assert list_approvers(shop, outcome) == []
    wait_until(lambda: count_message_rows(shop, outcome) == 0)
    assert len(slack.list_messages("U1")) == 1


def test_a_request_with_a_value_that_is_too_long_cannot_be_approved_in_slack(shop, slack):
    shop.apply(
        combine_edits(
            set_config_value("tools/shop.refund/params/memo", {"type": "string"}),
            slack.build_config_edit(values=[*VALUES, "params.memo"]),
        )
    )
    outcome = submit_refund(shop, LARGE_REFUND | {"memo": "x" * 501})
    message = slack.wait_for_message("U1", "Memo: too long to show here")
    assert list(get_buttons(message)) == ["Reject", "Open in Remit"]

    click = build_click("U1", message, "Reject")
    click["actions"][0]["action_id"] = "approve"

    assert "too long" in slack.send_click(click)
    assert list_approvers(shop, outcome) == []


def test_groups_expire_until_the_person_signs_in_again(shop, slack):
    shop.apply(set_config_value("sign_in/groups/leads", "supervisor"))
    lead = shop.create_person("lee", "leads")
    assert slack.link_account(lead, "U3").groups_expire_at
    first_outcome = submit_refund(shop, LARGE_REFUND)
    message = slack.wait_for_message("U3", TITLE)
    statement = """UPDATE remit_policy.slack_links
        SET signed_in_at = signed_in_at - interval '25 hours' WHERE tenant = %s"""
    execute_sql(shop.stack, statement, shop.tenant)

    assert "confirms your groups" in slack.click_button("U3", message, "Approve")
    submit_refund(shop, LARGE_REFUND | {"amount": "119.00"})
    slack.wait_for_message("U3", "To keep getting approval requests")
    assert len(slack.list_messages("U3")) == 2

    shop.create_person("lee").list_approvals()
    assert "current roles" in slack.click_button("U3", message, "Approve")
    execute_sql(shop.stack, statement, shop.tenant)
    lead.list_approvals()
    assert slack.click_button("U3", message, "Approve") is None
    first_outcome.wait(30)
    assert first_outcome.state == "succeeded"


def test_reminders_escalations_and_kill_switches_reach_slack(shop, slack):
    shop.apply(
        combine_edits(
            set_config_value("roles/manager", {"approves": {"shop.refund": {}}}),
            set_config_value("sign_in/people/max", "manager"),
            set_config_value("approvals/supervisor/expires_in", "50s"),
            set_config_value("approvals/supervisor/remind_every", "1s"),
            set_config_value("approvals/supervisor/escalate", {"after": "1500ms", "to": "manager"}),
        )
    )
    slack.link_account(shop.create_person("max"), "U3")
    submit_refund(shop, LARGE_REFUND)

    message = slack.wait_for_message("U1", TITLE)
    assert slack.wait_for_message("U1", "Reminder")["thread_ts"] == message["ts"]
    assert "Approve" in get_buttons(slack.wait_for_message("U3", TITLE))
    shop.admin.revoke("agent", "operations")
    for user_id in ("U1", "U3"):
        slack.wait_for_message(user_id, "Cancelled by Remit (a kill switch)")


def test_a_throttled_message_is_retried_and_an_unknown_user_delays_nobody(shop, slack):
    slack.failures += [
        ("chat.postMessage", web.Response(status=429, headers={"Retry-After": "1"})),
        ("chat.postMessage", web.json_response({"ok": False, "error": "channel_not_found"})),
        ("chat.update", web.Response(status=500)),
    ]
    outcome = submit_refund(shop, LARGE_REFUND)
    (message,) = wait_until(lambda: slack.messages)
    user_id = message["channel"].removeprefix("D")

    slack.click_button(user_id, message, "Approve")

    slack.wait_for_message(user_id, "Outcome: Succeeded")
    wait_until(lambda: count_message_rows(shop, outcome) == 0)
    assert (len(slack.messages), list(slack.failures)) == (1, [])


def test_socket_mode_reconnects_and_follows_the_configuration(shop):
    with connect_slack(shop, NEED_TWO, transport="app_token", values=VALUES) as slack:
        link_supervisors(slack)
        outcome = submit_refund(shop, LARGE_REFUND)
        message = slack.wait_for_message("U1", TITLE)
        body = urlencode({"payload": json.dumps(build_click("U1", message, "Approve"))})
        assert slack.post_body(body, build_signature_headers(body)).status_code == 401
        assert slack.send_payload({"type": "shortcut"}) is None

        slack.request_reconnection()
        wait_until(lambda: len(slack.sockets) == 2)
        assert slack.click_button("U1", message, "Approve") is None
        for socket in list(slack.sockets):
            run_in_background(socket.close()).result()
        wait_until(lambda: len(slack.list_calls("apps.connections.open")) == 3)
        assert slack.click_button("U2", slack.wait_for_message("U2", TITLE), "Approve") is None
        outcome.wait(30)
        assert outcome.state == "succeeded"

        shop.apply(slack.build_config_edit())
        wait_until(lambda: not slack.sockets)
