"""Queries on the index of mandates. A task is represented by its root mandate."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlmodel import col, func, select, tuple_

from remit_contracts import limits
from remit_contracts.events import SignedEvent
from remit_contracts.events.audit import MandateIssued
from remit_contracts.usage import UsagePeriod
from remit_evidence.tables import MandateRow
from remit_runtime.db.connection import Connection

_ROOT_MANDATES = select(MandateRow).where(col(MandateRow.is_root))


class MandateIdPage(NamedTuple):
    """The ids of the oldest mandates of a task, which has `total_count` in all."""

    ids: set[str]
    total_count: int


async def insert_mandates(
    connection: Connection, records: Iterable[SignedEvent[MandateIssued]]
) -> None:
    """Index the mandates that `records` issued, unless they are indexed already."""
    rows = [
        {
            "id": record.data.mandate,
            "tenant": record.event.tenant,
            "task": record.data.task,
            "subject": record.data.subject.key,
            "agent": record.data.agent,
            "purpose": record.data.purpose,
            "is_root": record.data.parent is None,
            "issued_at": record.event.time,
            "expires_at": record.data.expires_at,
        }
        for record in records
    ]
    await connection.bulk_insert(MandateRow, rows, "ON CONFLICT DO NOTHING")


async def list_root_mandates(
    connection: Connection, tenant: str, subject: str | None, after_task_id: str, limit: int
) -> list[MandateRow]:
    """Return root mandates, newest first. An empty `after_task_id` starts at the newest."""
    issued_at = col(MandateRow.issued_at)
    task = col(MandateRow.task)
    statement = _ROOT_MANDATES.where(MandateRow.tenant == tenant)
    if subject is not None:
        statement = statement.where(MandateRow.subject == subject)
    if after_task_id:
        cursor = statement.with_only_columns(issued_at, task).where(task == after_task_id)
        cursor_key = cursor.correlate(None).scalar_subquery()
        statement = statement.where(tuple_(issued_at, task) < cursor_key)
    return await connection.fetch_all(
        statement.order_by(issued_at.desc(), task.desc()).limit(limit)
    )


async def list_child_mandate_ids(
    connection: Connection, tenant: str, period: UsagePeriod
) -> list[str]:
    """Return, by id, one page of the child mandates of `period` that have not been erased."""
    statement = select(MandateRow.id).where(
        MandateRow.tenant == tenant,
        MandateRow.id > (period.after or ""),
        col(MandateRow.erased_by).is_(None),
        ~col(MandateRow.is_root),
    )
    if period.since is not None:
        statement = statement.where(MandateRow.issued_at >= period.since)
    if period.until is not None:
        statement = statement.where(MandateRow.issued_at < period.until)
    return await connection.fetch_all(statement.order_by(MandateRow.id).limit(limits.PAGE_ROWS))


async def find_root_mandate(connection: Connection, tenant: str, task_id: str) -> MandateRow | None:
    """Return the root mandate of a task of `tenant`, or None."""
    statement = _ROOT_MANDATES.where(MandateRow.tenant == tenant, MandateRow.task == task_id)
    return await connection.fetch_first(statement)


async def list_task_mandate_ids(connection: Connection, task_id: str) -> MandateIdPage:
    """Return the first page of a task's mandates."""
    rows = await connection.fetch_tuples(
        select(MandateRow.id, func.count().over())
        .where(MandateRow.task == task_id)
        .order_by(col(MandateRow.issued_at))
        .limit(limits.PAGE_ROWS)
    )
    mandate_ids = {mandate_id for mandate_id, _ in rows}
    return MandateIdPage(mandate_ids, max((count for _, count in rows), default=0))
