"""The life of one FastStream consumer: from joining its group until it fails or must restart.

FastStream swallows an exception and polls the next batch, so a later commit would skip the failed
one. A session therefore handles nothing more after any failure, and its successor starts from the
stored offsets.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from types import TracebackType
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from faststream import BaseMiddleware, ContextRepo

from remit_runtime import private_apis
from remit_runtime.background import wait_for_event
from remit_runtime.errors import DependencyUnavailableError, convert_spurious_cancellation
from remit_runtime.messaging import clients
from remit_runtime.messaging.batch_filler import BatchFiller
from remit_runtime.messaging.middleware import Batch, NextHandler
from remit_runtime.messaging.offsets import OffsetTracker
from remit_runtime.messaging.subscription import Subscription
from remit_runtime.metrics import CONSUMER_LAG

_COMMIT_INTERVAL_S = 1


class ConsumerSession(ConsumerRebalanceListener):  # type: ignore[misc]
    """One consumer's offsets and health. It is also FastStream's listener and logger.

    `get_consumer` returns the aiokafka consumer. The session ends when `are_offsets_valid`
    returns False, because its offsets describe the database and the topics that it started on.
    """

    def __init__(
        self,
        subscription: Subscription,
        offsets: OffsetTracker,
        get_consumer: Callable[[], AIOKafkaConsumer],
        are_offsets_valid: Callable[[], bool],
        on_group_joined: Callable[[], None],
        serves_only_backlog: Callable[[], bool] | None = None,
    ) -> None:
        self._subscription = subscription
        self._offsets = offsets
        self._get_consumer = get_consumer
        self._are_offsets_valid = are_offsets_valid
        self._on_group_joined = on_group_joined
        self._filler = BatchFiller(subscription, get_consumer, serves_only_backlog)
        self._is_assigned = False
        self._has_checked_assignment = False
        self._failure: BaseException | None = None
        self._failed = asyncio.Event()
        # None while a batch is being handled.
        self._idle_since: float | None = time.monotonic()
        self._lagging_positions: Mapping[TopicPartition, int] = {}

    async def on_partitions_revoked(self, revoked: object) -> None:
        """Stop tracking the old assignment."""
        self._offsets.forget_partitions()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """Resume the new assignment from the stored offsets."""
        await self._offsets.resume_partitions(self._get_consumer(), assigned)
        self._on_group_joined()
        self._is_assigned = True

    def log(self, level: int, msg: Any, /, *, exc_info: Any = None, extra: Any = None) -> None:
        """Receive FastStream's log, which is the only report of a failed poll.

        The text is discarded, because it can quote a business value.
        """
        if isinstance(exc_info, Exception):
            self.record_failure(exc_info)

    def record_failure(self, error: BaseException) -> None:
        """End the session because of `error`."""
        self._failure = self._failure or error
        self._failed.set()

    def _is_active(self) -> bool:
        return self._failure is None and self._are_offsets_valid()

    async def handle_batch(self, call_next: NextHandler, batch: Batch) -> None:
        """Pass `batch` on, and advance the offsets only if that succeeds."""
        if self._failure is not None:
            return
        self._idle_since = None
        self._lagging_positions = {}
        with convert_spurious_cancellation():
            batch = await self._filler.fill_batch(batch)
            await self._offsets.report_lost_records(self._get_consumer(), batch.raw_message)
            if not self._are_offsets_valid():
                raise DependencyUnavailableError("the database or a topic may have been replaced")
            await call_next(batch)
        self._offsets.mark_handled(batch.raw_message)
        self._idle_since = time.monotonic()

    async def _check_for_stall(self) -> None:
        """Raise if the consumer has lagged without receiving a batch for a whole interval."""
        idle_since = self._idle_since
        if idle_since is None or time.monotonic() < idle_since + clients.STALL_CHECK_INTERVAL_S:
            return
        async with asyncio.timeout(4 * clients.CALL_TIMEOUT_S):
            positions = await clients.find_lagging_positions(self._get_consumer())
        if self._idle_since == idle_since:
            clients.check_progress(self._lagging_positions, positions)
            self._lagging_positions = positions
            self._idle_since = time.monotonic()

    def _rejoin_if_unassigned(self, consumer: AIOKafkaConsumer) -> None:
        """Ask for one rebalance if the first assignment has no partition of some topic.

        A member with a stable name gets its last assignment back without a rebalance, and that
        one is incomplete if it was made while a topic was missing.
        """
        if not self._is_assigned or self._has_checked_assignment:
            return
        self._has_checked_assignment = True
        assigned_topics = {partition.topic for partition in consumer.assignment()}
        if assigned_topics != set(self._subscription.topic_names):
            private_apis.request_rebalance(consumer)

    async def supervise(self) -> None:
        """Commit offsets and watch for a stall. Return or raise when the session must end."""
        while self._is_active():
            await wait_for_event(self._failed, _COMMIT_INTERVAL_S)
            consumer = self._get_consumer()
            self._rejoin_if_unassigned(consumer)
            CONSUMER_LAG.labels(self._subscription.group_id).set(
                self._offsets.compute_lag(consumer)
            )
            await self._offsets.commit_offsets(consumer)
            await self._check_for_stall()
        if self._failure is not None:
            raise self._failure


class SessionMiddleware(BaseMiddleware):
    """The outermost middleware. It passes each batch, and every failure, to the session."""

    def __init__(self, msg: Any, /, *, context: ContextRepo, session: ConsumerSession) -> None:
        super().__init__(msg, context=context)
        self._session = session

    async def consume_scope(self, call_next: NextHandler, msg: Batch) -> None:
        """Let the session handle the batch."""
        await self._session.handle_batch(call_next, msg)

    async def after_processed(
        self,
        exc_type: type[BaseException] | None = None,
        exc_val: BaseException | None = None,
        exc_tb: TracebackType | None = None,
    ) -> bool:
        """End the session after any error, including one from FastStream's own parser."""
        if isinstance(exc_val, Exception):
            self._session.record_failure(exc_val)
        return False
