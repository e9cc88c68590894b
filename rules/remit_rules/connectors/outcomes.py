"""What the response to a tool's call proves, and the values that the call selects from it."""

from dataclasses import dataclass, replace
from http import HTTPStatus

from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.tools import AttemptStatus, Call, Tool
from remit_contracts.types import Json
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.connectors.rate_limits import is_rate_limit_refusal
from remit_rules.connectors.responses import (
    Classification,
    Content,
    classify_response,
    extract_object_id,
    find_response_rule,
)
from remit_rules.templates import get_by_path

_TOOL_ERROR_DESCRIPTION = "the tool answered with an error"
_TOOL_TIMEOUT_DESCRIPTION = "the tool did not answer within its system's `timeout`"


@dataclass(frozen=True, slots=True)
class CallOutcome:
    """A classified response. An accepted one has a `reason` only if its `result` is unusable."""

    status: AttemptStatus
    reason: Reason | None = None
    object: str | None = None
    result: Json = None
    document: Json = None

    @property
    def is_accepted(self) -> bool:
        """Whether the system has applied the request, or is processing it."""
        return self.status in ("succeeded", "pending")


def build_outcome(call: Call, document: Json, classification: Classification) -> CallOutcome:
    """Return the outcome of a classified response, with the values that `call` selects from it."""
    outcome = CallOutcome(classification.status)
    if not outcome.is_accepted:
        is_failed = outcome.status == "failed"
        code = ErrorCode.SYSTEM_REFUSED if is_failed else ErrorCode.SYSTEM_UNAVAILABLE
        return replace(outcome, reason=Reason.from_code(code, "system", classification.description))
    return CallOutcome(
        classification.status,
        object=extract_object_id(call, document),
        result=get_by_path(document, call.result) if call.result else None,
        document=document,
    )


def _classify_http_response(
    tool: Tool, call: Call, response: OutboundResponse, content: Content
) -> Classification:
    classification = classify_response(call, response.status, content, is_read=tool.is_read)
    if find_response_rule(call, response.status, content.document):
        return classification
    description = classification.description
    if response.status == HTTPStatus.CONFLICT and tool.doubt.mode == "idempotent":
        explanation = "as it does while a request with the same key is in progress"
        return Classification("unknown", f"{description}, {explanation}")
    if is_rate_limit_refusal(response):
        return Classification("not_applied", f"{description} with rate-limit headers")
    return classification


def _classify_call(
    tool: Tool, call: Call, response: OutboundResponse, content: Content
) -> Classification:
    classification = _classify_http_response(tool, call, response, content)
    if not (call.mcp and response.is_tool_error):
        return classification
    status = response.status
    if status == HTTPStatus.GATEWAY_TIMEOUT:
        # The server has just listed its tools, so this call is slow, and a retry would be too.
        return Classification("failed" if tool.is_read else "unknown", _TOOL_TIMEOUT_DESCRIPTION)
    if status == HTTPStatus.OK and find_response_rule(call, status, content.document):
        return Classification(classification.status, _TOOL_ERROR_DESCRIPTION)
    # Like a 500, the error may follow the effect. That is harmless only for a repeatable call.
    is_repeatable = tool.is_read or (tool.idempotent and call is tool.call)
    return Classification("failed" if is_repeatable else "unknown", _TOOL_ERROR_DESCRIPTION)


def _find_result_problem(call: Call, content: Content) -> str | None:
    if call.result and content.is_binary:
        return "the reply is not text in UTF-8 or in its declared charset"
    if call.result not in (None, ".") and content.document is not None and not content.is_json:
        return f"the reply is not JSON, so it has no `{call.result}`; `result: .` gives its text"
    return None


def interpret_response(
    tool: Tool, call: Call, response: OutboundResponse, content: Content
) -> CallOutcome:
    """Return what `response`, whose body is `content`, proves about `call`.

    An MCP tool's whole result is returned if the call selects no part of it.
    """
    outcome = build_outcome(call, content.document, _classify_call(tool, call, response, content))
    if not outcome.is_accepted:
        return outcome
    problem = _find_result_problem(call, content)
    if problem:
        reason = Reason.from_code(ErrorCode.RESULT_UNUSABLE, "result", problem)
        return replace(outcome, reason=reason)
    if call.mcp and not call.result:
        return replace(outcome, result=outcome.document)
    return outcome


def adjust_status(
    status: AttemptStatus, reason: Reason | None, filter_problem: str | None, *, is_read: bool
) -> tuple[AttemptStatus, Reason | None]:
    """Mark an unusable result. A read has no effect, so it is never in doubt and fails if so."""
    if filter_problem and status == "succeeded":
        reason = Reason.from_code(ErrorCode.RESULT_UNUSABLE, "result", filter_problem)
    if is_read and status in ("unknown", "pending"):
        return "not_applied", reason
    if is_read and status == "succeeded" and reason:
        return "failed", reason
    return status, reason
