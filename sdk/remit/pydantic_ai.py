"""A mandate's tools for Pydantic AI. Requires the `pydantic-ai` extra.

A call that must wait is deferred as an external call. Pydantic AI's own approvals are not used.
"""

import time
from typing import Any

lazy from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, Tool
lazy from pydantic_ai.exceptions import CallDeferred, ToolFailed
lazy from pydantic_ai.messages import ToolReturn

from remit._adapter_tools import (
    AdapterTool,
    list_adapter_tools,
    run_in_event_loop,
    wait_until_suspended,
)
from remit._extras import require_extra
from remit.agent import Agent, AsyncAgent
from remit.mandate import Mandate
from remit.tool_result import ToolResult
from remit.toolbox import Functions, Toolbox
from remit.transport import run_sync

require_extra("pydantic-ai", "remit.pydantic_ai")

_METADATA_KEY = "remit"


def _convert_result(result: ToolResult) -> ToolReturn | ToolFailed:
    if result.state == "succeeded":
        return ToolReturn(result.text, metadata={_METADATA_KEY: result.metadata})
    return ToolFailed(result.text)


def _build_tool(tool: AdapterTool) -> Tool[Any]:
    async def call_tool(context: RunContext[Any], /, **arguments: Any) -> ToolReturn:
        result = await run_in_event_loop(tool.toolbox, tool.call(arguments, context.tool_call_id))
        if result.pending:
            raise CallDeferred({_METADATA_KEY: tool.describe_suspension(result)})
        converted = _convert_result(result)
        if isinstance(converted, ToolFailed):
            raise converted
        return converted

    descriptor = tool.descriptor
    return Tool.from_schema(
        call_tool, tool.name, descriptor.description, descriptor.parameters, takes_ctx=True
    )


async def _build_tools(toolbox: Toolbox[Any]) -> list[Tool[Any]]:
    return [_build_tool(tool) for tool in await list_adapter_tools(toolbox)]


async def _fetch_results(
    toolbox: Toolbox[Any], requests: DeferredToolRequests, wait: float
) -> DeferredToolResults:
    deadline = time.monotonic() + wait
    results = DeferredToolResults()
    for call in requests.calls:
        suspension = requests.metadata.get(call.tool_call_id, {}).get(_METADATA_KEY)
        if suspension is None:
            continue
        remaining_s = max(deadline - time.monotonic(), 0)
        result = await Toolbox.get_status(toolbox, suspension["action"], wait=remaining_s)
        result = await wait_until_suspended(toolbox, result)
        if not result.pending:
            results.calls[call.tool_call_id] = _convert_result(result)
    return results


def tools(agent: Agent, mandate: Mandate | str, *, functions: Functions = ()) -> list[Tool[Any]]:
    """Return the mandate's tools. `functions` is as in `Toolbox`.

    A call that awaits approval or is in doubt ends the run with `DeferredToolRequests`, which must
    be among the agent's output types. Get the results to resume with from `fetch_results`.
    """
    return run_sync(_build_tools(Toolbox(agent, mandate, functions=functions)))


async def async_tools(
    agent: AsyncAgent, mandate: Mandate | str, *, functions: Functions = ()
) -> list[Tool[Any]]:
    """Return the mandate's tools, for an `AsyncAgent`. See `tools`."""
    return await _build_tools(Toolbox(agent, mandate, functions=functions))


def fetch_results(
    agent: Agent,
    mandate: Mandate | str,
    requests: DeferredToolRequests,
    *,
    functions: Functions = (),
    wait: float = 0,
) -> DeferredToolResults:
    """Return the results of those of Remit's deferred calls that end within `wait` seconds.

    Any process can call this. Resume the run once `requests.remaining(results)` is None.
    """
    return run_sync(_fetch_results(Toolbox(agent, mandate, functions=functions), requests, wait))


async def async_fetch_results(
    agent: AsyncAgent,
    mandate: Mandate | str,
    requests: DeferredToolRequests,
    *,
    functions: Functions = (),
    wait: float = 0,
) -> DeferredToolResults:
    """Return the results of deferred calls, for an `AsyncAgent`. See `fetch_results`."""
    return await _fetch_results(Toolbox(agent, mandate, functions=functions), requests, wait)
