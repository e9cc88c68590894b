"""Chooses the connector for a tool or a call."""

from typing import Any

from remit_contracts.tools import Call, Tool
from remit_executor.attempts import AttemptResult
from remit_executor.connectors.http import HTTP_CONNECTOR, CallResponse
from remit_executor.connectors.interface import Connector
from remit_executor.connectors.mcp import MCP_CONNECTOR
from remit_executor.connectors.worker import AGENT_CONNECTOR, WORKER_CONNECTOR
from remit_rules.connectors.messages import OutboundResponse


def _select_call_connector(call: Call | None) -> Connector[CallResponse]:
    return MCP_CONNECTOR if call and call.mcp else HTTP_CONNECTOR


def select_connector(tool: Tool, *, is_compensation: bool) -> Connector[Any]:
    """Return the connector for an attempt of `tool`. A worker never performs a compensation."""
    if is_compensation:
        return _select_call_connector(tool.undo)
    if tool.call is None:
        return AGENT_CONNECTOR if tool.runs_in else WORKER_CONNECTOR
    return _select_call_connector(tool.call)


def parse_attempt_response(tool: Tool, call: Call, response: OutboundResponse) -> AttemptResult:
    """Interpret the response to `call`, which is the tool's own call or its undo."""
    return _select_call_connector(call).parse_response(CallResponse(tool, call, response))
