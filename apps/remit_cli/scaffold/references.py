"""Follows `$ref` within one document."""

from urllib.parse import unquote

from jsonpointer import JsonPointerException, resolve_pointer

from remit_contracts.types import Json

# Beside a `$ref` that must not be ignored, the reason why it has no target.
UNRESOLVED_KEYWORD = "x-remit-unresolved"
_MAX_REFERENCE_HOPS = 16


class UnsupportedOperationError(Exception):
    """An operation cannot be expressed as a tool. The message gives the reason."""


def find_reference_target(reference: str, document: Json) -> Json:
    """Return the mapping or boolean schema at a JSON Pointer (RFC 6901) in `document`, or None."""
    if not reference.startswith("#"):
        return None
    try:
        target = resolve_pointer(document, unquote(reference[1:]), default=None)
    except JsonPointerException:
        return None
    return target if isinstance(target, dict | bool) else None


def follow_references(node: Json, document: Json) -> dict[str, Json]:
    """Return the mapping that `node` is or refers to, with the keys beside each `$ref`."""
    resolved: dict[str, Json] = {} | node
    for _ in range(_MAX_REFERENCE_HOPS):
        if UNRESOLVED_KEYWORD in resolved:
            raise UnsupportedOperationError(resolved[UNRESOLVED_KEYWORD])
        if "$ref" not in resolved:
            return resolved
        resolved = find_reference_target(resolved.pop("$ref"), document) | resolved
    raise UnsupportedOperationError("a `$ref` refers to itself")
