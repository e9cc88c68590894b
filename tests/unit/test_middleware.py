"""The consumer middlewares, on FastStream's in-memory broker and with fake storage."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from aiokafka import ConsumerRecord
from faststream.kafka import TestKafkaBroker

from remit import SigningKey, Trust
from remit_contracts import limits, topics
from remit_contracts.decisions import ControlVersions
from remit_contracts.events import encode_event
from remit_contracts.events.actions import EffectStarted
from remit_contracts.events.control import PurgeReport, PurgeReported
from remit_contracts.seal import seal_batch
from remit_contracts.types import generate_id, get_current_time
from remit_runtime import retry
from remit_runtime.errors import DependencyUnavailableError, StaleControlStateError
from remit_runtime.messaging import middleware
from remit_runtime.messaging.consumer_group import add_subscriber, create_consuming_broker
from remit_runtime.messaging.consumer_session import ConsumerSession, SessionMiddleware
from remit_runtime.messaging.inbox import InboxLookup
from remit_runtime.messaging.middleware import (
    BisectionMiddleware,
    InboxMiddleware,
    PacingMiddleware,
    SealMiddleware,
)
from remit_runtime.messaging.subscription import EventsDep, RecordsDep, subscribe

KEY = SigningKey()
KEYRING = SimpleNamespace(trust=Trust(version=1, keys=[]).with_key("executor", KEY.id))
BARRIER_VERSIONS = ControlVersions(directory=3, revocations=4)


def create_record(sequence, key=KEY, topic=topics.CONTAINMENT):
    """Return a sealed purge report, which has `sequence` as its number and its offset."""
    event_id = generate_id()
    value = encode_event(
        PurgeReported(tombstone=generate_id(), purge=PurgeReport(sequence=sequence)),
        id=event_id,
        service="executor",
        time=get_current_time(),
        tenant="acme",
        key="key",
        trace=event_id,
    )
    (seal,) = seal_batch([value], key)
    headers = [(topics.SEAL_HEADER, seal.encode())]
    return ConsumerRecord(
        topic.name, 0, sequence, 0, 0, b"key", value, None, 3, len(value), headers
    )


class FakeService:
    """Stands in for the database and the control state, and records what the handler commits."""

    def __init__(self):
        self.inbox = set()
        self.committed_sequences = []
        self.dead_letters = []
        self.fence_versions = []
        self.errors_by_sequence = {}
        self.max_part_size = 100
        self.has_recent_end_offsets = True
        self.state = SimpleNamespace(versions=BARRIER_VERSIONS)
        self.opening_rows = [(), (3, 4, 0, 0, None, "database")]
        self._pending_ids = set()
        self._pending_sequences = []

    async def store_records(self, failures):
        self.dead_letters += [(record.offset, refusal.code) for record, refusal in failures]

    async def get_part_size(self, events):
        return self.max_part_size

    async def wait_for_barrier(self):
        return BARRIER_VERSIONS

    def check_barrier(self, committed):
        if committed.revocations > self.state.versions.revocations:
            raise StaleControlStateError

    async def claim_new_events(self, events):
        self._pending_ids = {event.event.id for event in events} - self.inbox
        return [event for event in events if event.event.id in self._pending_ids]

    @asynccontextmanager
    async def begin_fenced(self, control_versions, barrier_monotonic, queries):
        self.fence_versions.append(control_versions)
        self._pending_sequences = []
        yield self
        self.inbox |= self._pending_ids
        self.committed_sequences += self._pending_sequences

    def create_broker(self, *outer_middlewares):
        @subscribe(topics.CONTAINMENT, topics.FINDINGS, group_id="test")
        async def handle_events(events: EventsDep):
            for event in events:
                errors = self.errors_by_sequence.get(event.data.purge.sequence)
                if errors:
                    raise errors.pop()
                self._pending_sequences.append(event.data.purge.sequence)

        middlewares = [
            *outer_middlewares,
            partial(BisectionMiddleware, dead_letters=self),
            partial(SealMiddleware, keyring=KEYRING, dead_letters=self),
            partial(PacingMiddleware, pacer=self.get_part_size),
            partial(InboxMiddleware, transactions=self, control=self),
        ]
        broker = create_consuming_broker([], middlewares, logger=None)
        return broker, add_subscriber(broker, handle_events)

    def consume_batches(self, *batches, outer_middlewares=()):
        """Deliver `batches` as FastStream's poll loop does, which swallows any exception."""

        async def deliver():
            broker, subscriber = self.create_broker(*outer_middlewares)
            async with TestKafkaBroker(broker, connect_only=False):
                for batch in batches:
                    await subscriber.consume(tuple(batch))

        asyncio.run(deliver())


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(retry, "RETRY_DELAY_S", 0)
    fake_service = FakeService()
    monkeypatch.setattr(
        InboxLookup,
        "claim_new_events",
        lambda self, *_: fake_service.claim_new_events(self._events),
    )
    return fake_service


def test_a_published_event_is_handled_after_the_barrier_and_inside_the_fence(service):
    record = create_record(1)

    async def publish():
        broker, _ = service.create_broker()
        async with TestKafkaBroker(broker, connect_only=False):
            headers = {name: value.decode() for name, value in record.headers}
            await broker.publish_batch(record.value, topic=record.topic, headers=headers)

    asyncio.run(publish())

    assert service.committed_sequences == [1]
    assert service.fence_versions == [BARRIER_VERSIONS]


def test_a_state_that_is_behind_handles_nothing_until_it_has_passed_the_barrier(service):
    service.state.versions = ControlVersions(directory=3, revocations=3)

    service.consume_batches([create_record(1)])

    assert service.committed_sequences == [1]
    assert service.fence_versions == [service.state.versions, BARRIER_VERSIONS]


def test_a_batch_that_fails_after_long_computing_is_halved_and_not_dead_lettered(
    service, monkeypatch
):
    monkeypatch.setattr(middleware, "_SLOW_BATCH_CPU_S", -1)
    service.errors_by_sequence[2] = [DependencyUnavailableError("timed out")] * 2

    service.consume_batches([create_record(1), create_record(2)])

    assert service.committed_sequences == [1, 2]
    assert len(service.fence_versions) == 1 + 1 + 2
    assert service.dead_letters == []


def test_a_record_with_an_untrusted_seal_or_on_another_topic_is_dead_lettered(service):
    forged = create_record(2, key=SigningKey())
    misplaced = create_record(3, topic=topics.FINDINGS)

    service.consume_batches([create_record(1), forged, misplaced, create_record(4)])

    assert service.committed_sequences == [1, 4]
    assert service.dead_letters == [(2, "key_unknown"), (3, "malformed")]


def test_a_redelivered_event_is_handled_once(service):
    record = create_record(1)

    service.consume_batches([record, record], [record, create_record(2)])

    assert service.committed_sequences == [1, 2]


def test_a_record_that_breaks_the_handler_is_isolated_and_its_value_is_not_logged(service, capsys):
    service.errors_by_sequence[3] = [ValueError("account 4711")] * 10

    service.consume_batches([create_record(sequence) for sequence in range(1, 7)])

    output = "".join(capsys.readouterr())
    assert service.committed_sequences == [1, 2, 4, 5, 6]
    assert service.dead_letters == [(3, "internal_error")]
    assert "ValueError" in output
    assert "account 4711" not in output


def test_an_outage_is_retried_and_dead_letters_nothing(service):
    service.errors_by_sequence[2] = [DependencyUnavailableError("down")] * 3

    service.consume_batches([create_record(1), create_record(2)])

    assert service.committed_sequences == [1, 2]
    assert service.dead_letters == []


def test_each_part_of_a_paced_batch_commits_once_although_a_later_one_is_retried(service):
    service.max_part_size = 2
    service.errors_by_sequence[4] = [DependencyUnavailableError("down")]

    service.consume_batches([create_record(sequence) for sequence in range(1, 6)])

    assert service.committed_sequences == [1, 2, 3, 4, 5]
    assert len(service.fence_versions) == 2 + 3


class FakeOffsets:
    """Fails the check for lost records once, at `failing_offset`."""

    def __init__(self, failing_offset):
        self.handled_offsets = []
        self._failing_offset = failing_offset

    async def report_lost_records(self, consumer, records):
        if records[0].offset == self._failing_offset:
            raise TimeoutError

    def mark_handled(self, records):
        self.handled_offsets += [record.offset for record in records]


def test_no_batch_is_handled_or_committed_after_one_that_failed(service):
    async def poll_nothing(timeout_ms, max_records):
        return {}

    offsets = FakeOffsets(failing_offset=2)
    subscription = SimpleNamespace(linger_s=0, always_linger=False, deferrable_type=None)
    consumer = SimpleNamespace(getmany=poll_nothing)
    session = ConsumerSession(subscription, offsets, lambda: consumer, lambda: True, lambda: None)
    batches = [[create_record(sequence)] for sequence in (1, 2, 3)]

    service.consume_batches(
        *batches, outer_middlewares=[partial(SessionMiddleware, session=session)]
    )

    assert service.committed_sequences == [1]
    assert offsets.handled_offsets == [1]
    with pytest.raises(TimeoutError):
        asyncio.run(session.supervise())


@pytest.mark.parametrize(
    ("available_counts", "expected_count"),
    [([], 1), ([1, 2, 3], 4), ([1, 300, 2, 3], 304), ([900] * 4, limits.BACKGROUND_BATCH_RECORDS)],
)
def test_a_background_batch_grows_until_it_is_full_or_has_caught_up(
    available_counts, expected_count
):
    record = create_record(1)
    remaining_counts = iter(available_counts)

    async def poll_records(max_records, timeout_ms):
        return {"partition": [record] * min(next(remaining_counts, 0), max_records)}

    async def ignore_batch(_batch):
        pass

    offsets = FakeOffsets(failing_offset=None)
    subscription = SimpleNamespace(linger_s=0, always_linger=True)
    consumer = SimpleNamespace(getmany=poll_records)
    session = ConsumerSession(subscription, offsets, lambda: consumer, lambda: True, lambda: None)

    asyncio.run(session.handle_batch(ignore_batch, SimpleNamespace(raw_message=(record,))))

    assert len(offsets.handled_offsets) == expected_count


def test_an_unsealed_handler_gets_the_lingered_records_and_then_each_half(service):
    lingered_records = [create_record(2), create_record(3)]
    handled_offsets = []

    @subscribe(topics.CONTAINMENT, group_id="test", is_sealed=False)
    async def handle_records(records: RecordsDep):
        offsets = [record.offset for record in records]
        if 2 in offsets:
            raise ValueError
        handled_offsets.extend(offsets)

    async def fetch_lingered_records(timeout_ms, max_records):
        return {"partition": lingered_records}

    async def ignore_call(*_):
        pass

    offset_tracker = SimpleNamespace(report_lost_records=ignore_call, mark_handled=len)
    consumer = SimpleNamespace(getmany=fetch_lingered_records)
    session = ConsumerSession(handle_records, offset_tracker, lambda: consumer, lambda: True, None)

    async def deliver():
        middlewares = [
            partial(SessionMiddleware, session=session),
            partial(BisectionMiddleware, dead_letters=service),
        ]
        broker = create_consuming_broker([], middlewares, logger=None)
        subscriber = add_subscriber(broker, handle_records)
        async with TestKafkaBroker(broker, connect_only=False):
            await subscriber.consume((create_record(1),))

    asyncio.run(deliver())

    assert handled_offsets == [1, 3]
    assert service.dead_letters == [(2, "internal_error")]


@pytest.mark.parametrize(
    ("deferrable_type", "expected_sequences"), [(PurgeReported, [1, 2]), (EffectStarted, [1])]
)
def test_only_a_deferrable_batch_waits_for_the_next_record(
    service, deferrable_type, expected_sequences
):
    async def fetch_late_record(timeout_ms, max_records):
        return {"partition": [create_record(2)]} if timeout_ms else {}

    offsets = FakeOffsets(failing_offset=None)
    subscription = SimpleNamespace(linger_s=0, always_linger=False, deferrable_type=deferrable_type)
    consumer = SimpleNamespace(getmany=fetch_late_record)
    session = ConsumerSession(subscription, offsets, lambda: consumer, lambda: True, lambda: None)

    service.consume_batches(
        [create_record(1)], outer_middlewares=[partial(SessionMiddleware, session=session)]
    )

    assert service.committed_sequences == offsets.handled_offsets == expected_sequences
