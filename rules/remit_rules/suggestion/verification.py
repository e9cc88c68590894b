"""Checks that a draft widens nothing, and admits all that the current files admit of the usage."""

from collections.abc import Iterator

from remit_contracts.error_codes import RefusalError
from remit_contracts.permissions import Permissions
from remit_contracts.tenant_config import TenantConfig
from remit_rules.budgets import get_budget_limit
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.config_diff import diff_configs
from remit_rules.example_task import open_example_task
from remit_rules.narrowing import find_widened_tools
from remit_rules.suggestion.recorded_usage import EntryUsage, RecordedUsage
from remit_rules.template_literals import extract_literal_permissions

_EDITABLE_FIELDS = {"roles": {"__all__": {"tools"}}, "tasks": {"__all__": {"tools", "budgets"}}}


def _find_excluded_usage(
    current: Permissions, draft: Permissions, usage: EntryUsage
) -> Iterator[str]:
    for tool_name in current:
        admitted_before, admitted_after = (
            {
                id(action)
                for permission in permissions.get(tool_name, ())
                for action in usage.list_admitted_actions(tool_name, permission)
            }
            for permissions in (current, draft)
        )
        if admitted_before - admitted_after:
            yield f"refuses recorded actions of {tool_name}"
    for delegation in usage.delegations:
        for tool_name in delegation.tools.keys() & current:
            constraints_before, constraints_after = (
                [
                    [permission.params.get(name) for name in delegation.tools[tool_name]]
                    for permission in permissions.get(tool_name, ())
                ]
                for permissions in (current, draft)
            )
            if constraints_before != constraints_after:
                yield f"may refuse a recorded delegation of {tool_name}"


def _check_template(
    current: TenantConfig, draft: TenantConfig, name: str, usage: EntryUsage
) -> Iterator[str]:
    try:
        before = open_example_task(current, name)
        after = open_example_task(draft, name)
    except RefusalError as refusal:
        yield f"cannot be opened: {refusal.reason.detail}"
        return
    budgets_before = before.chain[0].budgets
    budgets_after = after.chain[0].budgets
    required = usage.compute_required_budgets()
    spent_units = {unit for action in usage.list_actions() for unit in action.spending}
    for unit in sorted({*budgets_before, *budgets_after, *spent_units}):
        required_limit = min(get_budget_limit(budgets_before, unit), required.get(unit, 0))
        if get_budget_limit(budgets_after, unit) < required_limit:
            yield f"has too small a budget in {unit} for a recorded task"
    yield from _find_excluded_usage(
        extract_literal_permissions(current, name), extract_literal_permissions(draft, name), usage
    )


def find_draft_problems(
    current: CompiledTenantConfig, draft: CompiledTenantConfig, usage: RecordedUsage
) -> Iterator[str]:
    """Yield each way in which `draft` is wider than `current`, or admits less of `usage`."""
    fixed_before = current.config.model_dump(exclude=_EDITABLE_FIELDS)
    if draft.config.model_dump(exclude=_EDITABLE_FIELDS) != fixed_before:
        yield "the draft changes more than the tools of roles and tasks, and the budgets of tasks"
        return
    for difference in diff_configs(current.config, draft.config):
        section, _, name = difference.place.partition(".")
        if section == "tasks":
            problems = [
                *_check_template(current.config, draft.config, name, usage.by_template[name])
            ]
        else:
            before = current.role_tools[name]
            after = draft.role_tools[name]
            problems = [*_find_excluded_usage(before, after, usage.by_role[name])]
            if find_widened_tools(before, after):
                problems.append("is wider")
        if difference.widens:
            problems.append("is wider")
        yield from (f"{difference.place} {problem}" for problem in dict.fromkeys(problems))
