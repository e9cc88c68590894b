"""MCP servers: the gateway that agents call, and a bridge from the executor to a stdio server."""
