"""Escalation, reminders and channels of approval rules."""

from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import ValidationError

from remit_contracts.approval_config import ApprovalRule
from remit_contracts.tenant_config import TenantConfig
from remit_rules.approval_schedule import list_next_notices
from remit_rules.config_diff import _get_sections, diff_configs
from remit_rules.config_validation import validate_config
from remit_rules.decision import decide_action
from tests.unit.decision_inputs import NEEDS_REVIEW, NOW, Row, build_config, build_inputs

MINUTE = timedelta(minutes=1)
TO_DIRECTOR = {"after": "20m", "to": "director"}
ESCALATING = {
    "roles/director": {"approves": {"pay": {"params": {"amount": {"max": 200}}}}},
    "sign_in/people/dee": "director",
    "approvals/review/escalate": TO_DIRECTOR,
}
NEEDS_AUDIT = '@id("audit") @approval("audit") forbid (principal, action, resource);'


def decide_with_votes(waited_minutes, config=None, channel="console", **row_fields):
    defaults = {"policy": NEEDS_REVIEW, "voters": ("dee",)}
    row = Row({}, config=ESCALATING | (config or {}), **defaults | row_fields)
    action, *other_inputs = build_inputs(row)
    votes = [vote.model_copy(update={"channel": channel}) for vote in action.consent.votes]
    waiting_since = None if waited_minutes is None else NOW - waited_minutes * MINUTE
    consent = action.consent.model_copy(update={"votes": votes, "waiting_since": waiting_since})
    return decide_action(replace(action, consent=consent), *other_inputs).verdict


@pytest.mark.parametrize(
    ("waited_minutes", "expected"),
    [(None, "needs_approval"), (19, "needs_approval"), (20, "allow")],
)
def test_the_other_role_approves_only_after_the_set_time(waited_minutes, expected):
    assert decide_with_votes(waited_minutes) == expected


def test_the_first_role_can_still_approve():
    assert decide_with_votes(30, voters=("max",)) == "allow"


def test_a_vote_from_before_the_escalation_never_counts():
    assert decide_with_votes(30, vote_age=11 * MINUTE) == "needs_approval"


def test_the_other_role_approves_only_within_its_own_limits():
    assert decide_with_votes(30, params={"amount": "300.00"}) == "needs_approval"


def test_escalation_does_not_lower_the_number_of_people():
    needs_two = {"approvals/review/needs": {"manager": 2}}
    assert decide_with_votes(30, needs_two) == "needs_approval"
    assert decide_with_votes(30, needs_two, voters=("dee", "max")) == "allow"


def test_nobody_approves_in_place_of_the_subject():
    assert decide_with_votes(30, {"approvals/review/needs": {"subject": 1}}) == "needs_approval"


def test_escalation_keeps_duties_separate():
    assert decide_with_votes(30, facts={"clerk": "dee"}) == "needs_approval"
    subject_is_director = {"sign_in/people/ann": ["clerk", "director"]}
    assert decide_with_votes(30, subject_is_director, voters=("ann",)) == "needs_approval"


@pytest.mark.parametrize(
    ("escalation", "expected"),
    [
        (None, "needs_approval"),
        ({"after": "40m", "to": "director"}, "needs_approval"),
        (TO_DIRECTOR, "allow"),
    ],
)
def test_one_rules_escalation_does_not_weaken_another_rule(escalation, expected):
    audit_rule = {"approvals/audit": {"needs": {"manager": 1}, "escalate": escalation}}
    assert decide_with_votes(30, audit_rule, policy=NEEDS_REVIEW + NEEDS_AUDIT) == expected


def test_a_vote_counts_only_through_a_channel_that_every_rule_lists():
    listed = {"approvals/review/channels": "slack", "approvals/audit": {"needs": {"manager": 1}}}
    options = {"channel": "slack", "voters": ("max",)}
    assert decide_with_votes(0, **options) == "needs_approval"
    assert decide_with_votes(0, listed, **options) == "allow"
    assert decide_with_votes(0, listed, voters=("max",)) == "allow"
    both_rules = NEEDS_REVIEW + NEEDS_AUDIT
    assert decide_with_votes(0, listed, policy=both_rules, **options) == "needs_approval"


def test_an_escalation_is_announced_once_and_reminders_repeat():
    rules = [ApprovalRule(needs={"manager": 1}, remind_every="30m", escalate=TO_DIRECTOR)]
    assert list_next_notices(rules, NOW, NOW) == [
        (NOW + 20 * MINUTE, "escalated"),
        (NOW + 30 * MINUTE, "reminder"),
    ]
    assert list_next_notices(rules, NOW, NOW + 20 * MINUTE) == [(NOW + 50 * MINUTE, "reminder")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"remind_every": "24h"}, "less than `expires_in`"),
        ({"escalate": {"after": "2d", "to": "director"}}, "less than `expires_in`"),
        ({"remind_every": "1m"}, "APPROVAL_REMINDERS"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        ApprovalRule(needs={"manager": 1}, **settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"approvals/review/escalate": {"after": "1m", "to": "clerk"}}, "have `approves`"),
        ({"approvals/review/escalate": {"after": "1m", "to": "subject"}}, "have `approves`"),
        ({"email": {"host": "mail.test", "sender": "remit@a.test"}}, "needs `console_url`"),
    ],
)
def test_a_reference_must_resolve(changes, message):
    (error,) = validate_config(build_config(Row({}, config=changes)))
    assert message in str(error)


@pytest.mark.parametrize(
    "change",
    [
        {"approvals/review/escalate": {"after": "1m", "to": "manager"}},
        {"approvals/review/channels": "slack"},
    ],
)
def test_a_further_way_to_approve_widens_access(change):
    (difference,) = diff_configs(build_config(Row({})), build_config(Row({}, config=change)))
    assert difference.widens


def test_a_plan_compares_every_setting():
    sections = _get_sections(build_config(Row({})))
    compared_names = {*sections, *sections["settings"], "version", "tenant"}
    assert TenantConfig.model_fields.keys() <= compared_names
