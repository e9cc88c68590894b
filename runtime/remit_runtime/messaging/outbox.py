"""Publishes what transactions have committed. A row is due until Kafka acknowledges it."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from aiokafka.structs import RecordMetadata
from faststream.kafka import KafkaBroker

from remit_contracts import topics
from remit_contracts.kafka_settings import KafkaSettings
from remit_runtime import private_apis
from remit_runtime.background import create_background_task
from remit_runtime.db.engine import Database
from remit_runtime.errors import convert_spurious_cancellation, log_failure
from remit_runtime.messaging import outbox_repository
from remit_runtime.messaging.admin import open_kafka_admin
from remit_runtime.messaging.brokers import create_publishing_broker
from remit_runtime.messaging.clients import CALL_TIMEOUT_S, close_quietly
from remit_runtime.messaging.outbox_repository import OutboxMessage, Positions
from remit_runtime.messaging.topic_monitor import TopicMonitor

_MAX_ROWS_IN_FLIGHT = 32
_MAX_BYTES_IN_FLIGHT = 16 * 1024 * 1024
_SHARED_TOPICS = frozenset(topic.name for topic in topics.TOPICS if not topic.owner)
_SHUTDOWN_TIMEOUT_S = 2
_CONTENT_TYPE = topics.CONTENT_TYPE.encode()
_OCSF_TOPIC_PREFIXES = (topics.SOC_DENIALS.name, topics.SOC_ANOMALIES.name)


def _build_headers(message: OutboxMessage) -> dict[str, Any]:
    if message.topic.startswith(_OCSF_TOPIC_PREFIXES):
        return {topics.SEAL_HEADER: message.seal, "content-type": b"application/json"}
    return {
        topics.SEAL_HEADER: message.seal,
        "content-type": _CONTENT_TYPE,
        topics.VALUES_HEADER: message.disclosures,
    }


async def _close_broker(broker: KafkaBroker) -> None:
    producer = private_apis.get_broker_producer(broker)
    await close_quietly(broker.stop())
    await close_quietly(producer.client.close())


class _ReconnectingBroker:
    """A broker that connects on first use, and is replaced after a failure.

    An aiokafka producer can stay broken after an outage, for example by a sequence error.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._connect_lock = asyncio.Lock()
        self._broker: KafkaBroker | None = None

    async def connect(self) -> KafkaBroker:
        async with self._connect_lock:
            if self._broker is None:
                broker = create_publishing_broker(self._settings)
                try:
                    await asyncio.wait_for(broker.connect(), CALL_TIMEOUT_S)
                except BaseException:
                    create_background_task(close_quietly(broker.stop()))
                    raise
                self._broker = broker
            return self._broker

    def reset(self, failed_broker: KafkaBroker | None) -> None:
        if failed_broker is not None and failed_broker is self._broker:
            self._broker = None
            create_background_task(_close_broker(failed_broker))

    async def close(self) -> None:
        if self._broker is not None:
            await _close_broker(self._broker)


class Outbox:
    """Sends outbox rows to Kafka, at least once.

    `control_topics` have a broker of their own, so that a kill switch never queues behind the work
    that it stops.
    """

    def __init__(
        self,
        database: Database,
        settings: KafkaSettings,
        topic_monitor: TopicMonitor,
        control_topics: Collection[str],
    ) -> None:
        self._database = database
        self._settings = settings
        self._topic_monitor = topic_monitor
        self._control_topics = control_topics
        self._default_broker = _ReconnectingBroker(settings)
        self._control_broker = _ReconnectingBroker(settings)
        self._created_topics: set[str] = set()
        self._publish_tasks: dict[int, asyncio.Task[bool]] = {}
        self._bytes_in_flight = 0
        self._acknowledged_rows: dict[int, Positions] = {}

    async def connect(self) -> None:
        """Connect in advance, so that the first publish is not slower than the rest."""
        await self._default_broker.connect()
        if self._control_topics:
            await self._control_broker.connect()

    def publish(self, rows: Mapping[int, list[OutboxMessage]]) -> asyncio.Task[bool] | None:
        """Start sending one transaction's rows. The task says whether Kafka acknowledged them all.

        Return None if too much is in flight. That, a failure or a crash only delays the messages,
        since `republish_pending` finds their rows.
        """
        messages = [message for row in rows.values() for message in row]
        has_capacity = (
            len(self._publish_tasks) < _MAX_ROWS_IN_FLIGHT
            and self._bytes_in_flight < _MAX_BYTES_IN_FLIGHT
        )
        if not has_capacity and not self._has_control_message(messages):
            return None
        size = sum(message.size for message in messages)

        def release_capacity(_: object) -> None:
            self._bytes_in_flight -= size
            for row_id in rows:
                self._publish_tasks.pop(row_id, None)

        task = create_background_task(self._send_rows(rows))
        self._bytes_in_flight += size
        self._publish_tasks |= dict.fromkeys(rows, task)
        task.add_done_callback(release_capacity)
        return task

    async def republish_pending(self) -> None:
        """Record Kafka's acknowledgements, and resend the rows that any replica left due."""
        while True:
            await self._save_acknowledgements()
            async with self._database.connect() as connection:
                excluded_ids = [*self._publish_tasks, *self._acknowledged_rows]
                rows = await outbox_repository.lease_overdue_rows(connection, excluded_ids)
            results = await asyncio.gather(
                *(self._send_rows({row_id: messages}) for row_id, messages in rows.items())
            )
            if not any(results):
                return

    async def close(self) -> None:
        """Wait briefly for the rows in flight, and disconnect."""
        if self._publish_tasks:
            await asyncio.wait(self._publish_tasks.values(), timeout=_SHUTDOWN_TIMEOUT_S)
        await self._save_acknowledgements()
        await asyncio.gather(self._default_broker.close(), self._control_broker.close())

    async def send_messages(self, messages: list[OutboxMessage]) -> Positions:
        """Return where Kafka has put those of `messages` that a service reads, or raise."""
        topic_names = {message.topic for message in messages}
        # From before the send, so that a record on a lost topic never has its replacement's id.
        topic_ids = await self._topic_monitor.get_recent_ids(topic_names & _SHARED_TOPICS)
        is_control_row = self._has_control_message(messages)
        reconnecting_broker = self._control_broker if is_control_row else self._default_broker
        broker = None
        try:
            with convert_spurious_cancellation():
                async with asyncio.timeout(CALL_TIMEOUT_S):
                    broker = await reconnecting_broker.connect()
                    await self._create_missing_topics(topic_names - _SHARED_TOPICS)
                    acknowledgements = await _publish_messages(broker, messages)
        except Exception:
            reconnecting_broker.reset(broker)
            # Kafka may have lost a topic that this process created.
            self._created_topics -= topic_names
            raise
        end_offsets = {
            (metadata.topic, metadata.partition): metadata.offset + 1
            for metadata in acknowledgements
        }
        return {
            outbox_repository.build_partition_key(topic_ids[topic_name], partition): end_offset
            for (topic_name, partition), end_offset in end_offsets.items()
            if topic_name in _SHARED_TOPICS
        }

    def _has_control_message(self, messages: list[OutboxMessage]) -> bool:
        return any(message.topic in self._control_topics for message in messages)

    async def _send_rows(self, rows: Mapping[int, list[OutboxMessage]]) -> bool:
        try:
            for row_id, messages in rows.items():
                positions = await self.send_messages(messages)
                self._acknowledged_rows[row_id] = positions
        except Exception as error:
            log_failure("publishing", error)
            return False
        return True

    async def _create_missing_topics(self, topic_names: set[str]) -> None:
        """Create a topic of one tenant, agent or system when it is first written to."""
        new_topics = topic_names - self._created_topics
        if new_topics:
            async with open_kafka_admin(self._settings) as admin:
                await admin.create_topics(new_topics)
            self._created_topics |= new_topics

    async def _save_acknowledgements(self) -> None:
        rows = self._acknowledged_rows.copy()
        if rows:
            async with self._database.connect() as connection:
                await outbox_repository.mark_acknowledged(connection, rows)
            for row_id in rows:
                self._acknowledged_rows.pop(row_id, None)


async def _publish_messages(
    broker: KafkaBroker, messages: list[OutboxMessage]
) -> list[RecordMetadata]:
    batch_id = outbox_repository.compute_batch_id(messages[0].seal)
    # `publish_batch` would send every message to one partition, whatever its key.
    acknowledgements = [
        await broker.publish(
            message.value,
            message.topic,
            key=message.key,
            headers=_build_headers(message),
            correlation_id=batch_id,
            no_confirm=True,
        )
        for message in messages
    ]
    # Not `gather`, which would schedule a callback for each message.
    try:
        return [await acknowledgement for acknowledgement in acknowledgements]
    except BaseException:
        for acknowledgement in acknowledgements:
            acknowledgement.cancel()
        raise
