"""Tests membership in a list of JSON values, in a time that does not depend on the list's length.

Each test defines an equality on which decisions depend, so changing one needs a new evaluator.
"""

import re
from collections.abc import Hashable, Sequence
from decimal import MAX_PREC, Context, Decimal
from functools import cached_property

from remit_contracts.types import Json
from remit_rules.canonical_form import fold_canonical, fold_literal
from remit_rules.evaluators import Evaluator
from remit_rules.normalization import EMAIL

_NUMBER = re.compile(r"-?[0-9]{1,24}(\.[0-9]{1,24})?")
_ZERO_PADDED = re.compile(r"-?0[0-9]")
_NO_ROUNDING = Context(prec=MAX_PREC)
# The longest `Host` that a constraint can list.
_MAX_HOST_CHARACTERS = 255


def parse_number(value: Json) -> Decimal | None:
    """Return a number or a numeric string as a `Decimal`, and None for any other value."""
    is_number = type(value) in (int, float) or (type(value) is str and _NUMBER.fullmatch(value))
    return Decimal(str(value)) if is_number else None


def freeze_value(value: Json) -> Hashable:
    """Return a hashable copy of `value`. Two copies are equal if and only if the values are."""
    if isinstance(value, list):
        return tuple(map(freeze_value, value))
    if isinstance(value, dict):
        return frozenset((name, freeze_value(item)) for name, item in value.items())
    scalar: Hashable = value
    return scalar


def _compute_number_key(value: Json) -> str | None:
    """Return a text that all spellings of one number share, or None if `value` is no number.

    The key is a string because the hash of a `Decimal` is predictable, so collisions can be chosen.
    """
    number = parse_number(value)
    if number is None or number.is_nan():
        return None
    return str(number.normalize(_NO_ROUNDING)) if number else "0"


def _compute_numeric_id_key(value: Json) -> str | None:
    """Leading zeros can be part of an id, so 7 does not equal "007"."""
    is_padded = type(value) is str and _ZERO_PADDED.match(value)
    return None if is_padded else _compute_number_key(value)


class ValueSet:
    """The indexes of `values`. Each is built when it is first needed."""

    def __init__(self, values: Sequence[Json]) -> None:
        self._values = values

    @cached_property
    def strings(self) -> set[str]:
        """The members that are strings."""
        return {value for value in self._values if type(value) is str}

    @cached_property
    def _typed_values(self) -> set[tuple[type, Hashable]]:
        return {(type(value), freeze_value(value)) for value in self._values}

    @cached_property
    def _lowercase_strings(self) -> set[str]:
        return {text.lower() for text in self.strings}

    @cached_property
    def _numeric_ids(self) -> set[tuple[bool, str]]:
        """For each member that is a numeric id: whether it is a string, and its key."""
        return {
            (type(value) is str, key)
            for value in self._values
            if (key := _compute_numeric_id_key(value))
        }

    @cached_property
    def _number_keys(self) -> set[str]:
        return set(filter(None, map(_compute_number_key, self._values)))

    @cached_property
    def _canonical_folds(self) -> set[str]:
        return set(map(fold_canonical, self._values))

    @cached_property
    def _literal_folds(self) -> set[str]:
        return set(map(fold_literal, self._values))

    def contains_strictly(self, value: Json) -> bool:
        """Return whether a member equals `value` and has its type, so that 1 differs from True."""
        if type(value) is str:
            return value in self.strings
        return (type(value), freeze_value(value)) in self._typed_values

    def contains_untyped(self, value: Json) -> bool:
        """Like `contains_strictly`, but for a field of a result, which has no declared type.

        An email address matches without case, and a number matches the same number as a string.
        Two strings are never compared as numbers.
        """
        if self.contains_strictly(value):
            return True
        is_string = type(value) is str
        if is_string and EMAIL.fullmatch(value):
            return value.lower() in self._lowercase_strings
        key = _compute_numeric_id_key(value)
        if key is None:
            return False
        numeric_ids = self._numeric_ids
        return (False, key) in numeric_ids or (not is_string and (True, key) in numeric_ids)

    def contains_loosely(self, value: Json, evaluator: Evaluator) -> bool:
        """Return whether a member is a spelling of `value`. Exclusions compare this way."""
        number_key = _compute_number_key(value)
        if number_key and number_key in self._number_keys:
            return True
        if evaluator.compares_canonical_form:
            return fold_canonical(value) in self._canonical_folds
        return fold_literal(value) in self._literal_folds

    def contains_host(self, host: str) -> bool:
        """Return whether `host` is a member, where the member `*.name` matches any subdomain."""
        host = host.lower()
        if host in self.strings:
            return True
        suffix = host[-_MAX_HOST_CHARACTERS:]
        while "." in suffix:
            suffix = suffix.partition(".")[2]
            if f"*.{suffix}" in self.strings:
                return True
        return False


class ValueSetCache:
    """The `ValueSet` of each list that one decision or request tests. The lists must not change."""

    def __init__(self) -> None:
        # A set refers to its list, so no other object can get that list's id.
        self._sets_by_list_id: dict[int, ValueSet] = {}

    def get_set(self, values: Sequence[Json]) -> ValueSet:
        """Return the same `ValueSet` for every call with the same list object."""
        if id(values) not in self._sets_by_list_id:
            self._sets_by_list_id[id(values)] = ValueSet(values)
        return self._sets_by_list_id[id(values)]
