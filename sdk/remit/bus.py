"""Submits intents through Kafka, for agents that send many."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Self

lazy from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
lazy from aiokafka.errors import KafkaError

from remit._extras import require_extra
from remit._record_verifier import RecordVerifier
from remit.agent import AsyncAgent, to_mandate
from remit.errors import Refused, Unavailable
from remit.mandate import Mandate
from remit.outcome import AsyncOutcome
from remit_contracts import intents, limits, topics
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import OutcomeReported
from remit_contracts.types import Json
lazy from remit_contracts.kafka_settings import KafkaSettings as KafkaSettings

require_extra("bus", "Kafka support")

_POLL_TIMEOUT_MS = 1000
_RECONNECT_DELAY_S = 1
_STOP_TIMEOUT_S = 5
_MIN_CONNECT_TIMEOUT_S = 10

_log = logging.getLogger("remit.bus")


async def _stop_consumer(consumer: AIOKafkaConsumer) -> None:
    """Stop `consumer`. If it has failed, that can hang, or raise its own tasks' errors."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_STOP_TIMEOUT_S):
            await asyncio.gather(consumer.stop(), return_exceptions=True)


def _build_outcome(record: SignedEvent[OutcomeReported]) -> intents.Outcome:
    fields = {}
    for name in intents.Outcome.model_fields:
        if name in intents.OUTCOME_VALUES:
            fields[name] = record.values.get(name)
        else:
            fields[name] = getattr(record.data, name)
    return intents.Outcome(**fields)


class Bus:
    """Sends an agent's intents through Kafka instead of HTTP, for high throughput.

    Use it as `async with Bus(agent) as bus`, which raises `Unavailable` if it cannot connect to
    Kafka or read the agent's outcomes topic. Once connected, it reconnects by itself.

    Args:
        kafka: The agent's Kafka user, from `remit bus-user agent NAME`. The default is read from
            the `REMIT_KAFKA*` variables.
    """

    def __init__(self, agent: AsyncAgent, kafka: KafkaSettings | None = None) -> None:
        self._agent = agent
        self._kafka = kafka or KafkaSettings()
        self._outcome_futures: dict[str, asyncio.Future[intents.Outcome]] = {}
        self._exit_stack = AsyncExitStack()
        self._verifier = RecordVerifier(agent)

    async def __aenter__(self) -> Self:
        await self._verifier.refresh_keys()
        try:
            async with AsyncExitStack() as exit_stack:
                async with asyncio.timeout(
                    max(self._agent.retry_timeout_s, _MIN_CONNECT_TIMEOUT_S)
                ):
                    await self._connect(exit_stack)
                reader_task = asyncio.create_task(self._read_outcomes())
                exit_stack.callback(reader_task.cancel)
                self._exit_stack = exit_stack.pop_all()
        except (KafkaError, OSError) as error:
            raise Unavailable(
                f"could not connect to Kafka and find the end of {self._partition.topic} "
                f"({type(error).__name__})"
            ) from error
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    @property
    def _partition(self) -> TopicPartition:
        topic = topics.OUTCOMES.get_member_name(self._agent.tenant, self._agent.name)
        return TopicPartition(topic, 0)

    async def _connect(self, exit_stack: AsyncExitStack) -> None:
        """Start the producer, and a consumer at the end of the outcomes topic."""
        self._producer = AIOKafkaProducer(
            **self._kafka.build_client_options(),
            acks="all",
            enable_idempotence=True,
            max_batch_size=limits.INTENT_BYTES,
        )
        exit_stack.push_async_callback(self._producer.stop)
        await self._producer.start()
        self._consumer = self._create_consumer()
        exit_stack.push_async_callback(lambda: _stop_consumer(self._consumer))
        await self._consumer.start()
        self._consumer.assign([self._partition])
        await self._consumer.seek_to_end(self._partition)
        self._next_offset: int = await self._consumer.position(self._partition)

    def _create_consumer(self) -> AIOKafkaConsumer:
        # An offset is out of range if the topic was recreated, and then all its records are new.
        return AIOKafkaConsumer(**self._kafka.build_client_options(), auto_offset_reset="earliest")

    async def _replace_consumer(self) -> None:
        """Continue with a new consumer, since one whose fetcher has failed never recovers."""
        await _stop_consumer(self._consumer)
        self._consumer = self._create_consumer()
        await self._consumer.start()
        self._consumer.assign([self._partition])
        self._consumer.seek(self._partition, self._next_offset)

    async def _read_outcomes(self) -> None:
        """Read the outcomes topic until this task is cancelled."""
        has_failed = False
        while True:
            try:
                if has_failed:
                    await self._replace_consumer()
                    has_failed = False
                await self._poll_outcomes()
            # aiokafka lets the cancellation of its own tasks escape.
            except (Exception, asyncio.CancelledError) as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                _log.warning("could not read outcomes (%s); reconnecting", type(error).__name__)
                has_failed = True
                await asyncio.sleep(_RECONNECT_DELAY_S)

    async def _poll_outcomes(self) -> None:
        """Resolve the future of each intent whose outcome arrives."""
        batches = await self._consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)
        for record in await self._verifier.verify_batches(batches.values()):
            if not isinstance(record.data, OutcomeReported):
                continue
            future = self._outcome_futures.get(record.data.intent or "")
            if future and not future.done():
                future.set_result(_build_outcome(record))
        for records in batches.values():
            self._next_offset = records[-1].offset + 1

    async def _produce(self, mandate: Mandate, body: bytes) -> None:
        """Write a submission to the intents topic, and wait for the broker's acknowledgment."""
        if len(body) > limits.INTENT_BYTES:
            detail = f"an intent may take at most {limits.INTENT_BYTES} bytes"
            raise Refused(Reason.from_code(ErrorCode.TOO_LARGE, "request", detail))
        try:
            await self._producer.send_and_wait(topics.INTENTS.name, body, mandate.task.encode())
        except KafkaError as error:
            raise Unavailable(
                f"Kafka did not acknowledge the intent ({type(error).__name__}); "
                "send it again with the same key"
            ) from error

    async def publish(
        self,
        mandate: Mandate | str,
        tool: str,
        params: Mapping[str, Json],
        *,
        key: str | None = None,
    ) -> str:
        """Send an intent without waiting for its outcome. The arguments are as in `Agent.act`.

        Returns:
            The intent's `jti`, once Kafka has stored it. The events on the agent's outcomes topic
            refer to the intent by this id.

        Raises:
            Refused: The intent is malformed or too large.
            Unavailable: Kafka did not acknowledge the intent. Send it again with the same `key`.
        """
        mandate = to_mandate(mandate)
        intent_client = self._agent._intent_client
        await intent_client.refresh_token(mandate)
        jti, body = intent_client.build_submission(self._agent.tenant, mandate, tool, params, key)
        await self._produce(mandate, body)
        return jti

    async def act(
        self,
        mandate: Mandate | str,
        tool: str,
        params: Mapping[str, Json],
        *,
        key: str | None = None,
        wait: float = limits.WAIT_S,
    ) -> AsyncOutcome:
        """Send an intent and return its outcome. The arguments are as in `Agent.act`.

        Raises:
            Refused: The intent is malformed or too large.
            Unavailable: Kafka did not acknowledge the intent, or no outcome arrived within `wait`
                seconds, as when the action is still running. Send the intent again with the same
                `key`.
        """
        mandate = to_mandate(mandate)
        intent_client = self._agent._intent_client
        await intent_client.refresh_token(mandate)
        jti, body = intent_client.build_submission(self._agent.tenant, mandate, tool, params, key)
        self._outcome_futures[jti] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(wait):
                await self._produce(mandate, body)
                response = await self._outcome_futures[jti]
                return AsyncOutcome(response, partial(intent_client.poll_outcome, mandate))
        except TimeoutError:
            raise Unavailable(
                "no outcome came in time; send the intent again with the same key"
            ) from None
        finally:
            del self._outcome_futures[jti]
