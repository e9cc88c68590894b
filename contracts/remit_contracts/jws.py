"""Compact JWS, for the documents that third parties create or verify.

Each kind of document has its own `typ`, so one kind cannot be substituted for another.
"""

from collections.abc import Container
from functools import cache
from typing import ClassVar, NamedTuple, Self

from pydantic import ValidationError
lazy import jwt

from remit_contracts.caching import cache_by_size
from remit_contracts.canonical_json import decode_base64url, parse_json
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.keys import SigningKey, check_signature, parse_public_key
from remit_contracts.types import Json, Model, format_first_error

_CACHED_HEADER_CHARACTERS = 256 * 1024


@cache
def _get_jws() -> jwt.PyJWS:
    return jwt.PyJWS(algorithms=["EdDSA"])


def get_jwt_errors() -> tuple[type[Exception], ...]:
    """Return what PyJWT raises for a bad token. It leaves some built-in exceptions unwrapped."""
    return jwt.PyJWTError, TypeError, ValueError, RecursionError


class _Header(NamedTuple):
    key_id: str
    typ: object


@cache_by_size(_CACHED_HEADER_CHARACTERS, get_size=len)
def _parse_header(encoded: str) -> _Header:
    """Parse and validate a JWS header.

    PyJWT is needed only for the header. The rest of a JWS is one signature over its own text.
    """
    try:
        header = _get_jws().get_unverified_header(f"{encoded}..")
    except get_jwt_errors():
        raise RefusalError(ErrorCode.MALFORMED, "not a compact JWS") from None
    if header.get("alg") != "EdDSA":
        raise RefusalError(ErrorCode.UNSIGNED, "the JWS is not signed with EdDSA")
    if "crit" in header or "b64" in header:
        raise RefusalError(ErrorCode.MALFORMED, "a JWS here has no extensions")
    key_id = str(header.get("kid"))
    try:
        parse_public_key(key_id)
    except ValueError:
        raise RefusalError(
            ErrorCode.KEY_UNKNOWN, "`kid` is not an Ed25519 public key in base64url"
        ) from None
    return _Header(key_id, header.get("typ"))


def get_signer_key_id(compact: str) -> str:
    """Return the `kid` of a JWS, without verifying its signature."""
    return _parse_header(compact.partition(".")[0]).key_id


def verify_payload(compact: str, typ: str) -> tuple[str, bytes]:
    """Verify a JWS's signature and `typ`, and return the signer's key id and the payload.

    The caller must decide whether to trust the signer.
    """
    key_id, actual_typ = _parse_header(compact.partition(".")[0])
    try:
        header, payload, signature = compact.split(".")
        check_signature(key_id, decode_base64url(signature), f"{header}.{payload}".encode())
        if actual_typ != typ:
            raise RefusalError(ErrorCode.MALFORMED, f"`typ` is not {typ}")
        return key_id, decode_base64url(payload)
    except ValueError:
        raise RefusalError(ErrorCode.MALFORMED, "not a compact JWS") from None


def sign_payload(payload: bytes, typ: str, key: SigningKey) -> str:
    """Sign `payload` with `key`, and return a compact JWS of type `typ`."""
    return _get_jws().encode(payload, key.for_jws, headers={"typ": typ, "kid": key.id})


class Claims(Model):
    """The payload of one kind of JWS."""

    TYP: ClassVar[str]

    def sign(self, key: SigningKey) -> str:
        """Return the claims as a compact JWS signed with `key`."""
        return sign_payload(self.model_dump_json(exclude_defaults=True).encode(), self.TYP, key)

    @classmethod
    def parse(cls, claims: Json) -> Self:
        """Validate decoded claims, or raise `RefusalError`."""
        try:
            return cls.model_validate(claims)
        except ValidationError as error:
            raise RefusalError(ErrorCode.MALFORMED, format_first_error(error)) from None

    @classmethod
    def verify(cls, compact: str, signers: Container[str]) -> Self:
        """Return the claims of a JWS signed by a key in `signers`, or raise `RefusalError`."""
        if get_signer_key_id(compact) not in signers:
            raise RefusalError(ErrorCode.KEY_UNKNOWN)
        _, payload = verify_payload(compact, cls.TYP)
        return cls.parse(parse_json(payload))
