"""Converts between normalized JSON and the values of expressions, and counts evaluation steps.

A decimal is a `Fraction` or an `int`, so that no operation rounds. A date is its start in UTC. A
map is a `dict` in the order of its keys.
"""

from collections.abc import Mapping
from datetime import datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import Any

from remit_contracts import limits
from remit_contracts.field_types import Field
from remit_contracts.time_values import format_datetime
from remit_contracts.types import Json
from remit_rules.expressions.syntax import ExpressionError
from remit_rules.json_values import get_children

# The compiler has checked its type.
type Value = Any

# An operation on a `Fraction` takes about as long as this many other steps.
DECIMAL_STEPS = 5
_CHARACTERS_PER_STEP = 16


class Scope:
    """The state of one decision's expressions: their inputs, loop variables and remaining steps.

    `inputs` has the normalized values under each root, such as `params`.
    """

    __slots__ = ("_loaded_inputs", "_remaining_steps", "inputs", "now", "variables")

    def __init__(self, inputs: Mapping[str, Mapping[str, Json]], now: datetime) -> None:
        self.inputs = inputs
        self.now = now
        self.variables: dict[str, Value] = {}
        self._loaded_inputs: dict[tuple[str, str], Value] = {}
        self._remaining_steps = limits.EXPRESSION_STEPS

    def charge_steps(self, step_count: int) -> None:
        """Count `step_count` steps, and raise `ExpressionError` beyond the limit."""
        self._remaining_steps -= step_count
        if self._remaining_steps < 0:
            raise ExpressionError(
                f"the tool's expressions need more than EXPRESSION_STEPS, {limits.EXPRESSION_STEPS}"
            )

    def charge_value(self, value: Value) -> None:
        """Count the steps of reading all of `value`."""
        if type(value) is str:
            self.charge_steps(1 + len(value) // _CHARACTERS_PER_STEP)
            return
        self.charge_steps(DECIMAL_STEPS if type(value) is Fraction else 1)
        for key in value if type(value) is dict else ():
            self.charge_value(key)
        for child in get_children(value):
            self.charge_value(child)

    def load_input(self, root: str, name: str, field: Field) -> Value:
        """Return an input, which is converted on its first use."""
        key = root, name
        if key not in self._loaded_inputs:
            self._loaded_inputs[key] = self._convert_from_json(field, self.inputs[root][name])
        return self._loaded_inputs[key]

    def _convert_from_json(self, field: Field, value: Json) -> Value:
        self.charge_steps(1)
        if value is None:
            return None
        if field.items:
            return [self._convert_from_json(field.items, item) for item in value]
        if field.values:
            return {key: self._convert_from_json(field.values, value[key]) for key in sorted(value)}
        if field.fields:
            return {
                name: self._convert_from_json(member, value[name])
                for name, member in field.fields.items()
                if name in value
            }
        if field.type in ("money", "decimal", "number"):
            self.charge_steps(DECIMAL_STEPS)
            return Fraction(Decimal(str(value)))
        if field.type == "date":
            return datetime.fromisoformat(f"{value}T00:00Z")
        return datetime.fromisoformat(value) if field.type == "datetime" else value

    def convert_to_json(self, field: Field, value: Value) -> Json:
        """Return `value` as JSON for `field`. Each character is a step, which bounds the size."""
        if value is None:
            self.charge_steps(1)
            return None
        if field.items:
            self.charge_steps(1)
            return [self.convert_to_json(field.items, item) for item in value]
        if field.values:
            self.charge_steps(1 + sum(map(len, value)))
            return {key: self.convert_to_json(field.values, item) for key, item in value.items()}
        if field.fields:
            self.charge_steps(sum(map(len, field.fields)))
            return {
                name: self.convert_to_json(member, value[name])
                for name, member in field.fields.items()
                if name in value and not is_omitted(member, value[name])
            }
        scalar = _convert_scalar_to_json(field, value)
        self.charge_steps(1 + len(str(scalar)))
        return scalar


def is_omitted(field: Field, value: Value) -> bool:
    """Return whether `value` is a null that stands for an absent `field`."""
    return value is None and not field.nullable and (field.optional or field.default is not None)


def _convert_scalar_to_json(field: Field, value: Value) -> Json:
    if field.type in ("money", "decimal"):
        scaled = value * 10**field.scale
        if scaled.denominator != 1:
            raise ExpressionError(
                f"the result has more than {field.scale} decimal places; use round, floor or ceil"
            )
        return f"{Decimal(f'{scaled.numerator}e-{field.scale}'):f}"
    if field.type == "number":
        number = value.numerator if value.denominator == 1 else float(value)
        if Fraction(str(number)) != value:
            raise ExpressionError("the result has too many digits for a number; use round")
        return number
    if field.type == "date":
        if value.time() != time.min:
            raise ExpressionError("the result has a time of day; use date")
        return value.date().isoformat()
    return format_datetime(value) if field.type == "datetime" else value
