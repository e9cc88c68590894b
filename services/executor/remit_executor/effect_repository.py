"""The queries behind the report of a tombstone's effects, and the preview of an undo."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, true, tuple_
from sqlalchemy.orm import aliased
from sqlmodel import and_, col, func, or_, select
from sqlmodel.sql.expression import Select

from remit_contracts import limits
from remit_contracts.intents import FINAL_STATES
from remit_contracts.operations_schemas import EffectGroup
from remit_executor.job_payloads import IN_DOUBT_TAG
from remit_executor.tables import ClaimRow, TombstoneClaimRow
from remit_rules.tombstones import Tombstone
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import JobRow, PurgeJobRow, ScopeSetRow
from remit_runtime.jobs.scope_sets import has_scope_key

Condition = ColumnElement[bool]

_UndoRow = aliased(ClaimRow, name="undo_claims")
_IS_UNDO_OF_CLAIM = col(_UndoRow.id) == col(ClaimRow.compensation_id).collate("C")
_HAS_SNAPSHOT = col(ClaimRow.compensation_snapshot).is_not(None)


class EffectClaim(NamedTuple):
    """The columns of a claim, and of its compensation's claim, that a report shows."""

    id: str
    task: str
    started_at: datetime
    state: str
    is_reversible: bool
    scope_keys: list[str] | None
    compensation_id: str | None
    compensation_order_id: str | None
    compensation_state: str | None
    compensation_failure: str | None


def select_reported_claims(tombstone: Tombstone) -> Condition:
    """Return the condition that the tombstone's containment report follows a claim."""
    covered_ids = select(TombstoneClaimRow.action).filter_by(tombstone=tombstone.id)
    return col(ClaimRow.id).in_(covered_ids)


def select_claims_since(tombstone: Tombstone, since: datetime, fenced_at: datetime) -> Condition:
    """Return the condition that a claim started in the tombstone's scope within a period."""
    return and_(
        has_scope_key(ClaimRow.scope_set_id, tombstone.key),
        col(ClaimRow.started_at).between(since, fenced_at),
    )


def _build_group_conditions(tombstone: Tombstone) -> dict[EffectGroup, Condition]:
    ended_at = col(ClaimRow.ended_at)
    undo_state = col(_UndoRow.state)
    is_effect = and_(ClaimRow.state == "succeeded", ~col(ClaimRow.is_read))
    has_failed_undo = undo_state.in_(sorted(set(FINAL_STATES) - {"succeeded"}))
    return {
        "in_flight": or_(ended_at.is_(None), ended_at >= tombstone.recorded_at),
        "completed": is_effect,
        "undoable": and_(is_effect, _HAS_SNAPSHOT, or_(undo_state.is_(None), has_failed_undo)),
        "irreversible": and_(is_effect, ~_HAS_SNAPSHOT, undo_state.is_(None)),
        "undo_pending": undo_state.not_in(sorted(FINAL_STATES)),
        "undo_failed": has_failed_undo,
        "compensated": undo_state == "succeeded",
    }


def _select_with_undo(columns: Collection[Any]) -> Select[*tuple[Any, ...]]:
    """Select `columns` from the claims, each joined to the claim of its compensation."""
    statement: Select[*tuple[Any, ...]] = Select(*columns)
    return statement.select_from(ClaimRow).outerjoin(_UndoRow, _IS_UNDO_OF_CLAIM)


async def find_fence_time(connection: Connection, tombstone_id: str) -> datetime | None:
    """Return the time from which no attempt started under a tombstone, if it is fenced."""
    statement = select(PurgeJobRow.fenced_at).where(PurgeJobRow.tombstone == tombstone_id)
    return await connection.fetch_first(statement)


async def count_groups(
    connection: Connection, tombstone: Tombstone, selection: Condition
) -> dict[EffectGroup, int]:
    """Count the claims in `selection` by group."""
    conditions = _build_group_conditions(tombstone)
    counts = [func.count().filter(condition) for condition in conditions.values()]
    (row,) = await connection.fetch_tuples(_select_with_undo(counts).where(selection))
    return dict(zip(conditions, row, strict=True))


def _is_after_cursor(cursor: str | None) -> Condition:
    if cursor is None:
        return true()
    cursor_row = aliased(ClaimRow)
    cursor_time = select(cursor_row.started_at).where(cursor_row.id == cursor).scalar_subquery()
    return tuple_(col(ClaimRow.started_at), col(ClaimRow.id)) < tuple_(cursor_time, cursor)


async def list_group(
    connection: Connection,
    tombstone: Tombstone,
    selection: Condition,
    group: EffectGroup,
    cursor: str | None,
    max_count: int,
) -> list[EffectClaim]:
    """Return the claims of one group that started before the claim `cursor`, the latest first."""
    scope_keys = select(ScopeSetRow.keys).where(ScopeSetRow.id == ClaimRow.scope_set_id)
    columns = [
        col(ClaimRow.id),
        col(ClaimRow.task),
        col(ClaimRow.started_at),
        col(ClaimRow.state),
        _HAS_SNAPSHOT,
        scope_keys.scalar_subquery(),
        col(ClaimRow.compensation_id),
        col(ClaimRow.compensation_order_id),
        col(_UndoRow.state),
        col(_UndoRow.failure_reason),
    ]
    rows = await connection.fetch_tuples(
        _select_with_undo(columns)
        .where(selection, _build_group_conditions(tombstone)[group], _is_after_cursor(cursor))
        .order_by(col(ClaimRow.started_at).desc(), col(ClaimRow.id).desc())
        .limit(max_count)
    )
    return [EffectClaim(*row) for row in rows]


async def load_snapshots(connection: Connection, action_ids: Collection[str]) -> dict[str, str]:
    """Return the snapshots of `action_ids`, except those above `REPORTED_SNAPSHOT_BYTES`."""
    snapshot = col(ClaimRow.compensation_snapshot)
    rows = await connection.fetch_tuples(
        select(ClaimRow.id, snapshot).where(
            is_any_of(ClaimRow.id, action_ids),
            func.octet_length(snapshot) <= limits.REPORTED_SNAPSHOT_BYTES,
        )
    )
    return {action_id: text for action_id, text in rows if text}


async def find_claim_state(connection: Connection, action_id: str, scope_key: str) -> str | None:
    """Return the state of a claim, or None if there is no such claim with `scope_key`."""
    return await connection.fetch_first(
        select(ClaimRow.state)
        .join(ScopeSetRow, col(ScopeSetRow.id) == ClaimRow.scope_set_id)
        .where(ClaimRow.id == action_id, col(ScopeSetRow.keys).contains([scope_key]))
    )


async def count_actions_in_doubt(connection: Connection, tenant: str) -> int:
    """Return the number of a tenant's actions that are in doubt."""
    return await connection.fetch_one(
        select(func.count()).where(JobRow.tenant == tenant, JobRow.tag == IN_DOUBT_TAG)
    )
