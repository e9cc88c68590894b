"""Converts JSON Schema to Remit's field types. A schema with no exact equivalent becomes `json`."""

import re
from collections.abc import Collection
from contextlib import suppress

from remit_cli.scaffold.schema_resolution import resolve_schema
from remit_contracts.field_types import Field
from remit_contracts.types import Json
from remit_rules.normalization import FieldValidationError, normalize_value

_MAX_FIELD_DEPTH = 4
# Schemas that refer to each other would otherwise multiply at every level.
_MAX_NESTED_FIELDS = 200
_MAX_DESCRIPTION_CHARACTERS = 4000
# Leaves room for a numeric suffix within the 64 characters of `_FIELD_NAME`.
_MAX_BASE_NAME_CHARACTERS = 60
_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_SCALAR_TYPES = ("string", "integer", "number", "boolean")


def sanitize_description(value: Json) -> str:
    """Convert `value` to a description: stripped, truncated and without NUL characters."""
    text = str(value or "").replace("\0", "").strip()
    return text[:_MAX_DESCRIPTION_CHARACTERS]


def make_unique_name(
    name: str, existing_names: Collection[str], allowed_characters: str = "A-Za-z0-9_"
) -> str:
    """Derive a valid name from `name`, with a numeric suffix if it is in `existing_names`.

    `allowed_characters` is the content of a regular expression's character class.
    """
    base_name = re.sub(f"[^{allowed_characters}]+", "_", name)
    base_name = re.sub(r"^[^A-Za-z]+", "", base_name)
    base_name = base_name[:_MAX_BASE_NAME_CHARACTERS].rstrip("_") or "value"

    unique_name = base_name
    suffix = 1
    while unique_name in existing_names:
        suffix += 1
        unique_name = f"{base_name}_{suffix}"
    return unique_name


def _select_field_depth(schema: dict[str, Json], document: Json) -> int:
    """Return how many levels of a resolved schema fit in `_MAX_NESTED_FIELDS` fields."""
    level = [schema]
    field_count = 0
    for depth in range(_MAX_FIELD_DEPTH):
        members = [parent.get("items") for parent in level if parent.get("type") == "array"]
        for parent in filter(_has_fixed_properties, level):
            members += parent["properties"].values()
        field_count += len(members)
        if field_count > _MAX_NESTED_FIELDS:
            return depth
        level = [resolve_schema(member, document) for member in members]
    return _MAX_FIELD_DEPTH


def convert_schema_to_field(
    schema: Json, document: Json, *, is_required: bool = True
) -> dict[str, Json]:
    """Convert `schema` to the definition of a tool's parameter."""
    schema = resolve_schema(schema, document)
    depth = _select_field_depth(schema, document)
    field = _convert_field(schema, document, depth, is_required=is_required)
    enum_values = [value for value in schema.get("enum") or () if value is not None]
    has_string_enum = enum_values and all(isinstance(value, str) for value in enum_values)
    if has_string_enum and field["type"] == "string":
        field["allow"] = {"one_of": enum_values}
    return field


def _convert_field(
    schema: dict[str, Json], document: Json, remaining_depth: int, *, is_required: bool
) -> dict[str, Json]:
    field = _convert_type(schema, document, remaining_depth)
    if schema.get("description"):
        field["description"] = sanitize_description(schema["description"])

    # If an optional value defaults to null, then passing null means the same as omitting it.
    # Accepting both would make one operation look like two.
    has_null_default = "default" in schema and schema["default"] is None
    if schema.get("nullable") is True and (is_required or not has_null_default):
        field["nullable"] = True
    if not is_required:
        field["optional"] = True
    return field


def _convert_type(schema: dict[str, Json], document: Json, remaining_depth: int) -> dict[str, Json]:
    """Return the `type` of the field for a resolved schema, with its `items` or `fields`."""
    type_name = schema.get("type")
    if remaining_depth and type_name == "array" and "prefixItems" not in schema:
        item_schema = resolve_schema(schema.get("items"), document)
        items = _convert_field(item_schema, document, remaining_depth - 1, is_required=True)
        return {"type": "list", "items": items}
    if remaining_depth and _has_fixed_properties(schema):
        fields = {}
        for name, declaration in schema["properties"].items():
            member = resolve_schema(declaration, document)
            # `required` applies to a read-only property only in a response.
            is_required = name in schema.get("required", ()) and not member.get("readOnly")
            fields[name] = _convert_field(
                member, document, remaining_depth - 1, is_required=is_required
            )
        return {"type": "object", "fields": fields}
    if type_name in _SCALAR_TYPES:
        return {"type": type_name}
    return {"type": "json"}


def _has_fixed_properties(schema: dict[str, Json]) -> bool:
    """Return whether `schema` lists all of its properties, and each has a valid field name."""
    properties = schema.get("properties")
    if not properties or schema.get("additionalProperties"):
        return False
    return all(isinstance(name, str) and _FIELD_NAME.fullmatch(name) for name in properties)


def add_system_default(field: dict[str, Json], schema: dict[str, Json]) -> None:
    """Set `system_default` on an optional scalar `field`, if `schema` has a valid default."""
    default = schema.get("default")
    if not field.get("optional") or field["type"] not in _SCALAR_TYPES or default in (None, ""):
        return
    with suppress(FieldValidationError):
        field["system_default"] = normalize_value(Field(type=field["type"]), default, lenient=True)


def add_params(params: dict[str, Json], schema: Json, document: Json) -> dict[str, str]:
    """Add a parameter to `params` for each writable property of an object schema.

    Returns the template that rebuilds the object from those parameters.
    """
    template = {}
    for name, property_schema in schema.get("properties", {}).items():
        resolved_schema = resolve_schema(property_schema, document)
        if resolved_schema.get("readOnly"):
            continue
        is_required = name in schema.get("required", ())
        field = convert_schema_to_field(property_schema, document, is_required=is_required)
        add_system_default(field, resolved_schema)
        param_name = make_unique_name(str(name), params)
        params[param_name] = field
        template[str(name)] = f"$params.{param_name}"
    return template
