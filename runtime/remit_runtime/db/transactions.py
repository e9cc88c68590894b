"""Opens units of work, and publishes their events when they commit."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from operator import attrgetter

from remit_contracts.decisions import ControlVersions
from remit_contracts.seal import seal_batch
from remit_contracts.types import ServiceName
from remit_runtime.auth.keyring import Keyring
from remit_runtime.batching import split_by_size
from remit_runtime.clock import Clock
from remit_runtime.control.record_repository import store_emitted_records
from remit_runtime.control.repository import add_purge_counts
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.messaging import outbox_repository
from remit_runtime.messaging.outbox import Outbox
from remit_runtime.messaging.outbox_repository import OutboxMessage
from remit_runtime.metrics import DECISIONS, EVENTS_WRITTEN
from remit_runtime.recovery.database_guard import DatabaseGuard


class TransactionManager:
    """Runs a block as a transaction, which commits at its end and rolls back on an exception."""

    def __init__(
        self,
        service_name: ServiceName,
        database: Database,
        outbox: Outbox,
        keyring: Keyring,
        database_guard: DatabaseGuard,
        clock: Clock,
    ) -> None:
        self._create_unit_of_work = partial(UnitOfWork, service_name=service_name, clock=clock)
        self._database = database
        self._outbox = outbox
        self._keyring = keyring
        self._database_guard = database_guard
        self._clock = clock

    def begin(self, queries: Sequence[str] = ()) -> AbstractAsyncContextManager[UnitOfWork]:
        """Open a transaction that does not depend on the control state.

        Its `opening_rows` are those of `queries`.
        """
        return self._run_transaction(None, None, queries)

    def begin_fenced(
        self,
        control_versions: ControlVersions,
        barrier_monotonic: float | None = None,
        queries: Sequence[str] = (),
    ) -> AbstractAsyncContextManager[UnitOfWork]:
        """Open a transaction for decisions that are based on `control_versions`.

        It holds the fence lock, and raises `StaleControlStateError` if the fence is newer.
        `barrier_monotonic` is when the barrier that returned those versions began.
        """
        return self._run_transaction(control_versions, barrier_monotonic, queries)

    @asynccontextmanager
    async def _run_transaction(
        self,
        control_versions: ControlVersions | None,
        barrier_monotonic: float | None,
        queries: Sequence[str],
    ) -> AsyncIterator[UnitOfWork]:
        async with self._database.borrow_connection(self._create_unit_of_work) as unit_of_work:
            try:
                await unit_of_work.begin(control_versions, barrier_monotonic, queries)
                yield unit_of_work
                await self._commit(unit_of_work)
            except BaseException:
                await unit_of_work.roll_back()
                raise
            else:
                # Before the next suspension point, so that no cancellation can skip the callbacks.
                _run_after_commit(unit_of_work)
            finally:
                for callback in unit_of_work.after_end:
                    callback()
                # A callback can refer to the unit of work, and so keep its whole batch in memory.
                unit_of_work.after_commit.clear()
                unit_of_work.after_end.clear()

    async def _commit(self, unit_of_work: UnitOfWork) -> None:
        await add_purge_counts(unit_of_work, unit_of_work.purge_counts)
        if not unit_of_work.messages:
            await unit_of_work.commit()
            return
        messages = self._seal_messages(unit_of_work)
        current_time = self._clock()
        await store_emitted_records(unit_of_work, messages, current_time)
        await outbox_repository.buffer_published_batch(unit_of_work, messages[0].seal, current_time)
        rows = {}
        for chunk in split_by_size(messages, attrgetter("size")):
            inserted = await outbox_repository.insert_row(unit_of_work, chunk)
            self._database_guard.require_verified(inserted.database_identity)
            rows[inserted.id] = chunk
        await unit_of_work.commit()
        unit_of_work.publish_task = self._outbox.publish(rows)

    def _seal_messages(self, unit_of_work: UnitOfWork) -> list[OutboxMessage]:
        messages = unit_of_work.messages
        seals = seal_batch([message.value for message in messages], self._keyring.key)
        return [
            OutboxMessage(
                message.topic,
                message.key.encode(),
                message.value,
                seal.encode(),
                message.disclosures,
            )
            for message, seal in zip(messages, seals, strict=True)
        ]


def _run_after_commit(unit_of_work: UnitOfWork) -> None:
    for event_type, count in unit_of_work.event_counts.items():
        EVENTS_WRITTEN.labels(event_type).inc(count)
    for labels, count in unit_of_work.decision_counts.items():
        DECISIONS.labels(*labels).inc(count)
    for callback in unit_of_work.after_commit:
        callback()
