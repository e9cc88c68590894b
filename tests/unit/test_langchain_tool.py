"""How a LangChain tool call reaches the toolbox."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from remit import langgraph
from remit.toolbox import Toolbox
from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.canonical_json import derive_id


class ToolboxCalledError(Exception):
    """Ends the call once its arguments are recorded."""


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "arguments", [{}, {"self": 1, "config": 2, "run_manager": 3, "tool_call_id": 4}]
)
def test_the_arguments_are_unchanged_and_the_call_id_determines_the_intent_id(
    arguments, is_async, monkeypatch
):
    toolbox = Mock(spec=Toolbox)
    monkeypatch.setattr(Toolbox, "call", AsyncMock(side_effect=ToolboxCalledError))
    schema = {"type": "object", "properties": {name: {} for name in arguments}}
    descriptor = ToolDescriptor(name="shop.refund", kind="write", description="", parameters=schema)
    monkeypatch.setattr(Toolbox, "list_tools", AsyncMock(return_value=[descriptor]))
    (tool,) = asyncio.run(langgraph._build_tools(toolbox))
    tool_call = {"type": "tool_call", "id": "call-1", "name": tool.name, "args": arguments}

    with pytest.raises(ToolboxCalledError):
        if is_async:
            asyncio.run(tool.ainvoke(tool_call))
        else:
            tool.invoke(tool_call)

    intent_id = derive_id("call-1", "shop.refund", repr(sorted(arguments.items())))
    Toolbox.call.assert_awaited_once_with(toolbox, "shop.refund", arguments, call_id=intent_id)
