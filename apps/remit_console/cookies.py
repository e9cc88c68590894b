"""Stores console state in cookies, encrypted so that the browser can neither read nor alter it."""

import base64
import hashlib
import json

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Request, Response

from remit_console.settings import ConsoleSettings
from remit_contracts.types import Json

# A browser drops a cookie of more than 4,096 bytes, and a token that lists many groups is longer.
_CHUNK_CHARACTERS = 3600
_CHUNK_COUNT = 6


class EncryptedCookie:
    """A JSON object that is encrypted, split over several cookies, and valid for `ttl_s`."""

    def __init__(self, settings: ConsoleSettings, name: str, ttl_s: int) -> None:
        self._is_secure = settings.console_url.startswith("https:")
        self._ttl_s = ttl_s
        prefix = "__Host-" if self._is_secure else ""
        self._chunk_names = [f"{prefix}remit-{name}-{index}" for index in range(_CHUNK_COUNT)]
        # The key depends on `name`, so the value of one cookie is not valid as another.
        key_material = f"{name} {settings.console_secret.get_secret_value()}"
        key = hashlib.sha256(key_material.encode()).digest()
        self._fernet = Fernet(base64.urlsafe_b64encode(key))

    def read(self, request: Request) -> dict[str, Json]:
        """Return the stored object, or an empty one if it is missing, invalid or expired."""
        ciphertext = "".join(request.cookies.get(name, "") for name in self._chunk_names)
        base64_padding = "=" * (-len(ciphertext) % 4)
        try:
            plaintext = self._fernet.decrypt(ciphertext + base64_padding, self._ttl_s)
            return dict(json.loads(plaintext))
        except InvalidToken, ValueError:
            return {}

    def write(self, response: Response, value: dict[str, Json]) -> None:
        """Store `value` in the browser."""
        ciphertext = self._fernet.encrypt(json.dumps(value).encode()).decode()
        self._set_chunks(response, ciphertext.rstrip("="))

    def clear(self, response: Response) -> None:
        """Delete the stored object from the browser."""
        self._set_chunks(response, "")

    def _set_chunks(self, response: Response, ciphertext: str) -> None:
        """Set the cookies that `ciphertext` needs, and expire the others."""
        for index, name in enumerate(self._chunk_names):
            start = index * _CHUNK_CHARACTERS
            chunk = ciphertext[start : start + _CHUNK_CHARACTERS]
            response.set_cookie(
                name,
                chunk,
                max_age=None if chunk else 0,
                secure=self._is_secure,
                httponly=True,
                samesite="lax",
            )
