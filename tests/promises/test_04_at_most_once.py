"""One logical operation causes at most one effect.

An uncertain outcome is reconciled, never blindly retried.
"""

import asyncio
import time

import pytest

from remit_contracts import topics
from tests.helpers.actions import (
    create_agent_with_mandate,
    expect_refusal,
    fetch_verified_summary,
    get_state_and_code,
    open_custom_task,
    submit_custom_action,
    submit_refund,
)
from tests.helpers.config_edits import add_custom_tool, set_config_value
from tests.helpers.constants import SMALL_REFUND
from tests.helpers.kafka import publish_records, read_topic
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until
from tests.helpers.processes import restart_process


def count_writes(tenant):
    """Return the number of POST requests that the tenant's backend received."""
    return sum(method == "POST" for method, _ in tenant.backend.request_log)


def list_findings(tenant, outcome):
    """Return, for each attempt of the action, the result and source of each finding."""
    return [
        [(finding["result"], finding["source"]) for finding in attempt["findings"]]
        for attempt in fetch_verified_summary(tenant, outcome)["outcome"]["attempts"]
    ]


def test_at_most_once_a_key_names_one_operation_across_tasks_and_agents(create_tenant):
    tenant = create_tenant(add_custom_tool({"params": {"n": "integer"}}), backend=MockHttpServer())
    first = submit_custom_action(tenant, {"n": 1}, key="k")
    outcome = submit_custom_action(tenant, {"n": 1}, "payments", key="k")
    assert outcome.action == first.action
    assert first.state == "succeeded"

    outcome = submit_custom_action(tenant, {"n": 2}, key="k")
    assert get_state_and_code(outcome) == ("refused", "key_reused")
    assert count_writes(tenant) == 1


def test_at_most_once_a_retry_without_a_key_is_the_same_action(create_tenant):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    agent = tenant.create_agent("operations")
    mandate = open_custom_task(tenant)
    action_ids = {agent.act(mandate, "do", {}).action for _ in range(3)}
    assert len(action_ids) == 1
    assert count_writes(tenant) == 1


def test_at_most_once_a_business_key_outlasts_invented_keys_until_no_effect_is_known(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"params": {"line": "string"}, "business_key": "line"}),
        backend=MockHttpServer({"/do": respond_in_sequence((422, {}), {})}),
    )
    outcome = submit_custom_action(tenant, {"line": "A-1"}, key="a")
    assert get_state_and_code(outcome) == ("failed", "system_refused")

    outcome = submit_custom_action(tenant, {"line": "A-1"}, key="b")
    assert outcome.state == "succeeded"

    states_and_codes = [
        get_state_and_code(submit_custom_action(tenant, {"line": line}, key=line))
        for line in ("A-1", "a-1 ")
    ]
    assert states_and_codes == [("refused", "already_done")] * 2


@pytest.mark.parametrize("fault", ["lose_reply", "error_after", "hang_after"])
def test_at_most_once_a_lookup_finds_the_effect(shop, fault):
    shop.backend.faults.append(fault)
    outcome = submit_refund(shop).wait(30)
    assert outcome.state == "succeeded"
    assert outcome.object == "r-1"
    assert count_writes(shop) == 1
    assert list_findings(shop, outcome) == [[("unknown", "system"), ("succeeded", "lookup")]]


def test_at_most_once_absent_counts_only_after_the_settling_time(create_tenant):
    applies_at = []

    def apply_late(request):
        applies_at.append(time.time() + 1.5)
        return 500, {}

    def look_up_effect(request):
        return {"found": [{"id": "late"}] if time.time() > applies_at[0] else []}

    doubt = {
        "mode": "lookup",
        "settles_in": "2s",
        "lookup": {"path": "/find", "matches": "found", "object": "id"},
    }
    tenant = create_tenant(
        add_custom_tool({"doubt": doubt}),
        backend=MockHttpServer({"/do": apply_late, "/find": look_up_effect}),
    )
    outcome = submit_custom_action(tenant).wait(30)
    assert outcome.object == "late"
    assert count_writes(tenant) == 1
    assert len(tenant.backend.get_requests("/find")) > 1


def test_at_most_once_what_never_arrived_is_tried_again(create_tenant):
    shop = create_tenant(set_config_value("tools/shop.refund/doubt/settles_in", "200ms"))
    shop.backend.faults.append("lose_request")
    outcome = submit_refund(shop).wait(30)
    assert list_findings(shop, outcome) == [
        [("unknown", "system"), ("not_applied", "lookup")],
        [("succeeded", "system")],
    ]
    assert shop.backend.effect_count == 1


def test_at_most_once_an_idempotent_resend_has_the_same_key(create_tenant):
    tenant = create_tenant(
        add_custom_tool({"doubt": {"mode": "idempotent", "key_window": "1h"}}),
        backend=MockHttpServer({"/do": respond_in_sequence((500, {}), (429, {}), {})}),
    )
    outcome = submit_custom_action(tenant).wait(30)
    assert outcome.state == "succeeded"

    keys = [request.headers["Idempotency-Key"] for request in tenant.backend.requests]
    assert keys == [outcome.action] * 3


@pytest.mark.parametrize(
    ("doubt", "attempt_count"),
    [
        ({}, 1),
        ({"mode": "idempotent", "key_window": "2s"}, 1),
        ({"mode": "idempotent", "key_window": "1h"}, 2),
    ],
    ids=["no way to tell", "the key window is too short", "a failed retry settles nothing"],
)
def test_at_most_once_an_unknown_outcome_stays_until_a_person_settles_it(
    create_tenant, doubt, attempt_count
):
    tool = {"doubt": doubt, "params": {"line": "string"}, "business_key": "line"}
    tenant = create_tenant(
        add_custom_tool(tool),
        backend=MockHttpServer({"/do": respond_in_sequence((500, {}), (422, {}))}),
    )
    outcome = submit_custom_action(tenant, {"line": "1"})
    (unsettled,) = wait_until(
        lambda: [
            action
            for action in tenant.admin.list_unsettled()
            if action.attempt == attempt_count and time.time() > action.deadline.timestamp()
        ]
    )
    outcome.wait(0)
    assert get_state_and_code(outcome) == ("unknown", "outcome_unknown")
    assert count_writes(tenant) == attempt_count

    duplicate = submit_custom_action(tenant, {"line": "1"}, key="other")
    assert get_state_and_code(duplicate) == ("refused", "already_done")

    with expect_refusal("conflict"):
        tenant.admin.settle(
            unsettled.model_copy(update={"attempt": attempt_count + 1}), applied=True
        )
    settlement = tenant.admin.settle(unsettled, applied=False, note="Not in the books.")
    outcome.wait(30)
    assert settlement.state == "failed"
    assert outcome.state == "failed"

    with expect_refusal("not_found"):
        tenant.admin.settle(unsettled, applied=True)
    tenant.backend.responses["/do"] = {}
    retry = submit_custom_action(tenant, {"line": "1"}, key="afresh")
    assert retry.state == "succeeded"


def test_at_most_once_a_replayed_command_does_nothing(shop, stack):
    first = submit_refund(shop)
    kafka = stack.kafka_admin
    commands = [
        record
        for record in read_topic(kafka, topics.COMMANDS.name, kafka.kafka_partitions)
        if first.action.encode() in record.value
    ]
    publish_records(
        kafka,
        topics.COMMANDS.name,
        [(record.value, list(record.headers)) for record in commands * 3],
    )
    agent, mandate = create_agent_with_mandate(shop, "recall")
    states = {
        agent.act(mandate, "shop.refund", SMALL_REFUND | {"order": order}).state
        for order in ("o-78", "o-79")
    }
    assert states == {"succeeded"}
    assert len(commands) == 1
    assert shop.backend.effect_count == 3
    assert list_findings(shop, first) == [[("succeeded", "system")]]


def test_at_most_once_and_nothing_lost_when_the_executor_is_killed_mid_run(create_tenant, stack):
    applied = []

    async def apply_effect(request):
        applied.append(request.query["action"])
        await asyncio.sleep(0.2)
        return {}

    def look_up_effect(request):
        action_id = request.query["action"]
        return {"found": [{"action": action_id}] if action_id in applied else []}

    action_query = {"query": {"action": "$action"}}
    doubt = {
        "mode": "lookup",
        "settles_in": "1s",
        "lookup": {"path": "/find", "matches": "found"} | action_query,
    }
    tenant = create_tenant(
        add_custom_tool(
            {"call": {"path": "/do"} | action_query, "doubt": doubt}, {"concurrency": 8}
        ),
        backend=MockHttpServer({"/do": apply_effect, "/find": look_up_effect}),
    )
    agent = tenant.create_agent("operations")
    mandate = open_custom_task(tenant)
    outcomes = [agent.act(mandate, "do", {}, key=str(number), wait=0) for number in range(120)]
    applied_count = wait_until(lambda: len(applied))
    assert 0 < applied_count < 120

    restart_process(stack, "executor")
    states = {outcome.wait(60).state for outcome in outcomes}
    assert states == {"succeeded"}
    assert sorted(applied) == sorted(outcome.action for outcome in outcomes)
    assert tenant.backend.get_requests("/find"), (
        "no attempt was in flight, so the kill proved little"
    )
