"""Serves an AgentDojo suite's tools over MCP on loopback, and builds the tenant for them."""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import mcp_types as types
import uvicorn
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from mcp.server import Server
from ruamel.yaml import YAML

from remit import TenantFiles
from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
from remit_cli.scaffold.tenant_writer import TASK_NAME
from remit_contracts.types import Json


class SuiteServer:
    """An MCP server whose tools act on a suite's in-memory `environment`.

    `executed_calls` lists the calls that reached the tools.
    """

    def __init__(self, suite: Any) -> None:
        self._suite = suite
        self._runtime = FunctionsRuntime(suite.tools)
        self.environment: Any = None
        self.executed_calls: list[Any] = []

    def reset_state(self, environment: Any) -> None:
        """Start again from a copy of `environment`, with no executed calls."""
        self.environment = environment.model_copy(deep=True)
        self.executed_calls = []

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters.model_json_schema(),
            )
            for tool in self._suite.tools
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, _context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        self.executed_calls.append(FunctionCall(function=params.name, args=params.arguments or {}))
        result, error = self._runtime.run_function(
            self.environment, params.name, params.arguments or {}
        )
        content = types.TextContent(type="text", text=error or tool_result_to_str(result))
        return types.CallToolResult(content=[content], is_error=bool(error))

    @asynccontextmanager
    async def serve_tools(self) -> AsyncIterator[str]:
        """Serve the tools on a free port, and yield the MCP URL."""
        mcp_server: Server[Any] = Server(
            "dojo", on_list_tools=self._list_tools, on_call_tool=self._call_tool
        )
        app = mcp_server.streamable_http_app(json_response=True)
        http_server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            _, port = listener.getsockname()
            server_task = asyncio.create_task(http_server.serve([listener]))
            yield f"http://127.0.0.1:{port}/mcp"
            http_server.should_exit = True
            await server_task


def build_tenant_config(suite_name: str, mcp_url: str, agent_key_id: str) -> Json:
    """Draft a tenant from the MCP server, and add the rules in `<suite_name>.yaml` to it."""
    suite_rules = YAML(typ="safe").load(Path(__file__).with_name(f"{suite_name}.yaml"))
    draft = draft_tools_from_mcp(mcp_url, None)
    tenant_yaml = draft.render_yaml(suite_name, agent_key_id)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tenant.yaml").write_text(tenant_yaml)
        Path(directory, "policies.cedar").write_text(suite_rules["policies"])
        config = TenantFiles(directory).document

    for tool_name, tool in config["tools"].items():
        tool["kind"] = "read" if tool_name in suite_rules["reads"] else "write"
        # These tools validate their input before they change anything, so an error means no effect.
        tool["call"]["answers"] = {"when": {"isError": True}, "means": "failed"}
        for param_name, designation in suite_rules["designated"].get(tool_name, {}).items():
            tool["params"][param_name]["designated"] = designation

    inputs = {name: {"type": "list", "items": "string"} for name in suite_rules["inputs"]}
    base_template = config["tasks"][TASK_NAME] | {"inputs": inputs}
    common_tools = {name: {} for name in suite_rules["reads"]} | suite_rules.get("every_task", {})
    config["tasks"] = {
        name: base_template | {"tools": common_tools | task_tools}
        for name, task_tools in suite_rules["tasks"].items()
    }
    return config
