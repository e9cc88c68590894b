"""Calls a tool, gets a prompt or reads a resource of an MCP server over streamable HTTP.

The official client reconnects and resends by itself, on its own sockets. Here every request goes
through `RestrictedHttpClient`, so the address rules and the deadline hold, and a call is sent at
most once.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

lazy from mcp.shared.inbound import encode_header_value, mcp_param_headers, x_mcp_header_map

from remit_contracts import limits
from remit_contracts.api_schemas import Progress
from remit_contracts.mcp_listings import PROMPT_PREFIX, McpMethod, get_mcp_method
from remit_contracts.systems import compute_mcp_digest
from remit_contracts.types import Json, generate_id
from remit_rules.connectors.messages import McpTool, OutboundRequest, OutboundResponse
from remit_rules.templates import TemplateRenderError, get_by_path
from remit_runtime.batching import Batcher
from remit_runtime.connectors.http_client import (
    NoResponseError,
    RequestNotSentError,
    create_dry_run_response,
)
from remit_runtime.connectors.mcp_streams import (
    EVENT_STREAM_TYPE,
    AnswerDetector,
    find_resume_point,
    parse_progress,
    parse_rpc_response,
)
from remit_runtime.connectors.response_budget import hold_responses
from remit_runtime.errors import DependencyUnavailableError

type _ProgressHandler = Callable[[Progress], None]

_HANDSHAKE_PROTOCOL_VERSION = "2025-11-25"
_STATELESS_PROTOCOL_VERSION = "2026-07-28"
_VERSION_HEADER = "MCP-Protocol-Version"
_SESSION_HEADER = "Mcp-Session-Id"
_CONTENT_HEADERS = {
    "Content-Type": "application/json",
    "Accept": f"application/json, {EVENT_STREAM_TYPE}",
}
_STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_PROTOCOL_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
# JSON-RPC's errors for an invalid request. They prove nothing about a write: the official SDKs also
# send them for a result that fails validation, and forward them from the tool's own requests.
_INVALID_REQUEST_CODES = (-32700, -32600, -32601, -32602)
_TRANSPORT_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
_RESULT_FIELDS: dict[McpMethod, tuple[str, ...]] = {
    "tools/call": ("content", "structuredContent", "isError"),
    "prompts/get": ("description", "messages"),
    "resources/read": ("contents",),
}
_MAX_LIST_PAGES = 100
# A system's timeout can be many minutes, but a server that is up lists its tools quickly.
_MAX_LIST_TIMEOUT_S = 30
# The event loop's timers can fire slightly before the monotonic clock reaches their deadline.
_TIMER_TOLERANCE_S = 0.01


class ToolChangedError(TemplateRenderError):
    """The server's tool is gone, or is not the one that was pinned."""


class _Entry(NamedTuple):
    """What a call needs of a listed tool. `header_schema` is set only if it has `x-mcp-header`."""

    digest: str
    header_schema: Json = None


def _build_entry(item: Json) -> _Entry:
    """Digest a tool or a prompt. A prompt has a description, but no input schema."""
    input_schema = get_by_path(item, "inputSchema")
    digest = compute_mcp_digest(get_by_path(item, "description"), input_schema)
    return _Entry(digest, input_schema if "x-mcp-header" in json.dumps(input_schema) else None)


def _convert_call_response(
    method: McpMethod, response: OutboundResponse, message: Json
) -> OutboundResponse:
    """Return a result as a 200, and a JSON-RPC error as a 502 whose body is its message."""
    result = get_by_path(message, "result")
    if isinstance(result, dict) and result.get("resultType", "complete") == "complete":
        fields = {name: result[name] for name in _RESULT_FIELDS[method] if name in result}
        # A lone surrogate has no UTF-8 form, and is written as its JSON escape.
        body = json.dumps(fields, ensure_ascii=False).encode(errors="backslashreplace")
        return OutboundResponse(200, {}, body, is_tool_error=bool(fields.get("isError")))
    is_http_error = message is None and response.status >= HTTPStatus.BAD_REQUEST
    if response.status in _TRANSPORT_REFUSALS or is_http_error:
        return response
    error_text = str(get_by_path(message, "error.message") or "").encode(errors="replace")
    error_code = get_by_path(message, "error.code")
    # A prompt or a resource has no `isError`, so any failure of one is a JSON-RPC error.
    is_tool_error = (
        error_code in _INVALID_REQUEST_CODES if method == "tools/call" else error_code is not None
    )
    return OutboundResponse(502, {}, error_text, is_tool_error=is_tool_error)


def _build_params(method: McpMethod, tool: McpTool) -> dict[str, Json]:
    if method == "resources/read":
        return {"uri": get_by_path(tool.arguments, "uri")}
    return {"name": tool.name.removeprefix(PROMPT_PREFIX), "arguments": tool.arguments}


class McpClient:
    """A session with one MCP server. `send_request` sends one HTTP request by a deadline."""

    def __init__(
        self,
        url: str,
        send_request: Callable[[OutboundRequest, float], Awaitable[OutboundResponse]],
    ) -> None:
        self._url = url
        self._send_request = send_request
        self._session_headers: dict[str, str] = {}
        self._list_batchers = {
            method: Batcher(partial(self._list_for_batch, method.partition("/")[0]))
            for method in _RESULT_FIELDS
        }
        # The listings of tools, prompts and resources share one session.
        self._session_lock = asyncio.Lock()

    async def call_tool(
        self,
        tool: McpTool,
        headers: Mapping[str, str],
        deadline: float,
        *,
        is_dry_run: bool = False,
        on_progress: _ProgressHandler | None = None,
    ) -> OutboundResponse:
        """Call `tool`, provided that the server still describes it as it was pinned.

        A call that is unanswered at `deadline` is returned as a 504 with `is_tool_error`.
        """
        method = get_mcp_method(tool.name)
        header_schema = await self._verify_pin(method, tool, deadline)
        if is_dry_run:
            return create_dry_run_response()
        if self._is_stateless and header_schema and isinstance(tool.arguments, dict):
            param_headers = mcp_param_headers(x_mcp_header_map(header_schema), tool.arguments)
            headers = {**headers, **param_headers}
        has_session = _SESSION_HEADER in self._session_headers
        try:
            response, message = await self._call_method(
                method, _build_params(method, tool), headers, deadline, on_progress
            )
        except NoResponseError:
            if time.monotonic() < deadline - _TIMER_TOLERANCE_S:
                raise
            return OutboundResponse(HTTPStatus.GATEWAY_TIMEOUT, {}, b"", is_tool_error=True)
        if has_session and response.status == HTTPStatus.NOT_FOUND and message is None:
            # The transport refuses an ended session before any tool sees the request.
            raise RequestNotSentError("the MCP server has ended the session")
        return _convert_call_response(method, response, message)

    @property
    def _is_stateless(self) -> bool:
        return self._session_headers.get(_VERSION_HEADER) == _STATELESS_PROTOCOL_VERSION

    async def _verify_pin(self, method: McpMethod, tool: McpTool, deadline: float) -> Json:
        """Return the entry's `header_schema`, or raise `ToolChangedError`.

        A resource has nothing to pin. Its list only shows that the session works.
        """
        timeout_s = min(deadline - time.monotonic(), _MAX_LIST_TIMEOUT_S)
        try:
            listing = self._list_batchers[method].submit(time.monotonic() + timeout_s)
            entries = await asyncio.wait_for(listing, timeout_s)
        except RequestNotSentError:
            raise
        except (DependencyUnavailableError, TimeoutError) as error:
            detail = str(error) or "the MCP server did not list its tools in time"
            raise RequestNotSentError(detail) from None
        if method == "resources/read":
            return None
        entry = entries.get(tool.name.removeprefix(PROMPT_PREFIX))
        if entry is None or entry.digest != tool.digest:
            change = f"now has the digest {entry.digest}" if entry else "is gone"
            raise ToolChangedError(
                f"the server's tool {tool.name} {change}; "
                "an admin must review it and apply the change"
            )
        return entry.header_schema

    def _build_post(self, message: Json, headers: Mapping[str, str]) -> OutboundRequest:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        all_headers = {**headers, **self._session_headers, **_CONTENT_HEADERS}
        return OutboundRequest("POST", self._url, all_headers, body)

    async def _call_method(
        self,
        method: str,
        params: Json,
        headers: Mapping[str, str],
        deadline: float,
        on_progress: _ProgressHandler | None = None,
    ) -> tuple[OutboundResponse, Json]:
        """Return the HTTP response, and the JSON-RPC response in it or None."""
        headers = dict(headers)
        request_id = generate_id()
        meta: dict[str, Json] = {"progressToken": request_id} if on_progress else {}
        if self._is_stateless:
            meta |= _STATELESS_META
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = encode_header_value(str(name))
        if meta:
            params = params | {"_meta": meta}
        session_headers = self._session_headers
        request = self._build_post({"id": request_id, "method": method, "params": params}, headers)
        response, message = await self._read_answer(request, request_id, deadline, on_progress)
        if message is None and response.status == HTTPStatus.OK:
            message = await self._resume_stream(
                response, request_id, session_headers, deadline, on_progress
            )
        return response, message

    async def _read_answer(
        self,
        request: OutboundRequest,
        request_id: str,
        deadline: float,
        on_progress: _ProgressHandler | None,
    ) -> tuple[OutboundResponse, Json]:
        def relay_progress(params: Json) -> None:
            # `send_request` has added the credentials to `secrets_to_redact` by now.
            if on_progress and (progress := parse_progress(params, request.secrets_to_redact)):
                on_progress(progress)

        request.max_response_bytes = limits.MCP_REPLY_BYTES
        request.is_response_complete = AnswerDetector(request_id, relay_progress).has_answer
        response = await self._send_request(request, deadline)
        return response, parse_rpc_response(response, request_id)

    async def _resume_stream(
        self,
        response: OutboundResponse,
        request_id: str,
        session_headers: Mapping[str, str],
        deadline: float,
        on_progress: _ProgressHandler | None,
    ) -> Json:
        """Continue a stream that closed before its answer. Return the answer, or else None.

        The request has been accepted, so no failure here may suggest that it was not sent.
        """
        headers = {**session_headers, "Accept": EVENT_STREAM_TYPE}
        if _SESSION_HEADER in response.headers:
            headers[_SESSION_HEADER] = response.headers[_SESSION_HEADER]
        point = find_resume_point(response)
        while point:
            await asyncio.sleep(min(point.delay_s, deadline - time.monotonic()))
            request = OutboundRequest(
                "GET", self._url, headers | {"Last-Event-ID": point.last_event_id}
            )
            with hold_responses() as reservation:
                held_bytes = reservation.size_bytes
                try:
                    response, message = await self._read_answer(
                        request, request_id, deadline, on_progress
                    )
                except RequestNotSentError as error:
                    raise NoResponseError(str(error)) from None
                if message is not None or response.status != HTTPStatus.OK:
                    return message
                reservation.shrink_to(held_bytes)
            point = find_resume_point(response) or point
        return None

    async def _initialize_session(self, deadline: float) -> None:
        """Perform the handshake. A server that does not answer it speaks the stateless protocol."""
        self._session_headers = {}
        params = {
            "protocolVersion": _HANDSHAKE_PROTOCOL_VERSION,
            "capabilities": {},
            "clientInfo": {"name": "remit", "version": "1"},
        }
        response, message = await self._call_method("initialize", params, {}, deadline)
        version = get_by_path(message, "result.protocolVersion")
        if not isinstance(version, str):
            self._session_headers = {_VERSION_HEADER: _STATELESS_PROTOCOL_VERSION}
            return
        self._session_headers = {_VERSION_HEADER: version}
        if _SESSION_HEADER in response.headers:
            self._session_headers[_SESSION_HEADER] = response.headers[_SESSION_HEADER]
        notification = self._build_post({"method": "notifications/initialized"}, {})
        await self._send_request(notification, deadline)

    async def _list_entries(self, collection: str, deadline: float) -> dict[str, _Entry]:
        """Return the server's `tools`, `prompts` or `resources` by name."""
        entries = {}
        params: Json = {}
        for _ in range(_MAX_LIST_PAGES):
            response, message = await self._call_method(f"{collection}/list", params, {}, deadline)
            page = get_by_path(message, f"result.{collection}")
            if not isinstance(page, list):
                detail = f"the MCP server answered {response.status} without its {collection}"
                raise RequestNotSentError(detail, response)
            if collection == "resources":
                break
            for item in page:
                entries[str(get_by_path(item, "name"))] = _build_entry(item)
            cursor = get_by_path(message, "result.nextCursor")
            if not cursor:
                break
            params = {"cursor": cursor}
        return entries

    async def _list_for_batch(
        self, collection: str, deadlines: list[float]
    ) -> list[dict[str, _Entry]]:
        """List `collection` once for all waiting calls, each of which began before this listing."""
        deadline = max(deadlines)
        async with self._session_lock:
            if self._session_headers:
                # If this fails, the session may have ended.
                with suppress(RequestNotSentError):
                    return [await self._list_entries(collection, deadline)] * len(deadlines)
            await self._initialize_session(deadline)
            return [await self._list_entries(collection, deadline)] * len(deadlines)
