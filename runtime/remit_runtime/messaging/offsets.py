"""Tracks and commits a consumer's offsets, which are stored in PostgreSQL as well as in Kafka.

After a database restore, Kafka's offsets are ahead of what the database has handled, so a consumer
resumes from the stored ones. A topic that has replaced another is read from its beginning.
"""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from functools import partial

import psycopg
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from remit_contracts import topics
from remit_contracts.error_codes import ErrorCode, Reason
from remit_runtime.db.engine import Database
from remit_runtime.errors import DependencyUnavailableError, convert_spurious_cancellation
from remit_runtime.log_config import log
from remit_runtime.messaging import repository
from remit_runtime.messaging.clients import CALL_TIMEOUT_S
from remit_runtime.messaging.topic_ids import TopicIds
from remit_runtime.metrics import REPLACED_TOPICS
from remit_runtime.refusal_recorder import RefusalRecorder
from remit_runtime.retry import retry_until_available


class OffsetTracker:
    """The next offset to handle in each partition, for one consumer.

    The offsets hold only for the database `database_identity` and the topics with `topic_ids`.
    """

    def __init__(
        self,
        database: Database,
        database_identity: str,
        topic_ids: TopicIds,
        refusals: RefusalRecorder,
    ) -> None:
        self._topic_ids = topic_ids
        self._database = database
        self._database_identity = database_identity
        self._refusals = refusals
        self._next_offsets: dict[TopicPartition, int] = {}
        self._committed_offsets: dict[TopicPartition, int] = {}

    async def _load_offsets(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, int]:
        async with self._database.connect() as connection:
            rows = await repository.list_offset_rows(connection)
        offsets = repository.select_offsets(rows, self._topic_ids)
        stored_partitions = {TopicPartition(row.topic, row.partition) for row in rows}
        replaced_partitions = stored_partitions.intersection(partitions) - offsets.keys()
        for topic_name in {partition.topic for partition in replaced_partitions}:
            await self._report_replaced_topic(topic_name)
        return offsets

    async def _report_replaced_topic(self, topic_name: str) -> None:
        REPLACED_TOPICS.inc()
        log.warning("the topic was replaced, and is read from its beginning", topic=topic_name)
        # A service publishes its own lost records again. Remit has no copy of an unread intent.
        if topic_name == topics.INTENTS.name:
            detail = "the topic was replaced, so any unread intent is gone"
            reason = Reason.from_code(ErrorCode.INPUT_LOST, "bus", detail)
            await self._refusals.record_refusal(topic_name, reason)

    def forget_partitions(self) -> None:
        """Forget every partition, since a rebalance has begun."""
        self._next_offsets.clear()

    async def resume_partitions(
        self, consumer: AIOKafkaConsumer, partitions: Collection[TopicPartition]
    ) -> None:
        """Rewind each newly assigned partition to its stored offset, if Kafka's is ahead."""
        stored_offsets = await retry_until_available(
            "loading offsets", partial(self._load_offsets, partitions)
        )
        for partition in partitions:
            stored_offset = stored_offsets.get(partition, 0)
            if stored_offset < (await consumer.committed(partition) or 0):
                consumer.seek(partition, stored_offset)
            self._next_offsets[partition] = stored_offset

    async def report_lost_records(
        self, consumer: AIOKafkaConsumer, records: Sequence[ConsumerRecord]
    ) -> None:
        """Record `input_lost` if Kafka deleted records before this service had handled them."""
        first_offsets = {
            TopicPartition(record.topic, record.partition): record.offset
            for record in reversed(records)
        }
        for partition, first_offset in first_offsets.items():
            expected_offset = self._next_offsets.get(partition, first_offset)
            if first_offset <= expected_offset:
                continue
            async with asyncio.timeout(CALL_TIMEOUT_S):
                oldest_offset = (await consumer.beginning_offsets([partition]))[partition]
            if oldest_offset > expected_offset:
                detail = f"offsets {expected_offset} to {oldest_offset - 1} are gone"
                await self._refusals.record_refusal(
                    f"{partition.topic}/{partition.partition}",
                    Reason.from_code(ErrorCode.INPUT_LOST, "bus", detail),
                )

    def mark_handled(self, records: Sequence[ConsumerRecord]) -> None:
        """Advance past `records`."""
        for record in records:
            self._next_offsets[TopicPartition(record.topic, record.partition)] = record.offset + 1

    def _get_assigned_offsets(self, consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
        assignment = consumer.assignment()
        return {
            partition: offset
            for partition, offset in self._next_offsets.items()
            if partition in assignment
        }

    def compute_lag(self, consumer: AIOKafkaConsumer) -> int:
        """Return the number of unhandled records in the assigned partitions."""
        return sum(
            max((consumer.highwater(partition) or 0) - offset, 0)
            for partition, offset in self._get_assigned_offsets(consumer).items()
        )

    async def commit_offsets(self, consumer: AIOKafkaConsumer) -> None:
        """Store the new offsets in PostgreSQL, then in Kafka. A failure only means a redelivery."""
        new_offsets = {
            partition: offset
            for partition, offset in self._get_assigned_offsets(consumer).items()
            if offset != self._committed_offsets.get(partition)
        }
        if not new_offsets:
            return
        with (
            contextlib.suppress(
                KafkaError, TimeoutError, DependencyUnavailableError, psycopg.Error
            ),
            convert_spurious_cancellation(),
        ):
            async with self._database.connect() as connection:
                is_saved = await repository.save_offsets(
                    connection, new_offsets, self._topic_ids, self._database_identity
                )
            if is_saved:
                await asyncio.wait_for(consumer.commit(new_offsets), CALL_TIMEOUT_S)
                self._committed_offsets |= new_offsets
