"""Proves that a changed task template gives no more than before, whatever its inputs are."""

from collections.abc import Collection, Mapping

from remit_contracts.permissions import Permission
from remit_contracts.tenant_config import TaskTemplate
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.budgets import get_budget_limit
from remit_rules.narrowing import find_widened_tools
from remit_rules.template_literals import get_param_constraints, has_placeholder, list_alternatives


def _split_permission(permission: Json, fixed_names: Collection[str]) -> tuple[Permission, Json]:
    """Return the literal `params` constraints, except on `fixed_names`, and everything else."""
    constraints = get_param_constraints(permission)
    if constraints is None:
        return Permission(), permission
    literals = {
        name: constraint
        for name, constraint in constraints.items()
        if name not in fixed_names and not has_placeholder(constraint)
    }
    others = {name: constraint for name, constraint in constraints.items() if name not in literals}
    return Permission(params=literals), permission | {"params": others}


def _is_entry_widened(old_entry: Json, new_entry: Json, tool: Tool) -> bool:
    old_alternatives = list_alternatives(old_entry)
    new_alternatives = list_alternatives(new_entry)
    if len(old_alternatives) != len(new_alternatives):
        return True
    # Even a tighter constraint on a designated parameter can widen, because it pins its values.
    designated_names = [name for name, param in tool.params.items() if param.designated]
    for old, new in zip(old_alternatives, new_alternatives, strict=True):
        old_literals, old_rest = _split_permission(old, designated_names)
        new_literals, new_rest = _split_permission(new, designated_names)
        if old_rest != new_rest or find_widened_tools({"": [old_literals]}, {"": [new_literals]}):
            return True
    return False


def _are_budgets_widened(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    for unit in {*old, *new}:
        if unit in old and old[unit] == new.get(unit):
            continue
        if has_placeholder([old.get(unit), new.get(unit)]):
            return True
        if get_budget_limit(new, unit) > get_budget_limit(old, unit):
            return True
    return False


def is_template_widened(
    old: TaskTemplate | None, new: TaskTemplate, tools: Mapping[str, Tool]
) -> bool:
    """Return False if `new` only drops tools, tightens literal constraints or lowers budgets."""
    compared_fields = {"tools", "budgets"}
    if old is None or old.model_dump(exclude=compared_fields) != new.model_dump(
        exclude=compared_fields
    ):
        return True
    return _are_budgets_widened(old.budgets, new.budgets) or any(
        name not in old.tools or _is_entry_widened(old.tools[name], entry, tools[name])
        for name, entry in new.tools.items()
    )
