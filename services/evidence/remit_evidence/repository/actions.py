"""Queries on the index of actions, and on tool usage."""

from datetime import datetime

from sqlalchemy import ColumnElement, ScalarSelect, Tuple, literal_column
from sqlmodel import and_, any_, col, func, select, tuple_, update

from remit_contracts import limits
from remit_contracts.usage import UsagePeriod
from remit_evidence.tables import ActionRow, ObjectRow
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection
from remit_runtime.db.write_buffer import BufferedConnection

HAS_STEPS = col(ActionRow.last_step) > 0
# The condition of the partial index on `key_digests`.
HAS_KEYS = col(ActionRow.key_digests) != literal_column("'{}'")
_IS_PAST_FIRST_STEP = col(ActionRow.last_step) > 1


async def find_action(connection: Connection, tenant: str, action_id: str) -> ActionRow | None:
    """Return an action of `tenant`, or None."""
    return await connection.fetch_first(
        select(ActionRow).where(ActionRow.id == action_id, ActionRow.tenant == tenant, HAS_STEPS)
    )


def _build_sort_key() -> Tuple:
    return tuple_(col(ActionRow.created_at), col(ActionRow.id))


def _select_sort_key(action_id: str, *conditions: ColumnElement[bool]) -> ScalarSelect[datetime]:
    """Return a subquery for the sort key of `action_id`, the cursor of a page."""
    statement = select(ActionRow.created_at, ActionRow.id).where(ActionRow.id == action_id)
    return statement.where(*conditions).correlate(None).scalar_subquery()


def build_later_filter(action_id: str) -> ColumnElement[bool]:
    """Return the condition that a row follows `action_id` in the order of time, then of id."""
    return _build_sort_key() > _select_sort_key(action_id)


def build_earlier_filter(action_id: str, *conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return the condition that a row precedes `action_id`, which must itself meet `conditions`."""
    return _build_sort_key() < _select_sort_key(action_id, *conditions)


def build_object_filter(tenant: str, object_ids: list[str]) -> ColumnElement[bool]:
    """Return the condition that an action of `tenant` last reported one of `object_ids`.

    With a further condition on the tenant, the planner might scan all of that tenant's actions.
    """
    action_ids = select(ObjectRow.action_id).where(
        ObjectRow.tenant == tenant, is_any_of(ObjectRow.object_id, object_ids)
    )
    return and_(
        col(ActionRow.id) == any_(func.array(action_ids.scalar_subquery())),
        is_any_of(ActionRow.object_id, object_ids),
    )


async def list_written_object_ids(
    connection: Connection, tenant: str, system: str, object_ids: list[str]
) -> set[str | None]:
    """Return those of `object_ids` that a successful write to `system` reported."""
    statement = select(col(ActionRow.object_id)).where(
        build_object_filter(tenant, object_ids),
        ActionRow.system == system,
        ActionRow.state == "succeeded",
        ~col(ActionRow.is_read),
    )
    return set(await connection.fetch_all(statement))


async def list_compensation_ids(connection: Connection, action_id: str) -> list[str]:
    """Return the ids of the actions that compensate for `action_id`."""
    statement = select(ActionRow.id).where(ActionRow.compensated_action_id == action_id)
    return await connection.fetch_all(statement)


async def list_undone_ids(connection: Connection, action_ids: list[str]) -> set[str]:
    """Return those of `action_ids` whose compensation has succeeded."""
    statement = select(col(ActionRow.compensated_action_id)).where(
        is_any_of(ActionRow.compensated_action_id, action_ids), ActionRow.state == "succeeded"
    )
    return set(filter(None, await connection.fetch_all(statement)))


async def list_unindexed_actions(
    connection: Connection, tenant: str, limit: int
) -> list[ActionRow]:
    """Return the newest actions whose keys and approvers have not been indexed."""
    statement = select(ActionRow).where(
        ActionRow.tenant == tenant, col(ActionRow.key_digests).is_(None)
    )
    return await connection.fetch_all(
        statement.order_by(col(ActionRow.created_at).desc()).limit(limit)
    )


async def save_key_digests(
    connection: BufferedConnection, digests_by_action: dict[str, list[int]]
) -> None:
    """Set the digests of existing actions. Their tenant's log must be locked."""
    rows = [
        {"id": action_id, "key_digests": digests}
        for action_id, digests in digests_by_action.items()
    ]
    await connection.buffer_update(ActionRow, rows)


async def delete_key_digests(connection: Connection, action_ids: list[str]) -> None:
    """Remove `action_ids` from every search by a business value."""
    statement = update(ActionRow).where(
        is_any_of(ActionRow.id, action_ids), func.cardinality(ActionRow.key_digests) > 0
    )
    await connection.execute(statement.values(key_digests=[]))


def _build_decided_filter(tenant: str, period: UsagePeriod) -> list[ColumnElement[bool]]:
    conditions = [
        col(ActionRow.tenant) == tenant,
        _IS_PAST_FIRST_STEP,
        col(ActionRow.compensated_action_id).is_(None),
    ]
    if period.since is not None:
        conditions.append(col(ActionRow.created_at) >= period.since)
    if period.until is not None:
        conditions.append(col(ActionRow.created_at) < period.until)
    return conditions


async def count_decided_actions(connection: Connection, tenant: str, period: UsagePeriod) -> int:
    """Return the number of actions, other than compensations, that passed their first step."""
    statement = select(func.count()).where(*_build_decided_filter(tenant, period))
    return await connection.fetch_one(statement)


async def list_decided_actions(
    connection: Connection, tenant: str, period: UsagePeriod
) -> list[ActionRow]:
    """Return one page of the actions that `count_decided_actions` counts, oldest first."""
    statement = select(ActionRow).where(*_build_decided_filter(tenant, period))
    if period.after:
        statement = statement.where(build_later_filter(period.after))
    return await connection.fetch_all(
        statement.order_by(col(ActionRow.created_at), col(ActionRow.id)).limit(limits.PAGE_ROWS)
    )
