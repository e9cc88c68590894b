"""Serves an MCP server over stdio or streamable HTTP."""

import asyncio
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server import NotificationOptions, Server
from mcp.server.auth.provider import TokenVerifier
from mcp.server.auth.settings import AuthSettings
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse
from starlette.routing import Route

from remit import NotConfigured
from remit_contracts import limits
from remit_contracts.tls import TlsSettings
from remit_runtime.api.http_protocol import create_server_config

# A subscription never ends by itself.
_SHUTDOWN_TIMEOUT_S = 10


async def serve_stdio(server: Server[Any]) -> None:
    """Run `server` on standard input and output until the client disconnects."""
    notifications = NotificationOptions(
        prompts_changed=True, resources_changed=True, tools_changed=True
    )
    options = server.create_initialization_options(notifications)
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, options)


async def serve_http(
    server: Server[Any],
    verifier: TokenVerifier,
    *,
    url: str,
    issuer: str,
    host: str,
    port: int,
    scopes: Sequence[str] = (),
    stop_event: asyncio.Event | None = None,
) -> None:
    """Run `server` on `host` and `port`. Each MCP request needs a token that `verifier` accepts.

    `url` is the server's public URL, and `issuer` the URL at which callers obtain a token.
    `scopes` are those that callers are told to ask the issuer for. Setting `stop_event` stops the
    server.
    """
    tls_settings = TlsSettings()
    problem = next(tls_settings.find_unsafe_listener_settings(host), None)
    if problem:
        raise NotConfigured(problem)

    # `verifier` checks the token's audience, so the MCP SDK does not need to.
    auth_settings = AuthSettings.model_validate(
        {
            "issuer_url": issuer,
            "resource_server_url": url,
            "validate_token_resource": False,
            "scopes_supported": list(scopes) or None,
        }
    )
    url_parts = urlsplit(url)
    # The Host header is not validated, because a proxy or a cluster may use any host name.
    # DNS rebinding gains nothing, because the attacking page has no token.
    security_settings = TransportSecuritySettings(
        validate_host=False, allowed_origins=[f"{url_parts.scheme}://{url_parts.netloc}"]
    )
    app = server.streamable_http_app(
        streamable_http_path=url_parts.path or "/",
        stateless_http=True,
        max_request_body_size=limits.INTENT_BYTES,
        transport_security=security_settings,
        auth=auth_settings,
        token_verifier=verifier,
        custom_starlette_routes=[Route("/healthz", lambda _: JSONResponse({"status": "ok"}))],
    )
    config = create_server_config(
        app, host, port, log_level="warning", **tls_settings.build_server_options()
    )
    config.timeout_graceful_shutdown = _SHUTDOWN_TIMEOUT_S
    http_server = uvicorn.Server(config)

    async def stop_when_asked() -> None:
        await (stop_event or asyncio.Event()).wait()
        http_server.should_exit = True

    stop_task = asyncio.create_task(stop_when_asked())
    try:
        await http_server.serve()
    finally:
        stop_task.cancel()
