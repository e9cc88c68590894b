"""The evidence service explicitly decides the lookup id of every type of event that it reads."""

import pytest

from remit_contracts import topics
from remit_contracts.events.control import ControlEvent
from remit_contracts.events.envelope import PAYLOAD_CLASSES_BY_TYPE, EventPayload
from remit_evidence.event_lookup import find_lookup_id_getter
from remit_evidence.subscribers import record_events

SUBSCRIBED_EVENT_TYPES = sorted(
    event_type
    for event_type, payload_class in PAYLOAD_CLASSES_BY_TYPE.items()
    if payload_class.TOPIC in record_events.topics
)


def test_the_subscription_has_every_topic_that_the_service_may_read():
    expected_topics = {topic for topic in topics.TOPICS if "evidence" in topic.readers}

    assert set(record_events.topics) == expected_topics


@pytest.mark.parametrize("event_type", SUBSCRIBED_EVENT_TYPES)
def test_each_subscribed_event_type_is_handled_explicitly(event_type):
    payload_class = PAYLOAD_CLASSES_BY_TYPE[event_type]

    assert find_lookup_id_getter(payload_class) is not None, (
        f"add {payload_class.__name__} to remit_evidence/event_lookup.py"
    )


@pytest.mark.parametrize("base_class", [EventPayload, ControlEvent])
def test_a_new_event_type_inherits_no_default(base_class):
    # It defines no `TYPE`, so it is not registered.
    class UnlistedEvent(base_class):
        pass

    assert find_lookup_id_getter(UnlistedEvent) is None
