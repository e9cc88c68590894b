"""Queries on the index of the people who answered approval requests."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import ColumnElement
from sqlmodel import col, select, tuple_

from remit_evidence.answers import LoggedAnswer
from remit_evidence.tables import ActionRow, ApproverRow
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.connection import Connection

_APPROVERS = get_table_names(ApproverRow)
_KEEP_LATEST_SQL = f"""ON CONFLICT ({_APPROVERS.action_id}, {_APPROVERS.approver}) DO UPDATE
    SET {_APPROVERS.answered_at} =
        greatest({_APPROVERS}.{_APPROVERS.answered_at}, excluded.{_APPROVERS.answered_at})"""


async def save_approvers(connection: Connection, answers: Iterable[LoggedAnswer]) -> None:
    """Index who gave each of `answers`. Without any, send nothing."""
    latest_times: dict[tuple[str, str, str | None], datetime] = {}
    for tenant, action_id, _, answer in answers:
        key = (tenant, action_id, answer.by)
        latest_times[key] = max(answer.at, latest_times.get(key, answer.at))
    rows = [
        {"tenant": tenant, "action_id": action_id, "approver": approver, "answered_at": time}
        for (tenant, action_id, approver), time in latest_times.items()
    ]
    await connection.bulk_insert(ApproverRow, rows, _KEEP_LATEST_SQL)


def build_approver_filter(tenant: str, approvers: list[str]) -> ColumnElement[bool]:
    """Return the condition that one of `approvers` answered an action's request."""
    action_ids = select(ApproverRow.action_id).where(
        ApproverRow.tenant == tenant, col(ApproverRow.approver).in_(approvers)
    )
    return col(ActionRow.id).in_(action_ids)


async def list_answered_actions(
    connection: Connection, tenant: str, approver: str, after_id: str, limit: int
) -> list[ActionRow]:
    """Return the actions that `approver` answered, latest answer first, after `after_id` if set."""
    answered_at = col(ApproverRow.answered_at)
    action_id = col(ApproverRow.action_id)
    is_own = (ApproverRow.tenant == tenant, ApproverRow.approver == approver)
    statement = select(ActionRow).join(ApproverRow, action_id == ActionRow.id).where(*is_own)
    if after_id:
        cursor = select(answered_at, action_id).where(action_id == after_id, *is_own)
        cursor_key = cursor.correlate(None).scalar_subquery()
        statement = statement.where(tuple_(answered_at, action_id) < cursor_key)
    return await connection.fetch_all(
        statement.order_by(answered_at.desc(), action_id.desc()).limit(limit)
    )


async def find_answered_action(
    connection: Connection, tenant: str, approver: str, action_id: str
) -> ActionRow | None:
    """Return the action `action_id` if `approver` answered its request, or else None."""
    statement = select(ActionRow).where(
        ActionRow.id == action_id, build_approver_filter(tenant, [approver])
    )
    return await connection.fetch_first(statement)
