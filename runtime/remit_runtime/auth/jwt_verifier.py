"""Checks tokens from outside issuers: OIDC providers, SPIFFE and Kubernetes."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any

import jwt
from yarl import URL

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import LOCAL_ISSUER
from remit_contracts.jws import get_jwt_errors
from remit_contracts.keys import Jwk
from remit_contracts.tenant_config import Issuer
from remit_rules.connectors.messages import OutboundRequest
from remit_runtime.auth.issuer_key_cache import IssuerKeyCache
from remit_runtime.connectors.http_client import RestrictedHttpClient
from remit_runtime.errors import DependencyUnavailableError

Claims = dict[str, Any]

_ALGORITHMS_BY_KEY_TYPE = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "EC": ("ES256", "ES384", "ES512"),
    "OKP": ("EdDSA",),
}
_FETCH_TIMEOUT_S = 5
# Each `apply` can name new issuers.
_CACHED_ISSUER_COUNT = 2048


def decode_unverified_claims(token: str) -> Claims:
    """Return a token's claims without verifying anything."""
    try:
        return dict(jwt.decode(token, options={"verify_signature": False}))
    except get_jwt_errors():
        raise RefusalError(ErrorCode.SIGN_IN_INVALID, "the token is not a JWT") from None


def _fits_algorithm(key: Claims, algorithm: object) -> bool:
    allowed_algorithms = _ALGORITHMS_BY_KEY_TYPE.get(key.get("kty", ""), ())
    return algorithm in allowed_algorithms and key.get("alg", algorithm) == algorithm


def _select_signing_keys(keys: list[Any]) -> list[Claims]:
    return [
        key
        for key in keys
        if isinstance(key, dict) and key.get("use", "sig") in ("sig", "jwt-svid")
    ]


def _decode_token(token: str, key: Claims, algorithm: str, issuer: Issuer) -> Claims:
    # `use` was checked when the key was fetched, and SPIFFE has a value of its own for it.
    key_fields = {name: value for name, value in key.items() if name != "use"}
    # A JWT-SVID need not have `iss`, so the trust domain's keys alone identify its issuer.
    expected_issuer = None if issuer.issuer.startswith("spiffe:") else issuer.issuer
    claims = jwt.decode(
        token,
        jwt.PyJWK(key_fields, algorithm),
        [algorithm],
        options={"require": ["exp", "sub", "aud"]},
        audience=issuer.audience,
        issuer=expected_issuer,
        leeway=limits.CLOCK_SKEW_S,
    )
    return dict(claims)


@dataclass(slots=True)
class _IssuerState:
    """What has been fetched from one issuer."""

    key_cache: IssuerKeyCache = field(default_factory=IssuerKeyCache)
    has_pairwise_subjects: bool = False


class JwtVerifier:
    """Verifies tokens against their issuers' cached keys. `local_key` is the local stack's."""

    def __init__(self, http_client: RestrictedHttpClient, local_key: str | None) -> None:
        self._http_client = http_client
        self._local_key = local_key
        self._get_issuer_state = lru_cache(_CACHED_ISSUER_COUNT)(
            lambda _issuer_url, _jwks_url: _IssuerState()
        )

    def has_pairwise_subjects(self, issuer: Issuer) -> bool:
        """Return whether `issuer` last advertised only a `sub` that differs by application."""
        return self._get_issuer_state(issuer.issuer, issuer.jwks_url).has_pairwise_subjects

    async def verify(self, token: str, issuer: Issuer) -> Claims:
        """Return the claims of `token`. Refuse it unless `issuer` signed it for its audience."""
        problem = "none of the issuer's keys signed it"
        try:
            header = jwt.get_unverified_header(token)
            for key in await self._find_keys(issuer, header.get("kid")):
                if _fits_algorithm(key, header.get("alg")):
                    with suppress(jwt.InvalidSignatureError):
                        return _decode_token(token, key, header["alg"], issuer)
        except get_jwt_errors() as error:
            problem = str(error) if isinstance(error, jwt.InvalidTokenError) else "it is malformed"
        raise RefusalError(ErrorCode.SIGN_IN_INVALID, f"the token is not accepted: {problem}")

    async def _fetch_document(self, url_text: object) -> Claims:
        url = URL(str(url_text))
        if url.scheme != "https" and url.host not in ("127.0.0.1", "localhost", "::1"):
            raise RefusalError(ErrorCode.SIGN_IN_INVALID, "an issuer's keys must come over https")
        deadline = time.monotonic() + _FETCH_TIMEOUT_S
        response = await self._http_client.send(OutboundRequest("GET", str(url)), deadline)
        if response.status != HTTPStatus.OK or not isinstance(response.json, dict):
            detail = f"{url.host} answered {response.status} when asked for its keys"
            raise DependencyUnavailableError(detail)
        return response.json

    async def _fetch_keys(self, issuer: Issuer, state: _IssuerState) -> list[Claims]:
        jwks_url: object = issuer.jwks_url
        if jwks_url is None:
            discovery_url = f"{issuer.issuer.rstrip('/')}/.well-known/openid-configuration"
            metadata = await self._fetch_document(discovery_url)
            if metadata.get("issuer") != issuer.issuer:
                detail = "the provider's discovery document names another issuer"
                raise RefusalError(ErrorCode.SIGN_IN_INVALID, detail)
            state.has_pairwise_subjects = metadata.get("subject_types_supported") == ["pairwise"]
            jwks_url = metadata.get("jwks_uri")
        key_set = await self._fetch_document(jwks_url)
        if not isinstance(key_set.get("keys"), list):
            raise DependencyUnavailableError(f"{issuer.issuer} answered without a list of keys")
        return _select_signing_keys(key_set["keys"])

    async def _find_keys(self, issuer: Issuer, key_id: object) -> list[Claims]:
        """Return the keys of `issuer` that have `key_id`, or all of them if that is None."""
        if issuer.issuer == LOCAL_ISSUER:
            return [Jwk.from_key_id(self._local_key).model_dump()] if self._local_key else []
        if issuer.jwks:
            keys = _select_signing_keys(issuer.jwks.keys)
            return [key for key in keys if key_id in (None, key.get("kid"))]
        state = self._get_issuer_state(issuer.issuer, issuer.jwks_url)
        return await state.key_cache.find_keys(key_id, partial(self._fetch_keys, issuer, state))
