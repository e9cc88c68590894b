"""The queries on parked intents, and on the lease that lets one replica admit them."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlmodel import col, delete, func, or_, update

from remit_intent.tables import BacklogLeaseRow, ParkedBatchRow
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.write_buffer import BufferedConnection
from remit_runtime.row_age import get_oldest_row_age_s

_PARKED = get_table_names(ParkedBatchRow)
_LEASE_DURATION = timedelta(seconds=3)
_CONTENTION_DURATION = timedelta(seconds=2)


class ParkedBatch(NamedTuple):
    """The intents of a `ParkedBatchRow` that are still parked."""

    id: str
    intent_count: int
    slot_count: int


class _Body(NamedTuple):
    id: str
    body: bytes


async def insert_batch(
    connection: Connection, tenant: str, batch: ParkedBatch, arrived_at: datetime, body: bytes
) -> None:
    """Append `batch` to the backlog of `tenant`."""
    sql = f"""INSERT INTO {_PARKED} ({_PARKED.id}, {_PARKED.intent_count}, {_PARKED.slot_count},
                  {_PARKED.tenant}, {_PARKED.arrived_at}, {_PARKED.body})
              VALUES (%s, %s, %s, %s, %s, %b)"""
    await connection.execute_sql(sql, *batch, tenant, arrived_at, body)


async def list_backlogged_tenants(connection: Connection) -> set[str]:
    """Return the tenants that have a parked intent, with one index lookup for each."""
    sql = f"""WITH RECURSIVE found(name) AS (
                  SELECT min({_PARKED.tenant}) FROM {_PARKED}
                  UNION ALL
                  SELECT (SELECT min({_PARKED.tenant}) FROM {_PARKED}
                          WHERE {_PARKED.tenant} > found.name)
                  FROM found WHERE name IS NOT NULL)
              SELECT name FROM found WHERE name IS NOT NULL"""
    return set(await connection.fetch_values(str, sql))


async def list_oldest_batches(
    connection: Connection, tenant: str, slot_count: int
) -> list[ParkedBatch]:
    """Return the tenant's oldest batches, up to the first one that fills `slot_count` slots."""
    sql = f"""SELECT {_PARKED.build_select_list(ParkedBatch._fields)} FROM (
                  SELECT *, sum({_PARKED.slot_count}) OVER (
                      ORDER BY {_PARKED.position} ROWS UNBOUNDED PRECEDING) AS total_slot_count
                  FROM {_PARKED} WHERE {_PARKED.tenant} = %s ORDER BY {_PARKED.position} LIMIT %s
              ) {_PARKED}
              WHERE total_slot_count - {_PARKED.slot_count} < %s ORDER BY {_PARKED.position}"""
    return await connection.fetch_rows(ParkedBatch, sql, tenant, slot_count, slot_count)


async def load_bodies(connection: Connection, batch_ids: list[str]) -> dict[str, bytes]:
    """Return the body of each of `batch_ids` that still exists."""
    if not batch_ids:
        return {}
    sql = f"""SELECT {_PARKED.build_select_list(_Body._fields)} FROM {_PARKED}
              WHERE {_PARKED.id} = {ANY_TEXT}"""
    return dict(await connection.fetch_rows(_Body, sql, dump_json(batch_ids)))


async def save_remainders(connection: BufferedConnection, batches: Collection[ParkedBatch]) -> None:
    """Store what is left of each of `batches`, and delete those that are empty."""
    empty_ids = [batch.id for batch in batches if not batch.intent_count]
    await connection.buffer_delete(ParkedBatchRow, empty_ids)
    rows = [batch._asdict() for batch in batches if batch.intent_count]
    await connection.buffer_update(ParkedBatchRow, rows)


async def delete_expired_intents(connection: Connection, cutoff: datetime) -> int:
    """Delete the batches that began to arrive before `cutoff`, and return their intents' number."""
    intent_counts = await connection.fetch_returned(
        delete(ParkedBatchRow)
        .where(col(ParkedBatchRow.arrived_at) < cutoff)
        .returning(col(ParkedBatchRow.intent_count))
    )
    return sum(intent_counts)


async def get_backlog_age_s(connection: Connection) -> float:
    """Return the age of the oldest parked intent, or 0 if there is none."""
    return await get_oldest_row_age_s(connection, col(ParkedBatchRow.arrived_at))


class Lease(NamedTuple):
    """Whether this replica holds the lease, and whether another has reported contention."""

    is_held: bool = False
    is_contended: bool = False


async def acquire_lease(connection: Connection, holder: str) -> Lease:
    """Acquire or renew the lease, unless another replica holds it."""
    is_available = or_(
        col(BacklogLeaseRow.holder) == holder, col(BacklogLeaseRow.expires_at) <= func.now()
    )
    rows = await connection.fetch_returned(
        update(BacklogLeaseRow)
        .where(col(BacklogLeaseRow.id) == 1, is_available)
        .values(holder=holder, expires_at=func.now() + _LEASE_DURATION)
        .returning(col(BacklogLeaseRow.contended_until) > func.now())
    )
    return Lease(is_held=bool(rows), is_contended=any(rows))


async def release_lease(connection: Connection, holder: str) -> None:
    """End the lease, if `holder` has it."""
    await connection.execute(
        update(BacklogLeaseRow)
        .where(col(BacklogLeaseRow.id) == 1, col(BacklogLeaseRow.holder) == holder)
        .values(holder=None, expires_at=func.now())
    )


async def report_contention(connection: Connection) -> None:
    """Tell the lease's holder that this replica serves a tenant that a backlog could delay."""
    await connection.execute(
        update(BacklogLeaseRow)
        .where(col(BacklogLeaseRow.id) == 1)
        .values(contended_until=func.now() + _CONTENTION_DURATION)
    )
