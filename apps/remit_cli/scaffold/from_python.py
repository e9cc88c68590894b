"""Drafts tools from the signatures of the functions that `remit.govern` decorates."""

import importlib
import inspect
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any, override

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from remit import RemitError
from remit._function_tool import FunctionTool, find_function_tool
from remit_cli.scaffold.json_schema import (
    convert_schema_to_field,
    sanitize_description,
)
from remit_cli.scaffold.schema_resolution import resolve_schema
from remit_cli.scaffold.tenant_writer import SYSTEM_NAME, Draft, abbreviate_field
from remit_contracts.types import Json

_MAX_SCALE = 4
_TYPE_BY_FORMAT = {"decimal": "decimal", "date": "date", "date-time": "datetime"}
_CREDENTIALS_NOTE = (
    "These tools run in the agent's process, which holds their credentials. "
    "Remit cannot stop other code in that process from using them."
)


class _SchemaGenerator(GenerateJsonSchema):
    """Describes a `Decimal` as the string that is sent, with its number of decimal places."""

    @override
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        json_schema: JsonSchemaValue = {"type": "string", "format": "decimal"}
        if "decimal_places" in schema:
            json_schema["scale"] = min(schema["decimal_places"], _MAX_SCALE)
        return json_schema


def _import_module(source: str) -> ModuleType:
    """Import `source`, which is a Python file or the name of a module."""
    path = Path(source)
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise RemitError(f"there is no file {source}")
    directory = str(path.resolve().parent if is_file else Path.cwd())
    sys.path.insert(0, directory)
    try:
        # Standard output is reserved for the command's own result.
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(path.stem if is_file else source)
    except Exception as error:
        raise RemitError(f"importing {source} raised {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(directory)
    if is_file and not (module.__file__ and path.samefile(module.__file__)):
        raise RemitError(f"{source} has the name of another module; rename it")
    return module


def _refine_field(field: dict[str, Json], schema: Json, document: Json) -> None:
    """Give `field` and its members the types, and the defaults, that the SDK's encoding implies."""
    schema = resolve_schema(schema, document)
    if field["type"] == "string" and schema.get("format") in _TYPE_BY_FORMAT:
        field["type"] = _TYPE_BY_FORMAT[schema["format"]]
        if "scale" in schema:
            field["scale"] = schema["scale"]
    if field["type"] == "json" and not schema.get("type"):
        field["nullable"] = True
    if "items" in field:
        _refine_field(field["items"], schema.get("items"), document)
    for name, member in field.get("fields", {}).items():
        member_schema = resolve_schema(schema["properties"][name], document)
        _refine_field(member, member_schema, document)
        # The SDK sends each member of a model, including those that are None.
        if member_schema.get("nullable"):
            member["nullable"] = True
        _set_default(member, member_schema.get("default"))


def _set_default(field: dict[str, Json], default: Json) -> None:
    """Have Remit supply a default, so that it is decided even if an edit omits the value."""
    if default is not None:
        field.pop("optional", None)
        field["default"] = default


def _draft_param(tool: FunctionTool, parameter: inspect.Parameter) -> Any:
    schema = tool.adapters[parameter.name].json_schema(schema_generator=_SchemaGenerator)
    field = convert_schema_to_field(schema, schema)
    _refine_field(field, schema, schema)
    if parameter.default is None:
        # The SDK omits None where that is the default.
        field.pop("nullable", None)
        field["optional"] = True
    elif parameter.default is not parameter.empty:
        _set_default(field, tool.encode_argument(parameter.name, parameter.default))
    return abbreviate_field(field)


def draft_function_tool(tool: FunctionTool) -> dict[str, Json]:
    """Return the configuration of `tool`."""
    parameters = tool.signature.parameters
    return {
        "kind": tool.kind,
        "system": SYSTEM_NAME,
        "runs_in": "agent",
        "description": sanitize_description(inspect.getdoc(tool.function)),
        "params": {name: _draft_param(tool, parameter) for name, parameter in parameters.items()},
    }


def draft_tools_from_python(source: str) -> Draft:
    """Import the file or module `source`, and draft a tool from each of its governed functions."""
    candidates = map(find_function_tool, vars(_import_module(source)).values())
    tools = list(dict.fromkeys(filter(None, candidates)))
    if not tools:
        raise RemitError(f"{source} has no function that `remit.govern` decorates")
    draft = Draft(url=None, notes=[_CREDENTIALS_NOTE])
    for tool in tools:
        if tool.name in draft.tools:
            raise RemitError(f"two functions in {source} have the tool name {tool.name}")
        try:
            draft.tools[tool.name] = draft_function_tool(tool)
        except (PydanticUserError, NameError, TypeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            draft.skipped_operations.append(f"{tool.name}: {cause}")
    return draft
