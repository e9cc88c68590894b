"""An issuer whose keys are in the configuration, as for a private Kubernetes cluster."""

import asyncio
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from remit_contracts.error_codes import RefusalError
from remit_contracts.tenant_config import Issuer
from remit_runtime.auth.jwt_verifier import JwtVerifier
from tests.helpers.identity import MockIssuer


def test_only_the_configured_keys_verify_and_nothing_is_fetched():
    server = SimpleNamespace(url="https://cluster.test", responses={})
    cluster = MockIssuer(server, "ES256")
    issuer = Issuer(issuer=server.url, jwks=server.responses["/keys"])
    verifier = JwtVerifier(None, None)
    assert asyncio.run(verifier.verify(cluster.issue_token("pod"), issuer))["sub"] == "pod"
    cluster.rotate_key()
    with pytest.raises(RefusalError, match="none of the issuer's keys"):
        asyncio.run(verifier.verify(cluster.issue_token("pod"), issuer))


@pytest.mark.parametrize(
    "key", [{"kty": "oct", "k": "a"}, {"kty": "RSA", "n": "a", "e": "a", "d": "a"}, {"kty": "RSA"}]
)
def test_a_private_or_incomplete_key_is_refused(key):
    with pytest.raises(ValidationError):
        Issuer(issuer="https://cluster.test", jwks={"keys": [key]})
