"""Response bodies of the operators' reports: effects, kill switches in force and paused systems."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts.api_schemas import UnsettledAction
from remit_contracts.error_codes import Reason
from remit_contracts.events.control import Scope, UndoOutcome
from remit_contracts.identity import Subject
from remit_contracts.types import Id, Model

# Whoever has one of these sees the kill switches and their reports.
KILL_SWITCH_POWERS = ("revoke", "lift", "audit", "compensate")
# Whoever has one of these sees the paused systems and the health of the services.
OPERATOR_POWERS = (*KILL_SWITCH_POWERS, "settle", "admin", "watch")
# The lists of a `PurgeReport`, and `undoable`: the effects that an order to compensate would undo.
EffectGroup = Literal["in_flight", "completed", "undoable", "irreversible", UndoOutcome]


class Undo(Model):
    """The latest compensating action of an effect. `reason` says why it did not succeed."""

    action: Id
    state: str
    ordered_by: Subject | None = None
    reason: Reason | None = None


class Effect(Model):
    """An action that had started under a tombstone's scope.

    `subject`, `title`, `amounts` and `object` need the power `audit`. The executor has the last
    three, and `agent`, only while the action runs or can be undone. It has `tool` for seven days.
    """

    action: Id
    task: Id
    started_at: AwareDatetime
    state: str
    is_reversible: bool
    tool: str | None = None
    agent: str | None = None
    subject: Subject | None = None
    title: str | None = None
    amounts: dict[str, str] = {}
    object: str | None = None
    undo: Undo | None = None


class EffectPage(Model):
    """One page of a group of effects, the latest first. `totals` has the size of every group."""

    effects: list[Effect]
    totals: dict[EffectGroup, int]
    next: str | None = None


class KillSwitch(Model):
    """A tombstone that is not lifted. One on `everything` has no `by` or `note`."""

    tombstone: Id
    scope: Scope
    quarantine: bool
    recorded_at: AwareDatetime
    is_fenced: bool
    by: Subject | None = None
    note: str = ""


class KillSwitchList(Model):
    """The latest of `total` kill switches that are in force."""

    kill_switches: list[KillSwitch]
    total: int


class PausedSystem(Model):
    """An open circuit breaker, which holds back one kind of call to a business system."""

    system: str
    kind: Literal["read", "write"]
    since: AwareDatetime
    cause: str


class PausedSystemList(Model):
    """The open circuit breakers that one service has for a tenant."""

    systems: list[PausedSystem]


class DoubtStatus(Model):
    """The state of an action that has started. `unsettled` is set while it is in doubt."""

    state: str
    unsettled: UnsettledAction | None = None


class UnsettledCount(Model):
    """The number of a tenant's actions that are in doubt."""

    count: int
