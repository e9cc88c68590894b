"""Omitting policies and context fields from a Cedar request changes no decision."""

import itertools
from dataclasses import replace

import cedarpy
import pytest

from remit_rules import tool_policies
from remit_rules.cedar import parse_policy
from remit_rules.decision import decide_action
from remit_rules.policy_slicing import (
    CONTEXT_ATTRIBUTES,
    Guard,
    find_guard,
    iterate_context_paths,
    select_context,
)
from tests.unit.decision_inputs import KEY, Row, build_action, build_inputs, forbid_when

PAYEE = ("params", "payee")
GUARDS_BY_CONDITIONS = {
    'when { context.params.payee == "a" }': Guard(PAYEE, {"a"}),
    'when { "a" == context.params.payee && true && true }': Guard(PAYEE, {"a"}),
    'when { ["a", "b"].contains(context.params.payee) }': Guard(PAYEE, {"a", "b"}),
    'when { context.kind == "read" } when { context.missing }': Guard(("kind",), {"read"}),
    'when { context.params.note == "a" }': Guard(("params", "note"), {"a"}),
    'when { context.params.amount == "a" }': Guard(("params", "amount"), {"a"}),
    'when { context.params.payee == "a" || true }': None,
    'when { context.missing && context.params.payee == "a" }': None,
    'when { context.missing } when { context.params.payee == "a" }': None,
    'unless { context.params.payee == "a" }': None,
    'when { !(context.params.payee == "a") }': None,
    'when { context.params.payee == " a" }': None,
    "when { context.params.payee == context.facts.payee }": None,
    'when { ["a", context.facts.payee].contains(context.params.payee) }': None,
    'when { context.params.amount["__extn"].arg == "a" }': None,
    'when { context.params has " note" }': None,
    'when { {inner: context.params}.inner.payee == "a" }': None,
    "when { context != {} && context.depth == 2 }": None,
    "": None,
}


def parse_tree(text):
    return parse_policy("test.cedar", 1, text).tree


def build_forbid(conditions):
    return f"forbid (principal, action, resource) {conditions};"


@pytest.mark.parametrize("conditions", GUARDS_BY_CONDITIONS)
def test_a_guard_is_the_first_test_of_a_policy(conditions):
    assert find_guard(parse_tree(build_forbid(conditions))) == GUARDS_BY_CONDITIONS[conditions]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("true", {}),
        ("context.params has a && context.params.b.c", {"params": {"a", "b"}}),
        ("context.params.a && context.params == context.facts", {"params": None, "facts": None}),
        ("context has now && context.missing", {"now": None}),
        ("context == {}", dict.fromkeys(CONTEXT_ATTRIBUTES)),
    ],
)
def test_the_selection_has_what_a_policy_reads(condition, expected):
    assert select_context(iterate_context_paths(parse_tree(forbid_when(condition)))) == expected


@pytest.mark.parametrize("conditions", GUARDS_BY_CONDITIONS)
def test_decisions_equal_those_with_every_policy_and_the_whole_context(conditions, monkeypatch):
    note_field = {"type": "string", "optional": True, "nullable": True}
    row = Row({}, {"tools/pay/params/note": note_field}, policy=build_forbid(conditions))
    actions = [
        build_action(replace(row, params={"payee": payee} | note))
        for payee, note in itertools.product(
            ["a", " a", "a\u200b", "acme-ltd"], [{}, {"note": None}, {"note": "a"}, {"note": "b"}]
        )
    ]

    def decide_actions():
        _, *other_inputs = build_inputs(row)
        return [decide_action(action, *other_inputs) for action in actions]

    sliced_decisions = decide_actions()
    monkeypatch.setattr(tool_policies, "find_guard", lambda _: None)
    monkeypatch.setattr(tool_policies, "select_context", lambda _: select_context([()]))
    assert sliced_decisions == decide_actions()


@pytest.mark.parametrize(
    ("condition", "expected_request_count"),
    [
        ('context.actor.model like "old"', 2),
        ('context.actor.model like "old" && context.params.payee like "*"', 4),
    ],
)
def test_only_an_identical_request_without_business_values_is_cached(
    condition, expected_request_count, monkeypatch
):
    row = Row({}, policy=forbid_when(condition))
    _, *other_inputs = build_inputs(row)
    requests = []
    is_authorized = cedarpy.is_authorized

    def record_request(request, *arguments):
        requests.append(request)
        return is_authorized(request, *arguments)

    monkeypatch.setattr(cedarpy, "is_authorized", record_request)
    verdicts = []
    for model in ("new", "old", "new", "old"):
        actor = {"agent": "back", "key": KEY, "claimed": {"model": model}}
        action = build_action(replace(row, request={"actor": actor}))
        verdicts.append(decide_action(action, *other_inputs).verdict)

    assert verdicts == ["allow", "refuse", "allow", "refuse"]
    assert len(requests) == expected_request_count
