"""Checks constraints against the field types that they constrain, and normalizes their values.

A constraint on an unknown field or on the wrong type is an error. Otherwise it would go unnoticed
and might restrict nothing.
"""

from collections.abc import Mapping

from remit_contracts.field_types import Field
from remit_contracts.permissions import (
    Constraint,
    ConstraintsByField,
    Permission,
    Permissions,
    sort_and_deduplicate,
)
from remit_contracts.suggestions import describe_choices, suggest_name
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.normalization import FieldValidationError, normalize_value
from remit_rules.patterns.matcher import PatternCostError, PatternMatcher
from remit_rules.patterns.parser import PatternSyntaxError
from remit_rules.value_sets import parse_number

_STRING_TYPES = {"string", "email", "url"}
_NUMERIC_TYPES = {"integer", "money", "decimal", "number"}
_TIME_TYPES = {"date", "datetime"}
_COLLECTION_TYPES = {"list", "map"}
# A condition that is not listed applies to every type.
_TYPES_BY_CONDITION = {
    "none_of": _STRING_TYPES | _NUMERIC_TYPES | _TIME_TYPES | {"boolean"},
    "min": _NUMERIC_TYPES | _TIME_TYPES,
    "max": _NUMERIC_TYPES | _TIME_TYPES,
    "prefix": _STRING_TYPES,
    "pattern": _STRING_TYPES,
    "email_domain": {"string", "email"},
    "url_host": {"string", "url"},
    "min_items": _COLLECTION_TYPES,
    "max_items": _COLLECTION_TYPES,
    "each": _COLLECTION_TYPES,
    "fields": {"object", "map"},
    "is_subject": {"string", "email"},
}


def _check_fact_names(constraint: Constraint, facts: Mapping[str, Field]) -> None:
    for name in constraint.equals_fact:
        if name not in facts:
            raise FieldValidationError(
                f"names the fact `{name}`, which the tool does not have{suggest_name(name, facts)}",
                "equals_fact",
            )


def _check_condition_types(constraint: Constraint, field: Field) -> None:
    for condition in constraint.dump_without_defaults():
        if condition in _TYPES_BY_CONDITION and field.type not in _TYPES_BY_CONDITION[condition]:
            raise FieldValidationError(f"does not apply to a value of type {field.type}", condition)


def _normalize_bound(condition: str, bound: str, field: Field) -> Json:
    if field.type in _TIME_TYPES:
        try:
            return normalize_value(field, bound)
        except FieldValidationError as error:
            raise error.prepend_path(condition) from None
    if parse_number(bound) is None:
        raise FieldValidationError("must be a number", condition)
    return bound


def validate_constraint(
    constraint: Constraint, field: Field | None, facts: Mapping[str, Field]
) -> Constraint:
    """Return `constraint` with its values normalized, or raise `FieldValidationError`.

    `field` is None for the rows of a result, which have no declared type.
    """
    _check_fact_names(constraint, facts)
    updates: dict[str, Json] = {}
    if field is not None:
        _check_condition_types(constraint, field)
        for condition, values in (("one_of", constraint.one_of), ("none_of", constraint.none_of)):
            if values:
                updates[condition] = sort_and_deduplicate(
                    [normalize_value(field, value, lenient=True) for value in values]
                )
        for condition, bound in (("min", constraint.min), ("max", constraint.max)):
            if bound is not None:
                updates[condition] = _normalize_bound(condition, bound, field)
    if constraint.each:
        item_field = field.element if field else None
        updates["each"] = _validate_nested_constraint("each", constraint.each, item_field, facts)
    nested_fields = field.fields if field else None
    if field and field.values:
        nested_fields = dict.fromkeys(constraint.fields, field.values)
    updates["fields"] = _validate_field_constraints(
        "fields", constraint.fields, nested_fields, facts
    )
    return constraint.model_copy(update=updates)


def _validate_nested_constraint(
    key: str, constraint: Constraint, field: Field | None, facts: Mapping[str, Field]
) -> Constraint:
    """Validate `constraint`, and prepend `key` to the path of any error."""
    try:
        return validate_constraint(constraint, field, facts)
    except FieldValidationError as error:
        raise error.prepend_path(key) from None


def _validate_field_constraints(
    key: str,
    constraints: ConstraintsByField,
    fields: Mapping[str, Field] | None,
    facts: Mapping[str, Field],
) -> ConstraintsByField:
    """Validate per-field `constraints`, and prepend `key` to the path of any error."""
    try:
        for name in constraints:
            if fields is not None and name not in fields:
                raise FieldValidationError(
                    f"is unknown; the names are: {describe_choices(name, fields)}", name
                )
        validated: ConstraintsByField = {}
        for name, constraint in constraints.items():
            field = fields[name] if fields else None
            validated[name] = _validate_nested_constraint(name, constraint, field, facts)
    except FieldValidationError as error:
        raise error.prepend_path(key) from None
    return validated


def _validate_permission(permission: Permission, tool: Tool) -> Permission:
    facts = tool.all_fact_fields
    return Permission(
        params=_validate_field_constraints("params", permission.params, tool.params, facts),
        facts=_validate_field_constraints("facts", permission.facts, facts, facts),
        rows=_validate_field_constraints("rows", permission.rows, None, facts),
        fields=permission.fields,
    )


def validate_permissions(permissions: Permissions, tools: Mapping[str, Tool]) -> Permissions:
    """Return `permissions` with their values normalized, or raise `FieldValidationError`."""
    validated: Permissions = {}
    for name, alternatives in permissions.items():
        if name not in tools:
            raise FieldValidationError(
                f"is not one of the tenant's tools{suggest_name(name, tools)}", name
            )
        try:
            validated[name] = [
                _validate_permission(permission, tools[name]) for permission in alternatives
            ]
        except FieldValidationError as error:
            raise error.prepend_path(name) from None
    return validated


def validate_constraint_patterns(
    constraint: Constraint, matcher: PatternMatcher, *path: str
) -> None:
    """Raise `FieldValidationError`, under `path`, for a pattern that is invalid or too costly."""
    for pattern in constraint.pattern:
        try:
            matcher.validate_pattern(pattern)
        except (PatternSyntaxError, PatternCostError) as error:
            raise FieldValidationError(str(error), *path, "pattern") from None
    if constraint.each:
        validate_constraint_patterns(constraint.each, matcher, *path, "each")
    for name, field_constraint in constraint.fields.items():
        validate_constraint_patterns(field_constraint, matcher, *path, "fields", name)


def validate_permission_patterns(permissions: Permissions, matcher: PatternMatcher) -> None:
    """Raise `FieldValidationError` for a pattern that is invalid or too costly.

    Call it where patterns enter Remit. A stored pattern is compiled only when it is matched.
    """
    for tool_name, alternatives in permissions.items():
        for permission in alternatives:
            sections = {
                "params": permission.params,
                "facts": permission.facts,
                "rows": permission.rows,
            }
            for section, constraints in sections.items():
                for name, constraint in constraints.items():
                    validate_constraint_patterns(constraint, matcher, tool_name, section, name)
