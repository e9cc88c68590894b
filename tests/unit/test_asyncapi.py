"""The payload schemas of the subscribers in a service's AsyncAPI document."""

from urllib.parse import unquote

import pytest

from remit_contracts import topics
from remit_contracts.events.envelope import PAYLOAD_CLASSES_BY_TYPE, get_event_model
from remit_runtime.messaging.asyncapi import build_asyncapi_document
from remit_runtime.messaging.subscription import EventsDep, Subscription

CONSUMED_TOPICS = tuple(topic for topic in topics.TOPICS if topic.readers)


async def handle_events(events: EventsDep) -> None:
    """Handle a batch."""


@pytest.fixture(scope="module")
def document():
    subscription = Subscription("remit.test", CONSUMED_TOPICS, handle_events)
    return build_asyncapi_document("evidence", [subscription]).to_jsonable()


def resolve_reference(document, node):
    while "$ref" in node:
        keys = node["$ref"].split("/")[1:]
        node = document
        for key in keys:
            node = node[unquote(key)]
    return node


@pytest.mark.parametrize("topic", CONSUMED_TOPICS, ids=lambda topic: topic.name)
def test_a_subscribers_payload_lists_the_models_of_its_topic(document, topic):
    expected_titles = {
        get_event_model(payload_class).__name__
        for payload_class in PAYLOAD_CLASSES_BY_TYPE.values()
        if payload_class.TOPIC is topic
    }
    if topic is topics.INTENTS:
        expected_titles = {"Submission"}

    channel = document["channels"][f"{topic.name}:HandleEvents"]
    (message,) = channel["messages"].values()
    payload = resolve_reference(document, resolve_reference(document, message)["payload"])
    schemas = [resolve_reference(document, schema) for schema in payload.get("anyOf", [payload])]

    assert {schema["title"] for schema in schemas} == expected_titles
    assert all(schema["properties"] for schema in schemas)
    assert channel["description"] == "Handle a batch."
