"""Watches whether a service's topics exist, and whether any has been replaced by another."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from remit_contracts import topics
from remit_contracts.kafka_settings import KafkaSettings
from remit_contracts.types import ServiceName
from remit_runtime import private_apis
from remit_runtime.batching import Batcher
from remit_runtime.errors import DependencyUnavailableError, convert_spurious_cancellation
from remit_runtime.messaging import clients
from remit_runtime.messaging.topic_ids import TopicIds, fetch_topic_ids
from remit_runtime.metrics import MISSING_TOPICS

_REQUEST_TIMEOUT_S = 3
# During an outage, the callers that arrive within this time share one failed connection attempt.
_CONNECT_INTERVAL_S = 0.25
_MAX_CALLERS = 1_000_000


def list_used_topics(service_name: ServiceName) -> list[str]:
    """Return the topics that a service reads or writes, except those named for a tenant."""
    return [
        topic.name
        for topic in topics.TOPICS
        if not topic.owner and service_name in (*topic.readers, *topic.writers)
    ]


class TopicMonitor:
    """Asks Kafka about topics, on a connection that no long poll occupies."""

    def __init__(self, settings: KafkaSettings, topic_names: Collection[str]) -> None:
        self._settings = settings
        self._topic_names = topic_names
        self._topic_ids = TopicIds({})
        self._ids_batcher = Batcher(self._fetch_ids, _MAX_CALLERS)
        self._connect_lock = asyncio.Lock()
        self._next_connect_at = 0.0
        self._exit_stack = AsyncExitStack()
        self._consumer: AIOKafkaConsumer | None = None

    async def refresh_ids(self) -> TopicIds:
        """Return the ids that the existing topics have now."""
        return await self._ids_batcher.submit(None)

    async def require_ids(self, topic_names: Collection[str] | None = None) -> TopicIds:
        """Return the present ids of `topic_names`, or of all topics. Raise if one is missing."""
        topic_names = self._topic_names if topic_names is None else topic_names
        topic_ids = await self.refresh_ids()
        missing_names = [name for name in topic_names if name not in topic_ids]
        if missing_names:
            raise DependencyUnavailableError(
                f"run `remit setup`, because Kafka lacks or hides {', '.join(missing_names)}"
            )
        return TopicIds({name: topic_ids[name] for name in topic_names})

    async def get_recent_ids(self, topic_names: Collection[str]) -> TopicIds:
        """Return the ids that `topic_names` had when last seen. Ask only if one was missing."""
        if all(name in self._topic_ids for name in topic_names):
            return self._topic_ids
        return await self.require_ids(topic_names)

    def is_any_replaced(self, topic_ids: TopicIds) -> bool:
        """Return whether any topic in `topic_ids` had another id when it was last seen."""
        return any(
            self._topic_ids.get(name, topic_id) != topic_id for name, topic_id in topic_ids.items()
        )

    async def fetch_end_offsets(
        self, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """Return the offset that the next record of each partition will have."""
        async with self._borrow_consumer() as consumer:
            return dict(await consumer.end_offsets(partitions))

    async def close(self) -> None:
        """Close the connection. The next request opens another."""
        self._consumer = None
        await self._exit_stack.pop_all().aclose()

    async def _fetch_ids(self, callers: list[None]) -> list[TopicIds]:
        async with self._borrow_consumer() as consumer:
            client = private_apis.get_consumer_client(consumer)
            self._topic_ids = await fetch_topic_ids(client, self._topic_names)
        MISSING_TOPICS.set(len(self._topic_names) - len(self._topic_ids))
        return [self._topic_ids] * len(callers)

    async def _connect(self) -> AIOKafkaConsumer:
        async with self._connect_lock:
            if self._consumer is None:
                await asyncio.sleep(self._next_connect_at - time.monotonic())
                self._next_connect_at = time.monotonic() + _CONNECT_INTERVAL_S
                opening = clients.open_consumer(self._settings)
                self._consumer = await self._exit_stack.enter_async_context(opening)
            return self._consumer

    @asynccontextmanager
    async def _borrow_consumer(self) -> AsyncIterator[AIOKafkaConsumer]:
        """Limit the block's duration, and discard the connection if the block fails."""
        consumer = None
        try:
            with convert_spurious_cancellation():
                async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                    consumer = await self._connect()
                    yield consumer
        except Exception as error:
            if consumer is not None and consumer is self._consumer:
                await self.close()
            raise DependencyUnavailableError(
                f"Kafka did not answer, or refused this service's user ({type(error).__name__}); "
                "if it has lost its data, run `remit setup`"
            ) from None
