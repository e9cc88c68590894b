"""Generates draft tools from the tools, prompts and resources of an MCP server."""

import json
import re

import mcp_types
from pydantic import BaseModel

from remit_cli.scaffold.json_schema import (
    add_params,
    make_unique_name,
    sanitize_description,
)
from remit_cli.scaffold.local_bridges import select_bridge_url
from remit_cli.scaffold.mcp_inventory import McpInventory, fetch_inventory
from remit_cli.scaffold.schema_resolution import resolve_schema
from remit_cli.scaffold.tenant_writer import Draft
from remit_contracts import limits
from remit_contracts.mcp_listings import PROMPT_PREFIX, READ_RESOURCE_TARGET
from remit_contracts.systems import compute_mcp_digest
from remit_contracts.types import TOOL_NAME, Json

_CALL_TIMEOUT = "10m"
_TOOL_LISTING_FIELDS = {"title", "input_schema", "output_schema", "annotations"}
_PROMPT_LISTING_FIELDS = {"name", "title", "arguments"}
_TOOL_NAME_CHARACTERS = "A-Za-z0-9_-"


def draft_tools_from_mcp(source: str, token: str | None, *, trust_read_only: bool = False) -> Draft:
    """Draft a tool for each tool and prompt of an MCP server, and one that reads its resources.

    `source` is the server's URL, or the command of a stdio server. `token` is its bearer token.
    With `trust_read_only`, a tool that the server declares read-only is drafted as a read.
    """
    inventory = fetch_inventory(source, token)
    draft = Draft(inventory.url or select_bridge_url(), needs_bridge=inventory.url is None)
    draft.settings["timeout"] = _CALL_TIMEOUT
    if inventory.instructions:
        instructions = inventory.instructions.replace("\0", "")
        draft.settings["instructions"] = instructions[: limits.INSTRUCTIONS_CHARACTERS]

    for tool in inventory.tools:
        if not re.fullmatch(TOOL_NAME, tool.name):
            draft.skipped_operations.append(f"{tool.name}: its name is not one that MCP allows")
        elif tool.execution and tool.execution.task_support == "required":
            draft.skipped_operations.append(f"{tool.name}: it runs only as an MCP task")
        else:
            _add_tool(draft, tool, trust_read_only=trust_read_only)
    for prompt in inventory.prompts:
        if re.fullmatch(TOOL_NAME, prompt.name):
            _add_prompt(draft, prompt)
        else:
            draft.skipped_operations.append(f"{prompt.name}: a prompt's name must suit a tool")
    if inventory.resources or inventory.resource_templates:
        _add_resource_reader(draft, inventory)
    return draft


def _dump_entry(entry: BaseModel, fields: set[str] | None = None) -> dict[str, Json]:
    return entry.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)


def _add_operation(
    draft: Draft,
    name: str,
    *,
    target: str,
    description: str | None,
    schema: dict[str, Json],
    listing: dict[str, Json],
    is_read: bool,
    is_idempotent: bool = False,
) -> None:
    """Add the tool `name`, which calls `target` with the arguments that `schema` describes."""
    params: dict[str, Json] = {}
    # The schema is also the document in which its references are resolved.
    argument_template = add_params(params, resolve_schema(schema, schema), schema)
    call: dict[str, Json] = {"mcp": target}
    has_renamed_params = list(argument_template) != list(params)
    if has_renamed_params:
        call["arguments"] = argument_template

    is_idempotent = is_idempotent and not is_read
    draft.add_tool(
        name, sanitize_description(description), params, call, is_idempotent=is_idempotent
    )
    if is_read:
        draft.tools[name]["kind"] = "read"
    draft.tools[name]["listing"] = json.dumps(listing, ensure_ascii=False)
    draft.pins[target] = compute_mcp_digest(description, listing.get("inputSchema"))


def _add_tool(draft: Draft, tool: mcp_types.Tool, *, trust_read_only: bool) -> None:
    hints = tool.annotations or mcp_types.ToolAnnotations()
    _add_operation(
        draft,
        tool.name,
        target=tool.name,
        description=tool.description,
        schema=tool.input_schema,
        listing=_dump_entry(tool, _TOOL_LISTING_FIELDS),
        is_read=trust_read_only and bool(hints.read_only_hint),
        is_idempotent=bool(hints.read_only_hint or hints.idempotent_hint),
    )


def _add_prompt(draft: Draft, prompt: mcp_types.Prompt) -> None:
    arguments = prompt.arguments or []
    schema = {
        "properties": {
            argument.name: {"type": "string", "description": argument.description}
            for argument in arguments
        },
        "required": [argument.name for argument in arguments if argument.required],
    }
    _add_operation(
        draft,
        make_unique_name(f"prompt_{prompt.name}", draft.tools, _TOOL_NAME_CHARACTERS),
        target=PROMPT_PREFIX + prompt.name,
        description=prompt.description,
        schema=schema,
        listing=_dump_entry(prompt, _PROMPT_LISTING_FIELDS),
        is_read=True,
    )


def _add_resource_reader(draft: Draft, inventory: McpInventory) -> None:
    listing = {
        "resources": [_dump_entry(resource) for resource in inventory.resources],
        "resourceTemplates": [_dump_entry(template) for template in inventory.resource_templates],
    }
    _add_operation(
        draft,
        make_unique_name("read_resource", draft.tools),
        target=READ_RESOURCE_TARGET,
        description="Reads one of the server's resources.",
        schema={"properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        listing=listing,
        is_read=True,
    )
