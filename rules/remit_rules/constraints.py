"""Checks values against constraints. A value of the wrong type always violates its constraint.

A violation is a string of field names followed by the failed condition, separated by `: `, such as
`recipients: each: email_domain`. `format_violation` converts it to a message.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from remit_contracts.permissions import Constraint, ConstraintsByField, Permission
from remit_contracts.time_values import parse_date_or_datetime
from remit_contracts.types import Json
from remit_rules.canonical_form import normalize_characters
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.json_values import get_children
from remit_rules.normalization import EMAIL, URL
from remit_rules.patterns.atoms import match_without_limit
from remit_rules.patterns.matcher import PatternCostError, PatternMatcher
from remit_rules.patterns.parser import PatternSyntaxError
from remit_rules.value_sets import ValueSet, ValueSetCache, parse_number

# A `..` path segment, including its percent-encoded and backslash-separated forms.
_PARENT_DIRECTORY = re.compile(r"(^|/|\\|%2f|%5c)(\.|%2e){2}($|/|\\|%2f|%5c)", re.IGNORECASE)
_MESSAGE_BY_CONDITION = {
    "one_of": "is not an allowed value",
    "none_of": "is an excluded value",
    "min": "is below the minimum",
    "max": "is above the maximum",
    "prefix": "is outside the allowed prefix",
    "pattern": "does not match the pattern",
    "email_domain": "is not at an allowed domain",
    "url_host": "is not at an allowed host",
    "min_items": "has too few items",
    "max_items": "has too many items",
    "each": "is not a list",
    "fields": "is not an object",
    "is_subject": "is not the subject",
    "equals_fact": "differs from the system of record",
}


@dataclass(frozen=True, slots=True)
class ConstraintContext:
    """The inputs of a constraint other than the value.

    `is_subject` compares with `subject`, and `equals_fact` with `facts`. Both conditions are
    skipped if `subject` is None. `is_untyped` is for the rows of a result, in which a system may
    encode an id as a number or as a string. All constraints that are checked with one context
    share the step limit of its `pattern_matcher`, and the indexes in its `value_sets`.
    """

    subject: str | None = None
    facts: Mapping[str, Json] = field(default_factory=dict)
    evaluator: Evaluator = CURRENT_EVALUATOR
    is_untyped: bool = False
    pattern_matcher: PatternMatcher = field(default_factory=PatternMatcher)
    value_sets: ValueSetCache = field(default_factory=ValueSetCache)


def _is_member(value: Json, members: ValueSet, context: ConstraintContext) -> bool:
    if context.is_untyped:
        return members.contains_untyped(value)
    return members.contains_strictly(value)


def _is_equal(value: Json, expected: Json, context: ConstraintContext) -> bool:
    return _is_member(value, ValueSet([expected]), context)


def starts_with_prefix(text: str, prefix: str, evaluator: Evaluator) -> bool:
    """Return whether `text` starts with `prefix`.

    A prefix that contains `/` and ends in a letter or digit must end at a path segment boundary.
    """
    if not text.startswith(prefix):
        return False
    if not (evaluator.matches_path_segments and "/" in prefix and prefix[-1].isalnum()):
        return True
    boundaries = ("", "/", "?", "#") if "://" in prefix else ("", "/")
    next_character = text[len(prefix) : len(prefix) + 1]
    return next_character in boundaries


def _is_under_prefix(value: Json, prefix: str, evaluator: Evaluator) -> bool:
    """Return whether `value` starts with `prefix` and has no `..` segment."""
    if type(value) is not str or not starts_with_prefix(value, prefix, evaluator):
        return False
    text = normalize_characters(value) if evaluator.compares_canonical_form else value
    return not _PARENT_DIRECTORY.search(text)


def _has_allowed_host(
    syntax: re.Pattern[str], value: Json, allowed_hosts: list[str], context: ConstraintContext
) -> bool:
    """Return whether `value` matches `syntax`, whose first group must be an allowed host."""
    match = syntax.fullmatch(value) if type(value) is str else None
    return match is not None and context.value_sets.get_set(allowed_hosts).contains_host(match[1])


def _is_excluded(value: Json, excluded_values: list[Json], context: ConstraintContext) -> bool:
    if isinstance(value, list | dict):
        return True
    return context.value_sets.get_set(excluded_values).contains_loosely(value, context.evaluator)


def is_ordered(lower: Json, upper: Json) -> bool:
    """Return whether both values are numbers or both are times, and `lower` is at most `upper`."""
    lower_number = parse_number(lower)
    upper_number = parse_number(upper)
    if lower_number is not None and upper_number is not None:
        return lower_number <= upper_number
    try:
        return parse_date_or_datetime(lower) <= parse_date_or_datetime(upper)
    except ValueError:
        return False


def _find_range_violation(constraint: Constraint, value: Json) -> str | None:
    if constraint.min is not None and not is_ordered(constraint.min, value):
        return "min"
    if constraint.max is not None and not is_ordered(value, constraint.max):
        return "max"
    return None


def _find_pattern_violation(pattern: str, value: Json, context: ConstraintContext) -> str | None:
    if not isinstance(value, str):
        return "pattern"
    try:
        is_match = context.pattern_matcher.is_match(pattern, value)
    except (PatternCostError, PatternSyntaxError) as error:
        if context.evaluator.limits_pattern_steps:
            return str(error)
        is_match = match_without_limit(pattern, value)
    return None if is_match else "pattern"


def _find_string_violation(
    constraint: Constraint, value: Json, context: ConstraintContext
) -> str | None:
    if constraint.prefix and not _is_under_prefix(value, constraint.prefix, context.evaluator):
        return "prefix"
    for pattern in constraint.pattern:
        violation = _find_pattern_violation(pattern, value, context)
        if violation:
            return violation
    email_domains = constraint.email_domain
    if email_domains is not None and not _has_allowed_host(EMAIL, value, email_domains, context):
        return "email_domain"
    url_hosts = constraint.url_host
    if url_hosts is not None and not _has_allowed_host(URL, value, url_hosts, context):
        return "url_host"
    return None


def _find_context_violation(
    constraint: Constraint, value: Json, context: ConstraintContext
) -> str | None:
    if context.subject is None:
        return None
    if constraint.is_subject and not _is_equal(value, context.subject, context):
        return "is_subject"
    for fact_name in constraint.equals_fact:
        if not _is_equal(value, context.facts.get(fact_name), context):
            return "equals_fact"
    return None


def _find_container_violation(
    constraint: Constraint, value: Json, context: ConstraintContext
) -> str | None:
    # In a result, which has no declared type, an object may be a record instead of a map.
    is_map = type(value) is dict and context.evaluator.constrains_maps and not context.is_untyped
    has_items = is_map or type(value) is list
    if constraint.min_items is not None and (not has_items or len(value) < constraint.min_items):
        return "min_items"
    if constraint.max_items is not None and (not has_items or len(value) > constraint.max_items):
        return "max_items"
    if constraint.each is not None:
        if not has_items:
            return "each"
        for item in get_children(value):
            violation = find_violation(constraint.each, item, context)
            if violation:
                return f"each: {violation}"
    if constraint.fields:
        return find_field_violation(constraint.fields, value, context)
    return None


def find_violation(constraint: Constraint, value: Json, context: ConstraintContext) -> str | None:
    """Return the first condition of `constraint` that `value` violates, or None."""
    if value is None:
        return None if constraint.optional else "is missing"
    if context.is_untyped and type(value) is int and (constraint.prefix or constraint.pattern):
        value = str(value)
    choices = constraint.one_of
    if choices is not None and not _is_member(value, context.value_sets.get_set(choices), context):
        return "one_of"
    if constraint.none_of and _is_excluded(value, constraint.none_of, context):
        return "none_of"
    return (
        _find_range_violation(constraint, value)
        or _find_string_violation(constraint, value, context)
        or _find_context_violation(constraint, value, context)
        or _find_container_violation(constraint, value, context)
    )


def _allows_null(constraint: Constraint, context: ConstraintContext) -> bool:
    """Return whether an explicit null satisfies `constraint`.

    A null clears a field or removes its limit in the business system, so it violates every
    condition except a `one_of` that lists it.
    """
    if constraint.model_dump(exclude={"optional", "one_of"}, exclude_defaults=True):
        return False
    choices = constraint.one_of
    return choices is None or context.value_sets.get_set(choices).contains_strictly(None)


def find_field_violation(
    constraints: ConstraintsByField, values: Json, context: ConstraintContext
) -> str | None:
    """Return the first violation of the per-field `constraints` in the object `values`, or None."""
    if constraints and type(values) is not dict:
        return "fields"
    is_null_a_value = context.evaluator.accepts_extended_values and not context.is_untyped
    for name, constraint in constraints.items():
        if is_null_a_value and name in values and values[name] is None:
            violation = None if _allows_null(constraint, context) else "may not be null"
        else:
            violation = find_violation(constraint, values.get(name), context)
        if violation:
            return f"{name}: {violation}"
    return None


def format_violation(violation: str) -> str:
    """Convert a violation to a message, such as `params.amount is above the maximum`."""
    *path, condition = violation.split(": ")
    return f"{'.'.join(path)} {_MESSAGE_BY_CONDITION.get(condition, condition)}"


def find_permission_violation(
    permission: Permission, params: Mapping[str, Json], context: ConstraintContext
) -> str | None:
    """Return a message for the first parameter or fact that violates `permission`, or None."""
    violation = find_field_violation(permission.params, params, context)
    if violation:
        return format_violation(f"params.{violation}")
    violation = find_field_violation(permission.facts, context.facts, context)
    if violation:
        return format_violation(f"facts.{violation}")
    return None


def get_denial_reason(
    alternatives: Iterable[Permission], params: Mapping[str, Json], context: ConstraintContext
) -> str | None:
    """Return None if one of `alternatives` is satisfied in full, and else the first violation.

    Conditions of different permissions are never combined.
    """
    first_violation = None
    for permission in alternatives:
        violation = find_permission_violation(permission, params, context)
        if violation is None:
            return None
        first_violation = first_violation or violation
    return first_violation or "the tool is not among those permitted"
