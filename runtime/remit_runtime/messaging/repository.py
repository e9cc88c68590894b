"""Queries on the inbox, consumer offsets and dead letters."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from aiokafka import ConsumerRecord, TopicPartition
from sqlalchemy import ColumnElement
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import any_, col, delete, func, select, update

from remit_contracts import topics
from remit_contracts.canonical_json import digest_bytes
from remit_contracts.types import ServiceName
from remit_runtime.db.bulk import build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.shared_tables import read_from
from remit_runtime.db.tables import (
    INBOX_HORIZON_TABLE,
    ConsumerOffsetRow,
    DeadLetterRow,
    InboxBatchRow,
    InboxRow,
)
from remit_runtime.messaging.clients import get_header
from remit_runtime.messaging.outbox_repository import DATABASE_IDENTITY_SQL
from remit_runtime.messaging.topic_ids import TopicIds

_INBOX = get_table_names(InboxRow)
_OFFSETS = get_table_names(ConsumerOffsetRow)
_HORIZON = INBOX_HORIZON_TABLE.c.event_id
_INBOX_DELETE_ROWS = 10_000


async def insert_new_event_ids(connection: Connection, event_ids: Iterable[str]) -> set[str]:
    """Record `event_ids` in the inbox, and return those that were not in it already."""
    sql = f"""INSERT INTO {_INBOX} ({_INBOX.id}) SELECT json_array_elements_text(%s::json)::uuid
              ON CONFLICT DO NOTHING RETURNING replace({_INBOX.id}::text, '-', '')"""
    return set(await connection.fetch_values(str, sql, dump_json(sorted(event_ids))))


async def advance_inbox_horizon(connection: Connection, event_id: str) -> None:
    """Treat every timed id that sorts before `event_id` as handled."""
    statement = update(INBOX_HORIZON_TABLE).where(event_id > _HORIZON).values(event_id=event_id)
    await connection.execute(statement)


async def _delete_inbox_rows(
    connection: Connection, model: type[InboxRow | InboxBatchRow], *conditions: ColumnElement[bool]
) -> None:
    """Delete the rows of `model` that meet `conditions`, in short transactions."""
    expired_ids = select(model.id).where(*conditions).limit(_INBOX_DELETE_ROWS)
    statement = delete(model).where(
        col(model.id) == any_(func.array(expired_ids.scalar_subquery()))
    )
    while await connection.execute(statement):
        pass


async def delete_event_ids_before_horizon(connection: Connection, first_id: str) -> None:
    """Delete the inbox's ids from `first_id` up to the horizon."""
    stored_id = col(InboxRow.id)
    horizon = select(_HORIZON).scalar_subquery()
    await _delete_inbox_rows(connection, InboxRow, stored_id >= first_id, stored_id < horizon)


async def delete_batches_before(connection: Connection, event_id: str) -> None:
    """Delete the inbox's batches that have an event before `event_id`."""
    await _delete_inbox_rows(connection, InboxBatchRow, col(InboxBatchRow.event_id) < event_id)


async def list_offset_rows(
    connection: Connection, service_name: ServiceName | None = None
) -> list[ConsumerOffsetRow]:
    """Return the stored offsets of `service_name`, or of this service."""
    statement = select(ConsumerOffsetRow)
    return await connection.fetch_all(
        read_from(service_name, statement) if service_name else statement
    )


def select_offsets(
    rows: Iterable[ConsumerOffsetRow], topic_ids: TopicIds
) -> dict[TopicPartition, int]:
    """Return the next offset to handle in each partition of the topics with `topic_ids`."""
    return {
        TopicPartition(row.topic, row.partition): row.next_offset
        for row in rows
        if row.topic in topic_ids and row.topic_id in (topic_ids[row.topic], None)
    }


async def save_offsets(
    connection: Connection,
    offsets: Mapping[TopicPartition, int],
    topic_ids: TopicIds,
    database_identity: str,
) -> bool:
    """Advance the stored offsets. Return False if the database is not `database_identity`."""
    rows = [
        {
            "topic": partition.topic,
            "partition": partition.partition,
            "next_offset": offset,
            "topic_id": topic_ids[partition.topic],
        }
        for partition, offset in sorted(offsets.items())
    ]
    next_offset = _OFFSETS.next_offset
    topic_id = _OFFSETS.topic_id
    sql = f"""{build_bulk_insert(ConsumerOffsetRow, tuple(rows[0]))}
              WHERE {DATABASE_IDENTITY_SQL} = %s
              ON CONFLICT ({_OFFSETS.topic}, {_OFFSETS.partition}) DO UPDATE
              SET {topic_id} = excluded.{topic_id}, {next_offset} = CASE
                  WHEN {_OFFSETS}.{topic_id} = excluded.{topic_id}
                  THEN greatest({_OFFSETS}.{next_offset}, excluded.{next_offset})
                  ELSE excluded.{next_offset} END"""
    return await connection.execute_sql(sql, dump_json(rows), database_identity) > 0


def compute_dead_letter_id(record: ConsumerRecord) -> str:
    """Return a digest of the content of `record`."""
    seal = get_header(record, topics.SEAL_HEADER)
    disclosures = get_header(record, topics.VALUES_HEADER)
    return " ".join(digest_bytes(part) for part in (record.value or b"", seal, disclosures))


async def insert_dead_letter(connection: Connection, record: ConsumerRecord) -> bool:
    """Store a copy of `record`. Return False if a record with the same content is stored."""
    statement = insert(DeadLetterRow).values(
        id=compute_dead_letter_id(record),
        topic=record.topic,
        value=record.value or b"",
        seal=get_header(record, topics.SEAL_HEADER),
        disclosures=get_header(record, topics.VALUES_HEADER),
    )
    return await connection.execute(statement.on_conflict_do_nothing()) > 0


async def list_dead_letter_ids(connection: Connection, topic_names: Collection[str]) -> list[str]:
    """Return the ids of the dead letters from `topic_names`."""
    statement = select(DeadLetterRow.id).where(is_any_of(DeadLetterRow.topic, topic_names))
    return await connection.fetch_all(statement)


async def find_dead_letter(connection: Connection, dead_letter_id: str) -> DeadLetterRow | None:
    """Return one dead letter, or None if it has expired."""
    statement = select(DeadLetterRow).where(DeadLetterRow.id == dead_letter_id)
    return await connection.fetch_first(statement)


async def delete_dead_letter(connection: Connection, dead_letter_id: str) -> None:
    """Delete a dead letter that has been handled."""
    await connection.execute(delete(DeadLetterRow).where(col(DeadLetterRow.id) == dead_letter_id))


async def count_dead_letters(connection: Connection) -> int:
    """Return the number of dead letters."""
    return await connection.fetch_one(select(func.count()).select_from(DeadLetterRow))


async def delete_expired_dead_letters(connection: Connection, cutoff: datetime) -> None:
    """Delete the dead letters that were stored before `cutoff`."""
    await connection.execute(delete(DeadLetterRow).where(col(DeadLetterRow.created_at) < cutoff))
