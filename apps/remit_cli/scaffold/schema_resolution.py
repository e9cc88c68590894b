"""Flattens the references and the composition at the top level of a JSON Schema."""

from remit_cli.scaffold.references import (
    UNRESOLVED_KEYWORD,
    UnsupportedOperationError,
    find_reference_target,
)
from remit_contracts.types import Json

# Bounds the recursion through `$ref` and `allOf`, which can be cyclic.
_MAX_RESOLUTION_DEPTH = 8
_COMPOSITION_KEYWORDS = ("$ref", "anyOf", "oneOf", "allOf")

type Schema = dict[str, Json]


def resolve_schema(
    schema: Json, document: Json, remaining_depth: int = _MAX_RESOLUTION_DEPTH
) -> Schema:
    """Return one schema that accepts at least what `schema` accepts.

    Follows a `$ref` within `document`, and merges the members of `allOf`, `oneOf` and `anyOf`. The
    result's `type` is one name or None, and `nullable` stands for null. Alternatives of different
    types remain in `anyOf`.
    """
    if not isinstance(schema, dict) or not remaining_depth:
        return {}
    if UNRESOLVED_KEYWORD in schema:
        raise UnsupportedOperationError(schema[UNRESOLVED_KEYWORD])

    members = list(schema.get("allOf", ()))
    if isinstance(schema.get("$ref"), str):
        members.insert(0, find_reference_target(schema["$ref"], document))
    merged = {key: value for key, value in schema.items() if key not in _COMPOSITION_KEYWORDS}
    if not isinstance(merged.get("required", []), list):
        # Many documents mark a property itself as required, which JSON Schema does not define.
        del merged["required"]
    merged = _normalize_type(merged)
    for member in members:
        merged = _merge_schemas(resolve_schema(member, document, remaining_depth - 1), merged)
    for keyword in ("oneOf", "anyOf"):
        if alternatives := schema.get(keyword):
            resolved = [
                resolve_schema(item, document, remaining_depth - 1) for item in alternatives
            ]
            merged = _merge_schemas(_merge_alternatives(resolved, merged), merged)
    return merged


def _normalize_type(schema: Schema) -> Schema:
    """Return `schema` with one type name or None as its `type`, and null moved to `nullable`."""
    declared_type = schema.get("type")
    type_names = declared_type if isinstance(declared_type, list) else [declared_type]
    non_null_type_names = [name for name in type_names if name not in ("null", None)]

    normalized = schema | {"type": None}
    if "const" in schema:
        normalized["enum"] = [schema["const"]]
    if "null" in type_names or schema.get("x-nullable") is True:
        normalized["nullable"] = True
    if len(non_null_type_names) == 1:
        normalized["type"] = non_null_type_names[0]
    elif non_null_type_names:
        normalized["anyOf"] = [{"type": name} for name in non_null_type_names]
        normalized.pop("properties", None)
    elif "null" in type_names:
        normalized["enum"] = [None]
    elif "properties" in schema:
        normalized["type"] = "object"
    elif "items" in schema:
        normalized["type"] = "array"
    return normalized


def _merge_schemas(base: Schema, override: Schema) -> Schema:
    """Combine `properties` and `required`. For any other keyword, `override` takes precedence."""
    merged = base | override
    merged["type"] = override.get("type") or base.get("type")
    merged["required"] = [*base.get("required", ()), *override.get("required", ())]
    properties = dict(base.get("properties") or {})
    for name, member in (override.get("properties") or {}).items():
        is_refinement = properties.get(name, member) != member
        properties[name] = {"allOf": [member, properties[name]]} if is_refinement else member
    if properties:
        merged["properties"] = properties
    return merged


def _merge_alternatives(alternatives: list[Schema], outer: Schema) -> Schema:
    """Return a schema that accepts what any of the resolved `alternatives` of `outer` accepts."""
    options = [option for option in alternatives if option.get("enum") != [None]]
    is_nullable = len(options) < len(alternatives) or any(
        option.get("nullable") for option in options
    )
    union: Schema = {"nullable": True} if is_nullable else {}
    if len(options) == 1:
        return options[0] | union
    type_names = {option.get("type") or outer["type"] for option in options}
    if len(type_names) != 1 or None in type_names:
        return union | {"anyOf": options}
    union["type"] = type_names.pop()
    if all(option.get("enum") for option in options):
        union["enum"] = [value for option in options for value in option["enum"]]
    if union["type"] == "array":
        union["items"] = {"anyOf": [option.get("items") for option in options]}
    if union["type"] == "object":
        union |= _merge_object_alternatives(options, outer)
    return union


def _merge_object_alternatives(options: list[Schema], outer: Schema) -> Schema:
    """Offer every option's properties, and require those that all options require."""
    has_outer_type = outer["type"] is not None
    has_free_form_option = any(
        option.get("additionalProperties") or not (option.get("properties") or has_outer_type)
        for option in options
    )
    if has_free_form_option and not has_outer_type:
        return {}
    members_by_name: dict[str, list[Json]] = {}
    for option in options:
        for name, member in (option.get("properties") or {}).items():
            members_by_name.setdefault(name, []).append(member)
    for name in outer.get("properties") or ():
        # An option that does not narrow this property accepts all that `outer` does.
        if len(members_by_name.get(name, ())) < len(options):
            members_by_name.pop(name, None)
    return {
        "properties": {name: {"anyOf": members} for name, members in members_by_name.items()},
        "required": [
            name
            for name in options[0].get("required", ())
            if all(name in option.get("required", ()) for option in options)
        ],
        "additionalProperties": has_free_form_option,
    }
