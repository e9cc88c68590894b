"""Renders the files of a draft tenant configuration."""

from dataclasses import dataclass, field
from typing import Any

from remit import RemitError
from remit_cli.yaml_output import dump_yaml

BRIDGE_PORT = 8078
GATEWAY_URL = "http://127.0.0.1:8079/mcp"

# The names of the only agent, task template, user, approver and business system in a draft.
AGENT_NAME = "assistant"
TASK_NAME = "assist"
USER_NAME = "user"
APPROVER_NAME = "approver"
SYSTEM_NAME = "upstream"
APPROVAL_RULE_NAME = "review"
SYSTEM_TIMEOUT = "30s"

POLICIES = """\
@id("anything-in-the-mandate")
permit (principal, action, resource);

// Set a tool's `kind` to `read` once you know that it changes nothing. \
Narrow this rule for the others.
@id("changes-need-approval")
@approval("review")
forbid (principal, action, resource)
when { context.kind != "read" };
"""
_YAML_HEADER = """\
# A draft. Every tool that is not a read needs approval until you say otherwise, \
here or in policies.cedar.
# Descriptions came from the server and are shown to models and approvers, so read them.
"""
_OWNER_POWERS = ("admin", "revoke", "lift", "compensate", "settle", "audit", "govern", "watch")


@dataclass
class Draft:
    """The tools generated from one upstream server.

    Attributes:
        url: The URL at which the executor calls the server. None if workers carry out its tools.
        needs_bridge: Whether it is a stdio MCP server, which must run behind `remit bridge`.
        tools: The configuration of each tool, by name.
        pins: The digest of each MCP tool's description and input schema, by name.
        skipped_operations: The name and the reason, for each operation that has no tool.
        settings: Further settings of the system, such as `credential` or `keys`. The name of each
            secret starts with `SYSTEM_NAME`.
        other_systems: The settings of the systems for tools that need another URL or credential.
            Each name starts with `SYSTEM_NAME`.
        notes: What the user must know or do before the tools work.
    """

    url: str | None
    needs_bridge: bool = False
    tools: dict[str, Any] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)
    skipped_operations: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    other_systems: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_tool(
        self,
        name: str,
        description: str,
        params: dict[str, Any],
        call: Any,
        *,
        is_idempotent: bool,
    ) -> None:
        """Add a tool of the kind `write`, which the draft's policies hold for approval."""
        tool: dict[str, Any] = {"kind": "write"}
        if is_idempotent:
            tool["idempotent"] = True
        tool["system"] = SYSTEM_NAME
        tool["description"] = description
        tool["params"] = {key: abbreviate_field(param) for key, param in params.items()}
        tool["call"] = call
        self.tools[name] = tool

    def require_tools(self) -> None:
        """Raise `RemitError` if the draft has no tool."""
        if not self.tools:
            lines = ["there is no operation to draft a tool from", *self.skipped_operations]
            raise RemitError("\n".join(lines))

    def render_yaml(self, tenant: str, agent_key_id: str) -> str:
        """Render `tenant.yaml`."""
        self.require_tools()
        all_tools: Any = {name: {} for name in self.tools}
        document = {
            "version": 1,
            "tenant": tenant,
            "sign_in": {
                "issuer": "local",
                "people": {"admin": "owner", USER_NAME: "user", APPROVER_NAME: "approver"},
            },
            "roles": {
                "owner": {"powers": list(_OWNER_POWERS)},
                "user": {"tools": all_tools},
                "approver": {"approves": all_tools},
            },
            "agents": {
                AGENT_NAME: {
                    "owner": "admin",
                    "roles": "user",
                    "keys": agent_key_id,
                    "audience": GATEWAY_URL,
                }
            },
            "tasks": {
                TASK_NAME: {
                    "purpose": "assisting",
                    "roles": "user",
                    "agents": AGENT_NAME,
                    "tools": all_tools,
                }
            },
            "approvals": {APPROVAL_RULE_NAME: {"needs": {"approver": 1}}},
            "policies": "policies.cedar",
            "systems": self.build_systems(),
            "tools": self.tools,
        }
        return _YAML_HEADER + dump_yaml(document)

    def build_systems(self) -> dict[str, dict[str, Any]]:
        """Return the settings of each system that one of the tools calls, by name."""
        main_system: dict[str, Any] = {"url": self.url} if self.url else {}
        main_system |= {"timeout": SYSTEM_TIMEOUT} | self.settings
        if self.pins:
            main_system["mcp"] = self.pins
        systems = {SYSTEM_NAME: main_system} | self.other_systems
        used_names = {tool["system"] for tool in self.tools.values()}
        return {name: system for name, system in systems.items() if name in used_names}


def abbreviate_field(definition: dict[str, Any]) -> Any:
    """Return the short form of a field that has only a type, and any other field unchanged."""
    return definition["type"] if len(definition) == 1 else definition
