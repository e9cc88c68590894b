"""Keeps recent end offsets of the control topics, so that a barrier seldom waits for Kafka.

A change commits in PostgreSQL before it is published, so Kafka can have a change that PostgreSQL
lacks only after a restore. That gives the database a new identity, for which the offsets are
always fetched again.
"""

import time
from typing import NamedTuple

from aiokafka import TopicPartition

from remit_runtime.background import create_background_task
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.messaging.topic_monitor import TopicMonitor

# After this long without an answer from Kafka, no barrier passes.
MAX_AGE_S = 2
_REFRESH_AGE_S = 1


class _Reading(NamedTuple):
    end_offsets: dict[TopicPartition, int]
    database_identity: str
    requested_monotonic: float


class EndOffsetCache:
    """The end offsets of `partitions`. While they are in use, it refreshes them in advance."""

    def __init__(self, topic_monitor: TopicMonitor, partitions: list[TopicPartition]) -> None:
        self._topic_monitor = topic_monitor
        self._partitions = partitions
        self._reading: _Reading | None = None
        self._is_refreshing = False

    @property
    def is_recent(self) -> bool:
        """Whether Kafka has answered within `MAX_AGE_S`."""
        reading = self._reading
        return reading is not None and time.monotonic() - reading.requested_monotonic <= MAX_AGE_S

    def find_end_offsets(self, database_identity: str) -> dict[TopicPartition, int] | None:
        """Return recent offsets that Kafka gave after PostgreSQL had `database_identity`."""
        reading = self._reading
        if reading is None or reading.database_identity != database_identity or not self.is_recent:
            return None
        age_s = time.monotonic() - reading.requested_monotonic
        if age_s > _REFRESH_AGE_S and not self._is_refreshing:
            self._is_refreshing = True
            create_background_task(self._refresh_end_offsets(database_identity))
        return reading.end_offsets

    async def get_end_offsets(self, database_identity: str) -> dict[TopicPartition, int]:
        """Like `find_end_offsets`, but ask Kafka if there are none."""
        end_offsets = self.find_end_offsets(database_identity)
        return end_offsets or await self._fetch_end_offsets(database_identity)

    async def _fetch_end_offsets(self, database_identity: str) -> dict[TopicPartition, int]:
        requested_monotonic = time.monotonic()
        end_offsets = await self._topic_monitor.fetch_end_offsets(self._partitions)
        self._reading = _Reading(end_offsets, database_identity, requested_monotonic)
        return end_offsets

    async def _refresh_end_offsets(self, database_identity: str) -> None:
        try:
            await self._fetch_end_offsets(database_identity)
        except DependencyUnavailableError:
            self._reading = None
        finally:
            self._is_refreshing = False
