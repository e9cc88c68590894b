"""The API for the tools that an agent has used."""

from typing import Annotated

from fastapi import APIRouter

from remit_contracts.access_schemas import ToolUsage
from remit_contracts.types import Name
from remit_evidence.dependencies import ReadRecorderDep
from remit_evidence.repository.tool_usage import load_last_use_times
from remit_rules.effective_access import compute_agent_access, summarize_usage
from remit_runtime.api.dependencies import ControlDep, CurrentTimeDep, DatabaseDep
from remit_runtime.api.parameters import TENANT_PATH
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import require_power

router = APIRouter(route_class=StrictRoute)


@router.get(f"{TENANT_PATH}/agents/{{agent}}/use")
async def get_tool_usage(
    tenant: Name,
    agent: Name,
    caller: Annotated[Caller, require_power("admin", "audit")],
    read_recorder: ReadRecorderDep,
    control: ControlDep,
    database: DatabaseDep,
    current_time: CurrentTimeDep,
) -> ToolUsage:
    """Return when the agent, and the agents that it can delegate to, last used each tool."""
    await read_recorder.record_read(caller.identity.subject)
    tenant_config = control.get_tenant_config(tenant)
    reach = {}
    # An agent that is no longer registered has no access, but its past use is still reported.
    if agent in tenant_config.config.agents:
        tombstones = control.state.tombstones
        reach = compute_agent_access(tenant_config, tombstones, agent, current_time).reach
    agents = {agent}.union(*(tool_reach.delegates for tool_reach in reach.values()))
    async with database.connect() as connection:
        last_use_times = await load_last_use_times(connection, tenant, agents)
    return summarize_usage(agent, reach, last_use_times)
