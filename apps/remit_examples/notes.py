"""An MCP server with no Remit integration. Run it with `python -m remit_examples.notes`."""

from mcp.server import MCPServer

server = MCPServer("notes")
_notes: list[str] = []


@server.tool()
def add_note(text: str) -> str:
    """Adds a note to the team's board."""
    _notes.append(text)
    return f"That is note {len(_notes)}."


@server.tool()
def list_notes() -> list[str]:
    """Lists the notes on the board."""
    return _notes


if __name__ == "__main__":
    server.run()
