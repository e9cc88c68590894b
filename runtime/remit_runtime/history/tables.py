"""The history tables, which exist only in the executor's schema."""

from datetime import datetime

from sqlalchemy import BigInteger, Index
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, define_column


class HistoryTable(SQLModel, registry=registry()):
    """The base of the history tables."""


class LabelRow(HistoryTable, table=True):
    """A label of a task or of a person's gateway sessions, and when a new conversation began."""

    __tablename__ = "labels"

    scope: str = define_column(KEY_TEXT, primary_key=True)
    label: str = define_column(KEY_TEXT, primary_key=True)
    cleared_at: datetime | None = define_column(TIMESTAMP)


class HistoryEntryRow(HistoryTable, table=True):
    """A `HistoryEntry`, under a digest of its task and of what it counts."""

    __tablename__ = "history_entries"
    __table_args__ = (Index("history_entries_expires_at_idx", "expires_at"),)

    key: str = define_column(KEY_TEXT, primary_key=True)
    total: int = define_column(BigInteger)
    action: str = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP)
