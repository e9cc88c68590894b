"""Every use of a library's private name. `check_private_apis` verifies them at start-up.

Several uses are assignments, which would silently do nothing after an upgrade renamed the name.
"""

from collections.abc import Callable, Iterable
from typing import Any

import aiohttp
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer import fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy
from faststream.kafka import KafkaBroker
from faststream.kafka.publisher.producer import AioKafkaFastProducerImpl
from faststream.kafka.subscriber.usecase import BatchSubscriber

from remit_runtime.errors import ConfigurationError

_NO_PREFETCH_BACKOFF_S = 3600
# Each class, with the attributes that its constructor must assign.
_REQUIRED_ATTRIBUTES: Iterable[tuple[type, str]] = (
    (aiohttp.ClientSession, "_retry_connection"),
    (AIOKafkaConsumer, "_client"),
    (AIOKafkaConsumer, "_coordinator"),
    (AIOKafkaConsumer, "_fetcher"),
    (fetcher.Fetcher, "_prefetch_backoff"),
    (AioKafkaFastProducerImpl, "_producer"),
    (_DefaultRecordBatchPy, "_buffer"),
    (_MemoryRecordsPy, "_next_slice"),
)
_REQUIRED_MEMBERS: Iterable[tuple[Any, str]] = (
    (AIOKafkaAdminClient, "_send_request"),
    (_MemoryRecordsPy, "_cache_next"),
    (fetcher, "MemoryRecords"),
    (GroupCoordinator, "request_rejoin"),
    (BatchSubscriber, "_build_fastdepends_model"),
)


def check_private_apis() -> None:
    """Raise `ConfigurationError` if an installed library lacks a name that this module uses."""
    missing_names = [
        f"{owner.__name__}.{name}"
        for owner, name in _REQUIRED_ATTRIBUTES
        if name not in vars(owner)["__init__"].__code__.co_names
    ]
    missing_names += [
        f"{owner.__name__}.{name}" for owner, name in _REQUIRED_MEMBERS if not hasattr(owner, name)
    ]
    if missing_names:
        raise ConfigurationError(
            f"the installed libraries lack {', '.join(missing_names)}; "
            "install the versions in requirements.lock"
        )


def disable_request_retry(session: aiohttp.ClientSession) -> None:
    """Stop aiohttp from resending a PUT or DELETE after a dropped connection.

    At-most-once delivery depends on this.
    """
    session._retry_connection = False


def disable_prefetch(consumer: AIOKafkaConsumer) -> None:
    """Stop a started consumer from fetching while it still has unread records.

    Otherwise a long poll for the idle partitions would delay the next fetch for a busy one.
    """
    consumer._fetcher._prefetch_backoff = _NO_PREFETCH_BACKOFF_S


def request_rebalance(consumer: AIOKafkaConsumer) -> None:
    """Have `consumer` join its group again. If it is the leader, the partitions are reassigned."""
    consumer._coordinator.request_rejoin()


def get_consumer_client(consumer: AIOKafkaConsumer) -> AIOKafkaClient:
    """Return the object that owns the connections and the metadata of `consumer`."""
    return consumer._client


def get_broker_producer(broker: KafkaBroker) -> AIOKafkaProducer:
    """Return the aiokafka producer of a connected `broker`."""
    wrapper: Any = broker.config.producer
    return wrapper._producer.producer


async def send_admin_request(client: AIOKafkaAdminClient, request: object) -> Any:
    """Send a request for which aiokafka's admin client has no method."""
    return await client._send_request(request)


class _LenientBuffer(bytearray):
    """A buffer whose slices replace undecodable bytes instead of raising."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientRecords(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        batch = _DefaultRecordBatchPy(self._next_slice)
        batch._buffer = _LenientBuffer(batch._buffer)
        self._cache_next()
        return batch


def parse_records(data: bytes) -> Any:
    """Return aiokafka's compiled parser for `data`, or the lenient one if that would raise.

    It raises on a header name that is not UTF-8, which would block the partition.
    """
    trial_records = MemoryRecords(data)
    try:
        while trial_records.has_next():
            for _ in trial_records.next_batch():
                pass
    except UnicodeDecodeError:
        return _LenientRecords(data)
    return MemoryRecords(data)


def patch_record_parsing(decompress: Callable[[bytes], bytes]) -> None:
    """Have aiokafka pass each partition's fetched data through `decompress` and `parse_records`."""
    fetcher.MemoryRecords = lambda data: parse_records(decompress(data))


def prepare_handler(subscriber: Any) -> None:
    """Set up the injection of a FastStream subscriber's handler, without starting its consumer."""
    subscriber._build_fastdepends_model()
