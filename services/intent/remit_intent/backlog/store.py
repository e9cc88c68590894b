"""Each tenant's queue of parked intents, stored in batches and cached in memory."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple

from aiokafka import ConsumerRecord

from remit_contracts.types import generate_id
from remit_intent.admission import ParsedRecord, get_arrival_time, parse_record
from remit_intent.backlog import repository
from remit_intent.backlog.cache import ParkedBatchCache
from remit_intent.backlog.encoding import build_parked_record, decode_records, encode_records
from remit_intent.backlog.repository import ParkedBatch
from remit_intent.backlog.window import count_slots
from remit_runtime.batching import split_by_size
from remit_runtime.clock import Clock
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.db.write_buffer import BufferedConnection

# A batch that is not cached is loaded whole for each admission, which may take only a few intents.
_MAX_BATCH_SLOTS = 128
# A batch expires with its oldest record, so its records must have arrived close together.
_ARRIVAL_PERIOD_MS = 60_000


class ParkedIntent(NamedTuple):
    """A parked record, and what is left of its batch once it has been admitted."""

    parsed: ParsedRecord
    remainder: ParkedBatch


def _count_record_slots(parsed: ParsedRecord) -> int:
    return count_slots(len(parsed.record.value))


def _split_into_batches(records: list[ParsedRecord]) -> Iterator[list[ParsedRecord]]:
    for _, group in groupby(records, lambda parsed: parsed.record.timestamp // _ARRIVAL_PERIOD_MS):
        yield from split_by_size(group, _count_record_slots, _MAX_BATCH_SLOTS)


class BacklogStore:
    """Appends to the backlogs, and reads and removes their oldest intents."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self.cache = ParkedBatchCache()
        self._database = database
        self._clock = clock

    async def append_intents(
        self, unit_of_work: UnitOfWork, tenant: str, records: list[ParsedRecord]
    ) -> None:
        """Park `records` behind the other intents of `tenant`."""
        stripped_records = [
            ParsedRecord(self._strip_record(record), signed) for record, signed in records
        ]
        for batch_records in _split_into_batches(stripped_records):
            slot_count = sum(map(_count_record_slots, batch_records))
            batch = ParkedBatch(generate_id(), len(batch_records), slot_count)
            oldest_time_ms = min(parsed.record.timestamp for parsed in batch_records)
            arrived_at = datetime.fromtimestamp(oldest_time_ms / 1000, UTC)
            body = encode_records(parsed.record for parsed in batch_records)
            await repository.insert_batch(unit_of_work, tenant, batch, arrived_at, body)
            unit_of_work.after_commit.append(
                partial(self.cache.add_records, batch.id, tenant, batch_records)
            )

    def _strip_record(self, record: ConsumerRecord) -> ConsumerRecord:
        """Return `record` without its key and headers, and with its arrival time."""
        time_ms = round(get_arrival_time(record, self._clock()).timestamp() * 1000)
        return build_parked_record(record.partition, record.offset, time_ms, record.value)

    async def load_oldest_intents(self, tenant: str, slot_count: int) -> list[ParkedIntent]:
        """Return the tenant's oldest intents, up to the first one that fills `slot_count` slots."""
        async with self._database.connect() as connection:
            batches = await repository.list_oldest_batches(connection, tenant, slot_count)
            cached_by_id = {
                batch.id: self.cache.pop_records(batch.id, batch.intent_count) for batch in batches
            }
            missing_ids = [batch_id for batch_id, cached in cached_by_id.items() if not cached]
            bodies_by_id = await repository.load_bodies(connection, missing_ids)

        intents = []
        for batch in batches:
            cached_records = cached_by_id[batch.id]
            records = cached_records or self._parse_body(bodies_by_id.get(batch.id), batch)
            remainder = batch
            for parsed in records:
                record_slots = _count_record_slots(parsed)
                remainder = ParkedBatch(
                    batch.id, remainder.intent_count - 1, remainder.slot_count - record_slots
                )
                intents.append(ParkedIntent(parsed, remainder))
                slot_count -= record_slots
                if slot_count <= 0:
                    break
            if cached_records and remainder.intent_count:
                self.cache.add_records(batch.id, tenant, cached_records[-remainder.intent_count :])
        return intents

    def _parse_body(self, body: bytes | None, batch: ParkedBatch) -> Iterator[ParsedRecord]:
        """Verify the batch's parked records one by one. A batch that was deleted has no `body`."""
        if body is not None:
            for record in decode_records(body)[-batch.intent_count :]:
                yield parse_record(record, self._clock())

    async def remove_intents(
        self, connection: BufferedConnection, intents: Sequence[ParkedIntent]
    ) -> None:
        """Remove `intents`, which are the oldest of their backlog."""
        remainders_by_id = {parked.remainder.id: parked.remainder for parked in intents}
        await repository.save_remainders(connection, remainders_by_id.values())
