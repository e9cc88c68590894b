"""Parses the part of SCIM's filter language that providers use to find a resource (RFC 7644)."""

import json
import re
from typing import NamedTuple

from remit_authority.scim.resources import validate_label
from remit_contracts.error_codes import ErrorCode, RefusalError

_MAX_COMPARISON_COUNT = 4
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/]|\\(?-i:u)[0-9a-f]{4})*"'
_COMPARISON = re.compile(
    rf"\s*(?:(?P<attribute>userName|displayName|externalId|id|members)(?:(?<=members)\.value)?"
    rf"\s+eq\s+(?P<value>{_STRING})|members\[\s*value\s+eq\s+(?P<member>{_STRING})\s*\])"
    r"(?:\s+and\s+(?=\S)|\s*\Z)",
    re.IGNORECASE | re.ASCII,
)


class InvalidFilterError(RefusalError):
    """The filter is not one that Remit supports."""

    def __init__(self) -> None:
        super().__init__(
            ErrorCode.MALFORMED,
            f'a filter is up to {_MAX_COMPARISON_COUNT} of `<attribute> eq "<value>"`, joined by '
            "`and`, on userName, displayName, externalId, id or members",
        )


class Comparison(NamedTuple):
    """The condition `<attribute> eq "<value>"`. `attribute` is in lowercase."""

    attribute: str
    value: str


def parse_filter(text: str) -> list[Comparison]:
    """Return the comparisons in the `filter` query parameter, all of which must hold."""
    comparisons: list[Comparison] = []
    offset = 0
    while offset < len(text):
        match = _COMPARISON.match(text, offset)
        if match is None or len(comparisons) == _MAX_COMPARISON_COUNT:
            raise InvalidFilterError
        value = validate_label(json.loads(match["value"] or match["member"]), "filter")
        comparisons.append(Comparison((match["attribute"] or "members").lower(), value))
        offset = match.end()
    return comparisons
