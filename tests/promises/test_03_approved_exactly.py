"""An approval covers one action, as shown to the approver, until it expires."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from standardwebhooks import Webhook

from remit import SigningKey
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    submit_refund,
)
from tests.helpers.config_edits import add_policy, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, WEBHOOK_SECRET
from tests.helpers.mock_server import respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process


def approve_as(tenant, name, outcome):
    """Approve the outcome's action as the person `name`, and return the resulting state."""
    person = tenant.create_person(name)
    return person.approve(person.get_approval(outcome.action)).state


def wait_for_new_approval_request(tenant, outcome, digest):
    """Return the action's approval request once its digest differs from `digest`."""
    supervisor = tenant.create_person("supervisor-1")
    return wait_until(
        lambda: [
            request
            for request in supervisor.list_approvals()
            if request.action == outcome.action and request.digest != digest
        ]
    )[0]


def test_approved_exactly_only_the_one_that_was_approved_runs(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    pending_outcomes = [
        agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": order})
        for order in ("o-77", "o-78", "o-79")
    ]
    approve_as(shop, "supervisor-1", pending_outcomes[1])
    outcome = pending_outcomes[1].wait(30)
    assert outcome.state == "succeeded"

    remaining = shop.create_person("supervisor-2").list_approvals()
    expected_actions = {pending_outcomes[0].action, pending_outcomes[2].action}
    assert {request.action for request in remaining} == expected_actions
    assert [refund["order"] for refund in shop.backend.refunds.values()] == ["o-78"]


def test_approved_exactly_what_was_shown_is_what_runs(create_tenant):
    shop = create_tenant(
        set_config_value("tools/shop.refund/params/destination/default", "card-4242")
    )
    outcome = submit_refund(shop, LARGE_REFUND | {"amount": "120"})
    request = shop.create_person("supervisor-1").get_approval(outcome.action)
    assert request.params == LARGE_REFUND | {"destination": "card-4242"}
    assert request.facts["total"] == "120.00"
    assert request.chain == ["concierge", "operations"]
    assert request.policies == ["large-refund"]

    approve_as(shop, "supervisor-1", outcome)
    outcome.wait(30)
    gate_decision = fetch_verified_summary(shop, outcome)["policy"]["decisions"][-1]
    assert gate_decision["by"] == "executor"
    assert gate_decision["approval"]["digest"] == request.digest


def test_approved_exactly_an_alteration_is_refused_while_the_original_is_replayed(shop):
    agent, mandate = create_agent_with_mandate(shop)
    approve_as(shop, "supervisor-1", agent.act(mandate, "shop.refund", LARGE_REFUND, key="k"))
    submissions = [LARGE_REFUND, LARGE_REFUND | {"destination": "card-6666"}] * 4

    def submit_and_wait(params):
        return agent.act(mandate, "shop.refund", params, key="k").wait(30)

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(submit_and_wait, submissions))
    states_and_codes = [get_state_and_code(outcome) for outcome in outcomes]
    assert states_and_codes == [("succeeded", None), ("refused", "key_reused")] * 4
    assert [refund["to"] for refund in shop.backend.refunds.values()] == ["card-4242"]


def test_approved_exactly_a_quorum_takes_distinct_people_each_within_their_authority(create_tenant):
    shop = create_tenant(
        combine_edits(
            set_config_value("roles/finance", {"approves": {"shop.refund": {}}}),
            set_config_value(
                "roles/junior", {"approves": {"shop.refund": {"params": {"amount": {"max": 50}}}}}
            ),
            set_config_value("sign_in/people/supervisor-1", ["supervisor", "finance"]),
            set_config_value("sign_in/people/junior-1", "junior"),
            set_config_value("sign_in/people/c-104", "finance"),
            set_config_value("approvals/supervisor/needs", {"supervisor": 1, "finance": 1}),
        )
    )
    outcome = submit_refund(shop, LARGE_REFUND)
    states = [approve_as(shop, "supervisor-1", outcome) for _ in range(2)]
    assert states == ["awaiting_approval"] * 2

    for name, code in (
        ("junior-1", "forbidden"),
        ("admin", "forbidden"),
        ("c-104", "duties_not_separate"),
    ):
        with expect_refusal(code):
            approve_as(shop, name, outcome)
    assert shop.backend.effect_count == 0

    state = approve_as(shop, "supervisor-2", outcome)
    assert state == "accepted"

    outcome.wait(30)
    assert outcome.state == "succeeded"
    assert shop.backend.effect_count == 1


def test_approved_exactly_two_of_three_pass_however_far_apart(create_tenant, stack):
    shop = create_tenant(
        combine_edits(
            set_config_value("sign_in/people/supervisor-3", "supervisor"),
            set_config_value("approvals/supervisor/needs/supervisor", 2),
        )
    )
    outcome = submit_refund(shop, LARGE_REFUND)
    approve_as(shop, "supervisor-1", outcome)
    restart_process(stack, "policy")
    approve_as(shop, "supervisor-3", outcome)
    outcome.wait(30)
    assert outcome.state == "succeeded"


def test_approved_exactly_an_approver_has_an_amount_limit(shop):
    agent, mandate = create_agent_with_mandate(shop, "returns")
    outcome = agent.act(mandate, "shop.refund", {"order": "o-79", "amount": "500.01"})
    assert shop.create_person("supervisor-1").list_approvals() == []

    with expect_refusal("forbidden"):
        approve_as(shop, "supervisor-1", outcome)


def test_approved_exactly_a_rejection_is_final_and_prompts_nobody_again(shop):
    agent, mandate = create_agent_with_mandate(shop)
    supervisor = shop.create_person("supervisor-1")
    first = agent.act(mandate, "shop.refund", LARGE_REFUND)
    supervisor.reject(supervisor.get_approval(first.action), "Not our fault.")
    first.wait(30)
    assert get_state_and_code(first) == ("rejected", "rejected")

    states_and_codes = {
        get_state_and_code(agent.act(mandate, "shop.refund", LARGE_REFUND, key=f"k{n}"))
        for n in range(10)
    }
    assert states_and_codes == {("rejected", "rejected")}
    assert supervisor.list_approvals() == []

    closed_by = fetch_verified_summary(shop, first)["outcome"]["closed_by"]
    assert closed_by[0]["note"] == "Not our fault."


def test_approved_exactly_an_edit_supersedes_the_request(shop):
    agent, mandate = create_agent_with_mandate(shop)
    editor = shop.create_person("supervisor-1")
    original = agent.act(mandate, "shop.refund", LARGE_REFUND, key="k")
    with expect_refusal("outside_mandate"):
        editor.edit(editor.get_approval(original.action), {"order": "o-78"})
    successor = editor.edit(editor.get_approval(original.action), {"amount": "60.00"}).related
    original.wait(30)
    assert get_state_and_code(original) == ("refused", "superseded")
    assert original.related == successor

    for key in ("k", "another"):
        outcome = agent.act(mandate, "shop.refund", LARGE_REFUND, key=key)
        assert get_state_and_code(outcome) == ("refused", "superseded")
    (request,) = wait_until(shop.create_person("supervisor-2").list_approvals)
    assert request.changed["params.amount"] == ("120.00", "60.00")

    with expect_refusal("duties_not_separate"):
        editor.approve(request)
    shop.create_person("supervisor-2").approve(request)
    successor_outcome = agent.resume(mandate, successor).wait(30)
    assert [refund["amount"] for refund in shop.backend.refunds.values()] == ["60.00"]
    assert fetch_verified_summary(shop, successor_outcome)["replayed"]


@pytest.mark.parametrize(
    ("change", "changed_field"),
    [
        (
            lambda shop: shop.backend.orders["o-77"].update(payment_method="card-9"),
            "facts.payment_method",
        ),
        (
            lambda shop: shop.apply(
                set_config_value("tools/shop.refund/call/body/to", "elsewhere")
            ),
            "tool version",
        ),
        (
            lambda shop: shop.apply(
                add_policy('permit (principal, action == Action::"shop.refund", resource);')
            ),
            "policies",
        ),
    ],
)
def test_approved_exactly_a_change_in_what_it_binds_voids_it_and_shows_the_difference(
    shop, change, changed_field
):
    outcome = submit_refund(shop, LARGE_REFUND)
    supervisor = shop.create_person("supervisor-1")
    request = supervisor.get_approval(outcome.action)
    shop.backend.is_blocking_executor = True
    supervisor.approve(request)
    assert shop.backend.executor_blocked.wait(30)
    change(shop)
    shop.backend.is_blocking_executor = False
    new_request = wait_for_new_approval_request(shop, outcome, request.digest)
    assert list(new_request.changed) == [changed_field]
    assert new_request.approvers == []
    assert shop.backend.effect_count == 0

    with expect_refusal("conflict"):
        supervisor.approve(request)
    supervisor.approve(new_request)
    outcome.wait(30)
    assert fetch_verified_summary(shop, outcome)["replayed"]
    assert shop.backend.effect_count == 1


def test_approved_exactly_an_unrelated_change_voids_nothing(create_tenant):
    shop = create_tenant(
        set_config_value(
            "tools/shop.refund/facts/fields/status", {"type": "string", "material": False}
        )
    )
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.backend.is_blocking_executor = True
    approve_as(shop, "supervisor-1", outcome)
    shop.apply(add_policy('forbid (principal, action == Action::"shop.export", resource);'))
    shop.backend.orders["o-77"]["status"] = "returned"
    shop.backend.is_blocking_executor = False
    outcome.wait(30)
    assert outcome.state == "succeeded"


def test_approved_exactly_a_vote_is_void_once_its_approver_loses_the_role(shop):
    outcome = submit_refund(shop, LARGE_REFUND)
    shop.backend.is_blocking_executor = True
    approve_as(shop, "supervisor-1", outcome)
    assert shop.backend.executor_blocked.wait(30)
    shop.apply(lambda config: config["sign_in"]["people"].pop("supervisor-1"))
    shop.backend.is_blocking_executor = False
    requests = wait_until(shop.create_person("supervisor-2").list_approvals)
    assert requests[0].approvers == []
    assert shop.backend.effect_count == 0


def test_approved_exactly_until_it_expires(create_tenant):
    shop = create_tenant(set_config_value("approvals/supervisor/expires_in", "2s"))
    agent, mandate = create_agent_with_mandate(shop, "returns")
    unanswered, approved_and_delayed = (
        agent.act(mandate, "shop.refund", LARGE_REFUND | {"order": order})
        for order in ("o-77", "o-78")
    )
    shop.backend.faults.extend(["busy"] * 4)
    approve_as(shop, "supervisor-1", approved_and_delayed)
    unanswered.wait(30)
    assert get_state_and_code(unanswered) == ("expired", "approval_expired")

    approved_and_delayed.wait(30)
    assert get_state_and_code(approved_and_delayed) == ("expired", "approval_expired")
    assert shop.backend.effect_count == 0


def test_approvers_are_notified_by_a_signed_webhook_with_a_link(create_tenant, mock_server):
    mock_server.responses["/hook"] = respond_in_sequence((500, {}), {})
    shop = create_tenant(
        set_config_value(
            "notify",
            {
                "url": f"{mock_server.url}/hook",
                "secret": "hook",
                "link": "https://app.example/$tenant/$action",
            },
        )
    )
    shop.write_secret("policy", "hook", WEBHOOK_SECRET)
    outcome = submit_refund(shop, LARGE_REFUND)
    wait_until(lambda: len(mock_server.requests) == 2)
    first, second = mock_server.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"]

    notification = Webhook(WEBHOOK_SECRET).verify(second.body, dict(second.headers))
    assert notification["data"]["link"] == f"https://app.example/{shop.tenant}/{outcome.action}"
    assert b"120.00" not in second.body


def test_another_process_with_another_key_resumes_the_wait(create_tenant, tmp_path):
    second_key = SigningKey.ensure(tmp_path / "key.pem")
    shop = create_tenant(
        lambda config: config["agents"]["operations"]["keys"].append(second_key.id)
    )
    agent, mandate = create_agent_with_mandate(shop)
    outcome = agent.act(mandate, "shop.refund", LARGE_REFUND)
    program = (
        "import json, sys, remit; "
        "print(remit.Agent.from_env().resume(*json.load(sys.stdin)).wait(60).state)"
    )
    settings = {
        "HOME": shop.stack.home.path,
        "TENANT": shop.tenant,
        "AGENT": "operations",
        "AGENT_KEY_FILE": tmp_path / "key.pem",
    }
    variables = {f"REMIT_{name}": str(value) for name, value in settings.items()}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=variables,
    ) as process:
        approve_as(shop, "supervisor-1", outcome)
        output, _ = process.communicate(json.dumps([mandate.token, outcome.action]))
        assert output == "succeeded\n"
