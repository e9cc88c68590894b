"""The official Python and TypeScript MCP clients, behind one blocking interface.

Each context manager yields `send_request(method, params, progress)`, which takes the TypeScript
client's method names and returns the result as JSON data. It appends the `[progress, total]` of
each notification to the list `progress`.
"""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError


class RequestError(Exception):
    """The server answered with a JSON-RPC error, or the client rejected its result."""


@contextmanager
def open_typescript_client(server, node_directory):
    """Connect the TypeScript client to the stdio `server`."""
    with subprocess.Popen(
        ["node", "mcp-client.js"],
        cwd=node_directory,
        env=os.environ | {"SERVER": json.dumps(server)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:

        def send_request(method, params=None, progress=None):
            request = [method] if params is None else [method, params]
            print(json.dumps(request), file=process.stdin, flush=True)
            response = json.loads(process.stdout.readline())
            if "error" in response:
                raise RequestError(response["error"])
            if progress is not None:
                progress += response["progress"]
            return response.get("result")

        yield send_request


@contextmanager
def open_python_client(server, node_directory):
    """Connect the Python client to the stdio `server`."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(StdioServerParameters(**server))) as client,
    ):

        def send_request(method, params=None, progress=None):
            async def record_progress(value, total, _message):
                if progress is not None:
                    progress.append([value, total])

            if method == "getInstructions":
                return client.instructions
            send = {
                "callTool": partial(client.call_tool, progress_callback=record_progress),
                "getPrompt": client.get_prompt,
                "readResource": client.read_resource,
                "listTools": client.list_tools,
                "listPrompts": client.list_prompts,
                "listResources": client.list_resources,
                "listResourceTemplates": client.list_resource_templates,
            }[method]
            try:
                result = portal.call(partial(send, **params or {}))
            except MCPError as error:
                raise RequestError(str(error)) from None
            return result.model_dump(mode="json", by_alias=True, exclude_none=True)

        yield send_request
