"""Recognizes the events in which a person answers an approval request."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from remit_contracts.action_views import Answer
from remit_contracts.disclosures import Disclosures
from remit_contracts.events import Event, SignedEvent, parse_event
from remit_contracts.events.actions import ApprovalClosed, ApprovalGiven, RequestRejected

ANSWER_TYPES = frozenset((ApprovalGiven.TYPE, ApprovalClosed.TYPE, RequestRejected.TYPE))


class LoggedAnswer(NamedTuple):
    """An answer to the request of an action. A withdrawal at the executor has no `step`."""

    tenant: str
    action_id: str
    step: int | None
    answer: Answer


def parse_answer(event: Event[Any], values: Disclosures) -> LoggedAnswer | None:
    """Return the answer in `event`, or None if no person gave one in it."""
    payload = event.data
    match payload:
        case ApprovalGiven(vote=vote):
            answer = Answer(kind="approved", at=vote.at, by=vote.approver.key, channel=vote.channel)
        case ApprovalClosed(by=person) if person:
            answer = Answer(
                kind="rejected" if payload.state == "rejected" else "edited",
                at=event.time,
                by=person.key,
                channel=payload.channel,
                note=values.get("note"),
            )
        case RequestRejected(is_withdrawal=True, by=person):
            answer = Answer(kind="withdrew", at=event.time, by=person.key, note=values.get("note"))
        case _:
            return None
    return LoggedAnswer(event.tenant, payload.action, getattr(payload, "step", None), answer)


def select_answers(records: Iterable[SignedEvent[Any]]) -> list[LoggedAnswer]:
    """Return the answers in `records`, whose events may be summaries."""
    return [
        answer
        for record in records
        if record.event.type in ANSWER_TYPES
        and (answer := parse_answer(parse_event(record.raw), record.values))
    ]
