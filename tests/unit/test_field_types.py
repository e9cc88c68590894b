"""Times, dates and maps, wherever a type is used."""

from datetime import UTC, timedelta, timezone

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from remit.model_arguments import convert_arguments
from remit_contracts.field_types import Field
from remit_contracts.permissions import Constraint, Permission
from remit_rules.config_validation import validate_config
from remit_rules.constraint_validation import validate_constraint
from remit_rules.constraints import ConstraintContext, find_violation
from remit_rules.decision import decide_action
from remit_rules.evaluators import EVALUATORS
from remit_rules.narrowing import find_widened_tools
from remit_rules.normalization import FieldValidationError, normalize_value
from remit_rules.tool_descriptors import build_object_schema
from tests.unit.decision_inputs import Row, build_config, build_inputs, forbid_when

DATE = Field(type="date")
DATETIME = Field(type="datetime")
NEW_YORK = Field(type="datetime", zone="America/New_York")
PRICES = Field(type="map", values="money")


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        (DATE, "2028-02-29", "2028-02-29"),
        (DATETIME, "2027-01-31T14:30:00+01:00", "2027-01-31T13:30:00Z"),
        (DATETIME, "2027-01-31t14:30z", "2027-01-31T14:30:00Z"),
        (DATETIME, "2027-01-31 14:30:00.123999999-0500", "2027-01-31T19:30:00.123Z"),
        (NEW_YORK, "2027-01-31 02:30:00", "2027-01-31T07:30:00Z"),
        (NEW_YORK, "2027-07-31 02:30:00", "2027-07-31T06:30:00Z"),
        (NEW_YORK, "2026-11-01T01:30:00-04:00", "2026-11-01T05:30:00Z"),
        (Field(type="datetime", zone="-05:00"), "2026-11-01 01:30:00", "2026-11-01T06:30:00Z"),
        (PRICES, {"a.b": "1", "": "2.5"}, {"": "2.50", "a.b": "1.00"}),
    ],
)
def test_a_value_has_one_normal_form(field, value, expected):
    assert normalize_value(field, value) == expected
    assert normalize_value(field, expected) == expected


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        *((DATE, value, "a date") for value in ("2027-02-29", "20270131", "2027-W05-1", 20270131)),
        (DATE, "2027-01-31T00:00:00Z", "a date"),
        (DATETIME, "2027-01-31", "a date and time"),
        (DATETIME, 1800000000, "a date and time"),
        (DATETIME, "2027-01-31T24:00:00Z", "a date and time"),
        (DATETIME, "0001-01-01T00:00:00+01:00", "a date and time"),
        (DATETIME, "2027-01-31T14:30:00", "has no `zone`"),
        (NEW_YORK, "2026-11-01 01:30:00", "repeats or skips"),
        (NEW_YORK, "2027-03-14 02:30:00", "repeats or skips"),
        (PRICES, [], "an object"),
        (PRICES, {"\0": "1"}, "NUL"),
        (PRICES, {"2027": None}, r"^\* must be a decimal"),
    ],
)
def test_an_invalid_value_is_refused(field, value, message):
    with pytest.raises(FieldValidationError, match=message):
        normalize_value(field, value, lenient=True)


@pytest.mark.parametrize(
    "definition",
    [
        *({"type": "datetime", "zone": zone} for zone in ("Mars", "localtime", "Asia", "+25:00")),
        {"type": "date", "zone": "UTC"},
        {"type": "map"},
        {"type": "string", "values": "string"},
    ],
)
def test_an_invalid_type_does_not_parse(definition):
    with pytest.raises(ValidationError):
        Field.model_validate(definition)


@given(st.datetimes(timezones=st.just(UTC)).filter(lambda time: 1 < time.year < 9999), st.data())
@settings(derandomize=True)
def test_the_offset_of_a_time_does_not_change_its_normal_form(time, data):
    zone = timezone(timedelta(minutes=data.draw(st.integers(-1439, 1439))))

    normalized = normalize_value(DATETIME, time.astimezone(zone).isoformat())

    assert normalized == normalize_value(DATETIME, time.isoformat())


@pytest.mark.parametrize(
    ("field", "conditions", "value", "violation"),
    [
        (DATE, {"min": "2027-01-01", "max": "2027-01-31"}, "2027-01-31", None),
        (DATE, {"min": "2027-01-01"}, "2026-12-31", "min"),
        (DATE, {"none_of": ["2027-01-01"]}, "2027-01-01", "none_of"),
        (NEW_YORK, {"max": "2027-01-01 07:00"}, "2027-01-01T12:00:00Z", None),
        (NEW_YORK, {"max": "2027-01-01 07:00"}, "2027-01-01T12:00:00.001Z", "max"),
        (DATETIME, {"one_of": ["2027-01-01T01:00+01:00"]}, "2027-01-01T00:00:00Z", None),
        (DATE, {"min": "2027-01-01"}, 99999999, "min"),
        (PRICES, {"each": {"max": 5}, "max_items": 2}, {"a": "5.00", "b": "1.00"}, None),
        (PRICES, {"each": {"max": 5}}, {"a": "5.01"}, "each: max"),
        (PRICES, {"min_items": 1}, {}, "min_items"),
        (PRICES, {"fields": {"a": 5}}, {"b": "5.00"}, "a: is missing"),
    ],
)
def test_a_constraint_applies(field, conditions, value, violation):
    constraint = validate_constraint(Constraint(**conditions), field, {})

    assert find_violation(constraint, value, ConstraintContext()) == violation


@pytest.mark.parametrize(
    ("field", "bound"), [(DATE, "5"), (DATETIME, "2027-01-01"), (PRICES.values, "2027-01-01")]
)
def test_a_bound_must_have_the_type_of_its_field(field, bound):
    with pytest.raises(FieldValidationError, match=r"^max must be"):
        validate_constraint(Constraint(max=bound), field, {})


@pytest.mark.parametrize(
    "context", [ConstraintContext(evaluator=EVALUATORS[3]), ConstraintContext(is_untyped=True)]
)
def test_an_object_is_no_collection_for_an_older_evaluator_or_in_a_result(context):
    assert find_violation(Constraint(max_items=5), {}, context) == "max_items"


@pytest.mark.parametrize(
    ("bound", "is_wider"), [("2027-01-30", False), ("2027-02-01", True), ("5", True)]
)
def test_a_delegate_can_only_narrow_a_range_of_dates(bound, is_wider):
    parent, child = (
        {"pay": [Permission(params={"day": {"max": value}})]} for value in ("2027-01-31", bound)
    )

    assert bool(find_widened_tools(parent, child)) == is_wider


@pytest.mark.parametrize(
    ("field", "value", "condition"),
    [
        (DATE, "2026-12-31", 'context.now.durationSince(context.params.x) == duration("1d")'),
        (DATETIME, "2027-01-01T00:00:00.001Z", "context.params.x > context.now"),
        (
            PRICES,
            {"__entity": "1.00"},
            'context.params.x.contains({key: "__entity", value: decimal("1.0")})',
        ),
    ],
)
def test_a_policy_reads_the_value(field, value, condition):
    config = {"tools/pay/params/x": field.dump_without_defaults()}
    row = Row({}, config, forbid_when(condition), params={"x": value})

    assert not validate_config(build_config(row))
    assert decide_action(*build_inputs(row)).reasons[0].code == "policy_forbids"


def test_a_model_is_told_the_types_and_its_arguments_are_converted():
    optional_date = Field(type="date", optional=True)
    schema = build_object_schema({"at": NEW_YORK, "day": optional_date, "prices": PRICES})
    arguments = {"at": "2027-01-31T14:30:00Z", "day": "", "prices": '{"a": 1.5}'}

    converted = convert_arguments(schema, arguments)

    assert converted == {"at": "2027-01-31T14:30:00Z", "prices": {"a": "1.5"}}
    assert "America/New_York" in schema["properties"]["at"]["description"]
    jsonschema.validate(converted, schema)
