"""What a tenant pins of an MCP server's lists, and how a call names a prompt or a resource."""

import json
from typing import Annotated, Literal

from pydantic import AfterValidator, StringConstraints

from remit_contracts import limits
from remit_contracts.types import TOOL_NAME, Json, Model

type McpMethod = Literal["tools/call", "prompts/get", "resources/read"]

PROMPT_PREFIX = "prompts/"
READ_RESOURCE_TARGET = "resources/read"

# A tool's name, `prompts/NAME` or `resources/read`.
McpTarget = Annotated[
    str, StringConstraints(pattern=f"^(({PROMPT_PREFIX})?{TOOL_NAME}|{READ_RESOURCE_TARGET})$")
]
Instructions = Annotated[
    str, StringConstraints(max_length=limits.INSTRUCTIONS_CHARACTERS, pattern=r"^[^\x00]*$")
]

_TYPES_BY_LISTING_KEY = {
    "name": str,
    "title": str,
    "inputSchema": dict,
    "outputSchema": dict,
    "annotations": dict,
    "arguments": list,
    "resources": list,
    "resourceTemplates": list,
}


def get_mcp_method(target: str) -> McpMethod:
    """Return the JSON-RPC method that calls `target`."""
    if target == READ_RESOURCE_TARGET:
        return "resources/read"
    return "prompts/get" if target.startswith(PROMPT_PREFIX) else "tools/call"


def _validate_listing(text: str) -> str:
    try:
        entry = json.loads(text)
        json.dumps(entry, ensure_ascii=False, allow_nan=False).encode()
    except ValueError, RecursionError:
        entry = None
    if not isinstance(entry, dict):
        raise ValueError("must be the JSON text of an object")
    for key, value in entry.items():
        if key not in _TYPES_BY_LISTING_KEY:
            raise ValueError(f"may have only the keys {', '.join(_TYPES_BY_LISTING_KEY)}")
        if not isinstance(value, _TYPES_BY_LISTING_KEY[key]):
            raise ValueError(f"`{key}` does not have the type that MCP gives it")
    if _exceeds_depth(entry, limits.LISTING_NESTING_LEVELS):
        raise ValueError(f"may nest at most {limits.LISTING_NESTING_LEVELS} levels")
    return text


def _exceeds_depth(value: Json, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(member, max_depth - 1) for member in members)


# It is text because a schema can hold numbers, and nest to depths, that a configuration cannot.
ListingText = Annotated[str, AfterValidator(_validate_listing)]


class McpListing(Model):
    """How the gateway lists a tool that an MCP server provides.

    `entry` has the fields of the server's list entry, under MCP's names. `instructions` are those
    of the server, and only the first of its tools in a list has them.
    """

    method: McpMethod
    entry: dict[str, Json]
    instructions: str = ""
