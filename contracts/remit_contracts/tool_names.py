"""The names under which tools are offered to models.

A tenant's tool name can have dots and 128 characters. Model APIs and several MCP clients accept
only `[A-Za-z0-9_-]{1,64}`, and some drop every tool of a server that lists one other name.
"""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable

STATUS_TOOL_NAME = "remit_status"
_MAX_NAME_CHARACTERS = 64
_SUFFIX_DIGITS = 8


def assign_portable_names(tool_names: Iterable[str]) -> dict[str, str]:
    """Map each of `tool_names` to a distinct name that every client accepts.

    A name that is already acceptable is kept, and in any other each `.` becomes `_`. If the result
    is too long, is `STATUS_TOOL_NAME` or could mean another tool, it ends in a digest of the
    tool's name. The order of `tool_names` does not affect the result.
    """
    candidates = {name: name.replace(".", "_") for name in sorted(tool_names)}
    candidate_counts = Counter(candidates.values())
    used_names = {STATUS_TOOL_NAME, *candidate_counts}
    portable_names = {}
    for name, candidate in candidates.items():
        is_unambiguous = candidate == name or candidate_counts[candidate] == 1
        is_usable = len(candidate) <= _MAX_NAME_CHARACTERS and candidate != STATUS_TOOL_NAME
        if is_unambiguous and is_usable:
            portable_names[name] = candidate
        else:
            portable_names[name] = _add_digest_suffix(name, candidate, used_names)
            used_names.add(portable_names[name])
    return portable_names


def _add_digest_suffix(tool_name: str, candidate: str, used_names: set[str]) -> str:
    prefix = candidate[: _MAX_NAME_CHARACTERS - _SUFFIX_DIGITS - 1]
    digests = (hashlib.sha256(f"{tool_name}/{index}".encode()) for index in itertools.count())
    names = (f"{prefix}_{digest.hexdigest()[:_SUFFIX_DIGITS]}" for digest in digests)
    return next(name for name in names if name not in used_names)
