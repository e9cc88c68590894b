"""Ed25519 keys, and the trust file that lists the services' public keys.

A key's id is its public key in base64url, so a signature always identifies its key.
"""

import os
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime
lazy import jwt
lazy from cryptography.hazmat.primitives import serialization
lazy from cryptography.hazmat.primitives.asymmetric.ed25519 import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
)
lazy from nacl.exceptions import CryptoError
lazy from nacl.signing import VerifyKey

from remit_contracts.canonical_json import decode_base64url, encode_base64url
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Model, PublicKey, ServiceName, get_current_time

_KEY_ID_CHARACTERS = 43


class SigningKey:
    """An Ed25519 private key. The attribute `id` is its public key in base64url.

    Args:
        private_key: The key to wrap. By default, a new key is generated.
    """

    def __init__(self, private_key: Ed25519PrivateKey | None = None) -> None:
        self._private_key = private_key or Ed25519PrivateKey.generate()
        self.id = encode_base64url(self._private_key.public_key().public_bytes_raw())
        self.for_jws = jwt.Key.load(self._private_key, "EdDSA")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load a key from an unencrypted PEM file.

        Raises:
            OSError: The file cannot be read.
            ValueError: The file does not hold an Ed25519 private key.
        """
        private_key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        if not isinstance(private_key, Ed25519PrivateKey):
            raise ValueError(f"{path} does not hold an Ed25519 private key")
        return cls(private_key)

    @classmethod
    def ensure(cls, path: Path) -> Self:
        """Load the key at `path`, first generating it if the file does not exist.

        A new file is readable only by its owner. Errors are those of `load`.
        """
        if not path.exists():
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            write_secret_file(path, pem.decode())
        return cls.load(path)

    def sign(self, message: bytes) -> bytes:
        """Return the Ed25519 signature of `message`."""
        return self._private_key.sign(message)


def write_secret_file(path: Path, text: str) -> None:
    """Write a file atomically and durably, readable only by its owner."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


@lru_cache(maxsize=4096)
def _decode_key_id(key_id: str) -> bytes:
    """Decode a key id, or raise `ValueError`, so that an id of another length is not cached."""
    if len(key_id) != _KEY_ID_CHARACTERS:
        raise ValueError(f"a key id has {_KEY_ID_CHARACTERS} characters")
    return decode_base64url(key_id)


def parse_public_key(key_id: str) -> Ed25519PublicKey:
    """Return the public key that `key_id` encodes, or raise `ValueError`."""
    return Ed25519PublicKey.from_public_bytes(_decode_key_id(key_id))


def check_signature(key_id: str, signature: bytes, message: bytes) -> None:
    """Raise `RefusalError` unless `signature` is the key's signature of `message`.

    This uses libsodium, which is faster than OpenSSL and rejects the weak keys under which any
    message would verify.
    """
    try:
        VerifyKey(_decode_key_id(key_id)).verify(message, signature)
    except CryptoError:
        raise RefusalError(ErrorCode.SIGNATURE_INVALID) from None


class Jwk(Model):
    """An RFC 8037 public key."""

    kty: Literal["OKP"]
    crv: Literal["Ed25519"]
    x: PublicKey

    @classmethod
    def from_key_id(cls, key_id: str) -> Jwk:
        """Return the JWK of the key that has this id."""
        return cls(kty="OKP", crv="Ed25519", x=key_id)


class Compromise(Model):
    """The record that a key is compromised.

    Evidence that the key sealed at or after `since` proves nothing. Services refuse its signatures
    from `refused_from` on.
    """

    since: AwareDatetime
    refused_from: AwareDatetime


class TrustedKey(Jwk):
    """A service's public key. `since` is when the service began to sign with it."""

    kid: PublicKey
    service: ServiceName
    since: AwareDatetime | None = None
    compromised: Compromise | None = None

    def is_accepted(self, time: datetime) -> bool:
        """Return whether services accept a signature by this key that arrives at `time`."""
        return self.compromised is None or time < self.compromised.refused_from


class Trust(Model):
    """The content of `trust.json`: a JWK Set of every service's past and present public keys.

    Load one with `Trust.model_validate_json(text)`, or fetch it with `Person.get_trust`.
    """

    version: Literal[1]
    keys: list[TrustedKey]

    @cached_property
    def by_id(self) -> dict[str, TrustedKey]:
        """The keys, by key id."""
        return {key.x: key for key in self.keys}

    def get_active_key_ids(self, service: ServiceName) -> list[str]:
        """Return the ids of the keys of `service` whose signatures are accepted now."""
        return [
            key.x
            for key in self.keys
            if key.service == service and key.is_accepted(get_current_time())
        ]

    def get_all_key_ids(self, service: ServiceName) -> list[str]:
        """Return the ids of all keys of `service`, including compromised ones."""
        return [key.x for key in self.keys if key.service == service]

    def check_not_compromised(self, key_id: str, signed_at: datetime) -> None:
        """Check that a key was not compromised at `signed_at`, the time that evidence states.

        Raises:
            RefusalError: The key was compromised at or before `signed_at`.
            KeyError: `key_id` is not in the trust file.
        """
        compromise = self.by_id[key_id].compromised
        if compromise and signed_at >= compromise.since:
            since = f"{compromise.since:%Y-%m-%d %H:%M:%S%z}"
            raise RefusalError(
                ErrorCode.KEY_UNKNOWN, f"signed with a key that is compromised since {since}"
            )

    def with_key(self, service: ServiceName, key_id: str, since: datetime | None = None) -> Trust:
        """Return a copy that also lists `key_id` for `service`, in use from `since`."""
        key = TrustedKey(
            kty="OKP", crv="Ed25519", x=key_id, kid=key_id, service=service, since=since
        )
        return Trust(version=1, keys=[*self.keys, key])

    def to_json(self) -> str:
        """Return the text of `trust.json`."""
        return self.model_dump_json(indent=2, exclude_none=True)


def get_key_file_path(directory: Path, service: ServiceName) -> Path:
    """Return the path of a service's private key under `directory`.

    Each service has its own subdirectory, so that a container can mount only that.
    """
    return directory / "keys" / service / "key.pem"


def get_next_key_file_path(key_file: Path) -> Path:
    """Return the path of the key that replaces `key_file` during a rotation."""
    return key_file.with_suffix(".next.pem")
