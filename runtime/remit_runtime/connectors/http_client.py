"""Sends every HTTP request of a service, within the address rules and limits on time and size."""

import asyncio
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import aiohappyeyeballs
import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from remit_contracts import limits
from remit_rules.connectors.messages import OutboundRequest, OutboundResponse
from remit_runtime.connectors.egress_proxy import EgressProxy, Route
from remit_runtime.connectors.redaction import redact_secrets
from remit_runtime.connectors.response_budget import (
    SMALL_RESPONSE_BYTES,
    ResponseBudget,
    hold_responses,
)
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.private_apis import disable_request_retry

# Cloud metadata services that are not link-local.
_METADATA_NETWORKS = [
    ip_network(network)
    for network in (
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
        "fd00:ec2::/32",
        "fd20:ce::254",
    )
]
_NAT64_NETWORK = ip_network("64:ff9b::/96")
# These bound the memory of a connection whose response waits for the `ResponseBudget`.
_SOCKET_BUFFER_BYTES = 64 * 1024
_READ_BUFFER_BYTES = 16 * 1024
_WEBSOCKET_HEARTBEAT_S = 20

type _RouteOpener[T] = Callable[[aiohttp.ClientSession, URL, dict[str, Any]], Awaitable[T]]


class RequestNotSentError(DependencyUnavailableError):
    """No byte of the request left this process.

    `response` is the one that prevented it, such as that of a token endpoint.
    """

    def __init__(self, message: str, response: OutboundResponse | None = None) -> None:
        super().__init__(message)
        # Only the status and the headers, since an error can outlive its response's reservation.
        self.response = response and OutboundResponse(response.status, response.headers, b"")


class _DryRunCompleteError(Exception):
    """A dry run has connected, and stops before its first byte."""


class NoResponseError(DependencyUnavailableError):
    """The request may have arrived."""


class ResponseTooLargeError(NoResponseError):
    """The response is longer than its limit, so a retry would not help."""

    def __init__(self, max_bytes: int) -> None:
        limit_name = "REPLY_BYTES" if max_bytes == limits.REPLY_BYTES else "MCP_REPLY_BYTES"
        super().__init__(f"the reply is larger than {limit_name}, {max_bytes} bytes")


def may_connect(host: str, allowed_networks: Sequence[Any]) -> bool:
    """Return whether `host` is public or in `allowed_networks`, and not link-local or metadata."""
    address = ip_address(host.partition("%")[0])
    if isinstance(address, IPv6Address):
        embedded = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64_NETWORK else None
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        return False
    if any(address in network for network in _METADATA_NETWORKS):
        return False
    return (address.is_global and not address.is_reserved) or any(
        address in network for network in allowed_networks
    )


def create_dry_run_response() -> OutboundResponse:
    """Return the response to a dry run that found nothing to prevent its request."""
    return OutboundResponse(HTTPStatus.NO_CONTENT, {}, b"")


@dataclass(slots=True)
class _SendState:
    deadline: float
    is_dry_run: bool
    is_connected: bool = False


_send_state: ContextVar[_SendState] = ContextVar("send_state")


class _DeadlineConnector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        """Check the deadline before the first byte. After this, the request may have arrived."""
        if _send_state.get().is_connected:
            # aiohttp has no option that keeps a WebSocket's handshake from following a redirect.
            raise PermissionError(0, "a redirect is not followed")
        connection = await super().connect(*args, **options)
        if time.monotonic() >= _send_state.get().deadline:
            connection.release()
            raise TimeoutError
        if _send_state.get().is_dry_run:
            connection.release()
            raise _DryRunCompleteError
        _send_state.get().is_connected = True
        return connection


@contextmanager
def _pause_timeout(timeout: asyncio.Timeout) -> Iterator[None]:
    """Exclude the duration of the block from `timeout`."""
    loop = asyncio.get_running_loop()
    remaining_s = (timeout.when() or 0) - loop.time()
    timeout.reschedule(None)
    yield
    timeout.reschedule(loop.time() + remaining_s)


def _create_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = target
    new_socket = socket.socket(family, kind, protocol)
    new_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER_BYTES)
    return new_socket


def _create_session(
    socket_factory: aiohttp.SocketFactoryType, resolver: AbstractResolver | None
) -> aiohttp.ClientSession:
    # Servers close idle connections after two seconds or more, and a request that is sent at
    # that moment is in doubt.
    connector = _DeadlineConnector(
        limit=0, keepalive_timeout=1, socket_factory=socket_factory, resolver=resolver
    )
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        headers={"User-Agent": "remit"},
        # aiohttp would declare a type even for a request that has no body.
        skip_auto_headers=["Content-Type"],
        read_bufsize=_READ_BUFFER_BYTES,
    )
    disable_request_retry(session)
    return session


def _describe_error(error: Exception) -> str:
    """Describe `error` without its text, which can quote a URL that holds a secret."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the egress proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the egress proxy cannot be reached"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__


class RestrictedHttpClient:
    """An HTTP client that connects only to permitted addresses, and never resends."""

    def __init__(
        self,
        allowed_networks: Sequence[Any],
        resolver: AbstractResolver | None = None,
        proxy: EgressProxy | None = None,
    ) -> None:
        self._allowed_networks = allowed_networks
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._proxy = proxy
        self._response_budget = ResponseBudget()
        self._session = _create_session(self._create_checked_socket, resolver)
        # It connects to nothing but the proxy, whose own address tenants need not be allowed.
        self._proxy_session = _create_session(_create_socket, None)

    def _check_address(self, address: str) -> None:
        if not may_connect(address, self._allowed_networks):
            raise PermissionError(0, f"{address} is not public and not in REMIT_ALLOW_NETWORKS")

    def _create_checked_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        """Check the resolved address itself, so that no DNS answer can bypass the rules."""
        *_, address = target
        self._check_address(str(address[0]))
        return _create_socket(target)

    async def open_socket(self, host: str, port: int) -> socket.socket:
        """Connect to a permitted address of `host`, for another protocol. No proxy is used."""
        targets = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return await aiohappyeyeballs.start_connection(
            targets, happy_eyeballs_delay=0.25, socket_factory=self._create_checked_socket
        )

    async def _open_on_routes[T](
        self, url: URL, headers: dict[str, str], open_url: _RouteOpener[T]
    ) -> T:
        """Call `open_url` with the session, the URL and the options of each route in turn."""

        async def open_route(route: Route) -> T:
            if not route.proxy:
                return await open_url(self._session, route.url, {"headers": headers})
            options = {
                "headers": {"Host": url.host_port_subcomponent or ""} | headers,
                "proxy": route.proxy,
                "server_hostname": url.raw_host,
            }
            return await open_url(self._proxy_session, route.url, options)

        routes = [Route(url)]
        if self._proxy:
            routes = await self._proxy.list_routes(url, self._resolver, self._check_address)
        for route in routes[:-1]:
            # The proxy refused the tunnel, so no byte of the request was sent.
            with suppress(aiohttp.ClientHttpProxyError):
                return await open_route(route)
        return await open_route(routes[-1])

    async def _start_request(
        self, request: OutboundRequest, url: URL, ssl_context: ssl.SSLContext | None
    ) -> aiohttp.ClientResponse:
        """Send `request`, and return the response once its headers have arrived."""
        return await self._open_on_routes(
            url,
            request.headers,
            lambda session, route_url, options: session.request(
                request.method,
                route_url,
                data=request.body,
                allow_redirects=False,
                ssl=ssl_context or True,
                **options,
            ),
        )

    async def open_websocket(
        self, websocket_url: str, deadline: float, ssl_context: ssl.SSLContext | None = None
    ) -> aiohttp.ClientWebSocketResponse:
        """Open a WebSocket by `deadline`, on the monotonic clock. A redirect is not followed."""
        url = URL(websocket_url, encoded=True)
        url = url.with_scheme("http" if url.scheme == "ws" else "https")
        _send_state.set(_SendState(deadline, is_dry_run=False))
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await self._open_on_routes(
                    url,
                    {},
                    lambda session, route_url, options: session.ws_connect(
                        route_url,
                        heartbeat=_WEBSOCKET_HEARTBEAT_S,
                        max_msg_size=limits.REQUEST_BYTES,
                        ssl=ssl_context or True,
                        **options,
                    ),
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DependencyUnavailableError(f"{url.host}: {_describe_error(error)}") from None

    async def _read_body(
        self, request: OutboundRequest, content: aiohttp.StreamReader, timeout: asyncio.Timeout
    ) -> bytes:
        """Read a response's body. A large one waits for room in the budget as it grows."""
        body = bytearray()

        async def read_beyond(size_bytes: int) -> bool:
            """Read until `body` is longer than `size_bytes`. Return False if it ends first."""
            while len(body) <= size_bytes:
                if request.is_response_complete and request.is_response_complete(body):
                    return False
                chunk = await content.read(limits.REPLY_BYTES)
                if not chunk:
                    return False
                body.extend(chunk)
            return True

        if not await read_beyond(SMALL_RESPONSE_BYTES):
            return bytes(body)
        with hold_responses() as reservation:
            held_bytes = reservation.size_bytes
            reserved_bytes = 0
            while len(body) <= request.max_response_bytes:
                next_bytes = min(reserved_bytes + limits.REPLY_BYTES, request.max_response_bytes)
                if content.at_eof():
                    next_bytes = len(body)
                # This wait must not cause a timeout, which would put an answered attempt in doubt.
                with _pause_timeout(timeout):
                    await reservation.grow(self._response_budget, next_bytes - reserved_bytes)
                reserved_bytes = next_bytes
                if not await read_beyond(reserved_bytes):
                    reservation.shrink_to(held_bytes + len(body))
                    return bytes(body)
        raise ResponseTooLargeError(request.max_response_bytes)

    async def send(
        self, request: OutboundRequest, deadline: float, ssl_context: ssl.SSLContext | None = None
    ) -> OutboundResponse:
        """Send `request` by `deadline`, on the monotonic clock. A redirect is not followed."""
        url = URL(request.url, encoded=True)
        send_state = _SendState(deadline, request.is_dry_run)
        _send_state.set(send_state)
        try:
            async with (
                asyncio.timeout(deadline - time.monotonic()) as timeout,
                await self._start_request(request, url, ssl_context) as response,
            ):
                body = await self._read_body(request, response.content, timeout)
        except _DryRunCompleteError:
            return create_dry_run_response()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            error_type = NoResponseError if send_state.is_connected else RequestNotSentError
            raise error_type(f"{url.host}: {_describe_error(error)}") from None
        with suppress(LookupError, ValueError):
            body = body.decode(response.charset).encode() if response.charset else body
        body = redact_secrets(body, request.secrets_to_redact)
        cookies = "; ".join(
            line.partition(";")[0] for line in response.headers.getall("Set-Cookie", ())
        )
        return OutboundResponse(response.status, response.headers, body, cookies)

    async def close(self) -> None:
        """Close the open connections."""
        await self._session.close()
        await self._proxy_session.close()
