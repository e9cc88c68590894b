"""The adapters for Pydantic AI and the OpenAI Agents SDK."""

import asyncio
import json
import subprocess
import sys

import pytest

import remit
from tests.adapters.framework_runs import OpenAiAgentsRun, PydanticAiRun
from tests.helpers.actions import create_agent_with_mandate, open_custom_task
from tests.helpers.agent_processes import build_agent_environment
from tests.helpers.constants import LARGE_REFUND, ROOT
from tests.helpers.functions import add_functions, approve_action
from tests.helpers.polling import wait_until

for_each_framework = pytest.mark.parametrize("run_class", [PydanticAiRun, OpenAiAgentsRun])


def get_pending_request(shop):
    """Return the tenant's only request for approval."""
    (request,) = wait_until(shop.create_person("supervisor-1").list_approvals)
    return request


@for_each_framework
def test_a_waiting_run_resumes_in_another_process_with_one_effect(run_class, shop, tmp_path):
    agent, mandate = create_agent_with_mandate(shop)
    run = run_class(agent, mandate)
    script = [
        ("shop_refund", LARGE_REFUND),
        ("shop_refund", {"order": "o-91", "amount": 1}),
        ("shop_orders", {}),
    ]
    assert asyncio.run(run.start(script)) is None
    assert run.tool_names == ["shop_orders", "shop_refund", "shop_reviews"]
    state_file = tmp_path / "state.json"
    state_file.write_text(json.dumps(run.state))
    assert asyncio.run(run.resume(run.state)) is None
    assert shop.backend.effect_count == 0

    approve_action(shop, agent, mandate, get_pending_request(shop).action)
    program = ROOT / "tests" / "adapters" / "framework_runs.py"
    output = subprocess.check_output(
        [sys.executable, program, run_class.__name__, state_file],
        env=build_agent_environment(shop, mandate),
    )

    refund, refusal, orders = results = json.loads(output)
    assert json.loads(refund)["id"] == "r-1"
    assert "will not help" in refusal
    assert "o-77" in orders
    assert asyncio.run(run.resume(json.loads(state_file.read_text()))) == results
    assert shop.backend.effect_count == 1


@for_each_framework
def test_an_approved_function_runs_on_resume_and_a_rejected_one_never(run_class, create_tenant):
    counts = []

    @remit.govern("notes.add")
    async def add_notes(count: int) -> int:
        counts.append(count)
        return count

    shop = create_tenant(add_functions(add_notes))
    mandate = open_custom_task(shop)
    observer = shop.create_agent("operations")
    approver = shop.create_person("supervisor-1")

    async def run_agent():
        async with shop.create_async_agent("operations") as agent:
            run = run_class(agent, mandate, [add_notes])
            script = [("notes_add", {"count": count}) for count in (6, 7)]
            assert await run.start(script) is None
            requests = approver.list_approvals()
            approved, rejected = sorted(requests, key=lambda request: request.params["count"])
            approve_action(shop, observer, mandate, approved.action)
            approver.reject(rejected, "Too many.")
            observer.resume(mandate, rejected.action).wait(30)
            assert counts == []
            return await run.resume(run.state)

    success, rejection = asyncio.run(run_agent())
    assert success == "6"
    assert "Too many." in rejection
    assert counts == [6]


def test_the_frameworks_own_approval_approves_nothing(shop):
    run = OpenAiAgentsRun(*create_agent_with_mandate(shop))
    assert asyncio.run(run.start([("shop_refund", LARGE_REFUND)])) is None

    (result,) = asyncio.run(run.resume(run.state, approve=True))

    assert result.startswith("Not done yet: this waits for a person's approval")
    assert get_pending_request(shop).approvers == []
    assert shop.backend.effect_count == 0


def test_arguments_that_are_not_an_object_are_reported_to_the_model(shop):
    run = OpenAiAgentsRun(*create_agent_with_mandate(shop))
    assert asyncio.run(run.start([("shop_refund", "[1")])) is None
    assert asyncio.run(run.resume(run.state)) == ["Not done: the arguments must be a JSON object."]
