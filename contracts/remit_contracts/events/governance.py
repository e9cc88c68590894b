"""The evidence service's own events: reads, notes, legal holds, erasures and anomalies."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts import topics
from remit_contracts.events.envelope import EventPayload
from remit_contracts.identity import Subject
from remit_contracts.scope_kinds import EvidenceScopeKind
from remit_contracts.types import Id, Model, Text


class EvidenceScope(Model):
    """A subset of a tenant's actions. A subject's id is `issuer#id`."""

    kind: EvidenceScopeKind
    id: Text = ""


class EvidenceRead(EventPayload):
    """A caller read evidence. `what` is the request that they made."""

    TYPE = "remit.evidence.read"
    TOPIC = topics.GOVERNANCE

    by: Subject
    what: str
    action: Id | None = None


class NoteAdded(EventPayload):
    """A challenge or a correction, in the value `note`, was linked to an action.

    No earlier event is modified.
    """

    TYPE = "remit.note.added"
    TOPIC = topics.GOVERNANCE

    action: Id
    kind: Literal["challenge", "correction"]
    by: Subject


class HoldChanged(EventPayload):
    """A legal hold was placed or released. The value `note` says why."""

    TYPE = "remit.hold.changed"
    TOPIC = topics.GOVERNANCE

    hold: Id
    portion: EvidenceScope
    held: bool
    by: Subject


class ValuesErased(EventPayload):
    """The business values of these actions and mandates were erased.

    If `by` is absent, the retention policy erased them.
    """

    TYPE = "remit.values.erased"
    TOPIC = topics.ERASURES

    actions: list[Id]
    mandates: list[Id]
    by: Subject | None = None


class ClockMarked(EventPayload):
    """Every entry before this one in its log was logged before `at`, and none after it was."""

    TYPE = "remit.clock.marked"
    TOPIC = topics.GOVERNANCE

    at: AwareDatetime


class AnomalyFound(EventPayload):
    """A SOC rule fired. `quarantine` requests that the agent be restricted to reads."""

    TYPE = "remit.anomaly.found"
    TOPIC = topics.FINDINGS

    rule: str
    count: int
    agent: str | None = None
    action: Id | None = None
    quarantine: bool = False


class AnomalyAcknowledged(EventPayload):
    """The first `count` occurrences of an anomaly were acknowledged.

    `anomaly` is the id of its `AnomalyFound` event.
    """

    TYPE = "remit.anomaly.acknowledged"
    TOPIC = topics.GOVERNANCE

    anomaly: Id
    count: int
    by: Subject
    at: AwareDatetime
