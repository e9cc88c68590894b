"""The executor's tables."""

from datetime import datetime

from sqlalchemy import BigInteger, Boolean, Index, Integer, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import registry
from sqlmodel import SQLModel

from remit_runtime.db.columns import KEY_TEXT, TEXT, TIMESTAMP, UUID, define_column


class ExecutorTable(SQLModel, registry=registry()):
    """The base of this service's tables."""


class ClaimRow(ExecutorTable, table=True):
    """An action that has started. It is never deleted, so no replayed command can start it again.

    `effect_attempts` are the attempts that account for its effect. A later success of any other
    attempt is a second effect. `failure_reason` is set for a compensation that did not succeed.
    """

    __tablename__ = "claims"
    __table_args__ = (
        Index("claims_scope_set_idx", "scope_set", postgresql_where=text("scope_set IS NOT NULL")),
    )

    id: str = define_column(KEY_TEXT, primary_key=True)
    task: str = define_column(TEXT)
    scope_set_id: str | None = define_column(UUID, stored_name="scope_set")
    is_read: bool = define_column(Boolean, stored_name="reading")
    state: str = define_column(TEXT)
    started_at: datetime = define_column(TIMESTAMP)
    ended_at: datetime | None = define_column(TIMESTAMP)
    compensation_snapshot: str | None = define_column(TEXT, stored_name="kept")
    compensation_id: str | None = define_column(TEXT, stored_name="undo")
    compensation_order_id: str | None = define_column(TEXT, stored_name="undo_order")
    effect_attempts: list[int] | None = define_column(ARRAY(Integer))
    failure_reason: str | None = define_column(TEXT)


class AccountRow(ExecutorTable, table=True):
    """The spending against one budget, limit or business key, as JSON."""

    __tablename__ = "accounts"

    id: str = define_column(KEY_TEXT, primary_key=True)
    time_buckets: str = define_column(TEXT, stored_name="slices")


class TombstoneClaimRow(ExecutorTable, table=True):
    """A claim that a tombstone's containment report follows."""

    __tablename__ = "covered"

    tombstone: str = define_column(TEXT, primary_key=True)
    action: str = define_column(KEY_TEXT, primary_key=True)


class TombstoneScanRow(ExecutorTable, table=True):
    """A version of a tombstone for which the claims have been searched."""

    __tablename__ = "scans"

    tombstone: str = define_column(TEXT, primary_key=True)
    version: int = define_column(BigInteger, primary_key=True)


class BreakerRow(ExecutorTable, table=True):
    """A circuit breaker that has been open. `outage` is its state as JSON, or None if closed."""

    __tablename__ = "breakers"

    tenant: str = define_column(TEXT, primary_key=True)
    system: str = define_column(TEXT, primary_key=True)
    kind: str = define_column(TEXT, primary_key=True)
    changed_at: datetime = define_column(TIMESTAMP)
    outage: str | None = define_column(TEXT)


class RejectionRow(ExecutorTable, table=True):
    """A request that an approver rejected in `action`."""

    __tablename__ = "rejections"

    task: str = define_column(KEY_TEXT, primary_key=True)
    fingerprint: str = define_column(TEXT, primary_key=True)
    action: str = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP)


class ProgressRow(ExecutorTable, table=True):
    """The latest `Progress` of a running attempt, as JSON. It expires at the attempt's deadline."""

    __tablename__ = "call_progress"
    __table_args__ = (Index("call_progress_expires_at_idx", "expires_at"),)

    action: str = define_column(KEY_TEXT, primary_key=True)
    attempt: int = define_column(Integer, primary_key=True)
    progress: str = define_column(TEXT)
    expires_at: datetime = define_column(TIMESTAMP)
