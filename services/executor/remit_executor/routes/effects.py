"""The API that lists the effects under a tombstone, and previews an order to undo them."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.operations_schemas import KILL_SWITCH_POWERS, EffectGroup, EffectPage
from remit_contracts.types import Id, Name
from remit_executor import effect_repository
from remit_executor.compensation import EARLIEST_TIME
from remit_executor.dependencies import JobsDep
from remit_executor.effect_reports import EffectDescriber
from remit_executor.effect_repository import Condition
from remit_rules.compensation import validate_undo_period
from remit_rules.tombstones import Tombstone
from remit_runtime.api.dependencies import ControlDep, DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import require_power
from remit_runtime.db.connection import Connection

router = APIRouter(route_class=StrictRoute)

_TOMBSTONE_PATH = f"{TENANT_PATH}/tombstones/{{tombstone}}"


@dataclass(frozen=True)
class _EffectQuery:
    """A caller's request for one page of the effects under one of their tenant's tombstones."""

    tombstone: Tombstone
    describer: EffectDescriber
    cursor: str | None
    max_count: int

    async def fetch_page(
        self, connection: Connection, selection: Condition, group: EffectGroup, *, has_totals: bool
    ) -> EffectPage:
        claims = await effect_repository.list_group(
            connection, self.tombstone, selection, group, self.cursor, self.max_count + 1
        )
        effects = await self.describer.describe_claims(connection, claims[: self.max_count])
        totals = {}
        if has_totals:
            totals = await effect_repository.count_groups(connection, self.tombstone, selection)
        return EffectPage(
            effects=effects,
            totals=totals,
            next=effects[-1].action if len(claims) > self.max_count else None,
        )


async def _authorize_query(
    tenant: Name,
    tombstone: Id,
    caller: Annotated[Caller, require_power(*KILL_SWITCH_POWERS)],
    control: ControlDep,
    jobs: JobsDep,
    after: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ROWS)] = limits.PAGE_ROWS,
) -> _EffectQuery:
    known_tombstone = control.state.tombstones.by_id.get(tombstone)
    if known_tombstone is None or known_tombstone.tenant != tenant:
        raise RefusalError(ErrorCode.NOT_FOUND, "there is no such kill switch, or it has expired")
    describer = EffectDescriber(control.state, jobs, tenant, shows_values="audit" in caller.powers)
    return _EffectQuery(known_tombstone, describer, after, limit)


_EffectQueryDep = Annotated[_EffectQuery, Depends(_authorize_query)]


@router.get(f"{_TOMBSTONE_PATH}/effects")
async def list_effects(
    query: _EffectQueryDep, database: DatabaseDep, group: EffectGroup = "completed"
) -> EffectPage:
    """List the actions that the tombstone's containment report follows."""
    selection = effect_repository.select_reported_claims(query.tombstone)
    async with database.connect() as connection:
        return await query.fetch_page(connection, selection, group, has_totals=True)


@router.get(f"{_TOMBSTONE_PATH}/undo-preview")
async def preview_compensation(
    query: _EffectQueryDep,
    database: DatabaseDep,
    since: AwareDatetime | None = None,
    group: EffectGroup = "undoable",
) -> EffectPage:
    """List the effects that an order to compensate would undo. Only page one has totals."""
    tombstone = query.tombstone
    validate_undo_period(tombstone.scope, since)
    async with database.connect() as connection:
        fenced_at = await effect_repository.find_fence_time(connection, tombstone.id)
        if fenced_at is None:
            raise RefusalError(ErrorCode.CONFLICT, "the kill switch is not in force yet")
        selection = effect_repository.select_claims_since(
            tombstone, since or EARLIEST_TIME, fenced_at
        )
        return await query.fetch_page(connection, selection, group, has_totals=query.cursor is None)
