"""A mandate's tools for the OpenAI Agents SDK. Requires the `openai-agents` extra.

That SDK interrupts a run only before a tool is invoked. Each tool therefore submits its intent in
`needs_approval`, which returns whether the action has to wait.
"""

import json
from typing import Any

lazy from agents import FunctionTool, RunState, ToolApprovalItem
lazy from agents.tool_context import ToolContext

from remit._adapter_tools import AdapterTool, list_adapter_tools, run_in_event_loop
from remit._extras import require_extra
from remit.agent import Agent, AsyncAgent
from remit.mandate import Mandate
from remit.tool_result import ToolResult
from remit.toolbox import Functions, Toolbox
from remit.transport import run_sync
from remit_contracts.types import Json

require_extra("openai-agents", "remit.openai_agents")


def _parse_arguments(arguments_json: str | None) -> dict[str, Json] | None:
    try:
        arguments = json.loads(arguments_json or "{}")
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


class _CallHandler:
    """Makes the calls of one tool. Calling the instance is the tool's `needs_approval`."""

    def __init__(self, tool: AdapterTool) -> None:
        self._tool = tool
        # Each final result, by intent id, until the tool's invocation takes it.
        self._final_results: dict[str, ToolResult] = {}

    async def _call_tool(self, arguments: dict[str, Json], call_id: str) -> ToolResult:
        return await run_in_event_loop(self._tool.toolbox, self._tool.call(arguments, call_id))

    async def __call__(self, _context: object, arguments: dict[str, Json], call_id: str) -> bool:
        result = await self._call_tool(arguments, call_id)
        if not result.pending:
            self._final_results[self._tool.derive_intent_id(call_id, arguments)] = result
        return result.pending

    async def invoke_tool(self, context: ToolContext[Any], arguments_json: str) -> str:
        arguments = _parse_arguments(arguments_json)
        if arguments is None:
            return "Not done: the arguments must be a JSON object."
        call_id = context.tool_call_id
        result = self._final_results.pop(self._tool.derive_intent_id(call_id, arguments), None)
        # `RunState.approve` skips `needs_approval`, but Remit still decides.
        return (result or await self._call_tool(arguments, call_id)).text


def _find_handler(interruption: ToolApprovalItem) -> _CallHandler | None:
    """Return the handler of the interrupted tool, or None if it may not be Remit's."""
    checks = [
        tool.needs_approval
        for tool in interruption.agent.tools
        if isinstance(tool, FunctionTool) and tool.qualified_name == interruption.qualified_name
    ]
    return checks[0] if len(checks) == 1 and isinstance(checks[0], _CallHandler) else None


def _build_tool(tool: AdapterTool) -> FunctionTool:
    handler = _CallHandler(tool)
    return FunctionTool(
        name=tool.name,
        description=tool.descriptor.description,
        params_json_schema=tool.descriptor.parameters,
        on_invoke_tool=handler.invoke_tool,
        # A strict schema would make every optional parameter required.
        strict_json_schema=False,
        needs_approval=handler,
    )


async def _build_tools(toolbox: Toolbox[Any]) -> list[FunctionTool]:
    return [_build_tool(tool) for tool in await list_adapter_tools(toolbox)]


def tools(agent: Agent, mandate: Mandate | str, *, functions: Functions = ()) -> list[FunctionTool]:
    """Return the mandate's tools. `functions` is as in `Toolbox`.

    A call that awaits approval or is in doubt interrupts the run. Pass the run's state to
    `release_finished_calls` before you resume it.
    """
    return run_sync(_build_tools(Toolbox(agent, mandate, functions=functions)))


async def async_tools(
    agent: AsyncAgent, mandate: Mandate | str, *, functions: Functions = ()
) -> list[FunctionTool]:
    """Return the mandate's tools, for an `AsyncAgent`. See `tools`."""
    return await _build_tools(Toolbox(agent, mandate, functions=functions))


async def release_finished_calls(state: RunState[Any, Any]) -> bool:
    """Let `state` continue with each interrupted call whose action has ended, in whatever way.

    Any process can call this. It leaves the interruptions of other tools as they are.

    Returns:
        Whether no call of Remit's tools still waits.
    """
    are_all_released = True
    for interruption in state.get_interruptions():
        handler = _find_handler(interruption)
        if handler is None or interruption.call_id is None:
            continue
        arguments = _parse_arguments(interruption.arguments)
        if arguments is not None and await handler(None, arguments, interruption.call_id):
            are_all_released = False
        else:
            state.approve(interruption)
    return are_all_released
