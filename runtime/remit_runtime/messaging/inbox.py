"""Remembers which events a service has handled, in one row for each sealed batch.

An event is identified by its seal: the batch's signature, and its index in that batch. Neither
changes when the event is published again, or is copied to another partition.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from pydantic_core import from_json

from remit_contracts.events import SignedEvent
from remit_runtime.db.bulk import build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.tables import InboxBatchRow, InboxRow
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.messaging.outbox_repository import compute_batch_id

_BATCHES = get_table_names(InboxBatchRow)
_EVENT_IDS = get_table_names(InboxRow)
_SELECT_EVENT_IDS_SQL = f"""
    SELECT replace({_EVENT_IDS.id}::text, '-', '') FROM {_EVENT_IDS}
    WHERE {_EVENT_IDS.id} = ANY(ARRAY(SELECT json_array_elements_text(%s::json)::uuid))"""
_MARK_HANDLED_SQL = f"""
    {build_bulk_insert(InboxBatchRow, ("id", "event_id", "handled"))}
    ON CONFLICT ({_BATCHES.id}) DO UPDATE SET {_BATCHES.handled}
        = merge_handled({_BATCHES}.{_BATCHES.handled}, excluded.{_BATCHES.handled})"""


class _HandledEvents(NamedTuple):
    horizon: str
    bits_by_batch: str | None
    has_event_ids: bool


class _BatchPosition(NamedTuple):
    batch_id: str
    leaf_index: int
    batch_size: int


def _list_positions(events: Sequence[SignedEvent[Any]]) -> list[_BatchPosition]:
    """Read the seals of `events`, which have been verified."""
    ids_by_signature: dict[str, str] = {}
    positions = []
    for event in events:
        _, _, index, size, _, signature = event.seal.split(".")
        if signature not in ids_by_signature:
            ids_by_signature[signature] = compute_batch_id(signature.encode())
        positions.append(_BatchPosition(ids_by_signature[signature], int(index), int(size)))
    return positions


class InboxLookup:
    """Finds which of one or more verified `events` are new.

    `query` needs no parameters, so that it can be sent together with BEGIN.
    """

    def __init__(self, events: Sequence[SignedEvent[Any]]) -> None:
        self._events = events
        self._event_ids = [event.event.id for event in events]
        self._positions = _list_positions(events)
        batch_ids = ",".join({position.batch_id for position in self._positions})
        first_id = UUID(min(self._event_ids))
        last_id = UUID(max(self._event_ids))
        self.query = f"SELECT * FROM read_inbox('{{{batch_ids}}}', '{first_id}', '{last_id}')"

    async def claim_new_events(
        self, unit_of_work: UnitOfWork, query_row: tuple[Any, ...]
    ) -> list[SignedEvent[Any]]:
        """Return the events that have not been handled, and mark them at the commit.

        Nothing is locked until then, so replicas can handle parts of one batch at the same time.
        If two have handled the same event, the second commit fails as a conflict.
        """
        handled = _HandledEvents(*query_row)
        stored_bits: dict[str, str] = from_json(handled.bits_by_batch or "{}")
        handled_ids: set[str] = set()
        if handled.has_event_ids:
            # Format 1 stored the id of each handled event.
            encoded_ids = dump_json(self._event_ids)
            handled_ids.update(
                await unit_of_work.fetch_values(str, _SELECT_EVENT_IDS_SQL, encoded_ids)
            )

        new_events = []
        new_bits: dict[str, bytearray] = {}
        first_event_ids = {}
        for event, (batch_id, index, size) in zip(self._events, self._positions, strict=True):
            event_id = event.event.id
            is_marked = batch_id in stored_bits and stored_bits[batch_id][index] == "1"
            if is_marked or event_id < handled.horizon or event_id in handled_ids:
                continue
            if batch_id not in new_bits:
                new_bits[batch_id] = bytearray(b"0" * size)
                first_event_ids[batch_id] = event_id
            new_bits[batch_id][index] = ord("1")
            new_events.append(event)
        rows = [
            {"id": batch_id, "event_id": first_event_ids[batch_id], "handled": bits.decode()}
            for batch_id, bits in sorted(new_bits.items())
        ]
        if rows:
            unit_of_work.write_at_commit(_MARK_HANDLED_SQL, dump_json(rows))
        return new_events
