"""A mandate's tools as LangChain tools, for LangGraph. Requires the `langgraph` extra."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pydantic import InstanceOf
lazy from langchain_core.messages import ToolMessage
lazy from langchain_core.tools import BaseTool
lazy from langgraph.types import interrupt

from remit._adapter_tools import AdapterTool, list_adapter_tools, wait_until_suspended
from remit._extras import require_extra
from remit.agent import Agent, AsyncAgent
from remit.mandate import Mandate
from remit.toolbox import Functions, Toolbox
from remit.transport import run_sync

require_extra("langgraph", "remit.langgraph")

# LangChain passes a call's id to `run` and `arun`. It passes the id on to `_run` and `_arun`, the
# methods that a tool implements, only if the tool's schema is a pydantic model.
_tool_call_id: ContextVar[str | None] = ContextVar("tool_call_id")


class _RemitTool(BaseTool):
    """A LangChain tool that sends each call to Remit as an intent."""

    tool: InstanceOf[AdapterTool]

    def run(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        """Run the tool, with `tool_call_id` available to `_run`."""
        with _tool_call_id.set(tool_call_id):
            return super().run(*args, tool_call_id=tool_call_id, **kwargs)

    async def arun(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        """Run the tool, with `tool_call_id` available to `_arun`."""
        with _tool_call_id.set(tool_call_id):
            return await super().arun(*args, tool_call_id=tool_call_id, **kwargs)

    def _run(self, /, **arguments: Any) -> ToolMessage | str:
        return run_sync(self._call_tool(arguments, _tool_call_id.get()))

    async def _arun(self, /, **arguments: Any) -> ToolMessage | str:
        return await self._call_tool(arguments, _tool_call_id.get())

    async def _call_tool(self, arguments: dict[str, Any], call_id: str | None) -> ToolMessage | str:
        """Call the tool, and interrupt the graph while the action awaits approval or is in doubt.

        A resumed graph runs this method again from the start. The id derived from `call_id` then
        finds the same action.
        """
        toolbox = self.tool.toolbox
        result = await self.tool.call(arguments, call_id)
        while result.pending and result.action:
            interrupt(self.tool.describe_suspension(result))
            latest = await Toolbox.get_status(toolbox, result.action)
            result = await wait_until_suspended(toolbox, replace(latest, repeat=result.repeat))
        if call_id is None:
            return result.text
        status = "success" if result.state == "succeeded" else "error"
        return ToolMessage(
            result.text,
            tool_call_id=call_id,
            name=self.name,
            status=status,
            artifact={"remit": result.metadata},
        )


async def _build_tools(toolbox: Toolbox[Any]) -> list[BaseTool]:
    return [
        _RemitTool(
            name=tool.name,
            description=tool.descriptor.description,
            args_schema=tool.descriptor.parameters,
            tool=tool,
        )
        for tool in await list_adapter_tools(toolbox)
    ]


def tools(agent: Agent, mandate: Mandate | str, *, functions: Functions = ()) -> list[BaseTool]:
    """Return the mandate's tools, for a graph that is run with `invoke`.

    A call that awaits approval or is in doubt interrupts the graph. Resume it with
    `Command(resume={interrupt.id: True})`, which approves nothing. `functions` is as in `Toolbox`.
    """
    return run_sync(_build_tools(Toolbox(agent, mandate, functions=functions)))


async def async_tools(
    agent: AsyncAgent, mandate: Mandate | str, *, functions: Functions = ()
) -> list[BaseTool]:
    """Return the mandate's tools, for a graph that is run with `ainvoke`. See `tools`."""
    return await _build_tools(Toolbox(agent, mandate, functions=functions))
