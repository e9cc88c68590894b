"""Removes credentials from what another system sends back."""

import re
from collections.abc import Iterable

from remit_contracts import limits
from remit_contracts.caching import cache_by_size

_CACHED_PATTERN_CHARACTERS = 2 * 1024 * 1024
_REPLACEMENT = "[secret]"
_AUTHORIZATION = re.compile(r"(?i)\b(bearer|basic)(\s+)(?=[\w.~+/-]*[0-9=])[\w.~+/=-]{12,}")
_JWT = re.compile(r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*")
_ASSIGNMENT = re.compile(
    r"(?i)((?:password|passwd|secret|api[_-]?key|token|cookie)"
    r"""\\?["']?\s?[:=]\s?\\?["']?)[^\s"'\\&,;]{8,}"""
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,64}:)[^\s/@]{1,256}(?=@)")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _build_character_pattern(character: str) -> str:
    """Match `character` as it is, and as JSON, a URL or HTML escapes it."""
    if character.isalnum():
        return character
    code = ord(character)
    return (
        rf"(?:\\*{re.escape(character)}|(?i:%{code:02x}|\\+u{code:04x}|&#x0*{code:x};)|&#{code};)"
    )


def _build_secret_pattern(secret: str) -> bytes:
    return "".join(map(_build_character_pattern, secret)).encode()


@cache_by_size(_CACHED_PATTERN_CHARACTERS, lambda secret: len(_build_secret_pattern(secret)))
def _compile_secret(secret: str) -> re.Pattern[bytes]:
    pattern = re.compile(_build_secret_pattern(secret))
    # `re` would keep 512 patterns of any size.
    re.purge()
    return pattern


def redact_secrets(body: bytes, secrets: Iterable[str]) -> bytes:
    """Replace each of the credentials that the request carried."""
    for secret in secrets:
        body = _compile_secret(secret).sub(_REPLACEMENT.encode(), body)
    return body


def sanitize_system_message(text: str) -> str | None:
    """Truncate a system's error text, and remove control characters and apparent credentials."""
    # Twice the limit, so that a credential which straddles the limit is still recognised.
    text = _CONTROL_CHARACTERS.sub("", text.strip()[: 2 * limits.SYSTEM_MESSAGE_CHARACTERS])
    text = _AUTHORIZATION.sub(rf"\1\2{_REPLACEMENT}", text)
    text = _JWT.sub(_REPLACEMENT, text)
    text = _ASSIGNMENT.sub(rf"\1{_REPLACEMENT}", text)
    text = _URL_PASSWORD.sub(rf"\1{_REPLACEMENT}", text)
    if len(text) > limits.SYSTEM_MESSAGE_CHARACTERS:
        return f"{text[: limits.SYSTEM_MESSAGE_CHARACTERS - 1]}…"
    return text or None
