"""Typed events. Each is a CloudEvent, stored as the exact bytes that were sealed."""

from remit_contracts.events import actions, audit, control, governance
from remit_contracts.events.envelope import (
    Event,
    EventPayload,
    SignedEvent,
    encode_event,
    parse_event,
    verify_record,
)

__all__ = [
    "Event",
    "EventPayload",
    "SignedEvent",
    "actions",
    "audit",
    "control",
    "encode_event",
    "governance",
    "parse_event",
    "verify_record",
]
