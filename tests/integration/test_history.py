"""Rules over what a task has read and done, on the running services."""

from datetime import timedelta

import pytest

from remit_contracts.types import get_current_time
from tests.helpers.actions import (
    create_person_with_token,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
)
from tests.helpers.config_edits import set_config_value
from tests.helpers.database import list_logged_events
from tests.helpers.mock_server import respond_in_sequence
from tests.helpers.office import (
    COLLEAGUE,
    GATEWAY_AUDIENCE,
    SUCCEEDED,
    Work,
    create_office,
    open_session,
    open_work,
)
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

MAIL = {"to": COLLEAGUE}
NOT_ACCEPTED = ("refused", "data_not_accepted")
NOT_DESIGNATED = ("refused", "not_designated")
FORBIDDEN = ("refused", "policy_forbids")


@pytest.fixture
def office(create_tenant):
    return create_office(create_tenant)


def delegate_work(office, work):
    child = work.agent.delegate(work.mandate, "compliance-review", expires_in=600)
    return Work(office.create_agent("compliance-review"), child)


def assert_replays(office, *outcomes):
    for outcome in outcomes:
        assert fetch_verified_summary(office, outcome)["replayed"]


def test_a_task_that_has_read_a_secret_cannot_send_to_a_system_that_does_not_accept_it(office):
    work = open_work(office)
    sent = work.act("mail.send", MAIL)
    assert sent.state == "succeeded"

    assert delegate_work(office, work).call("vault.read") == SUCCEEDED

    refused = work.act("mail.send", MAIL)
    assert get_state_and_code(refused) == NOT_ACCEPTED
    assert refused.reason.detail == "this task has read secret data, which mail does not accept"
    assert len(office.backend.get_requests("/mail.send")) == 1
    # Nor does a parameter reach the system in a request for facts.
    assert work.call("mail.reply", thread="the-secret") == NOT_ACCEPTED
    assert office.backend.get_requests("/threads/the-secret") == []
    assert open_work(office).call("mail.send", **MAIL) == SUCCEEDED
    assert_replays(office, sent, refused)


def test_a_label_binds_a_rule_that_is_applied_after_the_read_even_if_the_read_failed(office):
    office.backend.responses["/vault.read"] = (400, {"error": "the secret is 7"})
    office.apply(lambda config: config["systems"]["mail"].pop("accepts"))
    work = open_work(office)
    assert work.call("vault.read") == ("failed", "system_refused")

    office.apply(set_config_value("systems/mail/accepts", "internal"))

    assert work.call("mail.send", **MAIL) == NOT_ACCEPTED


def test_the_gate_sees_a_read_that_came_after_the_first_decision(office):
    secret_work, web_work = open_work(office), open_work(office)
    start_at = get_current_time() + timedelta(seconds=4)
    outcomes = [
        work.act("mail.send", MAIL, start_at=start_at, wait=0) for work in (secret_work, web_work)
    ]
    wait_until(lambda: office.admin.preview_revocation("tool", "mail.send").get("scheduled") == 2)

    assert secret_work.call("vault.read") == SUCCEEDED
    assert web_work.call("web.read") == SUCCEEDED

    assert get_state_and_code(outcomes[0].wait(30)) == NOT_ACCEPTED
    manager = office.create_person("manager-1")
    wait_until(manager.list_approvals)
    assert office.backend.get_requests("/mail.send") == []
    office.approve("manager-1", outcomes[1])
    assert outcomes[1].wait(30).state == "succeeded"
    assert_replays(office, *outcomes)


def test_a_send_after_an_untrusted_read_waits_for_approval(office):
    work = open_work(office)
    assert work.call("web.read") == SUCCEEDED

    outcome = work.act("mail.send", MAIL)

    assert outcome.state == "awaiting_approval"
    request = office.create_person("manager-1").get_approval(outcome.action)
    assert request.policy_descriptions == {"review-after-web": "Outsiders may have steered this."}
    office.approve("manager-1", outcome)
    assert outcome.wait(30).state == "succeeded"


def test_a_policy_can_require_a_successful_earlier_action_on_the_same_object(office):
    office.backend.responses["/order.read"] = respond_in_sequence((404, {}), {})
    work = open_work(office)
    assert work.call("order.read", order="o-1") == ("failed", "system_refused")
    assert work.call("order.refund", order="o-1") == FORBIDDEN

    assert delegate_work(office, work).call("order.read", order="o-1") == SUCCEEDED

    assert work.call("order.refund", order="o-2") == FORBIDDEN
    assert work.call("order.refund", order="O-1") == FORBIDDEN
    assert open_work(office).call("order.refund", order="o-1") == FORBIDDEN
    outcome = work.act("order.refund", {"order": "o-1"})
    assert outcome.state == "succeeded"
    assert_replays(office, outcome)


def test_a_count_holds_for_concurrent_actions_and_other_spellings(office):
    work = open_work(office)
    start_at = get_current_time() + timedelta(seconds=2)

    outcomes = [
        work.act("order.remind", {"order": order}, start_at=start_at, wait=0)
        for order in ["o-1", "O-1", " o-1"] * 4
    ]

    results = sorted(get_state_and_code(outcome.wait(30)) for outcome in outcomes)
    assert results == [FORBIDDEN] * 10 + [SUCCEEDED] * 2
    assert len(office.backend.get_requests("/order.remind")) == 2
    assert work.call("order.remind", order="o-2") == SUCCEEDED


def test_an_action_counts_once_unless_it_is_known_to_have_had_no_effect(office):
    office.backend.responses["/order.remind"] = respond_in_sequence(
        (400, {}), (500, {}), (429, {}), {}
    )
    work = open_work(office)

    assert work.call("order.remind", order="o-1") == ("failed", "system_refused")
    assert work.call("order.remind", order="o-1") == ("unknown", "outcome_unknown")
    # Its retry does not count itself.
    assert work.call("order.remind", order="o-1") == SUCCEEDED
    assert work.call("order.remind", order="o-1") == FORBIDDEN


def test_a_task_can_share_the_file_that_it_created_and_no_other(office):
    work, other_work = open_work(office), open_work(office)
    other_file = other_work.act("file.create").object
    own_file = delegate_work(office, work).act("file.create").object

    refused = work.act("file.share", {"file": other_file})
    shared = work.act("file.share", {"file": own_file})

    assert get_state_and_code(refused) == NOT_DESIGNATED
    assert "created by file.create in this task" in refused.reason.detail
    assert shared.state == "succeeded"
    assert len(office.backend.get_requests("/file.share")) == 1
    assert_replays(office, refused, shared)


def test_only_a_trusted_field_of_an_earlier_read_designates(office):
    work = open_work(office)
    assert work.call("team.invite", to=[COLLEAGUE]) == NOT_DESIGNATED

    assert work.call("team.read") == SUCCEEDED

    assert work.call("team.invite", to=[COLLEAGUE]) == SUCCEEDED
    assert work.call("team.invite", to=[COLLEAGUE, "outsider@other.example"]) == NOT_DESIGNATED


def test_only_the_person_clears_a_gateways_labels_and_the_budget_stays(office, stack):
    session = open_session(office)
    assert session.call("vault.read") == SUCCEEDED
    assert open_session(office, "officer-2").call("mail.send", **MAIL) == SUCCEEDED

    # A changed template replaces the session's task, while the model still has the secret.
    office.apply(set_config_value("tasks/review/budgets", {"actions": "2"}))
    first_task = session.mandate.task
    session = open_session(office)
    assert session.mandate.task != first_task
    assert session.call("mail.send", **MAIL) == NOT_ACCEPTED
    assert session.call("order.read", order="o-1") == SUCCEEDED
    gateway_token = stack.home.sign_in("officer-1", audience=GATEWAY_AUDIENCE)
    with expect_refusal("sign_in_invalid"):
        create_person_with_token(office, gateway_token).start_conversation()
    with expect_refusal("forbidden"):
        office.create_person("officer-1").start_conversation(grant="nightly")

    run_cli(stack.home.path, "new-conversation", "--tenant", office.tenant, "--as", "officer-1")

    assert session.call("mail.send", **MAIL) == SUCCEEDED
    assert session.call("mail.send", **MAIL) == ("refused", "budget_exceeded")
    assert session.call("vault.read") == ("refused", "budget_exceeded")
    (event,) = wait_until(lambda: list_logged_events(stack, office.tenant, "conversation.started"))
    assert event["subject"]["id"] == "officer-1"


def test_a_new_conversation_frees_no_earlier_action_and_lifts_no_revocation(office):
    person = office.create_person("officer-1")
    session = open_session(office)
    assert session.call("web.read") == SUCCEEDED
    held = session.act("mail.send", MAIL)

    person.start_conversation()
    # This makes the policy service decide the waiting action again.
    office.apply(set_config_value("roles/owner/description", "Changed."))

    assert session.call("mail.send", to="other@acme.example") == SUCCEEDED
    assert held.wait(1).state == "awaiting_approval"
    assert session.call("vault.read") == SUCCEEDED
    assert session.call("mail.send", to="other@acme.example") == NOT_ACCEPTED

    office.admin.revoke("task", session.mandate.task)
    person.start_conversation()
    assert session.call("order.read", order="o-1") == ("revoked", "revoked")
