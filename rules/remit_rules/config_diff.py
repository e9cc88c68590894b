"""Lists the differences between two configurations, and the principals whose authority they widen.

A change counts as widening unless it can be proved not to be. A principal is described by a label
such as `agent billing` or `group finance`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, Literal

from remit_contracts.api_schemas import ConfigDifference
from remit_contracts.approval_config import ApprovalRule
from remit_contracts.tenant_config import (
    AgentConfig,
    Limit,
    Provider,
    Retention,
    Role,
    TenantConfig,
)
from remit_contracts.types import parse_duration
from remit_rules.cedar import Policy, parse_policies
from remit_rules.narrowing import find_widened_tools
from remit_rules.policy_terms import reads_role
from remit_rules.template_narrowing import is_template_widened

_EVERYONE = "everyone in the tenant"
# The top-level settings that only restrict authority when they are true.
_RESTRICTING_FLAGS = ("suspended", "second_person")


def _get_role_assignments(provider: Provider) -> dict[str, set[str]]:
    """Return the roles that `provider` assigns, by principal."""
    return {
        f"everyone at {provider.issuer}": set(provider.everyone),
        **{f"group {name}": set(roles) for name, roles in provider.groups.items()},
        **{f"person {name}": set(roles) for name, roles in provider.people.items()},
    }


class _PrincipalIndex:
    """Finds the principals of one configuration by role, and by the tools that roles permit."""

    def __init__(self, config: TenantConfig) -> None:
        self.config = config
        assignments = [(f"agent {name}", agent.roles) for name, agent in config.agents.items()]
        assignments += [(f"grant {name}", grant.roles) for name, grant in config.grants.items()]
        for provider in config.sign_in:
            assignments += [
                (holder, list(roles)) for holder, roles in _get_role_assignments(provider).items()
            ]
        self._holders_by_role: dict[str, list[str]] = defaultdict(list)
        for holder, roles in assignments:
            for role in roles:
                self._holders_by_role[role].append(holder)
        self._roles_by_tool: dict[str, list[str]] = defaultdict(list)
        for name, role_config in config.roles.items():
            for tool_name in role_config.tools:
                self._roles_by_tool[tool_name].append(name)

    def list_role_holders(self, roles: Iterable[str]) -> list[str]:
        """Return the principals that have any of `roles`."""
        return [holder for role in roles for holder in self._holders_by_role.get(role, ())]

    def list_tool_users(self, tool_names: Iterable[str] | None) -> list[str]:
        """Return the principals with a role that permits one of `tool_names`, or any if None."""
        if tool_names is None:
            roles = {name for name, role in self.config.roles.items() if role.tools}
        else:
            roles = {role for name in tool_names for role in self._roles_by_tool.get(name, ())}
        return self.list_role_holders(roles)


def _is_role_widened(old: Role | None, new: Role) -> bool:
    old = old or Role()
    if new.relies_on and new.relies_on != old.relies_on:
        return True
    return bool(
        find_widened_tools(old.tools, new.tools)
        or find_widened_tools(old.approves, new.approves)
        or set(new.powers) - set(old.powers)
    )


def _has_added_items[T](old_items: list[T], new_items: list[T]) -> bool:
    return any(item not in old_items for item in new_items)


def _is_allowlist_widened(old_versions: list[str], new_versions: list[str]) -> bool:
    """Compare two lists of approved versions. An empty list approves every version."""
    if not old_versions:
        return False
    return not new_versions or _has_added_items(old_versions, new_versions)


def _is_agent_widened(old: AgentConfig | None, new: AgentConfig) -> bool:
    if new.lifecycle != "active":
        return False
    if old is None:
        return True
    return (
        old.lifecycle != new.lifecycle
        or old.owner != new.owner
        or old.environment != new.environment
        or new.callback not in (None, old.callback)
        or new.audience not in (None, old.audience)
        or _has_added_items(old.roles, new.roles)
        or _has_added_items(old.keys, new.keys)
        or _has_added_items(old.workloads, new.workloads)
        or _has_added_items(old.delegates_to, new.delegates_to)
        or _is_allowlist_widened(old.models, new.models)
        or _is_allowlist_widened(old.prompts, new.prompts)
        or _is_allowlist_widened(old.workflows, new.workflows)
    )


def _list_widened_by_provider(
    config: TenantConfig, old: Provider | None, new: Provider
) -> list[str]:
    role_settings = {"groups", "people", "everyone"}
    new_settings = new.model_dump(exclude=role_settings)
    if old is None or old.model_dump(exclude=role_settings) != new_settings:
        return [f"everyone at {new.issuer}"]
    old_assignments = _get_role_assignments(old)
    new_assignments = _get_role_assignments(new)
    widened = []
    for holder, roles in new_assignments.items():
        has_added_role = bool(roles - old_assignments.get(holder, set()))
        # Under SCIM, an entry in `people` admits a person to the roles of their groups.
        is_added_person = holder.startswith("person ") and holder not in old_assignments
        if has_added_role or is_added_person:
            widened.append(holder)
    # Removing a role can also widen, as with `forbid ... when { roles.contains("probation") }`.
    policies = parse_policies(config.policies)
    removed_roles = {
        holder: roles - new_assignments.get(holder, set())
        for holder, roles in old_assignments.items()
    }
    roles_read_by_policies = {
        role
        for role in set().union(*removed_roles.values())
        if any(reads_role(policy, role) for policy in policies)
    }
    widened += [holder for holder, roles in removed_roles.items() if roles & roles_read_by_policies]
    return widened


def _is_approval_rule_widened(old: ApprovalRule | None, new: ApprovalRule) -> bool:
    if old is None:
        return False
    needs_fewer_approvers = any(new.needs.get(role, 0) < count for role, count in old.needs.items())
    return (
        needs_fewer_approvers
        or parse_duration(new.expires_in) > parse_duration(old.expires_in)
        or (new.editor_may_approve and not old.editor_may_approve)
        or not set(new.channels) <= {"console", *old.channels}
        or new.escalate not in (None, old.escalate)
    )


def _is_limit_widened(old: Limit, new: Limit | None) -> bool:
    if new is None or old.model_dump(exclude={"max"}) != new.model_dump(exclude={"max"}):
        return True
    has_higher_maximum = any(
        Decimal(new.max.get(unit, "Infinity")) > Decimal(old_maximum)
        for unit, old_maximum in old.max.items()
    )
    # A limit in one currency allows nothing in any other, so adding a currency widens it.
    has_added_currency = any(unit.isupper() for unit in new.max.keys() - old.max.keys())
    return has_higher_maximum or has_added_currency


def _list_widened_by_policy(
    index: _PrincipalIndex, old: Policy | None, new: Policy | None
) -> list[str]:
    """Return the users of the tools of a removed or changed forbid, or a new or changed permit."""
    policies = []
    if old and not old.is_permit and not old.is_shadow:
        policies.append(old)
    if new and new.is_permit and not new.is_shadow:
        policies.append(new)
    return [user for policy in policies for user in index.list_tool_users(policy.tools)]


def _list_widened_principals(
    index: _PrincipalIndex, section: str, name: str, old: Any, new: Any
) -> list[str]:
    """Return the principals whose authority widens when one entry changes from `old` to `new`.

    The type of the entries depends on `section`. An absent entry is None.
    """
    match section:
        case "policies":
            return _list_widened_by_policy(index, old, new)
        case "limits":
            if old and _is_limit_widened(old, new):
                return index.list_tool_users(old.tools)
            return []
        case "soc":
            return [_EVERYONE] if old and old.quarantine else []
        case "machines" if old and "provision" in old.powers:
            return [_EVERYONE]
        case _ if new is None:
            # Removing an entry can widen authority only in the cases above.
            return []
        case "sign_in":
            return _list_widened_by_provider(index.config, old, new)
        case "roles":
            return index.list_role_holders([name]) if _is_role_widened(old, new) else []
        case "agents":
            return [f"agent {name}"] if _is_agent_widened(old, new) else []
        case "tools":
            return index.list_tool_users([name])
        case "shared_facts":
            tools = index.config.tools
            return index.list_tool_users(key for key in tools if name in tools[key].shared_facts)
        case "systems":
            tools = index.config.tools
            return index.list_tool_users(key for key, tool in tools.items() if tool.system == name)
        case "tasks":
            is_widened = is_template_widened(old, new, index.config.tools)
            return [f"agent {agent}" for agent in new.agents] if is_widened else []
        case "approvals":
            return [_EVERYONE] if _is_approval_rule_widened(old, new) else []
        case "grants":
            return [f"grant {name}"]
        case "machines":
            return [f"machine {name}"]
        case _:
            return [] if name in _RESTRICTING_FLAGS and new else [_EVERYONE]


def _get_sections(config: TenantConfig) -> dict[str, Mapping[Any, object]]:
    """Return the entries of each section of `config`, by name."""
    return {
        "settings": {
            "suspended": config.suspended,
            "second_person": config.second_person,
            "console_url": config.console_url,
            "notify": config.notify,
            "email": config.email,
            "slack": config.slack,
            "retention": config.retention,
        },
        "sign_in": {provider.issuer: provider for provider in config.sign_in},
        "machines": config.machines,
        "roles": config.roles,
        "agents": config.agents,
        "grants": config.grants,
        "systems": config.systems,
        "shared_facts": config.shared_facts,
        "tools": config.tools,
        "tasks": config.tasks,
        "approvals": config.approvals,
        "limits": config.limits,
        "soc": config.soc,
        "policies": {policy.name: policy for policy in parse_policies(config.policies)},
    }


def _is_changed(old: object, new: object) -> bool:
    if isinstance(old, Policy) and isinstance(new, Policy):
        # The digest ignores formatting, comments and the position in the file.
        return old.digest != new.digest
    # The default settings of a new tenant are not reported.
    if (not old and not new) or (old is None and new == Retention()):
        return False
    return old != new


def _get_change_kind(old: object, new: object) -> Literal["added", "removed", "changed"]:
    if old is None:
        return "added"
    if new is None:
        return "removed"
    return "changed"


def diff_configs(before: TenantConfig | None, after: TenantConfig) -> Iterator[ConfigDifference]:
    """Yield each entry that differs. `before` is None for a new tenant."""
    index = _PrincipalIndex(after)
    old_sections = _get_sections(before) if before else {}
    for section, new_entries in _get_sections(after).items():
        old_entries = old_sections.get(section, {})
        for name in sorted({*old_entries, *new_entries}):
            old = old_entries.get(name)
            new = new_entries.get(name)
            if _is_changed(old, new):
                principals = _list_widened_principals(index, section, name, old, new)
                yield ConfigDifference(
                    place=f"{section}.{name}",
                    change=_get_change_kind(old, new),
                    widens=sorted(set(principals)),
                )
