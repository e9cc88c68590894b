"""Reports an agent's present state, the tools that it can really use, and which are unused."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from remit_contracts.access_schemas import (
    AgentAccess,
    AgentState,
    AgentSummary,
    DelegateUse,
    ToolReach,
    ToolUsage,
)
from remit_contracts.tenant_config import TenantConfig
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.tombstones import (
    GLOBAL_SCOPE_KEY,
    Tombstone,
    TombstoneIndex,
    build_scope_key,
    select_effective_tombstone,
)
from remit_rules.tool_reach import DelegationGraph, ToolsByAgent, collect_role_tools


def _find_agent_tombstones(tenant: str, tombstones: TombstoneIndex, agent: str) -> list[Tombstone]:
    tenant_key = build_scope_key(tenant, "tenant")
    agent_key = build_scope_key(tenant, "agent", agent)
    return tombstones.find_active([GLOBAL_SCOPE_KEY, tenant_key, agent_key])


def summarize_agent(config: TenantConfig, tombstones: TombstoneIndex, name: str) -> AgentSummary:
    """Return the agent's registration, and the most restrictive state that applies to it."""
    agent = config.agents[name]
    agent_tombstones = _find_agent_tombstones(config.tenant, tombstones, name)
    state: AgentState = agent.lifecycle
    if state != "retired" and any(not tombstone.quarantine for tombstone in agent_tombstones):
        state = "stopped"
    elif state == "active" and config.suspended:
        state = "suspended"
    elif state == "active" and agent_tombstones:
        state = "quarantined"
    return AgentSummary(
        agent=name,
        lifecycle=agent.lifecycle,
        state=state,
        kill_switches=[tombstone.id for tombstone in agent_tombstones],
        owner=agent.owner,
        purpose=agent.purpose,
    )


def _remove_blocked_tools(
    config: TenantConfig, tombstones: TombstoneIndex, allowed_tools: ToolsByAgent
) -> ToolsByAgent:
    """Return `allowed_tools` without those that a kill switch or a suspension blocks."""
    usable_tools = set()
    for name, tool in config.tools.items():
        tool_key = build_scope_key(config.tenant, "tool", name)
        system_key = build_scope_key(config.tenant, "system", tool.system)
        tool_tombstones = tombstones.find_active([tool_key, system_key])
        if not select_effective_tombstone(tool_tombstones, is_read=tool.is_read):
            usable_tools.add(name)
    usable_tools_by_state = {
        "active": usable_tools,
        "quarantined": {name for name in usable_tools if config.tools[name].is_read},
    }
    return {
        name: tools.intersection(
            usable_tools_by_state.get(summarize_agent(config, tombstones, name).state, ())
        )
        for name, tools in allowed_tools.items()
    }


def _compute_reach(
    tenant_config: CompiledTenantConfig, tombstones: TombstoneIndex, name: str, now: datetime
) -> dict[str, ToolReach]:
    config = tenant_config.config
    allowed_tools = {
        agent_name: collect_role_tools(
            tenant_config, () if agent.lifecycle == "retired" else agent.roles
        )
        for agent_name, agent in config.agents.items()
    }
    # Kill switches and suspensions are temporary, so they do not make a permission unnecessary.
    graph = DelegationGraph(tenant_config, allowed_tools, now)
    present_graph = DelegationGraph(
        tenant_config, _remove_blocked_tools(config, tombstones, allowed_tools), now
    )
    tasks_by_tool: dict[str, list[str]] = defaultdict(list)
    delegates_by_tool: dict[str, set[str]] = defaultdict(set)
    unblocked_tools: set[str] = set()
    for template_name, template in config.tasks.items():
        unblocked_tools |= present_graph.find_usable_tools(template, name)
        for tool in graph.find_usable_tools(template, name):
            tasks_by_tool[tool].append(template_name)
        for delegate, tools in graph.find_delegated_tools(template, name).items():
            for tool in tools:
                delegates_by_tool[tool].add(delegate)
    return {
        tool: ToolReach(
            tasks=sorted(tasks),
            delegates=sorted(delegates_by_tool[tool]),
            is_blocked=tool not in unblocked_tools,
        )
        for tool, tasks in sorted(tasks_by_tool.items())
    }


def compute_agent_access(
    tenant_config: CompiledTenantConfig, tombstones: TombstoneIndex, name: str, now: datetime
) -> AgentAccess:
    """Return the upper bound of what any mandate could allow the registered agent `name` to do."""
    config = tenant_config.config
    roles = config.agents[name].roles
    reach = _compute_reach(tenant_config, tombstones, name, now)
    other_agents = {other: agent for other, agent in sorted(config.agents.items()) if other != name}
    return AgentAccess(
        **summarize_agent(config, tombstones, name).model_dump(),
        tools={tool: tenant_config.get_permissions(roles, tool) for tool in reach},
        reach=reach,
        unreachable=sorted(collect_role_tools(tenant_config, roles) - reach.keys()),
        roles={
            role: [other for other, agent in other_agents.items() if role in agent.roles]
            for role in roles
        },
        tasks=[task for task, template in config.tasks.items() if name in template.agents],
        delegators=[other for other, agent in config.agents.items() if name in agent.delegates_to],
    )


def summarize_usage(
    agent: str,
    reach: Mapping[str, ToolReach],
    last_use_times: Mapping[str, Mapping[str, datetime]],
) -> ToolUsage:
    """Combine the use by `agent` and by its delegates. `last_use_times` is by agent, then tool."""
    last_used = dict(last_use_times.get(agent, {}))
    by_delegates = {}
    for tool, tool_reach in reach.items():
        uses = [
            DelegateUse(agent=delegate, at=last_use_times[delegate][tool])
            for delegate in tool_reach.delegates
            if tool in last_use_times.get(delegate, ())
        ]
        if uses:
            by_delegates[tool] = max(uses, key=lambda use: use.at)
    unused = [tool for tool in reach if tool not in last_used and tool not in by_delegates]
    return ToolUsage(last_used=last_used, by_delegates=by_delegates, unused=unused)
