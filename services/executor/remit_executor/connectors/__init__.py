"""The ways in which an attempt reaches a business system: HTTP, MCP or a worker."""
