"""Every acknowledged intent reaches one final state, on which agent, evidence and system agree."""

import asyncio
import json
import threading

import pytest
from standardwebhooks import Webhook

import remit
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
from tests.helpers.config_edits import add_custom_tool, combine_edits, set_config_value
from tests.helpers.constants import LARGE_REFUND, SMALL_REFUND, WEBHOOK_SECRET
from tests.helpers.http import send_http_request
from tests.helpers.kafka import publish_records, read_topic
from tests.helpers.mock_server import MockHttpServer
from tests.helpers.polling import wait_until
from tests.helpers.processes import pause_process


def test_one_answer_on_the_bus_and_over_http(shop):
    _, mandate = create_agent_with_mandate(shop, "returns")

    async def submit_on_both_transports():
        async with (
            shop.create_async_agent("operations") as agent,
            remit.Bus(agent, shop.create_bus_user("agent", "operations")) as bus,
        ):
            duplicates = await asyncio.gather(
                *(
                    transport.act(mandate, "shop.refund", SMALL_REFUND, key="k")
                    for transport in (bus, agent) * 3
                )
            )
            pending = await bus.act(mandate, "shop.refund", LARGE_REFUND | {"order": "o-78"})
            assert pending.state == "awaiting_approval"

            await asyncio.to_thread(shop.approve, "supervisor-1", pending)
            approved = await pending.wait(30)
            malformed = await bus.act(mandate, "shop.refund", {})
            repeated = await bus.act(mandate, "shop.refund", SMALL_REFUND, key="k")
            return duplicates, approved, malformed, repeated

    duplicates, approved, malformed, repeated = asyncio.run(submit_on_both_transports())
    for outcome in (*duplicates, repeated):
        assert outcome.action == duplicates[0].action
        assert outcome.state == "succeeded"
        assert outcome.object == "r-1"
        assert outcome.result["amount"] == "80.00"
    assert approved.state == "succeeded"
    assert get_state_and_code(malformed) == ("refused", "params_invalid")
    assert shop.backend.effect_count == 2

    for outcome in (duplicates[0], approved, malformed):
        assert fetch_verified_summary(shop, outcome)["outcome"]["state"] == outcome.state


def test_one_answer_a_redelivery_is_never_decided_afresh(create_tenant):
    tenant = create_tenant(add_custom_tool({}), backend=MockHttpServer())
    agent = tenant.create_agent("operations")
    mandate = open_custom_task(tenant)
    build_submission = agent._intent_client.build_submission
    _, valid_body = build_submission(tenant.tenant, mandate, "do", {}, "a")
    _, invalid_body = build_submission(tenant.tenant, mandate, "do", {"n": 1}, "b")

    def submit_both():
        return [
            send_http_request(
                tenant.stack, "intent", "POST", "/v1/intents?wait=30", content=body
            ).json()
            for body in (valid_body, invalid_body)
        ]

    first_replies = submit_both()
    tenant.apply(set_config_value("tools/do/params", {"n": "integer"}))
    second_replies = submit_both()
    assert second_replies == first_replies
    assert [reply["state"] for reply in first_replies] == ["succeeded", "refused"]

    kafka = tenant.create_bus_user("agent", "operations")
    publish_records(kafka, topics.INTENTS.name, [(valid_body, []), (invalid_body, [])])
    outcomes_topic = topics.OUTCOMES.get_member_name(tenant.tenant, "operations")

    def read_both_outcomes():
        records = read_topic(kafka, outcomes_topic)
        return records if len(records) == 2 else None

    records = wait_until(read_both_outcomes)
    action_ids = [json.loads(record.value)["data"]["action"] for record in records]
    assert action_ids == [reply["action"] for reply in first_replies]


@pytest.mark.parametrize("service", ["policy", "executor"])
def test_one_answer_an_outage_delays_work_and_loses_none(shop, service):
    agent, mandate = create_agent_with_mandate(shop)
    with pause_process(shop.stack, service):
        outcome = agent.act(mandate, "shop.refund", SMALL_REFUND, wait=0.5)
        assert outcome.state == "accepted"
        assert shop.backend.effect_count == 0
    outcome.wait(30)
    assert outcome.state == "succeeded"
    assert shop.backend.effect_count == 1


def test_one_answer_by_callback(create_tenant, mock_server):
    shop = create_tenant(
        set_config_value("agents/operations/callback", {"url": mock_server.url, "secret": "hook"})
    )
    shop.write_secret("intent", "hook", WEBHOOK_SECRET)
    outcome = submit_refund(shop)
    (request,) = wait_until(lambda: mock_server.requests)
    notification = Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))
    assert notification["type"] == "action.ended"
    assert notification["data"]["action"] == outcome.action
    assert notification["data"]["state"] == "succeeded"
    assert notification["data"]["object"] == "r-1"


def test_one_answer_is_disclosed_only_to_agents_in_the_actions_chain(shop):
    concierge, root = create_agent_with_mandate(shop, agent="concierge")
    outcome = shop.create_agent("operations").act(
        concierge.delegate(root, "operations"), "shop.refund", SMALL_REFUND, key="k"
    )
    resumed = concierge.resume(root, outcome.action)
    assert resumed.result == outcome.result

    sibling = shop.create_agent("payments")
    sibling_mandate = concierge.delegate(root, "payments")
    with expect_refusal("not_found"):
        sibling.resume(sibling_mandate, outcome.action)
    uncovered_repeat = sibling.act(
        concierge.delegate(root, "payments", ["shop.orders"]), "shop.refund", SMALL_REFUND, key="k"
    )
    assert get_state_and_code(uncovered_repeat) == ("refused", "outside_mandate")

    repeat = sibling.act(sibling_mandate, "shop.refund", SMALL_REFUND, key="k")
    assert repeat.action == outcome.action
    assert repeat.state == "succeeded"
    assert repeat.result is None


def test_a_slow_system_or_a_flooding_agent_stalls_no_other(create_tenant):
    response_permits = threading.Semaphore(0)
    slow_backend = MockHttpServer(
        {"/do": lambda _: asyncio.to_thread(lambda: response_permits.acquire(timeout=60) and {})}
    )
    second_system = combine_edits(
        lambda config: config["systems"].update(other=dict(config["systems"]["shop"])),
        set_config_value("tools/shop.reviews/system", "other"),
        set_config_value("tasks/do/tools/shop.reviews", {}),
    )
    tenant = create_tenant(
        combine_edits(add_custom_tool({}, {"timeout": "60s", "concurrency": 2}), second_system),
        backend=slow_backend,
    )
    flooding_agent = tenant.create_agent("operations")
    mandate = open_custom_task(tenant)
    flood_outcomes = [
        flooding_agent.act(mandate, "do", {}, key=str(index), wait=0) for index in range(100)
    ]
    other_system_outcome = flooding_agent.act(mandate, "shop.reviews", {"product": "x"})
    assert other_system_outcome.state == "succeeded"
    assert len(slow_backend.get_requests("/do")) == 2

    other_agent_outcome = submit_custom_action(tenant, agent="payments", wait=1)
    response_permits.release(20)
    other_agent_outcome.wait(30)
    assert other_agent_outcome.state == "succeeded"

    response_permits.release(100)
    states = {outcome.wait(30).state for outcome in flood_outcomes}
    assert states == {"succeeded"}
