"""Maps the declared field types of tools to Cedar types, and their values to Cedar values."""

from collections.abc import Mapping
from decimal import Decimal

from remit_contracts.canonical_json import encode_canonical_json
from remit_contracts.field_types import Field
from remit_contracts.history import ActionCounts
from remit_contracts.tools import Tool
from remit_contracts.types import Json

_STRING_TYPE: Json = {"type": "String"}
_LONG_TYPE: Json = {"type": "Long"}
_STRING_SET_TYPE: Json = {"type": "Set", "element": _STRING_TYPE}
_PRIMITIVE_TYPE_NAMES = {"integer": "Long", "boolean": "Boolean"}
_ACTOR_STRING_ATTRIBUTES = ("agent", "owner", "environment", "model", "prompt", "workflow")
_MAX_LONG = 2**63 - 1
# Cedar's `decimal` is a 64-bit fixed-point number.
_DECIMAL_PLACES = 4
_DECIMAL_MAGNITUDE_LIMIT = 10**14


def _build_field_type(field: Field) -> Json:
    if field.items:
        return {"type": "Set", "element": _build_field_type(field.items)}
    if field.values:
        # Cedar has no maps, so a map is a set of entries.
        entry = {"key": _STRING_TYPE, "value": _build_field_type(field.values)}
        return {"type": "Set", "element": _build_record_type(entry)}
    if field.fields:
        return _build_fields_type(field.fields)
    if field.type in ("datetime", "date"):
        return {"type": "Extension", "name": "datetime"}
    if field.type in ("money", "decimal", "number"):
        return {"type": "Extension", "name": "decimal"}
    return {"type": _PRIMITIVE_TYPE_NAMES.get(field.type, "String")}


def _build_record_type(attributes: Mapping[str, Json]) -> Json:
    return {"type": "Record", "attributes": attributes}


def _build_fields_type(fields: Mapping[str, Field]) -> Json:
    attributes = {}
    for name, field in fields.items():
        is_always_present = not field.optional or field.default is not None
        attributes[name] = _build_field_type(field) | {"required": is_always_present}
    return _build_record_type(attributes)


def build_context_type(tool: Tool) -> Json:
    """Return the Cedar type of `context` in a request for `tool`."""
    subject_attributes = {"id": _STRING_TYPE, "issuer": _STRING_TYPE, "roles": _STRING_SET_TYPE}
    actor_attributes = dict.fromkeys(_ACTOR_STRING_ATTRIBUTES, _STRING_TYPE)
    actor_attributes["attested"] = {"type": "Boolean"}
    label_attributes = {"classifications": _STRING_SET_TYPE, "untrusted": {"type": "Boolean"}}
    counts_type = _build_record_type(dict.fromkeys(ActionCounts.model_fields, _LONG_TYPE))
    return _build_record_type(
        {
            "subject": _build_record_type(subject_attributes),
            "actor": _build_record_type(actor_attributes),
            "chain": _STRING_SET_TYPE,
            "depth": _LONG_TYPE,
            "now": {"type": "Extension", "name": "datetime"},
            "purpose": _STRING_TYPE,
            "kind": _STRING_TYPE,
            "classification": _STRING_TYPE,
            "params": _build_fields_type(tool.params),
            "facts": _build_fields_type(tool.all_fact_fields),
            "labels": _build_record_type(label_attributes),
            "history": _build_record_type(dict.fromkeys(tool.history, counts_type)),
        }
    )


def build_schema(tools: Mapping[str, Tool]) -> Json:
    """Return a Cedar schema in which each tool is an action of an `Agent` on a `System`."""
    actions = {
        name: {
            "appliesTo": {
                "principalTypes": ["Agent"],
                "resourceTypes": ["System"],
                "context": build_context_type(tool),
            }
        }
        for name, tool in tools.items()
    }
    return {"": {"entityTypes": {"Agent": {}, "System": {}}, "actions": actions}}


def _convert_number(value: int | float) -> Json:
    """Return `value` as a Cedar decimal, or as a string if a decimal cannot hold it exactly.

    Rounding could move the value below a limit. A string causes a type error in any policy that
    compares it, and that error refuses the action.
    """
    number = Decimal(str(value))
    if abs(number) < _DECIMAL_MAGNITUDE_LIMIT and number == round(number, _DECIMAL_PLACES):
        return build_extension_value("decimal", f"{number:.{_DECIMAL_PLACES}f}")
    return str(number)


def _convert_value(field: Field, value: Json) -> Json:
    if value is None:
        # Cedar has no null. An empty record satisfies `has`, equals no other value, and causes an
        # error, and so a refusal, in any other use.
        return {}
    if field.type == "integer" and value > _MAX_LONG:
        return str(value)
    if field.items:
        return [_convert_value(field.items, item) for item in value]
    if field.values:
        return [
            {"key": key, "value": _convert_value(field.values, item)} for key, item in value.items()
        ]
    if field.fields:
        return build_typed_record(field.fields, value)
    if field.type in ("datetime", "date"):
        return build_extension_value("datetime", value)
    if field.type in ("money", "decimal"):
        return build_extension_value("decimal", value if "." in value else f"{value}.0")
    if field.type == "number":
        return _convert_number(value)
    if field.type == "json":
        return encode_canonical_json(value).decode()
    return value


def build_extension_value(function: str, argument: str) -> Json:
    """Return the JSON form of a Cedar extension value, such as `decimal("1.5")`."""
    return {"__extn": {"fn": function, "arg": argument}}


def build_typed_record(fields: Mapping[str, Field], values: Mapping[str, Json]) -> Json:
    """Convert `values` to a Cedar record.

    Only the names in `fields` are copied, so a caller cannot inject `__entity` or `__extn` keys.
    """
    return {
        name: _convert_value(field, values[name])
        for name, field in fields.items()
        if name in values
    }
