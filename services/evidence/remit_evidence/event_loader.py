"""Loads the events that actions depend on: their steps, mandates and control events."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from remit_contracts.disclosures import Disclosures
from remit_contracts.events import EventPayload, SignedEvent, parse_event
from remit_contracts.events.actions import IntentAccepted, IntentRefused, OwnershipTransferEvent
from remit_contracts.events.audit import MandateIssued
from remit_contracts.events.envelope import build_type_marker
from remit_evidence.block_format import StoredEntry
from remit_evidence.event_lookup import build_event_lookup_id
from remit_evidence.repository.blocks import find_positions, iterate_entries
from remit_runtime.db.connection import Connection
from remit_runtime.messaging.subscription import select_events

_MAX_ENTRY_COUNT = 20_000
# An estimate of an entry's seal and inclusion proof.
_ENTRY_OVERHEAD_BYTES = 3 * 1024


@dataclass(frozen=True)
class LogEntry:
    """A parsed entry of a log."""

    position: int
    record: SignedEvent[Any]


class EventLoader:
    """Collects entries in `entries`, by event id.

    `has_missing_events` is true if an event refers to one that has not reached the log yet.
    Events of `excluded_classes` are not loaded, and of `value_only_classes` only the values are.
    `size_bytes` estimates the entries' serialized size.
    """

    def __init__(
        self,
        connection: Connection,
        tenant: str,
        excluded_classes: Iterable[type[EventPayload]] = (),
        value_only_classes: Iterable[type[EventPayload]] = (),
    ) -> None:
        self._connection = connection
        self._tenant = tenant
        self._excluded_markers = list(map(build_type_marker, excluded_classes))
        self._value_only_markers = list(map(build_type_marker, value_only_classes))
        self._disclosures_by_digest: dict[str, bytes] = {}
        self.entries: dict[str, LogEntry] = {}
        self.has_missing_events = False
        self.size_bytes = 0

    async def load_events(
        self, lookup_ids: set[str], *, is_required: bool = False, limit: int = _MAX_ENTRY_COUNT
    ) -> list[SignedEvent[Any]]:
        """Load the entries of `lookup_ids`, and return the events that were not loaded before."""
        if not lookup_ids:
            return []
        connection = self._connection
        found = await find_positions(connection, self._tenant, lookup_ids, limit)
        if is_required and found.lookup_ids != lookup_ids:
            self.has_missing_events = True
        new_records = []
        for tenant, positions in found.positions_by_tenant.items():
            async for entry in iterate_entries(connection, tenant, positions, with_values=True):
                record = self._add_entry(entry)
                if record:
                    new_records.append(record)
        return new_records

    def _add_entry(self, entry: StoredEntry) -> SignedEvent[Any] | None:
        """Parse and keep `entry`. Return None if its event is skipped or was loaded before."""
        if any(marker in entry.event for marker in self._excluded_markers):
            return None
        values = Disclosures.unpack(entry.disclosures)
        for name, disclosure in values.disclosures.items():
            self._disclosures_by_digest[values.digests[name]] = disclosure
        if any(marker in entry.event for marker in self._value_only_markers):
            return None
        event = parse_event(entry.event)
        if event.id in self.entries:
            return None
        record = SignedEvent(event, entry.event, entry.seal, values)
        self.entries[event.id] = LogEntry(entry.position, record)
        self.size_bytes += len(entry.event) + len(entry.disclosures) + _ENTRY_OVERHEAD_BYTES
        return record

    async def load_actions(self, action_ids: set[str]) -> None:
        """Load the actions' events, the control events that they cite, and their mandate chains."""
        cited_event_ids: set[str] = set()
        mandate_ids: set[str] = set()
        for record in await self.load_events(action_ids):
            payload = record.data
            decision = vars(payload).get("decision")
            if decision:
                cited_event_ids.update(decision.inputs)
            if isinstance(payload, IntentAccepted):
                cited_event_ids.add(payload.config)
            if isinstance(payload, OwnershipTransferEvent):
                mandate_ids.add(payload.request.mandate)
            if isinstance(payload, IntentRefused) and payload.mandate:
                mandate_ids.add(payload.mandate)
        lookup_ids = mandate_ids.union(map(build_event_lookup_id, cited_event_ids))
        while lookup_ids:
            records = await self.load_events(lookup_ids, is_required=True)
            issuances = select_events(records, MandateIssued)
            lookup_ids = {issuance.data.parent for issuance in issuances if issuance.data.parent}

    def get_records_with_values(self) -> list[SignedEvent[Any]]:
        """Return the events, each with every value that it binds and that any entry stores."""
        records = [entry.record for entry in self.entries.values()]
        disclosures_by_digest = self._disclosures_by_digest
        completed_records = []
        for record in records:
            digests = {
                name: digest
                for name, digest in record.data.digests.items()
                if digest in disclosures_by_digest
            }
            disclosures = {name: disclosures_by_digest[digest] for name, digest in digests.items()}
            values = Disclosures(disclosures, digests)
            completed_records.append(SignedEvent(record.event, record.raw, record.seal, values))
        return completed_records
