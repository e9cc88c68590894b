"""Matches actions in doubt with a business system's list of objects. It does no I/O.

A wrong `applied` is a false success, and a wrong `not_applied` permits a duplicate effect. Whatever
the list does not prove is therefore `undecided`.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

from remit_contracts.api_schemas import UnsettledAction

# The field that stands for the action's id. Every other field is a parameter.
ACTION_FIELD = "action"
# Allows for clock skew, and for a request that the system applies after its deadline.
PERIOD_MARGIN = timedelta(minutes=5)

_ACTION_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_DECIMAL_VALUE = re.compile(r"-?[0-9]+\.[0-9]+")
# With exactly three decimal places, the separator could instead be that of thousands.
_FORMATTED_NUMBER = re.compile(
    r"(?P<whole>-?[0-9]+)(?:[.,](?P<fraction>[0-9]{1,2}|[0-9]{4,}))?"
    r"|(?P<grouped>-?[0-9]{1,3}(?:[.,'\s][0-9]{3})+)[.,](?P<cents>[0-9]{2})"
)
_MIN_TRUNCATED_CHARACTERS = 8

Verdict = Literal["applied", "not_applied", "undecided"]


class ListedObject(NamedTuple):
    """One row of the list. `values` has one cell for each field that is matched."""

    line_number: int
    object_id: str
    values: tuple[str, ...]


class Period(NamedTuple):
    """The times between which a list holds every object."""

    start: datetime
    end: datetime


class Settlement(NamedTuple):
    """What the list shows about one action, and why."""

    action: UnsettledAction
    verdict: Verdict
    explanation: str
    object_id: str | None = None


def _normalize_loosely(text: str) -> str:
    """Drop what an export may change: case, accents, punctuation and leading zeros."""
    unaccented_text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return " ".join(token.lstrip("0") or "0" for token in _TOKEN.findall(unaccented_text))


def _is_same_value(cell: str, value: str) -> bool:
    """Compare a cell with a parameter. An amount may be formatted in any unambiguous way."""
    number = _FORMATTED_NUMBER.fullmatch(cell)
    if not number or not _DECIMAL_VALUE.fullmatch(value):
        return cell == value
    whole = re.sub(r"[^-0-9]", "", number["whole"] or number["grouped"])
    return Decimal(f"{whole}.{number['fraction'] or number['cents'] or 0}") == Decimal(value)


@dataclass(frozen=True)
class ObjectList:
    """A system's list. The first of `fields` identifies an action, and the others must agree.

    Attributes:
        text: The whole file, in which an absent action's reference must not occur at all.
        period: Set if the list is complete, so that absence from it is proof.
    """

    fields: Sequence[str]
    objects: Sequence[ListedObject]
    text: str
    period: Period | None = None

    @cached_property
    def objects_by_reference(self) -> dict[str, list[ListedObject]]:
        """The objects by their first field. A cell may have other text around an action id."""
        index = defaultdict(list)
        for listed in self.objects:
            reference = listed.values[0]
            is_action_id = self.fields[0] == ACTION_FIELD
            for key in set(_ACTION_ID.findall(reference.lower())) if is_action_id else [reference]:
                index[key].append(listed)
        return dict(index)

    @cached_property
    def _loose_text(self) -> str:
        return f" {_normalize_loosely(self.text)} "

    @cached_property
    def _folded_references(self) -> set[str]:
        return {listed.values[0].casefold().rstrip(".\u2026") for listed in self.objects}

    @cached_property
    def _folded_text(self) -> str:
        return self.text.casefold().replace("-", "")

    def has_similar_reference(self, reference: str) -> bool:
        """Return whether `reference` occurs reformatted, truncated or in another column."""
        folded = reference.casefold()
        if self.fields[0] == ACTION_FIELD:
            return folded[:_MIN_TRUNCATED_CHARACTERS] in self._folded_text
        lengths = range(_MIN_TRUNCATED_CHARACTERS, len(folded))
        is_truncated = any(folded[:length] in self._folded_references for length in lengths)
        # Adjacent letters may be other text, but adjacent digits make another number.
        needle = re.sub(r"^(?=\d)|(?<=\d)$", " ", _normalize_loosely(reference))
        return is_truncated or needle in self._loose_text


def get_field_value(action: UnsettledAction, field: str) -> str:
    """Return the action's value of `field` as text, which is empty unless it is a scalar."""
    value = action.action if field == ACTION_FIELD else action.params.get(field)
    return unicodedata.normalize("NFC", str(value)) if type(value) in (str, int, float) else ""


def _find_absence_problem(
    action: UnsettledAction, reference: str, object_list: ObjectList
) -> str | None:
    """Return why the list does not prove that `action` had no effect, or None if it does."""
    period = object_list.period
    if object_list.has_similar_reference(reference):
        return f"the list has something like its {object_list.fields[0]}"
    if period is None:
        return "not in the list, which may be incomplete: see --rows, --since and --until"
    if action.is_acknowledged:
        return "not in the list, but the system confirmed that it has the request"
    if action.first_attempt_at is None:
        return "not in the list, but the time of its first attempt is not known"
    minutes = PERIOD_MARGIN // timedelta(minutes=1)
    if action.first_attempt_at - PERIOD_MARGIN < period.start:
        return f"not in the list, which must start {minutes} minutes before its first attempt"
    if action.deadline + PERIOD_MARGIN > period.end:
        return f"not in the list, which must end {minutes} minutes after its last attempt"
    return None


def _find_match_problem(
    action: UnsettledAction,
    matches: list[ListedObject],
    fields: Sequence[str],
    accounted_ids: Collection[str],
) -> str | None:
    """Return why `matches` do not prove that `action` had its effect, or None if they do."""
    if len(matches) > 1:
        line_numbers = ", ".join(str(listed.line_number) for listed in matches[:3])
        return f"{len(matches)} rows match (lines {line_numbers}); check for a duplicate effect"
    (listed,) = matches
    for field, cell in zip(fields[1:], listed.values[1:], strict=True):
        if not cell or not _is_same_value(cell, get_field_value(action, field)):
            return f"line {listed.line_number} has another {field}"
    if not listed.object_id:
        return f"line {listed.line_number} has no object id"
    if listed.object_id in accounted_ids:
        return f"the object on line {listed.line_number} belongs to an action that has succeeded"
    return None


def _match_action(
    action: UnsettledAction, object_list: ObjectList, accounted_ids: Collection[str]
) -> Settlement:
    fields = object_list.fields
    reference = get_field_value(action, fields[0])
    if action.undoes:
        return Settlement(action, "undecided", "it is an undo, which a list of objects cannot show")
    if not _normalize_loosely(reference):
        return Settlement(action, "undecided", f"it has no {fields[0]} to look for")
    matches = object_list.objects_by_reference.get(reference)
    if not matches:
        problem = _find_absence_problem(action, reference, object_list)
        if problem:
            return Settlement(action, "undecided", problem)
        return Settlement(action, "not_applied", "not in the complete list")
    problem = _find_match_problem(action, matches, fields, accounted_ids)
    if problem:
        return Settlement(action, "undecided", problem)
    return Settlement(action, "applied", f"line {matches[0].line_number}", matches[0].object_id)


def plan_settlements(
    actions: Sequence[UnsettledAction], object_list: ObjectList, accounted_ids: Collection[str]
) -> list[Settlement]:
    """Return a settlement for each action. `accounted_ids` are objects that other actions made."""
    settlements = [_match_action(action, object_list, accounted_ids) for action in actions]
    reference_field = object_list.fields[0]
    match_counts = Counter(
        listed.object_id
        for action in actions
        for listed in object_list.objects_by_reference.get(
            get_field_value(action, reference_field), ()
        )
    )
    return [
        Settlement(each.action, "undecided", "its object also matches another action in doubt")
        if each.object_id and match_counts[each.object_id] > 1
        else each
        for each in settlements
    ]
