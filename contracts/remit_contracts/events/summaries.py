"""Parses only the fields of an action's steps that tracking its progress needs.

A summary ignores every other field, so no decision may be made from one.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol, cast

import msgspec
from msgspec import Meta, Struct

from remit_contracts.decisions import Verdict
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import Reason
from remit_contracts.events.actions import (
    ActionEvent,
    CommandIssued,
    EffectReported,
    EffectStarted,
    IntentAccepted,
)
from remit_contracts.events.envelope import Event, SignedEvent, parse_event
from remit_contracts.intents import State
from remit_contracts.types import NAME, PLATFORM, Json, Model

_Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]
_TenantName = Annotated[str, Meta(pattern=rf"^(?:{NAME}|{PLATFORM})\Z")]

# The steps of an ordinary action. An event of any other type is validated whole.
_FREQUENT_TYPES = frozenset(
    payload_class.TYPE
    for payload_class in (IntentAccepted, CommandIssued, EffectStarted, EffectReported)
)


class SubjectSummary(Struct, gc=False):
    """The fields of a `Subject`."""

    issuer: str
    id: str

    @property
    def key(self) -> str:
        """The same string as `Subject.key`."""
        return f"{self.issuer}#{self.id}"


class ActorSummary(Struct, gc=False):
    """Part of an `Actor`."""

    agent: str


class RequestSummary(Struct, gc=False):
    """Part of an `ActionRequest`."""

    task: str
    subject: SubjectSummary
    actor: ActorSummary
    tool: str


class ApprovalSummary(Struct, gc=False):
    """An `Approval`, of which only the presence is read."""


class ShadowSummary(Struct, gc=False):
    """The fields of a `ShadowResult`."""

    verdict: Verdict
    policies: list[str] = []
    errors: list[str] = []


class DecisionSummary(Struct, gc=False):
    """Part of a `Decision`."""

    verdict: Verdict
    approval: ApprovalSummary | None = None
    shadow: ShadowSummary | None = None


class StepSummary(Struct, gc=False):
    """Part of an `ActionEvent` of any type. A field that the type lacks is None."""

    action: _Id
    step: int
    state: State
    digests: dict[str, str] = {}
    reason: Reason | None = None
    related: _Id | None = None
    request: RequestSummary | None = None
    decision: DecisionSummary | None = None
    attempt: int | None = None
    object: str | None = None
    rows: int | None = None
    hidden: list[str] | None = None


class StepEnvelope(Struct, gc=False):
    """The fields of an `Event` whose payload is summarized."""

    specversion: Literal["1.0"]
    id: _Id
    source: str
    type: str
    time: Annotated[datetime, Meta(tz=True)]
    schemaversion: Literal[1]
    tenant: _TenantName
    partitionkey: str
    traceparent: str
    data: StepSummary


class SignedStep(Protocol):
    """A `SignedEvent` that `summarize_event` has parsed, and whose payload is a step."""

    event: StepEnvelope
    raw: bytes
    seal: str
    values: Disclosures


def _validate_model(model: type[Model], document: Json) -> Model:
    return model.model_validate(document)


_DECODER = msgspec.json.Decoder(StepEnvelope, dec_hook=_validate_model)


def summarize_event(raw: bytes) -> Event[Any]:
    """Parse a step as a `StepEnvelope`, and any other event as `parse_event` does.

    Raise `RefusalError` if it is malformed. `parse_event` gives the whole of a summarized step.
    """
    try:
        # msgspec does not check the encoding of the fields that it skips.
        envelope = _DECODER.decode(raw.decode())
        if envelope.type in _FREQUENT_TYPES:
            return cast(Event[Any], envelope)
    except UnicodeDecodeError, msgspec.DecodeError:
        pass
    event = parse_event(raw)
    if isinstance(event.data, ActionEvent):
        return cast(Event[Any], _DECODER.decode(event.model_dump_json()))
    return event


def select_steps(records: Iterable[SignedEvent[Any]]) -> list[SignedStep]:
    """Return those of `records` that `summarize_event` has parsed as steps, in their order."""
    steps = [record for record in records if type(record.event.data) is StepSummary]
    return cast(list[SignedStep], steps)
