"""How `Bus` reports a failure of Kafka."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaTimeoutError,
    NotEnoughReplicasError,
    TopicAuthorizationFailedError,
)

from remit import Bus, Mandate, Unavailable
from remit import bus as bus_module


@pytest.mark.parametrize("method_name", ["act", "publish"])
@pytest.mark.parametrize(
    "error_type", [KafkaConnectionError, KafkaTimeoutError, NotEnoughReplicasError]
)
def test_an_unacknowledged_intent_raises_unavailable(method_name, error_type):
    agent = Mock()
    agent._intent_client.refresh_token = AsyncMock()
    agent._intent_client.build_submission.return_value = ("jti-1", b"{}")
    bus = Bus(agent, Mock())
    bus._producer = Mock(send_and_wait=AsyncMock(side_effect=error_type))
    mandate = Mock(spec=Mandate, task="task-1")

    with pytest.raises(Unavailable, match=error_type.__name__):
        asyncio.run(getattr(bus, method_name)(mandate, "shop.refund", {}))
    assert bus._outcome_futures == {}


@pytest.fixture
def kafka_client(monkeypatch):
    """The mock that stands for each of the bus's producers and consumers."""
    client = AsyncMock(assign=Mock(), seek=Mock())
    client.position.return_value = 7
    verifier = AsyncMock()
    verifier.verify_batches.return_value = []
    monkeypatch.setattr(bus_module, "AIOKafkaProducer", Mock(return_value=client))
    monkeypatch.setattr(bus_module, "AIOKafkaConsumer", Mock(return_value=client))
    monkeypatch.setattr(bus_module, "RecordVerifier", Mock(return_value=verifier))
    monkeypatch.setattr(bus_module, "_RECONNECT_DELAY_S", 0)
    return client


def create_bus():
    agent = Mock(tenant="shop", retry_timeout_s=30)
    agent.name = "operations"
    return Bus(agent, Mock(build_client_options=dict))


@pytest.mark.parametrize(
    ("method_name", "error_type"),
    [
        ("start", KafkaConnectionError),
        ("seek_to_end", TopicAuthorizationFailedError),
        ("position", TimeoutError),
    ],
)
def test_a_failure_to_connect_raises_unavailable(kafka_client, method_name, error_type):
    getattr(kafka_client, method_name).side_effect = error_type

    with pytest.raises(Unavailable, match=error_type.__name__):
        asyncio.run(create_bus().__aenter__())
    kafka_client.stop.assert_awaited()


@pytest.mark.parametrize("error_type", [TopicAuthorizationFailedError, asyncio.CancelledError])
def test_after_a_failed_poll_the_reader_continues_at_the_next_offset(
    kafka_client, error_type, caplog
):
    async def read_until_third_poll():
        third_poll_started = asyncio.Event()

        async def poll(timeout_ms):
            if kafka_client.getmany.await_count == 1:
                return {"partition": [Mock(offset=7), Mock(offset=8)]}
            if kafka_client.getmany.await_count == 2:
                raise error_type
            third_poll_started.set()
            return await asyncio.Future()

        kafka_client.getmany.side_effect = poll
        async with create_bus(), asyncio.timeout(30):
            await third_poll_started.wait()

    asyncio.run(read_until_third_poll())
    kafka_client.seek.assert_called_once_with(("remit.outcomes.shop.operations", 0), 9)
    assert error_type.__name__ in caplog.text
