"""The words in which the console and the command line describe an approval request."""

import pytest

from remit_cli.approval_report import describe_request
from remit_console.approval_edits import list_edit_fields, parse_edits
from remit_console.dependencies import PageError
from remit_console.templating import make_visible
from remit_contracts.approval_config import ApprovalRule
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.identity import Subject
from remit_contracts.types import get_current_time
from remit_rules.approval_wording import describe_rule, list_setting_changes

SUPERVISOR_RULE = {"needs": {"supervisor": 1}}
ESCALATING_RULE = SUPERVISOR_RULE | {"escalate": {"after": "4h", "to": "director"}}


def create_request(**fields):
    defaults = {
        "subject": Subject(issuer="local", id="c-104"),
        "chain": ["operations"],
        "tool": "shop.refund",
        "description": "",
        "purpose": "support",
        "params": {},
        "facts": {},
        "policies": ["large-refund"],
        "needs": {"supervisor": 1},
        "approvers": [],
        "expires_at": get_current_time(),
    }
    return ApprovalRequest.model_construct(**defaults | fields)


def test_a_parameter_named_like_a_label_neither_hides_nor_is_hidden():
    request = create_request(
        params={"Purpose": "rent", "Rule": 900},
        currencies={"params.Rule": "EUR"},
        policy_descriptions={"large-refund": "A supervisor checks refunds."},
    )

    details = describe_request(request)

    assert ("Purpose", "support") in details
    assert ("Purpose (parameter)", '"rent"') in details
    assert ("Why", "Policy large-refund: A supervisor checks refunds.") in details
    assert ("Rule", "It needs approval from 1 person with the role supervisor.") in details
    assert ("Rule (parameter)", "900 EUR") in details


@pytest.mark.parametrize(
    ("rules", "approving_roles", "expected_sentences"),
    [
        (
            [ESCALATING_RULE],
            ["supervisor"],
            ["Once it has waited 4 hours, the role director may approve in place of supervisor."],
        ),
        (
            [ESCALATING_RULE],
            ["director", "supervisor"],
            ["It has waited 4 hours, so the role director may approve in place of supervisor."],
        ),
        ([ESCALATING_RULE, SUPERVISOR_RULE], ["supervisor"], []),
    ],
)
def test_an_escalation_is_described_only_if_every_rule_allows_it(
    rules, approving_roles, expected_sentences
):
    definitions = {str(index): ApprovalRule(**rule) for index, rule in enumerate(rules)}
    request = create_request(rule_definitions=definitions, approving_roles=approving_roles)
    assert describe_rule(request)[1:] == expected_sentences


def test_the_subjects_own_approval_is_named():
    assert describe_rule(create_request(needs={"subject": 1, "finance": 2})) == [
        "It needs approval from 2 people with the role finance and c-104, whom it is for."
    ]


@pytest.mark.parametrize(
    ("name", "before", "after", "expected_sentence"),
    [
        ("policies", ["a", "b"], ["a", "c"], "The policy new was rewritten, or newly applies."),
        ("policies", ["a", "b"], ["a"], "1 earlier policy was removed or no longer applies."),
        (
            "tool version",
            "sha256:1",
            "sha256:2",
            "The tool's definition, or the address of its system, was changed.",
        ),
        ("approval rules", {"x": SUPERVISOR_RULE}, {}, "The approval rule x no longer applies."),
        ("approval rules", {}, {"x": SUPERVISOR_RULE}, "The approval rule x now applies."),
        (
            "approval rules",
            {"x": SUPERVISOR_RULE},
            {"x": ESCALATING_RULE},
            "The approval rule x changed its escalation from none to director after 4 hours.",
        ),
    ],
)
def test_a_changed_setting_is_described_in_words(name, before, after, expected_sentence):
    request = create_request(
        changed={name: (before, after)}, policy_names={"a": "kept", "c": "new"}
    )
    assert list_setting_changes(request) == [expected_sentence]


def test_only_the_fields_that_were_changed_are_edits():
    request = create_request(
        params={"body": "\nDear\tAnn,\r\nthanks", "to": ["a@x.example"], "count": 1},
        param_types={"body": "string", "to": "list", "count": "integer", "copy": "email"},
    )
    form = {
        field.input_name: make_visible(field.text).replace("\n", "\r\n")
        for field in list_edit_fields(request)
    }
    assert parse_edits(request, form) == {}

    form |= {"new.body": form["new.body"] + "\r\nBob", "new.to": "[]", "new.copy": "b@x.example"}
    assert parse_edits(request, form) == {
        "body": "\nDear\tAnn,\nthanks\nBob",
        "to": [],
        "copy": "b@x.example",
    }
    with pytest.raises(PageError):
        parse_edits(request, {"new.to": "[a"})
