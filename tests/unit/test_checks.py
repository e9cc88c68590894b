"""The decision function against the table of inputs in decision_table.py."""

import json

import pytest

from remit_contracts.decisions import Decision
from remit_rules.decision import CHECKS, decide_action, evaluate_action, evaluate_actions
from remit_rules.evaluators import EVALUATORS
from remit_rules.replay import dump_without_messages
from remit_rules.result_filtering import filter_result, may_hide_object
from tests.helpers.constants import ROOT
from tests.unit.decision_inputs import (
    NEEDS_REVIEW,
    NOW,
    Row,
    build_inputs,
    forbid_when,
    limit_mandate,
)
from tests.unit.decision_table import FORBIDDEN, ROWS

RECORDED_DECISIONS = json.loads((ROOT / "tests/fixtures/format-1/decisions.json").read_bytes())


def get_failed_checks(row):
    """Decide the row's action, and return the code of each check that did not pass."""
    return {reason.check: reason.code for reason in decide_action(*build_inputs(row)).reasons}


@pytest.mark.parametrize("name", ROWS)
def test_each_row_fails_exactly_the_expected_checks(name):
    assert get_failed_checks(ROWS[name]) == ROWS[name].expected


def test_an_action_is_decided_in_a_batch_as_it_is_alone():
    _, state, _, _ = build_inputs(Row({}, policy=NEEDS_REVIEW))
    actions_with_facts = [
        (action, facts) for action, _, facts, _ in map(build_inputs, ROWS.values())
    ]
    expected = [decide_action(action, state, facts, NOW) for action, facts in actions_with_facts]

    decisions = [decision for decision, _ in evaluate_actions(actions_with_facts, state, NOW)]

    assert decisions == expected
    assert {decision.verdict for decision in decisions} == {"allow", "refuse", "needs_approval"}


def test_every_check_has_a_row_that_fails_it():
    failed_checks = {check for row in ROWS.values() for check in row.expected}
    assert failed_checks == {check.name for check in CHECKS}


@pytest.mark.parametrize("name", RECORDED_DECISIONS)
def test_evaluator_1_decides_as_the_first_release_did(name):
    decision = decide_action(*build_inputs(ROWS[name]), EVALUATORS[1])
    recorded = Decision.model_validate(RECORDED_DECISIONS[name])
    assert dump_without_messages(decision) == dump_without_messages(recorded)


@pytest.mark.parametrize(
    ("condition", "payee"),
    [
        ('context.params.payee == "Zo\u00eb Ltd"', "Zoe\u0308\u00a0Ltd"),
        ('context.params.payee == "Zoe\u0308"', "Zo\u00eb"),
        ('context.params.payee == "CEO@Rival.example"', "ceo@rival.example"),
        ('context.params.payee like "*@rival.example"', "ceo@RIVAL.example\u2060 "),
        ('context.params.payee like "/private/*"', "/public/../private/a"),
        ('context.params.payee like "/private/*"', "//private/./a"),
        ('context.params.payee like "/private/*"', "/private/../public/a"),
        (
            'context.params.payee like "https://a.example/admin/*"',
            "https://A.example/x/%2e%2e/admin/",
        ),
    ],
)
def test_a_forbid_matches_every_spelling(condition, payee):
    row = Row({}, policy=forbid_when(condition), params={"payee": payee})
    assert get_failed_checks(row) == FORBIDDEN


@pytest.mark.parametrize(
    ("payee", "is_permitted"),
    [
        ("/public/a", True),
        ("/public//a", True),
        ("/public/../private", False),
        ("/pub\u200blic/a", False),
    ],
)
def test_a_permit_needs_both_the_spelled_and_the_canonical_form(payee, is_permitted):
    permit = 'permit (principal, action, resource) when { context.params.payee like "/public/*" };'
    expected = {} if is_permitted else {"policy": "policy_silent"}
    assert get_failed_checks(Row({}, permit=permit, params={"payee": payee})) == expected


NULLABLE_COUNT = {"type": "integer", "optional": True, "nullable": True}


@pytest.mark.parametrize(
    ("declaration", "options", "expected"),
    [
        ({}, {}, {}),
        ({"allow": {"max": 5}}, {}, {}),
        ({"nullable": False}, {}, {"inputs": "params_invalid"}),
        ({"designated": True}, {}, {"designation": "not_designated"}),
        (
            {},
            {"mandate": limit_mandate(count={"max": 5, "optional": True})},
            {"mandate": "outside_mandate"},
        ),
        ({}, {"policy": forbid_when("context.params has count")}, FORBIDDEN),
        (
            {},
            {"policy": forbid_when("context.params has count && context.params.count > 5")},
            {"policy": "policy_error"},
        ),
    ],
)
def test_null_passes_no_guard_that_an_omitted_value_would(declaration, options, expected):
    row = Row(
        {},
        {"tools/pay/params/count": NULLABLE_COUNT | declaration},
        params={"count": None},
        **options,
    )
    assert get_failed_checks(row) == expected


OWN_ROWS = {"rows": {"owner": {"is_subject": True}}}


@pytest.mark.parametrize(
    ("row", "is_hidden"),
    [
        (Row({}), False),
        (Row({}, {"roles/clerk/tools/pay": {"fields": ["id"]}}), False),
        (Row({}, {"roles/clerk/tools/pay": OWN_ROWS}), True),
        (Row({}, {"roles/planner/tools/pay": OWN_ROWS}), True),
        (Row({}, mandate={"permissions": {"pay": OWN_ROWS}}), True),
    ],
)
def test_only_rows_can_hide_the_affected_object(row, is_hidden):
    _, evaluation = evaluate_action(*build_inputs(row))
    filtered = filter_result(evaluation, None, {"id": "p-1", "owner": "bob"}, "p-1")
    assert filtered.shows_object is not is_hidden
    assert may_hide_object(evaluation.action, evaluation.tenant_config) is is_hidden
