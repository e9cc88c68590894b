"""Filters a result to the rows and fields that the mandate, the subject and each agent permit."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from remit_contracts import limits
from remit_contracts.permissions import Constraint, Permission
from remit_contracts.types import Json
from remit_rules.action import Action
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.constraints import (
    ConstraintContext,
    find_field_violation,
    find_permission_violation,
)
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.json_values import coerce_to_list, get_children
from remit_rules.patterns.matcher import PatternMatcher

# The alternative permissions of one source of authority: the mandate, the subject or an agent.
_Layer = list[Permission]


@dataclass(frozen=True, slots=True)
class FilteredResult:
    """The part of a response that the agent may see."""

    result: Json
    # Whether the agent may see the id of the affected object.
    shows_object: bool = True
    # Whether a `rows` or `fields` restriction applies.
    is_restricted: bool = False
    # Why the restrictions could not be applied, in which case `result` is None.
    problem: str | None = None


class _VisibleRow(NamedTuple):
    row: dict[str, Json]
    field_names: set[str]


def _list_restricting_layers(evaluation: EvaluationContext) -> list[_Layer]:
    """Return the permissions that allowed the action, for each source that restricts results."""
    action = evaluation.action
    tenant_config = evaluation.tenant_config
    tool_name = evaluation.tool.name
    subject_roles = evaluation.resolve_roles(action.mandate.subject).roles
    layers = [action.mandate.permissions[tool_name]]
    for roles in tenant_config.list_chain_roles(action.mandate, subject_roles):
        layers.append(tenant_config.get_permissions(roles, tool_name))
    restricting_layers = []
    for layer in layers:
        satisfied = [
            permission
            for permission in layer
            if not find_permission_violation(
                permission, action.params, evaluation.constraint_context
            )
        ]
        # An empty layer is included, and hides every row.
        if all(permission.rows or permission.fields is not None for permission in satisfied):
            restricting_layers.append(satisfied)
    return restricting_layers


def _find_visible_fields(
    row: Json, layers: list[_Layer], context: ConstraintContext
) -> set[str] | None:
    """Return the fields of `row` that every layer permits, or None if the row is hidden."""
    if not isinstance(row, dict):
        return None
    visible_names = set(row)
    for layer in layers:
        matching_permissions = [
            permission
            for permission in layer
            if not find_field_violation(permission.rows, row, context)
        ]
        if not matching_permissions:
            return None
        permitted_names: set[str] = set()
        for permission in matching_permissions:
            if permission.fields is None:
                permitted_names |= visible_names
            else:
                field_names = context.value_sets.get_set(permission.fields).strings
                permitted_names |= visible_names & field_names
        visible_names = permitted_names
    return visible_names


def _can_evaluate(constraint: Constraint, name: str, row: dict[str, Json]) -> bool:
    """Return whether the field `name` of `row` has a shape that `constraint` can test."""
    if name not in row:
        return constraint.optional
    if isinstance(row[name], dict):
        return bool(constraint.fields)
    if isinstance(row[name], list):
        list_conditions = (constraint.each, constraint.min_items, constraint.max_items)
        return any(condition is not None for condition in list_conditions)
    return True


def _find_untestable_field(permission: Permission, rows: list[dict[str, Json]]) -> str | None:
    """Return the first field in `permission.rows` that can be tested in none of `rows`."""
    for name, constraint in permission.rows.items():
        if not any(_can_evaluate(constraint, name, row) for row in rows):
            return name
    return None


def _find_shape_problem(rows: list[Json], layers: list[_Layer]) -> str | None:
    """Detect a result, such as an envelope, whose rows lack the fields that `rows` constrains."""
    if not rows:
        return None
    object_rows = [row for row in rows if isinstance(row, dict)]
    if not object_rows:
        return (
            "`rows` and `fields` apply to JSON objects, and the result has none; "
            "check the tool's `result`"
        )
    for layer in layers:
        field_names = [_find_untestable_field(permission, object_rows) for permission in layer]
        if field_names and None not in field_names:
            return (
                f"no row has a value at `{field_names[0]}` that `rows` can test; "
                "check the tool's `result` and `rows`"
            )
    return None


def _contains_identifier(value: Json, identifier: str) -> bool:
    if isinstance(value, dict | list):
        return any(_contains_identifier(child, identifier) for child in get_children(value))
    return str(value) == identifier


def may_hide_object(action: Action, tenant_config: CompiledTenantConfig) -> bool:
    """Return False if `filter_result` is certain to show the id of the affected object.

    Only `rows` can hide it, so the permissions need not be evaluated if none has `rows`.
    """
    tool_name = action.request.tool
    return tool_name in tenant_config.row_restricted_tools or any(
        permission.rows for permission in action.mandate.permissions.get(tool_name, ())
    )


def filter_result(
    evaluation: EvaluationContext, result: Json, document: Json, object_id: str | None
) -> FilteredResult:
    """Filter `result`, which was selected from the response body `document`.

    If rows are restricted, `object_id` may be shown only if a visible row contains it.
    """
    layers = _list_restricting_layers(evaluation)
    if not layers:
        return FilteredResult(result)
    matcher = PatternMatcher()
    context = replace(evaluation.constraint_context, is_untyped=True, pattern_matcher=matcher)
    rows = coerce_to_list(document if result is None else result)
    visible_rows = []
    for row in rows:
        field_names = _find_visible_fields(row, layers, context)
        if field_names is not None:
            visible_rows.append(_VisibleRow(row, field_names))
    restricts_rows = any(layer and all(permission.rows for permission in layer) for layer in layers)
    shows_object = not restricts_rows or any(
        _contains_identifier(visible.row, object_id or "") for visible in visible_rows
    )
    if result is None:
        return FilteredResult(None, shows_object, is_restricted=True)
    problem = _find_shape_problem(rows, layers)
    if matcher.is_exhausted:
        problem = f"the rows exceed the limit of {limits.PATTERN_STEPS} steps for patterns"
    if problem:
        return FilteredResult(None, shows_object, is_restricted=True, problem=problem)
    filtered_rows = [
        {name: value for name, value in row.items() if name in field_names}
        for row, field_names in visible_rows
    ]
    filtered_result = filtered_rows if isinstance(result, list) else next(iter(filtered_rows), None)
    return FilteredResult(filtered_result, shows_object, is_restricted=True)
