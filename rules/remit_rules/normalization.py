"""Validates values against their declared types, and converts each to its one normal form."""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal

from pydantic_core import from_json

from remit_contracts.canonical_json import encode_canonical_json
from remit_contracts.field_types import Field
from remit_contracts.suggestions import suggest_name
from remit_contracts.time_values import format_datetime, parse_date, parse_datetime
from remit_contracts.types import Json
from remit_rules.json_values import JsonPath

_DECIMAL_STRING = re.compile(r"-?[0-9]{1,14}(\.[0-9]{1,18})?")
# The exponent is short, so that expanding it takes little memory.
_NUMERIC_LITERAL = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,2})?")
# Signed and unsigned 64-bit integers.
_INTEGER_RANGE = range(-(2**63), 2**64)
_FLOAT_MAGNITUDE_LIMIT = 10**15
# An unknown field name comes from the caller, so messages truncate it.
_MAX_QUOTED_NAME_CHARACTERS = 64
# The keys of a map are business values, so the path in a message has this instead.
_ANY_KEY = "*"
_NUMERIC_TYPES = ("integer", "money", "decimal", "number")
_HOST = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
# Stricter than the RFCs: parsers disagree on quoting, source routes and user info, so these
# patterns reject them. The first group of each is the host.
EMAIL = re.compile(rf"[A-Za-z0-9._+'=-]{{1,64}}@({_HOST})")
URL = re.compile(rf"https?://({_HOST})(?::[0-9]{{1,5}})?(?:[/?#][!-\[\]-~]*)?")


class FieldValidationError(ValueError):
    """An invalid value. The message gives its path and what was expected, never the value."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(f"{'.'.join(map(str, path))} {problem}".strip())
        self.problem = problem
        self.path = path

    def prepend_path(self, *prefix: str | int) -> FieldValidationError:
        """Return a copy of this error whose path starts with `prefix`."""
        return FieldValidationError(self.problem, *prefix, *self.path)


def _normalize_string(field: Field, value: Json) -> str:
    if type(value) is not str or "\0" in value:
        raise FieldValidationError("must be a string without NUL characters")
    return value


def _normalize_integer(field: Field, value: Json) -> int:
    if type(value) is not int or value not in _INTEGER_RANGE:
        raise FieldValidationError("must be an integer of at most 64 bits")
    return value


def _normalize_boolean(field: Field, value: Json) -> bool:
    if type(value) is not bool:
        raise FieldValidationError("must be true or false")
    return value


def _normalize_decimal(field: Field, value: Json) -> str:
    if type(value) is not str or not _DECIMAL_STRING.fullmatch(value):
        raise FieldValidationError(
            'must be a decimal number in a string, such as "120.00", with no comma or currency sign'
        )
    _, _, fraction_digits = value.partition(".")
    if len(fraction_digits.rstrip("0")) > field.scale:
        raise FieldValidationError(f"must have at most {field.scale} decimal places")
    number = Decimal(value)
    if field.type == "money" and number < 0:
        raise FieldValidationError("must not be negative")
    # `or 0` removes the sign of a negative zero.
    return f"{number or 0:.{field.scale}f}"


def _normalize_number(field: Field, value: Json) -> int | float:
    if type(value) is int:
        return _normalize_integer(field, value)
    if type(value) is not float or not abs(value) < _FLOAT_MAGNITUDE_LIMIT:
        raise FieldValidationError(
            "must be a number: an integer of at most 64 bits, "
            "or with at most 15 digits before the point"
        )
    return int(value) if value == int(value) else float(value)


def _normalize_json(field: Field, value: Json) -> Json:
    try:
        normalized = from_json(encode_canonical_json(value))
    except ValueError:
        raise FieldValidationError("must be JSON data with finite numbers") from None
    if normalized is None:
        raise FieldValidationError("must not be null")
    return normalized


def _normalize_email(field: Field, value: Json) -> str:
    if type(value) is not str or not EMAIL.fullmatch(value):
        raise FieldValidationError("must be one plain email address")
    mailbox, _, domain = value.partition("@")
    return f"{mailbox}@{domain.lower()}"


def _normalize_url(field: Field, value: Json) -> str:
    if type(value) is not str or not URL.fullmatch(value):
        raise FieldValidationError("must be an http or https URL in ASCII, without user info")
    return value


def _normalize_time(field: Field, value: Json) -> str:
    try:
        if field.type == "date":
            return parse_date(value).date().isoformat()
        return format_datetime(parse_datetime(value, field.zone))
    except ValueError as error:
        raise FieldValidationError(str(error)) from None


_SCALAR_NORMALIZERS: dict[str, Callable[[Field, Json], Json]] = {
    "string": _normalize_string,
    "integer": _normalize_integer,
    "boolean": _normalize_boolean,
    "money": _normalize_decimal,
    "decimal": _normalize_decimal,
    "number": _normalize_number,
    "json": _normalize_json,
    "email": _normalize_email,
    "url": _normalize_url,
    "datetime": _normalize_time,
    "date": _normalize_time,
}


def _coerce_scalar(field: Field, value: Json) -> Json:
    """Convert a scalar to the JSON type of `field` if possible, and else return it unchanged."""
    if field.type == "boolean" and type(value) is str:
        return {"true": True, "false": False}.get(value.lower(), value)
    if field.type not in _NUMERIC_TYPES:
        if type(value) is int and field.type != "json":
            return str(value)
        return value
    if type(value) not in (str, int, float) or not _NUMERIC_LITERAL.fullmatch(str(value)):
        return value
    number = Decimal(str(value))
    if field.type in ("money", "decimal"):
        return f"{number:f}"
    if type(value) is float and abs(value) >= _FLOAT_MAGNITUDE_LIMIT:
        return value
    return int(number) if number == int(number) else float(number)


def normalize_value(field: Field, value: Json, *, lenient: bool = False) -> Json:
    """Return `value` in the normal form of `field`, or raise `FieldValidationError`.

    `lenient` is for configuration files and responses, in which 120, "120" and 1.2E2 are equal.
    """
    if value is None and field.nullable:
        return None
    if field.items:
        if type(value) is not list:
            raise FieldValidationError("must be a list")
        return [
            _normalize_nested(index, field.items, item, lenient=lenient)
            for index, item in enumerate(value)
        ]
    if field.values:
        return _normalize_map(field.values, value, lenient=lenient)
    if field.fields:
        return normalize_fields(field.fields, value, lenient=lenient)
    if lenient:
        value = _coerce_scalar(field, value)
    return _SCALAR_NORMALIZERS[field.type](field, value)


def _normalize_map(value_field: Field, value: Json, *, lenient: bool) -> dict[str, Json]:
    if type(value) is not dict or any(type(key) is not str or "\0" in key for key in value):
        raise FieldValidationError("must be an object whose keys have no NUL characters")
    return {
        key: _normalize_nested(_ANY_KEY, value_field, value[key], lenient=lenient)
        for key in sorted(value)
    }


def _normalize_nested(key: str | int, field: Field, value: Json, *, lenient: bool) -> Json:
    """Normalize `value`, and prepend `key` to the path of any error."""
    try:
        return normalize_value(field, value, lenient=lenient)
    except FieldValidationError as error:
        raise error.prepend_path(key) from None


def normalize_fields(
    fields: Mapping[str, Field], values: Json, *, lenient: bool = False
) -> dict[str, Json]:
    """Normalize the object `values` and fill in defaults, or raise `FieldValidationError`.

    A missing or unknown name is an error, as is a null in a field that is not nullable.
    """
    if type(values) is not dict:
        raise FieldValidationError("must be an object")
    for name in values:
        if name not in fields:
            valid_names = ", ".join(fields) or "none"
            short_name = name[:_MAX_QUOTED_NAME_CHARACTERS]
            suggestion = suggest_name(short_name, fields)
            raise FieldValidationError(
                f"is unknown; the names are: {valid_names}{suggestion}", short_name
            )
    normalized = {}
    for name, field in fields.items():
        if name in values:
            normalized[name] = _normalize_nested(name, field, values[name], lenient=lenient)
        elif field.default is not None:
            normalized[name] = _normalize_nested(name, field, field.default, lenient=True)
        elif not field.optional:
            raise FieldValidationError("is missing", name)
    return normalized


def _iterate_scalars(
    field: Field, value: Json, *path: str | int
) -> Iterator[tuple[Field, Json, JsonPath]]:
    """Yield the field, value and path of each scalar or null in the normalized `value`."""
    if field.items and value is not None:
        for index, item in enumerate(value):
            yield from _iterate_scalars(field.items, item, *path, index)
    elif field.values and value is not None:
        for item in value.values():
            yield from _iterate_scalars(field.values, item, *path, _ANY_KEY)
    elif field.fields and value is not None:
        for name, item in value.items():
            yield from _iterate_scalars(field.fields[name], item, *path, name)
    else:
        yield field, value, path


def refuse_empty_strings(fields: Mapping[str, Field], values: Mapping[str, Json]) -> None:
    """Raise `FieldValidationError` if a required string in the normalized `values` is empty."""
    for name, value in values.items():
        for field, scalar, path in _iterate_scalars(fields[name], value, name):
            is_required = not field.optional and field.default is None
            if is_required and field.type == "string" and scalar == "":
                raise FieldValidationError("must not be empty", *path)


def refuse_extended_values(fields: Mapping[str, Field], values: Mapping[str, Json]) -> None:
    """Raise `FieldValidationError` for normalized `values` that evaluator 1 does not accept."""
    refuse_empty_strings(fields, values)
    for name, value in values.items():
        for field, scalar, path in _iterate_scalars(fields[name], value, name):
            if field.type in ("integer", "number") and abs(scalar) >= _FLOAT_MAGNITUDE_LIMIT:
                raise FieldValidationError("must have at most 15 digits", *path)


def is_absent_fact(field: Field, value: Json) -> bool:
    """Return whether `value` means that a fact is missing.

    Systems encode a missing value as null or, for a type other than text, as an empty string.
    """
    return value is None or (value == "" and field.type not in ("string", "json"))


def _is_omitted_element(field: Field, value: Json) -> bool:
    return field.optional and not field.nullable and is_absent_fact(field, value)


def drop_undeclared_fields(field: Field, value: Json) -> Json:
    """Return `value` without the fields that `field` does not declare or that are absent.

    An absent element of a list or a map is dropped only if its type is optional and not nullable.
    """
    if field.items and type(value) is list:
        return [
            drop_undeclared_fields(field.items, item)
            for item in value
            if not _is_omitted_element(field.items, item)
        ]
    if field.values and type(value) is dict:
        return {
            key: drop_undeclared_fields(field.values, item)
            for key, item in value.items()
            if not _is_omitted_element(field.values, item)
        }
    if field.fields and type(value) is dict:
        return {
            name: drop_undeclared_fields(nested_field, value[name])
            for name, nested_field in field.fields.items()
            if not is_absent_fact(nested_field, value.get(name))
        }
    return value


def build_example_value(field: Field) -> Json:
    """Return an arbitrary value of the type of `field`, for test-rendering a template."""
    if field.items:
        return [build_example_value(field.items)]
    if field.values:
        return {"x": build_example_value(field.values)}
    if field.fields:
        return {
            name: build_example_value(nested_field) for name, nested_field in field.fields.items()
        }
    examples = {
        "string": "x",
        "integer": 1,
        "number": 1,
        "boolean": True,
        "email": "x@example.com",
        "url": "https://example.com",
        "datetime": "2000-01-01T00:00:00Z",
        "date": "2000-01-01",
    }
    return examples.get(field.type, "1")
