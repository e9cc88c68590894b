"""Checking a policy against a selection of tools finds what checking it against all would find."""

import itertools

from remit_contracts.tools import Tool
from remit_rules import cedar
from remit_rules.policy_type_check import check_policy_types

PARAMS_BY_TOOL = {
    "a": {"amount": "integer", "note": "string"},
    "b": {"amount": "integer", "note": "string"},
    "c": {"amount": "integer", "note": {"type": "string", "optional": True}},
    "d": {"amount": "string"},
    "e": {"amount": "integer", "note": "string"},
}
TOOLS = {
    name: Tool.model_validate({"kind": "write", "system": "shop", "params": params})
    for name, params in PARAMS_BY_TOOL.items()
}
SCOPES = [
    "action",
    'action == Action::"a"',
    'action == Action::"d"',
    'action in [Action::"a", Action::"c"]',
    "action in []",
    'action == Action::"missing"',
]
CONDITIONS = [
    "context.depth > 1",
    'context.depth > "1"',
    "context.params.amount > 1",
    'context.params.note == "x"',
    'context.params has note && context.params.note like "x*"',
    "context.params has note && context.params.note > 1",
    'action == Action::"d" || context.params.amount > 1',
    'action == Action::"a" || context.params.note == "x"',
    'action in [Action::"a", Action::"b"] && context.params.note == "x"',
    'action in [Action::"a", Action::"c", Action::"d"] || context.params.missing == 1',
    'action == Action::"missing"',
    "{inner: context}.inner.params.amount > 1",
    "(if context.depth > 1 then context.params else context.params).amount > 1",
    "context.facts.missing == 1",
]


def test_the_same_policies_have_errors_as_with_the_whole_schema():
    source = "\n".join(
        f"forbid (principal, {scope}, resource) when {{ {condition} }};"
        for scope, condition in itertools.product(SCOPES, CONDITIONS)
    )
    policies = cedar.parse_policies({"policies.cedar": source})
    expected_lines = sorted(error.line for error in cedar.find_type_errors(policies, TOOLS))

    assert [error.line for error in check_policy_types(policies, TOOLS)] == expected_lines
    assert 0 < len(expected_lines) < len(policies)


def test_tools_that_a_policy_cannot_tell_apart_are_checked_once(monkeypatch):
    checked_tools = []
    monkeypatch.setattr(
        cedar, "find_type_errors", lambda _, tools, _all: checked_tools.append(list(tools)) or []
    )
    source = """
        forbid (principal, action == Action::"b", resource);
        forbid (principal, action, resource) when { context.depth > 1 };
        forbid (principal, action, resource) when { context.params.amount > 1 };
    """

    check_policy_types(cedar.parse_policies({"policies.cedar": source}), TOOLS)

    assert checked_tools == [["b"], ["a"], ["a", "d"]]
