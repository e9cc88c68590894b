"""The HTTP transport of every client, synchronous and asynchronous.

Each API method is written once, as a coroutine that does all of its I/O through `Client._send` and
`Client._sleep`. In an `AsyncClient` those two await real asynchronous I/O. In a `SyncClient` they
block instead, so the coroutine never suspends and `run_sync` can run it without an event loop. The
`sync_or_async_method` decorator applies `run_sync` when the client is synchronous.
"""

import json
import os
import ssl
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cache, cached_property, update_wrapper
from http import HTTPStatus
from typing import Any, Concatenate, Protocol, Self, overload
from urllib.parse import urlencode
lazy import asyncio

from pydantic import ValidationError
lazy import httpx

from remit._async_http import AiohttpSession, HttpxSession
from remit._extras import has_extra
from remit.errors import NotConfigured, Refused, Unavailable
from remit.local_stack import Home
from remit_contracts import limits
from remit_contracts.tls_context import create_client_context
from remit_contracts.types import SERVICES, ServiceName
lazy from remit_contracts.api_schemas import ErrorResponse

# Called for each attempt, so that a retry carries a fresh proof and the current token.
Headers = Callable[[], Mapping[str, str]]

DEFAULT_RETRY_TIMEOUT_S = 15.0
# Longer than the longest time for which a service holds a long poll.
_READ_TIMEOUT_S = limits.WAIT_S + 15
_CONNECT_TIMEOUT_S = 3
_INITIAL_BACKOFF_S = 0.05
_MAX_BACKOFF_S = 1
_MAX_QUOTED_RESPONSE_BYTES = 200


def compute_deadline(timeout_s: float | None) -> float:
    """Return the `time.monotonic()` value after `timeout_s`, or infinity if it is None."""
    return float("inf") if timeout_s is None else time.monotonic() + timeout_s


def compute_poll_wait(deadline: float) -> float:
    """Return the `wait` for one long poll: the time left, capped at the services' limit."""
    remaining_s = max(deadline - time.monotonic(), 0)
    return min(remaining_s, limits.WAIT_S)


class Endpoints:
    """The URLs of Remit's services.

    Args:
        urls: The base URL of each service, by service name, such as `intent`. For replicas, give a
            sequence or a comma-separated string; a client moves to the next when one fails.
    """

    def __init__(self, urls: Mapping[str, str | Sequence[str]]) -> None:
        self._urls = {
            name: replicas.split(",") if isinstance(replicas, str) else list(replicas)
            for name, replicas in urls.items()
        }

    @classmethod
    def from_env(cls, home: Home | None = None) -> Endpoints:
        """Read `REMIT_INTENT_URL` and the like, or use the local stack if none is set.

        Args:
            home: A local stack. If it is running, it takes precedence over the variables.
        """
        configured_urls: dict[str, str] = {}
        for service in SERVICES:
            url = os.environ.get(f"REMIT_{service.upper()}_URL")
            if url:
                configured_urls[service] = url
        addresses_path = (home or Home.from_env()).addresses_path
        if (configured_urls and not home) or not addresses_path.exists():
            return cls(configured_urls)
        return cls(json.loads(addresses_path.read_bytes())["replicas"])

    def get_url(self, service: ServiceName) -> str:
        """Return the base URL of the current replica of `service`.

        Raises:
            NotConfigured: The service has no URL.
        """
        if service not in self._urls:
            raise NotConfigured(
                f"Remit's {service} service is not known; "
                f"run `remit up`, or set REMIT_{service.upper()}_URL"
            )
        return self._urls[service][0].rstrip("/")

    def list_urls(self, service: ServiceName) -> list[str]:
        """Return the base URL of every replica of `service`."""
        return sorted(self._urls.get(service, ()))

    def _uses_tls(self) -> bool:
        return any(not url.startswith("http://") for urls in self._urls.values() for url in urls)

    def rotate_endpoint(self, service: ServiceName, url: str) -> None:
        """Switch `service` to its next replica, unless it has already switched away from `url`."""
        if self.get_url(service) == url:
            current, *others = self._urls[service]
            self._urls[service] = [*others, current]


class Client:
    """The base class of every client: it sends requests, and retries them on transient errors."""

    def __init__(self, endpoints: Endpoints | None, *, retry_timeout_s: float) -> None:
        self.endpoints = endpoints or Endpoints.from_env()
        self.retry_timeout_s = retry_timeout_s
        self._response_timeout_s: float | None = None

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """Send one request, and return the response's status and body."""
        raise NotImplementedError

    async def _sleep(self, seconds: float) -> None:
        raise NotImplementedError

    async def _request(
        self,
        service: ServiceName,
        method: str,
        path: str,
        headers: Headers = dict,
        body: bytes | None = None,
        **query: object,
    ) -> bytes:
        """Send a request to `service`, and return the body of its successful response.

        Connection errors, 429 and 5xx are retried with exponential backoff, each time on the next
        replica, for `retry_timeout_s` from the first failure. Query parameters that are None are
        omitted.
        """
        parameters = {name: value for name, value in query.items() if value is not None}
        query_string = urlencode(parameters, doseq=True)
        deadline = None
        backoff_s = _INITIAL_BACKOFF_S
        while True:
            base_url = self.endpoints.get_url(service)
            url = f"{base_url}{path}?{query_string}"
            try:
                request_headers = {"Content-Type": "application/json", **headers()}
                status, response = await self._send(method, url, request_headers, body)
            except (httpx.TransportError, OSError) as error:
                status = HTTPStatus.SERVICE_UNAVAILABLE
                response = f"{type(error).__name__} {error}".encode()
            if status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            if status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS:
                raise parse_error_response(status, response)
            if deadline is None:
                deadline = compute_deadline(self.retry_timeout_s)
            self.endpoints.rotate_endpoint(service, base_url)
            if time.monotonic() + backoff_s > deadline:
                excerpt = response[:_MAX_QUOTED_RESPONSE_BYTES].decode(errors="replace")
                raise Unavailable(f"the {service} service at {base_url} did not answer: {excerpt}")
            await self._sleep(backoff_s)
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)


def parse_error_response(status: int, response: bytes) -> Exception:
    """Return the exception for an unsuccessful response: `Refused` or `Unavailable`."""
    try:
        error_response = ErrorResponse.model_validate_json(response)
    except ValidationError:
        return Unavailable(
            f"something that is not Remit answered {status}; check the service's URL"
        )
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Unavailable(error_response.reason.detail)
    return Refused(error_response.reason, error_response.mistakes)


class SyncClient(Client):
    """A client whose `_send` and `_sleep` block, so that its coroutines never suspend."""

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(
            timeout=httpx.Timeout(_READ_TIMEOUT_S, connect=_CONNECT_TIMEOUT_S),
            verify=_get_tls_context(self.endpoints),
        )

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        timeout = self._response_timeout_s or self._http.timeout
        response = self._http.request(method, url, headers=headers, content=body, timeout=timeout)
        return response.status_code, response.content

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        """Close the client's connections. Leaving a `with` block does this too."""
        http = vars(self).pop("_http", None)  # Absent until the first request creates it.
        if http:
            http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Client):
    """A client for asyncio."""

    @cached_property
    def _http(self) -> AiohttpSession | HttpxSession:
        session_class = AiohttpSession if has_extra("aiohttp") else HttpxSession
        return session_class(_get_tls_context(self.endpoints), _READ_TIMEOUT_S, _CONNECT_TIMEOUT_S)

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        if self._response_timeout_s is None:
            return await self._http.send_request(method, url, headers, body)
        async with asyncio.timeout(self._response_timeout_s):
            return await self._http.send_request(method, url, headers, body)

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        """Close the client's connections. Leaving an `async with` block does this too."""
        http = vars(self).pop("_http", None)  # Absent until the first request creates it.
        if http:
            await http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _get_tls_context(endpoints: Endpoints) -> ssl.SSLContext:
    if not endpoints._uses_tls():
        # Loading the system's certificates is slow. This context trusts no certificate.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    paths = [os.environ.get(f"REMIT_TLS_{name}_FILE") or None for name in ("CA", "CERT", "KEY")]
    return _create_tls_context(*paths)


@cache
def _create_tls_context(
    ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    try:
        return create_client_context(ca_file, cert_file, key_file)
    except OSError as error:
        raise NotConfigured(f"the files in REMIT_TLS_* cannot be used: {error}") from None


@overload
def run_sync[R](coroutine: Coroutine[Any, Any, R]) -> R: ...
@overload
def run_sync[R](coroutine: R) -> R: ...
def run_sync[R](coroutine: Coroutine[Any, Any, R] | R) -> R:
    """Run a synchronous client's coroutine to completion, without an event loop.

    A `SyncClient` blocks instead of awaiting I/O, so its coroutines never suspend: the first `send`
    runs the whole coroutine, and its return value arrives in `StopIteration`. The result of a
    method that has already blocked is returned as it is.

    Raises:
        RuntimeError: The coroutine suspended, as those of an asynchronous client do.
    """
    if not isinstance(coroutine, Coroutine):
        return coroutine
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    raise RuntimeError("a sync client's call suspended")


class _SyncClientWrapper(Protocol):
    """An object that sends its requests through a synchronous client, such as a `Toolbox`."""

    @property
    def _agent(self) -> SyncClient: ...


class sync_or_async_method[**P, R]:
    """Decorate an `async def` method so that it blocks on a synchronous client.

    This is a descriptor, so what the attribute returns depends on where it is looked up. On a
    `SyncClient` instance, it is a plain function that runs the coroutine with `run_sync` and
    returns the result. On an `AsyncClient` instance, it is the ordinary bound coroutine method.
    An object with the attribute `_agent` behaves like that client.

    On the class, it is the undecorated coroutine function. Code that accepts either kind of client
    can therefore write `await BaseAgent.tools(agent, mandate)`. For the same reason, one decorated
    method must not await another through `self`.

    The overloads of `__get__` give type checkers these three signatures.
    """

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    @overload
    def __get__(
        self, client: None, owner: object
    ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, client: SyncClient | _SyncClientWrapper, owner: object) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: object, owner: object) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, client: object, owner: object) -> Any:
        if client is None:
            return self._method
        bound_method = self._method.__get__(client, type(client))
        if not isinstance(getattr(client, "_agent", client), SyncClient):
            return bound_method

        def call_blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
            return run_sync(bound_method(*args, **kwargs))

        return update_wrapper(call_blocking, bound_method)
