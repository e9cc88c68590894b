"""Gives a task template the new tools of a system, under a policy that needs approval for them."""

from collections.abc import Iterable

from remit import RemitError
from remit_cli.scaffold.tenant_writer import APPROVAL_RULE_NAME, POLICIES
from remit_cli.scaffold.tool_merge import SettingPath
from remit_contracts.suggestions import describe_choices
from remit_contracts.tenant_config import SUBJECT_ROLE, TenantConfig


def select_approval_rule(config: TenantConfig, requested_name: str | None) -> str:
    """Return `requested_name`, or else the draft's rule or the tenant's only one."""
    if requested_name is None and len(config.approvals) == 1:
        return next(iter(config.approvals))
    name = requested_name or APPROVAL_RULE_NAME
    if name not in config.approvals:
        choices = describe_choices(name, config.approvals)
        raise RemitError(f"new tools need approval, so name a rule with --approval: {choices}")
    return name


def render_system_policies(system_name: str, rule_name: str) -> str:
    """Return policies that permit a system's tools, and hold its changes for approval."""
    scope = f'(principal, action, resource == System::"{system_name}")'
    return (
        f'@id("{system_name}-in-the-mandate")\npermit {scope};\n\n'
        f'@id("{system_name}-changes-need-approval")\n@approval("{rule_name}")\n'
        f'forbid {scope}\nwhen {{ context.kind != "read" }};\n'
    )


def has_drafted_policies(config: TenantConfig, system_name: str, rule_name: str) -> bool:
    """Return whether unedited policies of a draft hold every change in a system for approval."""
    expected_texts = [render_system_policies(system_name, rule_name)]
    if rule_name == APPROVAL_RULE_NAME:
        expected_texts.append(POLICIES)
    return any(
        f"\n{expected}" in f"\n{text}"
        for text in config.policies.values()
        for expected in expected_texts
    )


def list_permission_paths(
    config: TenantConfig, task_name: str, rule_name: str, tool_names: Iterable[str]
) -> list[SettingPath]:
    """Return the permissions with which a task can use the tools, and approvers approve them."""
    task = config.tasks[task_name]
    agent_roles = [role for agent in task.agents for role in config.agents[agent].roles]
    approver_roles = [role for role in config.approvals[rule_name].needs if role != SUBJECT_ROLE]
    mappings = [
        ("tasks", task_name, "tools"),
        *(("roles", role, "tools") for role in [*task.roles, *agent_roles]),
        *(("roles", role, "approves") for role in approver_roles),
    ]
    return [(*mapping, name) for name in tool_names for mapping in mappings]
