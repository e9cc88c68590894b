"""Routes that change a tenant's configuration, and report what it allows."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends

from remit_authority.dependencies import BaseConfigDep, TenantConfigServiceDep, refuse_ended_session
from remit_contracts.api_schemas import CallerResponse, ConfigPlan
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json, Name
from remit_runtime.api.dependencies import ControlDep
from remit_runtime.api.parameters import TENANT_PATH, WaitSeconds
from remit_runtime.api.route import LARGE_BODY, StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import CallerDep, require_power

router = APIRouter(route_class=StrictRoute)

ConfigDocument = Annotated[
    dict[str, Json], Body(description="As `tenant.schema.json` describes it.")
]
_DEFAULT_WAIT_S = 10
_AGENT_LISTING_POWERS = ("admin", "audit", "revoke")


@router.post(f"{TENANT_PATH}/plan", dependencies=[require_power("admin")], openapi_extra=LARGE_BODY)
async def plan_config(
    tenant: Name, document: ConfigDocument, configs: TenantConfigServiceDep
) -> ConfigPlan:
    """Return what applying this configuration would change, and whose authority it would widen."""
    change = await configs.plan_change(tenant, document)
    return change.plan


@router.put(TENANT_PATH, openapi_extra=LARGE_BODY)
async def apply_config(
    tenant: Name,
    document: ConfigDocument,
    # This must precede `caller`, so that a change during authorization is detected as a conflict.
    base_config: BaseConfigDep,
    caller: Annotated[Caller, require_power("admin")],
    configs: TenantConfigServiceDep,
    wait: WaitSeconds = _DEFAULT_WAIT_S,
) -> ConfigPlan:
    """Publish a configuration. Once it is `in_force`, it binds every attempt that starts."""
    return await configs.apply_config(tenant, document, caller.identity.subject, base_config, wait)


@router.get(f"{TENANT_PATH}/me", dependencies=[Depends(refuse_ended_session)])
async def get_caller(tenant: Name, caller: CallerDep, control: ControlDep) -> CallerResponse:
    """Return the caller's current roles and powers. Refuse a `session` that was signed out."""
    config = control.get_tenant_config(tenant).config
    if not (caller.roles or caller.powers):
        raise RefusalError(ErrorCode.FORBIDDEN, "you have no role in this tenant")
    can_list_agents = not caller.powers.isdisjoint(_AGENT_LISTING_POWERS)
    return CallerResponse(
        subject=caller.identity.subject,
        roles=sorted(caller.roles),
        powers=sorted(caller.powers),
        approves=any(config.roles[role].approves for role in caller.roles),
        is_relying_party=any(config.roles[role].relies_on for role in caller.roles),
        tenant_has_slack=config.slack is not None,
        agents=sorted(config.agents) if can_list_agents else [],
    )
