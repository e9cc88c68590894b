"""An MCP server on the official SDK, whose tools and behavior a test can change."""

import asyncio
import socket

import mcp_types as types
import uvicorn
from mcp.server import Server
from pydantic import TypeAdapter
from starlette.responses import JSONResponse

from remit_examples.systems.base import run_in_background

SECRET = "upstream-secret"


def build_tool(name, **properties):
    """Return a tool definition whose first property is required."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return types.Tool(name=name, description=f"Does {name}.", input_schema=schema)


class MockMcpServer:
    """Serve the tools `balance`, `pay` and `wipe` on loopback, and record every call."""

    def __init__(self, **options):
        self.tools = {
            "balance": build_tool("balance", account={"type": "string"}),
            "pay": build_tool("pay", amount={"type": "number"}, **{"to-whom": {"type": "string"}}),
            "wipe": build_tool("wipe"),
        }
        self.calls = []
        self.authorization_headers = set()
        self.is_failing = False
        self.supports_handshake = True
        self.receipt = 1
        self.delay_s = 0
        self.text = None
        self.progress = None
        self.is_paused = False
        server = Server("upstream", on_list_tools=self.list_tools, on_call_tool=self.call_tool)
        self.mcp_app = server.streamable_http_app(**options)

    async def list_tools(self, context, params):
        """List the tools, one on each page."""
        index = int(params.cursor) if params and params.cursor else 0
        next_cursor = str(index + 1) if index + 1 < len(self.tools) else None
        return types.ListToolsResult(
            tools=[list(self.tools.values())[index]], next_cursor=next_cursor
        )

    async def call_tool(self, context, params):
        """Record the call and return a fixed result."""
        self.calls.append((params.name, params.arguments))
        if self.progress:
            await context.session.report_progress(*self.progress)
        while self.is_paused:
            await asyncio.sleep(0.02)
        await asyncio.sleep(self.delay_s)
        # The SDK reports a validation error here as JSON-RPC error -32602.
        TypeAdapter(int).validate_python(self.receipt)
        text = types.TextContent(
            type="text",
            text="No such account." if self.is_failing else self.text or f"{params.name} done",
        )
        return types.CallToolResult(
            content=[text], structured_content={"total": 12.5}, is_error=self.is_failing
        )

    async def app(self, scope, receive, send):
        """Serve one ASGI request, and record its Authorization header."""
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            self.authorization_headers.add(headers.get(b"authorization", b"").decode())
            if (
                not self.supports_handshake
                and headers.get(b"mcp-protocol-version") != b"2026-07-28"
            ):
                return await JSONResponse({}, 400)(scope, receive, send)
        return await self.mcp_app(scope, receive, send)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        config = uvicorn.Config(
            self.app, interface="asgi3", log_level="critical", timeout_graceful_shutdown=1
        )
        self.server = uvicorn.Server(config)
        self.serve_future = run_in_background(self.server.serve([listener]))
        return self

    def __exit__(self, *_):
        self.server.should_exit = True
        self.serve_future.result(10)
