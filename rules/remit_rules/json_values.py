"""Helpers for traversing JSON data of unknown shape."""

from collections.abc import Iterable

from remit_contracts.types import Json

# The keys and list indexes that lead to a nested value.
JsonPath = tuple[str | int, ...]


def get_children(node: Json) -> Iterable[Json]:
    """Return the values of an object or the items of a list. A scalar has no children."""
    if isinstance(node, dict):
        return node.values()
    if isinstance(node, list):
        return node
    return ()


def coerce_to_list(value: Json) -> list[Json]:
    """Return a list unchanged, None as an empty list, and any other value as a one-item list."""
    if isinstance(value, list):
        return value
    if value is None:
        return []
    return [value]
