"""Describes the tools of a mandate to a model, in JSON Schema. A descriptor authorizes nothing."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import chain

from remit_contracts.api_schemas import ToolDescriptor
from remit_contracts.field_types import Field, Param
from remit_contracts.mandates import Mandate
from remit_contracts.permissions import Permission
from remit_contracts.tools import Tool
from remit_contracts.types import Json
from remit_rules.control_state import ControlState
from remit_rules.mcp_listings import build_mcp_listing
from remit_rules.normalization import normalize_value

_DECIMAL_SCHEMA = {"type": "string", "format": "decimal", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}
_ALL_JSON_TYPES = ["string", "number", "boolean", "array", "object", "null"]
# Every other scalar field type has the same name in JSON Schema.
_SCHEMA_BY_FIELD_TYPE: dict[str, Json] = {
    "money": _DECIMAL_SCHEMA,
    "decimal": _DECIMAL_SCHEMA,
    "email": {"type": "string", "format": "email"},
    "url": {"type": "string", "format": "uri"},
    "json": {},
    "datetime": {"type": "string", "format": "date-time"},
    "date": {"type": "string", "format": "date"},
}


def build_object_schema(fields: Mapping[str, Field]) -> dict[str, Json]:
    """Return the JSON Schema of an object with exactly `fields`."""
    return {
        "type": "object",
        "properties": {name: _build_field_schema(field) for name, field in fields.items()},
        "required": [
            name for name, field in fields.items() if not field.optional and field.default is None
        ],
        "additionalProperties": False,
    }


def _build_field_schema(field: Field) -> dict[str, Json]:
    schema: dict[str, Json]
    if field.items:
        schema = {"type": "array", "items": _build_field_schema(field.items)}
    elif field.values:
        schema = {"type": "object", "additionalProperties": _build_field_schema(field.values)}
    elif field.fields:
        schema = build_object_schema(field.fields)
    else:
        schema = dict(_SCHEMA_BY_FIELD_TYPE.get(field.type, {"type": field.type}))
    zone_note = f"A time without an offset is in {field.zone}." if field.zone else ""
    if description := " ".join(filter(None, [field.description, zone_note])):
        schema["description"] = description
    if field.default is not None:
        schema["default"] = normalize_value(field, field.default, lenient=True)
    if isinstance(field, Param) and field.allow and field.allow.one_of:
        schema["enum"] = [
            normalize_value(field, value, lenient=True) for value in field.allow.one_of
        ]
    if field.nullable:
        schema["type"] = [schema["type"], "null"] if "type" in schema else _ALL_JSON_TYPES
        if "enum" in schema:
            schema["enum"].append(None)
    return schema


def _build_descriptor(
    name: str, tool: Tool, instructions: str, *, is_result_filtered: bool
) -> ToolDescriptor:
    parameters = build_object_schema(tool.params)
    returns_mcp_result = bool(tool.call and tool.call.mcp and tool.call.result in (None, "."))
    return ToolDescriptor(
        name=name,
        kind=tool.kind,
        description=tool.description,
        parameters=parameters,
        mcp=returns_mcp_result,
        listing=build_mcp_listing(
            tool, parameters, instructions, is_result_filtered=is_result_filtered
        ),
    )


def _restricts_results(permissions: Iterable[Permission]) -> bool:
    return any(permission.rows or permission.fields is not None for permission in permissions)


def may_see_whole_result(
    mandate: Mandate, tool_name: str, state: ControlState, now: datetime
) -> bool:
    """Return whether every role in the chain has the tool, and no permission filters its result."""
    tenant_config = state.tenants[mandate.tenant]
    subject_roles = state.resolve_roles(tenant_config, mandate.subject, now).roles
    layers = [
        tenant_config.get_permissions(roles, tool_name)
        for roles in tenant_config.list_chain_roles(mandate, subject_roles)
    ]
    layers.append(mandate.permissions[tool_name])
    return all(layers) and not _restricts_results(chain(*layers))


def build_tool_descriptors(
    mandate: Mandate, state: ControlState, now: datetime
) -> list[ToolDescriptor]:
    """Describe each tool of `mandate` for which the subject and every agent also have a role."""
    tenant_config = state.tenants[mandate.tenant]
    subject_roles = state.resolve_roles(tenant_config, mandate.subject, now).roles
    chain_roles = tenant_config.list_chain_roles(mandate, subject_roles)
    systems = tenant_config.config.systems
    unlisted_instructions = {name: system.instructions for name, system in systems.items()}
    descriptors = []
    for name in sorted(mandate.permissions):
        tool = tenant_config.config.tools.get(name)
        role_permissions = [tenant_config.get_permissions(roles, name) for roles in chain_roles]
        if not (tool and all(role_permissions)):
            continue
        is_result_filtered = _restricts_results(chain(mandate.permissions[name], *role_permissions))
        instructions = unlisted_instructions.pop(tool.system, "") if tool.listing else ""
        descriptors.append(
            _build_descriptor(name, tool, instructions, is_result_filtered=is_result_filtered)
        )
    return descriptors
