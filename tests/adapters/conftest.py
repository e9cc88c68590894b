"""Fixtures of the adapters' tests."""

from contextlib import ExitStack

import pytest

from tests.adapters.mcp_tenant import McpTenant
from tests.adapters.upstream import MockMcpServer


@pytest.fixture
def create_mcp_tenant(stack, tmp_path):
    """A function that starts an MCP server with the given options, and drafts a tenant from it."""
    with ExitStack() as exit_stack:

        def create(**options):
            return McpTenant(stack, exit_stack.enter_context(MockMcpServer(**options)), tmp_path)

        yield create
