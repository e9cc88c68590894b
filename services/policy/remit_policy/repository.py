"""Every query of the policy service."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy.dialects.postgresql import insert
from sqlmodel import col, delete, func, literal, select, update

from remit_contracts.error_codes import ErrorCode
from remit_policy.job_payloads import AWAITING_APPROVAL_TAG
from remit_policy.request_key import RequestKey
from remit_policy.tables import ApprovedActionRow, ClosedApprovalRow
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection
from remit_runtime.db.tables import JobRow

_JOBS = get_table_names(JobRow)
_CLOSED = get_table_names(ClosedApprovalRow)
_APPROVED = get_table_names(ApprovedActionRow)


class Closure(NamedTuple):
    """The columns of `ClosedApprovalRow` that are read for each batch of actions."""

    fingerprint: str
    related_action: str
    code: str


class ApprovedAction(NamedTuple):
    """An action that is being transferred to the executor, and the keys of its approvers."""

    key: RequestKey
    approvers: list[str]


class WaitingJob(NamedTuple):
    """A job that waits for votes, without its content."""

    id: str
    version: int
    size_bytes: int


_SELECT_WAITING_SQL = f"""SELECT {_JOBS.id} AS id, {_JOBS.version} AS version,
    octet_length({_JOBS.disclosures}) AS size_bytes
    FROM {_JOBS} WHERE {_JOBS.tenant} = %s AND {_JOBS.tag} = %s"""
_SELECT_CLOSURES_SQL = f"""SELECT {_CLOSED.build_select_list(Closure._fields)} FROM {_CLOSED}
    WHERE {_CLOSED.fingerprint} = {ANY_TEXT}"""
_REPLACE_APPROVERS_SQL = f"""ON CONFLICT ({_APPROVED.id}) DO UPDATE
    SET {_APPROVED.approvers} = excluded.{_APPROVED.approvers}"""


async def load_closures(connection: Connection, fingerprints: list[str]) -> dict[str, Closure]:
    """Return the closure of each of `fingerprints` that has one."""
    if not fingerprints:
        return {}
    rows = await connection.fetch_rows(Closure, _SELECT_CLOSURES_SQL, dump_json(fingerprints))
    return {row.fingerprint: row for row in rows}


async def save_closure(
    connection: Connection, key: RequestKey, code: ErrorCode, related_action: str
) -> None:
    """Close a request. A rejection replaces a supersession, and is itself never replaced."""
    statement = insert(ClosedApprovalRow).values(
        fingerprint=key.fingerprint,
        related_action=related_action,
        code=code.value,
        expires_at=key.expires_at,
    )
    await connection.execute(
        statement.on_conflict_do_update(
            index_elements=[col(ClosedApprovalRow.fingerprint)],
            set_={_CLOSED.related_action: related_action, _CLOSED.code: code.value},
            where=col(ClosedApprovalRow.code) != ErrorCode.REJECTED.value,
        )
    )


async def delete_closure(connection: Connection, fingerprint: str) -> ErrorCode | None:
    """Delete the closure of `fingerprint` and return its code, or None if it had none."""
    codes = await connection.fetch_returned(
        delete(ClosedApprovalRow)
        .where(col(ClosedApprovalRow.fingerprint) == fingerprint)
        .returning(col(ClosedApprovalRow.code))
    )
    return ErrorCode(codes[0]) if codes else None


async def delete_expired_closures(connection: Connection, cutoff: datetime) -> None:
    """Delete the closures that expired before `cutoff`."""
    await connection.execute(
        delete(ClosedApprovalRow).where(col(ClosedApprovalRow.expires_at) < cutoff)
    )


async def save_approved_actions(connection: Connection, actions: Iterable[ApprovedAction]) -> None:
    """Insert `actions`. Of an action that is already stored, replace only the approvers."""
    rows = [
        {
            "id": key.action_id,
            "tenant": key.tenant,
            "task": key.task,
            "fingerprint": key.fingerprint,
            "expires_at": key.expires_at,
            "approvers": approvers,
        }
        for key, approvers in actions
    ]
    await connection.bulk_insert(ApprovedActionRow, rows, _REPLACE_APPROVERS_SQL)


async def list_waiting_jobs(connection: Connection, tenant: str) -> list[WaitingJob]:
    """Return every job of `tenant` that waits for votes."""
    return await connection.fetch_rows(
        WaitingJob, _SELECT_WAITING_SQL, tenant, AWAITING_APPROVAL_TAG
    )


async def find_approved_action(
    connection: Connection, tenant: str, action_id: str, approver_key: str, *, lock: bool = False
) -> ApprovedActionRow | None:
    """Return an action that `approver_key` approved, or None."""
    statement = select(ApprovedActionRow).where(
        ApprovedActionRow.id == action_id,
        ApprovedActionRow.tenant == tenant,
        literal(approver_key) == func.any(col(ApprovedActionRow.approvers)),
    )
    return await connection.fetch_first(statement.with_for_update() if lock else statement)


async def mark_withdrawn(connection: Connection, action_id: str) -> None:
    """Record that an approver has withdrawn from an action."""
    statement = update(ApprovedActionRow).where(col(ApprovedActionRow.id) == action_id)
    await connection.execute(statement.values(is_withdrawn=True))


async def save_withdrawal_result(
    connection: Connection, action_id: str, *, is_stopped: bool
) -> None:
    """Store the executor's response to a withdrawal."""
    statement = update(ApprovedActionRow).where(col(ApprovedActionRow.id) == action_id)
    await connection.execute(statement.values(is_stopped=is_stopped))


async def load_withdrawal_result(connection: Connection, action_id: str) -> bool | None:
    """Return whether the executor stopped the action, or None if it has not yet responded."""
    statement = select(ApprovedActionRow).where(ApprovedActionRow.id == action_id)
    row = await connection.fetch_one(statement)
    return row.is_stopped


async def delete_expired_approvals(connection: Connection, cutoff: datetime) -> None:
    """Delete the approved actions that expired before `cutoff`."""
    await connection.execute(
        delete(ApprovedActionRow).where(col(ApprovedActionRow.expires_at) < cutoff)
    )
