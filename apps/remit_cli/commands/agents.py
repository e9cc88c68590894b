"""Commands for agents that do not use Remit's SDK: the MCP gateway, the bridge and manual calls."""

import json
import os
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit
lazy import asyncio
lazy import socket

import typer
lazy from mcp.server.auth.middleware.auth_context import get_access_token

from remit_cli.options import JsonOption, LocalUserOption, TenantOption, create_client
from remit_cli.output import get_state_style, print_json, print_line
from remit_cli.scaffold import tenant_writer
lazy from remit import AsyncAgent, Mandate, NotConfigured, Refused, RemitError, Toolbox, ToolResult
lazy from remit.local_stack import Home, get_setting
lazy from remit_contracts.types import Json
lazy from remit_gateway.bridge import serve_bridge
lazy from remit_gateway.server import create_gateway
lazy from remit_gateway.sessions import Sessions
lazy from remit_gateway.transports import serve_http, serve_stdio
lazy from remit_stack.bridges import disable_bridge

_LOCAL_TOKEN_REFRESH_INTERVAL_S = 30
_DEFAULT_GATEWAY_PORT = 8000
_BRIDGE_STOP_TIMEOUT_S = 30
_PORT_POLL_INTERVAL_S = 0.1

AgentOption = Annotated[
    str, typer.Option("--agent", envvar="REMIT_AGENT", help="The agent whose key is used.")
]
TaskOption = Annotated[str, typer.Option("--task", envvar="REMIT_TASK", help="The task template.")]
InputsOption = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=VALUE", help="NAME:=JSON for other types."),
]
GrantOption = Annotated[str | None, typer.Option(help="Act unattended, under this grant.")]
GatewayUrlOption = Annotated[
    str,
    typer.Option(envvar="REMIT_GATEWAY_URL", help="The gateway's URL: the agent's `audience`."),
]
HostOption = Annotated[str, typer.Option(envvar="REMIT_HOST")]


def run_gateway(
    use_http: Annotated[
        bool, typer.Option("--http", help="Serve many users over HTTP, instead of one over stdio.")
    ] = False,
    url: GatewayUrlOption = tenant_writer.GATEWAY_URL,
    issuer: Annotated[
        str | None, typer.Option(envvar="REMIT_GATEWAY_ISSUER", help="Where HTTP clients sign in.")
    ] = None,
    scope: Annotated[
        str,
        typer.Option(
            envvar="REMIT_GATEWAY_SCOPE",
            help="The scopes that HTTP clients ask the issuer for, separated by spaces.",
        ),
    ] = "",
    host: HostOption = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(envvar="REMIT_PORT", help="Default: the port of --url.")
    ] = None,
    agent_name: AgentOption = tenant_writer.AGENT_NAME,
    task_template: TaskOption = tenant_writer.TASK_NAME,
    inputs: InputsOption = None,
    grant: GrantOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
) -> None:
    """Serve a mandate's tools to any MCP client."""
    if use_http and (grant or local_user):
        raise RemitError(
            "over HTTP each caller sends their own token, so --grant and --as do not apply"
        )

    async def serve_single_caller() -> None:
        async with AsyncAgent.from_env(agent_name, tenant=tenant) as agent:
            get_toolbox = _create_toolbox_provider(
                agent, task_template, inputs, grant, local_user, url
            )
            await serve_stdio(create_gateway(get_toolbox))

    async def serve_http_callers() -> None:
        async with AsyncAgent.from_env(agent_name, tenant=tenant) as agent:
            sessions = Sessions(agent, task_template, _parse_assignments(inputs))
            server = create_gateway(lambda: sessions.get_toolbox(_get_request_token()))
            print_line(f"The gateway is at {url}.", to_stderr=True)
            listen_port = port or urlsplit(url).port or _DEFAULT_GATEWAY_PORT
            await serve_http(
                server,
                sessions,
                url=url,
                issuer=issuer or url,
                host=host,
                port=listen_port,
                scopes=scope.split(),
            )

    asyncio.run(serve_http_callers() if use_http else serve_single_caller())


def run_bridge(
    command: Annotated[list[str], typer.Argument(help="The server's command, after --.")],
    host: HostOption = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(help="Default: the port that `remit init` gave the server.")
    ] = None,
    tenant: TenantOption = None,
) -> None:
    """Run a stdio MCP server where the executor can call it, behind REMIT_BRIDGE_SECRET."""
    secret = os.environ.get("REMIT_BRIDGE_SECRET") or _read_local_bridge_secret(tenant)
    registered = disable_bridge(Home.from_env(), secret.strip(), port)
    port = port or (registered.port if registered else tenant_writer.BRIDGE_PORT)
    if registered and registered.enabled:
        print_line("The local stack no longer runs this server.", to_stderr=True)
        _wait_until_port_is_free(port)
    asyncio.run(serve_bridge(command, secret.strip(), host, port))


def call_tool(
    tool: str,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME=VALUE...", help="NAME:=JSON for other types."),
    ] = None,
    print_only_id: Annotated[
        bool, typer.Option("--id", help="Print only the action's id on standard output.")
    ] = False,
    url: GatewayUrlOption = tenant_writer.GATEWAY_URL,
    agent_name: AgentOption = tenant_writer.AGENT_NAME,
    task_template: TaskOption = tenant_writer.TASK_NAME,
    inputs: InputsOption = None,
    grant: GrantOption = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call one tool as the gateway would, and print the result that the model would receive."""

    async def submit_call() -> ToolResult:
        async with AsyncAgent.from_env(agent_name, tenant=tenant) as agent:
            get_toolbox = _create_toolbox_provider(
                agent, task_template, inputs, grant, local_user, url
            )
            toolbox = await get_toolbox()
            return await toolbox.call(tool, _parse_assignments(arguments))

    result = asyncio.run(submit_call())
    if result.action is None and result.reason:
        raise Refused(result.reason)
    if as_json:
        print_json(result)
        return
    for line in result.text.split("\n"):
        print_line(line, get_state_style(result.state), to_stderr=print_only_id)
    if print_only_id:
        print(result.action)


def start_conversation(
    grant: Annotated[
        str | None, typer.Option(help="Do so for this grant, which needs the power `admin`.")
    ] = None,
    tenant: TenantOption = None,
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Clear the labels of your earlier gateway conversations, once you have closed them."""
    if not (grant or os.environ.get("REMIT_TOKEN")):
        # On the local stack, this is the person for whom the gateway acts by default.
        local_user = local_user or tenant_writer.USER_NAME
    with create_client(tenant, local_user) as client:
        response = client.start_conversation(grant=grant)
    if as_json:
        print_json(response)
    else:
        print_line(f"Cleared the labels of {response.subject.id}. Budgets and kill switches stay.")


def _parse_assignments(assignments: list[str] | None) -> dict[str, Json]:
    """Parse each `NAME=VALUE` as a string, and each `NAME:=JSON` as JSON."""
    values: dict[str, Json] = {}
    for assignment in assignments or ():
        name, separator, text = assignment.partition("=")
        if not separator:
            raise RemitError(f"write {name}=VALUE")
        if not name.endswith(":"):
            values[name] = text
            continue
        try:
            values[name.removesuffix(":")] = json.loads(text)
        except ValueError:
            raise RemitError(f"the value after {name}= is not valid JSON") from None
    return values


def _get_request_token() -> str:
    """Return the bearer token of the current HTTP request, or "" if it has none."""
    access_token = get_access_token()
    return "" if access_token is None else access_token.token


def _create_toolbox_provider(
    agent: AsyncAgent,
    task_template: str,
    inputs: list[str] | None,
    grant: str | None,
    local_user: str | None,
    gateway_url: str,
) -> Callable[[], Awaitable[Toolbox]]:
    """Return a function that provides the toolbox of a single caller.

    The caller's authority comes from the first of these that is present: the mandate in
    REMIT_MANDATE, `grant`, a local sign-in as `local_user`, the token in REMIT_GATEWAY_TOKEN_FILE,
    and a local sign-in as the default user.
    """
    mandate_token = os.environ.get("REMIT_MANDATE")
    if mandate_token:
        toolbox = Toolbox(agent, Mandate(mandate_token.strip()))

        async def get_fixed_toolbox() -> Toolbox:
            return toolbox

        return get_fixed_toolbox

    sessions = Sessions(agent, task_template, _parse_assignments(inputs), grant)

    @lru_cache(maxsize=1)
    def sign_in_locally(interval_index: int) -> str:
        # `interval_index` is only the cache key, so the token is reused within one interval.
        return Home.from_env().sign_in(local_user or tenant_writer.USER_NAME, audience=gateway_url)

    def get_caller_token() -> str:
        if grant:
            return ""
        token_file = os.environ.get("REMIT_GATEWAY_TOKEN_FILE")
        if token_file and not local_user:
            return Path(token_file).read_text("utf-8-sig").strip()
        return sign_in_locally(int(time.time() // _LOCAL_TOKEN_REFRESH_INTERVAL_S))

    return lambda: sessions.get_toolbox(get_caller_token())


def _wait_until_port_is_free(port: int) -> None:
    """Wait for the local stack to stop its bridge. After the timeout, binding reports the error."""
    deadline = time.monotonic() + _BRIDGE_STOP_TIMEOUT_S
    while time.monotonic() < deadline:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            time.sleep(_PORT_POLL_INTERVAL_S)
        else:
            return


def _read_local_bridge_secret(tenant: str | None) -> str:
    """Read the secret that `remit init --from-mcp` stored for the local executor."""
    tenant_name = get_setting("REMIT_TENANT", tenant)
    secret_file = Home.from_env().get_secret_path(
        "executor", tenant_name, tenant_writer.SYSTEM_NAME
    )
    if not secret_file.exists():
        raise NotConfigured(
            "set REMIT_BRIDGE_SECRET to the system's bearer secret, or run `remit init --from-mcp`"
        )
    return secret_file.read_text()
