"""Extracts the attributes that a Cedar policy reads and the literals that it compares them with.

Cedar's validator checks only types, so it accepts a misspelled name in a string literal.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from remit_contracts.types import Json
from remit_rules.cedar import Policy
from remit_rules.json_values import get_children

_MEMBERSHIP_OPERATORS = ("contains", "containsAny", "containsAll")
ROLES_ATTRIBUTE = "context.subject.roles"


@dataclass(frozen=True, slots=True)
class Comparison:
    """A comparison of the dotted `attribute` with a string `literal`.

    If the literal is a `like` pattern, `regex` is the equivalent regular expression.
    """

    attribute: str
    literal: str
    regex: str | None = None

    def matches(self, candidate: str) -> bool:
        """Return whether `candidate` equals the literal or matches its pattern."""
        if self.regex is None:
            return candidate == self.literal
        return bool(re.fullmatch(self.regex, candidate, re.DOTALL))


def _iterate_operations(tree: Json) -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield each operator that has a `left` operand, with its operands."""
    if isinstance(tree, dict):
        for operator, operands in tree.items():
            if isinstance(operands, dict) and "left" in operands:
                yield operator, operands
    for child in get_children(tree):
        yield from _iterate_operations(child)


def _get_attribute(node: Json) -> str | None:
    """Return the dotted name that `node` reads, or None for any other kind of expression."""
    if "." in node:
        access = node["."]
        parent = _get_attribute(access["left"])
        if parent:
            return f"{parent}.{access['attr']}"
    return str(node["Var"]) if "Var" in node else None


def _list_string_literals(node: Json) -> list[str]:
    """Return the string literal that `node` is, or the string literals in it if it is a set."""
    elements = node.get("Set", [node])
    return [element["Value"] for element in elements if isinstance(element.get("Value"), str)]


def _build_like_comparison(attribute: str, pattern: list[Json]) -> Comparison:
    literal = ""
    segments = [""]
    for element in pattern:
        if element == "Wildcard":
            literal += "*"
            segments.append("")
        else:
            literal += element["Literal"]
            segments[-1] += re.escape(element["Literal"])
    # The first occurrence of an inner segment is always the best, so the regex never backtracks
    # into one. Otherwise its time would be exponential in the number of wildcards.
    regex = segments[0] + "".join(f"(?>.*?{segment})" for segment in segments[1:-1])
    if len(segments) > 1:
        regex += f".*{segments[-1]}"
    return Comparison(attribute, literal, regex)


def iterate_comparisons(policy: Policy) -> Iterator[Comparison]:
    """Yield each comparison of an attribute with a string literal in the policy's conditions."""
    for operator, operands in _iterate_operations(policy.tree["conditions"]):
        if operator == "like":
            attribute = _get_attribute(operands["left"])
            if attribute:
                yield _build_like_comparison(attribute, operands["pattern"])
        elif operator in ("==", "!=", *_MEMBERSHIP_OPERATORS):
            for side, other_side in (("left", "right"), ("right", "left")):
                attribute = _get_attribute(operands[side])
                if attribute:
                    for literal in _list_string_literals(operands[other_side]):
                        yield Comparison(attribute, literal)


def iterate_presence_tests(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yield the record and the field name of each `has` expression."""
    for operator, operands in _iterate_operations(policy.tree["conditions"]):
        if operator == "has":
            record = _get_attribute(operands["left"])
            if record:
                yield record, operands["attr"]


def _may_contain_role(operand: Json, role: str) -> bool:
    """Return whether `operand` names `role`, or has a computed element that could equal it."""
    literals = _list_string_literals(operand)
    has_computed_element = not literals or len(literals) < len(operand.get("Set", ()))
    return role in literals or has_computed_element


def _depends_on_role(tree: Json, role: str) -> bool:
    if isinstance(tree, dict):
        attribute = _get_attribute(tree)
        if attribute:
            # The expression is outside a `has` or a membership test. Assume a dependency if it
            # reads the roles or a record that contains them.
            return f"{ROLES_ATTRIBUTE}.".startswith(f"{attribute}.")
        for operator, operands in tree.items():
            if operator == "has" and _get_attribute(operands.get("left", {})):
                return False
            if (
                operator in _MEMBERSHIP_OPERATORS
                and _get_attribute(operands.get("left", {})) == ROLES_ATTRIBUTE
            ):
                return _may_contain_role(operands["right"], role)
    return any(_depends_on_role(child, role) for child in get_children(tree))


def reads_role(policy: Policy, role: str) -> bool:
    """Return whether the policy may match differently once the subject no longer has `role`."""
    return _depends_on_role(policy.tree["conditions"], role)
