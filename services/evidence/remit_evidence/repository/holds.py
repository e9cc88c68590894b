"""Queries on legal holds."""

from sqlalchemy import ColumnElement
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import and_, col, or_, select, update

from remit_contracts.events.governance import HoldChanged
from remit_evidence.tables import ActionRow, HoldRow, MandateRow
from remit_runtime.db.connection import Connection


def build_coverage_condition(
    target: ActionRow | type[ActionRow] | type[MandateRow],
) -> ColumnElement[bool]:
    """Return the condition that a hold covers `target`: one row, or a table's current row."""
    scope_ids = (target.id, target.task, target.subject)
    # With the other table's collation, the comparison could not use the index of holds.
    tenant = (
        target.tenant if isinstance(target, ActionRow) else col(target.tenant).collate("default")
    )
    return and_(
        col(HoldRow.tenant) == tenant,
        or_(HoldRow.scope_kind == "tenant", col(HoldRow.scope_id).in_(scope_ids)),
    )


async def list_covering_hold_ids(connection: Connection, action: ActionRow) -> list[str]:
    """Return the ids of the holds that cover `action`, including released ones."""
    return await connection.fetch_all(select(HoldRow.id).where(build_coverage_condition(action)))


async def list_active_holds(connection: Connection, tenant: str) -> list[HoldRow]:
    """Return the active holds of `tenant`, ordered by id."""
    statement = select(HoldRow).where(HoldRow.tenant == tenant, col(HoldRow.is_active))
    return await connection.fetch_all(statement.order_by(HoldRow.id))


async def find_hold(connection: Connection, hold_id: str) -> HoldRow | None:
    """Return a hold of any tenant, or None."""
    return await connection.fetch_first(select(HoldRow).where(HoldRow.id == hold_id))


async def insert_hold(connection: Connection, hold: HoldRow) -> None:
    """Insert `hold`, whose id must be new."""
    await connection.insert(hold)


async def deactivate_hold(connection: Connection, tenant: str, hold_id: str) -> HoldRow | None:
    """Release and return an active hold of `tenant`. Return None if there is no such hold."""
    rows = await connection.fetch_returned(
        update(HoldRow)
        .where(col(HoldRow.id) == hold_id, col(HoldRow.tenant) == tenant, col(HoldRow.is_active))
        .values(is_active=False)
        .returning(HoldRow)
    )
    return rows[0] if rows else None


async def merge_hold_change(connection: Connection, tenant: str, change: HoldChanged) -> None:
    """Store `change` idempotently. A released hold never becomes active again."""
    is_active = col(HoldRow.is_active)
    statement = insert(HoldRow).values(
        id=change.hold,
        tenant=tenant,
        scope_kind=change.portion.kind,
        scope_id=change.portion.id,
        is_active=change.held,
    )
    await connection.execute(
        statement.on_conflict_do_update(
            index_elements=[col(HoldRow.id)], set_={is_active: and_(is_active, change.held)}
        )
    )
