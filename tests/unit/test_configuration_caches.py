"""What a process keeps for names in a configuration does not grow with each `apply`."""

import asyncio
import json
import math
from unittest.mock import AsyncMock, Mock

import pytest

from remit_contracts import limits
from remit_contracts.credentials import OAuthClient
from remit_contracts.tenant_config import Issuer
from remit_rules.connectors.messages import OutboundResponse
from remit_runtime.auth import jwt_verifier
from remit_runtime.connectors import oauth
from remit_runtime.connectors.http_client import RequestNotSentError


def create_http_client(document):
    response = OutboundResponse(200, {}, json.dumps(document).encode())
    return Mock(send=AsyncMock(return_value=response))


def authorize_clients(access_token, client_ids):
    """Authorize a call as each of `client_ids`, and return the number of token requests."""
    http_client = create_http_client({"access_token": access_token, "expires_in": 3600})
    client = oauth.AccessTokenCache(http_client, Mock(get=lambda *_: "password"))
    for client_id in client_ids:
        settings = OAuthClient(token_url="https://localhost/token", client_id=client_id, secret="s")
        asyncio.run(client.get_token(oauth.TokenKey("acme", settings), math.inf))
    return http_client.send.await_count


def test_the_least_recently_used_access_token_is_evicted(monkeypatch):
    monkeypatch.setattr(oauth, "_CACHED_TOKEN_COUNT", 2)
    assert authorize_clients("token", "aba") == 2
    assert authorize_clients("token", "abca") == 4


def test_an_oversized_access_token_is_not_used():
    with pytest.raises(RequestNotSentError, match=str(limits.ACCESS_TOKEN_CHARACTERS)):
        authorize_clients("x" * (limits.ACCESS_TOKEN_CHARACTERS + 1), "a")


@pytest.mark.parametrize(("names", "expected_fetch_count"), [("aba", 2), ("abca", 4)])
def test_the_least_recently_used_issuer_is_evicted(monkeypatch, names, expected_fetch_count):
    monkeypatch.setattr(jwt_verifier, "_CACHED_ISSUER_COUNT", 2)
    http_client = create_http_client({"keys": [{"kid": "1"}]})
    verifier = jwt_verifier.JwtVerifier(http_client, None)
    for name in names:
        issuer = Issuer(issuer=f"https://localhost/{name}", jwks_url="https://localhost/keys")
        assert asyncio.run(verifier._find_keys(issuer, "1")) == [{"kid": "1"}]
    assert http_client.send.await_count == expected_fetch_count
