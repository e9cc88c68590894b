import asyncio
from types import SimpleNamespace

from remit_contracts import topics
from remit_runtime.db.tables import ConsumerOffsetRow
from remit_runtime.messaging import outbox as outbox_module
from remit_runtime.messaging.outbox import Outbox
from remit_runtime.messaging.outbox_repository import OutboxMessage
from remit_runtime.messaging.outbox_sweeper import compute_handled_positions

EFFECT = OutboxMessage(topics.EFFECTS.name, b"key", b"{}", b"seal", b"")
FENCE = OutboxMessage(topics.FENCE.name, b"key", b"{}", b"seal", b"")


class BlockingBroker:
    """Acknowledges messages in order, and never one on the effects topic."""

    is_blocked = False

    async def connect(self):
        pass

    async def publish(self, value, topic, **options):
        self.is_blocked |= topic == topics.EFFECTS.name
        metadata = SimpleNamespace(topic=topic, partition=0, offset=41)
        return asyncio.Future() if self.is_blocked else asyncio.sleep(0, metadata)


class FakeTopicMonitor:
    async def get_recent_ids(self, topic_names):
        return {name: f"id-of-{name}" for name in topic_names}


def create_outbox(monkeypatch):
    monkeypatch.setattr(outbox_module, "create_publishing_broker", lambda _: BlockingBroker())
    return Outbox(None, None, FakeTopicMonitor(), control_topics={topics.FENCE.name})


def test_a_fence_is_published_however_many_effects_wait_before_it(monkeypatch):
    async def publish_all():
        outbox = create_outbox(monkeypatch)
        effect_tasks = [outbox.publish({row_id: [EFFECT]}) for row_id in range(100)]
        is_fence_published = await outbox.publish({100: [FENCE]})

        assert is_fence_published
        assert effect_tasks[-1] is None
        assert not effect_tasks[0].done()

    asyncio.run(publish_all())


def test_the_bytes_in_flight_are_bounded(monkeypatch):
    large_effect = EFFECT._replace(disclosures=bytes(4 * 1024 * 1024))

    async def publish_all():
        outbox = create_outbox(monkeypatch)
        return [outbox.publish({row_id: [large_effect]}) is not None for row_id in range(6)]

    assert asyncio.run(publish_all()) == [True] * 4 + [False] * 2


def test_a_send_returns_the_offset_after_its_last_record(monkeypatch):
    positions = asyncio.run(create_outbox(monkeypatch).send_messages([FENCE]))

    assert positions == {"id-of-remit.fence/0": 42}


def build_offset_row(topic, partition, next_offset, topic_id="present"):
    return ConsumerOffsetRow(
        topic=topic.name, partition=partition, next_offset=next_offset, topic_id=topic_id
    )


def test_a_partition_is_handled_as_far_as_its_slowest_reader():
    offset_rows = {
        "executor": [
            build_offset_row(topics.COMMANDS, 0, 9),
            build_offset_row(topics.COMMANDS, 1, 5),
        ],
        "evidence": [build_offset_row(topics.COMMANDS, 0, 7)],
    }

    assert compute_handled_positions([topics.COMMANDS], offset_rows) == {"present/0": 7}


def test_an_offset_in_a_replaced_topic_does_not_count_for_its_replacement():
    offset_rows = {
        "executor": [build_offset_row(topics.COMMANDS, 0, 900, topic_id="lost")],
        "evidence": [build_offset_row(topics.COMMANDS, 0, 7)],
    }

    assert compute_handled_positions([topics.COMMANDS], offset_rows) == {}
