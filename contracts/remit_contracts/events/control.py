"""Events that change what is allowed, and events that track the progress of a revocation."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts import topics
from remit_contracts.decisions import ControlVersions
from remit_contracts.events.envelope import EventPayload
from remit_contracts.identity import AuthenticatedSubject, Subject
from remit_contracts.intents import FINAL_STATES
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Id, Label, Model, Text

Stage = Literal["recorded", "fenced", "contained"]


class ControlEvent(EventPayload):
    """An event that is numbered from 1 within its topic, and applied in that order."""

    version: int
    by: Subject


class PartsCommitment(Model):
    """The RFC 6962 root over a configuration's parts, which lets a bundle disclose a subset."""

    root: str
    size: int


class TenantApplied(ControlEvent):
    """A tenant's whole configuration, in the value `config`, was applied.

    If two people were required, `proposed_by` is the first.
    """

    TYPE = "remit.tenant.applied"
    TOPIC = topics.DIRECTORY

    proposed_by: Subject | None = None
    parts: PartsCommitment | None = None


class PersonChanged(ControlEvent):
    """The identity provider updated a person's status or groups. This overrides any token."""

    TYPE = "remit.person.changed"
    TOPIC = topics.DIRECTORY

    person: Subject
    active: bool
    groups: list[Label] | None = None


class Scope(Model):
    """What a tombstone covers. A person's id is `issuer#id`."""

    kind: ScopeKind
    id: Text = ""


class TombstoneRecorded(ControlEvent):
    """Authority was withdrawn from a scope. A quarantine still allows reads.

    `unverified` says that the scope's id was not confirmed to exist. `ignore_case` is set for a
    person who is managed through SCIM.
    """

    TYPE = "remit.tombstone.recorded"
    TOPIC = topics.REVOCATIONS

    tombstone: Id
    scope: Scope
    quarantine: bool = False
    unverified: bool = False
    ignore_case: bool = False
    note: Text = ""


class TombstoneLifted(ControlEvent):
    """A tombstone no longer blocks new work. Work that it ended is not resumed."""

    TYPE = "remit.tombstone.lifted"
    TOPIC = topics.REVOCATIONS

    tombstone: Id
    note: Text = ""


class CompensationOrdered(ControlEvent):
    """An order to undo the effects under a tombstone: all, or those begun at or after `since`.

    If `actions` is set, the order covers only those of the effects that it lists.
    """

    TYPE = "remit.compensation.ordered"
    TOPIC = topics.REVOCATIONS

    tombstone: Id
    orderer: AuthenticatedSubject
    since: AwareDatetime | None = None
    actions: list[Id] | None = None


class TombstonesExpired(ControlEvent):
    """Everything that these tombstones cover has expired, so no process needs to keep them."""

    TYPE = "remit.tombstones.expired"
    TOPIC = topics.REVOCATIONS

    tombstones: list[Id]


class FenceMoved(EventPayload):
    """Every attempt claimed from now on is decided under at least these versions."""

    TYPE = "remit.fence.moved"
    TOPIC = topics.FENCE

    fence: ControlVersions
    at: AwareDatetime


UndoOutcome = Literal["compensated", "undo_failed", "undo_pending"]


def classify_undo(state: str) -> UndoOutcome:
    """Return the outcome of a compensating action that is in `state`."""
    if state not in FINAL_STATES:
        return "undo_pending"
    return "compensated" if state == "succeeded" else "undo_failed"


class Compensation(Model):
    """A compensating action and its state."""

    action: Id
    state: str


class PurgeReport(Model):
    """What one service did for a tombstone, as of the revocations version `through`.

    `in_flight` holds the actions that had begun and not ended when the tombstone was recorded, with
    their current states. `completed` holds confirmed effects, and `irreversible` those of them that
    have no undo. `compensated` has each undo with its state.

    Each list is truncated at a documented limit, and `totals` has the full sizes. In `totals`,
    `compensated` counts only the undos that succeeded.

    For a task or a mandate, the authority service gives the time at which it `expires_at`.
    """

    sequence: int = 0
    through: int = 0
    done: bool = False
    purged: dict[str, int] = {}
    in_flight: dict[Id, str] = {}
    completed: list[Id] = []
    compensated: dict[Id, Compensation] = {}
    irreversible: list[Id] = []
    totals: dict[str, int] = {}
    expires_at: AwareDatetime | None = None

    def list_undos(self, outcome: UndoOutcome) -> dict[str, Compensation]:
        """Return the listed undos that have `outcome`, by the id of the action that each undoes."""
        return {
            action: undo
            for action, undo in self.compensated.items()
            if classify_undo(undo.state) == outcome
        }

    def count_undos(self, outcome: UndoOutcome) -> int:
        """Return the number of undos that have `outcome`."""
        if "undo_failed" in self.totals:
            return self.totals[outcome]
        # A report in format 1 has a single total for all undos, so its list is counted instead.
        return len(self.list_undos(outcome))


class PurgeReported(EventPayload):
    """A service's progress with a tombstone."""

    TYPE = "remit.purge.reported"
    TOPIC = topics.CONTAINMENT

    tombstone: Id
    purge: PurgeReport


class UndoOrder(Model):
    """Who ordered which effects to be undone. `action_count` is set if the order lists them."""

    id: Id
    by: Subject
    at: AwareDatetime
    since: AwareDatetime | None = None
    action_count: int | None = None


class Revocation(Model):
    """A tombstone and its progress.

    It is `complete` once it is contained and any compensation has ended. If `unverified`, the
    scope's id was not confirmed to exist, so the tombstone may cover nothing.
    """

    tombstone: Id
    scope: Scope
    quarantine: bool
    note: str
    by: Subject
    stage: Stage
    complete: bool = False
    unverified: bool = False
    recorded_at: AwareDatetime
    fenced_at: AwareDatetime | None = None
    contained_at: AwareDatetime | None = None
    lifted_at: AwareDatetime | None = None
    lifted_by: Subject | None = None
    lift_note: str = ""
    orders: list[UndoOrder] = []
    services: dict[str, PurgeReport] = {}

    def list_pending_services(self) -> list[str]:
        """Return the services that have not reported that their purge is done."""
        return [
            name
            for name in topics.PURGING_SERVICES
            if name not in self.services or not self.services[name].done
        ]


class RevocationAdvanced(EventPayload):
    """A revocation became fenced or contained."""

    TYPE = "remit.revocation.advanced"
    TOPIC = topics.REPORTS

    revocation: Revocation
