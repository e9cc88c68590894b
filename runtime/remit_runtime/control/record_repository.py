"""Queries on the stored control records. A topic's writer stores them, and every service reads."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Integer, literal_column
from sqlalchemy.orm import aliased
from sqlmodel import any_, col, delete, func, or_, select, update

from remit_contracts import topics
from remit_contracts.decisions import ControlVersions
from remit_contracts.events import Event, parse_event
from remit_contracts.events.control import (
    FenceMoved,
    PersonChanged,
    TenantApplied,
    TombstonesExpired,
)
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.shared_tables import get_schema_name, read_from
from remit_runtime.db.tables import ControlRecordRow
from remit_runtime.messaging.outbox_repository import DATABASE_IDENTITY_SQL, OutboxMessage

# The topics whose records are numbered changes to the control state.
CHANGE_TOPICS = {topic.name: topic for topic in (topics.DIRECTORY, topics.REVOCATIONS)}
# The `topic_id` of a record that has not been read back from Kafka.
UNPUBLISHED = ""

_RECORDS = get_table_names(ControlRecordRow)
_IS_CURRENT = ~col(ControlRecordRow.is_obsolete)
_RECORD_SIZE_SQL = f"octet_length({_RECORDS.value}) + octet_length({_RECORDS.disclosures})"
_RECORD_SIZE = literal_column(_RECORD_SIZE_SQL, Integer)
# The outbox delivers a new record, which then needs no second copy.
_DELIVERY_TIME = timedelta(seconds=10)
_REPUBLISH_LEASE = timedelta(minutes=1)
_REPUBLISH_ROWS = 1000


class SealedRecord(NamedTuple):
    """A control record that is about to be stored."""

    event: Event[Any]
    value: bytes
    seal: bytes
    disclosures: bytes
    arrived_at: datetime


class RecordSize(NamedTuple):
    """The version of a stored record, and about how many bytes it has."""

    version: int
    size: int


class RecordIdentity(NamedTuple):
    """Which event has a version, and the `topic_id` that it was last read from."""

    event_id: str
    topic_id: str


class Snapshot(NamedTuple):
    """The records on which the state at `version` depends."""

    version: int
    records: list[RecordSize]


class CommittedVersions(NamedTuple):
    """The newest committed change of each topic, and the executor's fence."""

    directory: int
    revocations: int
    fence_directory: int
    fence_revocations: int
    fence_moved_at: datetime
    database_identity: str

    @property
    def fence_move(self) -> FenceMoved:
        """The last move of the fence."""
        fence = ControlVersions(directory=self.fence_directory, revocations=self.fence_revocations)
        return FenceMoved(fence=fence, at=self.fence_moved_at)


def _qualify_records_table(topic: topics.Topic) -> str:
    (writer,) = topic.writers
    return f"{get_schema_name(writer)}.{_RECORDS}"


def _build_head_query(topic: topics.Topic) -> str:
    return f"SELECT coalesce(max({_RECORDS.version}), 0) FROM {_qualify_records_table(topic)}"


# Its row holds the fields of `CommittedVersions`.
COMMITTED_VERSIONS_SQL = (
    f"SELECT *, {DATABASE_IDENTITY_SQL} AS database_identity FROM read_committed_versions()"
)


async def load_committed_versions(connection: Connection) -> CommittedVersions:
    """Return what has been committed, whether or not it has reached Kafka."""
    (versions,) = await connection.fetch_rows(CommittedVersions, COMMITTED_VERSIONS_SQL)
    return versions


class _SnapshotRow(NamedTuple):
    head: int
    record_count: int
    sizes: list[list[int]] | None


async def load_snapshot(connection: Connection, topic: topics.Topic) -> Snapshot:
    """Return the present snapshot of `topic`. It is empty while the table lacks any version."""
    table = _qualify_records_table(topic)
    # One statement, so that no change commits between its parts.
    sql = f"""SELECT ({_build_head_query(topic)}) AS head,
                  (SELECT count(*) FROM {table}) AS record_count,
                  (SELECT array_agg(ARRAY[{_RECORDS.version}, {_RECORD_SIZE_SQL}])
                   FROM {table} WHERE NOT {_RECORDS.is_obsolete}) AS sizes"""
    (row,) = await connection.fetch_rows(_SnapshotRow, sql)
    if row.record_count != row.head:
        return Snapshot(0, [])
    return Snapshot(row.head, sorted(RecordSize(*pair) for pair in row.sizes or ()))


async def list_sizes_after(
    connection: Connection, topic: topics.Topic, version: int
) -> list[RecordSize]:
    """Return the records of `topic` after `version`, in order."""
    statement = (
        select(ControlRecordRow.version, _RECORD_SIZE)
        .where(ControlRecordRow.version > version)
        .order_by(col(ControlRecordRow.version))
    )
    rows = await connection.fetch_tuples(read_from(topic.writers[0], statement))
    return [RecordSize(*row) for row in rows]


async def load_records(
    connection: Connection, topic: topics.Topic, versions: Iterable[int]
) -> list[ControlRecordRow]:
    """Return the records of `topic` that have `versions`, in order."""
    statement = (
        select(ControlRecordRow)
        .where(is_any_of(ControlRecordRow.version, versions))
        .order_by(col(ControlRecordRow.version))
    )
    return await connection.fetch_all(read_from(topic.writers[0], statement))


async def load_identities(
    connection: Connection, topic: topics.Topic, versions: Iterable[int]
) -> dict[int, RecordIdentity]:
    """Return the identity of each stored record of `topic` that has one of `versions`."""
    statement = select(
        ControlRecordRow.version, ControlRecordRow.event_id, ControlRecordRow.topic_id
    ).where(is_any_of(ControlRecordRow.version, versions))
    rows = await connection.fetch_tuples(read_from(topic.writers[0], statement))
    return {version: RecordIdentity(event_id, topic_id) for version, event_id, topic_id in rows}


def get_record_key(event: Event[Any]) -> str:
    """Return what a change is about. A later directory change with its key replaces it."""
    match event.data:
        case TenantApplied() | TombstonesExpired():
            return event.tenant
        case PersonChanged():
            return f"{event.tenant}/{event.data.person.key}"
        case _:
            return str(event.data.tombstone)


async def _mark_obsolete_records(connection: Connection, events: Sequence[Event[Any]]) -> None:
    replacing_keys = set()
    expired_keys = set()
    for event in events:
        if event.data.TOPIC is topics.DIRECTORY:
            replacing_keys.add(get_record_key(event))
        elif isinstance(event.data, TombstonesExpired):
            expired_keys |= {get_record_key(event), *event.data.tombstones}
    mark_obsolete = update(ControlRecordRow).where(_IS_CURRENT).values(is_obsolete=True)
    if replacing_keys:
        newer = aliased(ControlRecordRow)
        newer_versions = select(newer.version).where(
            newer.key == ControlRecordRow.key,
            ~col(newer.is_obsolete),
            newer.version > ControlRecordRow.version,
        )
        is_replaced = newer_versions.correlate(ControlRecordRow).exists()
        await connection.execute(
            mark_obsolete.where(is_any_of(ControlRecordRow.key, replacing_keys), is_replaced)
        )
    if expired_keys:
        await connection.execute(mark_obsolete.where(is_any_of(ControlRecordRow.key, expired_keys)))


async def insert_records(
    connection: Connection, records: Sequence[SealedRecord], topic_id: str
) -> None:
    """Store `records`. The caller holds the lock on the version counter."""
    rows = [
        {
            "version": record.event.data.version,
            "key": get_record_key(record.event),
            "event_id": record.event.id,
            "arrived_at": record.arrived_at,
            "value": record.value.decode(),
            "seal": record.seal.decode(),
            "disclosures": record.disclosures.decode(),
            "topic_id": topic_id,
            "republish_at": record.arrived_at + _DELIVERY_TIME,
        }
        for record in records
    ]
    await connection.bulk_insert(ControlRecordRow, rows, on_conflict="")
    await _mark_obsolete_records(connection, [record.event for record in records])


async def store_emitted_records(
    connection: Connection, messages: Iterable[OutboxMessage], current_time: datetime
) -> None:
    """Store those of a transaction's `messages` that change the control state."""
    records = [
        SealedRecord(
            parse_event(message.value),
            message.value,
            message.seal,
            message.disclosures,
            current_time,
        )
        for message in messages
        if message.topic in CHANGE_TOPICS
    ]
    if records:
        await insert_records(connection, records, UNPUBLISHED)


async def mark_published(connection: Connection, versions: Collection[int], topic_id: str) -> None:
    """Record that the topic with `topic_id` has the records with `versions`."""
    await connection.execute(
        update(ControlRecordRow)
        .where(is_any_of(ControlRecordRow.version, versions))
        .values(topic_id=topic_id)
    )


async def delete_records(connection: Connection, versions: Collection[int]) -> list[str]:
    """Delete the records with `versions`, and return their events."""
    return await connection.fetch_returned(
        delete(ControlRecordRow)
        .where(is_any_of(ControlRecordRow.version, versions))
        .returning(col(ControlRecordRow.value))
    )


async def lease_missing_records(connection: Connection, topic_id: str) -> list[RecordSize]:
    """Return the next records that the topic `topic_id` lacks, and keep other replicas off them."""
    # Two ranges can use the index, and an inequality cannot.
    is_missing = or_(ControlRecordRow.topic_id < topic_id, ControlRecordRow.topic_id > topic_id)
    due_versions = (
        select(ControlRecordRow.version)
        .where(is_missing, col(ControlRecordRow.republish_at) <= func.now())
        .order_by(col(ControlRecordRow.version) + 0)
        .limit(_REPUBLISH_ROWS)
        .with_for_update(skip_locked=True)
    )
    rows = await connection.fetch_returned(
        update(ControlRecordRow)
        .where(col(ControlRecordRow.version) == any_(func.array(due_versions.scalar_subquery())))
        .values(republish_at=func.now() + _REPUBLISH_LEASE)
        .returning(func.json_build_array(ControlRecordRow.version, _RECORD_SIZE))
    )
    return sorted(RecordSize(*row) for row in rows)
