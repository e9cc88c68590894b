"""Each kind of credential, as a loopback server receives it."""

import asyncio
import base64
import time
from datetime import timedelta
from ipaddress import ip_network
from urllib.parse import parse_qsl

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from pydantic import ValidationError

from remit_contracts.credentials import Credential, OnBehalfOf
from remit_contracts.identity import Subject
from remit_contracts.systems import System
from remit_contracts.tools import Call
from remit_contracts.types import get_current_time
from remit_examples.example_tenant import load_example_config
from remit_rules.config_validation import InvalidConfigError, parse_tenant_config
from remit_rules.connectors.messages import OutboundRequest
from remit_rules.connectors.requests import build_request
from remit_rules.templates import TemplateRenderError
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.http_client import RequestNotSentError, RestrictedHttpClient
from remit_runtime.connectors.oauth import SubjectRefusedError, TokenEndpointError
from remit_runtime.connectors.request_credentials import create_subject_credential
from remit_runtime.connectors.system_client import SystemClient
from tests.helpers.certificates import encode_private_key, serve_https
from tests.helpers.config_edits import add_custom_tool

RSA_KEY = rsa.generate_private_key(65537, 2048)
ON_BEHALF_OF = {
    "people_of": "local",
    "oauth": {"token_url": "https://localhost/token", "client_id": "remit"},
    "assertion": {"key": "key"},
}


@pytest.fixture
def send_all(tmp_path):
    """An async function that stores `secrets`, and requests `url` with each credential."""

    async def send(url, credentials, **secrets):
        for name, value in secrets.items():
            (tmp_path / f"acme.{name}").write_text(value)
        http_client = RestrictedHttpClient([ip_network("127.0.0.1")])
        client = SystemClient(http_client, SecretStore(tmp_path), None)
        try:
            return [
                await client.send(
                    "acme", credential, OutboundRequest("GET", url), time.monotonic() + 30
                )
                for credential in credentials
            ]
        finally:
            await http_client.close()

    return send


@pytest.fixture
def oauth(mock_server):
    """The settings of a client, at a token endpoint that issues a token to anybody."""
    mock_server.responses["/token"] = {"access_token": "issued-token"}
    return {"token_url": f"{mock_server.url}/token?sap-client=100", "client_id": "remit"}


def list_token_forms(mock_server):
    return [
        dict(parse_qsl(request.body.decode())) for request in mock_server.get_requests("/token")
    ]


def decode_assertion(token, private_key, audience):
    algorithm = jwt.get_unverified_header(token)["alg"]
    key = jwt.Key.load(private_key.public_key(), algorithm)
    return jwt.decode(token, key, [algorithm], audience=audience, issuer="remit")


@pytest.mark.parametrize(
    ("basic", "expected_pair", "expected_echo"),
    [
        ({"user": "example-key", "password": "dummy"}, "example-key:x", "[secret]"),
        ({"user_secret": "key", "password": "dummy"}, "example-key:x", "[secret]"),
        ({"user_secret": "key"}, "example-key:", "[secret]:"),
    ],
)
def test_an_api_key_can_be_the_basic_user(
    send_all, mock_server, basic, expected_pair, expected_echo
):
    mock_server.responses["/"] = {"text": "x marks the box", "echo": expected_pair}
    sending = send_all(mock_server.url, [Credential(basic=basic)], key="example-key", dummy="x")
    (response,) = asyncio.run(sending)
    encoded = base64.b64encode(expected_pair.encode()).decode()
    assert mock_server.requests[0].headers["Authorization"] == f"Basic {encoded}"
    assert response.json == {"text": "x marks the box", "echo": expected_echo}


def test_a_token_that_is_too_short_to_redact_is_not_sent(send_all, mock_server):
    with pytest.raises(RequestNotSentError, match="8 or more"):
        asyncio.run(send_all(mock_server.url, [Credential(bearer="token")], token="x"))


def test_a_client_secret_can_be_posted_with_an_audience_and_a_resource(
    send_all, mock_server, oauth
):
    targets = {"audience": "https://api.test/", "resource": "urn:a&b"}
    client = oauth | targets | {"secret": "secret", "auth_method": "client_secret_post"}
    asyncio.run(send_all(mock_server.url, [Credential(oauth=client)], secret="a&b=c d+e"))
    token_request, request = mock_server.requests
    assert list_token_forms(mock_server) == [
        targets
        | {"grant_type": "client_credentials", "client_id": "remit", "client_secret": "a&b=c d+e"}
    ]
    assert token_request.query == {"sap-client": "100"}
    assert "Authorization" not in token_request.headers
    assert request.headers["Authorization"] == "Bearer issued-token"


@pytest.mark.parametrize(
    ("private_key", "algorithm", "expected_algorithm"),
    [
        (RSA_KEY, None, "RS256"),
        (RSA_KEY, "PS256", "PS256"),
        (ec.generate_private_key(ec.SECP384R1()), None, "ES384"),
        (ed25519.Ed25519PrivateKey.generate(), None, "EdDSA"),
    ],
)
def test_a_client_authenticates_with_a_jwt(
    send_all, mock_server, oauth, private_key, algorithm, expected_algorithm
):
    client = oauth | {"private_key_jwt": {"key": "key", "key_id": "k1", "algorithm": algorithm}}
    key_text = encode_private_key(private_key)
    asyncio.run(send_all(mock_server.url, [Credential(oauth=client)], key=key_text))
    (form,) = list_token_forms(mock_server)
    header = jwt.get_unverified_header(form["client_assertion"])
    claims = decode_assertion(form["client_assertion"], private_key, oauth["token_url"])
    assert (header["alg"], header["kid"]) == (expected_algorithm, "k1")
    assert (claims["sub"], claims["exp"] - claims["iat"]) == ("remit", 60)


def test_a_token_exchange_names_each_subject_and_caches_its_token(send_all, mock_server, oauth):
    settings = OnBehalfOf(**ON_BEHALF_OF | {"oauth": oauth, "grant_type": "token_exchange"})
    credentials = [
        create_subject_credential(settings, Subject(issuer="local", id=name))
        for name in ("ann", "bob", "ann")
    ]
    asyncio.run(send_all(mock_server.url, credentials, key=encode_private_key(RSA_KEY)))
    forms = list_token_forms(mock_server)
    claims = [
        decode_assertion(form["subject_token"], RSA_KEY, oauth["token_url"]) for form in forms
    ]
    assert [assertion["sub"] for assertion in claims] == ["ann", "bob"]
    assert forms[0]["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
    with pytest.raises(SubjectRefusedError, match="only the people of local"):
        create_subject_credential(settings, Subject(issuer="https://other.test", id="ann"))


@pytest.mark.parametrize(
    ("status", "error", "expected_type"),
    [
        (400, "invalid_grant", SubjectRefusedError),
        (403, "access_denied", SubjectRefusedError),
        (400, "invalid_client", TokenEndpointError),
        (401, "unauthorized_client", TokenEndpointError),
        (403, "blocked hunter22", TokenEndpointError),
        (503, "invalid_grant", TokenEndpointError),
    ],
)
def test_a_subjects_refusal_is_told_from_an_outage(
    send_all, mock_server, oauth, status, error, expected_type
):
    mock_server.responses["/token"] = (status, {"error": error, "error_description": "hunter22"})
    settings = OnBehalfOf(**ON_BEHALF_OF | {"oauth": oauth})
    credential = create_subject_credential(settings, Subject(issuer="local", id="ann"))
    with pytest.raises(expected_type) as exc_info:
        asyncio.run(send_all(mock_server.url, [credential], key=encode_private_key(RSA_KEY)))
    assert "hunter22" not in str(exc_info.value)
    assert mock_server.get_requests("/") == []


def test_a_client_certificate_is_presented_only_for_its_own_credential(
    send_all, tmp_path, monkeypatch
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    certificates = {
        "first": authority.issue_cert("first.test"),
        "second": authority.issue_cert("second.test"),
        "expired": authority.issue_cert("old.test", not_after=get_current_time() - timedelta(1)),
    }
    secrets = {
        name: certificate.private_key_and_cert_chain_pem.bytes().decode()
        for name, certificate in certificates.items()
    } | {"bare": encode_private_key(RSA_KEY)}

    async def run():
        async with serve_https(authority, "127.0.0.1", asks_for_certificate=True) as (
            port,
            requests,
        ):
            url = f"https://127.0.0.1:{port}/"
            client = {"token_url": f"{url}token", "client_id": "remit"}
            credentials = [
                Credential(client_certificate="first"),
                Credential(client_certificate="second", oauth=client),
            ]
            responses = await send_all(url, credentials, **secrets)
            assert [response.json["client"] for response in responses] == [
                ["first.test"],
                ["second.test"],
            ]
            for name, message in (
                ("expired", "expired"),
                ("bare", "not a cert"),
                ("no", "missing"),
            ):
                with pytest.raises(RequestNotSentError, match=message):
                    await send_all(url, [Credential(client_certificate=name)])
            assert [request.path for request in requests] == ["/", "/token", "/"]

    asyncio.run(run())


def test_a_systems_query_follows_each_calls_path():
    system = System(url="https://erp.test/api/?sap-client=100")
    request = build_request(system, Call(path="/orders", query={"top": "1"}), {})
    assert request.url == "https://erp.test/api/orders?sap-client=100&top=1"
    with pytest.raises(TemplateRenderError, match="already set"):
        build_request(system, Call(path="/orders", query={"sap-client": "200"}), {})


@pytest.mark.parametrize(
    "query",
    [
        "sig=hunter22",
        "a=1&CODE=hunter22",
        "s%69g=hunter22",
        "access_token=hunter22",
        f"x=hunter22{'Ab' * 12}",
    ],
)
def test_a_secret_in_a_configured_url_is_refused_and_not_quoted(query):
    config = load_example_config("shop") | {
        "notify": {"url": f"https://a.test/?{query}", "secret": "s"}
    }
    with pytest.raises(InvalidConfigError) as exc_info:
        parse_tenant_config(config)
    assert "api_key" in exc_info.value.errors[0].message
    assert "hunter22" not in str(exc_info.value.errors)


@pytest.mark.parametrize(
    "credential",
    [
        {"basic": {"user": "ann"}},
        {"basic": {"user": "ann", "user_secret": "key", "password": "p"}},
        {"oauth": ON_BEHALF_OF["oauth"]},
        {"oauth": ON_BEHALF_OF["oauth"] | {"secret": "s", "private_key_jwt": {"key": "k"}}},
    ],
)
def test_an_incomplete_or_ambiguous_credential_is_refused(credential):
    with pytest.raises(ValidationError):
        Credential(**credential)


@pytest.mark.parametrize(
    ("tool", "settings", "expected_place"),
    [
        ({"undo": {"path": "/undo"}}, {}, ["tools", "do", "undo"]),
        (
            {
                "doubt": {
                    "mode": "lookup",
                    "lookup": {"path": "/$action", "matches": "a", "closes": True},
                }
            },
            {},
            ["tools", "do", "doubt"],
        ),
        ({"call": None}, {}, ["tools", "do", "system"]),
        ({}, {"people_of": "other"}, ["systems", "wiki", "on_behalf_of", "people_of"]),
        ({}, {"grants": {"other": "robot"}}, ["systems", "wiki", "on_behalf_of", "grants"]),
        (
            {},
            {"client_certificate": "c"},
            ["systems", "wiki", "on_behalf_of", "client_certificate"],
        ),
    ],
)
def test_settings_that_cannot_work_on_behalf_of_a_person_are_refused(
    tool, settings, expected_place
):
    config = load_example_config("shop")
    config["systems"]["wiki"] = {"url": "http://localhost", "on_behalf_of": ON_BEHALF_OF | settings}
    add_custom_tool(tool | {"system": "wiki"})(config)
    with pytest.raises(InvalidConfigError) as exc_info:
        parse_tenant_config(config)
    assert expected_place in [error.place for error in exc_info.value.errors]
