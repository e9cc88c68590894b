"""Bundles that a released version wrote.

Every later version must verify them, so never regenerate them.
"""

import copy
import json

import pytest

from remit import SigningKey, Trust
from remit_contracts import merkle
from remit_contracts.bundle import Bundle, Entry, Manifest
from remit_contracts.canonical_json import encode_base64url
from remit_contracts.checkpoint import Checkpoint, get_log_origin
from remit_contracts.seal import seal_batch
from remit_contracts.types import SERVICES, get_current_time
from remit_rules.bundle_summary import verify_and_summarize_bundle
from remit_rules.bundle_verification import VerificationError, compute_contents_digest, parse_bundle
from remit_rules.explanation import explain_action
from tests.helpers.constants import ROOT

FIXTURE_DIRECTORY = ROOT / "tests/fixtures/format-1"
KEYS = {service: SigningKey() for service in SERVICES}
OTHER_TRUST = Trust(version=1, keys=[])
for service, key in KEYS.items():
    OTHER_TRUST = OTHER_TRUST.with_key(service, key.id)


def load_trust():
    """Return the public keys that verify the stored bundles."""
    return Trust.model_validate_json((FIXTURE_DIRECTORY / "trust.json").read_bytes())


def load_bundle(name):
    """Return the stored bundle `name` as a JSON document."""
    return json.loads((FIXTURE_DIRECTORY / f"{name}.bundle.json").read_bytes())


def verify_document(document, trust=None):
    """Verify a bundle document, by default with the stored trust, and return its summary."""
    return verify_and_summarize_bundle(
        parse_bundle(json.dumps(document).encode()), trust or load_trust()
    )


def sign_again(document, change=lambda events: None):
    """Return the bundle with `change` applied to its events, in a new log signed with `KEYS`."""
    events = [json.loads(entry["event"]) for entry in document["entries"]]
    change(events)
    encoded_events = [json.dumps(event).encode() for event in events]
    tenant = events[0]["tenant"]
    tree = merkle.build_levels([merkle.hash_leaf(event_bytes) for event_bytes in encoded_events])
    entries = [
        Entry(
            event=event_bytes.decode(),
            seal=seal_batch([event_bytes], KEYS[event["source"].rpartition("/")[2]])[0],
            index=index,
            proof=[encode_base64url(node) for node in merkle.get_inclusion_path(tree, index)],
        )
        for index, (event, event_bytes) in enumerate(zip(events, encoded_events, strict=True))
    ]
    checkpoints = {
        tenant: Checkpoint(get_log_origin(tenant), len(encoded_events), tree[-1][0]).sign(
            KEYS["evidence"]
        )
    }
    action = next(
        event["data"]["action"] for event in events if event["type"] == "remit.intent.accepted"
    )
    manifest = Manifest(
        tenant=tenant,
        action=action,
        at=get_current_time(),
        contents=compute_contents_digest(entries, checkpoints, document["values"]),
    )
    return Bundle(
        version=1,
        entries=entries,
        checkpoints=checkpoints,
        values=document["values"],
        manifest=manifest.sign(KEYS["evidence"]),
    ).model_dump()


@pytest.mark.parametrize(
    ("name", "state", "is_replayed"),
    [
        ("refund-confirmed", "succeeded", True),
        ("refund-injected", "refused", True),
        ("forwarded-token", "refused", False),
        ("refund-timeout-reconciled", "succeeded", True),
        ("budget-split", "refused", True),
        ("kill-switch", "revoked", True),
        ("quotation-model-changed", "awaiting_approval", True),
        ("quotation-compensated", "succeeded", True),
    ],
)
def test_stored_bundles_verify(name, state, is_replayed):
    summary = verify_document(load_bundle(name))
    assert summary["outcome"]["state"] == state
    assert summary["replayed"] == is_replayed
    assert [bool(part["answer"]) for part in explain_action(summary)] == [True] * 10


def iter_alterations(value):
    """Yield every copy of `value` with one element changed or removed.

    In a string, every fortieth character and the last are changed in turn.
    """
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys:
            shortened = copy.copy(value)
            del shortened[key]
            yield shortened
            for changed in iter_alterations(value[key]):
                altered = copy.copy(value)
                altered[key] = changed
                yield altered
    elif isinstance(value, str):
        for index in (*range(0, len(value), 40), len(value) - 1):
            replacement = "1" if value[index] == "0" else "0"
            yield value[:index] + replacement + value[index + 1 :]
    else:
        yield value + 1


def test_a_bundle_with_any_element_altered_or_removed_never_verifies():
    alteration_count = 0
    trust = load_trust()
    for altered in iter_alterations(load_bundle("refund-confirmed")):
        alteration_count += 1
        with pytest.raises(VerificationError):
            verify_document(altered, trust)
    assert alteration_count > 400


def test_a_bundle_signed_again_with_other_keys_fails():
    forged = sign_again(load_bundle("refund-confirmed"))
    assert verify_document(forged, OTHER_TRUST)["replayed"]

    with pytest.raises(VerificationError, match="manifest"):
        verify_document(forged)


def find_event(events, event_type):
    """Return the first event of type `event_type`."""
    return next(event for event in events if event["type"] == f"remit.{event_type}")


@pytest.mark.parametrize(
    ("name", "change", "expected_error"),
    [
        (
            "refund-injected",
            lambda events: find_event(events, "decision.made")["data"]["decision"].update(
                verdict="allow"
            ),
            "does not follow from its inputs",
        ),
        (
            "refund-confirmed",
            lambda events: find_event(events, "command.issued")["data"]["consent"].update(votes=[]),
            "does not follow from its inputs",
        ),
        (
            "refund-confirmed",
            lambda events: find_event(events, "approval.given")["data"]["vote"].update(
                digest="other"
            ),
            "approval that was never given",
        ),
        (
            "refund-confirmed",
            lambda events: events.remove(find_event(events, "approval.given")),
            "steps are not complete",
        ),
        (
            "refund-confirmed",
            lambda events: find_event(events, "command.issued").update(source="/remit/intent"),
            "intent may not seal",
        ),
        (
            "refund-confirmed",
            lambda events: find_event(events, "command.issued")["data"]["request"].update(
                tool="shop.export"
            ),
            "another request",
        ),
    ],
)
def test_even_trusted_keys_cannot_vouch_for_a_wrong_history(name, change, expected_error):
    with pytest.raises(VerificationError, match=expected_error):
        verify_document(sign_again(load_bundle(name), change), OTHER_TRUST)


def test_replay_ignores_the_wording_of_a_reason_and_compares_its_code():
    def change_reason(**changes):
        def edit(events):
            decision = find_event(events, "decision.made")["data"]["decision"]
            decision["reasons"][0].update(changes)

        return edit

    reworded = sign_again(load_bundle("refund-injected"), change_reason(detail="Other words."))
    assert verify_document(reworded, OTHER_TRUST)["replayed"]

    with pytest.raises(VerificationError, match="does not follow"):
        verify_document(
            sign_again(load_bundle("refund-injected"), change_reason(code="policy_silent")),
            OTHER_TRUST,
        )


def test_a_decision_by_a_later_evaluator_is_authentic_and_not_replayed():
    def raise_version(events):
        find_event(events, "decision.made")["data"]["decision"]["evaluator"] = 99

    summary = verify_document(
        sign_again(load_bundle("refund-injected"), raise_version), OTHER_TRUST
    )
    assert summary["authentic"]
    assert "evaluator 99" in summary["not_replayed_because"]
