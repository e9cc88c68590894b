"""Converts the result of a governed call to an MCP result."""

from contextlib import suppress

import mcp_types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from remit import ToolResult
from remit_contracts.tool_names import STATUS_TOOL_NAME
from remit_contracts.types import Json
from remit_gateway.catalog import NOTE_PROPERTY


def convert_tool_result(
    result: ToolResult,
    *,
    may_hold_mcp_result: bool,
    output_schema: dict[str, Json] | None = None,
) -> mcp_types.CallToolResult:
    """Convert `result` for an MCP client.

    If `may_hold_mcp_result` is set and `result.value` is an upstream MCP server's result, its
    content is passed through unchanged, after any note from Remit. `output_schema` is the one that
    the tool is listed with.
    """
    mcp_result = _parse_upstream_result(result) if may_hold_mcp_result else None
    if mcp_result is None:
        text = result.text
        if result.pending:
            text += f" Follow it with {STATUS_TOOL_NAME}."
        mcp_result = mcp_types.CallToolResult(content=[create_text_content(text)])

    mcp_result.is_error = not result.pending and result.state != "succeeded"
    mcp_result.meta = {NOTE_PROPERTY: result.metadata}
    has_note = bool(result.repeat or result.edit)
    if output_schema is not None:
        allows_note = NOTE_PROPERTY in (output_schema.get("properties") or {})
        if mcp_result.structured_content is None or (has_note and not allows_note):
            # Clients discard a result that does not match the schema, unless it is an error.
            mcp_result.is_error = True
            mcp_result.structured_content = None
            return mcp_result
    if has_note:
        # Some clients show the model only the structured content, so it needs the note too.
        mcp_result.structured_content = _add_note(mcp_result.structured_content, result)
    return mcp_result


def convert_read_result[T: mcp_types.Result](result_type: type[T], result: ToolResult) -> T:
    """Return the prompt or resource in `result`, or raise `MCPError` with Remit's explanation."""
    meta = {NOTE_PROPERTY: result.metadata}
    # These results have no place for a note, so that of an edited request is not passed off as
    # the one that was asked for.
    if result.state == "succeeded" and isinstance(result.value, dict) and not result.edit:
        with suppress(ValidationError):
            return result_type.model_validate(result.value | {"_meta": meta})
    message = result.text if result.edit else result.note
    raise MCPError(mcp_types.INTERNAL_ERROR, message or "The result is not valid MCP.", meta)


def create_text_content(text: str) -> mcp_types.TextContent:
    """Return `text` as a block of a result's content."""
    return mcp_types.TextContent(type="text", text=text)


def _parse_upstream_result(result: ToolResult) -> mcp_types.CallToolResult | None:
    try:
        mcp_result = mcp_types.CallToolResult.model_validate(result.value)
    except ValidationError:
        return None
    if result.note:
        mcp_result.content = [create_text_content(result.note), *mcp_result.content]
    return mcp_result


def _add_note(structured_content: Json, result: ToolResult) -> dict[str, Json]:
    """Return `structured_content` as an object, with the metadata and note under `remit`."""
    if isinstance(structured_content, dict):
        fields = structured_content
    elif structured_content is None:
        fields = {"result": result.value}
    else:
        fields = {"result": structured_content}
    return fields | {NOTE_PROPERTY: result.metadata | {"note": result.note}}
