"""The words in which people read an action's outcome."""

import json

import pytest

from remit_contracts.bundle import Bundle
from remit_contracts.keys import Trust
from remit_contracts.outcome_wording import format_reason, get_outcome_label
from remit_contracts.types import generate_id
from remit_contracts.wording import format_short_id
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_rules.explanation import explain_action
from tests.helpers.constants import ROOT

FIXTURES = ROOT / "tests/fixtures/format-1"


def test_ids_of_the_same_moment_have_different_short_ids():
    assert len({format_short_id(generate_id()) for _ in range(10)}) == 10


@pytest.mark.parametrize(
    ("detail", "expected"),
    [
        (
            f"tombstone {'0' * 24}1a2b3c4d covers the subject",
            "Kill switch 1a2b3c4d covers the person.",
        ),
        ("It did not start by its `start_by` time.", "It did not start by its start_by time."),
        ("params.subject is too long", "params.subject is too long."),
        ("", ""),
    ],
)
def test_a_reason_becomes_a_plain_sentence(detail, expected):
    assert format_reason(detail) == expected


def test_an_edited_action_is_replaced_and_not_refused():
    assert get_outcome_label("refused", "superseded") == "Replaced"
    assert get_outcome_label("refused", "already_done") == "Refused"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.bundle.json")), ids=lambda path: path.name)
def test_an_explanation_has_no_technical_names(path):
    trust = Trust.model_validate_json((FIXTURES / "trust.json").read_bytes())
    summary = verify_and_summarize_bundle(Bundle.model_validate_json(path.read_bytes()), trust)
    text = json.dumps(explain_action(summary)).lower()
    ids = [summary["event"]["task"] or "local#", *summary["governance"]["compensations"]]
    terms = ["`", "local#", "tombstone", "digest", "compensation", "fenced", "the gate", *ids]
    assert [term for term in terms if term in text] == []
