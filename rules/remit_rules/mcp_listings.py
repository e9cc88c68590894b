"""Combines what a tenant pinned of an MCP server's lists with the tenant's own definitions."""

import json

from remit_contracts.mcp_listings import McpListing, get_mcp_method
from remit_contracts.tools import Call, Tool
from remit_contracts.types import Json

_PARAMS_PREFIX = "$params."


def build_mcp_listing(
    tool: Tool, parameters: dict[str, Json], instructions: str, *, is_result_filtered: bool
) -> McpListing | None:
    """Return how the gateway lists `tool`, or None if nothing of it is pinned.

    `parameters` is the JSON Schema of the tool's `params`. With `is_result_filtered`, permissions
    can remove parts of the result, which then may not match the server's output schema.
    """
    call = tool.call
    if not (call and call.mcp and tool.listing):
        return None
    entry = json.loads(tool.listing)
    if is_result_filtered or call.result not in (None, "."):
        entry.pop("outputSchema", None)
    if "inputSchema" in entry:
        pinned_schema = _rename_properties(entry["inputSchema"], call)
        if tool.params:
            pinned_schema.setdefault("properties", {})
        entry["inputSchema"] = _merge_schemas(pinned_schema, parameters)
    return McpListing(method=get_mcp_method(call.mcp), entry=entry, instructions=instructions)


def _rename_properties(schema: dict[str, Json], call: Call) -> dict[str, Json]:
    """Give each property of `schema` the name of the parameter that `call` passes as it."""
    properties = schema.get("properties")
    if not (isinstance(call.arguments, dict) and isinstance(properties, dict)):
        return schema
    renamed_properties = {
        template.removeprefix(_PARAMS_PREFIX): properties[name]
        for name, template in call.arguments.items()
        if name in properties and isinstance(template, str) and template.startswith(_PARAMS_PREFIX)
    }
    return schema | {"properties": renamed_properties}


def _list_types(schema: dict[str, Json]) -> list[Json]:
    declared_type = schema.get("type", [])
    type_names = declared_type if isinstance(declared_type, list) else [declared_type]
    return [name for name in type_names if name != "null"]


def _is_retyped(pinned: dict[str, Json], defined: dict[str, Json]) -> bool:
    """Return whether the tenant has given the value another type than the server did."""
    pinned_types = _list_types(pinned)
    defined_types = _list_types(defined)
    if len(pinned_types) == len(defined_types) == 1 and pinned_types != defined_types:
        return True
    return "format" in defined and defined["format"] != pinned.get("format")


def _merge_schemas(pinned: Json, defined: dict[str, Json]) -> Json:
    """Return the server's schema `pinned`, with whatever the tenant has `defined` otherwise."""
    if not isinstance(pinned, dict) or _is_retyped(pinned, defined):
        return defined
    merged = dict(pinned)
    if str(pinned.get("description", "")).strip() != defined.get("description", ""):
        merged.pop("description", None)
        if "description" in defined:
            merged["description"] = defined["description"]
    if "default" in defined:
        merged["default"] = defined["default"]
    if "enum" in defined:
        merged["enum"] = _sort_as_pinned(defined["enum"], pinned.get("enum"))
    if "items" in pinned and "items" in defined:
        merged["items"] = _merge_schemas(pinned["items"], defined["items"])
    pinned_properties = pinned.get("properties")
    if "properties" in defined and isinstance(pinned_properties, dict):
        merged["properties"] = {
            name: _merge_schemas(pinned_properties.get(name), defined["properties"][name])
            for name in _sort_as_pinned(list(defined["properties"]), list(pinned_properties))
        }
        if defined["required"] or "required" in pinned:
            merged["required"] = _sort_as_pinned(defined["required"], pinned.get("required"))
    return merged


def _sort_as_pinned(values: list[Json], pinned_values: Json) -> list[Json]:
    """Restore the server's order, which a stored configuration loses. Other values come last."""
    if not isinstance(pinned_values, list):
        return values
    indexes = {repr(value): index for index, value in enumerate(pinned_values)}
    return sorted(values, key=lambda value: indexes.get(repr(value), len(pinned_values)))
