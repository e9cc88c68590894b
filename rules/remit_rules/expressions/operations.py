"""The operations on values that Python's own do not give: checked, exact and in CEL's terms."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction

from pydantic import TypeAdapter, ValidationError

from remit_contracts.time_values import parse_date_or_datetime
from remit_contracts.types import Duration, parse_duration
from remit_rules.expressions.syntax import ExpressionError
from remit_rules.expressions.values import Value

type Number = int | Fraction

_INTEGER_RANGE = range(-(2**63), 2**63)
# This bounds the time of one operation. It holds the product of any three amounts.
_MAX_FRACTION_BITS = 256
_MAX_ROUNDED_PLACES = 18
_DURATION_ADAPTER: TypeAdapter[str] = TypeAdapter(Duration)
_EPOCH = datetime.fromtimestamp(0, UTC)


def check_integer(value: int) -> int:
    """Return `value`, or raise `OverflowError` if it is not a signed 64-bit integer."""
    if value not in _INTEGER_RANGE:
        raise OverflowError
    return value


def check_decimal(value: Number) -> Number:
    """Return `value`, or raise `OverflowError` if it has too many digits."""
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_FRACTION_BITS:
        raise OverflowError
    return value


def divide_integers(dividend: int, divisor: int) -> int:
    """Divide, and round towards zero."""
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


def compute_remainder(dividend: int, divisor: int) -> int:
    """Return the remainder of `divide_integers`, which has the sign of `dividend`."""
    return dividend - divisor * divide_integers(dividend, divisor)


def sum_decimals(values: Sequence[Number]) -> Number:
    """Add `values`. Every partial sum is checked, since denominators can multiply."""
    total: Number = 0
    for value in values:
        total = check_decimal(total + value)
    return total


def round_half_away_from_zero(value: Number) -> int:
    """Return the nearest integer, as commercial rounding does."""
    magnitude = math.floor(abs(Fraction(value)) + Fraction(1, 2))
    return magnitude if value >= 0 else -magnitude


def round_to_places(round_number: Callable[[Number], int], value: Number, places: int) -> Number:
    """Apply `round_number` at the decimal place `places`."""
    if not 0 <= places <= _MAX_ROUNDED_PLACES:
        raise ExpressionError(f"the number of places must be from 0 to {_MAX_ROUNDED_PLACES}")
    return Fraction(round_number(value * 10**places), 10**places)


def require_items(values: Sequence[Value]) -> Sequence[Value]:
    """Return `values`, or raise `ExpressionError` if there is none."""
    if not values:
        raise ExpressionError("the list is empty")
    return values


def get_item(values: Sequence[Value], index: int) -> Value:
    """Return the item at `index`, which does not count from the end if it is negative."""
    if not 0 <= index < len(values):
        raise ExpressionError("the list has no such index")
    return values[index]


def get_entry(entries: dict[str, Value], key: str) -> Value:
    """Return the value of `key`."""
    if key not in entries:
        raise ExpressionError("the map has no such key")
    return entries[key]


def pair_items(first_items: Sequence[Value], second_items: Sequence[Value]) -> list[Value]:
    """Pair the items of two lists by their index."""
    if len(first_items) != len(second_items):
        raise ExpressionError("the lists differ in length")
    pairs = zip(first_items, second_items, strict=True)
    return [{"first": first, "second": second} for first, second in pairs]


def parse_timestamp(text: str) -> datetime:
    """Parse a date, or a time that has an offset."""
    try:
        return parse_date_or_datetime(text)
    except ValueError:
        raise ExpressionError(
            'the string must be a date, or a time with an offset such as "2027-01-31T14:30:00Z"'
        ) from None


def convert_unix_time(seconds: int) -> datetime:
    """Return the time `seconds` after the start of 1970."""
    return _EPOCH + timedelta(seconds=seconds)


def parse_duration_text(text: str) -> timedelta:
    """Parse a duration, as a tenant's files write it."""
    try:
        return parse_duration(_DURATION_ADAPTER.validate_python(text))
    except ValidationError:
        raise ExpressionError(
            'the string must be a duration such as "30s", "5m", "24h" or "7d"'
        ) from None


def count_whole_units(unit: timedelta, duration: timedelta) -> int:
    """Return how often `unit` fits into `duration`, rounded towards zero."""
    return divide_integers(duration // timedelta.resolution, unit // timedelta.resolution)


def get_local_date(time: datetime, zone: tzinfo = UTC) -> datetime:
    """Return the date that it is in `zone` at `time`."""
    return datetime.combine(time.astimezone(zone).date(), datetime.min.time(), UTC)
