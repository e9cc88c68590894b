"""When a waiting approval request is escalated, and when its approvers are reminded."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from remit_contracts.approval_config import ApprovalRule
from remit_contracts.types import parse_duration


class ScheduledNotice(NamedTuple):
    """A notification that is due at the time `at`."""

    at: datetime
    kind: Literal["escalated", "reminder"]


def find_escalation_role(
    rules: Collection[ApprovalRule], needed_role: str, waiting_time: timedelta
) -> str | None:
    """Return the role that may approve in place of `needed_role` after `waiting_time`, if any.

    Every rule that needs the role must have escalated to it, so no rule weakens another.
    """
    targets = set()
    for rule in rules:
        if needed_role in rule.needs:
            escalation = rule.escalate
            if escalation is None or waiting_time < parse_duration(escalation.after):
                return None
            targets.add(escalation.to)
    return targets.pop() if len(targets) == 1 else None


def list_next_notices(
    rules: Collection[ApprovalRule], waiting_since: datetime | None, notified_at: datetime
) -> list[ScheduledNotice]:
    """Return each rule's first reminder and its escalation after `notified_at`, earliest first."""
    notices = []
    for rule in rules:
        if rule.remind_every:
            reminder_time = notified_at + parse_duration(rule.remind_every)
            notices.append(ScheduledNotice(reminder_time, "reminder"))
        if rule.escalate and waiting_since:
            escalation_time = waiting_since + parse_duration(rule.escalate.after)
            if escalation_time > notified_at:
                notices.append(ScheduledNotice(escalation_time, "escalated"))
    return sorted(notices)
