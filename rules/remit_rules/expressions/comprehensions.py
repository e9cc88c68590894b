"""The macros that evaluate an expression for each item of a list, or each key of a map."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from remit_rules.expressions.program import Program
from remit_rules.expressions.syntax import Node
from remit_rules.expressions.types import BOOLEAN, ORDERED_TYPES, Type, build_list_type
from remit_rules.expressions.values import Scope, Value

# Yields each item, after it has assigned the item to the loop variable.
type Loop = Callable[[Scope], Iterator[Value]]

MACRO_NAMES = ("all", "exists", "exists_one", "filter", "map", "sortBy")


def build_loop(collection: Program, variable: str, steps_per_item: int) -> Loop:
    """Return the loop over `collection`. A map is already in the order of its keys."""

    def iterate_items(scope: Scope) -> Iterator[Value]:
        for item in collection.evaluate(scope):
            scope.charge_steps(steps_per_item)
            scope.variables[variable] = item
            yield item

    return iterate_items


def _sort_items(scope: Scope, loop: Loop, key: Program) -> list[Value]:
    keyed_items = [(key.evaluate(scope), item) for item in loop(scope)]
    comparisons_per_item = len(keyed_items).bit_length()
    for key_value, _ in keyed_items:
        for _ in range(comparisons_per_item):
            scope.charge_value(key_value)
    return [item for _, item in sorted(keyed_items, key=itemgetter(0))]


def _build_quantifier(name: str, loop: Loop, predicate: Program) -> Program:
    combine: Callable[[Iterator[bool]], bool] = {
        "all": all,
        "exists": any,
        "exists_one": lambda results: sum(results) == 1,
    }[name]
    return Program(BOOLEAN, lambda scope: combine(predicate.evaluate(scope) for _ in loop(scope)))


def build_macro(node: Node, loop: Loop, item_type: Type, bodies: Sequence[Program]) -> Program:
    """Return the program of the macro `node`. `bodies` are its operands after the loop variable."""
    match node.value, bodies:
        case (("all" | "exists" | "exists_one"), [predicate]) if predicate.type == BOOLEAN:
            return _build_quantifier(node.value, loop, predicate)
        case "filter", [predicate] if predicate.type == BOOLEAN:
            return Program(
                build_list_type(item_type),
                lambda scope: [item for item in loop(scope) if predicate.evaluate(scope)],
            )
        case "map", [transform]:
            return Program(
                build_list_type(transform.type),
                lambda scope: [transform.evaluate(scope) for _ in loop(scope)],
            )
        case "map", [predicate, transform] if predicate.type == BOOLEAN:
            return Program(
                build_list_type(transform.type),
                lambda scope: [
                    transform.evaluate(scope) for _ in loop(scope) if predicate.evaluate(scope)
                ],
            )
        case "sortBy", [key] if key.type in ORDERED_TYPES:
            return Program(build_list_type(item_type), lambda scope: _sort_items(scope, loop, key))
    body_types = ", ".join(str(body.type) for body in bodies)
    raise node.create_error(f"`{node.value}` cannot take ({body_types}) after its variable")
