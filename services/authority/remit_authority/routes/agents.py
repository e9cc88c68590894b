"""Routes that report the state and the effective access of a tenant's agents."""

from fastapi import APIRouter

from remit_contracts.access_schemas import AgentAccess, AgentList
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Name
from remit_rules.effective_access import compute_agent_access, summarize_agent
from remit_runtime.api.dependencies import ControlDep, CurrentTimeDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.dependencies import require_power

router = APIRouter(route_class=StrictRoute, dependencies=[require_power("admin", "audit")])


@router.get(f"{TENANT_PATH}/agents")
async def list_agents(tenant: Name, control: ControlDep) -> AgentList:
    """List the registered agents with their present states."""
    config = control.get_tenant_config(tenant).config
    tombstones = control.state.tombstones
    return AgentList(
        agents=[summarize_agent(config, tombstones, name) for name in sorted(config.agents)]
    )


@router.get(f"{TENANT_PATH}/agents/{{agent}}/access", response_model_exclude_defaults=True)
async def get_agent_access(
    tenant: Name, agent: Name, control: ControlDep, current_time: CurrentTimeDep
) -> AgentAccess:
    """Return the upper bound of what any mandate could allow this agent to do."""
    tenant_config = control.get_tenant_config(tenant)
    agents = tenant_config.config.agents
    if agent not in agents:
        raise RefusalError(ErrorCode.NOT_FOUND, f"the agents are: {', '.join(agents)}")
    return compute_agent_access(tenant_config, control.state.tombstones, agent, current_time)
