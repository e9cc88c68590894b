"""The table of operators and functions, and the choice of an overload by its operands' types."""

import math
import operator
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction
from functools import cache, partial

from remit_rules.canonical_form import fold_canonical
from remit_rules.expressions import operations
from remit_rules.expressions.types import (
    BOOLEAN,
    DATETIME,
    DECIMAL,
    DURATION,
    INTEGER,
    NOTHING,
    ORDERED_TYPES,
    STRING,
    Type,
    build_list_type,
    unify_types,
    view_as_map,
)
from remit_rules.expressions.values import Value

# Type variables, which stand for the same type wherever they occur in one overload.
_A = Type("A")
_B = Type("B")
_LIST = build_list_type(_A)
_MAP = Type("map", _A)
# A string literal, which the compiler converts to a `tzinfo`.
ZONE = Type("zone")
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TIME_PARTS: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
}
_DURATION_UNITS = {
    "getDays": timedelta(days=1),
    "getHours": timedelta(hours=1),
    "getMinutes": timedelta(minutes=1),
    "getSeconds": timedelta(seconds=1),
}


@dataclass(frozen=True, slots=True)
class Overload:
    """One signature of an operator or function.

    It is charged for reading all of its operands, unless `reads_containers` is false: then its time
    does not depend on the size of a list or a map.
    """

    name: str
    parameters: Sequence[Type]
    result: Type
    implementation: Callable[..., Value]
    reads_containers: bool = True


def _iterate_number_overloads() -> Iterator[Overload]:
    for number, divide in ((INTEGER, operations.divide_integers), (DECIMAL, Fraction)):
        yield Overload("+", [number, number], number, operator.add)
        yield Overload("-", [number, number], number, operator.sub)
        yield Overload("*", [number, number], number, operator.mul)
        yield Overload("/", [number, number], number, divide)
        yield Overload("-", [number], number, operator.neg)
        yield Overload("abs", [number], number, abs)
    yield Overload("%", [INTEGER, INTEGER], INTEGER, operations.compute_remainder)
    yield Overload("sum", [build_list_type(INTEGER)], INTEGER, sum)
    yield Overload("sum", [build_list_type(DECIMAL)], DECIMAL, operations.sum_decimals)
    rounding_functions: dict[str, Callable[[operations.Number], int]] = {
        "round": operations.round_half_away_from_zero,
        "floor": math.floor,
        "ceil": math.ceil,
    }
    for name, round_number in rounding_functions.items():
        yield Overload(name, [DECIMAL], INTEGER, round_number)
        round_to_places = partial(operations.round_to_places, round_number)
        yield Overload(name, [DECIMAL, INTEGER], DECIMAL, round_to_places)


def _iterate_comparison_overloads() -> Iterator[Overload]:
    yield Overload("!", [BOOLEAN], BOOLEAN, operator.not_)
    yield Overload("==", [_A, _A], BOOLEAN, operator.eq)
    yield Overload("!=", [_A, _A], BOOLEAN, operator.ne)
    for ordered in ORDERED_TYPES:
        for name, compare in _COMPARISONS.items():
            yield Overload(name, [ordered, ordered], BOOLEAN, compare)
        items = build_list_type(ordered)
        yield Overload("min", [items], ordered, lambda items: min(operations.require_items(items)))
        yield Overload("max", [items], ordered, lambda items: max(operations.require_items(items)))
        yield Overload("distinct", [items], items, lambda items: list(dict.fromkeys(items)))


def _iterate_container_overloads() -> Iterator[Overload]:
    lookup = partial(Overload, reads_containers=False)
    yield lookup("size", [_LIST], INTEGER, len)
    yield lookup("size", [_MAP], INTEGER, len)
    yield lookup("[]", [_LIST, INTEGER], _A, operations.get_item)
    yield lookup("[]", [_MAP, STRING], _A, operations.get_entry)
    yield lookup("first", [_LIST], _A, lambda items: operations.require_items(items)[0])
    yield lookup("last", [_LIST], _A, lambda items: operations.require_items(items)[-1])
    yield lookup("in", [STRING, _MAP], BOOLEAN, lambda key, entries: key in entries)
    yield Overload("in", [_A, _LIST], BOOLEAN, lambda item, items: item in items)
    yield Overload("+", [_LIST, _LIST], _LIST, operator.add)
    yield Overload("keys", [_MAP], build_list_type(STRING), sorted)
    yield Overload("values", [_MAP], _LIST, lambda entries: [*map(entries.get, sorted(entries))])
    yield Overload(
        "flatten",
        [build_list_type(_LIST)],
        _LIST,
        lambda lists: [item for items in lists for item in items],
    )
    pairs = build_list_type(Type("object", fields={"first": _A, "second": _B}))
    yield Overload("zip", [_LIST, build_list_type(_B)], pairs, operations.pair_items)


def _iterate_string_overloads() -> Iterator[Overload]:
    yield Overload("size", [STRING], INTEGER, len)
    yield Overload("+", [STRING, STRING], STRING, operator.add)
    yield Overload("contains", [STRING, STRING], BOOLEAN, operator.contains)
    yield Overload("startsWith", [STRING, STRING], BOOLEAN, str.startswith)
    yield Overload("endsWith", [STRING, STRING], BOOLEAN, str.endswith)
    yield Overload("lowerAscii", [STRING], STRING, lambda text: text.translate(_ASCII_LOWERCASE))
    yield Overload("canonical", [STRING], STRING, fold_canonical)
    yield Overload("string", [INTEGER], STRING, str)


def _get_time_part(get_part: Callable[[datetime], int], time: datetime, zone: tzinfo = UTC) -> int:
    return get_part(time.astimezone(zone))


def _iterate_time_overloads() -> Iterator[Overload]:
    yield Overload("timestamp", [STRING], DATETIME, operations.parse_timestamp)
    yield Overload("timestamp", [INTEGER], DATETIME, operations.convert_unix_time)
    yield Overload("duration", [STRING], DURATION, operations.parse_duration_text)
    yield Overload("-", [DATETIME, DATETIME], DURATION, operator.sub)
    yield Overload("+", [DURATION, DATETIME], DATETIME, operator.add)
    yield Overload("*", [DURATION, INTEGER], DURATION, operator.mul)
    for left in (DATETIME, DURATION):
        yield Overload("+", [left, DURATION], left, operator.add)
        yield Overload("-", [left, DURATION], left, operator.sub)
    for name, unit in _DURATION_UNITS.items():
        yield Overload(name, [DURATION], INTEGER, partial(operations.count_whole_units, unit))
    for parameters in ([DATETIME], [DATETIME, ZONE]):
        yield Overload("date", parameters, DATETIME, operations.get_local_date)
        for name, get_part in _TIME_PARTS.items():
            yield Overload(name, parameters, INTEGER, partial(_get_time_part, get_part))


@cache
def get_overloads() -> dict[str, list[Overload]]:
    """Return the overloads of each name. The first one that fits is used."""
    overloads: dict[str, list[Overload]] = {}
    for overload in (
        *_iterate_number_overloads(),
        *_iterate_comparison_overloads(),
        *_iterate_container_overloads(),
        *_iterate_string_overloads(),
        *_iterate_time_overloads(),
    ):
        overloads.setdefault(overload.name, []).append(overload)
    return overloads


def _bind_parameter(parameter: Type, actual: Type, bindings: dict[str, Type]) -> bool:
    """Return whether `actual` fits `parameter`, and widen the variables in `bindings` to it."""
    if parameter in (_A, _B):
        unified = unify_types([bindings.get(parameter.kind, NOTHING), actual])
        bindings[parameter.kind] = unified or NOTHING
        return unified is not None
    if parameter.element:
        container = view_as_map(actual)
        if container.kind != parameter.kind or container.element is None or actual.is_nullable:
            return False
        return _bind_parameter(parameter.element, container.element, bindings)
    expected = STRING if parameter == ZONE else parameter
    return unify_types([expected, actual]) == expected


def _substitute_variables(result: Type, bindings: dict[str, Type]) -> Type:
    if result in (_A, _B):
        return bindings[result.kind]
    return replace(
        result,
        element=result.element and _substitute_variables(result.element, bindings),
        fields={
            name: _substitute_variables(member, bindings) for name, member in result.fields.items()
        },
    )


def find_overload(name: str, operand_types: Sequence[Type]) -> Overload | None:
    """Return the overload of `name` for `operand_types`, with a concrete result type, or None."""
    for overload in get_overloads()[name]:
        bindings: dict[str, Type] = {}
        if len(overload.parameters) == len(operand_types) and all(
            _bind_parameter(parameter, actual, bindings)
            for parameter, actual in zip(overload.parameters, operand_types, strict=True)
        ):
            return replace(overload, result=_substitute_variables(overload.result, bindings))
    return None
