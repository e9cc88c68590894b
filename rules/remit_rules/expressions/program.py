"""A compiled expression, and the functions that evaluate a constant or a call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from remit_rules.expressions.functions import Overload
from remit_rules.expressions.operations import check_decimal, check_integer
from remit_rules.expressions.syntax import ExpressionError, Node
from remit_rules.expressions.types import Type
from remit_rules.expressions.values import Scope, Value

_RANGE_CHECKS: dict[str, Callable[[Value], Value]] = {
    "integer": check_integer,
    "decimal": check_decimal,
}
_CONTAINER_KINDS = ("list", "map", "object")


class Program(NamedTuple):
    """A function that evaluates an expression, and the type of its result."""

    type: Type
    evaluate: Callable[[Scope], Value]


def build_constant(value_type: Type, value: Value) -> Program:
    """Return a program that always gives `value`."""
    return Program(value_type, lambda _scope: value)


def _describe_call(node: Node) -> str:
    return node.describe() if node.value == "[]" or node.value.isidentifier() else node.value


def build_call(node: Node, overload: Overload, operands: Sequence[Program]) -> Program:
    """Return a program that calls `overload`, and counts the steps of reading its operands."""
    implementation = overload.implementation
    check_range = _RANGE_CHECKS.get(overload.result.kind) if overload.reads_containers else None
    evaluators = [operand.evaluate for operand in operands]
    charged_kinds = ("string", *_CONTAINER_KINDS) if overload.reads_containers else ("string",)
    charged_indexes = [
        index for index, operand in enumerate(operands) if operand.type.kind in charged_kinds
    ]

    def evaluate_call(scope: Scope) -> Value:
        values = [evaluate(scope) for evaluate in evaluators]
        for index in charged_indexes:
            scope.charge_value(values[index])
        try:
            result = implementation(*values)
            return check_range(result) if check_range else result
        except ExpressionError as error:
            problem = str(error)
        except ZeroDivisionError:
            problem = "the divisor is zero"
        except OverflowError:
            problem = "the result is out of range"
        raise node.create_error(f"`{_describe_call(node)}`: {problem}")

    return Program(overload.result, evaluate_call)
