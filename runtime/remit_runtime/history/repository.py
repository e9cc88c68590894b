"""Every query on the history tables."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlmodel import col, delete, update

from remit_rules.history import HistoryEntry, HistoryLedger
from remit_rules.history_keys import EntryKey, HistoryKeys, LabelScope
from remit_runtime.db.bulk import ANY_TEXT, build_bulk_insert, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.shared_tables import get_schema_name
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.history.tables import HistoryEntryRow, LabelRow

_SCHEMA = get_schema_name("executor")
_LABELS = get_table_names(LabelRow)
_ENTRIES = get_table_names(HistoryEntryRow)


class _StoredLabel(NamedTuple):
    scope: LabelScope
    label: str
    cleared_at: datetime | None


class _StoredEntry(NamedTuple):
    key: EntryKey
    total: int
    action: str
    expires_at: datetime


async def load_ledger(connection: Connection, all_keys: Collection[HistoryKeys]) -> HistoryLedger:
    """Return the labels and the entries that `all_keys` name."""
    ledger = HistoryLedger()
    sql = f"""SELECT {_LABELS.build_select_list(_StoredLabel._fields)}
              FROM {_SCHEMA}.{_LABELS} WHERE {_LABELS.scope} = {ANY_TEXT}"""
    scopes = {keys.label_scope for keys in all_keys}
    for row in await connection.fetch_rows(_StoredLabel, sql, dump_json(scopes)):
        ledger.labels.setdefault(row.scope, {})[row.label] = row.cleared_at

    entry_keys = {key for keys in all_keys for key in keys.iterate_entry_keys()}
    if entry_keys:
        sql = f"""SELECT {_ENTRIES.build_select_list(_StoredEntry._fields)}
                  FROM {_SCHEMA}.{_ENTRIES} WHERE {_ENTRIES.key} = {ANY_TEXT}"""
        for entry in await connection.fetch_rows(_StoredEntry, sql, dump_json(entry_keys)):
            ledger.entries[entry.key] = HistoryEntry(entry.total, entry.action, entry.expires_at)
    return ledger


async def save_ledger(unit_of_work: UnitOfWork, ledger: HistoryLedger) -> None:
    """Store what has been added to `ledger`. Rows are written in order, to prevent deadlocks."""
    entry_rows = [
        {"key": key} | change._asdict() for key, change in sorted(ledger.entry_changes.items())
    ]
    total = _ENTRIES.total
    add_to_total = f"""ON CONFLICT ({_ENTRIES.key})
                       DO UPDATE SET {total} = {_ENTRIES}.{total} + excluded.{total}"""
    await unit_of_work.bulk_insert(HistoryEntryRow, entry_rows, add_to_total)
    if ledger.added_labels:
        rows = [{"scope": scope, "label": label} for scope, label in sorted(ledger.added_labels)]
        sql = f"""{build_bulk_insert(LabelRow, tuple(rows[0]))}
                  ON CONFLICT ({_LABELS.scope}, {_LABELS.label})
                  DO UPDATE SET {_LABELS.cleared_at} = NULL
                  WHERE {_LABELS}.{_LABELS.cleared_at} IS NOT NULL"""
        await unit_of_work.buffer_sql(LabelRow, sql, dump_json(rows))


async def clear_labels(connection: Connection, scope: LabelScope, cleared_at: datetime) -> None:
    """Make the labels of `scope` apply only to actions that were signed before `cleared_at`."""
    await connection.execute(
        update(LabelRow)
        .where(col(LabelRow.scope) == scope, col(LabelRow.cleared_at).is_(None))
        .values(cleared_at=cleared_at)
    )


async def delete_expired_entries(connection: Connection, cutoff: datetime) -> None:
    """Delete the entries of the tasks that ended before `cutoff`."""
    await connection.execute(
        delete(HistoryEntryRow).where(col(HistoryEntryRow.expires_at) < cutoff)
    )
