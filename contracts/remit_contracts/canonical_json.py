"""Strict JSON parsing, RFC 8785 canonical encoding, and the digests built on that encoding."""

import json
from binascii import URLSAFE_BASE64_ALPHABET, a2b_base64, b2a_base64
from collections.abc import Callable
from decimal import Decimal
from hashlib import sha256
from typing import NoReturn

import rfc8785
from pydantic_core import PydanticSerializationError, to_json

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json

_ID_HEX_DIGITS = 32
_BYTE_ORDER_MARK = "\ufeff"
# The scalars that `to_json` always writes as RFC 8785 does.
_PLAIN_TYPES = frozenset((str, int, bool, type(None)))
# Between these magnitudes, both write a float's shortest digits without an exponent.
_MIN_PLAIN_FLOAT = 1e-4
_MAX_PLAIN_FLOAT = 1e15
_CONTAINER_TYPES = (dict, list)


def _sort_keys(value: Json) -> Json:
    """Return a copy of `value` with sorted keys, for which `to_json` writes canonical JSON.

    Raise `TypeError` if there is a scalar that it could write differently, or a key that is not
    ASCII. For ASCII keys, code point order equals the UTF-16 order that RFC 8785 requires.
    """
    value_type = type(value)
    if value_type in _PLAIN_TYPES:
        return value
    if value_type is dict and "".join(value).isascii():
        return {name: _sort_keys(value[name]) for name in sorted(value)}
    if value_type is list or value_type is tuple:
        return [_sort_keys(item) for item in value]
    if value_type is float and (value == 0 or _MIN_PLAIN_FLOAT <= abs(value) < _MAX_PLAIN_FLOAT):
        return int(value) if value.is_integer() else value
    raise TypeError(f"to_json may not encode this {value_type.__name__} canonically")


def _dump_with_long_integers(value: Json) -> bytes:
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        members = [
            rfc8785.dumps(name) + b":" + _dump_with_long_integers(value[name]) for name in names
        ]
        return b"{%b}" % b",".join(members)
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(_dump_with_long_integers, value))
    return b"%d" % value if type(value) is int else rfc8785.dumps(value)


def encode_canonical_json(value: Json) -> bytes:
    """Encode `value` as RFC 8785 canonical JSON.

    RFC 8785 cannot represent integers of magnitude 2^53 or more. Those are written with all of
    their digits.
    """
    try:
        return to_json(_sort_keys(value))
    except TypeError, PydanticSerializationError:
        # `rfc8785` is several times slower, but encodes or rejects every value.
        pass
    try:
        return rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        return _dump_with_long_integers(value)


def encode_base64url(data: bytes) -> str:
    """Encode `data` as unpadded base64url."""
    return b2a_base64(data, alphabet=URLSAFE_BASE64_ALPHABET, padded=False, newline=False).decode()


def decode_base64url(text: str) -> bytes:
    """Decode unpadded base64url.

    Raise `ValueError` unless `text` is exactly what `encode_base64url` writes, so that no two
    strings decode to the same bytes.
    """
    return a2b_base64(
        text, alphabet=URLSAFE_BASE64_ALPHABET, padded=False, strict_mode=True, canonical=True
    )


def digest_bytes(data: bytes) -> str:
    """Return the SHA-256 digest of `data` in base64url."""
    return encode_base64url(sha256(data).digest())


def compute_digest(value: Json) -> str:
    """Return the SHA-256 digest of the canonical JSON of `value`, in base64url."""
    return digest_bytes(encode_canonical_json(value))


def derive_id(*parts: str) -> str:
    """Derive a deterministic id from `parts`.

    The boundaries between parts are significant: `("ab", "c")` and `("a", "bc")` give different
    ids.
    """
    return sha256(encode_canonical_json(parts)).hexdigest()[:_ID_HEX_DIGITS]


def _build_object_with_unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    result = dict(pairs)
    if len(result) != len(pairs):
        raise ValueError("an object holds a key twice")
    return result


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _create_parser(decoder: json.JSONDecoder) -> Callable[[bytes], Json]:
    """Return a parser that enforces UTF-8 and the nesting limit, and raises `RefusalError`."""

    def parse(data: bytes) -> Json:
        try:
            value = decoder.decode(data.decode().removeprefix(_BYTE_ORDER_MARK))
            # The bracket count bounds the depth, so most documents need no traversal.
            if data.count(b"[") + data.count(b"{") > limits.NESTING_LEVELS:
                _check_depth(value, limits.NESTING_LEVELS)
            if b"\\u" in data:
                json.dumps(value, ensure_ascii=False).encode()  # Raises on lone surrogates.
        except RecursionError:
            raise RefusalError(
                ErrorCode.TOO_LARGE, f"JSON nests deeper than {limits.NESTING_LEVELS} levels"
            ) from None
        except UnicodeError:
            raise RefusalError(ErrorCode.MALFORMED, "not valid UTF-8 text") from None
        except ValueError as error:
            raise RefusalError(ErrorCode.MALFORMED, f"not valid JSON: {error}") from None
        return value

    return parse


def _check_depth(value: Json, max_levels: int) -> None:
    """Raise `RecursionError` if the parsed JSON `value` nests deeper than `max_levels`."""
    containers = [value] if type(value) in _CONTAINER_TYPES else []
    for _ in range(max_levels):
        containers = [
            child
            for container in containers
            for child in (container.values() if type(container) is dict else container)
            if type(child) in _CONTAINER_TYPES
        ]
        if not containers:
            return
    raise RecursionError


# Rejects duplicate keys, NaN and Infinity.
parse_json = _create_parser(
    json.JSONDecoder(
        object_pairs_hook=_build_object_with_unique_keys, parse_constant=_reject_constant
    )
)

# For facts and amounts: a number with a fraction or an exponent is returned as its source text.
parse_json_floats_as_strings = _create_parser(
    json.JSONDecoder(
        object_pairs_hook=_build_object_with_unique_keys,
        parse_constant=_reject_constant,
        parse_float=str,
    )
)


def _parse_float_losslessly(text: str) -> float | str:
    number = float(text)
    shortest_text = repr(number)
    return number if shortest_text == text or Decimal(shortest_text) == Decimal(text) else text


# For results that are relayed unchanged: a number becomes a string only if a float would round it.
parse_json_lossless = _create_parser(
    json.JSONDecoder(parse_constant=_reject_constant, parse_float=_parse_float_losslessly)
)
