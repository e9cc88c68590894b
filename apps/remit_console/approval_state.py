"""Finds out what has become of an approval request, as far as the signed-in person may know."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from remit import AsyncPerson, Refused, Unavailable
from remit_contracts.action_views import DecidedAction
from remit_contracts.approval_inbox import ApprovalStatus
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.error_codes import ErrorCode

# The evidence service itself waits 2 seconds for an answer to arrive.
_EVIDENCE_TIMEOUT_S = 4
_RECHECK_ATTEMPTS = 10
_RECHECK_INTERVAL_S = 0.2
# The refusals of a request that is open, but not to this person.
INELIGIBLE_CODES = (ErrorCode.FORBIDDEN, ErrorCode.DUTIES_NOT_SEPARATE, ErrorCode.REVOKED)


@dataclass(frozen=True, kw_only=True)
class ClosedRequest:
    """A request that the person cannot answer now, for the reason in `refusal`.

    `decision` is None if they never answered it, or if `is_evidence_unavailable`.
    """

    action: str
    refusal: Refused
    status: ApprovalStatus
    decision: DecidedAction | None
    is_evidence_unavailable: bool

    @property
    def is_being_checked(self) -> bool:
        """Whether the request is being decided again, and may reopen."""
        return self.refusal.code is ErrorCode.CONFLICT

    @property
    def is_for_others(self) -> bool:
        """Whether the request is open, but only to other people."""
        return self.refusal.code in INELIGIBLE_CODES

    @property
    def can_withdraw(self) -> bool:
        """Whether the person has an approval, and the attempt is not known to have started."""
        decision = self.decision
        has_started = decision is not None and (decision.is_final or decision.state == "unknown")
        return self.status.can_withdraw and not has_started


async def _fetch_request(person: AsyncPerson, action: str) -> ApprovalRequest:
    """Return an open request. Wait briefly for one that is being decided again."""
    for _ in range(_RECHECK_ATTEMPTS - 1):
        try:
            return await person.get_approval(action)
        except Refused as refusal:
            if refusal.code is not ErrorCode.CONFLICT:
                raise
        await asyncio.sleep(_RECHECK_INTERVAL_S)
    return await person.get_approval(action)


async def load_status(person: AsyncPerson, action: str) -> ApprovalStatus:
    """Return the person's part in a request, which is empty if they have none."""
    try:
        return await person.get_approval_status(action)
    except Refused as refusal:
        if refusal.code is not ErrorCode.NOT_FOUND:
            raise
        return ApprovalStatus()


async def load_request(person: AsyncPerson, action: str) -> ApprovalRequest | ClosedRequest:
    """Return the request of `action` if the person may answer it, and else what they may know."""
    try:
        return await _fetch_request(person, action)
    except Refused as error:
        if error.code not in (ErrorCode.NOT_FOUND, ErrorCode.CONFLICT, *INELIGIBLE_CODES):
            raise
        refusal = error
    status = await load_status(person, action)
    decision = None
    is_evidence_unavailable = False
    if status.replacement is None:
        try:
            async with asyncio.timeout(_EVIDENCE_TIMEOUT_S):
                decision = await person.get_decision(action)
        except Unavailable, TimeoutError:
            is_evidence_unavailable = True
        except Refused as error:
            is_evidence_unavailable = error.code not in (ErrorCode.NOT_FOUND, ErrorCode.FORBIDDEN)
    return ClosedRequest(
        action=action,
        refusal=refusal,
        status=status,
        decision=decision,
        is_evidence_unavailable=is_evidence_unavailable,
    )


class ApprovalResult(NamedTuple):
    """Whether the person's approval of one of several requests was recorded, and what followed."""

    action: str
    title: str | None
    is_approved: bool
    text: str
    decision: DecidedAction | None = None
    is_final: bool = False


def build_result(item: ApprovalRequest | ClosedRequest, person_key: str) -> ApprovalResult:
    """Describe a request that the person with `person_key` has tried to approve."""
    if isinstance(item, ApprovalRequest):
        if item.is_answered:
            text = "You approved. It still needs somebody else's approval."
        else:
            text = "It changed. Review it again." if item.changed else "It still waits for you."
        return ApprovalResult(item.action, item.title, item.is_answered, text)
    if decision := item.decision:
        is_approved = any(
            answer.by == person_key and answer.kind == "approved" and not answer.is_outdated
            for answer in decision.answers
        )
        text = "You approved." if is_approved else "It had ended or changed."
        return ApprovalResult(
            item.action, decision.title, is_approved, text, decision, decision.is_final
        )
    if item.status.has_approved:
        return ApprovalResult(
            item.action, None, True, "You approved. The outcome is not known yet."
        )
    if item.status.replacement:
        return ApprovalResult(item.action, None, False, "An edit replaced it.", is_final=True)
    if item.is_being_checked:
        return ApprovalResult(item.action, None, False, "It is being checked again.")
    text = "It waits for somebody else." if item.is_for_others else "It had already ended."
    return ApprovalResult(item.action, None, False, text, is_final=not item.is_evidence_unavailable)
