"""The executor's queries, except for `effect_repository`. `write_batch` buffers the hot path's."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, cast

from sqlalchemy import literal
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, delete, func, or_, select, update

from remit_contracts.events.actions import CompensationBegun, RequestRejected
from remit_contracts.intents import State
from remit_executor.job_payloads import IN_DOUBT_TAG
from remit_executor.tables import (
    AccountRow,
    BreakerRow,
    ClaimRow,
    ProgressRow,
    RejectionRow,
    TombstoneClaimRow,
    TombstoneScanRow,
)
from remit_rules.budgets import AccountId, AccountIdRange
from remit_rules.tombstones import Tombstone
from remit_runtime.db.bulk import ANY_TEXT, build_bulk_insert, dump_json
from remit_runtime.db.columns import TEXT, get_table_names, is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.jobs.scope_sets import build_first_scope_set_id, has_scope_key
from remit_runtime.jobs.subqueries import JOB_STEPS_SQL, build_job_tag_sql

_ACCOUNTS = get_table_names(AccountRow)
_CLAIMS = get_table_names(ClaimRow)
_COVERED = get_table_names(TombstoneClaimRow)
_REJECTIONS = get_table_names(RejectionRow)

# A claim's state, or `unknown` while its job is in doubt. Its parameter is `IN_DOUBT_TAG`.
_CLAIM_STATE_SQL = (
    f"coalesce({build_job_tag_sql(f'{_CLAIMS}.{_CLAIMS.id}')}, {_CLAIMS}.{_CLAIMS.state})"
)
# Its parameters are the lower bounds and the upper bounds.
_ID_RANGES_SQL = "unnest(%s::text[], %s::text[]) AS id_range(lower_bound, upper_bound)"
_IS_IN_ID_RANGE_SQL = f"{_ACCOUNTS.id} > lower_bound AND {_ACCOUNTS.id} < upper_bound"


class StoredAccount(NamedTuple):
    """An `AccountRow`."""

    id: AccountId
    time_buckets: str


class ExistingAction(NamedTuple):
    """An action's job at `step`, or its claim if `step` is None."""

    id: str
    step: int | None


class StoredRejection(NamedTuple):
    """The columns of `RejectionRow` that the gate reads."""

    task: str
    fingerprint: str
    action: str


class CoveredClaim(NamedTuple):
    """A claim under a tombstone, with the state of its compensation."""

    id: str
    task: str
    is_read: bool
    started_at: datetime
    ended_at: datetime | None
    compensation_id: str | None
    compensation_order_id: str | None
    is_reversible: bool
    state: str
    compensation_state: str | None


async def lock_accounts(
    connection: Connection, account_ids: Iterable[AccountId]
) -> list[StoredAccount]:
    """Lock accounts in the order of their ids, creating the missing ones, and return them."""
    rows = [{"id": account_id, "time_buckets": "{}"} for account_id in sorted(set(account_ids))]
    if not rows:
        return []
    sql = f"""{build_bulk_insert(AccountRow, StoredAccount._fields)}
              ON CONFLICT ({_ACCOUNTS.id})
              DO UPDATE SET {_ACCOUNTS.time_buckets} = {_ACCOUNTS}.{_ACCOUNTS.time_buckets}
              RETURNING {_ACCOUNTS.build_select_list(StoredAccount._fields)}"""
    return await connection.fetch_rows(StoredAccount, sql, dump_json(rows))


def _list_bounds(id_ranges: Collection[AccountIdRange]) -> tuple[list[str], list[str]]:
    lower_bounds = [id_range.lower_bound for id_range in id_ranges]
    upper_bounds = [id_range.upper_bound for id_range in id_ranges]
    return lower_bounds, upper_bounds


async def list_accounts(
    connection: Connection, id_ranges: Collection[AccountIdRange]
) -> list[StoredAccount]:
    """Return the accounts in `id_ranges`."""
    sql = f"""SELECT {_ACCOUNTS.build_select_list(StoredAccount._fields)}
              FROM {_ID_RANGES_SQL}, {_ACCOUNTS} WHERE {_IS_IN_ID_RANGE_SQL}"""
    return await connection.fetch_rows(StoredAccount, sql, *_list_bounds(id_ranges))


async def delete_accounts(connection: Connection, id_ranges: Collection[AccountIdRange]) -> None:
    """Delete the accounts in `id_ranges`."""
    sql = f"DELETE FROM {_ACCOUNTS} USING {_ID_RANGES_SQL} WHERE {_IS_IN_ID_RANGE_SQL}"
    await connection.execute_sql(sql, *_list_bounds(id_ranges))


async def find_existing_actions(
    connection: Connection, action_ids: list[str]
) -> list[ExistingAction]:
    """Return the claims and the jobs of `action_ids`, from one snapshot."""
    sql = f"""SELECT {_CLAIMS.id} AS id, NULL AS step FROM {_CLAIMS} WHERE {_CLAIMS.id} = {ANY_TEXT}
              UNION ALL {JOB_STEPS_SQL}"""
    encoded_ids = dump_json(action_ids)
    return await connection.fetch_rows(ExistingAction, sql, encoded_ids, encoded_ids)


async def find_claim(connection: Connection, action_id: str) -> ClaimRow | None:
    """Return the claim of an action, or None if it has not started."""
    return await connection.fetch_first(select(ClaimRow).where(ClaimRow.id == action_id))


async def get_claim_state(connection: Connection, action_id: str) -> State:
    """Return the state of an action that has started."""

    sql = f"SELECT {_CLAIM_STATE_SQL} FROM {_CLAIMS} WHERE {_CLAIMS.id} = %s"
    (state,) = await connection.fetch_values(str, sql, IN_DOUBT_TAG, action_id)
    return cast(State, state)


async def delete_compensation_snapshots(connection: Connection, action_ids: Iterable[str]) -> None:
    """Delete the values that were stored to undo `action_ids`."""
    has_snapshot = col(ClaimRow.compensation_snapshot).is_not(None)
    await connection.execute(
        update(ClaimRow)
        .where(is_any_of(ClaimRow.id, action_ids), has_snapshot)
        .values(compensation_snapshot=None)
    )


async def clear_expired_claims(connection: Connection, cutoff: datetime) -> None:
    """Delete the scope keys and values of the ended claims that started before `cutoff`."""
    await connection.execute(
        update(ClaimRow)
        .where(
            # This condition can use the index, because a set's id begins with its day.
            col(ClaimRow.scope_set_id) < build_first_scope_set_id(cutoff + timedelta(days=1)),
            col(ClaimRow.started_at) < cutoff,
            col(ClaimRow.ended_at).is_not(None),
        )
        .values(scope_set_id=None, compensation_snapshot=None)
    )


async def insert_scan(connection: Connection, tombstone: Tombstone) -> bool:
    """Record a scan for the tombstone's last version. Return False if there has been one."""
    statement = insert(TombstoneScanRow).values(
        tombstone=tombstone.id, version=tombstone.last_version
    )
    return await connection.execute(statement.on_conflict_do_nothing()) > 0


async def insert_covered_claims(
    connection: Connection, tombstone: Tombstone, started_since: datetime, fenced_at: datetime
) -> None:
    """Record the tombstone's claims that were in flight, or started at or after `started_since`."""
    claims = select(literal(tombstone.id, TEXT), col(ClaimRow.id)).where(
        has_scope_key(ClaimRow.scope_set_id, tombstone.key),
        col(ClaimRow.started_at) <= fenced_at,
        or_(
            col(ClaimRow.ended_at).is_(None),
            col(ClaimRow.ended_at) >= tombstone.recorded_at,
            col(ClaimRow.started_at) >= started_since,
        ),
    )
    statement = insert(TombstoneClaimRow).from_select([_COVERED.tombstone, _COVERED.action], claims)
    await connection.execute(statement.on_conflict_do_nothing())


async def delete_covered_claims(connection: Connection, tombstone_ids: Collection[str]) -> None:
    """Delete the scans of `tombstone_ids`, and the lists of the claims that those found."""
    for model in (TombstoneClaimRow, TombstoneScanRow):
        await connection.execute(delete(model).where(is_any_of(model.tombstone, tombstone_ids)))


async def list_covered_claims(connection: Connection, tombstone_id: str) -> list[CoveredClaim]:
    """Return a tombstone's claims, ordered by task and then newest first."""
    claims = _CLAIMS
    attributes = (
        "id",
        "task",
        "is_read",
        "started_at",
        "ended_at",
        "compensation_id",
        "compensation_order_id",
    )
    sql = f"""SELECT {claims.build_select_list(attributes)},
                  {claims}.{claims.compensation_snapshot} IS NOT NULL AS is_reversible,
                  {_CLAIM_STATE_SQL} AS state, compensation.{claims.state} AS compensation_state
              FROM {_COVERED} JOIN {claims} ON {claims}.{claims.id} = {_COVERED}.{_COVERED.action}
              LEFT JOIN {claims} compensation
                  ON compensation.{claims.id} = {claims}.{claims.compensation_id} COLLATE "C"
              WHERE {_COVERED}.{_COVERED.tombstone} = %s
              ORDER BY {claims}.{claims.task}, {claims}.{claims.started_at} DESC,
                  {claims}.{claims.id}"""
    return await connection.fetch_rows(CoveredClaim, sql, IN_DOUBT_TAG, tombstone_id)


async def assign_compensation(
    connection: Connection, claim: CoveredClaim, compensation_id: str, order_id: str
) -> str | None:
    """Set the compensation of `claim`, and return its snapshot.

    Return None if its compensation has changed since it was read, or its snapshot is gone. This
    compare-and-set makes a compensation run once, across replicas and tombstones.
    """
    snapshots = await connection.fetch_returned(
        update(ClaimRow)
        .where(
            col(ClaimRow.id) == claim.id,
            col(ClaimRow.compensation_id).is_not_distinct_from(claim.compensation_id),
            col(ClaimRow.compensation_snapshot).is_not(None),
        )
        .values(compensation_id=compensation_id, compensation_order_id=order_id)
        .returning(col(ClaimRow.compensation_snapshot))
    )
    return snapshots[0] if snapshots else None


async def restore_compensation(
    connection: Connection, event: CompensationBegun, state: str
) -> None:
    """Claim a compensation that a restore had lost, and link its original action to it."""
    statement = insert(ClaimRow).values(
        id=event.action,
        task=event.task,
        is_read=False,
        state=state,
        started_at=func.now(),
        ended_at=func.now(),
    )
    await connection.execute(statement.on_conflict_do_nothing())
    await connection.execute(
        update(ClaimRow)
        .where(col(ClaimRow.id) == event.related)
        .values(compensation_id=event.action, compensation_order_id=event.order)
    )


async def insert_rejection(
    connection: Connection, rejection: RequestRejected, fingerprint: str
) -> None:
    """Store a rejection, unless its task has one with the same `fingerprint`."""
    statement = insert(RejectionRow).values(
        task=rejection.task,
        fingerprint=fingerprint,
        action=rejection.action,
        expires_at=rejection.expires_at,
    )
    await connection.execute(statement.on_conflict_do_nothing())


async def list_rejections(connection: Connection, task_ids: list[str]) -> list[StoredRejection]:
    """Return the rejections in `task_ids`."""
    if not task_ids:
        return []
    sql = f"""SELECT {_REJECTIONS.build_select_list(StoredRejection._fields)} FROM {_REJECTIONS}
              WHERE {_REJECTIONS.task} = {ANY_TEXT}"""
    return await connection.fetch_rows(StoredRejection, sql, dump_json(task_ids))


async def delete_expired_rejections(connection: Connection, cutoff: datetime) -> None:
    """Delete the rejections that expired before `cutoff`."""
    await connection.execute(delete(RejectionRow).where(col(RejectionRow.expires_at) < cutoff))


async def save_breaker_if_newer(connection: Connection, row: BreakerRow) -> None:
    """Store `row`, unless its breaker has a later change."""
    statement = insert(BreakerRow).values(row.model_dump())
    await connection.execute(
        statement.on_conflict_do_update(
            index_elements=["tenant", "system", "kind"],
            set_={"changed_at": row.changed_at, "outage": row.outage},
            where=col(BreakerRow.changed_at) < row.changed_at,
        )
    )


async def list_breakers(connection: Connection) -> list[BreakerRow]:
    """Return every stored breaker, ordered by its key."""
    ordering = (BreakerRow.tenant, BreakerRow.system, BreakerRow.kind)
    return await connection.fetch_all(select(BreakerRow).order_by(*ordering))


async def delete_expired_breakers(connection: Connection, cutoff: datetime) -> None:
    """Delete the breakers that last changed before `cutoff`."""
    await connection.execute(delete(BreakerRow).where(col(BreakerRow.changed_at) < cutoff))


async def save_progress(connection: Connection, row: ProgressRow) -> None:
    """Store `row`, replacing the earlier progress of its attempt."""
    statement = insert(ProgressRow).values(row.model_dump())
    await connection.execute(
        statement.on_conflict_do_update(
            index_elements=["action", "attempt"], set_={"progress": row.progress}
        )
    )


async def find_progress(connection: Connection, action_id: str, attempt: int) -> ProgressRow | None:
    """Return the progress of an attempt, or None if it has none."""
    return await connection.fetch_first(
        select(ProgressRow).filter_by(action=action_id, attempt=attempt)
    )


async def delete_progress(connection: Connection, action_id: str, attempt: int) -> None:
    """Delete the progress of an attempt."""
    await connection.execute(delete(ProgressRow).filter_by(action=action_id, attempt=attempt))


async def delete_expired_progress(connection: Connection, _cutoff: datetime) -> None:
    """Delete the progress that a crash or an outage left behind, without a retention period."""
    await connection.execute(delete(ProgressRow).where(col(ProgressRow.expires_at) < func.now()))
