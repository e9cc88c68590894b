"""Stored and signed formats: Merkle proofs, seals, digests, JSON and JWS."""

import json
from hashlib import sha256

import jsonschema
import jwt
import pytest
import rfc8785
from hypothesis import example, given
from hypothesis import strategies as st

from remit import SigningKey
from remit_contracts import merkle
from remit_contracts.canonical_json import (
    compute_digest,
    decode_base64url,
    derive_id,
    encode_base64url,
    encode_canonical_json,
    parse_json,
    parse_json_floats_as_strings,
)
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import RefusalError
from remit_contracts.generate import generate_files
from remit_contracts.intents import Intent
from remit_contracts.mandates import Proof
from remit_contracts.permissions import Permission
from remit_contracts.seal import check_seal, seal_batch
from tests.helpers.constants import ROOT


def compute_reference_root(leaves):
    """Compute a Merkle tree's root exactly as RFC 6962 section 2.1 defines it."""
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(
        b"\1" + compute_reference_root(leaves[:split]) + compute_reference_root(leaves[split:])
    ).digest()


def test_generated_files_are_current():
    stale_paths = [
        path for path, text in generate_files().items() if (ROOT / path).read_text("utf-8") != text
    ]
    assert stale_paths == []


def test_stored_events_match_the_published_schema():
    validator = jsonschema.Draft202012Validator(
        json.loads((ROOT / "contracts/schemas/events.schema.json").read_text())
    )
    bundle = json.loads(
        (ROOT / "tests/fixtures/format-1/quotation-compensated.bundle.json").read_text()
    )
    for entry in bundle["entries"]:
        validator.validate(json.loads(entry["event"]))


def test_logs_of_1_to_65_entries_agree_with_a_separate_computation():
    leaves = [b"%d" % number for number in range(65)]
    frontier = []
    for size in range(1, 66):
        merkle.append_leaf(frontier, size - 1, merkle.hash_leaf(leaves[size - 1]))
        root = compute_reference_root(leaves[:size])
        assert merkle.fold_hashes(frontier) == root
        for index in range(size):
            path = [
                compute_reference_root(leaves[start:end])
                for start, end in merkle.list_inclusion_spans(index, size)
            ]
            leaf_hash = merkle.hash_leaf(leaves[index])
            assert merkle.compute_root_from_path(leaf_hash, index, size, path) == root
            proof = [
                compute_reference_root(leaves[start:end])
                for start, end in merkle.list_consistency_spans(index + 1, size)
            ]
            old_size = index + 1
            old_root = compute_reference_root(leaves[:old_size])
            forked_root = compute_reference_root([b"forked", *leaves[1:old_size]])
            assert merkle.is_consistent(old_size, old_root, size, root, proof)
            assert not merkle.is_consistent(old_size, forked_root, size, root, proof)


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9])
def test_a_seal_is_valid_for_its_own_event_and_no_other(size):
    key = SigningKey()
    events = [b"event %d" % number for number in range(size)]
    for event, seal in zip(events, seal_batch(events, key), strict=True):
        assert check_seal(event, seal) == key.id
        for other_event in {*events, event + b" "} - {event}:
            with pytest.raises(RefusalError):
                check_seal(other_event, seal)


def test_moving_a_boundary_between_fields_changes_every_digest():
    assert derive_id("ab", "c") != derive_id("a", "bc")
    assert compute_digest({"to": "ab", "ref": "c"}) != compute_digest({"to": "a", "ref": "bc"})

    long_name = Disclosures.bind({"ab": "c"}, salt="s")
    long_value = Disclosures.bind({"a": "bc"}, salt="s")
    assert set(long_name.digests.values()) != set(long_value.digests.values())


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"{",
        b'{"a": NaN}',
        b'{"a": 1, "a": 2}',
        b'"\\ud800"',
        b"\xff",
        b"[" * 30 + b"]" * 30,
        b"[" * 100_000,
        b"9" * 5000,
    ],
)
def test_invalid_or_ambiguous_json_is_refused(text):
    with pytest.raises(RefusalError):
        parse_json(text)


def test_a_reply_keeps_numbers_that_a_float_would_round():
    parsed = parse_json_floats_as_strings(b'{"a": 0.10, "b": 9007199254740993, "c": 7}')
    assert parsed == {"a": "0.10", "b": 9007199254740993, "c": 7}


def test_values_must_be_exactly_those_bound():
    values = Disclosures.bind({"a": 1, "b": 2})
    verified = Disclosures.verify_packed(values.serialize(), values.digests)
    assert verified.get_by_prefix("") == {"a": 1, "b": 2}

    for packed in (
        values.only("a").serialize(),
        values.serialize().replace(b",2]", b",3]"),
        (values | Disclosures.bind({"c": 3})).serialize(),
    ):
        with pytest.raises(RefusalError):
            Disclosures.verify_packed(packed, values.digests)


def test_one_kind_of_jws_never_passes_for_another():
    key = SigningKey()
    with pytest.raises(RefusalError, match="typ"):
        Intent.verify(Proof.create("token", "").sign(key), [key.id])


def test_a_stock_library_reads_the_published_intent():
    vectors = json.loads((ROOT / "contracts/vectors.json").read_text())
    key = jwt.PyJWK({"kty": "OKP", "crv": "Ed25519", "x": vectors["key"]["id"]})
    claims = jwt.decode(
        vectors["intent"],
        key,
        ["EdDSA"],
        audience="remit",
        options={"verify_exp": False, "verify_iat": False},
    )
    assert claims["params"] == vectors["digest"]["value"]


@given(
    st.recursive(
        st.text() | st.integers(-(2**53) + 1, 2**53 - 1) | st.sampled_from([None, True, 1e21, 2.0]),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_the_fast_path_matches_rfc_8785(value):
    assert encode_canonical_json(value) == rfc8785.dumps(value)


@given(
    st.floats(allow_nan=False, allow_infinity=False)
    # A short binary fraction can lie halfway between its two shortest decimal forms.
    | st.builds(
        lambda numerator, exponent: numerator / 2**exponent,
        st.integers(-(2**53), 2**53),
        st.integers(0, 40),
    )
)
@example(-0.0)
@example(1e-4)
@example(9e-5)
@example(1e15)
@example(2**49 + 0.25)
def test_floats_are_encoded_as_in_rfc_8785(number):
    assert encode_canonical_json([number]) == rfc8785.dumps([number])


def test_every_seal_of_every_batch_size_holds_for_its_own_event_only():
    key = SigningKey()
    for size in (*range(1, 35), 127):
        events = [b"%d" % number for number in range(size)]
        for event, seal in zip(events, seal_batch(events, key), strict=True):
            assert check_seal(event, seal) == key.id
            with pytest.raises(RefusalError):
                check_seal(event + b" ", seal)


@pytest.mark.parametrize("size", [1, 2, 5, 16, 21])
def test_a_seal_with_an_altered_path_is_refused_after_its_batch_was_verified(size):
    events = [b"%d" % number for number in range(size)]
    sealed_events = list(zip(events, seal_batch(events, SigningKey()), strict=True))
    for event, seal in sealed_events:
        check_seal(event, seal)

    for event, seal in sealed_events:
        head, encoded_path, signature = seal.rsplit(".", 2)
        path = decode_base64url(encoded_path)
        zero_hash = bytes(merkle.HASH_BYTES)
        lower_path = path[: -merkle.HASH_BYTES]
        altered_paths = {path + zero_hash, path[:-1], lower_path, lower_path + zero_hash}
        for altered_path in altered_paths - {path}:
            with pytest.raises(RefusalError):
                check_seal(event, f"{head}.{encode_base64url(altered_path)}.{signature}")


@pytest.mark.parametrize("text", ["QQ==", "QQ=", "QR", "Q", "Q Q", "QQ\n", "+/8", "Q\u00e9"])
def test_base64url_has_one_spelling(text):
    with pytest.raises(ValueError, match=r"(?i)base64|padding|ascii"):
        decode_base64url(text)


@given(st.dictionaries(st.text(), st.text()), st.text())
def test_unpacking_restores_every_name_and_digest(values, salt):
    bound = Disclosures.bind(values, salt=salt)
    unpacked = Disclosures.unpack(bound.serialize())
    assert (unpacked.get_by_prefix(""), unpacked.digests) == (values, bound.digests)


def test_an_empty_default_is_not_shared_and_stays_out_of_digests():
    first, second = Permission(), Permission.model_validate({"params": {}})

    assert first.facts == {}
    assert first.facts is not second.facts
    assert second.dump_without_defaults() == {}
    assert Permission.model_json_schema()["properties"]["facts"]["default"] == {}
