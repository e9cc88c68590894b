"""Remit's formats against the test vectors that their standards publish."""

import json
from base64 import b64decode
from datetime import UTC, datetime

import jsonschema
import pytest
from standardwebhooks import Webhook

from remit_contracts import merkle
from remit_contracts.canonical_json import encode_base64url, encode_canonical_json, parse_json
from remit_contracts.checkpoint import verify_signed_note
from remit_contracts.error_codes import RefusalError
from tests.helpers.constants import ROOT
from tests.helpers.prerequisites import get_shared_path


def decode_proof(proof):
    """Decode a proof's base64 hashes. A missing proof is empty."""
    return [b64decode(encoded_hash) for encoded_hash in proof or ()]


def test_canonical_json_matches_rfc_8785():
    inputs = sorted(get_shared_path("rfc8785-jcs/input").iterdir())
    assert len(inputs) == 6

    for path in inputs:
        expected = (path.parent.parent / "output" / path.name).read_bytes()
        assert encode_canonical_json(parse_json(path.read_bytes())) == expected


def test_inclusion_proofs_match_rfc_6962():
    cases = json.loads(get_shared_path("rfc6962-merkle/inclusion.json").read_text())
    assert len(cases) > 50

    for case in cases:
        root = merkle.compute_root_from_path(
            b64decode(case["leafHash"] or ""),
            case["leafIdx"],
            case["treeSize"],
            decode_proof(case["proof"]),
        )
        is_rejected = root != b64decode(case["root"] or "")
        assert is_rejected == case["wantErr"], case["file"]


def test_consistency_proofs_match_rfc_6962():
    cases = json.loads(get_shared_path("rfc6962-merkle/consistency.json").read_text())
    assert len(cases) > 50

    for case in cases:
        old_root = b64decode(case["root1"] or "")
        new_root = b64decode(case["root2"] or "")
        proof = decode_proof(case["proof"])
        is_rejected = not merkle.is_consistent(
            case["size1"], old_root, case["size2"], new_root, proof
        )
        assert is_rejected == case["wantErr"], case["file"]


def test_the_c2sp_example_note_verifies_only_unaltered():
    name, _, key = (
        get_shared_path("c2sp-signed-note/example.vkey").read_text().strip().split("+", 2)
    )
    note = get_shared_path("c2sp-signed-note/example.note").read_text()
    key_id = encode_base64url(b64decode(key)[1:])
    assert verify_signed_note(note, name, [key_id]) == "This is an example message.\n"

    with pytest.raises(RefusalError):
        verify_signed_note(note.replace("example message", "altered message"), name, [key_id])


def test_stored_events_are_cloudevents():
    validator = jsonschema.Draft7Validator(
        json.loads(get_shared_path("cloudevents/cloudevents.schema.json").read_text())
    )
    bundles = [
        json.loads(path.read_text()) for path in (ROOT / "tests/fixtures").rglob("*.bundle.json")
    ]
    events = [json.loads(entry["event"]) for bundle in bundles for entry in bundle["entries"]]
    assert len({event["type"] for event in events}) > 12

    for event in events:
        validator.validate(event)
        assert all(name.isalnum() for name in event)
        assert all(name.islower() for name in event)


def test_the_webhook_signature_matches_standard_webhooks():
    case = json.loads(get_shared_path("standard-webhooks/sign-v1.json").read_text())
    sent_at = datetime.fromtimestamp(case["webhook-timestamp"], UTC)
    signature = Webhook(case["secret"]).sign(case["webhook-id"], sent_at, case["payload"])
    assert signature == case["webhook-signature"]
