"""Rejecting, withdrawing and editing approval requests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from remit_contracts.types import get_current_time
from remit_rules.explanation import explain_action
from tests.helpers.actions import (
    call_as_model,
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, add_policy, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process, run_cli

REJECTED = ("rejected", "rejected")


def get_time_after(seconds):
    """Return the time that lies `seconds` from now."""
    return get_current_time() + timedelta(seconds=seconds)


def wait_for_request(approver, outcome):
    """Wait until `approver` sees the action's approval request, and return it."""
    return wait_until(
        lambda: next(
            (request for request in approver.list_approvals() if request.action == outcome.action),
            None,
        )
    )


def approve_and_wait_for_command(shop, approver, outcome):
    """Approve the action, and wait until the policy service has issued its command."""
    approver.approve(wait_for_request(approver, outcome))
    wait_until(
        lambda: fetch_verified_summary(shop, outcome.action)["outcome"]["state"] == "executing"
    )


def test_a_rejection_ends_identical_requests_that_are_pending_or_approved(shop):
    agent, mandate = create_agent_with_mandate(shop)
    first_approver = shop.create_person("supervisor-1")
    second_approver = shop.create_person("supervisor-2")
    rejected, pending = (
        agent.act(mandate, "shop.refund", LARGE_REFUND, key=key) for key in ("a", "b")
    )
    scheduled = agent.act(mandate, "shop.refund", LARGE_REFUND, key="c", start_at=get_time_after(6))
    approve_and_wait_for_command(shop, second_approver, scheduled)
    first_approver.reject(first_approver.get_approval(rejected.action), "Not this one")
    for duplicate in (pending, scheduled):
        duplicate.wait(30)
        assert get_state_and_code(duplicate) == REJECTED
        assert duplicate.related == rejected.action
        assert agent.resume(mandate, duplicate.action).rejection_note == "Not this one"
        assert fetch_verified_summary(shop, duplicate)["replayed"]
    assert second_approver.list_approvals() == []
    assert shop.backend.effect_count == 0


def test_a_rejection_binds_when_no_approval_is_needed_any_more(shop):
    agent, mandate = create_agent_with_mandate(shop)
    approver = shop.create_person("supervisor-1")
    rejected = agent.act(mandate, "shop.refund", LARGE_REFUND, key="a")
    approver.reject(approver.get_approval(rejected.action), "No")
    shop.apply(set_config_value("policies", {"all.cedar": "permit (principal, action, resource);"}))
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND, key="b")
    assert get_state_and_code(outcome) == REJECTED

    outcome = submit_refund(shop, LARGE_REFUND)
    assert outcome.state == "succeeded"


def test_only_an_approver_withdraws_and_the_evidence_says_so(shop):
    agent, mandate = create_agent_with_mandate(shop)
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND, start_at=get_time_after(3600))
    approver = shop.create_person("supervisor-1")
    approve_and_wait_for_command(shop, approver, outcome)
    with expect_refusal("not_found"):
        shop.create_person("supervisor-2").withdraw(outcome.action, "Not mine")
    options = ["--note", "Wrong customer", "--as", "supervisor-1", "--tenant", shop.tenant]
    output = run_cli(shop.stack.home.path, "withdraw", outcome.action, *options)
    assert "You withdrew your approval" in output
    assert "Refund 120.00 EUR for o-77" in output

    outcome.wait(30)
    assert get_state_and_code(outcome) == REJECTED
    assert outcome.rejection_note == "Wrong customer"
    assert shop.backend.effect_count == 0
    assert (
        agent.act(mandate, "shop.refund", LARGE_REFUND, key="b").rejection_note == "Wrong customer"
    )

    withdrawal = approver.withdraw(outcome.action, "Again")
    assert withdrawal.state == "rejected"

    summary = fetch_verified_summary(shop, outcome)
    assert summary["replayed"]
    assert "Wrong customer" in str(explain_action(summary))

    shop.admin.erase("action", outcome.action)
    assert "Wrong customer" not in str(fetch_verified_summary(shop, outcome))
    wait_until(lambda: agent.resume(mandate, outcome.action).rejection_note is None)


def test_a_vote_is_withdrawn_while_the_request_needs_more(create_tenant):
    shop = create_tenant(set_config_value("approvals/supervisor/needs/supervisor", 2))
    outcome = submit_refund(shop, LARGE_REFUND)
    approver = shop.create_person("supervisor-1")
    shop.approve("supervisor-1", outcome)
    withdrawal = approver.withdraw(outcome.action, "On reflection")
    assert withdrawal.state == "rejected"

    outcome.wait(30)
    assert get_state_and_code(outcome) == REJECTED
    assert outcome.rejection_note == "On reflection"


def test_a_withdrawal_stops_a_command_that_is_still_on_the_bus(shop):
    outcome = submit_refund(shop, LARGE_REFUND, start_at=get_time_after(3600))
    approver = shop.create_person("supervisor-1")
    with ThreadPoolExecutor() as pool:
        with pause_process(shop.stack, "executor"):
            approve_and_wait_for_command(shop, approver, outcome)
            future = pool.submit(approver.withdraw, outcome.action, "Stop")
            wait_until(
                lambda: fetch_verified_summary(shop, outcome.action)["outcome"]["withdrawals"]
            )
            assert not future.done()
        withdrawal = future.result()
        assert withdrawal.state == "rejected"
    outcome.wait(30)
    assert get_state_and_code(outcome) == REJECTED
    assert outcome.rejection_note == "Stop"


def test_a_withdrawal_after_the_attempt_started_is_refused(create_tenant):
    async def respond_slowly(_):
        await asyncio.sleep(1.5)
        return {}

    needs_approval = add_policy(
        '@approval("supervisor") forbid (principal, action == Action::"do", resource);'
    )
    shop = create_tenant(
        combine_edits(
            add_custom_tool({}),
            set_config_value("roles/supervisor/approves/do", {}),
            needs_approval,
        ),
        backend=MockHttpServer({"/do": respond_slowly}),
    )
    outcome = submit_custom_action(shop)
    shop.approve("supervisor-1", outcome)
    wait_until(lambda: shop.backend.requests)
    with expect_refusal("conflict"):
        shop.create_person("supervisor-1").withdraw(outcome.action, "Too late")
    outcome.wait(30)
    assert outcome.state == "succeeded"


def test_edits_are_shown_as_their_editors_and_changes_accumulate(create_tenant):
    shop = create_tenant(set_config_value("sign_in/people/supervisor-3", "supervisor"))
    first_approver, second_approver, third_approver = (
        shop.create_person(f"supervisor-{number}") for number in (1, 2, 3)
    )
    _, mandate = create_agent_with_mandate(shop)
    original = call_as_model(shop, mandate, "shop.refund", LARGE_REFUND)
    first_approver.edit(
        first_approver.get_approval(original.action), {"amount": "110.00"}, note="Less the postage"
    )
    (once_edited,) = wait_until(second_approver.list_approvals)
    second_approver.edit(once_edited, {"destination": "card-4242"})
    (request,) = wait_until(
        lambda: [
            candidate
            for candidate in third_approver.list_approvals()
            if candidate.action != once_edited.action
        ]
    )

    assert request.changed == {
        "params.amount": ("120.00", "110.00"),
        "params.destination": (None, "card-4242"),
    }
    assert [(edit.by.id, edit.original, edit.params, edit.note) for edit in request.edits] == [
        ("supervisor-1", original.action, ["amount"], "Less the postage"),
        ("supervisor-2", once_edited.action, ["destination"], ""),
    ]

    options = ["--yes", "--as", "supervisor-3", "--tenant", shop.tenant]
    output = run_cli(shop.stack.home.path, "approve", request.action, *options)
    assert "110.00 EUR (entered by supervisor-1)" in output

    outcome = shop.create_agent("operations").resume(mandate, request.action).wait(30)
    summary = fetch_verified_summary(shop, outcome)
    assert summary["replayed"]

    explanation = str(explain_action(summary))
    assert f"supervisor-1 changed amount of action {original.action[-8:]}" in explanation

    retry = call_as_model(shop, mandate, "shop.refund", LARGE_REFUND)
    assert retry.state == "succeeded"
    assert shop.backend.effect_count == 1
    assert "an approver replaced" in retry.text


@pytest.mark.parametrize(
    ("edit", "amount"),
    [
        (lambda config: config["sign_in"]["people"].pop("supervisor-2"), "110.00"),
        (lambda config: None, "650.00"),
    ],
    ids=["the editor is the only approver", "beyond every approver's role"],
)
def test_an_edit_that_nobody_could_approve_is_refused(create_tenant, edit, amount):
    shop = create_tenant(edit)
    agent, mandate = create_agent_with_mandate(shop, "returns")
    approver = shop.create_person("supervisor-1")
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": "o-79"})
    request = approver.get_approval(outcome.action)
    with expect_refusal("forbidden") as exc_info:
        approver.edit(request, {"amount": amount})
    assert "nobody could approve" in str(exc_info.value)
    assert approver.list_approvals() == [request]


def test_an_edit_cannot_bring_back_a_rejected_request(shop):
    agent, mandate = create_agent_with_mandate(shop)
    approver = shop.create_person("supervisor-1")
    rejected = agent.act(mandate, "shop.refund", LARGE_REFUND)
    approver.reject(approver.get_approval(rejected.action), "No")
    pending = agent.act(mandate, "shop.refund", LARGE_REFUND | {"amount": "119.00"})
    request = approver.get_approval(pending.action)
    with expect_refusal("rejected"):
        approver.edit(request, {"amount": "120"})
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND, key="again")
    assert get_state_and_code(outcome) == REJECTED
