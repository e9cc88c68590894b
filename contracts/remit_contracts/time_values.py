"""Parses dates, times and time zones. A time has the precision of Cedar's: one millisecond.

Each `ValueError` says what was expected, and never holds the value.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
lazy from zoneinfo import ZoneInfo

from remit_contracts.types import Json

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_CLOCK_TIME = r"([01][0-9]|2[0-3]):[0-9]{2}(:[0-9]{2}(\.[0-9]{1,9})?)?"
_OFFSET = r"[+-][0-9]{2}(:?[0-5][0-9])?"
_DATETIME = rf"{_DATE}[Tt ]{_CLOCK_TIME}([Zz]|{_OFFSET})?"
DATE_OR_DATETIME = f"{_DATE}|{_DATETIME}"
# The capital letter excludes `localtime` and `posixrules`, which differ between hosts.
_ZONE_NAME = r"[A-Z][A-Za-z0-9_+/-]{1,63}"


def parse_zone(name: str) -> tzinfo:
    """Return the zone with the IANA name or the fixed offset `name`."""
    with suppress(ValueError, KeyError, OSError):
        if re.fullmatch(_OFFSET, name):
            return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo or UTC
        if re.fullmatch(_ZONE_NAME, name):
            return ZoneInfo(name)
    raise ValueError('must be a time zone such as "America/New_York", "UTC" or "-05:00"')


def parse_date(value: Json) -> datetime:
    """Return the start, in UTC, of the date `value`."""
    if type(value) is str and re.fullmatch(_DATE, value):
        with suppress(ValueError):
            return datetime.fromisoformat(value).replace(tzinfo=UTC)
    raise ValueError('must be a date such as "2027-01-31"')


def truncate_time(time: datetime) -> datetime:
    """Return `time` in UTC, without the digits after its milliseconds."""
    return time.astimezone(UTC).replace(microsecond=time.microsecond // 1000 * 1000)


def _attach_zone(local_time: datetime, zone: str | None) -> datetime:
    if zone is None:
        raise ValueError('must have an offset such as "Z" or "+01:00", as its type has no `zone`')
    time = local_time.replace(tzinfo=parse_zone(zone))
    # The two folds differ only where the offset changes (PEP 495).
    if time.utcoffset() != time.replace(fold=1).utcoffset():
        raise ValueError(f"must have an offset, because {zone} repeats or skips this local time")
    return time


def parse_datetime(value: Json, zone: str | None = None) -> datetime:
    """Return the ISO 8601 time `value` in UTC. Without an offset, it is a local time in `zone`."""
    time = None
    if type(value) is str and re.fullmatch(_DATETIME, value):
        with suppress(ValueError):
            time = datetime.fromisoformat(value.upper())
    if time is not None:
        with suppress(OverflowError):
            return truncate_time(time if time.tzinfo else _attach_zone(time, zone))
    raise ValueError('must be a date and time such as "2027-01-31T14:30:00Z"')


def parse_date_or_datetime(value: Json) -> datetime:
    """Return the start of a date, or a time that has an offset."""
    is_date = type(value) is str and re.fullmatch(_DATE, value)
    return parse_date(value) if is_date else parse_datetime(value)


def format_datetime(time: datetime) -> str:
    """Return the normal form of `time`, which is in UTC."""
    precision = "milliseconds" if time.microsecond else "seconds"
    return time.isoformat(timespec=precision).replace("+00:00", "Z")
