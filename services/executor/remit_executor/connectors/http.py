"""The connector for a call to an HTTP API."""

import html
import re
from http import HTTPStatus
from typing import NamedTuple, override

from remit_contracts.tools import Call, Tool
from remit_executor.attempts import AttemptResult
from remit_executor.connectors.interface import Connector
from remit_executor.connectors.responses import build_attempt_result
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.connectors.outcomes import interpret_response
from remit_rules.connectors.responses import Content, parse_content
from remit_runtime.connectors.circuit_breaker import CallFailure
from remit_runtime.connectors.outage_responses import classify_outage_response, get_retry_after_s
from remit_runtime.connectors.redaction import sanitize_system_message

_MARKUP = re.compile(r"<(script|style)\b[^<>]*>[^<]*|<[^<>]*>", re.IGNORECASE)


class CallResponse(NamedTuple):
    """The response to `call`, which is the tool's own call or its undo."""

    tool: Tool
    call: Call
    http: OutboundResponse


def _find_failure(
    response: OutboundResponse, content: Content, result: AttemptResult
) -> CallFailure | None:
    """Return the failure that a response shows, unless `answers` say that it is a final answer."""
    if result.status not in ("unknown", "not_applied"):
        return None
    # A system under maintenance often answers with a page, or redirects to one.
    is_page = content.is_html or response.status >= HTTPStatus.MULTIPLE_CHOICES
    if is_page and response.status < HTTPStatus.BAD_REQUEST:
        return CallFailure(f"the system answered {response.status} with a page or a redirect")
    return classify_outage_response(response)


class HttpConnector(Connector[CallResponse]):
    """Interprets a response by its status, its body and the call's `answers`."""

    @override
    def parse_response(self, response: CallResponse) -> AttemptResult:
        """Return what the response proves about its attempt."""
        content = parse_content(response.http)
        outcome = interpret_response(response.tool, response.call, response.http, content)
        result = build_attempt_result(response.call, outcome)
        result.retry_after_s = get_retry_after_s(response.http)
        result.response_bytes = len(response.http.body)
        result.failure = _find_failure(response.http, content, result)
        if not outcome.is_accepted:
            error_text = self._extract_error_text(response.http, content)
            result.system_message = sanitize_system_message(error_text)
        return result

    def _extract_error_text(self, response: OutboundResponse, content: Content) -> str:
        text = response.body.decode(errors="replace")
        if content.is_html:
            return " ".join(html.unescape(_MARKUP.sub(" ", text)).split())
        return text


HTTP_CONNECTOR = HttpConnector()
