"""What the framework adapters share: tool names, call ids, and the wait for a result."""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, replace
from typing import Any
lazy import asyncio

from remit.tool_result import ToolResult
from remit.toolbox import Toolbox
from remit.transport import SyncClient, run_sync
from remit_contracts import limits
from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.canonical_json import derive_id
from remit_contracts.tool_names import assign_portable_names
from remit_contracts.types import Json


async def wait_until_suspended(toolbox: Toolbox[Any], result: ToolResult) -> ToolResult:
    """Return the action's result once it is final or `suspended`."""
    is_repeat = result.repeat
    while result.action and result.pending and not result.suspended:
        result = await Toolbox.get_status(toolbox, result.action, wait=limits.WAIT_S)
    return replace(result, repeat=is_repeat)


async def run_in_event_loop[R](toolbox: Toolbox[Any], coroutine: Coroutine[Any, Any, R]) -> R:
    """Await a coroutine that uses `toolbox`, in a thread if its agent would block the loop."""
    if isinstance(toolbox._agent, SyncClient):
        return await asyncio.to_thread(lambda: run_sync(coroutine))
    return await coroutine


@dataclass(frozen=True)
class AdapterTool:
    """One of a toolbox's tools, which a model knows as `name`."""

    toolbox: Toolbox[Any]
    descriptor: ToolDescriptor
    name: str

    def derive_intent_id(self, call_id: str, arguments: Mapping[str, Json]) -> str:
        """Return the id by which a replay of the model's call finds the same action."""
        return derive_id(call_id, self.descriptor.name, repr(sorted(arguments.items())))

    async def call(self, arguments: Mapping[str, Json], call_id: str | None) -> ToolResult:
        """Make the model's call, and return its result once it is final or `suspended`."""
        intent_id = self.derive_intent_id(call_id, arguments) if call_id else None
        tool = self.descriptor.name
        result = await Toolbox.call(self.toolbox, tool, arguments, call_id=intent_id)
        return await wait_until_suspended(self.toolbox, result)

    def describe_suspension(self, result: ToolResult) -> dict[str, Json]:
        """Return what a framework's interruption says about a `suspended` call."""
        return {"action": result.action, "tool": self.descriptor.name, "state": result.state}


async def list_adapter_tools(toolbox: Toolbox[Any]) -> list[AdapterTool]:
    """Fetch the toolbox's tools, and give each a name that every model API accepts."""
    descriptors = await Toolbox.list_tools(toolbox)
    names = assign_portable_names(descriptor.name for descriptor in descriptors)
    return [AdapterTool(toolbox, descriptor, names[descriptor.name]) for descriptor in descriptors]
