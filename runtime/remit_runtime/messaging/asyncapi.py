"""Describes what one service consumes and publishes, as FastStream's AsyncAPI document."""

import inspect
import operator
from collections.abc import Iterable
from functools import reduce
from importlib.metadata import version
from typing import Any

from faststream.kafka import KafkaBroker
from faststream.specification import AsyncAPI
from faststream.specification.base import Specification
from pydantic.alias_generators import to_pascal

from remit_contracts import topics
from remit_contracts.events.envelope import PAYLOAD_CLASSES_BY_TYPE, get_event_model
from remit_contracts.intents import Submission
from remit_contracts.types import ServiceName
from remit_runtime.messaging.subscription import Subscription


def _get_address(topic: topics.Topic) -> str:
    return topic.get_member_name(*(f"{{{parameter}}}" for parameter in topic.owner))


def _build_message_type(topic: topics.Topic) -> Any:
    """Return the union of the models of the records on `topic`, or None if they have no model."""
    if topic is topics.INTENTS:
        return Submission
    models = [
        get_event_model(payload_class)
        for payload_class in PAYLOAD_CLASSES_BY_TYPE.values()
        if payload_class.TOPIC is topic
    ]
    return reduce(operator.or_, models) if models else None


def _describe_subscriber(
    broker: KafkaBroker, subscription: Subscription, topic: topics.Topic
) -> None:
    """Declare on `broker` that `subscription` consumes `topic`.

    FastStream takes a subscriber's schema from its handler's signature. The real handler has only
    injected parameters, so a placeholder is declared instead. It is never called.
    """

    async def placeholder(message: Any) -> None:
        pass

    placeholder.__annotations__["message"] = _build_message_type(topic)
    subscriber = broker.subscriber(
        topic.name,
        group_id=subscription.group_id,
        # The title names the payload's schema, so each topic needs a different one.
        title=f"{topic.name}:{to_pascal(subscription.handler.__name__)}",
        description=inspect.getdoc(subscription.handler),
    )
    subscriber(placeholder)


def build_asyncapi_document(
    service_name: ServiceName, subscriptions: Iterable[Subscription]
) -> Specification:
    """Return the document. It names no real server, because it is served without a token."""
    broker = KafkaBroker("kafka:9092", logger=None)
    for subscription in subscriptions:
        for topic in subscription.topics:
            _describe_subscriber(broker, subscription, topic)
    for topic in topics.TOPICS:
        if service_name in topic.writers:
            schema = _build_message_type(topic)
            broker.publisher(_get_address(topic), schema=schema, description=topic.purpose)
    specification = AsyncAPI(broker, title=f"Remit {service_name}", version=version("remit"))
    return specification.to_specification()
