"""Business values, which are sent next to an event and bound to it by salted digests.

A disclosure is the RFC 8785 text of `[salt, name, value]`, and its digest is the SHA-256 of those
bytes. Dropping a disclosure withholds or erases that one value and invalidates no signature.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Self

from pydantic_core import from_json

from remit_contracts.canonical_json import digest_bytes, encode_base64url, encode_canonical_json
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.types import Json

_SALT_BYTES = 16
# Positions in a disclosure's JSON array.
_SALT_INDEX = 0
_VALUE_INDEX = 2
_JSON_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
# The start of a disclosure. The group is its name.
_SALT_AND_NAME = re.compile(rb"\[%b,(%b)," % (_JSON_STRING, _JSON_STRING))


def generate_salt() -> str:
    """Return a random salt in base64url."""
    return encode_base64url(os.urandom(_SALT_BYTES))


def _parse_name(disclosure: bytes) -> str:
    """Return the name in `disclosure` without parsing its value, which can be large."""
    match = _SALT_AND_NAME.match(disclosure)
    if match is None:
        raise ValueError("a disclosure must start with its salt and its name")
    return str(from_json(match[1]))


class Disclosures:
    """A set of named values, each held as its encoded disclosure and the digest of that."""

    __slots__ = ("digests", "disclosures")

    def __init__(self, disclosures: dict[str, bytes], digests: dict[str, str]) -> None:
        self.disclosures = disclosures
        self.digests = digests

    @classmethod
    def bind(cls, values: Mapping[str, Json], prefix: str = "", salt: str | None = None) -> Self:
        """Encode `values`, with `prefix` added to each name.

        Each value gets its own random salt unless `salt` is given.
        """
        disclosures = {
            prefix + name: encode_canonical_json([salt or generate_salt(), prefix + name, value])
            for name, value in values.items()
        }
        return cls(disclosures, {name: digest_bytes(text) for name, text in disclosures.items()})

    @classmethod
    def verify_packed(cls, packed: bytes, digests: dict[str, str]) -> Self:
        """Parse serialized disclosures, which must be exactly those that `digests` binds.

        A missing value would change the event's meaning, so it raises `RefusalError`, as does an
        altered or extra one.
        """
        lines = packed.split(b"\n") if packed else []
        lines_by_digest = {digest_bytes(line): line for line in lines}
        if lines_by_digest.keys() != set(digests.values()):
            raise RefusalError(ErrorCode.VALUES_ALTERED)
        return cls({name: lines_by_digest[digest] for name, digest in digests.items()}, digests)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Parse, without verification, disclosures that this service stored itself."""
        lines = {_parse_name(line): line for line in packed.split(b"\n") if line}
        return cls(lines, {name: digest_bytes(line) for name, line in lines.items()})

    def serialize(self) -> bytes:
        """Return the disclosures, one per line."""
        return b"\n".join(self.disclosures.values())

    def __contains__(self, name: str) -> bool:
        return name in self.disclosures

    def __getitem__(self, name: str) -> Json:
        return from_json(self.disclosures[name])[_VALUE_INDEX]

    def __or__(self, other: Disclosures) -> Disclosures:
        return Disclosures(self.disclosures | other.disclosures, self.digests | other.digests)

    def get(self, name: str) -> Json:
        """Return the value called `name`, or None if it is absent."""
        return self[name] if name in self.disclosures else None

    def get_salt(self, name: str) -> str:
        """Return the salt of the value called `name`."""
        return str(from_json(self.disclosures[name])[_SALT_INDEX])

    def get_by_prefix(self, prefix: str) -> dict[str, Json]:
        """Return the values whose names start with `prefix`, keyed by the rest of the name."""
        return {
            name[len(prefix) :]: self[name] for name in self.disclosures if name.startswith(prefix)
        }

    def without(self, prefixes: str | tuple[str, ...]) -> Disclosures:
        """Return a copy without the values whose names start with one of `prefixes`."""
        return self.only(name for name in self.disclosures if not name.startswith(prefixes))

    def only(self, names: Iterable[str]) -> Disclosures:
        """Return a copy that has only the values in `names`."""
        selected = {name: self.disclosures[name] for name in names}
        return Disclosures(selected, {name: self.digests[name] for name in selected})


NO_DISCLOSURES = Disclosures({}, {})
