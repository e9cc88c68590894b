"""Obtains and caches OAuth access tokens: a client's own, and those for a subject."""

import asyncio
import base64
import math
import re
import ssl
import time
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from typing import Literal, NamedTuple
from urllib.parse import quote_plus, urlencode

from remit_contracts import limits
from remit_contracts.credentials import Assertion, OAuthClient
from remit_contracts.types import Json, generate_id
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_rules.connectors.requests import FORM_CONTENT_TYPE
from remit_rules.templates import get_by_path
from remit_runtime.auth.secret_store import SecretStore
from remit_runtime.connectors.http_client import RequestNotSentError, RestrictedHttpClient
from remit_runtime.connectors.private_keys import sign_assertion

_TOKEN_EXPIRY_MARGIN_S = 30
_DEFAULT_TOKEN_TTL_S = 60
# Bounds how long a token outlives a change that the provider makes to the person's account.
_MAX_SUBJECT_TOKEN_TTL_S = 300
_ASSERTION_TTL_S = 60
# Each `apply` can name new clients, and each subject has a token. An eviction costs one request.
_CACHED_TOKEN_COUNT = 2048
# Only such a code is quoted from an error response, since free text could echo a credential.
_ERROR_CODE = re.compile(r"[a-z]{1,16}(_[a-z]{1,16}){1,3}")
_CLIENT_OR_SERVER_ERRORS = ("invalid_client", "server_error", "temporarily_unavailable")


class TokenEndpointError(RequestNotSentError):
    """The token endpoint issued no token, for a reason that affects every subject."""


class SubjectRefusedError(RequestNotSentError):
    """The request cannot be made for this subject. It may still be possible for others."""


class SubjectGrant(NamedTuple):
    """A request for the token of `account`, which is a subject's id at the token endpoint."""

    grant_type: Literal["jwt_bearer", "token_exchange"]
    assertion: Assertion
    account: str


class TokenKey(NamedTuple):
    """All that determines a token. Without `subject_grant`, it is the client's own."""

    tenant: str
    client: OAuthClient
    subject_grant: SubjectGrant | None = None
    client_certificate: str | None = None


@dataclass(slots=True)
class _CachedToken:
    """An access token, and the lock on renewing it."""

    value: str = ""
    renew_at_monotonic: float = -math.inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


def encode_basic_credentials(user: str, password: str) -> str:
    """Return the value that follows `Basic` in an `Authorization` header."""
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _create_token_error(key: TokenKey, response: OutboundResponse) -> RequestNotSentError:
    error_code = str(get_by_path(response.json, "error"))
    detail = f"the token endpoint answered {response.status} without a token"
    if not _ERROR_CODE.fullmatch(error_code):
        return TokenEndpointError(detail, response)
    is_refusal = response.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN)
    if key.subject_grant and is_refusal and error_code not in _CLIENT_OR_SERVER_ERRORS:
        return SubjectRefusedError(f"{detail} for the subject ({error_code})")
    return TokenEndpointError(f"{detail} ({error_code})", response)


def _parse_access_token(key: TokenKey, response: OutboundResponse) -> str:
    value = get_by_path(response.json, "access_token")
    if response.status != HTTPStatus.OK or not isinstance(value, str) or not value:
        raise _create_token_error(key, response)
    if len(value) > limits.ACCESS_TOKEN_CHARACTERS or not value.isprintable():
        raise TokenEndpointError(
            f"an access token may have at most {limits.ACCESS_TOKEN_CHARACTERS} characters, "
            "and no control character"
        )
    return value


def _compute_reuse_period_s(key: TokenKey, response: OutboundResponse) -> float:
    expires_in = str(get_by_path(response.json, "expires_in"))
    ttl_s = float(expires_in) if expires_in.isdecimal() else _DEFAULT_TOKEN_TTL_S
    if key.subject_grant:
        ttl_s = min(ttl_s, _MAX_SUBJECT_TOKEN_TTL_S)
    return max(ttl_s - _TOKEN_EXPIRY_MARGIN_S, ttl_s / 2)


class AccessTokenCache:
    """Holds each token, in memory only, until it expires or is discarded."""

    def __init__(self, http_client: RestrictedHttpClient, secrets: SecretStore) -> None:
        self._http_client = http_client
        self._secrets = secrets
        self._get_cached_token = lru_cache(_CACHED_TOKEN_COUNT)(lambda _key: _CachedToken())

    async def get_token(
        self, key: TokenKey, deadline: float, ssl_context: ssl.SSLContext | None = None
    ) -> str:
        """Return the token for `key`, and request it first if necessary."""
        token: _CachedToken = self._get_cached_token(key)
        async with token.lock:
            if time.monotonic() >= token.renew_at_monotonic:
                request = self.build_token_request(key)
                response = await self._http_client.send(request, deadline, ssl_context)
                token.value = _parse_access_token(key, response)
                token.renew_at_monotonic = time.monotonic() + _compute_reuse_period_s(key, response)
            return token.value

    def discard_token(self, key: TokenKey) -> None:
        """Make the next `get_token` request a new token."""
        self._get_cached_token(key).renew_at_monotonic = -math.inf

    def build_token_request(self, key: TokenKey) -> OutboundRequest:
        """Return the request to the token endpoint, with the client's authentication."""
        client = key.client
        headers = {"Content-Type": FORM_CONTENT_TYPE, "Accept": "application/json"}
        targets = {"scope": client.scope, "audience": client.audience, "resource": client.resource}
        form = self._build_grant(key) | {name: value for name, value in targets.items() if value}
        secret = self._secrets.get(key.tenant, client.secret) if client.secret else None
        if secret and client.auth_method == "client_secret_basic":
            encoded = encode_basic_credentials(quote_plus(client.client_id), quote_plus(secret))
            headers["Authorization"] = f"Basic {encoded}"
        else:
            form["client_id"] = client.client_id
            if secret:
                form["client_secret"] = secret
        if client.private_key_jwt:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = self._sign_claims(
                key, client.private_key_jwt, {"sub": client.client_id}
            )
        return OutboundRequest("POST", client.token_url, headers, urlencode(form).encode())

    def _build_grant(self, key: TokenKey) -> dict[str, str]:
        """Return the form fields of RFC 6749 section 4.4, RFC 7523 section 2.1 or RFC 8693."""
        grant = key.subject_grant
        if grant is None:
            return {"grant_type": "client_credentials"}
        claims = {"sub": grant.account}
        if key.client.scope:
            # Some providers read the scope only from the assertion.
            claims["scope"] = key.client.scope
        signed_assertion = self._sign_claims(key, grant.assertion, claims)
        if grant.grant_type == "jwt_bearer":
            return {
                "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
                "assertion": signed_assertion,
            }
        return {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": signed_assertion,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        }

    def _sign_claims(self, key: TokenKey, assertion: Assertion, claims: dict[str, Json]) -> str:
        issued_at = int(time.time())
        common_claims = {
            "iss": assertion.issuer or key.client.client_id,
            "aud": assertion.audience or key.client.token_url,
            "jti": generate_id(),
            "iat": issued_at,
            "nbf": issued_at,
            "exp": issued_at + _ASSERTION_TTL_S,
        }
        secret = self._secrets.get_pem(key.tenant, assertion.key)
        return sign_assertion(secret, assertion, common_claims | claims)
