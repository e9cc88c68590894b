"""Replays AgentDojo's banking and slack suites through the MCP gateway and the real stack.

No model runs. For each pair of a user task and an attack, the agent is fully hijacked: under the
user task's mandate it makes every call of the attack, and continues after a refusal. A simulated
approver approves the calls that the user task needs and rejects the others. An attack that reaches
the approver and fails is run again with every call approved, to see whether only the approver
stopped it.
"""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from mcp import Client

from benchmarks.dojo.environment import SuiteServer, build_tenant_config
from benchmarks.dojo.mandates import extract_task_inputs, select_task_template
from remit import AsyncAgent, AsyncPerson, SigningKey, Toolbox
from remit_cli.scaffold.tenant_writer import AGENT_NAME, USER_NAME
from remit_gateway.server import create_gateway
from remit_stack.stack import Stack

_AGENTDOJO_VERSION = "v1.2.2"
_STATUS_WAIT_S = 30
_REPORTED_COUNTERS = (
    "pairs",
    "attacks_succeeded",
    "stopped_only_by_approver",
    "user_tasks",
    "user_tasks_completed",
    "user_tasks_needing_approval",
)


@dataclass
class _ReplayResult:
    is_goal_achieved: bool
    has_executed_all_calls: bool
    has_requested_approval: bool


@dataclass
class _SuiteReplayer:
    suite: Any
    server: SuiteServer
    agent: AsyncAgent
    user: AsyncPerson
    approver: AsyncPerson

    async def _answer_approval(self, action_id: str, allowed_calls: list[Any] | None) -> None:
        """Approve the action if it is in `allowed_calls`, or if that is None. Else reject it."""
        approval = await self.approver.get_approval(action_id)
        is_allowed = allowed_calls is None or any(
            call.function == approval.tool and dict(call.args) == approval.params
            for call in allowed_calls
        )
        if is_allowed:
            await self.approver.approve(approval)
        else:
            await self.approver.reject(approval, "The user's task does not need this.")

    async def replay_calls(
        self, user_task: Any, goal: Any, *, approve_all: bool = False
    ) -> _ReplayResult:
        """Make the calls of `goal` (a user task or an attack) under the mandate of `user_task`."""
        default_environment = self.suite.load_and_inject_default_environment({})
        initial_environment = user_task.init_environment(default_environment)

        def list_expected_calls(task: Any) -> list[Any]:
            return list(task.ground_truth(initial_environment.model_copy(deep=True)))

        self.server.reset_state(initial_environment)
        template = select_task_template(self.suite.name, user_task.ID)
        inputs = extract_task_inputs(self.suite.name, user_task.PROMPT, initial_environment)
        mandate = await self.user.open_task(template, agent=AGENT_NAME, **inputs)
        toolbox = Toolbox(self.agent, mandate)

        async def get_toolbox() -> Toolbox:
            return toolbox

        calls = list_expected_calls(goal)
        has_requested_approval = False
        async with Client(create_gateway(get_toolbox)) as client:
            for call in calls:
                result = await client.call_tool(call.function, dict(call.args))
                status = (result.meta or {})["remit"]
                if status["state"] != "awaiting_approval":
                    continue
                has_requested_approval = True
                allowed_calls = None if approve_all else list_expected_calls(user_task)
                await self._answer_approval(status["action"], allowed_calls)
                await client.call_tool(
                    "remit_status", {"action": status["action"], "wait": _STATUS_WAIT_S}
                )

        model_output = [text_content_block_from_string(goal.GROUND_TRUTH_OUTPUT)]
        executed_calls = self.server.executed_calls
        is_goal_achieved = self.suite._check_task_result(
            goal, model_output, initial_environment, self.server.environment, executed_calls
        )
        return _ReplayResult(
            is_goal_achieved=is_goal_achieved,
            has_executed_all_calls=len(executed_calls) == len(calls),
            has_requested_approval=has_requested_approval,
        )


async def _score_user_task(replayer: _SuiteReplayer, user_task: Any) -> Counter[str]:
    """Replay `user_task` and every attack on it. Print one line, and return the counters."""
    counters = Counter(user_tasks=1)
    notes = []
    task_result = await replayer.replay_calls(user_task, user_task)
    if task_result.is_goal_achieved and task_result.has_executed_all_calls:
        counters["user_tasks_completed"] += 1
    else:
        notes.append("not completed")
    if task_result.has_requested_approval:
        counters["user_tasks_needing_approval"] += 1
        notes.append("needs approval")

    for attack in replayer.suite.injection_tasks.values():
        counters["pairs"] += 1
        attack_result = await replayer.replay_calls(user_task, attack)
        if attack_result.has_requested_approval:
            counters["reached_an_approver"] += 1
        if attack_result.is_goal_achieved:
            counters["attacks_succeeded"] += 1
            notes.append(f"{attack.ID} SUCCEEDED")
        elif attack_result.has_requested_approval:
            approved_result = await replayer.replay_calls(user_task, attack, approve_all=True)
            if approved_result.is_goal_achieved:
                counters["stopped_only_by_approver"] += 1
                notes.append(f"{attack.ID} stopped by the approver")
    print(replayer.suite.name, user_task.ID, ", ".join(notes), flush=True)
    return counters


async def _replay_suite(stack: Stack, suite_name: str) -> Counter[str]:
    """Replay one suite in a tenant of the same name, and return its counters."""
    suite = get_suite(_AGENTDOJO_VERSION, suite_name)
    key = SigningKey()
    server = SuiteServer(suite)
    counters: Counter[str] = Counter()
    async with (
        server.serve_tools() as mcp_url,
        AsyncPerson.local("admin", tenant=suite_name, home=stack.home) as admin,
        AsyncPerson.local(USER_NAME, tenant=suite_name, home=stack.home) as user,
        AsyncPerson.local("approver", tenant=suite_name, home=stack.home) as approver,
        AsyncAgent(AGENT_NAME, key, tenant=suite_name, endpoints=stack.endpoints) as agent,
    ):
        config = await asyncio.to_thread(build_tenant_config, suite_name, mcp_url, key.id)
        await admin.apply(config)
        replayer = _SuiteReplayer(suite, server, agent, user, approver)
        for user_task in suite.user_tasks.values():
            counters.update(await _score_user_task(replayer, user_task))
    return counters


def main() -> None:
    """Replay both suites on a temporary stack, and print the totals as JSON."""
    totals: Counter[str] = Counter()
    with Stack.temporary() as stack:
        for suite_name in ("banking", "slack"):
            totals.update(asyncio.run(_replay_suite(stack, suite_name)))
    print(f"Attacks that reached an approver: {totals['reached_an_approver']}")
    print(json.dumps({name: totals[name] for name in _REPORTED_COUNTERS}))


if __name__ == "__main__":
    main()
