"""A tenant with 1,200 tools, about the size of a draft of six large OpenAPI documents."""

from pathlib import Path

from ruamel.yaml import YAML

from remit import SigningKey
from remit_cli.scaffold.tenant_writer import AGENT_NAME, POLICIES, SYSTEM_NAME
from remit_contracts.types import Json

TOOL_COUNT = 1200
_TOOLS_PER_TEAM = 50
# Each team's role also lists the tools of the next three teams.
_TOOLS_PER_ROLE = 4 * _TOOLS_PER_TEAM
_OPTIONAL_PARAM_TYPES = ("string", "string", "integer", "boolean", "string", "money", "string")
_DESCRIPTION = (
    "The identifier of the resource that this operation reads or changes. The API's reference "
    "describes its format, its default and the values that it accepts."
)


def _build_tool(number: int) -> Json:
    """Return a tool with two required parameters, and up to seven optional ones."""
    params: Json = {
        name: {"type": "string", "description": _DESCRIPTION} for name in ("account", f"id{number}")
    }
    for index, param_type in enumerate(_OPTIONAL_PARAM_TYPES[: 1 + number % 12]):
        params[f"field{index}"] = {
            "type": param_type,
            "optional": True,
            "description": _DESCRIPTION,
        }
    call = {
        "path": f"/accounts/${{params.account}}/resources{number}/${{params.id{number}}}",
        "body": {name: f"$params.{name}" for name in list(params)[2:]},
    }
    return {
        "kind": "write",
        "system": SYSTEM_NAME,
        "description": _DESCRIPTION,
        "params": params,
        "call": call,
    }


def _build_policies(tool_names: list[str]) -> str:
    """Return one policy for each tool, and one for each team that applies to every tool."""
    policies = [POLICIES]
    for number, name in enumerate(tool_names):
        policies.append(
            f'@id("{name}") forbid (principal, action == Action::"{name}", resource) '
            f'when {{ context.params.id{number} == "blocked" }};'
        )
    for team in range(TOOL_COUNT // _TOOLS_PER_TEAM):
        policies.append(
            f'@id("team-{team}") forbid (principal, action, resource) when {{ '
            f'context.subject.roles.contains("team-{team}") && context.params.account like "x*" }};'
        )
    return "\n".join(policies)


def write_large_tenant(directory: Path, tenant: str) -> None:
    """Write `tenant.yaml` and `policies.cedar` to `directory`."""
    tools = {f"operation{number}": _build_tool(number) for number in range(TOOL_COUNT)}
    tool_names = list(tools)
    people = {"admin": "owner"}
    roles: Json = {
        "owner": {"powers": ["admin"], "approves": {name: {} for name in tools}},
        "agent": {"tools": {name: {} for name in tools}},
    }
    tasks = {}
    for team, start in enumerate(range(0, TOOL_COUNT, _TOOLS_PER_TEAM)):
        role = f"team-{team}"
        people[f"member-{team}"] = role
        roles[role] = {"tools": {name: {} for name in tool_names[start : start + _TOOLS_PER_ROLE]}}
        tasks[role] = {
            "purpose": "assisting",
            "roles": role,
            "agents": AGENT_NAME,
            "inputs": {"account": "string"},
            "tools": {
                name: {"params": {"account": "$account"}}
                for name in tool_names[start : start + _TOOLS_PER_TEAM]
            },
        }
    document = {
        "version": 1,
        "tenant": tenant,
        "sign_in": {"issuer": "local", "people": people},
        "roles": roles,
        "agents": {AGENT_NAME: {"owner": "admin", "roles": "agent", "keys": SigningKey().id}},
        "tasks": tasks,
        "approvals": {"review": {"needs": {"owner": 1}}},
        "policies": "policies.cedar",
        "systems": {SYSTEM_NAME: {"url": "http://127.0.0.1:1"}},
        "tools": tools,
    }
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.dump(document, directory / "tenant.yaml")
    (directory / "policies.cedar").write_text(_build_policies(tool_names))
