"""The LangGraph adapter."""

import asyncio
import json
import subprocess
import sys

from langgraph.checkpoint.memory import InMemorySaver

import remit.langgraph
from tests.adapters.graph import build_graph, build_resume_command, list_tool_messages
from tests.helpers.actions import create_agent_with_mandate, open_custom_task
from tests.helpers.agent_processes import build_agent_environment
from tests.helpers.constants import LARGE_REFUND, ROOT
from tests.helpers.functions import add_functions, approve_action
from tests.helpers.polling import wait_until


def test_only_the_mandates_tools_and_a_retry_causes_no_second_effect(shop):
    operations, mandate = create_agent_with_mandate(shop)
    payments_mandate = operations.delegate(mandate, "payments", ["shop.refund", "shop.orders"])
    refund_call = ("shop_refund", {"order": "o-77", "amount": 80.5, "destination": None})

    async def run_graph():
        async with shop.create_async_agent("payments") as agent:
            tools = await remit.langgraph.async_tools(agent, payments_mandate)
            script = [
                ("shop_orders", {}),
                refund_call,
                refund_call,
                ("shop_refund", {"order": "o-91", "amount": "1"}),
            ]
            state = await build_graph(tools, script).ainvoke({"messages": []})
            return [tool.name for tool in tools], list_tool_messages(state)

    tool_names, (read, paid, repeat, refusal) = asyncio.run(run_graph())
    assert tool_names == ["shop_orders", "shop_refund"]
    assert "o-77" in read.content
    assert "o-91" not in read.content
    assert paid.status == "success"
    assert json.loads(paid.content)["amount"] == "80.50"
    assert "has not been done again" in repeat.content
    assert shop.backend.effect_count == 1
    assert refusal.status == "error"
    assert "will not help" in refusal.content


def test_approval_is_an_interrupt_that_resumes_in_another_process(shop, tmp_path):
    _, mandate = create_agent_with_mandate(shop)
    variables = build_agent_environment(shop, mandate)

    def run_graph(step):
        command = [
            sys.executable,
            ROOT / "tests/adapters/graph.py",
            step,
            json.dumps([("shop_refund", LARGE_REFUND)]),
        ]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=variables))

    (interrupt,) = run_graph("start")["interrupts"]
    result = run_graph("resume")
    assert result == {"tool_results": [], "interrupts": [interrupt]}
    assert shop.backend.effect_count == 0

    approver = shop.create_person("supervisor-1")
    approver.approve(approver.get_approval(interrupt["action"]))
    wait_until(lambda: shop.backend.effect_count)
    resumed = run_graph("resume")
    assert resumed["interrupts"] == []
    assert json.loads(resumed["tool_results"][0])["id"] == "r-1"
    assert shop.backend.effect_count == 1


def test_two_interrupts_resume_by_id_and_each_function_runs_once(create_tenant):
    counts = []

    @remit.govern("notes.add")
    def add_notes(count: int) -> int:
        counts.append(count)
        return count

    shop = create_tenant(add_functions(add_notes))
    agent = shop.create_agent("operations")
    mandate = open_custom_task(shop)
    tools = remit.langgraph.tools(agent, mandate, functions=[add_notes])
    script = [("notes_add", {"count": 6}), ("notes_add", {"count": 7})]
    graph = build_graph(tools, script, InMemorySaver(), batch_size=2)
    config = {"configurable": {"thread_id": "1"}}

    first, second = graph.invoke({"messages": []}, config)["__interrupt__"]
    for interrupt in (first, second):
        approve_action(shop, agent, mandate, interrupt.value["action"])
    state = graph.invoke(build_resume_command(graph, config), config)

    assert [message.content for message in list_tool_messages(state)] == ["6", "7"]
    assert sorted(counts) == [6, 7]
