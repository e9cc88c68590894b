"""The queries on the submissions that repeated an earlier action."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlmodel import select

from remit_contracts import limits
from remit_intent.tables import DuplicateIntentRow
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.write_buffer import BufferedConnection

_DUPLICATES = get_table_names(DuplicateIntentRow)


class DuplicateIntent(NamedTuple):
    """The values with which a `DuplicateIntentRow` is inserted."""

    submission_id: str
    action_id: str
    mandate_id: str
    agent: str
    kafka_intent_id: str | None


async def insert_duplicates(
    connection: BufferedConnection, duplicates: Iterable[DuplicateIntent]
) -> None:
    """Record submissions that repeated an earlier action."""
    rows = [duplicate._asdict() for duplicate in duplicates]
    await connection.buffer_insert(DuplicateIntentRow, rows)


async def insert_recovered_duplicates(
    connection: Connection, duplicates: Iterable[DuplicateIntent]
) -> None:
    """Store duplicates that a database restore lost."""
    rows = [duplicate._asdict() for duplicate in duplicates]
    await connection.bulk_insert(DuplicateIntentRow, rows, "ON CONFLICT DO NOTHING")


async def mark_kafka_duplicates(connection: Connection, action_ids: Sequence[str]) -> int:
    """Mark the duplicates of `action_ids` that were sent through Kafka, and return their count.

    A row that is already marked is updated too. If an earlier step is being reported to it, the
    update waits for that transaction, and marks the row again.
    """
    sql = f"""UPDATE {_DUPLICATES} SET {_DUPLICATES.awaits_outcome} = true
              WHERE {_DUPLICATES.action_id} = {ANY_TEXT}
                  AND {_DUPLICATES.kafka_intent_id} IS NOT NULL"""
    return await connection.execute_sql(sql, dump_json(action_ids))


async def lock_marked_duplicates(
    connection: Connection, after_action_id: str
) -> list[DuplicateIntent]:
    """Lock and return a batch of marked duplicates, in the order of their actions' ids."""
    sql = f"""SELECT {_DUPLICATES.build_select_list(DuplicateIntent._fields)} FROM {_DUPLICATES}
              WHERE {_DUPLICATES.awaits_outcome} AND {_DUPLICATES.action_id} > %s
              ORDER BY {_DUPLICATES.action_id} LIMIT {limits.BATCH_RECORDS}
              FOR UPDATE SKIP LOCKED"""
    return await connection.fetch_rows(DuplicateIntent, sql, after_action_id)


async def unmark_duplicates(connection: Connection, duplicates: Iterable[DuplicateIntent]) -> None:
    """Record that `duplicates` have been answered."""
    sql = f"""UPDATE {_DUPLICATES} SET {_DUPLICATES.awaits_outcome} = false
              WHERE {_DUPLICATES.submission_id} = {ANY_TEXT}"""
    submission_ids = [duplicate.submission_id for duplicate in duplicates]
    await connection.execute_sql(sql, dump_json(submission_ids))


async def has_duplicate(connection: Connection, action_id: str, mandate_id: str) -> bool:
    """Return whether an intent under `mandate_id` has repeated the action."""
    statement = select(DuplicateIntentRow.submission_id).where(
        DuplicateIntentRow.action_id == action_id, DuplicateIntentRow.mandate_id == mandate_id
    )
    return await connection.fetch_first(statement.limit(1)) is not None
