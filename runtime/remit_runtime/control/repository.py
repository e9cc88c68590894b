"""Queries on the fence, the control version counter, purges and known scopes."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from sqlalchemy import DateTime
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import any_, col, delete, func, select, update

from remit_contracts.decisions import ControlVersions
from remit_rules.tombstones import ScopeKey
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import (
    CONTROL_VERSION_TABLE,
    FENCE_TABLE,
    KnownScopeRow,
    PurgeCountRow,
    PurgeJobRow,
)

SIMILAR_SCOPE_COUNT = 500
MAX_VERSION = 2**62 - 1
_PURGE_LEASE = timedelta(seconds=5)
_PURGES = get_table_names(PurgeJobRow)
_UNFINISHED_PURGE = (
    select(PurgeJobRow.tombstone).where(col(PurgeJobRow.due_at).is_not(None)).limit(1)
)


async def lock_control_version(connection: Connection) -> int:
    """Lock the counter of this service's control topic until the commit, and return its value."""
    statement = select(CONTROL_VERSION_TABLE.c.version).with_for_update()
    return int(await connection.fetch_one(statement))


async def allocate_control_version(connection: Connection, applied_version: int) -> int:
    """Number the next change on this service's control topic. The row lock orders changes.

    `applied_version` is the last one read from the topic. A restored database can be behind it,
    and a version that is used twice would be ignored.
    """
    counter = CONTROL_VERSION_TABLE.c.version
    statement = update(CONTROL_VERSION_TABLE).values(
        version=func.greatest(counter, applied_version) + 1
    )
    (version,) = await connection.fetch_returned(statement.returning(counter))
    return int(version)


async def raise_control_version(connection: Connection, used_version: int) -> None:
    """Keep the counter from allocating `used_version` or any before it."""
    counter = CONTROL_VERSION_TABLE.c.version
    await connection.execute(
        update(CONTROL_VERSION_TABLE).values(version=func.greatest(counter, used_version))
    )


async def load_fence(connection: Connection) -> tuple[ControlVersions, datetime]:
    """Return the stored fence, and PostgreSQL's current time."""
    current_time = func.clock_timestamp(type_=DateTime(timezone=True))
    directory, revocations, database_time = await connection.fetch_one(
        select(FENCE_TABLE.c.directory, FENCE_TABLE.c.revocations, current_time)
    )
    return ControlVersions(directory=directory, revocations=revocations), database_time


async def save_fence(connection: Connection, fence: ControlVersions, moved_at: datetime) -> None:
    """Store `fence`. The caller holds the fence lock exclusively."""
    await connection.execute(
        update(FENCE_TABLE).values(
            directory=fence.directory, revocations=fence.revocations, moved_at=moved_at
        )
    )


async def request_purges(
    connection: Connection, tombstone_ids: Iterable[str], fenced_at: datetime
) -> None:
    """Make the purge of each tombstone due, whether or not it has run before."""
    rows = [
        {"tombstone": tombstone_id, "fenced_at": fenced_at, "due_at": "now"}
        for tombstone_id in tombstone_ids
    ]
    request_count = _PURGES.request_count
    on_conflict = f"""ON CONFLICT ({_PURGES.tombstone}) DO UPDATE
        SET {_PURGES.due_at} = now(), {request_count} = {_PURGES}.{request_count} + 1"""
    await connection.bulk_insert(PurgeJobRow, rows, on_conflict)


async def lease_due_purges(
    connection: Connection, excluded_ids: Collection[str], max_count: int
) -> list[PurgeJobRow]:
    """Postpone up to `max_count` due purges, so that no other replica takes them; return them."""
    due_ids = (
        select(PurgeJobRow.tombstone)
        .where(
            col(PurgeJobRow.due_at) <= func.now(), ~is_any_of(PurgeJobRow.tombstone, excluded_ids)
        )
        .order_by(col(PurgeJobRow.due_at))
        .limit(max_count)
        .with_for_update(skip_locked=True)
    )
    return await connection.fetch_returned(
        update(PurgeJobRow)
        .where(col(PurgeJobRow.tombstone) == any_(func.array(due_ids.scalar_subquery())))
        .values(due_at=func.now() + _PURGE_LEASE)
        .returning(PurgeJobRow)
    )


async def has_unfinished_purge(connection: Connection) -> bool:
    """Return whether any purge is due now or later."""
    return await connection.fetch_first(_UNFINISHED_PURGE) is not None


async def lock_purge(connection: Connection, tombstone_id: str) -> PurgeJobRow:
    """Lock and return the purge of a tombstone."""
    statement = select(PurgeJobRow).where(PurgeJobRow.tombstone == tombstone_id)
    return await connection.fetch_one(statement.with_for_update())


async def save_purge_report(
    connection: Connection, tombstone_id: str, report: str, delay: timedelta | None
) -> None:
    """Store `report`, and schedule the next pass after `delay`. None means that it is done."""
    await connection.execute(
        update(PurgeJobRow)
        .where(col(PurgeJobRow.tombstone) == tombstone_id)
        .values(report=report, due_at=None if delay is None else func.now() + delay)
    )


async def list_finished_purges(connection: Connection, cutoff: datetime) -> list[str]:
    """Return the tombstones whose purges are done, and that were fenced before `cutoff`."""
    return await connection.fetch_all(
        select(PurgeJobRow.tombstone).where(
            col(PurgeJobRow.due_at).is_(None), col(PurgeJobRow.fenced_at) < cutoff
        )
    )


async def delete_purges(connection: Connection, tombstone_ids: Collection[str]) -> None:
    """Delete the purges of `tombstone_ids`, with their counts."""
    for model in (PurgeCountRow, PurgeJobRow):
        await connection.execute(delete(model).where(is_any_of(model.tombstone, tombstone_ids)))


async def load_purge_counts(connection: Connection, tombstone_id: str) -> dict[str, int]:
    """Return how much work of each kind a tombstone has ended."""
    statement = select(PurgeCountRow).where(PurgeCountRow.tombstone == tombstone_id)
    return {row.kind: row.total for row in await connection.fetch_all(statement)}


async def add_purge_counts(connection: Connection, counts: Mapping[tuple[str, str], int]) -> None:
    """Add `counts`, keyed by tombstone id and kind, and have those purges report again."""
    if not counts:
        return
    rows = [
        {"tombstone": tombstone_id, "kind": kind, "total": total}
        for (tombstone_id, kind), total in sorted(counts.items())
    ]
    statement = insert(PurgeCountRow).values(rows)
    await connection.execute(
        statement.on_conflict_do_update(
            index_elements=[col(PurgeCountRow.tombstone), col(PurgeCountRow.kind)],
            set_={"total": col(PurgeCountRow.total) + statement.excluded.total},
        )
    )
    await connection.execute(
        update(PurgeJobRow)
        .where(is_any_of(PurgeJobRow.tombstone, [tombstone_id for tombstone_id, _ in counts]))
        .values(
            due_at=func.coalesce(PurgeJobRow.due_at, func.now()),
            request_count=col(PurgeJobRow.request_count) + 1,
        )
    )


async def record_known_scopes(connection: Connection, keys: Iterable[ScopeKey]) -> None:
    """Remember that this service has seen `keys`."""
    rows = [{"key": key} for key in sorted(set(keys))]
    await connection.bulk_insert(KnownScopeRow, rows, "ON CONFLICT DO NOTHING")


async def find_known_scopes(connection: Connection, key: ScopeKey) -> list[str]:
    """Return `key` alone if it is known, and otherwise the keys that sort nearest to it."""
    known_keys = select(KnownScopeRow.key)
    if await connection.fetch_first(known_keys.where(KnownScopeRow.key == key)):
        return [key]
    stored_key = func.lower(KnownScopeRow.key)
    searched_key = func.lower(func.text(key).collate("C"))
    following = known_keys.where(stored_key >= searched_key).order_by(stored_key)
    preceding = known_keys.where(stored_key < searched_key).order_by(stored_key.desc())
    return [
        *await connection.fetch_all(following.limit(SIMILAR_SCOPE_COUNT // 2)),
        *await connection.fetch_all(preceding.limit(SIMILAR_SCOPE_COUNT // 2)),
    ]
