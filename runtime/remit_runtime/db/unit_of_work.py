"""One PostgreSQL transaction and the events that it emits. They commit together or not at all."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import psycopg
from sqlalchemy.ext.asyncio import AsyncConnection

from remit_contracts.decisions import ControlVersions
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.events import EventPayload, encode_event
from remit_contracts.events.actions import ActionEvent
from remit_contracts.types import ServiceName, generate_id
from remit_rules.tombstones import Tombstone
from remit_runtime.clock import Clock
from remit_runtime.db.write_buffer import BufferedConnection
from remit_runtime.errors import StaleControlStateError

ENTER_FENCE_SQL = "SELECT directory, revocations, clock FROM enter_fence()"


class UnsealedMessage(NamedTuple):
    """A message that is sealed when its transaction commits."""

    topic: str
    key: str
    value: bytes
    disclosures: bytes


class BarrierTime(NamedTuple):
    """The moment before a barrier, on this process's monotonic clock and on PostgreSQL's."""

    monotonic_s: float
    database_time: datetime


class UnitOfWork(BufferedConnection):
    """An open transaction. `TransactionManager` creates it and commits it.

    The callbacks in `after_commit` run only if it commits, and those in `after_end` then run in any
    case. After the commit, `publish_task` tells whether Kafka acknowledged its events; it is None
    if publishing was left to the outbox's retry.
    """

    def __init__(
        self,
        pooled: AsyncConnection,
        driver: psycopg.AsyncConnection[Any],
        service_name: ServiceName,
        clock: Clock,
    ) -> None:
        super().__init__(pooled, driver)
        self._service_name = service_name
        self._clock = clock
        self._fence_time: datetime | None = None
        self._barrier_time: BarrierTime | None = None
        self.opening_rows: list[tuple[Any, ...]] = []
        self.messages: list[UnsealedMessage] = []
        self.event_counts: Counter[str] = Counter()
        self.decision_counts: Counter[tuple[str, str]] = Counter()
        self.purge_counts: Counter[tuple[str, str]] = Counter()
        self.after_commit: list[Callable[[], object]] = []
        self.after_end: list[Callable[[], object]] = []
        self.publish_task: asyncio.Task[bool] | None = None

    @property
    def fence_time(self) -> datetime:
        """PostgreSQL's time when this transaction acquired the fence lock."""
        if self._fence_time is None:
            raise RuntimeError("fence_time was read in a transaction without the fence lock")
        return self._fence_time

    @property
    def barrier_time(self) -> BarrierTime:
        """When the barrier began. PostgreSQL's time errs on the late side."""
        if self._barrier_time is None:
            raise RuntimeError("barrier_time was read in a transaction that was not given one")
        return self._barrier_time

    async def begin(
        self,
        control_versions: ControlVersions | None,
        barrier_monotonic: float | None = None,
        queries: Sequence[str] = (),
    ) -> None:
        """Start the transaction, with the fence lock if `control_versions` is given.

        Each of `queries` returns one row. They share the round trip, and fill `opening_rows`.
        """
        if control_versions is None:
            self.opening_rows = await self._fetch_each_row(["BEGIN", *queries])
            return
        begun_monotonic = time.monotonic()
        fence_row, *self.opening_rows = await self._fetch_each_row(
            ["BEGIN", ENTER_FENCE_SQL, *queries]
        )
        self._check_fence(control_versions, *fence_row)
        if barrier_monotonic is not None:
            elapsed = timedelta(seconds=begun_monotonic - barrier_monotonic)
            self._barrier_time = BarrierTime(barrier_monotonic, self.fence_time - elapsed)

    async def acquire_fence_lock(self, control_versions: ControlVersions) -> None:
        """Keep the fence from moving until the commit.

        Raise `StaleControlStateError` if the fence is already newer than `control_versions`, the
        versions on which this transaction's decisions are based.
        """
        await self.flush()
        (fence_row,) = await self._fetch_each_row([ENTER_FENCE_SQL])
        self._check_fence(control_versions, *fence_row)

    async def _fetch_each_row(self, statements: Sequence[str]) -> list[tuple[Any, ...]]:
        """Send `statements` in one message, and return the rows of those that are queries."""
        cursor = await self._driver.execute("; ".join(statements), prepare=False)
        rows = []
        for statement in statements:
            if statement != "BEGIN":
                rows += await cursor.fetchall()
            cursor.nextset()
        return rows

    def _check_fence(
        self, control_versions: ControlVersions, directory: int, revocations: int, clock: datetime
    ) -> None:
        fence = ControlVersions(directory=directory, revocations=revocations)
        if not control_versions.covers(fence):
            raise StaleControlStateError(
                f"control versions ({control_versions}) are older than the fence ({fence})"
            )
        self._fence_time = clock

    async def commit(self) -> None:
        """Send the buffered writes, and commit."""
        await self.flush_for_commit()
        cursor = await self._driver.execute("COMMIT", prepare=False)
        # PostgreSQL answers the commit of a failed transaction with a rollback, and no error.
        if cursor.statusmessage != "COMMIT":
            raise RuntimeError("the transaction continued after one of its statements had failed")

    async def roll_back(self) -> None:
        """Undo the transaction. If the connection is broken, the server has already done so."""
        with suppress(psycopg.Error):
            await self._driver.rollback()

    def emit_event(
        self,
        payload: EventPayload,
        tenant: str,
        partition_key: str,
        disclosures: Disclosures = NO_DISCLOSURES,
        *,
        trace_id: str = "",
        topic: str = "",
    ) -> str:
        """Publish an event after the commit, and return its id.

        The digests of `disclosures` are added to `payload`. Events with the same `partition_key`
        keep their order within a topic. `topic` overrides that of the payload's type.
        """
        event_id = generate_id()
        payload.digests.update(disclosures.digests)
        encoded_event = encode_event(
            payload,
            id=event_id,
            service=self._service_name,
            time=self._clock(),
            tenant=tenant,
            key=partition_key,
            trace=trace_id or event_id,
        )
        topic = topic or payload.TOPIC.name
        self.emit_message(topic, partition_key, encoded_event, disclosures.serialize())
        self.event_counts[payload.TYPE] += 1
        # Not `getattr`, because pydantic is slow to report that an attribute is missing.
        decision = vars(payload).get("decision")
        if isinstance(payload, ActionEvent) and decision:
            code = payload.reason.code if payload.reason else ""
            self.decision_counts[decision.verdict, code] += 1
        return event_id

    def emit_message(
        self, topic: str, partition_key: str, value: bytes, disclosures: bytes = b""
    ) -> None:
        """Publish `value`, which need not be an event, after the commit."""
        self.messages.append(UnsealedMessage(topic, partition_key, value, disclosures))

    def increment_purge_count(
        self, tombstone: Tombstone | None, kind: str, signed_at: datetime | None
    ) -> None:
        """Count work that `tombstone` ended. Work signed after it is a refusal, and not counted."""
        if tombstone and (signed_at is None or signed_at < tombstone.recorded_at):
            self.purge_counts[tombstone.id, kind] += 1
