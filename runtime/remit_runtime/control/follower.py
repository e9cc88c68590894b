"""This process's copy of the control state, and the barrier that brings it up to date.

The copy starts from a snapshot in PostgreSQL. Changes then arrive on Kafka, and one that Kafka
delays or loses is read from PostgreSQL.
"""

import asyncio
import gc
import signal
from collections import deque
from datetime import datetime
from typing import NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from remit_contracts import topics
from remit_contracts.decisions import ControlVersions
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import ControlEvent, FenceMoved
from remit_contracts.kafka_settings import KafkaSettings
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.control_state import ControlState
from remit_runtime.auth.keyring import Keyring
from remit_runtime.background import ChangeNotifier, wait_for_event
from remit_runtime.batching import Batcher
from remit_runtime.control import record_repository
from remit_runtime.control.end_offsets import EndOffsetCache
from remit_runtime.control.record_reader import iterate_pages, verify_row
from remit_runtime.control.record_repository import CHANGE_TOPICS, UNPUBLISHED, CommittedVersions
from remit_runtime.control.sequencer import ChangeSequencer, apply_change
from remit_runtime.db.engine import Database
from remit_runtime.errors import DependencyUnavailableError, StaleControlStateError
from remit_runtime.log_config import log
from remit_runtime.messaging import clients, repository
from remit_runtime.messaging.topic_ids import TopicIds
from remit_runtime.messaging.topic_monitor import TopicMonitor

_BARRIER_TIMEOUT_S = 3
_DATABASE_POLL_INTERVAL_S = 1
_MAX_YIELD_S = 0.25
_MAX_BARRIER_CALLERS = 1_000_000
_MAX_FENCE_MOVES = 1024
_CHANGE_PARTITIONS = [TopicPartition(topic_name, 0) for topic_name in CHANGE_TOPICS]
_FENCE_PARTITION = TopicPartition(topics.FENCE.name, 0)


class _FenceMove(NamedTuple):
    revocations_version: int
    moved_at: datetime


class _Barrier(NamedTuple):
    """What PostgreSQL had at one moment, and Kafka shortly before. Either can be behind."""

    end_offsets: dict[TopicPartition, int]
    versions: dict[str, int]


class ControlStateFollower:
    """Keeps `state` up to date.

    `fence` holds the versions that, as the executor last reported, bind every new attempt.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        keyring: Keyring,
        database: Database,
        topic_monitor: TopicMonitor,
    ) -> None:
        self.state = ControlState()
        self.fence = ControlVersions()
        self.changed = ChangeNotifier()
        self._settings = settings
        self._keyring = keyring
        self._database = database
        self._topic_monitor = topic_monitor
        self._sequencers = {
            name: ChangeSequencer(topic, self.state) for name, topic in CHANGE_TOPICS.items()
        }
        self._has_snapshot = asyncio.Event()
        self._poll_requested = asyncio.Event()
        self._database_problem: str | None = "the control state is being loaded"
        self._has_unknown_key = False
        self._must_reread = False
        self._fence_moves: deque[_FenceMove] = deque(maxlen=_MAX_FENCE_MOVES)
        self._offsets = dict.fromkeys(_CHANGE_PARTITIONS, 0)
        self._end_offsets = EndOffsetCache(topic_monitor, _CHANGE_PARTITIONS)
        self._barrier_batcher = Batcher(self._fetch_barrier, _MAX_BARRIER_CALLERS)

    def get_tenant_config(self, tenant: str) -> CompiledTenantConfig:
        """Return the configuration of `tenant`. Refuse a tenant that does not exist."""
        if tenant not in self.state.tenants:
            raise RefusalError(ErrorCode.NOT_FOUND, "there is no such tenant")
        return self.state.tenants[tenant]

    async def follow_database(self) -> None:
        """Apply the committed changes that Kafka has not delivered, and wait for the next poll."""
        self._poll_requested.clear()
        try:
            if not self._has_snapshot.is_set():
                await self._load_snapshot()
            committed = await self._load_committed_versions()
            for name, version in _get_required_versions(committed).items():
                await self._catch_up(self._sequencers[name], version)
        except DependencyUnavailableError as error:
            self._database_problem = str(error)
            raise
        self._database_problem = None
        await wait_for_event(self._poll_requested, _DATABASE_POLL_INTERVAL_S)

    async def _load_snapshot(self) -> None:
        """Build the state aside, because a part of a snapshot is no state that ever existed."""
        state = ControlState()
        unconfirmed_ids: dict[str, dict[int, str]] = {name: {} for name in CHANGE_TOPICS}
        for name, topic in CHANGE_TOPICS.items():
            async with self._database.connect() as connection:
                snapshot = await record_repository.load_snapshot(connection, topic)
            async for rows in iterate_pages(self._database, topic, snapshot.records):
                for row in rows:
                    apply_change(state, verify_row(row, topic, self._keyring.trust))
                    if row.topic_id == UNPUBLISHED:
                        unconfirmed_ids[name][row.version] = row.event_id
            state.set_version(topic, snapshot.version)
        self.state.replace_with(state)
        for name, sequencer in self._sequencers.items():
            sequencer.start(unconfirmed_ids[name])
        # Most of the state lives as long as the process, so the collector need not visit it.
        gc.collect()
        gc.freeze()
        self._has_snapshot.set()
        self.changed.notify_all()

    async def _load_committed_versions(self) -> CommittedVersions:
        async with self._database.connect() as connection:
            committed = await record_repository.load_committed_versions(connection)
        if (
            committed.fence_directory > self.fence.directory
            or committed.fence_revocations > self.fence.revocations
        ):
            self._apply_fence_move(committed.fence_move)
            self.changed.notify_all()
        return committed

    async def _catch_up(self, sequencer: ChangeSequencer, committed_version: int) -> None:
        topic = sequencer.topic
        if sequencer.unconfirmed_ids:
            await self._check_unconfirmed_changes(sequencer)
        if sequencer.version >= committed_version:
            return
        async with self._database.connect() as connection:
            records = await record_repository.list_sizes_after(connection, topic, sequencer.version)
        async for rows in iterate_pages(self._database, topic, records):
            for row in rows:
                change = verify_row(row, topic, self._keyring.trust)
                if row.topic_id == UNPUBLISHED:
                    sequencer.add_unpublished_change(change)
                else:
                    sequencer.add_published_change(change)
            self.changed.notify_all()

    async def _check_unconfirmed_changes(self, sequencer: ChangeSequencer) -> None:
        versions = list(sequencer.unconfirmed_ids)
        async with self._database.connect() as connection:
            stored = await record_repository.load_identities(connection, sequencer.topic, versions)
        identities = {version: stored.get(version) for version in versions}
        if not sequencer.check_unconfirmed_changes(identities):
            # A change cannot be unapplied. The barrier stays closed while the process drains.
            log.error(
                "stopping, because a restore undid an applied change", topic=sequencer.topic.name
            )
            signal.raise_signal(signal.SIGTERM)
        self.changed.notify_all()

    async def _load_start_offsets(self, topic_ids: TopicIds) -> dict[TopicPartition, int]:
        """Return the offsets before which the writers have copied every record to PostgreSQL."""
        offsets = dict.fromkeys(_CHANGE_PARTITIONS, 0)
        if self._must_reread:
            return offsets
        async with self._database.connect() as connection:
            for partition in offsets:
                (writer,) = CHANGE_TOPICS[partition.topic].writers
                rows = await repository.list_offset_rows(connection, writer)
                offsets[partition] = repository.select_offsets(rows, topic_ids).get(partition, 0)
        return offsets

    async def follow_topics(self) -> None:
        """Apply records as they arrive. Return if the topics must be read from another offset."""
        await self._has_snapshot.wait()
        topic_ids = await self._topic_monitor.require_ids([*CHANGE_TOPICS, topics.FENCE.name])
        self._offsets = await self._load_start_offsets(topic_ids)
        self._must_reread = False
        async with clients.open_consumer(self._settings) as consumer:
            consumer.assign([*_CHANGE_PARTITIONS, _FENCE_PARTITION])
            for partition, offset in self._offsets.items():
                consumer.seek(partition, offset)
            # PostgreSQL has the present fence, so only later moves matter.
            await asyncio.wait_for(consumer.seek_to_end(_FENCE_PARTITION), clients.CALL_TIMEOUT_S)
            self.changed.notify_all()
            while not self._must_reread and not self._topic_monitor.is_any_replaced(topic_ids):
                for records in (await clients.fetch_records(consumer)).values():
                    for record in records:
                        self._apply_record(record)
                self._offsets = await clients.get_positions(consumer)
                self.changed.notify_all()

    def reread_if_key_was_unknown(self) -> None:
        """Start again from offset 0, since a skipped record's key may be trusted now."""
        if self._has_unknown_key:
            self._has_unknown_key = False
            self._must_reread = True

    def _apply_record(self, record: ConsumerRecord) -> None:
        try:
            signed_event = clients.read_signed_event(record, self._keyring.trust)
        except RefusalError as refusal:
            # The evidence service reads these topics too, and records the refusal once.
            log.warning(
                "control record refused",
                topic=record.topic,
                offset=record.offset,
                code=refusal.code,
            )
            self._has_unknown_key |= refusal.code is ErrorCode.KEY_UNKNOWN
            return
        if isinstance(signed_event.data, FenceMoved):
            self._apply_fence_move(signed_event.data)
        elif isinstance(signed_event.data, ControlEvent):
            self._sequencers[signed_event.data.TOPIC.name].add_published_change(signed_event)

    def _apply_fence_move(self, move: FenceMoved) -> None:
        if move.fence.revocations > self.fence.revocations:
            self._fence_moves.append(_FenceMove(move.fence.revocations, move.at))
        self.fence = ControlVersions(
            directory=max(self.fence.directory, move.fence.directory),
            revocations=max(self.fence.revocations, move.fence.revocations),
        )

    async def _fetch_barrier(self, callers: list[None]) -> list[_Barrier]:
        committed = await self._load_committed_versions()
        end_offsets = await self._end_offsets.get_end_offsets(committed.database_identity)
        return [_Barrier(end_offsets, _get_required_versions(committed))] * len(callers)

    def _find_gap(self, barrier: _Barrier) -> str | None:
        """Return what keeps the state from passing `barrier`, or None if it has passed."""
        if not self._has_snapshot.is_set():
            return self._database_problem
        for partition, end_offset in barrier.end_offsets.items():
            name = partition.topic
            sequencer = self._sequencers[name]
            if sequencer.contradicted_version is not None:
                version = sequencer.contradicted_version
                return f"PostgreSQL and Kafka disagree on version {version} of {name}"
            if self._offsets[partition] < end_offset:
                return f"{name} has been read to offset {self._offsets[partition]} of {end_offset}"
            if sequencer.has_gap or sequencer.version < barrier.versions[name]:
                return self._database_problem or (
                    f"version {sequencer.version + 1} of {name} has come from neither PostgreSQL "
                    "nor Kafka"
                )
        return None

    async def wait_for_barrier(self) -> ControlVersions:
        """Return the versions, once every change committed before this call has been applied."""
        barrier = await self._barrier_batcher.submit(None)
        if self._find_gap(barrier) is not None:
            self._poll_requested.set()
            await self.changed.wait_until(lambda: not self._find_gap(barrier), _BARRIER_TIMEOUT_S)
            gap = self._find_gap(barrier)
            if gap is not None:
                raise DependencyUnavailableError(f"the control state is not up to date: {gap}")
        return self.state.versions

    @property
    def has_recent_end_offsets(self) -> bool:
        """Whether `check_barrier` can succeed."""
        return self._end_offsets.is_recent

    def check_barrier(self, committed: CommittedVersions) -> None:
        """Raise `StaleControlStateError` unless the state has already passed this barrier."""
        end_offsets = self._end_offsets.find_end_offsets(committed.database_identity)
        if not end_offsets or self._find_gap(
            _Barrier(end_offsets, _get_required_versions(committed))
        ):
            raise StaleControlStateError("the control state may be behind the committed versions")

    async def yield_to_fence(self) -> None:
        """Wait briefly while the executor's fence is behind, so that nothing competes with it."""
        await self.changed.wait_until(
            lambda: self.fence.revocations >= self.state.versions.revocations, _MAX_YIELD_S
        )

    def find_fence_time(self, revocations_version: int) -> datetime | None:
        """Return a time by which the fence had passed `revocations_version`, if it has."""
        for move in self._fence_moves:
            if move.revocations_version >= revocations_version:
                return move.moved_at
        return None

    def get_enforced_versions(self) -> ControlVersions:
        """Return the newest versions that the fence has passed, and that Kafka has too."""
        directory = self._sequencers[topics.DIRECTORY.name].confirmed_version
        revocations = self._sequencers[topics.REVOCATIONS.name].confirmed_version
        return ControlVersions(
            directory=min(self.fence.directory, directory),
            revocations=min(self.fence.revocations, revocations),
        )

    async def wait_until_enforced(self, versions: ControlVersions, timeout_s: float) -> bool:
        """Return whether `versions` became enforced within `timeout_s`."""
        return await self.changed.wait_until(
            lambda: self.get_enforced_versions().covers(versions), timeout_s
        )


def _get_required_versions(committed: CommittedVersions) -> dict[str, int]:
    """Return the version that each topic is known to have reached."""
    return {
        topics.DIRECTORY.name: max(committed.directory, committed.fence_directory),
        topics.REVOCATIONS.name: max(committed.revocations, committed.fence_revocations),
    }
