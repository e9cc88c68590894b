"""Deletes outbox rows that their readers have handled, and resends those that Kafka has lost."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from remit_contracts import topics
from remit_contracts.types import ServiceName
from remit_runtime.db.engine import Database
from remit_runtime.db.tables import ConsumerOffsetRow
from remit_runtime.messaging import outbox_repository, repository
from remit_runtime.messaging.outbox_repository import Positions, build_partition_key, get_topic_id
from remit_runtime.messaging.topic_ids import TopicIds
from remit_runtime.messaging.topic_monitor import TopicMonitor


def _list_group_readers(topic: topics.Topic) -> Collection[ServiceName]:
    """Return the services that need each record. The others can read a control change elsewhere."""
    return ("evidence",) if topic.control else topic.readers


def compute_handled_positions(
    written_topics: Collection[topics.Topic],
    offset_rows: Mapping[ServiceName, list[ConsumerOffsetRow]],
) -> Positions:
    """Return the offset that all of a partition's readers have reached, where each has one."""
    handled_positions = {}
    for topic in written_topics:
        readers = _list_group_readers(topic)
        offsets_by_partition = defaultdict(list)
        for reader in readers:
            for row in offset_rows[reader]:
                if row.topic == topic.name and row.topic_id:
                    partition_key = build_partition_key(row.topic_id, row.partition)
                    offsets_by_partition[partition_key].append(row.next_offset)
        for partition_key, offsets in offsets_by_partition.items():
            if len(offsets) == len(readers):
                handled_positions[partition_key] = min(offsets)
    return handled_positions


class OutboxSweeper:
    """Keeps each event in PostgreSQL for as long as Kafka has the only other copy."""

    def __init__(
        self, service_name: ServiceName, database: Database, topic_monitor: TopicMonitor
    ) -> None:
        self._database = database
        self._topic_monitor = topic_monitor
        self._written_topics = [
            topic for topic in topics.TOPICS if service_name in topic.writers and not topic.owner
        ]
        self._swept_topic_ids: TopicIds | None = None

    async def sweep_rows(self) -> None:
        """Go through the acknowledged rows, oldest first, until all of a page are still needed."""
        readers = {name for topic in self._written_topics for name in _list_group_readers(topic)}
        async with self._database.connect() as connection:
            if not await outbox_repository.has_retained_row(connection):
                return
            offset_rows = {
                name: await repository.list_offset_rows(connection, name) for name in readers
            }
        # After the offsets are read: a reader that has not yet noticed a replacement stores the
        # new topic's offsets under the old id, and those must not count.
        topic_ids = await self._topic_monitor.require_ids(
            [topic.name for topic in self._written_topics]
        )
        handled_positions = compute_handled_positions(self._written_topics, offset_rows)
        must_see_all_rows = topic_ids != self._swept_topic_ids

        after_id = 0
        while True:
            async with self._database.connect() as connection:
                rows = await outbox_repository.list_retained_rows(connection, after_id)
            has_changed_row = await self._sweep_page(rows, topic_ids, handled_positions)
            if not rows or not (has_changed_row or must_see_all_rows):
                break
            after_id = max(rows)
        self._swept_topic_ids = topic_ids

    async def _sweep_page(
        self, rows: Mapping[int, Positions], topic_ids: TopicIds, handled_positions: Positions
    ) -> bool:
        """Resend or delete those of `rows` that allow it, and return whether there were any."""
        existing_ids = set(topic_ids.values())
        lost_row_ids = []
        handled_row_ids = []
        for row_id, positions in rows.items():
            if any(get_topic_id(partition_key) not in existing_ids for partition_key in positions):
                lost_row_ids.append(row_id)
            elif all(handled_positions.get(key, 0) >= offset for key, offset in positions.items()):
                handled_row_ids.append(row_id)
        async with self._database.connect() as connection:
            if lost_row_ids:
                await outbox_repository.make_rows_due(connection, lost_row_ids)
            if handled_row_ids:
                await outbox_repository.delete_handled_rows(connection, handled_row_ids)
        return bool(lost_row_ids or handled_row_ids)
