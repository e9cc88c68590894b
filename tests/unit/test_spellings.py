"""Converting a model's arguments and a system's facts to their declared types."""

import pytest

from remit.model_arguments import convert_arguments
from remit_contracts.canonical_json import encode_canonical_json
from remit_contracts.field_types import Field
from remit_rules.normalization import (
    FieldValidationError,
    drop_undeclared_fields,
    normalize_fields,
    normalize_value,
)
from remit_rules.tool_descriptors import build_object_schema as build_object_schema

OMITTED = object()
REFUSED = object()
LINES = {
    "type": "list",
    "items": {"type": "object", "fields": {"quantity": "integer", "price": "money"}},
}


@pytest.mark.parametrize(
    ("declaration", "argument", "expected"),
    [
        ({"type": "integer"}, "1290384756102938475", 1290384756102938475),
        ({"type": "integer"}, 12.0, 12),
        ({"type": "integer"}, "12.0", 12),
        ({"type": "integer"}, 12.5, REFUSED),
        ({"type": "integer"}, "012", REFUSED),
        ({"type": "integer"}, "1,000", REFUSED),
        ({"type": "integer"}, 1.2903847561029385e18, REFUSED),
        ({"type": "integer"}, True, REFUSED),
        ({"type": "integer"}, "", OMITTED),
        ({"type": "integer", "nullable": True}, None, None),
        ({"type": "integer", "nullable": True}, "3", 3),
        ({"type": "number"}, "0.25", 0.25),
        ({"type": "boolean"}, "False", False),
        ({"type": "boolean"}, "no", REFUSED),
        ({"type": "money"}, 19.9, "19.90"),
        ({"type": "money"}, "", OMITTED),
        ({"type": "string"}, 42, "42"),
        ({"type": "string"}, 1.10, REFUSED),
        ({"type": "string"}, "", ""),
        ({"type": "string"}, "[1]", "[1]"),
        ({"type": "string"}, None, OMITTED),
        ({"type": "json", "nullable": True}, "12", "12"),
        (LINES, '[{"quantity": "2", "price": 5}]', [{"quantity": 2, "price": "5.00"}]),
        (LINES, "a, b", REFUSED),
    ],
)
def test_a_models_argument_is_converted_omitted_or_refused(declaration, argument, expected):
    fields = {"value": Field.model_validate(declaration | {"optional": True})}
    arguments = convert_arguments(build_object_schema(fields), {"value": argument})
    if expected is REFUSED:
        with pytest.raises(FieldValidationError):
            normalize_fields(fields, arguments)
    else:
        normalized = normalize_fields(fields, arguments)
        expected_fields = {} if expected is OMITTED else {"value": expected}
        assert encode_canonical_json(normalized) == encode_canonical_json(expected_fields)


@pytest.mark.parametrize(
    ("type_name", "fact", "expected"),
    [
        ("money", "1.25E7", "12500000.00"),
        ("integer", "250.0", 250),
        ("integer", "9223372036854775807", 2**63 - 1),
        ("number", "5e-3", 0.005),
        ("boolean", "false", False),
        ("string", "", ""),
    ],
)
def test_facts_take_the_spellings_of_real_systems(type_name, fact, expected):
    normalized = normalize_value(Field(type=type_name), fact, lenient=True)
    assert encode_canonical_json(normalized) == encode_canonical_json(expected)


@pytest.mark.parametrize(
    ("type_name", "fact"),
    [("integer", "2.5"), ("money", "1E99"), ("money", "1.0005"), ("money", "")],
)
def test_a_fact_is_never_rounded_or_taken_for_zero(type_name, fact):
    with pytest.raises(FieldValidationError):
        normalize_value(Field(type=type_name), fact, lenient=True)


def test_an_empty_string_is_an_absent_fact_unless_the_fact_is_a_string():
    record = Field(type="object", fields={"limit": "money", "note": "string"})
    assert drop_undeclared_fields(record, {"limit": "", "note": ""}) == {"note": ""}


def test_canonical_json_keeps_every_digit_of_a_long_integer():
    encoded = encode_canonical_json({"b": [2**63 - 1, 0.5, True], "a": None})
    assert encoded == b'{"a":null,"b":[9223372036854775807,0.5,true]}'
