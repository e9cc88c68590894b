"""Decides how long a consumer waits for more records before it handles a batch."""

import asyncio
from collections.abc import Callable, Sequence

from aiokafka import AIOKafkaConsumer, ConsumerRecord

from remit_contracts import limits
from remit_contracts.events.envelope import build_type_marker
from remit_runtime.batching import AdaptiveLinger
from remit_runtime.messaging import clients
from remit_runtime.messaging.middleware import Batch, replace_records
from remit_runtime.messaging.subscription import Subscription

_DEFERRAL_TIMEOUT_MS = 25
_BACKLOG_LINGER_S = 0.15
_REFETCH_TIMEOUT_MS = 20


def _is_batch_small(records: Sequence[ConsumerRecord]) -> bool:
    """Return whether the records of another fetch fit into the batch."""
    if len(records) >= limits.BATCH_RECORDS // 2:
        return False
    return sum(map(clients.get_record_size, records)) < clients.FETCH_BYTES // 2


class BatchFiller:
    """Adds records to a batch. While `serves_only_backlog`, nobody waits, so the linger is long."""

    def __init__(
        self,
        subscription: Subscription,
        get_consumer: Callable[[], AIOKafkaConsumer],
        serves_only_backlog: Callable[[], bool] | None,
    ) -> None:
        self._subscription = subscription
        self._get_consumer = get_consumer
        self._serves_only_backlog = serves_only_backlog
        self._linger = AdaptiveLinger(subscription.linger_s)

    def _is_deferrable(self, records: Sequence[ConsumerRecord]) -> bool:
        """Return whether no record is urgent. Only timing depends on this unverified guess."""
        payload_type = self._subscription.deferrable_type
        if payload_type is None:
            return False
        type_field = build_type_marker(payload_type)
        return all(type_field in (record.value or b"") for record in records)

    async def _poll_records(self, max_count: int, timeout_ms: int) -> list[ConsumerRecord]:
        polled = await self._get_consumer().getmany(timeout_ms=timeout_ms, max_records=max_count)
        return [record for records in polled.values() for record in records]

    async def _fill_background_batch(self, batch: Batch) -> Batch:
        """Linger if the batch is small, then poll until it is full or Kafka has no backlog."""
        records = list(batch.raw_message)
        if _is_batch_small(records):
            await asyncio.sleep(self._subscription.linger_s)
        size_bytes = sum(map(clients.get_record_size, records))
        # The first poll returns what was fetched before the linger, so its size shows nothing.
        is_first_poll = True
        while len(records) < limits.BACKGROUND_BATCH_RECORDS and size_bytes < limits.BATCH_BYTES:
            free_count = limits.BACKGROUND_BATCH_RECORDS - len(records)
            new_records = await self._poll_records(free_count, _REFETCH_TIMEOUT_MS)
            records += new_records
            size_bytes += sum(map(clients.get_record_size, new_records))
            if not new_records or (not is_first_poll and _is_batch_small(new_records)):
                break
            is_first_poll = False
        return replace_records(batch, records)

    async def fill_batch(self, batch: Batch) -> Batch:
        """Linger if the batch is small, and add the records that arrived meanwhile."""
        if self._subscription.always_linger:
            return await self._fill_background_batch(batch)
        records = list(batch.raw_message)
        if _is_batch_small(records):
            if self._serves_only_backlog and self._serves_only_backlog():
                await asyncio.sleep(_BACKLOG_LINGER_S)
            else:
                await self._linger.wait_for_linger()
            timeout_ms = _DEFERRAL_TIMEOUT_MS if self._is_deferrable(records) else 0
            records += await self._poll_records(limits.BATCH_RECORDS - len(records), timeout_ms)
        self._linger.record_batch_size(len(records))
        return replace_records(batch, records)
