"""E-mail, reminders, escalation and the webhooks of approval requests."""

from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from remit_contracts.types import get_current_time
from tests.helpers.actions import expect_refusal, fetch_verified_summary, submit_refund
from tests.helpers.config_edits import combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, WEBHOOK_SECRET
from tests.helpers.polling import wait_until
from tests.helpers.smtp import serve_smtp

CONSOLE_URL = "https://remit.example.com"
ALL_EVENTS = ["requested", "reminder", "escalated", "decided", "finished"]
ADD_DIRECTOR = combine_edits(
    set_config_value("roles/director", {"approves": {"shop.refund": {}}}),
    set_config_value("sign_in/people/director-1@example.com", "director"),
)


@pytest.fixture
def mailbox():
    with serve_smtp() as mailbox:
        yield mailbox


@pytest.fixture
def create_shop(create_tenant, mock_server):
    def create(*edits):
        notify = {"url": f"{mock_server.url}/hook", "secret": "hook", "events": ALL_EVENTS}
        shop = create_tenant(
            combine_edits(
                set_config_value("console_url", CONSOLE_URL),
                set_config_value("notify", notify),
                *edits,
            )
        )
        shop.write_secret("policy", "hook", WEBHOOK_SECRET)
        return shop

    return create


def add_email(mailbox, **settings):
    server = {"host": "127.0.0.1", "port": mailbox.port, "security": "none"}
    return set_config_value("email", server | {"sender": "remit@example.com"} | settings)


def wait_for_webhook(mock_server, event_name, outcome):
    """Return the data of the action's first webhook of this event, after checking its signature."""

    def find_data():
        for request in mock_server.get_requests("/hook"):
            assert b"120.00" not in request.body
            payload = Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
            data = payload["data"]
            if (payload["type"], data["action"]) == (f"approval.{event_name}", outcome.action):
                return data
        return None

    return wait_until(find_data)


def approve_as(shop, name, outcome):
    person = shop.create_person(name)
    return person.approve(person.get_approval(outcome.action))


def test_webhooks_follow_a_request_to_its_effect(create_shop, mock_server):
    shop = create_shop()
    outcome = submit_refund(shop, LARGE_REFUND)
    common_data = {
        "tenant": shop.tenant,
        "action": outcome.action,
        "link": f"{CONSOLE_URL}/t/{shop.tenant}/approvals/{outcome.action}",
    }
    request = shop.create_person("supervisor-1").get_approval(outcome.action)
    assert wait_for_webhook(mock_server, "requested", outcome) == common_data | {
        "tool": "shop.refund",
        "needs": {"supervisor": 1},
        "roles": ["supervisor"],
        "expires_at": request.expires_at.isoformat(),
    }

    approve_as(shop, "supervisor-1", outcome)
    assert wait_for_webhook(mock_server, "decided", outcome) == common_data | {
        "result": "approved",
        "by": [{"issuer": "local", "id": "supervisor-1"}],
        "code": None,
        "replacement": None,
    }
    finished = wait_for_webhook(mock_server, "finished", outcome)
    assert finished == common_data | {"state": "succeeded", "code": None}
    assert shop.backend.effect_count == 1


def test_webhooks_report_every_other_end_of_a_request(create_shop, mock_server):
    shop = create_shop()
    supervisor = shop.create_person("supervisor-1")
    start_at = get_current_time() + timedelta(hours=1)
    rejected, edited, waiting = (submit_refund(shop, LARGE_REFUND, key=key) for key in "abc")
    scheduled = submit_refund(shop, LARGE_REFUND, key="d", start_at=start_at)

    supervisor.reject(supervisor.get_approval(rejected.action), "No.")
    assert wait_for_webhook(mock_server, "decided", rejected)["result"] == "rejected"
    response = supervisor.edit(supervisor.get_approval(edited.action), {"amount": "110"})
    decided = wait_for_webhook(mock_server, "decided", edited)
    assert (decided["result"], decided["replacement"]) == ("replaced", response.related)

    wait_for_webhook(mock_server, "requested", scheduled)
    approve_as(shop, "supervisor-1", scheduled)
    wait_for_webhook(mock_server, "decided", scheduled)
    shop.admin.revoke("agent", "operations")
    decided = wait_for_webhook(mock_server, "decided", waiting)
    assert (decided["result"], decided["code"]) == ("cancelled", "revoked")
    finished = wait_for_webhook(mock_server, "finished", scheduled)
    assert (finished["state"], finished["code"]) == ("revoked", "revoked")
    assert shop.backend.effect_count == 0


def test_a_webhook_reports_an_expired_request(create_shop, mock_server):
    shop = create_shop(set_config_value("approvals/supervisor/expires_in", "1s"))
    outcome = submit_refund(shop, LARGE_REFUND)
    assert wait_for_webhook(mock_server, "decided", outcome)["result"] == "expired"


def test_approvers_get_a_link_and_reminders_until_they_answer(create_shop, mailbox):
    people = {name: f"{name}@example.com" for name in ("supervisor-1", "supervisor-2", "admin")}
    rule = {"needs": {"supervisor": 2}, "expires_in": "90s", "remind_every": "2s"}
    shop = create_shop(
        add_email(mailbox, people=people, roles={"supervisor": "gone@example.com"}),
        set_config_value("approvals/supervisor", rule),
    )
    mailbox.refused_addresses.add("gone@example.com")
    outcome = submit_refund(shop, LARGE_REFUND)
    approve_as(shop, "supervisor-1", outcome)

    def wait_for_reminders(count):
        expected_count = len(mailbox.list_subjects("supervisor-2@example.com")) + count
        wait_until(lambda: len(mailbox.list_subjects("supervisor-2@example.com")) >= expected_count)

    # The first of these may have been queued before the approval.
    wait_for_reminders(2)
    answered_count = len(mailbox.list_subjects("supervisor-1@example.com"))
    wait_for_reminders(1)
    assert len(mailbox.list_subjects("supervisor-1@example.com")) == answered_count > 0
    assert mailbox.list_subjects("admin@example.com") == []
    assert set(mailbox.list_subjects("supervisor-2@example.com")) == {
        f"A request waits for your approval ({shop.tenant})",
        f"Reminder: a request waits for your approval ({shop.tenant})",
    }
    link = f"{CONSOLE_URL}/t/{shop.tenant}/approvals/{outcome.action}"
    for message in mailbox.messages:
        assert link in message.get_content()
        assert not any(text in message.get_content() for text in ("120.00", "o-77", "refund"))

    approve_as(shop, "supervisor-2", outcome)
    assert outcome.wait(30).state == "succeeded"


def test_an_escalated_request_reaches_the_other_role_and_replays(create_shop, mailbox, mock_server):
    shop = create_shop(
        ADD_DIRECTOR,
        add_email(mailbox),
        set_config_value("approvals/supervisor/escalate", {"after": "1h", "to": "director"}),
    )
    outcome = submit_refund(shop, LARGE_REFUND)
    with expect_refusal("forbidden"):
        approve_as(shop, "director-1@example.com", outcome)

    shop.apply(set_config_value("approvals/supervisor/escalate/after", "3s"))
    wait_until(lambda: mailbox.messages)
    approve_as(shop, "director-1@example.com", outcome)
    assert outcome.wait(30).state == "succeeded"
    assert {message["To"] for message in mailbox.messages} == {"director-1@example.com"}
    assert fetch_verified_summary(shop, outcome.action)["replayed"]

    timed = submit_refund(shop, LARGE_REFUND, key="second")
    assert wait_for_webhook(mock_server, "requested", timed)["roles"] == ["supervisor"]
    assert wait_for_webhook(mock_server, "escalated", timed)["roles"] == ["director", "supervisor"]
    expected_subject = f"Escalated: a request waits for your approval ({shop.tenant})"
    wait_until(lambda: expected_subject in mailbox.list_subjects("director-1@example.com"))
