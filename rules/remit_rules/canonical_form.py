"""The canonical form of a string, which omits the differences that business systems ignore.

Exclusions and policies compare this form. The value that is approved and sent is never changed.
"""

import posixpath
import re
import unicodedata

from remit_contracts.types import BLANK_CHARACTER, Json

# The Unicode categories of format and control characters.
_INVISIBLE_CATEGORIES = ("Cf", "Cc")
_TOKEN = re.compile(r"\S+")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)([^?#]*)(.*)")
_ENCODED_DOT = re.compile("%2e", re.IGNORECASE)
# NFKC turns the no-break hyphen into U+2010, which looks like the ASCII hyphen.
_UNICODE_HYPHEN = "\u2010"


def normalize_characters(text: str) -> str:
    """Remove invisible characters and apply NFKC, which also replaces no-break spaces."""
    if text.isascii() and text.isprintable():
        return text
    deletions = {ord(character): None for character in set(text) if _is_invisible(character)}
    normalized = unicodedata.normalize("NFKC", text.translate(deletions))
    return normalized.replace(_UNICODE_HYPHEN, "-")


def _is_invisible(character: str) -> bool:
    if character.isspace():
        return False
    if unicodedata.category(character) in _INVISIBLE_CATEGORIES:
        return True
    return bool(BLANK_CHARACTER.match(character))


def _normalize_path(path: str) -> str:
    """Resolve `.`, `..` and `//`. Keep a trailing slash, which a pattern such as `/a/*` needs."""
    resolved = posixpath.normpath(re.sub("/+", "/", path))
    is_directory = path.endswith(("/", "/.", "/.."))
    return f"{resolved.rstrip('/')}/" if is_directory else resolved


def _normalize_location(text: str) -> str:
    url = _URL.fullmatch(text)
    if url is None:
        return _normalize_path(text)
    origin, path, query = url.groups()
    if path:
        path = _normalize_path(_ENCODED_DOT.sub(".", path))
    return origin.lower() + path + query


def _lowercase_email_address(match: re.Match[str]) -> str:
    token = match.group()
    return token.lower() if "@" in token else token


def canonicalize_text(text: str) -> str:
    """Normalize characters, padding, the case of email addresses, and path or URL segments."""
    text = normalize_characters(text).strip()
    if "@" in text:
        text = _TOKEN.sub(_lowercase_email_address, text)
    return _normalize_location(text) if "/" in text and "\n" not in text else text


def canonicalize_value(value: Json) -> Json:
    """Return a copy of `value` with every string in canonical form. Keys stay as they are."""
    if isinstance(value, str):
        return canonicalize_text(value)
    if isinstance(value, dict):
        return {name: canonicalize_value(item) for name, item in value.items()}
    if isinstance(value, list | frozenset):
        return type(value)(map(canonicalize_value, value))
    return value


def fold_literal(value: Json) -> str:
    """Return `value` as a casefolded string without leading or trailing whitespace."""
    return str(value).strip().casefold()


def fold_canonical(value: Json) -> str:
    """Return the canonical form of `value`, casefolded and without a trailing slash.

    Values that identify the same object fold to the same string.
    """
    folded = unicodedata.normalize("NFKC", str(canonicalize_value(value)).casefold())
    return folded.rstrip("/") or folded
