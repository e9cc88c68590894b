"""Exposes a stdio MCP server over HTTP, behind a bearer secret that only the executor has."""

import asyncio
import hmac
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.server import Server
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError
from sse_starlette.sse import AppStatus

from remit import RemitError
from remit_gateway.transports import serve_http


def build_stdio_parameters(command: list[str]) -> StdioServerParameters:
    """Return the parameters that start `command` as a stdio MCP server.

    The server inherits this process's environment, which holds the server's own credentials,
    except for the `REMIT_*` variables.
    """
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("REMIT_")
    }
    return StdioServerParameters(command=command[0], args=command[1:], env=environment)


class _SecretVerifier:
    """A `TokenVerifier` that accepts one shared secret."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    async def verify_token(self, token: str) -> AccessToken | None:
        """Accept `token` if it equals the secret. The comparison takes constant time."""
        if not hmac.compare_digest(token.encode(), self._secret):
            return None
        return AccessToken(token=token, client_id="executor", scopes=[])


@asynccontextmanager
async def _open_watched_stdio(command: list[str], exit_event: asyncio.Event) -> AsyncIterator[Any]:
    """A transport to `command` that sets `exit_event` when the server's output ends."""
    send_stream, receive_stream = anyio.create_memory_object_stream[Any]()
    async with stdio_client(build_stdio_parameters(command)) as (read_stream, write_stream):

        async def forward_messages() -> None:
            with send_stream, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read_stream:
                    await send_stream.send(message)
            exit_event.set()

        forward_task = asyncio.create_task(forward_messages())
        try:
            yield receive_stream, write_stream
        finally:
            forward_task.cancel()
            receive_stream.close()


def _create_proxy(upstream: Client) -> Server[Any]:
    """Return a server that passes the executor's requests to `upstream`."""

    async def list_tools(
        _context: object, request: mcp_types.PaginatedRequestParams | None
    ) -> mcp_types.ListToolsResult:
        return await upstream.list_tools(cursor=request.cursor if request else None)

    async def call_tool(
        context: ServerRequestContext[Any], request: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        try:
            return await upstream.call_tool(
                request.name, request.arguments, progress_callback=context.session.report_progress
            )
        except ValidationError:
            # The MCP SDK would respond with -32602 (invalid params). That would imply that the
            # tool rejected its arguments, although it has already run.
            raise MCPError(
                mcp_types.INTERNAL_ERROR, "the tool ran, and its result is not valid MCP"
            ) from None

    async def list_prompts(
        _context: object, request: mcp_types.PaginatedRequestParams | None
    ) -> mcp_types.ListPromptsResult:
        return await upstream.list_prompts(cursor=request.cursor if request else None)

    async def get_prompt(
        _context: object, request: mcp_types.GetPromptRequestParams
    ) -> mcp_types.GetPromptResult:
        return await upstream.get_prompt(request.name, request.arguments)

    async def list_resources(
        _context: object, request: mcp_types.PaginatedRequestParams | None
    ) -> mcp_types.ListResourcesResult:
        return await upstream.list_resources(cursor=request.cursor if request else None)

    async def read_resource(
        _context: object, request: mcp_types.ReadResourceRequestParams
    ) -> mcp_types.ReadResourceResult:
        return await upstream.read_resource(request.uri)

    return Server(
        "remit-bridge",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )


async def serve_bridge(command: list[str], secret: str, host: str, port: int) -> None:
    """Start `command`, and proxy requests to it from HTTP callers that present `secret`.

    Raises:
        RemitError: The server did not start, or has exited.
    """
    stop_event = asyncio.Event()
    # The default handler would end the bridge before it has stopped the server.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # A shutdown would otherwise close the streams of running calls, and leave them in doubt.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    transport = _open_watched_stdio(command, stop_event)
    url = f"http://127.0.0.1:{port}/mcp"
    try:
        async with Client(transport, cache=None, validate_tool_results=False) as upstream:
            await serve_http(
                _create_proxy(upstream),
                _SecretVerifier(secret),
                url=url,
                issuer=url,
                host=host,
                port=port,
                stop_event=stop_event,
            )
            has_server_exited = stop_event.is_set()
    except* (OSError, MCPError) as errors:
        raise RemitError(f"{command[0]} did not start ({describe_error(errors)})") from None
    if has_server_exited:
        raise RemitError(f"{command[0]} has exited")


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, or of the first error in it if it is a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
