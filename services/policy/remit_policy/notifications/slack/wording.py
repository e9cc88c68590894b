"""The sentences in which Slack tells people what became of a request, or of their click."""

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.outcome_wording import format_reason, get_code_label
from remit_contracts.wording import get_state_label
from remit_policy.notifications.slack.requests import SLACK_CHECK
from remit_policy.notifications.updates import ActionFinished, RequestDecided

NOTICE_BY_KIND = {
    "requested": "This request has changed, and waits for your approval again.",
    "reminder": "Reminder: this request waits for your approval.",
    "escalated": "Escalated: this request has waited too long for approval.",
}
_SENTENCE_BY_RESULT = {
    "approved": "Approved{by}.",
    "rejected": "Rejected{by}.",
    "replaced": "Edited{by}. A new request replaces it.",
    "expired": "Expired, because it was not approved in time.",
    "cancelled": "Cancelled by Remit{cause}.",
    "waived": "It no longer needs approval.",
}
# A refusal's own detail is not sent, since it is written for developers and can name limits.
_SENTENCE_BY_CODE = {
    ErrorCode.NOT_FOUND: "This request no longer waits for approval.",
    ErrorCode.CONFLICT: "This request has changed since it was shown. Read it again.",
    ErrorCode.FORBIDDEN: "Your current roles do not let you answer this request.",
    ErrorCode.DUTIES_NOT_SEPARATE: "You cannot answer a request that you made, prepared or edited.",
    ErrorCode.REVOKED: "A kill switch stops you from answering requests.",
}


def _describe_cause(code: ErrorCode | None) -> str:
    if code is None:
        return ""
    return " (a kill switch)" if code is ErrorCode.REVOKED else f" ({get_code_label(code).lower()})"


def describe_decision(update: RequestDecided) -> str:
    """Return text such as "Approved by ann, bob."."""
    names = ", ".join(person.id for person in update.by)
    return _SENTENCE_BY_RESULT[update.result].format(
        by=f" by {names}" if names else "", cause=_describe_cause(update.code)
    )


def describe_outcome(update: ActionFinished) -> str:
    """Return text such as "Outcome: Succeeded."."""
    return f"Outcome: {get_state_label(update.state)}{_describe_cause(update.code)}."


def describe_refusal(refusal: RefusalError) -> str:
    """Return why a click did nothing."""
    if refusal.reason.check == SLACK_CHECK:
        sentence = format_reason(refusal.reason.detail)
    else:
        sentence = _SENTENCE_BY_CODE.get(refusal.code, refusal.code.meaning)
    return f"{sentence} Your click changed nothing."
