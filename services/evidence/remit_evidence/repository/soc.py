"""Queries on the SOC feed, the rules' counters and the actions' alert flags."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Float, Integer
from sqlalchemy.orm import Mapped
from sqlmodel import and_, any_, cast, col, delete, func, not_, select, update

from remit_contracts import limits
from remit_evidence.schemas import SocStream
from remit_evidence.soc.rules import WindowCounter
from remit_evidence.tables import (
    CANCELLED_CODE,
    ActionRow,
    BlockedAttemptRow,
    SocEventRow,
    WindowCounterRow,
)
from remit_runtime.db.bulk import ANY_TEXT, dump_json
from remit_runtime.db.columns import get_table_names, inline_constant
from remit_runtime.db.connection import Connection

_COUNTER_RETENTION = timedelta(days=90)
_COUNTERS = get_table_names(WindowCounterRow)
_LOAD_COUNTERS_SQL = f"""SELECT {_COUNTERS.build_select_list(WindowCounterRow.model_fields)}
    FROM {_COUNTERS} WHERE {_COUNTERS.id} = {ANY_TEXT}"""
_ON_COUNTER_CONFLICT = f"ON CONFLICT ({_COUNTERS.id}) DO UPDATE SET " + ", ".join(
    f"{column} = excluded.{column}"
    for column in (
        _COUNTERS.total,
        _COUNTERS.started_at,
        _COUNTERS.updated_at,
        _COUNTERS.has_fired,
        _COUNTERS.anomaly_id,
    )
)


class _StoredCounter(NamedTuple):
    id: str
    total: int
    started_at: datetime
    updated_at: datetime
    has_fired: bool
    anomaly_id: str | None


class DenialFilter(NamedTuple):
    """Selects a tenant's denials from `since` to before `until`. None matches any value."""

    tenant: str
    since: datetime
    until: datetime
    agent: str | None
    code: str | None


class DenialCount(NamedTuple):
    """The number of denials of one agent, with one code, in one period."""

    period_index: int
    agent: str
    code: str
    total: int


class _Alert(NamedTuple):
    """A condition on an action, and the column that says that its alert has been raised."""

    condition: ColumnElement[bool]
    flag: Mapped[bool]

    @property
    def is_pending(self) -> ColumnElement[bool]:
        return and_(self.condition, not_(self.flag))


_ALERTS_BY_RULE = {
    "evidence_gap": _Alert(
        col(ActionRow.step_count) < ActionRow.last_step, col(ActionRow.is_gap_alerted)
    ),
    "stuck_unknown": _Alert(
        col(ActionRow.state) == inline_constant("unknown"), col(ActionRow.is_stuck_alerted)
    ),
}
# The SOC rules that fire because of an action's row, not because of an event.
ALERT_RULE_NAMES = tuple(_ALERTS_BY_RULE)


async def list_tenants_with_pending_alerts(connection: Connection) -> list[str]:
    """Return the tenants that have an action whose alert may become due."""
    statement = select(ActionRow.tenant).where(col(ActionRow.has_pending_alert)).distinct()
    return await connection.fetch_all(statement)


async def claim_due_alerts(
    connection: Connection, tenant: str, rule_name: str, changed_before: datetime
) -> list[ActionRow]:
    """Flag and return one batch of the actions for which the alert of `rule_name` is due."""
    alert = _ALERTS_BY_RULE[rule_name]
    due_ids = (
        select(ActionRow.id)
        .where(col(ActionRow.has_pending_alert), alert.is_pending)
        .where(ActionRow.tenant == tenant, ActionRow.changed_at < changed_before)
        .limit(limits.BATCH_RECORDS)
        .correlate(None)
    )
    return await connection.fetch_returned(
        update(ActionRow)
        .where(col(ActionRow.id) == any_(func.array(due_ids.scalar_subquery())))
        .values({alert.flag: True})
        .returning(ActionRow)
    )


async def load_counters(
    connection: Connection, counter_ids: Iterable[str]
) -> dict[str, WindowCounter]:
    """Return the counters that exist for `counter_ids`, by id."""
    rows = await connection.fetch_rows(
        _StoredCounter, _LOAD_COUNTERS_SQL, dump_json(list(counter_ids))
    )
    return {
        row.id: WindowCounter(
            row.total, row.started_at, row.updated_at, row.has_fired, row.anomaly_id
        )
        for row in rows
    }


async def save_counters(connection: Connection, counters: Mapping[str, WindowCounter]) -> None:
    """Insert or update `counters`, which are keyed by id."""
    rows = [{"id": counter_id, **asdict(counter)} for counter_id, counter in counters.items()]
    await connection.bulk_insert(WindowCounterRow, rows, _ON_COUNTER_CONFLICT)


async def delete_expired_counters(connection: Connection, cutoff: datetime) -> None:
    """Delete the counters whose last update was more than 90 days before `cutoff`."""
    is_expired = col(WindowCounterRow.updated_at) < cutoff - _COUNTER_RETENTION
    await connection.execute(delete(WindowCounterRow).where(is_expired))


async def insert_blocked_attempts(connection: Connection, action_ids: list[str]) -> None:
    """Remember that these actions were requested after their revocation."""
    rows = [{"action_id": action_id} for action_id in action_ids]
    await connection.bulk_insert(BlockedAttemptRow, rows, "ON CONFLICT DO NOTHING")


async def pop_blocked_attempts(connection: Connection, action_ids: set[str]) -> list[str]:
    """Delete and return those of `action_ids` that `insert_blocked_attempts` has stored."""
    if not action_ids:
        return []
    action_id = col(BlockedAttemptRow.action_id)
    return await connection.fetch_returned(
        delete(BlockedAttemptRow).where(action_id.in_(action_ids)).returning(action_id)
    )


def _build_denial_condition(denial_filter: DenialFilter) -> ColumnElement[bool]:
    conditions = [
        _build_feed_filter(denial_filter.tenant, "denials"),
        col(SocEventRow.created_at) >= denial_filter.since,
        col(SocEventRow.created_at) < denial_filter.until,
    ]
    if denial_filter.agent:
        conditions.append(col(SocEventRow.agent) == denial_filter.agent)
    if denial_filter.code:
        conditions.append(col(SocEventRow.code) == denial_filter.code)
    return and_(*conditions)


async def count_denials(
    connection: Connection, denial_filter: DenialFilter, period_s: int
) -> list[DenialCount]:
    """Count the denials, including cancelled work, in each period of `period_s` seconds."""
    elapsed = col(SocEventRow.created_at) - denial_filter.since
    elapsed_s = func.date_part("epoch", elapsed, type_=Float)
    period_index = cast(func.floor(elapsed_s / period_s), Integer).label("period_index")
    rows = await connection.fetch_tuples(
        select(period_index, col(SocEventRow.agent), col(SocEventRow.code), func.count())
        .where(_build_denial_condition(denial_filter))
        .group_by(period_index.name, col(SocEventRow.agent), col(SocEventRow.code))
    )
    return [DenialCount._make(row) for row in rows]


async def list_denials(
    connection: Connection, denial_filter: DenialFilter, before_position: int | None, limit: int
) -> list[SocEventRow]:
    """Return the denials, except cancelled work, newest first."""
    statement = select(SocEventRow).where(
        _build_denial_condition(denial_filter), SocEventRow.code != CANCELLED_CODE
    )
    if before_position:
        statement = statement.where(SocEventRow.position < before_position)
    newest_first = col(SocEventRow.position).desc()
    return await connection.fetch_all(statement.order_by(newest_first).limit(limit))


def _build_feed_filter(tenant: str, stream: SocStream | None) -> ColumnElement[bool]:
    is_in_tenant = col(SocEventRow.tenant) == tenant
    if stream is None:
        return is_in_tenant
    return and_(is_in_tenant, col(SocEventRow.stream) == inline_constant(stream))


async def get_feed_cursor(
    connection: Connection, tenant: str, stream: SocStream | None, event_count: int
) -> int:
    """Return the position after which only the last `event_count` events of the feed follow."""
    position = await connection.fetch_first(
        select(SocEventRow.position)
        .where(_build_feed_filter(tenant, stream))
        .order_by(col(SocEventRow.position).desc())
        .offset(event_count)
        .limit(1)
    )
    return position or 0


async def list_soc_events(
    connection: Connection, tenant: str, stream: SocStream | None, after_position: int
) -> list[SocEventRow]:
    """Return one page of the feed, oldest first. None in `stream` selects both streams."""
    return await connection.fetch_all(
        select(SocEventRow)
        .where(_build_feed_filter(tenant, stream), SocEventRow.position > after_position)
        .order_by(col(SocEventRow.position))
        .limit(limits.PAGE_ROWS)
    )
