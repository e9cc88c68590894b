"""aiokafka consumers for the readers that need `seek`, with timeouts on calls that can hang."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.cluster import ClusterMetadata

from remit_contracts import topics
from remit_contracts.events import SignedEvent, parse_event, verify_record
from remit_contracts.events.envelope import EventParser
from remit_contracts.kafka_settings import KafkaSettings
from remit_contracts.keys import Trust
from remit_runtime import private_apis
from remit_runtime.errors import DependencyUnavailableError, convert_spurious_cancellation
from remit_runtime.messaging.record_batches import decompress_batches

RecordsByPartition = dict[TopicPartition, list[ConsumerRecord]]

CALL_TIMEOUT_S = 10
CONSUMER_START_TIMEOUT_S = 30
# A consumer that receives nothing for this long is checked for lag.
STALL_CHECK_INTERVAL_S = 5
# At aiokafka's 100 ms, reconnecting takes more CPU during an outage than working does.
RETRY_BACKOFF_MS = 400
# What one fetch takes from one broker, unless a single batch of records is larger.
FETCH_BYTES = 2 * 1024 * 1024
CONSUMER_OPTIONS: dict[str, Any] = {
    "auto_offset_reset": "earliest",
    # An agent that aborts a transaction has not sent its intents.
    "isolation_level": "read_committed",
    "fetch_max_bytes": FETCH_BYTES,
    "fetch_max_wait_ms": 2000,
    "session_timeout_ms": 6000,
    "heartbeat_interval_ms": 1500,
    "rebalance_timeout_ms": 6000,
}
_CLOSE_TIMEOUT_S = 2


def install_record_parser() -> None:
    """Keep a batch that aiokafka cannot parse, or that expands, from stopping any consumer."""
    private_apis.patch_record_parsing(partial(decompress_batches, max_fetch_bytes=FETCH_BYTES))


async def close_quietly(closing: Awaitable[object]) -> None:
    """Await `closing` briefly, and ignore its failure. aiokafka's hangs while Kafka is down."""
    with contextlib.suppress(Exception), convert_spurious_cancellation():
        await asyncio.wait_for(closing, _CLOSE_TIMEOUT_S)


async def close_consumer(consumer: AIOKafkaConsumer) -> None:
    """Stop `consumer`, and close its connections even if that times out."""
    await close_quietly(consumer.stop())
    await close_quietly(private_apis.get_consumer_client(consumer).close())


@contextlib.asynccontextmanager
async def open_consumer(settings: KafkaSettings) -> AsyncIterator[AIOKafkaConsumer]:
    """Yield a started consumer that belongs to no group."""
    install_record_parser()
    consumer = AIOKafkaConsumer(
        **settings.build_client_options(),
        **CONSUMER_OPTIONS,
        enable_auto_commit=False,
        retry_backoff_ms=RETRY_BACKOFF_MS,
    )
    try:
        await asyncio.wait_for(consumer.start(), CONSUMER_START_TIMEOUT_S)
        private_apis.disable_prefetch(consumer)
        yield consumer
    finally:
        await close_consumer(consumer)


async def fetch_metadata(consumer: AIOKafkaConsumer) -> ClusterMetadata:
    """Return the metadata of every topic that the consumer's user may see."""
    client = private_apis.get_consumer_client(consumer)
    return await asyncio.wait_for(client.fetch_all_metadata(), CALL_TIMEOUT_S)


async def get_positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    """Return the next offset to read in each assigned partition.

    It can be past the last record's, because a transactional writer such as a mirror also writes
    markers, which a consumer skips.
    """
    async with asyncio.timeout(CALL_TIMEOUT_S):
        return {
            partition: await consumer.position(partition) for partition in consumer.assignment()
        }


async def find_lagging_positions(consumer: AIOKafkaConsumer) -> dict[TopicPartition, int]:
    """Return the position of each assigned partition that has unread records."""
    partitions = list(consumer.assignment())
    if not partitions:
        return {}
    end_offsets = await consumer.end_offsets(partitions)
    positions = await get_positions(consumer)
    return {
        partition: position
        for partition, position in positions.items()
        if position < end_offsets.get(partition, 0)
    }


def check_progress(
    earlier_positions: Mapping[TopicPartition, int], positions: Mapping[TopicPartition, int]
) -> None:
    """Raise if a consumer that lagged at `earlier_positions` has not advanced in any partition."""
    if earlier_positions and earlier_positions.items() <= positions.items():
        raise DependencyUnavailableError(
            f"a consumer lags in {len(earlier_positions)} partitions and receives no records"
        )


async def fetch_records(consumer: AIOKafkaConsumer) -> RecordsByPartition:
    """Return the records that arrive next, or none if there are no more for now.

    Raise `DependencyUnavailableError` if the consumer lags and receives nothing.
    """
    timeout_ms = STALL_CHECK_INTERVAL_S * 1000
    async with asyncio.timeout(4 * CALL_TIMEOUT_S):
        records: RecordsByPartition = await consumer.getmany(timeout_ms=timeout_ms)
        if records:
            return records
        positions = await find_lagging_positions(consumer)
        records = await consumer.getmany(timeout_ms=timeout_ms if positions else 0)
        if positions and not records:
            check_progress(positions, await find_lagging_positions(consumer))
        return records


async def _find_unread_ranges(
    consumer: AIOKafkaConsumer,
    topic_names: Collection[str],
    start: int | Mapping[TopicPartition, int],
) -> dict[TopicPartition, range]:
    metadata = await fetch_metadata(consumer)
    partitions = []
    for topic_name in topic_names:
        numbers = metadata.partitions_for_topic(topic_name)
        if not numbers:
            raise DependencyUnavailableError(f"Kafka has no metadata for {topic_name} yet")
        partitions += [TopicPartition(topic_name, number) for number in numbers]

    end_offsets = await consumer.end_offsets(partitions)
    first_offsets = await consumer.beginning_offsets(partitions)
    if isinstance(start, int):
        matches = await consumer.offsets_for_times(dict.fromkeys(partitions, start))
        start = {
            partition: match.offset if match else end_offsets[partition]
            for partition, match in matches.items()
        }
    ranges = {}
    for partition in partitions:
        start_offset = max(start.get(partition, 0), first_offsets[partition])
        if start_offset < end_offsets[partition]:
            ranges[partition] = range(start_offset, end_offsets[partition])
    return ranges


async def read_to_end(
    settings: KafkaSettings, topic_names: Collection[str], start: int | Mapping[TopicPartition, int]
) -> AsyncIterator[list[ConsumerRecord]]:
    """Yield the records up to the topics' present ends. `start` is offsets, or a time in ms."""
    async with open_consumer(settings) as consumer:
        async with asyncio.timeout(CALL_TIMEOUT_S):
            ranges = await _find_unread_ranges(consumer, topic_names, start)
        if ranges:
            consumer.assign(list(ranges))
        for partition, offsets in ranges.items():
            consumer.seek(partition, offsets.start)
        unfinished_partitions = set(ranges)
        while unfinished_partitions:
            for records in (await fetch_records(consumer)).values():
                yield records
            positions = await get_positions(consumer)
            unfinished_partitions = {
                partition
                for partition in unfinished_partitions
                if positions[partition] < ranges[partition].stop
            }


def restore_record(
    topic: str,
    partition: int,
    offset: int,
    value: bytes,
    *,
    timestamp_ms: int,
    timestamp_type: int = 0,
    headers: Sequence[tuple[str, bytes]] = (),
) -> ConsumerRecord:
    """Return a record that was stored in the database, in the form in which Kafka delivers one."""
    return ConsumerRecord(
        topic=topic,
        partition=partition,
        offset=offset,
        timestamp=timestamp_ms,
        timestamp_type=timestamp_type,
        key=None,
        value=value,
        checksum=None,
        serialized_key_size=0,
        serialized_value_size=len(value),
        headers=headers,
    )


def get_header(record: ConsumerRecord, name: str) -> bytes:
    """Return the first header called `name`, or empty bytes if there is none."""
    for key, value in record.headers:
        if key == name:
            return value or b""
    return b""


def get_record_size(record: ConsumerRecord) -> int:
    """Return the number of bytes in the value and the headers of `record`."""
    size_bytes = len(record.value or b"")
    for _, value in record.headers:
        size_bytes += len(value or b"")
    return size_bytes


def read_signed_event(
    record: ConsumerRecord, trust: Trust, parser: EventParser = parse_event
) -> SignedEvent[Any]:
    """Verify the seal and the values of `record`. Raise `RefusalError` if either is wrong."""
    seal = get_header(record, topics.SEAL_HEADER).decode("latin-1")
    disclosures = get_header(record, topics.VALUES_HEADER)
    return verify_record(record.value or b"", seal, disclosures, trust, record.timestamp, parser)
