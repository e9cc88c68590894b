"""Queries on the users and groups that identity providers have provisioned."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlalchemy.dialects.postgresql import array, insert
from sqlalchemy.orm import aliased
from sqlmodel import and_, col, delete, func, select, update

from remit_authority.scim.filters import Comparison
from remit_authority.scim.resources import ResourceKind, ScimResource
from remit_authority.tables import MembershipRow, ScimResourceRow
from remit_contracts.identity import Subject
from remit_runtime.db.columns import is_any_of
from remit_runtime.db.connection import Connection

_GROUP = aliased(ScimResourceRow)
_GROUP_NAME_AND_EXTERNAL_ID = (
    select(array([col(_GROUP.name), col(_GROUP.external_id)]))
    .where(_GROUP.id == MembershipRow.group_id)
    .correlate(MembershipRow)
    .scalar_subquery()
)
# For a statement that selects users. It has no join, for which a cached plan might scan a table.
_GROUP_NAMES_AND_EXTERNAL_IDS = func.array(
    select(func.unnest(_GROUP_NAME_AND_EXTERNAL_ID))
    .where(MembershipRow.user_id == ScimResourceRow.id)
    .scalar_subquery()
)


class UserState(NamedTuple):
    """What SCIM states about a person. `groups` is None unless SCIM manages their groups."""

    is_active: bool
    groups: list[str] | None


def _build_resource(kind: ResourceKind, row: ScimResourceRow) -> ScimResource:
    return ScimResource(kind, row.id, row.name, row.external_id, row.is_active)


def _has_name(name: str) -> ColumnElement[bool]:
    return func.lower(ScimResourceRow.name) == func.lower(name)


def _build_comparison_condition(comparison: Comparison) -> ColumnElement[bool]:
    match comparison.attribute:
        case "username" | "displayname":
            return _has_name(comparison.value)
        case "externalid":
            return col(ScimResourceRow.external_id) == comparison.value
        case "members":
            group_ids = select(MembershipRow.group_id).where(
                MembershipRow.user_id == comparison.value
            )
            return col(ScimResourceRow.id).in_(group_ids)
    return col(ScimResourceRow.id) == comparison.value


@dataclass(frozen=True, kw_only=True)
class ScimRepository:
    """The users and groups of one issuer in one tenant.

    Attributes:
        subject_attribute: The SCIM attribute that equals the subject of a user's tokens.
        provisioner: The machine to which changes are attributed.
    """

    tenant: str
    issuer: str
    subject_attribute: str
    provisioner: Subject

    @property
    def _tenant_issuer_key(self) -> str:
        return f"{self.tenant} {self.issuer}"

    def _build_condition(
        self, kind: ResourceKind, resource_filter: Sequence[Comparison] = ()
    ) -> ColumnElement[bool]:
        """Match this tenant's and issuer's resources of `kind` that pass `resource_filter`."""
        return and_(
            ScimResourceRow.tenant_issuer_key == self._tenant_issuer_key,
            ScimResourceRow.kind == kind,
            *map(_build_comparison_condition, resource_filter),
        )

    def _build_id_condition(self, kind: ResourceKind, ids: Collection[str]) -> ColumnElement[bool]:
        # No index serves IS NOT DISTINCT FROM, so the plan uses the primary key, and never reads
        # all of the tenant's resources.
        return and_(
            is_any_of(ScimResourceRow.id, ids),
            col(ScimResourceRow.tenant_issuer_key).is_not_distinct_from(self._tenant_issuer_key),
            col(ScimResourceRow.kind).is_not_distinct_from(kind),
        )

    async def lock_tenant(self, connection: Connection) -> None:
        """Exclude every other SCIM change in this tenant until the transaction ends."""
        sql = (
            "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' scim ' || %s, 0))"
        )
        await connection.execute_sql(sql, self.tenant)

    async def count_resources(
        self, connection: Connection, kind: ResourceKind, resource_filter: Sequence[Comparison]
    ) -> int:
        """Return the number of resources that pass `resource_filter`."""
        condition = self._build_condition(kind, resource_filter)
        return await connection.fetch_one(select(func.count()).where(condition))

    async def list_resources(
        self,
        connection: Connection,
        kind: ResourceKind,
        resource_filter: Sequence[Comparison],
        *,
        offset: int,
        limit: int,
    ) -> list[ScimResource]:
        """Return one page of the resources that pass `resource_filter`, ordered by id."""
        rows = await connection.fetch_all(
            select(ScimResourceRow)
            .where(self._build_condition(kind, resource_filter))
            .order_by(ScimResourceRow.id)
            .offset(offset)
            .limit(limit)
        )
        return [_build_resource(kind, row) for row in rows]

    async def find_resource(
        self, connection: Connection, kind: ResourceKind, resource_id: str
    ) -> ScimResource | None:
        """Return a resource, or None if it does not exist."""
        condition = self._build_id_condition(kind, [resource_id])
        row = await connection.fetch_first(select(ScimResourceRow).where(condition))
        return _build_resource(kind, row) if row else None

    async def find_user_ids(self, connection: Connection, ids: Collection[str]) -> list[str]:
        """Return those of `ids` that are this repository's users."""
        condition = self._build_id_condition("Users", ids)
        return await connection.fetch_all(select(ScimResourceRow.id).where(condition))

    async def load_user_states(
        self, connection: Connection, user_ids: Collection[str]
    ) -> dict[str, UserState]:
        """Return the states of `user_ids`, keyed by the subject of each user's tokens.

        A user who lacks `subject_attribute` is omitted.
        """
        rows = await connection.fetch_tuples(
            select(ScimResourceRow, _GROUP_NAMES_AND_EXTERNAL_IDS).where(
                self._build_id_condition("Users", user_ids)
            )
        )
        states = {}
        for user, group_names in rows:
            subject_id = user.name if self.subject_attribute == "userName" else user.external_id
            groups = None
            if user.has_managed_groups:
                groups = sorted({name for name in group_names if name})
            if subject_id:
                states[subject_id] = UserState(user.is_active, groups)
        return states

    async def has_duplicate(self, connection: Connection, resource: ScimResource) -> bool:
        """Return whether another resource of the same kind has this name or external id."""
        conditions = [_has_name(resource.name)]
        if resource.external_id:
            conditions.append(col(ScimResourceRow.external_id) == resource.external_id)
        # One query for each condition, so that each uses its own index.
        for condition in conditions:
            statement = select(ScimResourceRow.id).where(
                self._build_condition(resource.kind), ScimResourceRow.id != resource.id, condition
            )
            if await connection.fetch_first(statement):
                return True
        return False

    async def save_resource(self, connection: Connection, resource: ScimResource) -> None:
        """Insert or update `resource`, without its members."""
        changes = {
            col(ScimResourceRow.name): resource.name,
            col(ScimResourceRow.external_id): resource.external_id,
            col(ScimResourceRow.is_active): resource.is_active,
        }
        statement = insert(ScimResourceRow).values(
            {
                col(ScimResourceRow.id): resource.id,
                col(ScimResourceRow.tenant_issuer_key): self._tenant_issuer_key,
                col(ScimResourceRow.kind): resource.kind,
                **changes,
            }
        )
        await connection.execute(
            statement.on_conflict_do_update(index_elements=[col(ScimResourceRow.id)], set_=changes)
        )

    async def mark_groups_managed(
        self, connection: Connection, user_ids: Collection[str]
    ) -> list[str]:
        """Record that SCIM manages the groups of `user_ids`. Return those for whom that is new."""
        is_unmanaged = ~col(ScimResourceRow.has_managed_groups)
        return await connection.fetch_returned(
            update(ScimResourceRow)
            .where(self._build_id_condition("Users", user_ids), is_unmanaged)
            .values(has_managed_groups=True)
            .returning(col(ScimResourceRow.id))
        )

    async def delete_resource(self, connection: Connection, resource: ScimResource) -> None:
        """Delete `resource` and its memberships."""
        await connection.execute(
            delete(ScimResourceRow).where(col(ScimResourceRow.id) == resource.id)
        )
