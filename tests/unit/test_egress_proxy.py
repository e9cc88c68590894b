"""The egress proxy. Names resolve through a stub, and the proxy tunnels only to a test's server."""

import asyncio
import base64
import ssl
import time
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_network
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import trustme
from pydantic import ValidationError
from yarl import URL

from remit_rules.connectors.messages import OutboundRequest
from remit_runtime.connectors.egress_proxy import EgressProxy
from remit_runtime.connectors.http_client import RequestNotSentError, RestrictedHttpClient
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.settings import Settings
from tests.helpers.certificates import serve_https

AUTHORITY = trustme.CA()
# The proxy listens on 127.0.0.1, which tenants may not reach.
ALLOWED_NETWORKS = [ip_network("127.0.0.2/31")]
UNREACHABLE_ADDRESS = "127.0.0.3"


async def copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def connect_through_proxy(addresses, allowed_networks=ALLOWED_NETWORKS, **options):
    """Yield a `send` function, the proxy's `heads`, and the `requests` at the server."""
    heads = []

    async def open_tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        if UNREACHABLE_ADDRESS in heads[-1]:
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))

    async def send(host="shop.test", scheme="https"):
        request = OutboundRequest("POST", f"{scheme}://{host}:{port}/a%2Fb?sig=hunter22")
        return await client.send(request, time.monotonic() + 30, ssl_context)

    async def open_websocket():
        url = f"wss://shop.test:{port}/link?ticket=hunter22"
        return await client.open_websocket(url, time.monotonic() + 30, ssl_context)

    ssl_context = ssl.create_default_context()
    AUTHORITY.configure_trust(ssl_context)
    async with serve_https(AUTHORITY, "shop.test") as (port, requests):
        server = await asyncio.start_server(open_tunnel, "127.0.0.1", 0)
        proxy_url = URL(f"http://remit:password@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        results = [{"host": address, "port": port} for address in addresses]
        resolver = Mock(resolve=AsyncMock(return_value=results))
        client = RestrictedHttpClient(allowed_networks, resolver, EgressProxy(proxy_url, **options))
        try:
            yield SimpleNamespace(
                send=send, open_websocket=open_websocket, heads=heads, requests=requests, port=port
            )
        finally:
            await client.close()
            server.close()


@pytest.mark.parametrize(("by_name", "expected_host"), [(False, "127.0.0.2"), (True, "shop.test")])
def test_the_proxy_tunnels_to_the_checked_address_and_tls_verifies_the_name(by_name, expected_host):
    async def run():
        async with connect_through_proxy(["127.0.0.2"], connects_by_name=by_name) as proxy:
            assert (await proxy.send()).status == 200
            (head,) = proxy.heads
            assert head.startswith(f"CONNECT {expected_host}:{proxy.port} ")
            assert base64.b64encode(b"remit:password").decode() in head
            with pytest.raises(RequestNotSentError, match="Hostname mismatch"):
                await proxy.send("other.test")
            (request,) = proxy.requests
            assert request.raw_path == "/a%2Fb?sig=hunter22"
            assert request.headers["Host"] == f"shop.test:{proxy.port}"
            assert not {"Proxy-Authorization", "Content-Type"} & set(request.headers)

    asyncio.run(run())


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("addresses", "scheme", "expected_message"),
    [
        (["127.0.0.1"], "https", "REMIT_ALLOW_NETWORKS"),
        (["127.0.0.2", "127.0.0.1"], "https", "REMIT_ALLOW_NETWORKS"),
        ([], "https", "no address"),
        (["127.0.0.2"], "http", "only https"),
    ],
)
def test_a_refused_request_never_reaches_the_proxy(addresses, scheme, expected_message, by_name):
    async def run():
        async with connect_through_proxy(addresses, connects_by_name=by_name) as proxy:
            with pytest.raises(RequestNotSentError, match=expected_message):
                await proxy.send(scheme=scheme)
            assert proxy.heads == []

    asyncio.run(run())


def test_a_websocket_uses_the_proxy_and_the_address_rules():
    async def run():
        async with connect_through_proxy(["127.0.0.2"]) as proxy:
            # The test's server answers with a page, and does not upgrade.
            with pytest.raises(DependencyUnavailableError, match=r"WSServerHandshakeError$"):
                await proxy.open_websocket()
            assert proxy.heads[0].startswith(f"CONNECT 127.0.0.2:{proxy.port} ")
            (request,) = proxy.requests
            assert request.headers["Upgrade"] == "websocket"
            assert request.headers["Host"] == f"shop.test:{proxy.port}"
        async with connect_through_proxy(["127.0.0.1"]) as proxy:
            with pytest.raises(DependencyUnavailableError, match="REMIT_ALLOW_NETWORKS"):
                await proxy.open_websocket()
            assert proxy.heads == []

    asyncio.run(run())


def test_a_refused_tunnel_is_unsent_and_the_next_address_is_tried():
    async def run():
        async with connect_through_proxy([UNREACHABLE_ADDRESS]) as proxy:
            with pytest.raises(RequestNotSentError, match=r"^shop.test: .* proxy answered 502$"):
                await proxy.send()
        async with connect_through_proxy([UNREACHABLE_ADDRESS, "127.0.0.2"]) as proxy:
            await proxy.send()
            assert (len(proxy.heads), len(proxy.requests)) == (2, 1)

    asyncio.run(run())


def test_a_direct_network_skips_the_proxy_but_not_the_address_rules():
    loopback = [ip_network("127.0.0.1")]

    async def run():
        async with connect_through_proxy(
            ["127.0.0.1"], loopback, direct_networks=loopback
        ) as proxy:
            await proxy.send()
            assert (len(proxy.heads), len(proxy.requests)) == (0, 1)
        async with connect_through_proxy(["127.0.0.1"], direct_networks=loopback) as proxy:
            with pytest.raises(RequestNotSentError, match="REMIT_ALLOW_NETWORKS"):
                await proxy.send()

    asyncio.run(run())


@pytest.mark.parametrize("url", ["proxy:3128", "socks5://proxy", "http://proxy:port", "http://p/a"])
def test_an_invalid_proxy_url_is_refused(url):
    with pytest.raises(ValidationError, match="must have the form"):
        Settings(egress_proxy=url)
