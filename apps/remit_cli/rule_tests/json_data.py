"""Converts and compares the data in test files, whose fractions are `Decimal`."""

from decimal import Decimal

import msgspec

from remit_contracts.canonical_json import parse_json
from remit_contracts.types import Json
from remit_rules.value_sets import parse_number

_ENCODER = msgspec.json.Encoder(decimal_format="number")


def encode_data(data: Json) -> bytes:
    """Return `data` as JSON, with each number as it was written."""
    return _ENCODER.encode(data)


def convert_to_received_data(data: Json) -> Json:
    """Return `data` as a service parses it from a request. Raise `RefusalError` if it would."""
    return parse_json(encode_data(data))


def is_equal_data(expected: Json, actual: Json, *, allows_numeric_strings: bool = False) -> bool:
    """Compare JSON values. With `allows_numeric_strings`, 12.5 is equal to an actual "12.50"."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected.keys() != actual.keys():
            return False
        pairs = [(expected[name], actual[name]) for name in expected]
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return False
        pairs = list(zip(expected, actual, strict=True))
    elif type(expected) in (int, Decimal):
        is_number = type(actual) in (int, float) or allows_numeric_strings
        return is_number and parse_number(actual) == expected
    else:
        return type(expected) is type(actual) and bool(expected == actual)
    return all(
        is_equal_data(*pair, allows_numeric_strings=allows_numeric_strings) for pair in pairs
    )
