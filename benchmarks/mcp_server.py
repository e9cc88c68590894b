"""The example MCP server, with two more tools whose results have a requested size."""

import json
from functools import cache

from mcp_types import CallToolResult, TextContent

from remit_contracts.types import Json
from remit_examples.notes import server

_TEXT_LINE = 'A line of a document, with a "quotation" in it.\n'


def _build_row(number: int) -> Json:
    return {"id": f"o-{number:06}", "quantity": 3, "price": 12.5, "paid": True, "tags": ["retail"]}


@cache
def _build_rows(size_bytes: int) -> list[Json]:
    row_count = size_bytes // len(json.dumps(_build_row(0)) + ", ")
    return [_build_row(number) for number in range(row_count)]


@server.tool()
def read_text(size_bytes: int) -> CallToolResult:
    """Returns a document as text."""
    text = _TEXT_LINE * (size_bytes // len(json.dumps(_TEXT_LINE)))
    return CallToolResult(content=[TextContent(type="text", text=text)])


@server.tool()
def read_rows(size_bytes: int) -> CallToolResult:
    """Returns orders as structured content."""
    return CallToolResult(content=[], structured_content={"orders": _build_rows(size_bytes)})


if __name__ == "__main__":
    server.run()
