"""The types of parameters, facts and task inputs."""

from typing import Annotated, Literal, Self

from pydantic import Field as PydanticField
from pydantic import field_validator, model_validator

from remit_contracts import limits
from remit_contracts.permissions import ONE_OR_MORE, Constraint
from remit_contracts.time_values import parse_zone
from remit_contracts.types import FieldName, Json, Label, Model, Name, Text, ToolName

_CURRENCY_PATTERN = r"^([A-Z]{3}|\$(params|facts)(\.[A-Za-z][A-Za-z0-9_]{0,63}){1,8})$"


class Field(Model):
    """The type of a value. A bare type name is short for `{type: name}`.

    The types `number` and `json` exist for APIs that take such values. A `map` has any string keys,
    and values of the type `values`. A `datetime` without an offset is a local time in `zone`.
    """

    type: Literal[
        "string",
        "integer",
        "money",
        "decimal",
        "number",
        "boolean",
        "email",
        "url",
        "list",
        "object",
        "json",
        "datetime",
        "date",
        "map",
    ]
    description: Text = ""
    optional: bool = False
    nullable: bool = False
    default: Json = None
    scale: Annotated[int, PydanticField(ge=0, le=4)] = 2
    items: Field | None = None
    fields: dict[FieldName, Field] = {}
    values: Field | None = None
    zone: str | None = None

    @property
    def element(self) -> Field | None:
        """The type of a list's items or of a map's values."""
        return self.items or self.values

    @field_validator("zone")
    @classmethod
    def _check_zone(cls, zone: str | None) -> str | None:
        if zone is not None:
            parse_zone(zone)
        return zone

    @model_validator(mode="before")
    @classmethod
    def _expand_type_name(cls, value: Json) -> Json:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_members_match_type(self) -> Self:
        if (self.type == "list") != (self.items is not None):
            raise ValueError("a list, and only a list, has `items`")
        if (self.type == "object") != bool(self.fields):
            raise ValueError("an object, and only an object, has `fields`")
        if (self.type == "map") != (self.values is not None):
            raise ValueError("a map, and only a map, has `values`")
        if self.zone and self.type != "datetime":
            raise ValueError("only a datetime has `zone`")
        return self


class Designation(Model):
    """Requires a parameter's value to come from a trusted source.

    The value must be pinned by the subject, equal `fact`, be an object that the task created with
    a tool in `created_by`, be in the trusted field that `read_from` names for an earlier read, or
    receive the approval `approval`. A bare `true` allows only the first.
    """

    fact: FieldName | None = None
    created_by: Annotated[list[ToolName], ONE_OR_MORE] = []
    read_from: dict[ToolName, FieldName] = {}
    approval: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_true(cls, value: Json) -> Json:
        return {} if value is True else value


class ToolField(Field):
    """A tool's parameter or fact.

    `currency` is shown to people after an amount, and decides nothing. It is an ISO 4217 code, or
    a placeholder such as `$facts.currency`.
    """

    currency: Annotated[str, PydanticField(pattern=_CURRENCY_PATTERN)] | None = None


class Param(ToolField):
    """A tool's parameter.

    `system_default` is the value that the business system assumes if the parameter is omitted.
    Unlike `default`, it is not sent.
    """

    system_default: Json = None
    allow: Constraint | None = None
    designated: Designation | None = None


class Fact(ToolField):
    """A value read from a system of record.

    `from` is a path into the response. A change in a `material` fact voids an approval.
    """

    path: Label | None = PydanticField(default=None, alias="from")
    material: bool = True


class DerivedFact(ToolField):
    """A fact that the CEL expression `expr` computes from `params`, `facts`, `subject` and `now`.

    A change in a `material` fact voids an approval, unless its value follows `now` continuously.
    """

    expr: Annotated[Text, PydanticField(min_length=1, max_length=limits.EXPRESSION_CHARACTERS)]
    material: bool = True
