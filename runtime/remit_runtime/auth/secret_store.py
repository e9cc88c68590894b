"""A service's secrets: each in a file called `<tenant>.<name>`. Tenants know only the names."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from remit_runtime.errors import DependencyUnavailableError

_CACHE_TTL_S = 2
# Responses are searched for each secret, so it must be long enough not to occur by chance.
MIN_SECRET_LENGTH = 8


@dataclass(frozen=True, slots=True)
class PemSecret:
    """A secret's file and its content. `ssl` can load a key only from a file."""

    path: Path
    content: bytes = field(repr=False)


class _CachedSecret(NamedTuple):
    value: str
    read_at_monotonic: float


class SecretStore:
    """Reads secrets from `directory`, and notices a changed file within two seconds."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._cache: dict[tuple[str, str], _CachedSecret] = {}

    def _read_file(self, file_name: str) -> str:
        if self._directory is None:
            return ""
        try:
            return (self._directory / file_name).read_text("utf-8-sig").strip()
        except OSError, UnicodeError:
            return ""

    def _read_cached(self, tenant: str, name: str) -> str:
        cached = self._cache.get((tenant, name))
        if cached and time.monotonic() - cached.read_at_monotonic < _CACHE_TTL_S:
            return cached.value
        secret = self._read_file(f"{tenant}.{name}")
        if secret:
            self._cache[tenant, name] = _CachedSecret(secret, time.monotonic())
        return secret

    def get(self, tenant: str, name: str, min_length: int = MIN_SECRET_LENGTH) -> str:
        """Return a secret. A missing one is an outage: the work waits until it is provided."""
        secret = self._read_cached(tenant, name)
        if len(secret) < min_length or not secret.isprintable():
            self._cache.pop((tenant, name), None)
            raise DependencyUnavailableError(
                f"the secret {tenant}/{name} is missing, "
                f"or is not one line of {min_length} or more characters"
            )
        return secret

    def get_pem(self, tenant: str, name: str) -> PemSecret:
        """Return a secret that holds a private key in PEM, and perhaps its certificates."""
        text = self._read_cached(tenant, name)
        if self._directory is None or "PRIVATE KEY-----" not in text:
            raise DependencyUnavailableError(
                f"the secret {tenant}/{name} is missing, or has no private key in PEM"
            )
        return PemSecret(self._directory / f"{tenant}.{name}", text.encode())
