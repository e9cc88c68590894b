"""Converts arguments from models and MCP clients to a tool's declared types, if unambiguous."""

import re
from decimal import Decimal

from remit_contracts.canonical_json import parse_json
from remit_contracts.error_codes import RefusalError
from remit_contracts.types import Json

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,18})?")
# From this magnitude on, a float may not have the digits that the model wrote.
_LARGEST_EXACT_FLOAT = 2**53


def _get_types(schema: Json) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _convert_number(value: Json) -> Json:
    if type(value) is str and _JSON_NUMBER.fullmatch(value.strip()):
        number = Decimal(value)
        return int(number) if number == int(number) else float(number)
    is_whole = type(value) is float and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT
    return int(value) if is_whole else value


def _parse_container(text: str) -> Json:
    try:
        parsed = parse_json(text.encode(errors="surrogatepass"))
    except RefusalError:
        return text
    return parsed if isinstance(parsed, list | dict) else text


def _is_omitted(schema: Json, value: Json) -> bool:
    """Return whether `value` stands for an omitted optional argument.

    Models send null, or an empty string regardless of the type, for an argument that they omit.
    """
    types = _get_types(schema)
    if value is None:
        return "null" not in types
    accepts_empty_string = (
        "string" in types and "format" not in schema and "" in schema.get("enum", [""])
    )
    return value == "" and bool(types) and not accepts_empty_string


def _convert_object(schema: Json, value: dict[str, Json]) -> dict[str, Json]:
    properties = schema["properties"]
    return {
        name: convert_arguments(properties.get(name, {}), item)
        for name, item in value.items()
        if name in schema["required"] or not _is_omitted(properties.get(name, {}), item)
    }


def convert_arguments(schema: Json, value: Json) -> Json:
    """Return `value` converted to the types in the JSON Schema `schema`.

    An ambiguous value is left unchanged, so that Remit refuses it and names the parameter.
    """
    types = _get_types(schema)
    if len(set(types) - {"null"}) > 1:
        return value
    if type(value) is str and ("array" in types or "object" in types):
        value = _parse_container(value)
    if isinstance(value, list) and "items" in schema:
        return [convert_arguments(schema["items"], item) for item in value]
    if isinstance(value, dict) and "properties" in schema:
        return _convert_object(schema, value)
    value_schema = schema.get("additionalProperties")
    if isinstance(value, dict) and isinstance(value_schema, dict):
        return {key: convert_arguments(value_schema, item) for key, item in value.items()}
    if "integer" in types or "number" in types:
        return _convert_number(value)
    if "boolean" in types and type(value) is str:
        return {"true": True, "false": False}.get(value.strip().lower(), value)
    if schema.get("format") == "decimal" and type(value) in (int, float):
        return f"{Decimal(str(value)):f}"
    return str(value) if "string" in types and type(value) is int else value
