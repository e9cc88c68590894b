"""The digests by which an action is found."""

from remit_contracts.disclosures import Disclosures
from remit_contracts.tools import Tool
from remit_evidence.search_keys import MAX_KEYS_PER_ACTION, compute_key_digest, list_key_digests

PARAMS = {
    "invoice": "integer",
    "to": {"type": "list", "items": "email", "designated": True},
    "memo": "string",
}
TOOL = Tool.model_validate(
    {"kind": "send", "system": "bank", "params": PARAMS, "business_key": "invoice"}
)


def test_only_the_business_key_and_designated_values_are_indexed_in_any_spelling():
    values = Disclosures.bind({"invoice": 7, "to": ["Ann@example.com"], "memo": "x"}, "params.")
    expected = [compute_key_digest("acme", text) for text in ("7", " ann@EXAMPLE.com")]
    assert list_key_digests("acme", TOOL, values) == expected
    assert set(list_key_digests("other", TOOL, values)).isdisjoint(expected)


def test_a_long_list_never_displaces_the_business_key():
    addresses = [f"{index}@example.com" for index in range(1000)]
    values = Disclosures.bind({"to": addresses, "invoice": 7}, "params.")
    digests = list_key_digests("acme", TOOL, values)
    assert len(digests) == MAX_KEYS_PER_ACTION
    assert compute_key_digest("acme", "7") in digests
