"""A policy's description and an approver's note reach the model through every adapter."""

import asyncio
import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp import Client

import remit
import remit.langgraph
from remit.a2a import MandatedExecutor, get_answer_text
from remit_examples.relay import send_message, serve_agent
from remit_gateway.server import create_gateway
from tests.adapters.graph import build_graph, list_tool_messages
from tests.helpers.actions import create_agent_with_mandate, fetch_verified_summary
from tests.helpers.config_edits import set_config_value
from tests.helpers.constants import LARGE_REFUND
from tests.helpers.polling import wait_until
from tests.helpers.processes import run_cli

NOTE = 'Offer a "voucher" <b>first</b>.\nDone.'
QUOTED_NOTE = f"The approver's note: {json.dumps(NOTE)}"
FORBID_DESCRIPTION = "Orders are private."
APPROVAL_DESCRIPTION = "A supervisor checks refunds."
POLICIES = f"""
permit (principal, action, resource);
@description("{FORBID_DESCRIPTION}") forbid (principal, action == Action::"shop.orders", resource);
@description("{APPROVAL_DESCRIPTION}") @approval("supervisor")
forbid (principal, action == Action::"shop.refund", resource);
"""


@pytest.fixture
def shop(create_tenant):
    return create_tenant(set_config_value("policies", {"policies.cedar": POLICIES}))


def reject_next_request(shop):
    """Reject the one waiting request with `NOTE`, and return its action's id."""
    approver = shop.create_person("supervisor-1")
    (request,) = wait_until(approver.list_approvals)
    approver.reject(request, NOTE)
    return request.action


def test_the_sdk_and_why_have_the_note_until_it_is_erased(shop):
    agent, mandate = create_agent_with_mandate(shop)
    assert FORBID_DESCRIPTION in agent.act(mandate, "shop.orders", {}).reason.detail
    rejected = agent.act(mandate, "shop.refund", LARGE_REFUND, key="a")
    assert APPROVAL_DESCRIPTION in rejected.reason.detail
    reject_next_request(shop)

    assert rejected.wait(30).rejection_note == NOTE
    assert "voucher" not in repr(rejected)
    repeated = agent.act(mandate, "shop.refund", LARGE_REFUND, key="b")
    assert (repeated.related, repeated.rejection_note) == (rejected.action, NOTE)
    assert agent.resume(mandate, repeated.action).rejection_note == NOTE
    # The same key gives another task the outcome, but none of its values.
    _, other_mandate = create_agent_with_mandate(shop)
    other = agent.act(other_mandate, "shop.refund", LARGE_REFUND, key="a")
    assert (other.state, other.rejection_note) == ("rejected", None)

    assert "voucher" not in shop.admin.get_bundle(rejected, only=[]).model_dump_json()
    output = run_cli(shop.stack.home.path, "why", rejected.action, "--tenant", shop.tenant)
    assert APPROVAL_DESCRIPTION in output
    assert NOTE.replace("\n", "\\n") in output

    shop.admin.erase("action", rejected.action)
    wait_until(lambda: agent.resume(mandate, rejected.action).rejection_note is None)
    assert agent.resume(mandate, repeated.action).rejection_note is None
    for outcome in (rejected, repeated):
        assert "voucher" not in str(fetch_verified_summary(shop, outcome))


def test_kafka_outcomes_have_the_description_and_the_note(shop):
    _, mandate = create_agent_with_mandate(shop)
    kafka = shop.create_bus_user("agent", "operations")

    async def send_intents():
        async with shop.create_async_agent("operations") as agent, remit.Bus(agent, kafka) as bus:
            held = await bus.act(mandate, "shop.refund", LARGE_REFUND, key="a")
            assert APPROVAL_DESCRIPTION in held.reason.detail
            await asyncio.to_thread(reject_next_request, shop)
            await held.wait(30)
            return [await bus.act(mandate, "shop.refund", LARGE_REFUND, key=key) for key in "ab"]

    assert [outcome.rejection_note for outcome in asyncio.run(send_intents())] == [NOTE, NOTE]


def test_the_gateway_gives_the_model_the_descriptions_and_the_note(shop):
    _, mandate = create_agent_with_mandate(shop)

    async def call_tools():
        async with shop.create_async_agent("operations") as agent:
            gateway = create_gateway(lambda: asyncio.sleep(0, remit.Toolbox(agent, mandate)))
            async with Client(gateway) as client:
                refused = await client.call_tool("shop.orders", {})
                held = await client.call_tool("shop.refund", LARGE_REFUND)
                action = await asyncio.to_thread(reject_next_request, shop)
                status = await client.call_tool("remit_status", {"action": action, "wait": 20})
                return refused, held, status, await client.call_tool("shop.refund", LARGE_REFUND)

    refused, held, status, repeat = asyncio.run(call_tools())
    assert FORBID_DESCRIPTION in refused.content[0].text
    assert APPROVAL_DESCRIPTION in held.content[0].text
    assert QUOTED_NOTE in status.content[0].text
    assert status.meta["remit"]["rejection_note"] == NOTE
    assert QUOTED_NOTE in repeat.structured_content["remit"]["note"]


def test_a_resumed_graph_gets_the_note(shop):
    agent, mandate = create_agent_with_mandate(shop)
    script = [("shop_orders", {}), ("shop_refund", LARGE_REFUND)]
    graph = build_graph(remit.langgraph.tools(agent, mandate), script, InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    graph.invoke({"messages": []}, thread)
    agent.resume(mandate, reject_next_request(shop)).wait(30)

    refused, rejected = list_tool_messages(graph.invoke(Command(resume=True), thread))

    assert FORBID_DESCRIPTION in refused.content
    assert QUOTED_NOTE in rejected.content


def test_an_a2a_executor_can_answer_with_the_description_and_the_note(shop):
    class RefundExecutor(MandatedExecutor):
        async def work(self, text, mandate):
            toolbox = remit.Toolbox(self.agent, mandate)
            held = await toolbox.call("shop.refund", LARGE_REFUND)
            await asyncio.to_thread(reject_next_request, shop)
            return held.text + (await toolbox.get_status(held.action, wait=20)).text

    async def request_refund():
        async with serve_agent(RefundExecutor(shop.create_async_agent("operations"))) as client:
            return await send_message(client, "Refund.", create_agent_with_mandate(shop)[1])

    answer = get_answer_text(asyncio.run(request_refund()))
    assert APPROVAL_DESCRIPTION in answer
    assert QUOTED_NOTE in answer
