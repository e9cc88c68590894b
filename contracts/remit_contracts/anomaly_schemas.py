"""Request and response bodies of the anomalies API."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from remit_contracts.identity import Subject
from remit_contracts.types import Id, Model

Severity = Literal["medium", "high", "critical"]


class Acknowledgment(Model):
    """Who acknowledged an anomaly, when, and how many of its occurrences."""

    by: Subject
    at: AwareDatetime
    count: int


class Anomaly(Model):
    """One burst that a SOC rule detected. `id` is the `finding_info.uid` of its OCSF finding.

    `count` keeps growing while the burst lasts. The anomaly is open while the occurrences that
    nobody has acknowledged reach the rule's threshold, so one that continues opens again. `action`
    is the action that made the rule fire, and `quarantine` says that the rule requested one.
    """

    id: Id
    rule: str
    title: str
    severity: Severity
    agent: str | None = None
    action: Id | None = None
    quarantine: bool = False
    count: int
    found_at: AwareDatetime
    last_seen_at: AwareDatetime
    is_open: bool
    acknowledgment: Acknowledgment | None = None


class AnomalyPage(Model):
    """One page of anomalies, newest first. `open_count` counts the open ones on all pages."""

    anomalies: list[Anomaly]
    open_count: int
    next: Id | None = None


class AcknowledgeRequest(Model):
    """Acknowledges the first `count` occurrences of an anomaly, or by default all so far."""

    count: Annotated[int, Field(ge=1, lt=2**53)] | None = None
