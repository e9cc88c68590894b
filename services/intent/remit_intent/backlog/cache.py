"""Keeps parked intents in memory, so that they are neither loaded nor verified again."""

import sys
from collections.abc import Container
from typing import NamedTuple

from remit_intent.admission import ParsedRecord
from remit_intent.validation import SignedIntent

_MAX_BYTES = 48 * 1024 * 1024
_OBJECT_BYTES_PER_INTENT = 1024


class _Entry(NamedTuple):
    tenant: str
    records: list[ParsedRecord]
    size_bytes: int


def _estimate_memory_bytes(parsed: ParsedRecord) -> int:
    size_bytes = _OBJECT_BYTES_PER_INTENT + len(parsed.record.value)
    signed = parsed.signed
    if isinstance(signed, SignedIntent):
        # A token that is not ASCII takes up to four bytes for each character.
        token_bytes = sys.getsizeof(signed.compact_token)
        size_bytes += len(signed.compact_jws) + len(signed.payload) + token_bytes
    return size_bytes


class ParkedBatchCache:
    """The last records of parked batches, by batch id. A batch's content never changes.

    An entry holds only the result of checking a signature, so it cannot become stale. A full cache
    takes no more entries, because the oldest are needed first.
    """

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self._free_bytes = max_bytes
        self._entries: dict[str, _Entry] = {}

    def add_records(self, batch_id: str, tenant: str, records: list[ParsedRecord]) -> None:
        """Keep `records`, which are the last of a batch that has no entry, if they fit."""
        size_bytes = sum(map(_estimate_memory_bytes, records))
        if records and size_bytes <= self._free_bytes:
            self._entries[batch_id] = _Entry(tenant, records, size_bytes)
            self._free_bytes -= size_bytes

    def pop_records(self, batch_id: str, record_count: int) -> list[ParsedRecord] | None:
        """Remove a batch's entry. Return its last `record_count` records if it has that many."""
        entry = self._entries.pop(batch_id, None)
        if entry is None:
            return None
        self._free_bytes += entry.size_bytes
        return entry.records[-record_count:] if len(entry.records) >= record_count else None

    def retain_tenants(self, tenants: Container[str]) -> None:
        """Remove the entries of all but `tenants`."""
        for batch_id, entry in list(self._entries.items()):
            if entry.tenant not in tenants:
                self._free_bytes += entry.size_bytes
                del self._entries[batch_id]
