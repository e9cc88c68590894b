"""Describes permissions in English, and how one set of them is narrower than another.

Each permission is in its JSON form, without defaults.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from remit_contracts.types import Json

_CONDITION_PHRASES = {
    "one_of": "is {}",
    "none_of": "is not {}",
    "min": "is at least {}",
    "max": "is at most {}",
    "prefix": "begins with {}",
    "pattern": "matches {}",
    "email_domain": "is at {}",
    "url_host": "is at {}",
    "min_items": "has {} or more items",
    "max_items": "has {} or fewer items",
    "is_subject": "is the person",
    "equals_fact": "equals the fact {}",
    "optional": "may be left out",
}
# All operands of these conditions must hold. Those of any other are alternatives.
_CONJUNCTIVE_CONDITIONS = ("pattern", "equals_fact")
# The constrained sections of a permission, and the prefix of each name in them.
_SECTION_PREFIXES = {"params": "", "facts": "the record's ", "rows": "each row's "}
_NO_LIMIT = "no limit"


class Narrowing(NamedTuple):
    """The limit on `name` changed from `before` to `after`. An empty name means all values."""

    name: str
    before: str
    after: str


def _format_operands(condition: str, operand: Json) -> str:
    values = operand if isinstance(operand, list) else [operand]
    texts = [
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    separator = " and " if condition in _CONJUNCTIVE_CONDITIONS else " or "
    return separator.join(texts) or "(no value)"


def _iterate_conditions(name: str, constraint: Json) -> Iterator[tuple[str, str]]:
    """Yield a name and a phrase for each condition on a value, and on its fields and items."""
    for condition, phrase in _CONDITION_PHRASES.items():
        if condition in constraint:
            yield name, phrase.format(_format_operands(condition, constraint[condition]))
    for field_name, field_constraint in constraint.get("fields", {}).items():
        yield from _iterate_conditions(f"{name}.{field_name}", field_constraint)
    if "each" in constraint:
        yield from _iterate_conditions(f"each of {name}", constraint["each"])


def _describe_limits(permission: Json) -> dict[str, str]:
    """Return the conditions of `permission`, by the name of the value that they limit."""
    phrases_by_name: dict[str, list[str]] = defaultdict(list)
    for section, prefix in _SECTION_PREFIXES.items():
        for value_name, constraint in permission.get(section, {}).items():
            for name, phrase in _iterate_conditions(prefix + value_name, constraint):
                phrases_by_name[name].append(phrase)
    if "fields" in permission:
        field_names = ", ".join(permission["fields"]) or "(no field)"
        phrases_by_name["the result"].append(f"is only the fields {field_names}")
    return {name: " and ".join(phrases) for name, phrases in phrases_by_name.items()}


def describe_permissions(permissions: list[Json]) -> str:
    """Describe the values that the alternative `permissions` of one tool allow."""
    alternatives = [
        "; ".join(f"{name} {limit}" for name, limit in _describe_limits(permission).items())
        for permission in permissions
    ]
    return "; or ".join(dict.fromkeys(alternatives)) if all(alternatives) else "any values"


def list_narrowings(parent: list[Json], child: list[Json]) -> list[Narrowing]:
    """Compare the permissions that a mandate and its child have for one tool."""
    if len(parent) > 1 or len(child) > 1:
        narrowings = [Narrowing("", describe_permissions(parent), describe_permissions(child))]
    else:
        before = _describe_limits(parent[0])
        after = _describe_limits(child[0])
        narrowings = [
            Narrowing(
                name,
                before.get(name, _NO_LIMIT).removeprefix("is "),
                after.get(name, "required").removeprefix("is "),
            )
            for name in before | after
        ]
    return [narrowing for narrowing in narrowings if narrowing.before != narrowing.after]
