"""Generates a draft tenant configuration from an existing MCP server or OpenAPI document.

Every generated tool that is not a read needs approval.
"""
