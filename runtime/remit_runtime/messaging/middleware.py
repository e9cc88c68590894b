"""The FastStream middlewares between a batch of records and its handler.

From the outside in: bisection retries the batch and isolates a record that breaks the handler, seal
verification turns records into events, and the inbox opens the transaction and drops duplicates.
"""

import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRecord
from faststream import BaseMiddleware, ContextRepo
from faststream.message import StreamMessage

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import SignedEvent, parse_event
from remit_contracts.events.envelope import EventParser, get_event_topic
from remit_runtime.auth.keyring import Keyring
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.record_repository import COMMITTED_VERSIONS_SQL, CommittedVersions
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import StaleControlStateError, log_bug
from remit_runtime.messaging.clients import read_signed_event
from remit_runtime.messaging.dead_letters import DeadLetterStore
from remit_runtime.messaging.inbox import InboxLookup
from remit_runtime.messaging.subscription import EVENTS_KEY, RECORDS_KEY, UNIT_OF_WORK_KEY
from remit_runtime.retry import retry_on_conflict, retry_until_available

# Well below the time for which PostgreSQL lets a transaction be idle.
_SLOW_BATCH_CPU_S = 1

Batch = StreamMessage[tuple[ConsumerRecord, ...]]
NextHandler = Callable[[Batch], Awaitable[Any]]
# Waits for room, and returns how many of the given events to handle next. That is at least one.
Pacer = Callable[[list[SignedEvent[Any]]], Awaitable[int]]


def replace_records(batch: Batch, records: Sequence[ConsumerRecord]) -> Batch:
    """Return a copy of `batch` that holds `records`."""
    new_batch = copy.copy(batch)
    new_batch.raw_message = tuple(records)
    new_batch.body = [record.value or b"" for record in records]
    return new_batch


class _SlowBatchError(Exception):
    """A batch failed after so much computing that its transaction may have timed out."""


async def _try_batch(call_next: NextHandler, batch: Batch) -> None:
    started_cpu_s = time.thread_time()
    try:
        await retry_on_conflict(lambda: call_next(batch))
    except Exception as error:
        if len(batch.raw_message) > 1 and time.thread_time() - started_cpu_s > _SLOW_BATCH_CPU_S:
            raise _SlowBatchError from error
        raise


class BisectionMiddleware(BaseMiddleware):
    """Retries a batch through outages, and dead-letters a record that fails for another reason.

    It finds that record by halving the batch, so the others are still handled, in their order.
    """

    def __init__(self, msg: Any, /, *, context: ContextRepo, dead_letters: DeadLetterStore) -> None:
        super().__init__(msg, context=context)
        self._dead_letters = dead_letters

    async def consume_scope(self, call_next: NextHandler, msg: Batch) -> None:
        """Return only when every record of the batch is handled or dead-lettered."""
        records = msg.raw_message
        try:
            # FastStream's own `message` is the first fetch, whatever a middleware made of it.
            with self.context.scope(RECORDS_KEY, records):
                await retry_until_available("handling records", lambda: _try_batch(call_next, msg))
        except Exception as error:
            if len(records) > 1:
                middle = len(records) // 2
                await self.consume_scope(call_next, replace_records(msg, records[:middle]))
                await self.consume_scope(call_next, replace_records(msg, records[middle:]))
                return
            log_bug("handling a record", error)
            failures = [(records[0], RefusalError(ErrorCode.INTERNAL_ERROR))]
            await retry_until_available(
                "storing a dead letter", lambda: self._dead_letters.store_records(failures)
            )


class SealMiddleware(BaseMiddleware):
    """Passes on the authentic events of a batch, and dead-letters its other records."""

    def __init__(
        self,
        msg: Any,
        /,
        *,
        context: ContextRepo,
        keyring: Keyring,
        dead_letters: DeadLetterStore,
        parser: EventParser = parse_event,
    ) -> None:
        super().__init__(msg, context=context)
        self._keyring = keyring
        self._parser = parser
        self._dead_letters = dead_letters

    def _verify_record(self, record: ConsumerRecord) -> SignedEvent[Any]:
        signed_event = read_signed_event(record, self._keyring.trust, self._parser)
        if get_event_topic(signed_event.event).name != record.topic:
            detail = f"{signed_event.event.type} does not belong on this topic"
            raise RefusalError(ErrorCode.MALFORMED, detail)
        return signed_event

    async def consume_scope(self, call_next: NextHandler, msg: Batch) -> None:
        """Put the verified events, each once, in the context."""
        events_by_id = {}
        failures = []
        for record in msg.raw_message:
            try:
                signed_event = self._verify_record(record)
                events_by_id[signed_event.event.id] = signed_event
            except RefusalError as refusal:
                failures.append((record, refusal))
        if failures:
            await self._dead_letters.store_records(failures)
        with self.context.scope(EVENTS_KEY, list(events_by_id.values())):
            await call_next(msg)


class InboxMiddleware(BaseMiddleware):
    """Runs the handler in the transaction that records its events, so each is handled once.

    With `control`, it first waits for the barrier, and the transaction holds the fence lock.
    """

    def __init__(
        self,
        msg: Any,
        /,
        *,
        context: ContextRepo,
        transactions: TransactionManager,
        control: ControlStateFollower | None,
    ) -> None:
        super().__init__(msg, context=context)
        self._transactions = transactions
        self._control = control

    async def consume_scope(self, call_next: NextHandler, msg: Batch) -> None:
        """Put the transaction and the new events in the context."""
        events: list[SignedEvent[Any]] = self.context.get_local(EVENTS_KEY)
        if not events:
            return
        lookup = InboxLookup(events)
        control = self._control
        if control is None:
            async with self._transactions.begin([lookup.query]) as unit_of_work:
                await self._call_handler(call_next, msg, unit_of_work, lookup)
            return
        if control.has_recent_end_offsets:
            # The state is nearly always current, which the first round trip can confirm.
            with suppress(StaleControlStateError):
                async with self._transactions.begin_fenced(
                    control.state.versions, time.monotonic(), [lookup.query, COMMITTED_VERSIONS_SQL]
                ) as unit_of_work:
                    control.check_barrier(CommittedVersions(*unit_of_work.opening_rows[1]))
                    await self._call_handler(call_next, msg, unit_of_work, lookup)
                return
        barrier_monotonic = time.monotonic()
        control_versions = await control.wait_for_barrier()
        async with self._transactions.begin_fenced(
            control_versions, barrier_monotonic, [lookup.query]
        ) as unit_of_work:
            await self._call_handler(call_next, msg, unit_of_work, lookup)

    async def _call_handler(
        self, call_next: NextHandler, batch: Batch, unit_of_work: UnitOfWork, lookup: InboxLookup
    ) -> None:
        new_events = await lookup.claim_new_events(unit_of_work, unit_of_work.opening_rows[0])
        with (
            self.context.scope(UNIT_OF_WORK_KEY, unit_of_work),
            self.context.scope(EVENTS_KEY, new_events),
        ):
            await call_next(batch)


class PacingMiddleware(BaseMiddleware):
    """Passes a batch's events on in parts, each of which gets its own transaction."""

    def __init__(self, msg: Any, /, *, context: ContextRepo, pacer: Pacer) -> None:
        super().__init__(msg, context=context)
        self._pacer = pacer

    async def consume_scope(self, call_next: NextHandler, msg: Batch) -> None:
        """Put each part in the context in turn. After a failure, the inbox skips those before."""
        events: list[SignedEvent[Any]] = self.context.get_local(EVENTS_KEY)
        while events:
            event_count = await self._pacer(events)
            with self.context.scope(EVENTS_KEY, events[:event_count]):
                await retry_on_conflict(lambda: call_next(msg))
            events = events[event_count:]
