"""Distinguishing a person's token from a program's, for the common identity providers."""

import time

import pytest

from remit_contracts.error_codes import RefusalError
from remit_contracts.tenant_config import Provider
from remit_runtime.auth.person_tokens import build_authenticated_subject

ENTRA = {"tid": "tenant-1", "oid": "object-1"}
PROGRAM_CLAIMS = {
    "Keycloak": {"sub": "3f1c", "azp": "bot", "preferred_username": "service-account-bot"},
    "Keycloak without the profile scope": {
        "sub": "3f1c",
        "azp": "bot",
        "clientHost": "127.0.0.1",
        "client_id": "bot",
    },
    "Keycloak, lightweight": {"sub": "3f1c", "azp": "bot", "jti": "trltcc:0b7e"},
    "Entra v2": ENTRA | {"sub": "object-1", "azp": "app-1", "roles": ["Tasks.Write"]},
    "Entra v1": ENTRA | {"sub": "object-1", "appid": "app-1"},
    "Entra with idtyp": {"sub": "object-1", "idtyp": "app"},
    "Okta": {"sub": "0oa1", "cid": "0oa1", "scp": ["remit"]},
    "Okta with a custom sub": {"sub": "nightly-job", "cid": "0oa1"},
    "Auth0": {"sub": "abc@clients", "azp": "abc", "gty": "client-credentials"},
    "Auth0, RFC 9068": {"sub": "abc@clients", "client_id": "abc"},
    "Google with a key file": {"sub": "1084", "azp": "job@project.iam.gserviceaccount.com"},
    "Google from the metadata server": {"sub": "1084", "azp": "1084"},
    "Google with an email": {"sub": "1084", "email": "1-compute@developer.gserviceaccount.com"},
}
PERSON_CLAIMS = {
    "Keycloak": {"sub": "3f1c", "azp": "portal", "preferred_username": "ann", "jti": "onrtac:0b7e"},
    "Entra access token": ENTRA | {"sub": "pairwise-1", "azp": "app-1", "scp": "remit"},
    "Entra ID token": ENTRA | {"sub": "pairwise-2"},
    "Okta access token": {"sub": "ann@acme.example", "cid": "0oa1", "uid": "00u1"},
    "Okta ID token": {"sub": "00u1"},
    "Auth0": {"sub": "auth0|77", "azp": "abc", "gty": "password"},
    "Google": {"sub": "1084", "azp": "7.apps.googleusercontent.com", "email": "ann@acme.example"},
    "RFC 9068": {"sub": "ann", "client_id": "portal"},
}


def authenticate(claims, **provider):
    """Return the subject that a fresh token with `claims` signs in as."""
    return build_authenticated_subject(
        claims | {"iat": time.time()}, Provider(issuer="https://id.example", **provider), None
    )


@pytest.mark.parametrize("name", PROGRAM_CLAIMS)
def test_a_programs_token_is_refused(name):
    with pytest.raises(RefusalError, match="a program's token"):
        authenticate(PROGRAM_CLAIMS[name])


@pytest.mark.parametrize("name", PERSON_CLAIMS)
def test_a_persons_token_is_accepted(name):
    subject = authenticate(PERSON_CLAIMS[name])
    assert subject.id == PERSON_CLAIMS[name]["sub"]


@pytest.mark.parametrize(
    ("provider", "claim", "expected"), [("Entra", "oid", "object-1"), ("Okta", "uid", "00u1")]
)
def test_the_access_token_and_the_id_token_name_one_subject(provider, claim, expected):
    tokens = [PERSON_CLAIMS[f"{provider} access token"], PERSON_CLAIMS[f"{provider} ID token"]]
    subject_ids = {authenticate(token, subject_claim=claim).id for token in tokens}
    assert subject_ids == {expected}


@pytest.mark.parametrize(
    "verification", [{}, {"email_verified": False}, {"email_verified": "false"}]
)
def test_an_email_address_must_be_verified(verification):
    claims = {"sub": "1", "email": "cfo@acme.example"}
    subject = authenticate(claims | {"email_verified": True}, subject_claim="email")
    assert subject.id == "cfo@acme.example"

    with pytest.raises(RefusalError, match="email_verified"):
        authenticate(claims | verification, subject_claim="email")


def test_required_claims_must_be_present_and_equal():
    required = {"required_claims": {"hd": "acme.example"}}
    subject = authenticate({"sub": "1", "hd": "acme.example"}, **required)
    assert subject.id == "1"

    for claims in ({"sub": "1"}, {"sub": "1", "hd": "other.example"}):
        with pytest.raises(RefusalError, match="`hd`"):
            authenticate(claims, **required)


@pytest.mark.parametrize(
    ("groups_claim", "claims", "expected_groups"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["a", "other"]}}, ["a"]),
        ("resource_access.my.app.roles", {"resource_access": {"my.app": {"roles": ["b"]}}}, ["b"]),
        ("https://example.com/roles", {"https://example.com/roles": "a"}, ["a"]),
        (["groups", "roles"], {"groups": ["b"], "roles": ["a"]}, ["a", "b"]),
        ("realm_access.roles", {"realm_access": ["a"]}, []),
    ],
)
def test_groups_come_from_nested_and_several_claims(groups_claim, claims, expected_groups):
    groups = {"a": "role", "b": "role"}
    subject = authenticate({"sub": "ann"} | claims, groups_claim=groups_claim, groups=groups)
    assert subject.groups == expected_groups
