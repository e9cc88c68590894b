"""Gives each type of event its lookup id, under which bundles and erasures find its entry."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from remit_contracts.events import EventPayload, SignedEvent, actions, audit, control, governance

LookupIdGetter = Callable[[SignedEvent[Any]], str | None]


def build_duplicate_lookup_id(action_id: str) -> str:
    """Return the lookup id of an action's duplicate intents, of which a bundle shows only some."""
    return f"repeat/{action_id}"


def build_event_lookup_id(event_id: str) -> str:
    """Return the lookup id of one event that decisions or erased rows can cite."""
    return f"event/{event_id}"


def _get_no_lookup_id(record: SignedEvent[Any]) -> None:
    return None


# tests/unit/test_event_lookup.py fails if this lacks a type of event that the service reads.
_GETTERS_BY_PAYLOAD_CLASS: dict[type[EventPayload], LookupIdGetter] = {
    actions.ActionEvent: attrgetter("data.action"),
    actions.ApprovedActionEnded: _get_no_lookup_id,
    actions.RequestRejected: attrgetter("data.action"),
    actions.WithdrawalAnswered: attrgetter("data.action"),
    audit.AccessEvaluated: attrgetter("event.id"),
    audit.ConversationStarted: _get_no_lookup_id,
    audit.InputRefused: _get_no_lookup_id,
    audit.IntentRepeated: lambda record: build_duplicate_lookup_id(record.data.action),
    audit.MandateIssued: attrgetter("data.mandate"),
    audit.SlackLinkChanged: _get_no_lookup_id,
    control.CompensationOrdered: attrgetter("data.tombstone"),
    control.FenceMoved: _get_no_lookup_id,
    control.PersonChanged: _get_no_lookup_id,
    control.PurgeReported: _get_no_lookup_id,
    control.RevocationAdvanced: attrgetter("data.revocation.tombstone"),
    control.TenantApplied: _get_no_lookup_id,
    control.TombstoneLifted: attrgetter("data.tombstone"),
    control.TombstoneRecorded: attrgetter("data.tombstone"),
    control.TombstonesExpired: _get_no_lookup_id,
    governance.AnomalyAcknowledged: _get_no_lookup_id,
    governance.AnomalyFound: _get_no_lookup_id,
    governance.ClockMarked: _get_no_lookup_id,
    governance.EvidenceRead: _get_no_lookup_id,
    governance.HoldChanged: attrgetter("data.hold"),
    governance.NoteAdded: attrgetter("data.action"),
    governance.ValuesErased: _get_no_lookup_id,
}


@cache
def find_lookup_id_getter(payload_class: type[EventPayload]) -> LookupIdGetter | None:
    """Return the getter of `payload_class` or of its nearest base, or None if none is listed."""
    for base_class in payload_class.__mro__:
        if base_class in _GETTERS_BY_PAYLOAD_CLASS:
            return _GETTERS_BY_PAYLOAD_CLASS[base_class]
    return None


def list_lookup_ids(record: SignedEvent[Any]) -> list[str]:
    """Return the lookup ids of `record`.

    An unlisted type is not an error here, because its event must still reach the log.
    """
    payload_class: type = type(record.data)
    getter = find_lookup_id_getter(payload_class)
    lookup_id = getter(record) if getter else None
    lookup_ids = [lookup_id] if lookup_id else []
    if isinstance(record.data, control.ControlEvent | governance.ValuesErased):
        lookup_ids.append(build_event_lookup_id(record.event.id))
    return lookup_ids
