"""Detects that the database was restored to an earlier point, and catches up from Kafka.

Each transaction that publishes also records its batch id, which its seals contain. A record on
Kafka with an unrecorded batch id therefore comes from a transaction that the database has lost.
The search runs whenever the database's identity changes.
"""

from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import timedelta
from typing import Any

from aiokafka import ConsumerRecord

from remit_contracts import limits, topics
from remit_contracts.error_codes import RefusalError
from remit_contracts.events import SignedEvent
from remit_contracts.types import generate_id
from remit_runtime.background import wait_for_event
from remit_runtime.db.locks import AdvisoryLock, hold_session_lock
from remit_runtime.log_config import log
from remit_runtime.messaging import clients
from remit_runtime.messaging.outbox_repository import compute_batch_id
from remit_runtime.metrics import RESTORES
from remit_runtime.recovery import repository
from remit_runtime.resources import ServiceResources

_CHECK_INTERVAL_S = 2
_HEARTBEAT_INTERVAL = timedelta(hours=1)


class RecoveryHandler(ABC):
    """A service's own part of the recovery after a restore."""

    @abstractmethod
    async def apply_lost_events(self, events: list[SignedEvent[Any]]) -> None:
        """Store what the service's own lost events show. It may see an event more than once."""

    @abstractmethod
    async def reconcile_state(self, *, is_older_than_retention: bool) -> None:
        """Bring the service's tables in line with those events.

        If the database `is_older_than_retention` of the topics, some events are gone for good.
        """


class RestoreDetector:
    """Verifies each new database identity. Without `handler`, there is nothing to recover."""

    def __init__(self, resources: ServiceResources, handler: RecoveryHandler | None) -> None:
        self._settings = resources.settings
        self._database = resources.database
        self._guard = resources.database_guard
        self._keyring = resources.keyring
        self._clock = resources.clock
        self._handler = handler
        self._written_topics = [
            topic.name for topic in topics.ACTION_TOPICS if resources.service_name in topic.writers
        ]
        self._next_heartbeat_at = self._clock()

    async def check_database(self) -> None:
        """Recover if the identity has changed, and wait until it is time to look again."""
        self._guard.check_requested.clear()
        async with self._database.connect() as connection:
            identity = await repository.get_database_identity(connection)
            if identity != self._guard.verified_identity:
                self._guard.set_verified_identity(None)
                if self._handler is not None:
                    async with hold_session_lock(connection, AdvisoryLock.RESTORE_RECOVERY):
                        await self._recover_lost_transactions(self._handler)
                self._guard.set_verified_identity(identity)
            if self._clock() >= self._next_heartbeat_at:
                await repository.insert_heartbeat(connection, identity, self._clock())
                self._next_heartbeat_at = self._clock() + _HEARTBEAT_INTERVAL
        await wait_for_event(self._guard.check_requested, _CHECK_INTERVAL_S)

    async def _apply_lost_records(
        self, handler: RecoveryHandler, records: list[ConsumerRecord]
    ) -> set[str]:
        """Pass the authentic records of lost transactions to `handler`; return their batch ids."""
        batch_ids = [
            compute_batch_id(clients.get_header(record, topics.SEAL_HEADER)) for record in records
        ]
        async with self._database.connect() as connection:
            unknown_ids = await repository.find_unknown_batch_ids(connection, set(batch_ids))
        events = []
        lost_batch_ids = set()
        for batch_id, record in zip(batch_ids, records, strict=True):
            if batch_id in unknown_ids:
                with suppress(RefusalError):
                    events.append(clients.read_signed_event(record, self._keyring.trust))
                    lost_batch_ids.add(batch_id)
        if events:
            await handler.apply_lost_events(events)
        return lost_batch_ids

    async def _recover_lost_transactions(self, handler: RecoveryHandler) -> None:
        async with self._database.connect() as connection:
            last_time = await repository.get_last_batch_time(connection)
        start_ms = int((last_time.timestamp() - limits.CLOCK_SKEW_S) * 1000) if last_time else 0
        lost_batch_ids: set[str] = set()
        async for records in clients.read_to_end(self._settings, self._written_topics, start_ms):
            lost_batch_ids |= await self._apply_lost_records(handler, records)

        retention = timedelta(days=limits.COPY_LIFE_DAYS)
        is_older_than_retention = last_time is not None and self._clock() - last_time > retention
        if not lost_batch_ids and not is_older_than_retention:
            return
        RESTORES.inc()
        log.error("the database is behind the bus, and is catching up", since=str(last_time))
        await handler.reconcile_state(is_older_than_retention=is_older_than_retention)
        # This comes last, so that a crash at any earlier point repeats the whole recovery.
        async with self._database.connect() as connection:
            batch_ids = [*lost_batch_ids, generate_id()]
            await repository.insert_batch_ids(connection, batch_ids, self._clock())
