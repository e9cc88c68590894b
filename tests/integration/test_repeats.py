"""How a retry is distinguished from a new request when the caller passes no key."""

import asyncio
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import remit
from remit_contracts.canonical_json import derive_id, encode_base64url
from tests.helpers.actions import (
    call_as_model,
    fetch_verified_summary,
    get_state_and_code,
    open_custom_task,
)
from tests.helpers.config_edits import add_custom_tool
from tests.helpers.database import execute_sql
from tests.helpers.mock_server import MockHttpServer, respond_in_sequence
from tests.helpers.polling import wait_until

PARAMS = {
    "fee": "money",
    "tier": {"type": "string", "default": "basic"},
    "seats": {"type": "integer", "optional": True, "system_default": 1},
}


@pytest.fixture
def open_task(create_tenant):
    """A function that returns a new tenant with the tool `do`, an agent and its mandate."""

    def create_tenant_and_task(responses=None, **tool):
        definition = {"params": PARAMS, "call": {"path": "/do", "body": "$params"}} | tool
        tenant = create_tenant(add_custom_tool(definition), backend=MockHttpServer(responses))
        return tenant, tenant.create_agent("operations"), open_custom_task(tenant)

    return create_tenant_and_task


def list_sent_fees(tenant):
    """Return the fee in each request that the tenant's backend received."""
    return [json.loads(request.body)["fee"] for request in tenant.backend.requests]


def test_every_spelling_through_every_interface_is_one_operation(open_task):
    tenant, agent, mandate = open_task()
    first = agent.act(mandate, "do", {"fee": "45"})
    repeats = [agent.act(mandate, "do", {"fee": "45.0", "tier": "basic", "seats": 1})]
    repeats += [
        call_as_model(tenant, mandate, "do", {"fee": fee, "seats": None})
        for fee in (45, 45.0, "45.000")
    ]
    for repeat in repeats:
        assert repeat.action == first.action
        assert repeat.state == "succeeded"
        assert repeat.repeat is True
    assert not first.repeat
    assert "This is a repeat" in repeats[-1].text
    assert list_sent_fees(tenant) == ["45.00"]
    assert fetch_verified_summary(tenant, first)["replayed"]


def test_concurrent_identical_calls_have_one_effect(open_task):
    tenant, agent, mandate = open_task()
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: agent.act(mandate, "do", {"fee": "1"}), range(8)))
    assert len({outcome.action for outcome in outcomes}) == 1
    assert list_sent_fees(tenant) == ["1.00"]


def test_a_repeat_after_another_write_is_refused_as_ambiguous(open_task):
    tenant, agent, mandate = open_task()
    first = agent.act(mandate, "do", {"fee": "1"}, call_id="call-1")
    outcome = agent.act(mandate, "do", {"fee": "1"}, call_id="call-2")
    assert outcome.repeat

    agent.act(mandate, "do", {"fee": "2"}, key="explicit")

    ambiguous = agent.act(mandate, "do", {"fee": "1"})
    assert get_state_and_code(ambiguous) == ("refused", "ambiguous_repeat")
    assert ambiguous.related == first.action
    assert first.action in ambiguous.reason.detail
    assert "`key`" in ambiguous.reason.detail

    tool_result = call_as_model(tenant, mandate, "do", {"fee": 1})
    assert "`remit_again`" in tool_result.text

    for call_id in ("call-1", "call-2"):
        outcome = agent.act(mandate, "do", {"fee": "1"}, call_id=call_id)
        assert outcome.action == first.action
    outcome = agent.act(mandate, "do", {"fee": "2"}, key="explicit")
    assert outcome.repeat
    assert list_sent_fees(tenant) == ["1.00", "2.00"]

    for _ in range(2):
        tool_result = call_as_model(tenant, mandate, "do", {"fee": 1, "remit_again": "second"})
        assert tool_result.state == "succeeded"
    assert list_sent_fees(tenant) == ["1.00", "2.00", "1.00"]


@pytest.mark.parametrize(
    ("status", "expected"), [(422, ("succeeded", None)), (500, ("refused", "ambiguous_repeat"))]
)
def test_only_a_write_that_may_have_applied_makes_a_repeat_ambiguous(open_task, status, expected):
    _, agent, mandate = open_task({"/do": respond_in_sequence({}, (status, {}))})
    for fee in ("1", "2"):
        agent.act(mandate, "do", {"fee": fee})
    outcome = agent.act(mandate, "do", {"fee": "1"})
    assert get_state_and_code(outcome) == expected


def test_an_idempotent_tool_runs_again_once_its_answer_was_returned(open_task):
    tenant, agent, mandate = open_task(idempotent=True)
    unanswered = agent.act(mandate, "do", {"fee": "1"}, wait=0)
    wait_until(
        lambda: execute_sql(
            tenant.stack,
            "SELECT FROM remit_intent.latest_steps WHERE id = %s AND state = 'succeeded'",
            unanswered.action,
        )
    )
    retry = agent.act(mandate, "do", {"fee": "1"})
    assert retry.action == unanswered.action

    outcomes = [
        agent.act(mandate, "do", {"fee": fee}, call_id=f"call-{index}")
        for index, fee in enumerate("121")
    ]
    assert [get_state_and_code(outcome) for outcome in outcomes] == [("succeeded", None)] * 3

    retry = agent.act(mandate, "do", {"fee": "1"}, call_id="call-0")
    assert retry.action == outcomes[0].action
    assert list_sent_fees(tenant) == ["1.00", "1.00", "2.00", "1.00"]


def test_the_bus_shares_the_default_key_and_carries_the_error_text(open_task, with_acls):
    tenant, agent, mandate = open_task({"/do": respond_in_sequence({}, (422, b"fee too low"))})
    first = agent.act(mandate, "do", {"fee": "3"})

    async def act_on_bus():
        kafka = tenant.create_bus_user("agent", "operations")
        async with (
            tenant.create_async_agent("operations") as client,
            remit.Bus(client, kafka) as bus,
        ):
            return [await bus.act(mandate, "do", {"fee": fee}) for fee in ("3.0", "0")]

    repeat, failure = asyncio.run(act_on_bus())
    assert repeat.action == first.action
    assert repeat.repeat is True
    assert failure.system_message == "fee too low"


def test_a_models_call_that_had_no_effect_is_resubmitted_every_time(open_task):
    tenant, agent, mandate = open_task({"/do": respond_in_sequence(*[(400, {})] * 17, {})})
    states = [call_as_model(tenant, mandate, "do", {"fee": 5}).state for _ in range(17)]
    outcome = agent.act(mandate, "do", {"fee": "5"})
    assert outcome.repeat

    states += [call_as_model(tenant, mandate, "do", {"fee": 5}).state for _ in range(2)]
    assert states == ["failed"] * 17 + ["succeeded"] * 2
    assert len(tenant.backend.requests) == 18


def test_a_retry_finds_an_action_under_a_default_key_of_format_1(open_task):
    tenant, agent, mandate = open_task({"/do": respond_in_sequence((400, {}), {})})

    def derive_format_1_key(request):
        key_json = json.dumps([mandate.task, "do", request], sort_keys=True)
        return encode_base64url(hashlib.sha256(key_json.encode()).digest())

    model_key = derive_format_1_key({"call": [None, {"fee": "8.5"}]})
    agent.act(mandate, "do", {"fee": "8.5"}, key=model_key)
    by_model = agent.act(mandate, "do", {"fee": "8.5"}, key=derive_id(model_key))
    tool_result = call_as_model(tenant, mandate, "do", {"fee": 8.5})
    assert tool_result.action == by_model.action

    by_program = agent.act(mandate, "do", {"fee": "7"}, key=derive_format_1_key({"fee": "7"}))
    outcome = agent.act(mandate, "do", {"fee": "7"})
    assert outcome.action == by_program.action
    assert list_sent_fees(tenant) == ["8.50", "8.50", "7.00"]


def test_act_waits_longer_than_one_request_can(open_task, monkeypatch):
    async def respond_slowly(_):
        await asyncio.sleep(1)
        return {}

    _, agent, mandate = open_task({"/do": respond_slowly})
    monkeypatch.setattr("remit_contracts.limits.WAIT_S", 0.2)
    outcome = agent.act(mandate, "do", {"fee": "1"}, wait=20)
    assert outcome.state == "succeeded"
