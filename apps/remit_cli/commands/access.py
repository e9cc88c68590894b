"""The command that shows an agent's effective access."""

from datetime import UTC, datetime

from remit_cli.options import JsonOption, LocalUserOption, TenantOption, create_client
from remit_cli.output import print_json, print_line, print_table
lazy from remit_contracts.access_schemas import AgentAccess, ToolUsage
lazy from remit_contracts.wording import format_short_id
lazy from remit_rules.permission_wording import describe_permissions


def show_agent_access(
    agent: str,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show an agent's state, the tools that it can be given, and which of them are unused."""
    client = create_client(tenant, local_user)
    access = client.get_agent_access(agent)
    usage = client.get_tool_usage(agent)
    permissions_by_tool = access.dump_without_defaults()["tools"]
    if as_json:
        print_json(access.model_dump() | {"tools": permissions_by_tool} | usage.model_dump())
        return

    print_line(_describe_agent(access))
    rows = [
        (
            tool,
            "blocked" if reach.is_blocked else "usable",
            _describe_last_use(usage, tool),
            ", ".join(reach.delegates),
            ", ".join(reach.tasks),
            describe_permissions(permissions_by_tool[tool]),
        )
        for tool, reach in access.reach.items()
    ]
    if rows:
        headings = ["Tool", "Now", "Last used (UTC)", "Needed to delegate to", "Tasks", "Within"]
        print_table(headings, rows)
    if access.unreachable:
        print_line(f"In its roles, but no mandate can give it: {', '.join(access.unreachable)}.")
    for role, other_agents in access.roles.items():
        if other_agents:
            print_line(f"Narrowing the role {role} also affects {', '.join(other_agents)}.")


def _describe_agent(access: AgentAccess) -> str:
    sentences = [f"{access.agent} is {access.state}."]
    sentences += [
        f"Kill switch {format_short_id(kill_switch)} covers it."
        for kill_switch in access.kill_switches
    ]
    sentences.append(f"Tasks: {', '.join(access.tasks) or 'none'}.")
    sentences.append(f"Delegators: {', '.join(access.delegators) or 'none'}.")
    return " ".join(sentences)


def _format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M}"


def _describe_last_use(usage: ToolUsage, tool: str) -> str:
    uses = []
    if tool in usage.last_used:
        uses.append(_format_time(usage.last_used[tool]))
    if delegate_use := usage.by_delegates.get(tool):
        uses.append(f"{_format_time(delegate_use.at)} by {delegate_use.agent}")
    return "; ".join(uses) or "not yet"
