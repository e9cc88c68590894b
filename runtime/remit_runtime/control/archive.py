"""Keeps a control topic and its writer's table complete, by refilling each from the other."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from aiokafka import ConsumerRecord

from remit_contracts import topics
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import Event, parse_event
from remit_contracts.events.control import ControlEvent
from remit_runtime.background import BackgroundLoop
from remit_runtime.control import record_repository, repository
from remit_runtime.control.record_reader import iterate_pages
from remit_runtime.control.record_repository import UNPUBLISHED, SealedRecord
from remit_runtime.db.tables import ControlRecordRow
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.log_config import log
from remit_runtime.messaging import clients
from remit_runtime.messaging.dead_letters import DeadLetterStore
from remit_runtime.messaging.outbox_repository import OutboxMessage
from remit_runtime.messaging.subscription import (
    RecordsDep,
    Subscription,
    TopicIdsDep,
    inject,
)
from remit_runtime.resources import ServiceResources

# Makes a change again under a new version, in the transaction that takes its old version away.
ChangeReissuer = Callable[[UnitOfWork, Event[Any]], Awaitable[None]]

_REFILL_INTERVAL_S = 5
# The `topic_id` of a retried dead letter: it was on Kafka, but perhaps not on the present topic.
_UNKNOWN_TOPIC_ID = "unknown"


class ControlArchive:
    """The writer's side of one control topic.

    Each transaction that makes a change stores it. The topic can have more, from an earlier release
    or after a database restore, and it has less once Kafka has lost it.
    """

    def __init__(
        self,
        topic: topics.Topic,
        resources: ServiceResources,
        reissue_change: ChangeReissuer | None = None,
    ) -> None:
        self.topic = topic
        self._database = resources.database
        self._transactions = resources.transactions
        self._keyring = resources.keyring
        self._outbox = resources.outbox
        self._topic_monitor = resources.topic_monitor
        self._reissue_change = reissue_change

    def create_subscription(self) -> Subscription:
        """Return the subscription that copies the topic into the table."""
        (writer,) = self.topic.writers
        group_id = f"remit.{writer}.archive"
        return Subscription(group_id, (self.topic,), archive_records, is_sealed=False)

    def create_loop(self) -> BackgroundLoop:
        """Return the loop that copies the table onto the topic."""
        return BackgroundLoop(f"refilling {self.topic.name}", self.refill_topic, _REFILL_INTERVAL_S)

    async def refill_topic(self) -> None:
        """Publish the stored records that have not been read from the present topic."""
        topic_ids = await self._topic_monitor.get_recent_ids([self.topic.name])
        while True:
            async with self._database.connect() as connection:
                records = await record_repository.lease_missing_records(
                    connection, topic_ids[self.topic.name]
                )
            if not records:
                return
            async for rows in iterate_pages(self._database, self.topic, records):
                await self._outbox.send_messages([self._build_message(row) for row in rows])

    def _build_message(self, row: ControlRecordRow) -> OutboxMessage:
        key = parse_event(row.value).partitionkey
        parts = (key, row.value, row.seal, row.disclosures)
        return OutboxMessage(self.topic.name, *(part.encode() for part in parts))

    async def store_records(
        self, records: Sequence[ConsumerRecord], topic_id: str, dead_letters: DeadLetterStore
    ) -> None:
        """Store the changes that the table lacks, and note that the topic has the others."""
        records_by_version = self._group_by_version(records)
        async with self._transactions.begin() as unit_of_work:
            await repository.lock_control_version(unit_of_work)
            stored_rows = await record_repository.load_records(
                unit_of_work, self.topic, records_by_version
            )
            rows_by_version = {row.version: row for row in stored_rows}
            found_versions = []
            new_records = []
            for version, candidates in records_by_version.items():
                row = rows_by_version.get(version)
                for record in candidates:
                    # Compared and not verified: a copy has a new timestamp, by which a key that
                    # was compromised later would be refused.
                    if row is not None and _is_copy_of(record, row):
                        found_versions.append(version)
                        break
                    if row is not None and row.topic_id != UNPUBLISHED:
                        continue
                    new_record = await self._verify_record(unit_of_work, record, dead_letters)
                    if new_record is not None:
                        new_records.append(new_record)
                        break
            if found_versions:
                await record_repository.mark_published(unit_of_work, found_versions, topic_id)
            if new_records:
                await self._insert_records(unit_of_work, new_records, topic_id)

    def _group_by_version(
        self, records: Sequence[ConsumerRecord]
    ) -> dict[int, list[ConsumerRecord]]:
        """Return `records` by the version that each claims. The evidence reports malformed ones."""
        records_by_version: dict[int, list[ConsumerRecord]] = {}
        for record in records:
            try:
                data = parse_event(record.value or b"").data
            except RefusalError:
                continue
            is_change = isinstance(data, ControlEvent) and data.TOPIC is self.topic
            if is_change and 0 < data.version < repository.MAX_VERSION:
                records_by_version.setdefault(data.version, []).append(record)
        return records_by_version

    async def _verify_record(
        self, unit_of_work: UnitOfWork, record: ConsumerRecord, dead_letters: DeadLetterStore
    ) -> SealedRecord | None:
        try:
            change = clients.read_signed_event(record, self._keyring.trust)
        except RefusalError as refusal:
            if refusal.code is ErrorCode.KEY_UNKNOWN:
                await dead_letters.store_record(unit_of_work, record)
            return None
        arrived_at = datetime.fromtimestamp(record.timestamp / 1000, UTC)
        return SealedRecord(
            change.event, change.raw, change.seal.encode(), change.values.serialize(), arrived_at
        )

    async def _insert_records(
        self, unit_of_work: UnitOfWork, records: list[SealedRecord], topic_id: str
    ) -> None:
        """Store changes from Kafka, which take precedence over any that reused their versions."""
        versions = [record.event.data.version for record in records]
        displaced_events = await record_repository.delete_records(unit_of_work, versions)
        await record_repository.insert_records(unit_of_work, records, topic_id)
        await repository.raise_control_version(unit_of_work, max(versions))
        for event in map(parse_event, displaced_events):
            log.error("a restored database reused a version", topic=self.topic.name, id=event.id)
            if self._reissue_change is not None:
                await self._reissue_change(unit_of_work, event)


def _is_copy_of(record: ConsumerRecord, row: ControlRecordRow) -> bool:
    seal = clients.get_header(record, topics.SEAL_HEADER)
    return record.value == row.value.encode() and seal == row.seal.encode()


async def archive_records(
    records: RecordsDep,
    topic_ids: TopicIdsDep,
    archive: Annotated[ControlArchive, inject(ControlArchive)],
    dead_letters: Annotated[DeadLetterStore, inject(DeadLetterStore)],
) -> None:
    """Copy the control topic into this service's table."""
    topic_id = topic_ids.get(archive.topic.name, _UNKNOWN_TOPIC_ID)
    await archive.store_records(records, topic_id, dead_letters)
