"""Runs a subscription on FastStream, and restarts it whenever its consumer fails."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import batched
from typing import Any

from aiokafka import AIOKafkaConsumer
from faststream import AckPolicy, ContextRepo
from faststream.kafka import KafkaBroker
from faststream.kafka.prometheus import KafkaPrometheusMiddleware
from prometheus_client import REGISTRY

from remit_contracts import limits
from remit_runtime import private_apis
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.messaging import clients, repository
from remit_runtime.messaging.brokers import build_connection_options
from remit_runtime.messaging.consumer_session import ConsumerSession, SessionMiddleware
from remit_runtime.messaging.dead_letters import DeadLetterStore
from remit_runtime.messaging.middleware import (
    BisectionMiddleware,
    InboxMiddleware,
    Pacer,
    PacingMiddleware,
    SealMiddleware,
)
from remit_runtime.messaging.offsets import OffsetTracker
from remit_runtime.messaging.subscription import COMPONENT_KEY_PREFIX, TOPIC_IDS_KEY, Subscription
from remit_runtime.messaging.topic_ids import TopicIds
from remit_runtime.resources import ServiceResources

# FastStream sleeps for the batch timeout again after an empty poll, which would delay the next
# record. A poll still returns as soon as a record arrives, so the timeout is centuries long.
_BATCH_TIMEOUT_MS = 10**13
_DATABASE_WAIT_S = 60


@cache
def _get_prometheus_middleware() -> KafkaPrometheusMiddleware:
    return KafkaPrometheusMiddleware(
        registry=REGISTRY, app_name="remit", metrics_prefix="remit_kafka"
    )


async def _skip_decoding(message: object) -> None:
    """Leave the records undecoded, since a seal covers their exact bytes."""


def add_subscriber(broker: KafkaBroker, subscription: Subscription, **options: Any) -> Any:
    """Declare `subscription` on `broker`, and return FastStream's subscriber."""
    subscriber = broker.subscriber(
        *subscription.topic_names,
        group_id=subscription.group_id,
        batch=True,
        batch_timeout_ms=_BATCH_TIMEOUT_MS,
        max_records=limits.BATCH_RECORDS,
        # `OffsetTracker` commits. The other policies skip a failed batch or retry it for ever.
        ack_policy=AckPolicy.MANUAL,
        decoder=_skip_decoding,
        # Otherwise a sender's `reply_to` header would make the service publish there.
        no_reply=True,
        **clients.CONSUMER_OPTIONS,
        **options,
    )
    subscriber(subscription.handler)
    return subscriber


def create_consuming_broker(
    components: Iterable[object],
    middlewares: Sequence[Any],
    topic_ids: TopicIds | None = None,
    **options: Any,
) -> KafkaBroker:
    """Return a broker without a producer, which injects `components` and `topic_ids`."""
    context = {
        COMPONENT_KEY_PREFIX + type(component).__name__: component for component in components
    }
    context[TOPIC_IDS_KEY] = topic_ids or {}
    return KafkaBroker(
        consumer_only=True,
        allow_auto_create_topics=False,
        middlewares=middlewares,
        context=ContextRepo(context),
        # The injected objects need no validation, and a stopping broker cancels its handler.
        serializer=None,
        graceful_timeout=None,
        **options,
    )


class ConsumerGroup:
    """This replica's member of one consumer group.

    `components` are the objects that the handler can `inject`. With `pacer`, it gets each batch
    in parts. `ConsumerSession` describes `serves_only_backlog`.
    """

    def __init__(
        self,
        subscription: Subscription,
        resources: ServiceResources,
        components: Sequence[object],
        pacer: Pacer | None = None,
        serves_only_backlog: Callable[[], bool] | None = None,
    ) -> None:
        self._pacer = pacer
        self._serves_only_backlog = serves_only_backlog
        self.subscription = subscription
        self.has_joined = False
        self._resources = resources
        self._dead_letters = DeadLetterStore(resources.database, resources.transactions)
        self._components = [*components, self._dead_letters]
        self._subscriber: Any = None

    def _list_middlewares(self) -> list[Callable[..., object]]:
        resources = self._resources
        middlewares: list[Callable[..., object]] = [
            _get_prometheus_middleware(),
            partial(BisectionMiddleware, dead_letters=self._dead_letters),
        ]
        if self.subscription.is_sealed:
            control = resources.control if self.subscription.is_fenced else None
            middlewares += [
                partial(
                    SealMiddleware,
                    keyring=resources.keyring,
                    dead_letters=self._dead_letters,
                    parser=self.subscription.parser,
                ),
                *([partial(PacingMiddleware, pacer=self._pacer)] if self._pacer else []),
                partial(InboxMiddleware, transactions=resources.transactions, control=control),
            ]
        return middlewares

    def _create_session(self, database_identity: str, topic_ids: TopicIds) -> ConsumerSession:
        resources = self._resources

        def are_offsets_valid() -> bool:
            is_same_database = resources.database_guard.verified_identity == database_identity
            return is_same_database and not resources.topic_monitor.is_any_replaced(topic_ids)

        return ConsumerSession(
            self.subscription,
            OffsetTracker(resources.database, database_identity, topic_ids, resources.refusals),
            self._get_consumer,
            are_offsets_valid,
            self._mark_joined,
            self._serves_only_backlog,
        )

    def _get_consumer(self) -> AIOKafkaConsumer:
        if self._subscriber is None or self._subscriber.consumer is None:
            raise DependencyUnavailableError(f"{self.subscription.group_id} has no consumer")
        return self._subscriber.consumer

    def _mark_joined(self) -> None:
        self.has_joined = True

    async def run_session(self) -> None:
        """Consume until the consumer fails, or the database or a topic may have been replaced."""
        settings = self._resources.settings
        database_identity = await self._resources.database_guard.wait_for_identity(_DATABASE_WAIT_S)
        if database_identity is None:
            return
        topic_ids = await self._resources.topic_monitor.require_ids(self.subscription.topic_names)
        session = self._create_session(database_identity, topic_ids)
        broker = create_consuming_broker(
            self._components,
            [partial(SessionMiddleware, session=session), *self._list_middlewares()],
            topic_ids,
            logger=session,
            **build_connection_options(settings),
        )
        subscriber = add_subscriber(
            broker, self.subscription, listener=session, group_instance_id=settings.instance
        )
        self._subscriber = subscriber
        clients.install_record_parser()
        try:
            async with asyncio.timeout(clients.CONSUMER_START_TIMEOUT_S):
                await broker.start()
            private_apis.disable_prefetch(subscriber.consumer)
            await session.supervise()
        finally:
            consumer = subscriber.consumer
            self._subscriber = None
            await clients.close_quietly(subscriber.stop())
            if consumer is not None:
                await clients.close_consumer(consumer)

    def owns_all_partitions(self) -> bool:
        """Return whether no other replica is assigned any partition of the group."""
        consumer = self._subscriber and self._subscriber.consumer
        if consumer is None:
            return False
        partition_count = sum(
            len(consumer.partitions_for_topic(topic_name) or ())
            for topic_name in self.subscription.topic_names
        )
        return len(consumer.assignment()) == partition_count

    async def _create_replay_subscriber(self) -> Any:
        """Return a subscriber with the group's handler and no consumer, to pass records to."""
        broker = create_consuming_broker(self._components, self._list_middlewares(), logger=None)
        subscriber = add_subscriber(broker, self.subscription)
        # Neither call does any I/O: they prepare the logger and the handler's injection.
        await broker.connect()
        private_apis.prepare_handler(subscriber)
        return subscriber

    async def handle_missed_records(self) -> None:
        """Handle every partition from its stored offset to its present end, after a restore."""
        topic_ids = await self._resources.topic_monitor.require_ids(self.subscription.topic_names)
        async with self._resources.database.connect() as connection:
            offsets = repository.select_offsets(
                await repository.list_offset_rows(connection), topic_ids
            )
        settings = self._resources.settings
        subscriber = await self._create_replay_subscriber()
        async for records in clients.read_to_end(settings, self.subscription.topic_names, offsets):
            for batch in batched(records, limits.BATCH_RECORDS, strict=False):
                await subscriber.process_message(batch)

    async def retry_dead_letters(self) -> None:
        """Try each dead letter again, since a new release or trust file may accept it.

        Intents are not tried again, because their senders have not been told to expect that.
        """
        if not all(topic.writers for topic in self.subscription.topics):
            return
        subscriber = await self._create_replay_subscriber()
        await self._dead_letters.retry_records(
            self.subscription.topic_names, lambda record: subscriber.process_message((record,))
        )
