"""A tenant that is drafted from the mock MCP server, and its gateway."""

import asyncio
import secrets
from contextlib import asynccontextmanager

from mcp import Client

import remit
from remit_cli.scaffold.draft_secrets import add_default_credential
from remit_cli.scaffold.from_mcp import draft_tools_from_mcp
from remit_cli.scaffold.tenant_writer import GATEWAY_URL, POLICIES
from remit_contracts.keys import write_secret_file
from remit_gateway.server import create_gateway
from remit_gateway.sessions import Sessions
from tests.adapters.upstream import SECRET


class McpTenant:
    """A tenant drafted from an MCP server. `balance` is a read, and `wipe` is outside the task."""

    def __init__(self, stack, upstream, directory):
        self.stack = stack
        self.upstream = upstream
        self.tenant = f"mcp-{secrets.token_hex(4)}"
        self.key = remit.SigningKey.ensure(stack.home.get_agent_key_path(self.tenant, "assistant"))
        write_secret_file(stack.home.get_secret_path("executor", self.tenant, "upstream"), SECRET)
        draft = draft_tools_from_mcp(upstream.url, SECRET)
        add_default_credential(draft, SECRET)
        (directory / "tenant.yaml").write_text(draft.render_yaml(self.tenant, self.key.id))
        (directory / "policies.cedar").write_text(POLICIES)
        self.config = remit.TenantFiles(directory).document
        self.config["tools"]["balance"]["kind"] = "read"
        del self.config["tasks"]["assist"]["tools"]["wipe"]
        self.admin, self.approver = (
            remit.Person.local(name, tenant=self.tenant, home=stack.home)
            for name in ("admin", "approver")
        )
        self.admin.apply(self.config)

    def allow_without_approval(self):
        """Replace the drafted policies with one that permits everything."""
        self.config["policies"] = {"all.cedar": "permit (principal, action, resource);"}
        self.admin.apply(self.config)

    def issue_token(self, name="user", audience=GATEWAY_URL):
        """Return a sign-in token for the person `name`."""
        return self.stack.home.sign_in(name, audience=audience)

    @asynccontextmanager
    async def open_client(self, **options):
        """Yield an MCP client that is connected to a new gateway."""
        async with remit.AsyncAgent(
            "assistant", self.key, tenant=self.tenant, endpoints=self.stack.endpoints
        ) as agent:
            sessions = Sessions(agent, "assist", {})
            token = self.issue_token()
            async with Client(
                create_gateway(lambda: sessions.get_toolbox(token)), **options
            ) as client:
                yield client

    def call_tool(self, name, **arguments):
        """Call a tool through a new gateway, as after a restart."""

        async def call_once():
            async with self.open_client() as client:
                return await client.call_tool(name, arguments)

        return asyncio.run(call_once())


def get_text(result):
    """Return the text that the model sees in a tool result."""
    return " ".join(part.text for part in result.content)


def get_state(result):
    """Return the action's state from a tool result's metadata."""
    return result.meta["remit"]["state"]
