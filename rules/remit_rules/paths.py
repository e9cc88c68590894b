"""Paths into JSON data: segments between dots, such as `lines.*.prices.${params.currency}`.

A segment is a key or a list index, `*` for every item, `"a.key"` for a key with special
characters, or `${name}` for a key that a value gives.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

from remit_contracts.types import Json

_SEGMENT = re.compile(r'(?:"(?P<quoted>[^"]*)"|\$\{(?P<name>[^{}]+)\}|(?P<bare>[^.]*))(?:\.|\Z)')
_SPECIAL_SYNTAX = re.compile(r'[*"{]')
_MAX_INDEX_DIGITS = 9


class Wildcard(Enum):
    """The segment that selects each item of a list, or each value of an object."""

    ALL = "*"


@dataclass(frozen=True, slots=True)
class KeyPlaceholder:
    """A segment whose key is the value at `name`, such as `params.currency`."""

    name: str


@dataclass(frozen=True, slots=True)
class QuotedKey:
    """A key that was written in quotes."""

    key: str


type Segment = str | QuotedKey | KeyPlaceholder | Wildcard


def _build_segment(match: re.Match[str]) -> Segment:
    if match["quoted"] is not None:
        return QuotedKey(match["quoted"])
    if match["name"]:
        return KeyPlaceholder(match["name"])
    return Wildcard.ALL if match["bare"] == "*" else match["bare"]


@lru_cache(maxsize=1024)
def split_path(path: str) -> tuple[Segment, ...]:
    """Return the segments of `path`. The path `.` has none."""
    if path == ".":
        return ()
    segments = []
    for match in _SEGMENT.finditer(path):
        segments.append(_build_segment(match))
        if not match.group().endswith("."):
            break
    return tuple(segments)


def format_segment(segment: QuotedKey | KeyPlaceholder | Wildcard) -> str:
    """Return `segment` as it is written in a path."""
    match segment:
        case QuotedKey(key):
            return f'"{key}"'
        case KeyPlaceholder(name):
            return f"${{{name}}}"
        case Wildcard.ALL:
            return "*"


def list_key_placeholders(path: str) -> list[str]:
    """Return the names of the values from which `path` takes keys."""
    return [segment.name for segment in split_path(path) if isinstance(segment, KeyPlaceholder)]


def format_key(value: Json) -> str | None:
    """Return a string or an integer as the key of a JSON object, and None for any other value."""
    return str(value) if type(value) in (str, int) else None


def _get_child(data: Json, key: str | None) -> Json:
    if isinstance(data, Mapping):
        return data.get(key)
    if isinstance(data, list) and key and key.isdecimal() and len(key) <= _MAX_INDEX_DIGITS:
        return data[int(key)] if int(key) < len(data) else None
    return None


def _select_all(data: Json, segments: Sequence[Segment], keys: Mapping[str, Json]) -> Json:
    """Apply `segments` to each child of `data`. A further wildcard adds to the same list."""
    if isinstance(data, Mapping):
        data = [data[key] for key in sorted(data)]
    if not isinstance(data, list):
        return None
    selected = [_select(child, segments, keys) for child in data]
    if Wildcard.ALL not in segments:
        return selected
    return [item for items in selected for item in ([None] if items is None else items)]


def _select(data: Json, segments: Sequence[Segment], keys: Mapping[str, Json]) -> Json:
    for index, segment in enumerate(segments):
        match segment:
            case str():
                data = _get_child(data, segment)
            case QuotedKey(key):
                data = _get_child(data, key)
            case KeyPlaceholder(name):
                data = _get_child(data, format_key(select_path(keys, name, {})))
            case Wildcard.ALL:
                return _select_all(data, segments[index + 1 :], keys)
    return data


def select_path(data: Json, path: str, keys: Mapping[str, Json]) -> Json:
    """Return the value at `path`, or None. `keys` has the values that its placeholders name.

    A path with a wildcard gives a list, which has None for each item that lacks the rest of the
    path. The values of an object are in the order of their keys.
    """
    if path == "." or _SPECIAL_SYNTAX.search(path):
        return _select(data, split_path(path), keys)
    for key in path.split("."):
        data = _get_child(data, key)
    return data
