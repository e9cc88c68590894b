"""Queries on the outbox.

A row is due until Kafka acknowledges it. It is then retained until its readers have handled it.
"""

from collections.abc import Iterable, Mapping
from compression import zstd
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from pydantic_core import from_json, to_json
from sqlmodel import any_, col, delete, func, select, update

from remit_contracts.types import SERVICES
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.shared_tables import read_from
from remit_runtime.db.tables import OutboxRow, PublishedBatchRow
from remit_runtime.db.write_buffer import BufferedConnection
from remit_runtime.row_age import get_oldest_row_age_s

# For each partition, as `build_partition_key` names it, the offset after a row's last message.
Positions = dict[str, int]

_OUTBOX = get_table_names(OutboxRow)
_COMPRESSOR = zstd.ZstdCompressor(level=1)
_REPUBLISH_BATCH_SIZE = 8
_REPUBLISH_LEASE = timedelta(seconds=4)
_RETAINED_PAGE_ROWS = 500
_IS_DUE = col(OutboxRow.due_at).is_not(None)
_IS_RETAINED = col(OutboxRow.due_at).is_(None)
_OVERDUE_IDS = (
    select(OutboxRow.id)
    .where(col(OutboxRow.due_at) < func.now())
    .order_by(col(OutboxRow.id))
    .limit(_REPUBLISH_BATCH_SIZE)
    .with_for_update(skip_locked=True)
)
_ANY_RETAINED_ID = select(OutboxRow.id).where(_IS_RETAINED).order_by(col(OutboxRow.id)).limit(1)

# Changes when the server restarts or fails over, and when the tables are loaded from a dump.
DATABASE_IDENTITY_SQL = (
    "(pg_postmaster_start_time()::text || "
    f"pg_relation_filenode('{get_table_names(PublishedBatchRow)}'))"
)


class OutboxMessage(NamedTuple):
    """A sealed message. The outbox stores it as a JSON array in this order."""

    topic: str
    key: bytes
    value: bytes
    seal: bytes
    disclosures: bytes

    @property
    def size(self) -> int:
        """The number of bytes in the parts that can be large."""
        return len(self.value) + len(self.seal) + len(self.disclosures)


class InsertedOutboxRow(NamedTuple):
    """A new outbox row, and the identity of the database that it is in."""

    id: int
    database_identity: str


def build_partition_key(topic_id: str, partition: int) -> str:
    """Return a name that no partition of a replacement topic has."""
    return f"{topic_id}/{partition}"


def get_topic_id(partition_key: str) -> str:
    """Return the topic id in `partition_key`."""
    return partition_key.partition("/")[0]


def compute_batch_id(seal: bytes) -> str:
    """Return the id of the transaction that made `seal`, whose messages share one signature."""
    signature = seal.rpartition(b".")[2]
    return sha256(signature).hexdigest()[:32]


async def buffer_published_batch(
    connection: BufferedConnection, seal: bytes, current_time: datetime
) -> None:
    """Record, with the next statement, that this transaction made `seal`."""
    batch = {"batch_id": compute_batch_id(seal), "created_at": current_time}
    await connection.buffer_insert(PublishedBatchRow, [batch])


async def insert_row(
    connection: BufferedConnection, messages: list[OutboxMessage]
) -> InsertedOutboxRow:
    """Store `messages`, in the same round trip as the transaction's buffered writes."""
    sql = f"""INSERT INTO {_OUTBOX} ({_OUTBOX.due_at}, {_OUTBOX.messages})
              VALUES (now() + '2 s', %b)
              RETURNING {_OUTBOX.id} AS id, {DATABASE_IDENTITY_SQL} AS database_identity"""
    data = _COMPRESSOR.compress(to_json(messages), zstd.ZstdCompressor.FLUSH_FRAME)
    (row,) = await connection.flush_and_fetch_rows(InsertedOutboxRow, sql, data, is_final=True)
    return row


async def mark_acknowledged(connection: Connection, positions: Mapping[int, Positions]) -> None:
    """Store where Kafka has put the messages of each row, by row id."""
    sql = f"""UPDATE {_OUTBOX} SET {_OUTBOX.due_at} = NULL,
                  {_OUTBOX.positions} = %s::jsonb ->> {_OUTBOX.id}::text
              WHERE {_OUTBOX.id} = ANY(%s::bigint[])"""
    await connection.execute_sql(sql, dump_json(positions), list(positions))


async def has_retained_row(connection: Connection) -> bool:
    """Return whether any acknowledged row is waiting for its readers."""
    return await connection.fetch_first(_ANY_RETAINED_ID) is not None


async def list_retained_rows(connection: Connection, after_id: int) -> dict[int, Positions]:
    """Return the positions of the next acknowledged rows by row id, oldest first."""
    statement = (
        select(col(OutboxRow.id), col(OutboxRow.positions))
        .where(_IS_RETAINED, OutboxRow.id > after_id)
        .order_by(col(OutboxRow.id))
        .limit(_RETAINED_PAGE_ROWS)
    )
    rows = await connection.fetch_tuples(statement)
    return {row_id: from_json(positions or "{}") for row_id, positions in rows}


async def make_rows_due(connection: Connection, row_ids: Iterable[int]) -> None:
    """Have acknowledged rows published again."""
    await connection.execute(
        update(OutboxRow)
        .where(is_any_of(OutboxRow.id, row_ids), _IS_RETAINED)
        .values(due_at=func.now(), positions=None)
    )


async def delete_handled_rows(connection: Connection, row_ids: Iterable[int]) -> None:
    """Delete acknowledged rows that every reader has handled."""
    await connection.execute(
        delete(OutboxRow).where(is_any_of(OutboxRow.id, row_ids), _IS_RETAINED)
    )


async def delete_expired_rows(connection: Connection, cutoff: datetime) -> None:
    """Delete the acknowledged rows from before `cutoff`, as Kafka does with their records."""
    await connection.execute(
        delete(OutboxRow).where(_IS_RETAINED, col(OutboxRow.created_at) < cutoff)
    )


def decode_messages(data: bytes) -> list[OutboxMessage]:
    """Return the messages of a row. Format 1 is not compressed."""
    document = data if data.startswith(b"[") else zstd.decompress(data)
    return [
        OutboxMessage(topic, key.encode(), value.encode(), seal.encode(), disclosures.encode())
        for topic, key, value, seal, disclosures in from_json(document)
    ]


async def lease_overdue_rows(
    connection: Connection, excluded_ids: Iterable[int]
) -> dict[int, list[OutboxMessage]]:
    """Postpone the oldest overdue rows, and return their messages by row id, oldest first."""
    # Usually there is none, and building the statement below costs more than this query.
    if await connection.fetch_first(_OVERDUE_IDS) is None:
        return {}
    overdue_ids = _OVERDUE_IDS.where(~is_any_of(OutboxRow.id, excluded_ids))
    rows = await connection.fetch_returned(
        update(OutboxRow)
        .where(col(OutboxRow.id) == any_(func.array(overdue_ids.scalar_subquery())))
        .values(due_at=func.now() + _REPUBLISH_LEASE)
        .returning(OutboxRow)
    )
    return {row.id: decode_messages(row.messages) for row in sorted(rows, key=lambda row: row.id)}


async def get_outbox_age_s(connection: Connection) -> float:
    """Return the age of the oldest unacknowledged row, or 0 if there is none."""
    return await get_oldest_row_age_s(connection, col(OutboxRow.created_at), _IS_DUE)


async def list_oldest_row_times(connection: Connection) -> list[datetime]:
    """Return the time of the oldest row in each service's outbox, if it has one."""
    statement = select(func.min(OutboxRow.created_at))
    times = [await connection.fetch_one(read_from(name, statement)) for name in SERVICES]
    return [time for time in times if time is not None]
