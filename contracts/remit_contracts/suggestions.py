"""Finds the valid name that a mistyped one most likely stands for."""

from collections.abc import Iterable
from difflib import get_close_matches

_LISTED_NAME_COUNT = 12
_MIN_SIMILARITY = 0.6


def find_nearest_name(
    name: str, candidates: Iterable[str], min_similarity: float = _MIN_SIMILARITY
) -> str | None:
    """Return the candidate that is closest to `name`, ignoring case, or None if none is close."""
    by_folded_name = {candidate.casefold(): candidate for candidate in sorted(candidates)}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=min_similarity)
    return by_folded_name[matches[0]] if matches else None


def suggest_name(
    name: str, candidates: Iterable[str], min_similarity: float = _MIN_SIMILARITY
) -> str:
    """Return a "did you mean" clause for an error message, or "" if no candidate is close."""
    nearest = find_nearest_name(name, candidates, min_similarity)
    return f"; did you mean `{nearest}`?" if nearest else ""


def describe_choices(name: str, candidates: Iterable[str]) -> str:
    """List the first valid names, followed by the one that is nearest to `name`."""
    names = sorted(candidates)
    listed = ", ".join(names[:_LISTED_NAME_COUNT]) or "there are none"
    omitted_count = len(names) - _LISTED_NAME_COUNT
    omitted = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"{listed}{omitted}{suggest_name(name, names)}"
