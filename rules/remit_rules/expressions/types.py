"""The static types of expressions, and how they correspond to the types of fields."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from remit_contracts.field_types import Field

_KIND_BY_FIELD_TYPE = {
    "email": "string",
    "url": "string",
    "money": "decimal",
    "number": "decimal",
    "date": "datetime",
}


@dataclass(frozen=True)
class Type:
    """The type of an expression. A list or a map has `element`, and an object has `fields`."""

    kind: str
    element: Type | None = None
    fields: Mapping[str, Type] = field(default_factory=dict)
    is_nullable: bool = False

    @cached_property
    def size(self) -> int:
        """The number of types in this one, in which a type that is used twice counts twice."""
        members = [self.element] if self.element else self.fields.values()
        return 1 + sum(member.size for member in members)

    def __str__(self) -> str:
        name = f"{self.kind} of {self.element}" if self.element else self.kind
        if self.is_nullable:
            return "null" if self.kind == NOTHING.kind else f"nullable {name}"
        return name


BOOLEAN = Type("boolean")
INTEGER = Type("integer")
DECIMAL = Type("decimal")
STRING = Type("string")
DATETIME = Type("datetime")
DURATION = Type("duration")
# The type of the items of `[]`. It has no values, so it fits every other type.
NOTHING = Type("nothing")
NULL = Type("nothing", is_nullable=True)
ORDERED_TYPES = (INTEGER, DECIMAL, STRING, DATETIME, DURATION)


def build_list_type(element: Type) -> Type:
    """Return the type of a list of `element`."""
    return Type("list", element)


def convert_field_type(declared: Field) -> Type:
    """Return the type that a value of the `declared` type has in an expression."""
    return Type(
        kind=_KIND_BY_FIELD_TYPE.get(declared.type, declared.type),
        element=convert_field_type(declared.element) if declared.element else None,
        fields={name: convert_field_type(member) for name, member in declared.fields.items()},
        is_nullable=declared.nullable,
    )


def _unify_pair(left: Type, right: Type) -> Type | None:
    if left.kind == NOTHING.kind or left is right:
        return right
    if right.kind == NOTHING.kind:
        return left
    kinds = {left.kind, right.kind}
    if kinds == {"integer", "decimal"}:
        return DECIMAL
    if len(kinds) > 1 or left.fields.keys() != right.fields.keys():
        return None
    if left.element and right.element:
        element = unify_types([left.element, right.element])
        return Type(left.kind, element) if element else None
    fields = {}
    for name, member in left.fields.items():
        unified = unify_types([member, right.fields[name]])
        if unified is None:
            return None
        fields[name] = unified
    return Type(left.kind, fields=fields)


def unify_types(types: Iterable[Type]) -> Type | None:
    """Return the narrowest type that holds the values of all `types`, or None if there is none."""
    result = NOTHING
    for other in types:
        unified = _unify_pair(result, other)
        if unified is None:
            return None
        is_nullable = result.is_nullable or other.is_nullable
        result = replace(unified, is_nullable=is_nullable) if is_nullable else unified
    return result


def view_as_map(actual: Type) -> Type:
    """Return an object whose fields share one type as a map, and any other type unchanged."""
    element = unify_types(actual.fields.values()) if actual.kind == "object" else None
    return Type("map", element) if element else actual


def can_convert(actual: Type, declared: Field) -> bool:
    """Return whether a value of the type `actual` can be a value of the `declared` type."""
    if actual.kind == NOTHING.kind:
        return True
    if declared.values:
        actual = view_as_map(actual)
    expected_kind = _KIND_BY_FIELD_TYPE.get(declared.type, declared.type)
    if actual.kind != expected_kind:
        return actual.kind == "integer" and expected_kind == "decimal"
    if actual.element and declared.element:
        return can_convert(actual.element, declared.element)
    return all(
        can_convert(actual.fields[name], member)
        if name in actual.fields
        else member.optional or member.default is not None
        for name, member in declared.fields.items()
    )
