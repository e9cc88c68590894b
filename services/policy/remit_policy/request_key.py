"""Identifies a request, which several actions of one task can share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from remit_contracts.types import parse_duration
from remit_rules.action import Action
from remit_rules.control_state import ControlState


@dataclass(frozen=True, slots=True)
class RequestKey:
    """A request and one of its actions. `expires_at` is no earlier than the end of its task."""

    action_id: str
    tenant: str
    task: str
    fingerprint: str
    expires_at: datetime

    @classmethod
    def from_action(cls, action: Action, state: ControlState, current_time: datetime) -> Self:
        """Return the key of the request that `action` makes."""
        # The action's mandate may be a child that expires long before the root mandate does.
        template = state.tenants[action.tenant].config.tasks.get(action.mandate.template or "")
        latest_task_end = current_time
        if template:
            latest_task_end += parse_duration(template.expires_in)
        return cls(
            action_id=action.id,
            tenant=action.tenant,
            task=action.request.task,
            fingerprint=action.compute_fingerprint(),
            expires_at=max(action.mandate.expires_at, latest_task_end),
        )
