"""The changes of an approval request, and the interface of the channels that announce them."""

from abc import abstractmethod
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from remit_contracts.error_codes import ErrorCode
from remit_contracts.identity import Subject
from remit_contracts.intents import State
from remit_contracts.tenant_config import TenantConfig
from remit_rules.evaluation_context import EvaluationContext
from remit_runtime.jobs.deliveries import Delivery, DeliveryChannel

# `cancelled` means that Remit refused the action while it waited, for example under a kill switch.
# `waived` means that the action runs without approval, because no rule applies any longer.
ApprovalResult = Literal["approved", "rejected", "replaced", "expired", "cancelled", "waived"]


@dataclass(frozen=True, kw_only=True)
class _Update:
    tenant: str
    action_id: str


@dataclass(frozen=True, kw_only=True)
class RequestOpen(_Update):
    """A request waits for votes. It is `requested` again whenever its digest changes."""

    kind: Literal["requested", "reminder", "escalated"]
    evaluation: EvaluationContext
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class VoteAdded(_Update):
    """Somebody approved a request."""


@dataclass(frozen=True, kw_only=True)
class RequestDecided(_Update):
    """A request no longer waits for votes. `by` are its approvers, its rejecter or its editor."""

    result: ApprovalResult
    by: list[Subject] = field(default_factory=list)
    code: ErrorCode | None = None
    replacement_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class ActionFinished(_Update):
    """An approved action has reached its final state."""

    state: State
    code: ErrorCode | None


type ApprovalUpdate = RequestOpen | VoteAdded | RequestDecided | ActionFinished


class ApprovalNotificationChannel(DeliveryChannel):
    """A channel that turns updates into deliveries, and later sends those."""

    @abstractmethod
    def build_deliveries(self, config: TenantConfig, update: ApprovalUpdate) -> list[Delivery]:
        """Return the deliveries that announce `update`. This runs in a transaction: do no I/O."""
