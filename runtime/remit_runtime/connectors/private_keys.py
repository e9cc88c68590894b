"""Uses a tenant's private keys: for TLS client authentication, and to sign JWT assertions."""

import ssl
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from remit_contracts.canonical_json import encode_base64url
from remit_contracts.credentials import Assertion
from remit_contracts.types import Json, get_current_time
from remit_runtime.auth.secret_store import PemSecret
from remit_runtime.errors import DependencyUnavailableError

_CACHED_KEY_COUNT = 256
_MIN_RSA_KEY_BITS = 2048
_ALGORITHMS_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _ClientCertificate(NamedTuple):
    ssl_context: ssl.SSLContext
    valid_from: datetime
    valid_until: datetime


class _SigningKey(NamedTuple):
    key: jwt.Key
    headers: dict[str, str]


@lru_cache(_CACHED_KEY_COUNT)
def _load_client_certificate(secret: PemSecret) -> _ClientCertificate:
    certificate = x509.load_pem_x509_certificate(secret.content)
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    # Without a password, OpenSSL would prompt for that of an encrypted key.
    context.load_cert_chain(secret.path, password="")
    return _ClientCertificate(
        context, certificate.not_valid_before_utc, certificate.not_valid_after_utc
    )


def get_client_ssl_context(secret: PemSecret) -> ssl.SSLContext:
    """Return a context that presents the certificate in `secret`.

    Under TLS 1.3 a server rejects a certificate only after the request is written, which would
    leave the attempt in doubt. So an expired one is refused here.
    """
    try:
        certificate = _load_client_certificate(secret)
    except OSError, ValueError:
        raise DependencyUnavailableError(
            f"the secret {secret.path.name} is not a certificate with its unencrypted key, in PEM"
        ) from None
    if not certificate.valid_from <= get_current_time() <= certificate.valid_until:
        raise DependencyUnavailableError(
            f"the certificate in the secret {secret.path.name} has expired or is not yet valid"
        )
    return certificate.ssl_context


@lru_cache(_CACHED_KEY_COUNT)
def _load_signing_key(secret: PemSecret, rsa_algorithm: str | None) -> _SigningKey:
    private_key = load_pem_private_key(secret.content, None)
    if isinstance(private_key, rsa.RSAPrivateKey) and private_key.key_size >= _MIN_RSA_KEY_BITS:
        algorithm = rsa_algorithm or "RS256"
    elif isinstance(private_key, ec.EllipticCurvePrivateKey) and not rsa_algorithm:
        algorithm = _ALGORITHMS_BY_CURVE[private_key.curve.name]
    elif isinstance(private_key, ed25519.Ed25519PrivateKey) and not rsa_algorithm:
        algorithm = "EdDSA"
    else:
        raise ValueError("unsupported key")
    headers = {}
    if b"BEGIN CERTIFICATE" in secret.content:
        # Entra finds a client's key by its certificate's thumbprint (RFC 7515, section 4.1.8).
        certificate = x509.load_pem_x509_certificate(secret.content)
        headers["x5t#S256"] = encode_base64url(certificate.fingerprint(hashes.SHA256()))
    return _SigningKey(jwt.Key.load(private_key, algorithm), headers)


def sign_assertion(secret: PemSecret, assertion: Assertion, claims: dict[str, Json]) -> str:
    """Return `claims` as a JWT that is signed with the key in `secret`."""
    try:
        key, headers = _load_signing_key(secret, assertion.algorithm)
    except KeyError, TypeError, ValueError, UnsupportedAlgorithm:
        raise DependencyUnavailableError(
            f"the secret {secret.path.name} is not an unencrypted RSA key of {_MIN_RSA_KEY_BITS} "
            "bits or more or, without `algorithm`, a NIST curve or Ed25519 key"
        ) from None
    if assertion.key_id:
        headers = headers | {"kid": assertion.key_id}
    return jwt.encode(claims, key, headers=headers)
