"""Answers a simulation's requests from the `replies` of a test."""

from urllib.parse import parse_qsl

from multidict import CIMultiDict

from remit_cli.rule_tests.json_data import convert_to_received_data, encode_data, is_equal_data
from remit_cli.rule_tests.request_patterns import (
    MCP_METHOD,
    WORKER_METHOD,
    RequestPattern,
    parse_reply_key,
)
from remit_contracts import limits
from remit_contracts.canonical_json import parse_json
from remit_contracts.rule_tests import Replies, Reply
from remit_contracts.tenant_config import TenantConfig
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_rules.connectors.outcomes import CallOutcome
from remit_rules.connectors.requests import FORM_CONTENT_TYPE
from remit_rules.templates import get_by_path


class InvalidStepError(Exception):
    """A step cannot be run as it is written, so its test neither passes nor fails."""


def get_request_data(request: OutboundRequest) -> Json:
    """Return the arguments, the JSON body or the form fields of `request`."""
    if request.mcp:
        return request.mcp.arguments
    if request.body is None:
        return None
    if request.headers.get("Content-Type") == FORM_CONTENT_TYPE:
        return dict(parse_qsl(request.body.decode(), keep_blank_values=True))
    return parse_json(request.body)


def _build_mcp_result(reply: Reply) -> Json:
    """Return the result of a tool whose structured content is `body`, or whose text is `text`."""
    result: Json = {"content": [], "isError": reply.error}
    if reply.body is not None:
        result["content"] = [{"type": "text", "text": encode_data(reply.body).decode()}]
        result["structuredContent"] = reply.body
    elif reply.text is not None:
        result["content"] = [{"type": "text", "text": reply.text}]
    return result


def _build_response(reply: Reply, *, is_mcp: bool) -> OutboundResponse:
    headers = CIMultiDict(reply.headers)
    if is_mcp:
        body = encode_data(_build_mcp_result(reply))
    elif reply.text is not None:
        body = reply.text.encode(errors="replace")
        headers.setdefault("Content-Type", "text/plain")
    else:
        body = b"" if reply.body is None else encode_data(reply.body)
    if len(body) > limits.REPLY_BYTES:
        raise InvalidStepError(f"a reply may take at most {limits.REPLY_BYTES} bytes")
    return OutboundResponse(reply.status, headers, body, is_tool_error=reply.error)


class StubbedSystems:
    """A tenant's business systems, as the replies that have been added so far."""

    def __init__(self, config: TenantConfig) -> None:
        self._config = config
        self._layers: list[Replies] = []

    def add_replies(self, replies: Replies) -> None:
        """Add `replies`, which take precedence over all earlier ones."""
        if replies:
            self._layers.append(replies)

    def send_request(self, system: str, request: OutboundRequest) -> OutboundResponse:
        """Return the reply to `request`, or raise `InvalidStepError` if there is none."""
        if request.mcp:
            method = MCP_METHOD
            target = request.mcp.name
        else:
            method = request.method
            base_url, _, _query = str(self._config.systems[system].url).partition("?")
            target = request.url.removeprefix(base_url.rstrip("/"))
        reply = self._use_reply(system, method, target, get_request_data(request))
        return _build_response(reply, is_mcp=bool(request.mcp))

    def run_worker(self, system: str, action: Action) -> CallOutcome:
        """Return the report on `action`, or raise `InvalidStepError` if there is none."""
        reply = self._use_reply(system, WORKER_METHOD, action.request.tool, action.params)
        if reply.error:
            return CallOutcome("failed")
        result = convert_to_received_data(reply.body)
        return CallOutcome("succeeded", object=reply.object, result=result)

    def _use_reply(self, system: str, method: str, target: str, data: Json) -> Reply:
        request = RequestPattern.from_target(system, method, target)
        for replies in reversed(self._layers):
            keys = [key for key in replies if parse_reply_key(key).matches(request)]
            keys.sort(key=lambda key: parse_reply_key(key).specificity, reverse=True)
            for reply in (reply for key in keys for reply in replies[key]):
                if all(
                    is_equal_data(value, get_by_path(data, path), allows_numeric_strings=True)
                    for path, value in reply.when.items()
                ):
                    self.add_replies(reply.then)
                    return reply
        content = "" if data is None else f" with {encode_data(data).decode()}"
        raise InvalidStepError(
            f"no reply matches the request to {system}{content}; "
            f"add `{method} {target}` to `replies`"
        )
