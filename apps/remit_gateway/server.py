"""The MCP gateway: a server that offers a mandate's tools and submits each call as an intent."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, override
from weakref import WeakKeyDictionary

import mcp_types
from mcp.server import Server
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.shared.exceptions import MCPError

from remit import Refused, RemitError, Toolbox, ToolResult, Unavailable
from remit_contracts import limits
from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.tool_names import STATUS_TOOL_NAME
from remit_contracts.types import Json
from remit_gateway.catalog import Catalog, get_output_schema
from remit_gateway.list_changes import ListChangeNotifier
from remit_gateway.progress import ProgressRelay
from remit_gateway.results import convert_read_result, convert_tool_result, create_text_content

type _Context = ServerRequestContext[Any]

PROGRESS_INTERVAL_S = 2
_MAX_CALL_WAIT_S = 3600
_HANDSHAKE_TIMEOUT_S = 10
_UNAVAILABLE_MESSAGE = (
    "No answer came, so this may or may not have been done. "
    "Making the very same call again is safe."
)


class _GatewayServer(Server[Any]):
    @override
    def get_capabilities(self, *args: Any, **options: Any) -> mcp_types.ServerCapabilities:
        """Do not advertise updates of single resources, which the MCP SDK infers from `listen`."""
        capabilities = super().get_capabilities(*args, **options)
        if capabilities.resources:
            capabilities.resources.subscribe = False
        return capabilities


def create_gateway(get_toolbox: Callable[[], Awaitable[Toolbox]]) -> Server[Any]:
    """Create the gateway. `get_toolbox` returns the toolbox of the current request's caller."""
    handlers = _Handlers(get_toolbox)
    notifier = ListChangeNotifier(handlers.fetch_catalog)
    server = _GatewayServer(
        "remit",
        version=version("remit"),
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_resource_templates,
        on_read_resource=handlers.read_resource,
        on_subscriptions_listen=notifier.serve_subscription,
        # Nothing reads the headers that mirror arguments. Without this, the MCP SDK would list the
        # tools on each call to check them.
        get_tool_input_schema=lambda _: None,
    )
    server.middleware.append(handlers.add_instructions)
    server.add_notification_handler(
        "notifications/initialized", mcp_types.NotificationParams, notifier.notify_session
    )
    return server


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except (Refused, Unavailable) as error:
        raise MCPError(mcp_types.INTERNAL_ERROR, str(error)) from None


class _Handlers:
    """The handler of each MCP request."""

    def __init__(self, get_toolbox: Callable[[], Awaitable[Toolbox]]) -> None:
        self._get_toolbox = get_toolbox
        self._catalogs: WeakKeyDictionary[Toolbox, Catalog] = WeakKeyDictionary()

    async def fetch_catalog(self) -> Catalog:
        """Return what the current caller can use now."""
        toolbox = await self._get_toolbox()
        catalog = Catalog(await toolbox.list_tools())
        self._catalogs[toolbox] = catalog
        return catalog

    async def add_instructions(self, ctx: _Context, call_next: CallNext) -> HandlerResult:
        """Add the caller's instructions to a handshake, which succeeds even if Remit is down."""
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            with suppress(RemitError, OSError):
                catalog = await asyncio.wait_for(self.fetch_catalog(), _HANDSHAKE_TIMEOUT_S)
                if catalog.instructions:
                    return result | {"instructions": catalog.instructions}
        return result

    async def list_tools(self, _context: _Context, _request: object) -> mcp_types.ListToolsResult:
        with _convert_errors():
            return mcp_types.ListToolsResult(tools=(await self.fetch_catalog()).list_tools())

    async def list_prompts(
        self, _context: _Context, _request: object
    ) -> mcp_types.ListPromptsResult:
        with _convert_errors():
            return mcp_types.ListPromptsResult(prompts=(await self.fetch_catalog()).list_prompts())

    async def list_resources(
        self, _context: _Context, _request: object
    ) -> mcp_types.ListResourcesResult:
        with _convert_errors():
            catalog = await self.fetch_catalog()
        return mcp_types.ListResourcesResult(resources=catalog.list_resources())

    async def list_resource_templates(
        self, _context: _Context, _request: object
    ) -> mcp_types.ListResourceTemplatesResult:
        with _convert_errors():
            templates = (await self.fetch_catalog()).list_resource_templates()
        return mcp_types.ListResourceTemplatesResult(resource_templates=templates)

    async def call_tool(
        self, context: _Context, request: mcp_types.CallToolRequestParams
    ) -> mcp_types.CallToolResult:
        try:
            return await self._dispatch_call(context, request.name, request.arguments or {})
        except Refused as refusal:
            result = ToolResult("refused", reason=refusal.reason)
            return convert_tool_result(result, may_hold_mcp_result=False)
        except Unavailable:
            content = create_text_content(_UNAVAILABLE_MESSAGE)
            return mcp_types.CallToolResult(content=[content], is_error=True)

    async def get_prompt(
        self, context: _Context, request: mcp_types.GetPromptRequestParams
    ) -> mcp_types.GetPromptResult:
        with _convert_errors():
            prompt = (await self.fetch_catalog()).prompts.get(request.name)
            if prompt is None:
                raise MCPError(mcp_types.INVALID_PARAMS, "This task has no such prompt.")
            result = await self._call_and_wait(context, prompt, request.arguments or {})
        return convert_read_result(mcp_types.GetPromptResult, result)

    async def read_resource(
        self, context: _Context, request: mcp_types.ReadResourceRequestParams
    ) -> mcp_types.ReadResourceResult:
        uri = str(request.uri)
        with _convert_errors():
            reader = (await self.fetch_catalog()).find_resource_reader(uri)
            if reader is None:
                raise MCPError(mcp_types.INVALID_PARAMS, "No single server has this resource.")
            result = await self._call_and_wait(context, reader, {"uri": uri})
        return convert_read_result(mcp_types.ReadResourceResult, result)

    async def _dispatch_call(
        self, context: _Context, tool_name: str, arguments: dict[str, Json]
    ) -> mcp_types.CallToolResult:
        toolbox = await self._get_toolbox()
        if tool_name == STATUS_TOOL_NAME:
            action_id = str(arguments.get("action"))
            result = await toolbox.get_status(action_id, wait=_parse_wait_s(arguments.get("wait")))
            return convert_tool_result(result, may_hold_mcp_result=True)

        catalog = self._catalogs.get(toolbox)
        if catalog is None or tool_name not in catalog.tools:
            catalog = await self.fetch_catalog()
        descriptor = catalog.tools.get(tool_name) or await toolbox.get_tool(tool_name)
        if descriptor is None:
            # Remit decides and records a call that the mandate does not cover, too.
            result = await toolbox.call(tool_name, arguments)
            return convert_tool_result(result, may_hold_mcp_result=False)
        result = await self._call_and_wait(context, descriptor, arguments)
        return convert_tool_result(
            result, may_hold_mcp_result=descriptor.mcp, output_schema=get_output_schema(descriptor)
        )

    async def _call_and_wait(
        self, context: _Context, descriptor: ToolDescriptor, arguments: Mapping[str, Json]
    ) -> ToolResult:
        """Call a tool. Wait for an MCP server as a direct client would, and report progress."""
        toolbox = await self._get_toolbox()
        if not descriptor.mcp:
            return await toolbox.call(descriptor.name, arguments)
        progress_relay = ProgressRelay(context, toolbox)
        started_at = time.monotonic()
        result = await toolbox.call(descriptor.name, arguments, wait=PROGRESS_INTERVAL_S)
        while result.action and result.state in ("accepted", "executing"):
            elapsed_s = time.monotonic() - started_at
            # A reason shows that an attempt has failed, and the action may wait out an outage.
            is_stalled = result.reason is not None or result.state == "accepted"
            if elapsed_s >= (limits.WAIT_S if is_stalled else _MAX_CALL_WAIT_S):
                break
            await progress_relay.send_progress(result.action)
            status = await toolbox.get_status(result.action, wait=PROGRESS_INTERVAL_S)
            result = replace(status, repeat=result.repeat, edit=status.edit or result.edit)
        return result


def _parse_wait_s(value: Json) -> float:
    """Clamp the status tool's `wait` argument to the allowed range. A non-number counts as 0."""
    if not isinstance(value, int | float):
        return 0
    return min(max(value, 0), limits.WAIT_S)
