"""Derives the permissions of a child mandate, which can never exceed those of its parent.

A child starts as a copy of its parent. A requested condition replaces the parent's if it is at
least as strict, and is otherwise refused. Conditions that the request omits are inherited.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from remit_contracts.permissions import (
    Constraint,
    ConstraintsByField,
    Permission,
    Permissions,
    sort_and_deduplicate,
)
from remit_contracts.types import Json
from remit_rules.constraints import (
    ConstraintContext,
    find_violation,
    is_ordered,
    starts_with_prefix,
)
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.value_sets import ValueSet, freeze_value


class PermissionEscalationError(Exception):
    """A request exceeds the parent's permissions. The message is the path of the condition."""


def _is_value_subset(requested: list[Json], parent: list[Json]) -> bool:
    return all(map(ValueSet(parent).contains_strictly, requested))


def _is_host_subset(requested: list[str], parent: list[str]) -> bool:
    return all(map(ValueSet(parent).contains_host, requested))


# For each condition that a request replaces: whether the requested value is at least as strict.
_STRICTNESS_TESTS: dict[str, Callable[[Json, Json], bool]] = {
    "one_of": _is_value_subset,
    "min": lambda requested, parent: is_ordered(parent, requested),
    "max": is_ordered,
    "email_domain": _is_host_subset,
    "url_host": _is_host_subset,
    "min_items": lambda requested, parent: requested >= parent,
    "max_items": lambda requested, parent: requested <= parent,
}
# The conditions for which the child gets the union of the parent's and the requested values.
_CUMULATIVE_CONDITIONS = ("none_of", "pattern", "equals_fact")


def _narrow_constraint(
    parent: Constraint, requested: Constraint, path: str, context: ConstraintContext
) -> Constraint:
    if requested.optional and not parent.optional:
        raise PermissionEscalationError(f"{path}: optional")
    for value in requested.one_of or []:
        if parent.one_of and context.value_sets.get_set(parent.one_of).contains_strictly(value):
            continue
        violation = find_violation(parent, value, context)
        if violation:
            raise PermissionEscalationError(f"{path}: {violation}")
    if requested.prefix and not starts_with_prefix(
        requested.prefix, parent.prefix, context.evaluator
    ):
        raise PermissionEscalationError(f"{path}: prefix")
    updates: dict[str, Json] = {
        "optional": requested.optional,
        "is_subject": parent.is_subject or requested.is_subject,
        "prefix": requested.prefix or parent.prefix,
    }
    for condition, is_at_least_as_strict in _STRICTNESS_TESTS.items():
        requested_value = getattr(requested, condition)
        parent_value = getattr(parent, condition)
        if requested_value is None:
            continue
        if parent_value is not None and not is_at_least_as_strict(requested_value, parent_value):
            raise PermissionEscalationError(f"{path}: {condition}")
        updates[condition] = requested_value
    for condition in _CUMULATIVE_CONDITIONS:
        updates[condition] = sort_and_deduplicate(
            [*getattr(parent, condition), *getattr(requested, condition)]
        )
    if requested.each and parent.each:
        updates["each"] = _narrow_constraint(parent.each, requested.each, f"{path}.each", context)
    elif requested.each:
        updates["each"] = requested.each
    updates["fields"] = _narrow_fields(parent.fields, requested.fields, path, context)
    return parent.model_copy(update=updates)


def _narrow_fields(
    parent: ConstraintsByField, requested: ConstraintsByField, path: str, context: ConstraintContext
) -> ConstraintsByField:
    child = dict(parent)
    for name, constraint in requested.items():
        if name in parent:
            child[name] = _narrow_constraint(parent[name], constraint, f"{path}.{name}", context)
        else:
            child[name] = constraint
    return child


def _narrow_permission(
    parent: Permission, requested: Permission, tool_name: str, context: ConstraintContext
) -> Permission:
    if parent.fields is not None and not set(requested.fields or ()) <= set(parent.fields):
        raise PermissionEscalationError(f"{tool_name} fields")
    return Permission(
        params=_narrow_fields(parent.params, requested.params, f"{tool_name} params", context),
        facts=_narrow_fields(parent.facts, requested.facts, f"{tool_name} facts", context),
        rows=_narrow_fields(parent.rows, requested.rows, f"{tool_name} rows", context),
        fields=parent.fields if requested.fields is None else requested.fields,
    )


class _NarrowingResult(NamedTuple):
    # The requested permission, narrowed under each parent permission that covers it.
    permissions: list[Permission]
    # Why the first other parent permission does not cover it.
    escalation: str


def _narrow_under_alternatives(
    parent: Permissions, requested: Permission, tool_name: str, context: ConstraintContext
) -> _NarrowingResult:
    permissions = []
    escalation = ""
    for alternative in parent.get(tool_name, []):
        try:
            permissions.append(_narrow_permission(alternative, requested, tool_name, context))
        except PermissionEscalationError as error:
            escalation = escalation or str(error)
    return _NarrowingResult(permissions, escalation or f"the tool {tool_name}")


def narrow_permissions(parent: Permissions, requested: Permissions) -> Permissions:
    """Return the child's permissions.

    Raise `PermissionEscalationError` if no parent permission covers a requested one.
    """
    context = ConstraintContext()
    child: Permissions = {}
    for tool_name, alternatives in requested.items():
        unique_permissions: dict[Hashable, Permission] = {}
        for permission in alternatives:
            result = _narrow_under_alternatives(parent, permission, tool_name, context)
            if not result.permissions:
                raise PermissionEscalationError(result.escalation)
            for narrowed in result.permissions:
                key = freeze_value(narrowed.dump_without_defaults())
                unique_permissions.setdefault(key, narrowed)
        child[tool_name] = list(unique_permissions.values())
    return child


def find_widened_tools(
    parent: Permissions, child: Permissions, evaluator: Evaluator = CURRENT_EVALUATOR
) -> list[str]:
    """Return the tools for which `child` cannot be proved to allow no more than `parent`.

    A permission is within `parent` if narrowing it under a parent permission leaves it unchanged.
    """
    context = ConstraintContext(evaluator=evaluator)
    widened_tools = []
    for tool_name, alternatives in child.items():
        for permission in alternatives:
            result = _narrow_under_alternatives(parent, permission, tool_name, context)
            if permission not in result.permissions:
                widened_tools.append(tool_name)
                break
    return widened_tools
