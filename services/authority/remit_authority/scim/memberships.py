"""Queries on the members of SCIM groups, and on the members whose state awaits publication."""

from collections.abc import Collection

from sqlalchemy import ARRAY, literal
from sqlalchemy.dialects.postgresql import insert
from sqlmodel import and_, col, delete, func, select

from remit_authority.scim.repository import ScimRepository
from remit_authority.tables import MembershipRow, PendingMemberRow
from remit_runtime.db.columns import TEXT, is_any_of
from remit_runtime.db.connection import Connection


async def load_member_ids(connection: Connection, group_id: str) -> set[str]:
    """Return the ids of all members of a group."""
    member_ids = select(MembershipRow.user_id).where(MembershipRow.group_id == group_id)
    return set(await connection.fetch_one(select(func.array(member_ids.scalar_subquery()))))


async def insert_members(
    connection: Connection, group_id: str, user_ids: Collection[str]
) -> list[str]:
    """Add `user_ids` to a group, and return those that were not members before."""
    if not user_ids:
        return []
    rows = select(literal(group_id, TEXT), func.unnest(literal(list(user_ids), ARRAY(TEXT))))
    columns = [col(MembershipRow.group_id), col(MembershipRow.user_id)]
    statement = insert(MembershipRow).from_select(columns, rows).on_conflict_do_nothing()
    return await connection.fetch_returned(statement.returning(col(MembershipRow.user_id)))


async def delete_members(
    connection: Connection, group_id: str, user_ids: Collection[str]
) -> list[str]:
    """Remove `user_ids` from a group, and return those that were members."""
    if not user_ids:
        return []
    statement = delete(MembershipRow).where(
        col(MembershipRow.group_id) == group_id, is_any_of(MembershipRow.user_id, user_ids)
    )
    return await connection.fetch_returned(statement.returning(col(MembershipRow.user_id)))


async def insert_pending_members(
    connection: Connection, repository: ScimRepository, group_id: str, user_ids: Collection[str]
) -> None:
    """Record that a change to a group requires the states of `user_ids` to be published."""
    change = {
        "group_id": group_id,
        "tenant": repository.tenant,
        "issuer": repository.issuer,
        "subject_attribute": repository.subject_attribute,
        "provisioner": repository.provisioner.id,
    }
    rows = [change | {"user_id": user_id} for user_id in user_ids]
    await connection.bulk_insert(PendingMemberRow, rows, "ON CONFLICT DO NOTHING")


async def take_pending_members(
    connection: Connection, repository: ScimRepository, group_id: str, max_count: int
) -> list[str]:
    """Delete up to `max_count` of a group's pending members, and return their ids."""
    is_in_group = and_(
        PendingMemberRow.group_id == group_id,
        PendingMemberRow.tenant == repository.tenant,
        PendingMemberRow.issuer == repository.issuer,
    )
    user_ids = await connection.fetch_all(
        select(PendingMemberRow.user_id)
        .where(is_in_group)
        .order_by(PendingMemberRow.user_id)
        .limit(max_count)
    )
    if user_ids:
        is_taken = is_any_of(PendingMemberRow.user_id, user_ids)
        await connection.execute(delete(PendingMemberRow).where(is_in_group, is_taken))
    return user_ids


async def find_pending_member(
    connection: Connection, after_group_id: str
) -> PendingMemberRow | None:
    """Return a pending member of the first group after `after_group_id` that has one."""
    return await connection.fetch_first(
        select(PendingMemberRow)
        .where(PendingMemberRow.group_id > after_group_id)
        .order_by(PendingMemberRow.group_id)
        .limit(1)
    )
