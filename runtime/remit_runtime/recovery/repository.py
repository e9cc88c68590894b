"""Queries on the published batches, and on the progress of actions that a restore had lost."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlmodel import col, delete, func, select

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import (
    ActionEdited,
    ActionEvent,
    CompensationBegun,
    EffectStarted,
    OwnershipTransferEvent,
)
from remit_contracts.intents import FINAL_STATES
from remit_contracts.types import generate_id
from remit_runtime.db.bulk import ANY_TEXT, build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import PublishedBatchRow, RecoveredActionRow
from remit_runtime.messaging.outbox_repository import DATABASE_IDENTITY_SQL

_RECOVERED = get_table_names(RecoveredActionRow)
# Batch ids outlive the records on Kafka by this much, so that no record seems to be lost.
_BATCH_RETENTION_MARGIN = timedelta(days=7)


class RecoveredAction(NamedTuple):
    """The columns of `RecoveredActionRow` that a service reads for each batch of actions."""

    action: str
    step: int
    state: str
    is_finished: bool
    attempt: int
    deadline: datetime | None


async def get_database_identity(connection: Connection) -> str:
    """Return a value that changes whenever the database may have been restored."""
    (identity,) = await connection.fetch_values(str, f"SELECT {DATABASE_IDENTITY_SQL}")
    return identity


async def get_last_batch_time(connection: Connection) -> datetime | None:
    """Return when this database last recorded a batch."""
    last_time: datetime | None = await connection.fetch_one(
        select(func.max(PublishedBatchRow.created_at))
    )
    return last_time


async def find_unknown_batch_ids(connection: Connection, batch_ids: Collection[str]) -> set[str]:
    """Return those of `batch_ids` that this database has no record of."""
    statement = select(PublishedBatchRow.batch_id).where(
        is_any_of(PublishedBatchRow.batch_id, batch_ids)
    )
    known_ids = {batch_id.replace("-", "") for batch_id in await connection.fetch_all(statement)}
    return set(batch_ids) - known_ids


async def insert_batch_ids(
    connection: Connection, batch_ids: Iterable[str], current_time: datetime
) -> None:
    """Record that the transactions of `batch_ids` have been recovered."""
    rows = [{"batch_id": batch_id, "created_at": current_time} for batch_id in batch_ids]
    await connection.bulk_insert(PublishedBatchRow, rows, "ON CONFLICT DO NOTHING")


async def insert_heartbeat(connection: Connection, identity: str, current_time: datetime) -> None:
    """Record that the database `identity` was current, so that an idle one does not seem old."""
    row = {"batch_id": generate_id(), "created_at": current_time}
    sql = f"{build_bulk_insert(PublishedBatchRow, tuple(row))} WHERE {DATABASE_IDENTITY_SQL} = %s"
    await connection.execute_sql(sql, dump_json([row]), identity)


def _build_progress_upsert() -> str:
    """Return the ON CONFLICT clause that keeps the furthest progress of both rows."""
    names = _RECOVERED
    is_newer = f"excluded.{names.step} > {names}.{names.step}"
    assignments = [
        f"{column} = CASE WHEN {is_newer} THEN excluded.{column} ELSE {names}.{column} END"
        for column in (names.state, names.is_finished)
    ]
    assignments += [
        f"{column} = greatest(excluded.{column}, {names}.{column})"
        for column in (names.step, names.attempt, names.deadline)
    ]
    column = names.compensation_event
    assignments.append(f"{column} = coalesce(excluded.{column}, {names}.{column})")
    return f"ON CONFLICT ({names.action}) DO UPDATE SET {', '.join(assignments)}"


async def save_recovered_steps(connection: Connection, events: list[SignedEvent[Any]]) -> None:
    """Store how far `events` show each action to have got."""
    steps = [event.data for event in events if isinstance(event.data, ActionEvent)]
    rows: dict[str, dict[str, object]] = {}
    for step in sorted(steps, key=lambda step: step.step):
        row = rows.setdefault(
            step.action,
            {"action": step.action, "attempt": 0, "deadline": None, "compensation_event": None},
        )
        is_handed_over = isinstance(step, OwnershipTransferEvent) and not isinstance(
            step, ActionEdited
        )
        row["step"] = step.step
        row["state"] = step.state
        row["is_finished"] = is_handed_over or step.state in FINAL_STATES
        if isinstance(step, EffectStarted):
            row["attempt"] = step.attempt
            row["deadline"] = step.deadline
        elif isinstance(step, CompensationBegun):
            row["compensation_event"] = step.model_dump_json()
    await connection.bulk_insert(RecoveredActionRow, list(rows.values()), _build_progress_upsert())


async def load_recovered_actions(
    connection: Connection, action_ids: list[str]
) -> dict[str, RecoveredAction]:
    """Return the recovered progress of those `action_ids` that have any."""
    sql = f"""SELECT {_RECOVERED.build_select_list(RecoveredAction._fields)} FROM {_RECOVERED}
              WHERE {_RECOVERED.action} = {ANY_TEXT}"""
    rows = await connection.fetch_rows(RecoveredAction, sql, dump_json(action_ids))
    return {row.action: row for row in rows}


async def list_recovered_compensations(connection: Connection) -> list[CompensationBegun]:
    """Return the first event of each compensation that a restore had lost."""
    column = col(RecoveredActionRow.compensation_event)
    events = await connection.fetch_all(select(column).where(column.is_not(None)))
    return [CompensationBegun.model_validate_json(event) for event in events if event]


async def delete_expired_recovery_rows(connection: Connection, cutoff: datetime) -> None:
    """Delete recovered actions and batch ids from before `cutoff`, except the newest batch id."""
    await connection.execute(
        delete(RecoveredActionRow).where(col(RecoveredActionRow.created_at) < cutoff)
    )
    last_time = await get_last_batch_time(connection)
    if last_time is not None:
        batch_cutoff = min(cutoff - _BATCH_RETENTION_MARGIN, last_time)
        await connection.execute(
            delete(PublishedBatchRow).where(col(PublishedBatchRow.created_at) < batch_cutoff)
        )
