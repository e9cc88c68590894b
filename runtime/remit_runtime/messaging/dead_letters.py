"""Stores the records that could not be verified or handled, so that they can be retried."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence

from aiokafka import ConsumerRecord

from remit_contracts import topics
from remit_contracts.error_codes import RefusalError
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.tables import DeadLetterRow
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.messaging import repository
from remit_runtime.messaging.clients import restore_record
from remit_runtime.refusal_recorder import emit_record_refusal

# The partition and offset of a record that comes from the table, and not from Kafka.
_UNKNOWN_POSITION = -1


def _convert_to_record(row: DeadLetterRow) -> ConsumerRecord:
    return restore_record(
        row.topic,
        _UNKNOWN_POSITION,
        _UNKNOWN_POSITION,
        row.value,
        timestamp_ms=int(row.created_at.timestamp() * 1000),
        headers=[(topics.SEAL_HEADER, row.seal), (topics.VALUES_HEADER, row.disclosures)],
    )


class DeadLetterStore:
    """The dead-letter table."""

    def __init__(self, database: Database, transactions: TransactionManager) -> None:
        self._database = database
        self._transactions = transactions
        self._retry_lock = asyncio.Lock()
        self._failed_retry_ids: set[str] = set()

    async def store_records(self, failures: Sequence[tuple[ConsumerRecord, RefusalError]]) -> None:
        """Store a copy of each record, and record its refusal as evidence the first time."""
        async with self._transactions.begin() as unit_of_work:
            for record, refusal in failures:
                if await self.store_record(unit_of_work, record):
                    emit_record_refusal(unit_of_work, record, refusal.reason)

    async def store_record(self, connection: Connection, record: ConsumerRecord) -> bool:
        """Store a copy of `record`, and return whether this is its first failure."""
        if record.offset == _UNKNOWN_POSITION:
            self._failed_retry_ids.add(repository.compute_dead_letter_id(record))
            return False
        return await repository.insert_dead_letter(connection, record)

    async def retry_records(
        self, topic_names: Collection[str], handle: Callable[[ConsumerRecord], Awaitable[object]]
    ) -> None:
        """Pass each stored record of `topic_names` to `handle`. Delete it unless it fails again."""
        async with self._retry_lock:
            self._failed_retry_ids.clear()
            async with self._database.connect() as connection:
                dead_letter_ids = await repository.list_dead_letter_ids(connection, topic_names)
            for dead_letter_id in dead_letter_ids:
                await self._retry_record(dead_letter_id, handle)

    async def _retry_record(
        self, dead_letter_id: str, handle: Callable[[ConsumerRecord], Awaitable[object]]
    ) -> None:
        async with self._database.connect() as connection:
            row = await repository.find_dead_letter(connection, dead_letter_id)
        if row is None:
            return
        record = _convert_to_record(row)
        await handle(record)
        if repository.compute_dead_letter_id(record) not in self._failed_retry_ids:
            async with self._database.connect() as connection:
                await repository.delete_dead_letter(connection, dead_letter_id)
