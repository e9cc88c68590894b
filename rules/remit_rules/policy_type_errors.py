"""Adds a remedy to each of the errors that Cedar's type checker reports for a policy."""

import re
from collections.abc import Iterable, Mapping

from remit_contracts.suggestions import describe_choices
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.cedar_schema import build_context_type
from remit_rules.json_values import get_children

_MISSING_ATTRIBUTE = re.compile(r'attribute `(.+)` in context for Action::"(.+)" not found')
_OPTIONAL_ATTRIBUTE = re.compile(r"optional attribute `(.+)` in context")
_UNKNOWN_ACTION = re.compile(r'unrecognized action `Action::"(.*)"`')
_TOOL_CLAUSE = re.compile(r' for Action::"[^"]*"')
_NO_APPLICABLE_ACTION = "unable to find an applicable action"
_DECIMAL_FOR_LONG = re.compile("expected .*Long but saw decimal")
_ARITHMETIC_OPERATORS = {"+", "-", "*", "neg"}
_METHODS_BY_OPERATOR = {
    "<": "lessThan",
    "<=": "lessThanOrEqual",
    ">": "greaterThan",
    ">=": "greaterThanOrEqual",
}
_DECIMAL_REMEDY = 'write an amount as `decimal("100.00")`, in quotes and with a point'
_REMEDIES_BY_PATTERN = {
    "as a decimal value": 'a decimal has a point and one to four places, as in `decimal("100.00")`',
    "expected decimal but saw Long": f"{_DECIMAL_REMEDY}, and compare integers with `<` or `>`",
    "expected decimal|(types decimal and|and decimal are)": _DECIMAL_REMEDY,
    "as a duration value|expected duration": 'write a duration as `duration("36h")`',
    "as a datetime value|expected datetime but|(types datetime and|and datetime are)": (
        'write a time as `datetime("2027-01-05")` or `datetime("2027-01-05T14:30:00Z")`'
    ),
    "expected String but saw Long": 'put the value in quotes, as in `decimal("100.00")`',
    "or Long but saw String": "text has no order; declare the value as a number or a time",
    "AnyEntity but saw": "`in` is for actions; test a value with `SET.contains(value)`",
    r"OpenRecord\{\} but saw Set": "a list has no attributes; count or select in a derived fact",
    "expected Set<.*> but saw String": 'match a part of a text with `like "*part*"`',
    "expected Bool": "a condition must be true or false; compare the value with something",
    r"types \w+ and Set<|types Set<\S+ and \w+ are": "test a list with `.contains(value)`",
    "(types|and) (Agent|System|Action) ": (
        'write `Agent::"name"`, `System::"name"` or `Action::"tool"`'
    ),
    "are not compatible": "give both sides the declared type; text is in quotes, a number is not",
    "on entity type": "read it from `context`, as in `context.subject.roles`",
    "unrecognized entity type": "the principal is an `Agent`, and the resource is a `System`",
    "empty set literals": "remove the test, or give the set an element",
    _NO_APPLICABLE_ACTION: "the principal is an `Agent`, and the resource is a `System`",
}


def _collect_keys(tree: Json) -> set[str]:
    """Return the keys in a syntax tree, among which are its operators."""
    keys = set(tree) if isinstance(tree, dict) else set()
    return keys.union(*map(_collect_keys, get_children(tree)))


def _describe_decimal_remedy(operators: set[str]) -> str:
    remedies = [
        f"`a.{method}(b)` for `a {operator} b`"
        for operator, method in _METHODS_BY_OPERATOR.items()
        if operator in operators
    ]
    if remedies:
        comparisons = " and ".join(remedies)
        remedies = [f'with decimals, write {comparisons}, and a constant as `decimal("100.00")`']
    if operators & _ARITHMETIC_OPERATORS:
        remedies.append("Cedar cannot calculate with decimals, so do that in a derived fact")
    return "; ".join(remedies)


def _list_attribute_names(tool: Tool, record_path: list[str]) -> list[str]:
    record_type = build_context_type(tool)
    for segment in record_path:
        record_type = record_type.get("attributes", {}).get(segment, {})
    return list(record_type.get("attributes", ()))


def _describe_attribute_remedy(path: str, tool_name: str, tools: Mapping[str, Tool]) -> str:
    *record_path, name = path.split(".")
    record = ".".join(["context", *record_path])
    if any(name in _list_attribute_names(tool, record_path) for tool in tools.values()):
        return f"name only the tools that have it in the scope, or test `{record} has {name}` first"
    names = _list_attribute_names(tools[tool_name], record_path) if tool_name in tools else []
    return f"`{record}` has: {describe_choices(name, names)}"


def _find_remedy(message: str, operators: set[str], tools: Mapping[str, Tool]) -> str:
    if match := _MISSING_ATTRIBUTE.search(message):
        return _describe_attribute_remedy(match[1], match[2], tools)
    if match := _OPTIONAL_ATTRIBUTE.search(message):
        record, _, name = f"context.{match[1]}".rpartition(".")
        return f"test it first, as in `{record} has {name} && …`"
    if match := _UNKNOWN_ACTION.search(message):
        return f"the tools are: {describe_choices(match[1], tools)}"
    if _DECIMAL_FOR_LONG.search(message):
        return _describe_decimal_remedy(operators)
    remedies = (
        text for pattern, text in _REMEDIES_BY_PATTERN.items() if re.search(pattern, message)
    )
    return next(remedies, "")


def describe_type_errors(
    tree: Json, messages: Iterable[str], tools: Mapping[str, Tool]
) -> list[str]:
    """Return one description for each mistake that `messages` report in the policy `tree`.

    Cedar reports a mistake once for each tool and operand, and then reports its consequences.
    """
    operators = _collect_keys(tree["conditions"])
    unique_messages = sorted({re.sub(r"^for policy `\w+`, ", "", message) for message in messages})
    causes = [message for message in unique_messages if _NO_APPLICABLE_ACTION not in message]
    if operators & _ARITHMETIC_OPERATORS and any(map(_DECIMAL_FOR_LONG.search, causes)):
        causes = [message for message in causes if "Long and decimal" not in message]
    descriptions: dict[str, str] = {}
    for message in causes or unique_messages:
        remedy = _find_remedy(message, operators, tools)
        mistake = _TOOL_CLAUSE.sub("", message) if "attribute" in message else remedy or message
        readable_message = message.replace("__cedar::internal::", "")
        descriptions.setdefault(mistake, "; ".join(filter(None, (readable_message, remedy))))
    return list(descriptions.values())
