"""Finds, from their syntax trees, what Cedar policies read and when they cannot match.

Cedar's time is proportional to the size of the context and to the number of policies, so it is
given only those parts of each that can affect the result.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from remit_contracts.types import Json
from remit_rules.canonical_form import canonicalize_text
from remit_rules.json_values import get_children

# The names that lead from `context` to a value, such as `("params", "amount")`.
ContextPath = tuple[str, ...]
# Attributes of `context`, each with the names of its selected fields, or None for all of them.
ContextSelection = Mapping[str, frozenset[str] | None]

CONTEXT_ATTRIBUTES = (
    "subject",
    "actor",
    "chain",
    "depth",
    "now",
    "purpose",
    "kind",
    "classification",
    "params",
    "facts",
    "labels",
    "history",
)
_CONTEXT_NODE = {"Var": "context"}
# An attribute and one of its fields. A longer path could lead into the JSON form of a `decimal`.
_MAX_GUARD_PATH_LENGTH = 2


class Guard(NamedTuple):
    """A test that Cedar evaluates before the rest of a policy's conditions.

    If the value at `path` is a string whose canonical form is not in `literals`, the policy
    neither matches nor fails, because `&&` does not evaluate its right operand after a false one.
    """

    path: ContextPath
    literals: frozenset[str]


def _get_context_path(node: Json, operator: str = ".") -> ContextPath | None:
    """Return the path that `node` accesses with `operator`, or None if it is not such an access."""
    if node == _CONTEXT_NODE:
        return ()
    operands = node.get(operator) if isinstance(node, dict) else None
    if not isinstance(operands, dict) or not isinstance(operands.get("attr"), str):
        return None
    parent_path = _get_context_path(operands["left"])
    return None if parent_path is None else (*parent_path, operands["attr"])


def iterate_context_paths(tree: Json) -> Iterator[ContextPath]:
    """Yield the path of each part of `context` that `tree` reads, or tests with `has`."""
    path = _get_context_path(tree)
    if path is None:
        path = _get_context_path(tree, "has")
    if path is not None:
        yield path
        return
    for child in get_children(tree):
        yield from iterate_context_paths(child)


def select_context(paths: Iterable[ContextPath]) -> ContextSelection:
    """Return the attributes and fields that contain the values at `paths`."""
    prefixes = {path[:2] for path in paths}
    selection: dict[str, frozenset[str] | None] = {}
    for attribute in CONTEXT_ATTRIBUTES:
        if () in prefixes or (attribute,) in prefixes:
            selection[attribute] = None
        elif names := {prefix[-1] for prefix in prefixes if prefix[0] == attribute}:
            # In a policy's canonical form, a quoted field name is canonical too.
            selection[attribute] = frozenset(names).union(map(canonicalize_text, names))
    return selection


def _is_canonical_string(value: Json) -> bool:
    return isinstance(value, str) and value.isprintable() and canonicalize_text(value) == value


def _build_guard(operand: Json, elements: list[Json]) -> Guard | None:
    """Return the guard for a test that `operand` equals one of the expressions `elements`.

    Every name and literal must be canonical, so that the guard holds for both forms of the policy.
    """
    path = _get_context_path(operand)
    if not path or len(path) > _MAX_GUARD_PATH_LENGTH:
        return None
    literals = [element.get("Value") for element in elements]
    if not all(map(_is_canonical_string, [*path, *literals])):
        return None
    return Guard(path, frozenset(literals))


def find_guard(policy_tree: Json) -> Guard | None:
    """Return the policy's first test if it is `context.x == "a"` or `["a"].contains(context.x)`."""
    conditions = policy_tree["conditions"]
    if not conditions or conditions[0]["kind"] != "when":
        return None
    test = conditions[0]["body"]
    while "&&" in test:
        test = test["&&"]["left"]
    match test:
        case {"==": {"left": left, "right": right}}:
            return _build_guard(left, [right]) or _build_guard(right, [left])
        case {"contains": {"left": {"Set": elements}, "right": operand}}:
            return _build_guard(operand, elements)
    return None


class GuardIndex:
    """The guards of many policies, merged by path. `selection` has the values that they read."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._literals_by_path: dict[ContextPath, set[str]] = {}
        for guard in guards:
            self._literals_by_path.setdefault(guard.path, set()).update(guard.literals)
        self.selection = select_context(self._literals_by_path)

    def are_all_false(self, context: Json) -> bool:
        """Return whether every guard is certain to be false, without an error, in `context`."""
        for path, literals in self._literals_by_path.items():
            value = context
            for name in path:
                value = value.get(name) if type(value) is dict else None
            if type(value) is not str or canonicalize_text(value) in literals:
                return False
        return True
