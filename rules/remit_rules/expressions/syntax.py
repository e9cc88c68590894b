"""Parses an expression with cel-python, and reduces the parse tree to a small syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, Literal
lazy from importlib.metadata import version

lazy from celpy.celparser import CELParseError, CELParser

from remit_contracts import limits
from remit_contracts.caching import cache_by_size

_PARSER_DISTRIBUTION = "cel-python"
# The lexer's time is exponential in the number of these characters in an unterminated string.
_FORBIDDEN_CHARACTER = re.compile(r"[\\\r]")
_INTEGER_LITERAL = re.compile(r"-?[0-9]{1,18}")
_DECIMAL_LITERAL = re.compile(r"-?[0-9]{0,18}\.[0-9]{1,18}")
_LOGICAL_OPERATORS = {"expr": "?:", "conditionalor": "||", "conditionaland": "&&"}
_OPERATORS = {
    "relation_lt": "<",
    "relation_le": "<=",
    "relation_gt": ">",
    "relation_ge": ">=",
    "relation_eq": "==",
    "relation_ne": "!=",
    "relation_in": "in",
    "addition_add": "+",
    "addition_sub": "-",
    "multiplication_mul": "*",
    "multiplication_div": "/",
    "multiplication_mod": "%",
    "unary_not": "!",
    "unary_neg": "-",
}
# With one child, each of these rules of the grammar only passes that child on.
_TRANSPARENT_RULES = frozenset(
    (
        *_LOGICAL_OPERATORS,
        *("relation", "addition", "multiplication", "unary", "member", "primary", "paren_expr"),
    )
)

# A `lark.Tree`, whose children are trees and tokens.
type _ParseTree = Any
type NodeKind = Literal["literal", "name", "select", "call", "list", "object"]


class ExpressionError(Exception):
    """An expression is invalid, or cannot be evaluated. The message holds no business value."""


def _create_error(problem: str, line: int | None, column: int | None) -> ExpressionError:
    # The parser gives `true` and `false` no position, nor any node that starts with one.
    return ExpressionError(f"{problem} (line {line}, column {column})" if line else problem)


@dataclass(frozen=True, slots=True)
class Node:
    """A node of a syntax tree. Operators are calls, and a method's receiver is its first operand.

    `value` is a literal's value, the name of a variable, field or function, or an object's keys.
    """

    kind: NodeKind
    value: Any
    operands: tuple[Node, ...]
    line: int | None
    column: int | None

    def create_error(self, problem: str) -> ExpressionError:
        """Return an error that has the position of this node."""
        return _create_error(problem, self.line, self.column)

    def describe(self) -> str:
        """Return the names in a chain such as `facts.items[...].price`, without any literal."""
        if self.kind == "name":
            return str(self.value)
        if self.kind == "select":
            return f"{self.operands[0].describe()}.{self.value}"
        if self.kind == "call" and self.value == "[]":
            return f"{self.operands[0].describe()}[...]"
        if self.kind == "call" and self.value.isidentifier():
            return f"{self.value}(...)"
        return "(...)"

    def iterate_nodes(self) -> Iterator[Node]:
        """Yield this node and all nodes below it."""
        yield self
        for operand in self.operands:
            yield from operand.iterate_nodes()


def _create_node(tree: _ParseTree, kind: NodeKind, value: Any, *operands: Node) -> Node:
    return Node(kind, value, operands, tree.meta.line, tree.meta.column)


def _reject_syntax(tree: _ParseTree, problem: str) -> ExpressionError:
    return _create_error(problem, tree.meta.line, tree.meta.column)


def _convert_literal(tree: _ParseTree) -> Node:
    (token,) = tree.children
    text = str(token)
    value: object
    if token.type == "STRING_LIT":
        value = text.lstrip("rR")[1:-1]
    elif token.type in ("BOOL_LIT", "NULL_LIT"):
        value = {"true": True, "false": False, "null": None}[text]
    elif _INTEGER_LITERAL.fullmatch(text):
        value = int(text)
    elif _DECIMAL_LITERAL.fullmatch(text):
        value = Fraction(Decimal(text))
    else:
        raise _reject_syntax(
            tree,
            "a literal must be a string on one line, true, false, null, "
            "or a number such as 12 or 12.50 with at most 18 digits on each side of the point",
        )
    return _create_node(tree, "literal", value)


def _convert_object(tree: _ParseTree, entries: list[Node]) -> Node:
    keys = tuple(key.value if key.kind == "literal" else None for key in entries[::2])
    if any(type(key) is not str for key in keys) or len(set(keys)) < len(keys):
        raise _reject_syntax(tree, "the keys between braces must be distinct strings in quotes")
    return _create_node(tree, "object", keys, *entries[1::2])


def _convert_tree(tree: _ParseTree, depth: int) -> Node:
    while tree.data in _TRANSPARENT_RULES and len(tree.children) == 1:
        (tree,) = tree.children
    if depth > limits.EXPRESSION_NESTING_LEVELS:
        raise _reject_syntax(
            tree,
            f"is nested deeper than EXPRESSION_NESTING_LEVELS, {limits.EXPRESSION_NESTING_LEVELS}; "
            "split it into several facts",
        )

    def convert(*subtrees: _ParseTree) -> list[Node]:
        return [_convert_tree(subtree, depth + 1) for subtree in subtrees]

    def convert_lists(lists: list[_ParseTree]) -> list[Node]:
        return convert(*(item for items in lists for item in items.children))

    match tree.data, tree.children:
        case "literal", _:
            return _convert_literal(tree)
        case "ident", [name]:
            return _create_node(tree, "name", str(name))
        case "member_dot", [operand, name]:
            return _create_node(tree, "select", str(name), *convert(operand))
        case "member_index", operands:
            return _create_node(tree, "call", "[]", *convert(*operands))
        case "ident_arg", [name, *arguments]:
            return _create_node(tree, "call", str(name), *convert_lists(arguments))
        case "member_dot_arg", [receiver, name, *arguments]:
            operands = (*convert(receiver), *convert_lists(arguments))
            return Node("call", str(name), operands, name.line, name.column)
        case "list_lit", items:
            return _create_node(tree, "list", None, *convert_lists(items))
        case "map_lit", entries:
            return _convert_object(tree, convert_lists(entries))
        case rule, operands if rule in _LOGICAL_OPERATORS:
            return _create_node(tree, "call", _LOGICAL_OPERATORS[rule], *convert(*operands))
        case (("relation" | "addition" | "multiplication" | "unary"), [operator, right]):
            operands = convert(*operator.children, right)
            return _create_node(tree, "call", _OPERATORS[operator.data], *operands)
    raise _reject_syntax(tree, "message types and names that start with a dot are not supported")


@cache_by_size(limits.TENANT_EXPRESSION_CHARACTERS, get_size=len)
def parse_expression(source: str) -> Node:
    """Return the syntax tree of `source`, or raise `ExpressionError`."""
    if _FORBIDDEN_CHARACTER.search(source):
        raise ExpressionError(
            "may not have a backslash or a carriage return; put a quote inside the other quotes"
        )
    try:
        tree = CELParser().parse(source)
    except CELParseError as error:
        raise _create_error("is not valid CEL", error.line, error.column) from None
    return _convert_tree(tree, depth=1)


@cache
def get_engine_version() -> str:
    """Return the name and version of the library that parses expressions."""
    return f"{_PARSER_DISTRIBUTION} {version(_PARSER_DISTRIBUTION)}"
