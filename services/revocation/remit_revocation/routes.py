"""The operators' API: kill switches, their reports, lifting and compensation."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit_contracts import limits
from remit_contracts.api_schemas import (
    CompensateRequest,
    LiftRequest,
    RevocationPage,
    RevokeRequest,
)
from remit_contracts.decisions import ControlVersions
from remit_contracts.events.control import Revocation, Scope
from remit_contracts.operations_schemas import KILL_SWITCH_POWERS, KillSwitch, KillSwitchList
from remit_contracts.scope_kinds import ScopeKind
from remit_contracts.types import Id, Name, TenantName, Text
from remit_revocation import repository
from remit_revocation.containment import get_revocation
from remit_revocation.dependencies import (
    ChainMemberDep,
    ContainmentTrackerDep,
    RevocationServiceDep,
    ScopeVerifierDep,
)
from remit_rules.overlaps import list_kill_switches
from remit_rules.tombstones import Tombstone, build_scope_key
from remit_runtime.api.dependencies import ControlDep, DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH, WaitSeconds
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import BearerTokenDep, RoleFreshness, require_power
from remit_runtime.background import poll_until
from remit_runtime.control.repository import MAX_VERSION
from remit_runtime.control.scope_validation import validate_scope

router = APIRouter(route_class=StrictRoute)

_REVOCATIONS_PATH = f"{TENANT_PATH}/revocations"
_DEFAULT_WAIT_S = 10
_REPORT_POLL_INTERVAL_S = 0.02
# A kill switch and its report must work while Kafka is down.
_REQUIRE_REVOKE_POWER = require_power("revoke", freshness=RoleFreshness.CURRENT_IF_AVAILABLE)
_REQUIRE_READ_POWER = require_power(
    *KILL_SWITCH_POWERS, freshness=RoleFreshness.CURRENT_IF_AVAILABLE
)


@router.post(_REVOCATIONS_PATH)
async def revoke_scope(
    tenant: TenantName,
    body: RevokeRequest,
    caller: Annotated[Caller, _REQUIRE_REVOKE_POWER],
    token: BearerTokenDep,
    verifier: ScopeVerifierDep,
    revocations: RevocationServiceDep,
    tracker: ContainmentTrackerDep,
    control: ControlDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> Revocation:
    """Record a tombstone. The response is `fenced`, or still `recorded` when `wait` ends."""
    if body.compensate:
        caller.require_any_power("compensate")
    scope = validate_scope(body.scope, tenant, control.state)
    verified_scope = await verifier.verify_scope(
        tenant, scope, token, allow_unknown=body.allow_unknown
    )
    revocation = await revocations.revoke_scope(tenant, body, verified_scope, caller.identity)
    await control.wait_until_enforced(ControlVersions(revocations=revocation.version), wait)
    return tracker.compute_current_report(revocation)


@router.post("/v1/revocations")
async def revoke_own_mandate(
    member: ChainMemberDep,
    revocations: RevocationServiceDep,
    tracker: ContainmentTrackerDep,
    control: ControlDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> Revocation:
    """Revoke a mandate that the agent holds or delegated, and every mandate below it.

    The proof's `aud` is `revoke`.
    """
    revocation = await revocations.revoke_own_mandate(member.mandate, member.agent)
    await control.wait_until_enforced(ControlVersions(revocations=revocation.version), wait)
    return tracker.compute_current_report(revocation)


@router.get(_REVOCATIONS_PATH, dependencies=[_REQUIRE_READ_POWER])
async def list_revocations(
    tenant: TenantName,
    database: DatabaseDep,
    tracker: ContainmentTrackerDep,
    after: Annotated[int, Query(ge=0, le=MAX_VERSION)] = MAX_VERSION,
) -> RevocationPage:
    """List the tenant's tombstones, newest first."""
    async with database.connect() as connection:
        page = await repository.list_revocations(connection, tenant, before_version=after)
    return RevocationPage(
        revocations=[tracker.compute_current_report(revocation) for revocation in page],
        next=str(page[-1].version) if len(page) == limits.PAGE_ROWS else None,
    )


def _describe_kill_switch(tombstone: Tombstone, tenant: str, fence_version: int) -> KillSwitch:
    own_event = tombstone.recorded if tombstone.tenant == tenant else None
    return KillSwitch(
        tombstone=tombstone.id,
        scope=tombstone.scope,
        quarantine=tombstone.quarantine,
        recorded_at=tombstone.recorded_at,
        is_fenced=tombstone.version <= fence_version,
        by=own_event.by if own_event else None,
        note=own_event.note if own_event else "",
    )


@router.get(f"{TENANT_PATH}/kill-switches", dependencies=[_REQUIRE_READ_POWER])
async def list_kill_switches_in_force(
    tenant: Name, control: ControlDep, kind: ScopeKind = "tenant", id: Text = ""
) -> KillSwitchList:
    """List the tombstones that are not lifted, and that overlap a scope, newest first."""
    scope = Scope(kind=kind, id=id)
    # The scope of an existing tombstone stays valid after its agent, tool or system is removed.
    has_tombstone = control.state.tombstones.has_key(build_scope_key(tenant, kind, id))
    if kind not in ("agent", "tool", "system") or not has_tombstone:
        scope = validate_scope(scope, tenant, control.state)
    tombstones = list_kill_switches(control.state, tenant, scope)
    fence_version = control.get_enforced_versions().revocations
    return KillSwitchList(
        kill_switches=[
            _describe_kill_switch(tombstone, tenant, fence_version)
            for tombstone in tombstones[: limits.PAGE_ROWS]
        ],
        total=len(tombstones),
    )


@router.get(f"{_REVOCATIONS_PATH}/{{tombstone}}", dependencies=[_REQUIRE_READ_POWER])
async def get_containment_report(
    tenant: TenantName,
    tombstone: Id,
    database: DatabaseDep,
    tracker: ContainmentTrackerDep,
    wait: WaitSeconds = 0,
) -> Revocation:
    """Return the containment report, as soon as it is `complete` or when `wait` ends."""

    async def load_report() -> Revocation:
        async with database.connect() as connection:
            revocation = await get_revocation(connection, tenant, tombstone)
        return tracker.compute_current_report(revocation)

    return await poll_until(
        load_report, lambda report: report.complete, wait, _REPORT_POLL_INTERVAL_S
    )


@router.post(f"{_REVOCATIONS_PATH}/{{tombstone}}/lift")
async def lift_tombstone(
    tenant: TenantName,
    tombstone: Id,
    body: LiftRequest,
    caller: Annotated[Caller, require_power("lift")],
    revocations: RevocationServiceDep,
    tracker: ContainmentTrackerDep,
    control: ControlDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> Revocation:
    """Accept new work under the tombstone's scope. Nothing that the tombstone ended resumes."""
    revocation, version = await revocations.lift_tombstone(
        tenant, tombstone, body.note, caller.identity.subject
    )
    await control.wait_until_enforced(ControlVersions(revocations=version), wait)
    return tracker.compute_current_report(revocation)


@router.post(f"{_REVOCATIONS_PATH}/{{tombstone}}/compensate")
async def order_compensation(
    tenant: TenantName,
    tombstone: Id,
    body: CompensateRequest,
    caller: Annotated[Caller, require_power("compensate")],
    revocations: RevocationServiceDep,
) -> Revocation:
    """Order the confirmed effects under a tombstone to be undone, on the caller's authority."""
    revocation = await revocations.order_compensation(tenant, tombstone, body, caller.identity)
    return revocation.report
