"""The base class of the example systems: authentication, an effect counter and fault injection."""

import asyncio
import secrets
import threading
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, Literal

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler

Fault = Literal[
    "busy",  # Respond with 429, without applying the write.
    "lose_reply",  # Apply the write, then abort the connection.
    "error_before",  # Respond with 500, without applying the write.
    "error_after",  # Apply the write, then respond with 500.
    "hang_after",  # Apply the write, then delay the response for `_HANG_DURATION_S`.
    "lose_request",  # Abort the connection, without applying the write.
]
_HANG_DURATION_S = 3600


@cache
def _get_background_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def run_in_background[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Schedule `coroutine` on the shared event loop, which runs in a daemon thread."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_background_loop())


class Backend:
    """An HTTP business system on loopback. A subclass implements `list_routes`.

    Attributes:
        read_token: The bearer token that allows GET requests, unless `allow_anonymous` is set.
        write_token: The bearer token that allows every request.
        effect_count: The number of effects that the system has applied.
        request_log: The method and the path of each authenticated request.
        faults: The faults to inject. Each write request consumes one.
        is_blocking_executor: While true, every request with `write_token` gets 503. This stops an
            action at the executor's gate, which reads facts with that token.
        executor_blocked: Set when `is_blocking_executor` has rejected a request.
    """

    def __init__(self, *, allow_anonymous: bool = False) -> None:
        self.read_token = secrets.token_hex(16)
        self.write_token = secrets.token_hex(16)
        self.effect_count = 0
        self.request_log: list[tuple[str, str]] = []
        self.faults: deque[Fault] = deque()
        self.is_blocking_executor = False
        self.executor_blocked = threading.Event()
        self.url = ""
        self._allows_anonymous = allow_anonymous

    def list_routes(self) -> list[web.RouteDef]:
        """Return the system's HTTP routes."""
        raise NotImplementedError

    def start(self, port: int = 0) -> None:
        """Start serving on `port`, or by default on a free port, and set `url`."""
        run_in_background(self._start_server(port)).result()

    async def _start_server(self, port: int) -> None:
        app = web.Application(middlewares=[self._authenticate_and_inject_faults])
        app.add_routes(self.list_routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=1024).start()
        _, bound_port = self._runner.addresses[0]
        self.url = f"http://127.0.0.1:{bound_port}"

    def stop(self) -> None:
        """Stop the server."""
        run_in_background(self._runner.cleanup()).result()

    def _check_token(self, token: str, *, is_write: bool) -> None:
        if self._allows_anonymous or token == self.write_token:
            return
        if token != self.read_token:
            raise web.HTTPUnauthorized
        if is_write:
            raise web.HTTPForbidden

    @web.middleware
    async def _authenticate_and_inject_faults(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        """Authenticate and log the request, and call `handler` with the next fault injected."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_write = request.method != "GET"
        self._check_token(token, is_write=is_write)
        self.request_log.append((request.method, request.raw_path))
        if self.is_blocking_executor and token == self.write_token:
            self.executor_blocked.set()
            raise web.HTTPServiceUnavailable

        fault = self.faults.popleft() if is_write and self.faults else None
        if fault == "busy":
            raise web.HTTPTooManyRequests(headers={"Retry-After": "1"})
        if fault == "error_before":
            raise web.HTTPInternalServerError
        response = web.Response() if fault == "lose_request" else await handler(request)
        if fault == "error_after":
            raise web.HTTPInternalServerError
        if fault == "hang_after":
            await asyncio.sleep(_HANG_DURATION_S)
        if fault in ("lose_reply", "lose_request") and request.transport:
            request.transport.abort()
        return response


def get_record_or_404[T](records: dict[str, T], record_id: str) -> T:
    """Return `records[record_id]`, or raise `HTTPNotFound`."""
    if record_id not in records:
        raise web.HTTPNotFound
    return records[record_id]
