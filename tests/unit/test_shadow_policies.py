"""Policies with `@shadow` never bind, and policies with `@description` explain their refusals."""

from dataclasses import replace

import pytest

from remit_rules.cedar import PolicyError, parse_policies
from remit_rules.decision import decide_action
from tests.unit.decision_inputs import NEEDS_REVIEW, PERMIT_ALL, Row, build_inputs, forbid_when
from tests.unit.decision_table import ROWS

DRAFT_POLICIES = {
    "forbid": '@id("draft") forbid (principal, action, resource);',
    "permit": '@id("draft") permit (principal, action, resource);',
    "approval": '@id("draft") @approval("review") forbid (principal, action, resource);',
    "error": '@id("draft") permit (principal, action, resource) when { context.missing };',
}


def decide_row(row, extra_policy=""):
    return decide_action(*build_inputs(replace(row, policy=row.policy + extra_policy)))


@pytest.mark.parametrize("draft", DRAFT_POLICIES.values(), ids=DRAFT_POLICIES)
def test_a_shadow_policy_changes_no_check_and_predicts_its_own_enforcement(draft):
    for name, row in ROWS.items():
        original = decide_row(row)
        shadowed = decide_row(row, f"@shadow {draft}")

        assert shadowed.checks == original.checks, name
        assert shadowed.reasons == original.reasons, name
        assert shadowed.approval == original.approval, name
        predicted_verdict = shadowed.shadow.verdict if shadowed.shadow else shadowed.verdict
        assert predicted_verdict == decide_row(row, draft).verdict, name


def test_only_a_shadow_policy_that_matches_or_fails_is_recorded():
    assert decide_row(Row({}), "@shadow " + forbid_when("false")).shadow is None
    assert decide_row(Row({}), "@shadow " + forbid_when("true")).shadow.policies == ["no"]
    assert decide_row(Row({}), "@shadow " + forbid_when("context.missing")).shadow.errors == ["no"]


def test_shadow_with_a_value_is_refused():
    with pytest.raises(PolicyError, match="takes no value"):
        parse_policies({"a.cedar": '@shadow("false") ' + PERMIT_ALL})


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            Row({}, policy='@description("Pay on\n  weekdays.") ' + forbid_when("true")),
            "forbidden by: no (Pay on weekdays.)",
        ),
        (
            Row({}, policy='@description("Large payments.") ' + NEEDS_REVIEW),
            "needs 1 of manager, because of: review (Large payments.)",
        ),
        (
            Row(
                {},
                permit='@description("Own invoices.") ' + PERMIT_ALL.replace(";", "when {false};"),
            ),
            "permitted only by: all (Own invoices.)",
        ),
    ],
)
def test_a_reason_quotes_the_description(row, expected):
    assert decide_row(row).reasons[0].detail == expected
