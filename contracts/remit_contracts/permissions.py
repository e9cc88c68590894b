"""Constraints and permissions, which roles, mandates and tools share."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from remit_contracts import limits
from remit_contracts.canonical_json import encode_canonical_json
from remit_contracts.time_values import DATE_OR_DATETIME
from remit_contracts.types import Amount, FieldName, Json, Label, Model, ToolName


def _wrap_in_list(value: Json) -> Json:
    return value if isinstance(value, list) else [value]


def _convert_integer_to_string(value: Json) -> Json:
    return str(value) if type(value) is int else value


def sort_and_deduplicate(values: list[Json]) -> list[Json]:
    """Sort and deduplicate `values`, so that equal constraints have equal digests."""
    values_by_encoding = {encode_canonical_json(value): value for value in values}
    return [values_by_encoding[encoding] for encoding in sorted(values_by_encoding)]


_SET = AfterValidator(sort_and_deduplicate)
# Lets a single item be written in place of a list.
ONE_OR_MORE = BeforeValidator(_wrap_in_list)
Bound = Annotated[
    str, StringConstraints(pattern=rf"^({DATE_OR_DATETIME})$|^-?[0-9]{{1,16}}(\.[0-9]{{1,4}})?$")
]
Host = Annotated[
    str, StringConstraints(pattern=r"^(\*\.)?[A-Za-z0-9][A-Za-z0-9.-]{0,252}$", to_lower=True)
]
Count = Annotated[int, Field(ge=0, le=1_000_000, strict=True)]


class Constraint(Model):
    """Conditions on one value, all of which must hold.

    A bare value is short for `one_of: [value]`.
    """

    one_of: Annotated[list[Json], _SET] | None = None
    none_of: Annotated[list[Json], _SET] = []
    min: Bound | None = None
    max: Bound | None = None
    prefix: str = ""
    pattern: Annotated[list[Label], ONE_OR_MORE, _SET, Field(max_length=8)] = []
    email_domain: Annotated[list[Host], ONE_OR_MORE, _SET] | None = None
    url_host: Annotated[list[Host], ONE_OR_MORE, _SET] | None = None
    min_items: Count | None = None
    max_items: Count | None = None
    each: Constraint | None = None
    fields: dict[FieldName, Constraint] = {}
    is_subject: bool = False
    equals_fact: Annotated[list[FieldName], ONE_OR_MORE, _SET] = []
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_value(cls, value: Json) -> Json:
        if isinstance(value, list):
            raise ValueError("write `one_of: [...]` for a choice of values")
        return {"one_of": [value]} if isinstance(value, str | int | float) else value


ConstraintsByField = dict[FieldName, Constraint]


class Permission(Model):
    """One way in which a tool may be used. `rows` and `fields` restrict its result."""

    params: ConstraintsByField = {}
    facts: ConstraintsByField = {}
    rows: ConstraintsByField = {}
    fields: Annotated[list[Label], _SET] | None = None


# A tool is permitted if any one of its permissions holds in full.
Permissions = dict[
    ToolName,
    Annotated[
        list[Permission], ONE_OR_MORE, Field(min_length=1, max_length=limits.PERMISSIONS_PER_TOOL)
    ],
]

# A currency code, `actions`, or any unit that a tool spends.
Unit = Annotated[str, StringConstraints(pattern=r"^([A-Z]{3}|[a-z][a-z_]{0,31})$")]
Budgets = dict[Unit, Annotated[Amount, BeforeValidator(_convert_integer_to_string)]]
