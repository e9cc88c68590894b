"""Stores each set of scope keys once a day, so that an action adds no entry to their GIN index.

A set's id begins with its day. Nothing starts to refer to the set of a past day, so deleting an
unused one races with no writer.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

from pydantic_core import to_json
from sqlalchemy import ColumnElement
from sqlmodel import any_, col, delete, func, select

from remit_rules.tombstones import ScopeKey
from remit_runtime.db.bulk import build_large_row_source, pack_large_values
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import JobRow, ScopeSetRow, WebhookJobRow
from remit_runtime.db.write_buffer import BufferedConnection

_SETS = get_table_names(ScopeSetRow)
_SECONDS_PER_DAY = 86400
_DIGEST_HEX_DIGITS = 28
# Far more than the clocks of two replicas differ by.
_MIN_UNUSED_AGE = timedelta(days=1)
# Most sets exist already, and the condition spares parsing their keys.
_INSERT_SQL = f"""
    INSERT INTO {_SETS} ({_SETS.id}, {_SETS.keys})
    SELECT source.id, ARRAY(SELECT json_array_elements_text(source.keys::json))
    FROM {build_large_row_source(ScopeSetRow, ("id", "keys"), ("keys",))}
    WHERE (SELECT true FROM {_SETS} stored WHERE stored.{_SETS.id} = source.id) IS NULL
    ON CONFLICT DO NOTHING"""


def build_first_scope_set_id(time: datetime) -> str:
    """Return the id that sorts before every set of the day of `time`."""
    return f"{int(time.timestamp()) // _SECONDS_PER_DAY:04x}{'0' * _DIGEST_HEX_DIGITS}"


async def store_scope_sets(
    connection: BufferedConnection, key_sets: Iterable[Iterable[str]], current_time: datetime
) -> list[str]:
    """Store those of `key_sets` that are new with the next statement, and return all their ids."""
    day = build_first_scope_set_id(current_time)[:-_DIGEST_HEX_DIGITS]
    encoded_sets = [to_json(list(keys)) for keys in key_sets]
    set_ids = [day + sha256(keys).hexdigest()[:_DIGEST_HEX_DIGITS] for keys in encoded_sets]
    if set_ids:
        # In order, so that two replicas cannot deadlock.
        distinct_sets = sorted(set(zip(set_ids, encoded_sets, strict=True)))
        rows = [{"id": set_id, "keys": keys} for set_id, keys in distinct_sets]
        await connection.buffer_sql(ScopeSetRow, _INSERT_SQL, *pack_large_values(rows, ["keys"]))
    return set_ids


def has_scope_key(scope_set_id: Any, scope_key: ScopeKey) -> ColumnElement[bool]:
    """Return the condition that the set in the column `scope_set_id` has `scope_key`."""
    set_ids = select(ScopeSetRow.id).where(col(ScopeSetRow.keys).contains([scope_key]))
    column: ColumnElement[str] = scope_set_id
    return column == any_(func.array(set_ids.scalar_subquery()))


async def delete_unused_scope_sets(
    connection: Connection, current_time: datetime, service_columns: Iterable[Any]
) -> None:
    """Delete the old sets to which no job refers, and none of `service_columns`."""
    conditions = [
        ~select(column).where(column == ScopeSetRow.id).exists()
        for column in (JobRow.scope_set_id, WebhookJobRow.scope_set_id, *service_columns)
    ]
    is_old = col(ScopeSetRow.id) < build_first_scope_set_id(current_time - _MIN_UNUSED_AGE)
    await connection.execute(delete(ScopeSetRow).where(is_old, *conditions))
