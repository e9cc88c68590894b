"""A mandate with thousands of tools: its token, its children and its limits."""

import hashlib
import zlib

import pytest

from remit_contracts import limits
from remit_contracts.canonical_json import encode_base64url
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.keys import SigningKey
from remit_contracts.mandates import Hop, Token
from remit_contracts.permissions import Permission
from remit_contracts.tool_sets import ToolSetDetail
from remit_contracts.types import generate_id, get_current_time
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from remit_rules.delegation import create_child_mandate, create_root_mandate

ALLOW_ONE = {"params": {"id": "one"}}


def list_names(count, length=60):
    """Return names that compress worse than real ones."""
    return [hashlib.sha512(b"%d" % number).hexdigest()[:length] for number in range(count)]


def create_config(permissions):
    return parse_tenant_config(
        {
            "version": 1,
            "tenant": "acme",
            "sign_in": {"issuer": "local", "people": {"admin": "owner"}},
            "roles": {"owner": {"powers": "admin"}, "user": {}},
            "agents": {
                "assistant": {"owner": "admin", "roles": "user", "delegates_to": "assistant"}
            },
            "systems": {"api": {}},
            "tools": {
                name: {"kind": "write", "system": "api", "params": {"id": "string"}}
                for name in permissions
            },
            "tasks": {
                "assist": {
                    "purpose": "p",
                    "roles": "user",
                    "agents": "assistant",
                    "tools": permissions,
                }
            },
        }
    )


def create_hop():
    return Hop(mandate=generate_id(), agent="assistant", revocations=0)


def open_task(config):
    now = get_current_time()
    subject = AuthenticatedSubject(issuer="local", id="user", at=now)
    return create_root_mandate(config, "assist", {}, subject, generate_id(), create_hop(), now)


def test_a_token_holds_two_thousand_tools_and_keeps_their_constraints():
    names = list_names(2000)
    config = create_config({name: {} for name in names} | {"pay": ALLOW_ONE})
    mandate = open_task(config)
    key = SigningKey()
    compact = Token.issue(mandate, "salt", None, 0).sign(key)
    assert len(compact) < limits.TOKEN_BYTES

    received = Token.verify(compact, [key.id]).mandate
    assert received.to_disclosures("salt").digests == mandate.to_disclosures("salt").digests
    assert received.permissions["pay"] == [Permission(**ALLOW_ONE)]

    request = {names[0]: [Permission(**ALLOW_ONE)]}
    child = create_child_mandate(config, received, create_hop(), request, None, False)
    assert child.permissions == request


def test_a_small_mandate_lists_each_tool_in_its_token():
    token = Token.issue(open_task(create_config({"a": {}, "b": {}})), "salt", None, 0)
    assert token.dump_without_defaults()["authorization_details"] == [
        {"type": "remit_tool", "tool": "a"},
        {"type": "remit_tool", "tool": "b"},
    ]


@pytest.mark.parametrize(
    ("names", "permission", "limit_name"),
    [
        (list_names(300), ALLOW_ONE, "MANDATE_BYTES"),
        (list_names(1300, 128), {}, "MANDATE_TOOL_NAME_BYTES"),
        (list_names(12, 128), [{}] * 64, "TOKEN_BYTES"),
    ],
)
def test_a_template_that_could_never_open_is_refused(names, permission, limit_name):
    with pytest.raises(InvalidConfigError) as raised:
        create_config(dict.fromkeys(names, permission))
    (error,) = raised.value.errors
    assert error.place == ["tasks", "assist", "tools"]
    assert f"and {limit_name} is" in error.message


@pytest.mark.parametrize(
    "content",
    [b"names", zlib.compress(b"a b")[:-1], zlib.compress(b"a  b"), zlib.compress(b"a " * 10**6)],
    ids=["uncompressed", "truncated", "empty name", "too large"],
)
def test_a_malformed_tool_set_is_refused(content):
    with pytest.raises(ValueError, match="`tools` is not"):
        ToolSetDetail(type="remit_tool_set", tools=encode_base64url(content))
