"""Fetches the lists of an MCP server."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import httpx2
import mcp_types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from remit import RemitError
from remit_cli.scaffold.upstream import build_auth_headers, is_http_url
from remit_gateway.bridge import build_stdio_parameters, describe_error

_TIMEOUT_S = 120


@dataclass
class McpInventory:
    """What a server offers. `url` is where it answered after any redirect, and None for stdio."""

    url: str | None = None
    instructions: str | None = None
    tools: list[mcp_types.Tool] = field(default_factory=list)
    prompts: list[mcp_types.Prompt] = field(default_factory=list)
    resources: list[mcp_types.Resource] = field(default_factory=list)
    resource_templates: list[mcp_types.ResourceTemplate] = field(default_factory=list)


def fetch_inventory(source: str, token: str | None) -> McpInventory:
    """Connect to the URL or the command `source`, with the bearer token `token`."""
    try:
        return asyncio.run(_fetch_inventory(source, token))
    except Exception as error:
        raise RemitError(
            f"could not list the tools of {source} ({describe_error(error)}); "
            "if it needs a token, set REMIT_UPSTREAM_TOKEN"
        ) from None


async def _fetch_inventory(source: str, token: str | None) -> McpInventory:
    inventory = McpInventory()

    async def record_url(response: httpx2.Response) -> None:
        # The MCP SDK follows a redirect within the origin, and the executor follows none.
        if response.is_success and response.request.method == "POST":
            inventory.url = str(response.request.url)

    async with (
        asyncio.timeout(_TIMEOUT_S),
        httpx2.AsyncClient(
            headers=build_auth_headers(token), event_hooks={"response": [record_url]}
        ) as http_client,
    ):
        if is_http_url(source):
            client = Client(streamable_http_client(source, http_client=http_client))
        else:
            client = Client(build_stdio_parameters(shlex.split(source)))
        async with client:
            capabilities = client.server_capabilities
            inventory.instructions = client.instructions
            inventory.tools = await _fetch_pages(client.list_tools, "tools")
            if capabilities.prompts:
                inventory.prompts = await _fetch_pages(client.list_prompts, "prompts")
            if capabilities.resources:
                inventory.resources = await _fetch_pages(client.list_resources, "resources")
                inventory.resource_templates = await _fetch_pages(
                    client.list_resource_templates, "resource_templates"
                )
    return inventory


async def _fetch_pages(list_page: Callable[..., Awaitable[Any]], attribute: str) -> list[Any]:
    """Return the `attribute` of every page. A server without the method has an empty list."""
    try:
        page = await list_page()
    except MCPError as error:
        if error.code == mcp_types.METHOD_NOT_FOUND:
            return []
        raise
    entries = list(getattr(page, attribute))
    while page.next_cursor:
        page = await list_page(cursor=page.next_cursor)
        entries.extend(getattr(page, attribute))
    return entries
