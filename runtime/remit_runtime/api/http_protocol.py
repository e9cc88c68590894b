"""HTTP/1.1 with limits on the time and memory that clients can take.

Uvicorn reads headers of any size, and waits for the rest of a request indefinitely. The limits here
apply only while the server waits for a client, so they never end a long poll or a stream.
"""

import asyncio
import contextlib
import socket
from collections import OrderedDict
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, ClassVar, override

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from remit_contracts import limits
from remit_contracts.api_schemas import ErrorResponse
from remit_contracts.error_codes import ErrorCode, Reason

# Longer than the 60 s after which common load balancers close an idle connection.
_KEEP_ALIVE_TIMEOUT_S = 75
_UNREAD_RESPONSE_TIMEOUT_MS = 120_000
# Closing a socket that has unread input resets it, and the client may then lose the refusal.
_LINGER_TIMEOUT_S = 2
# Estimates of the memory that is held in addition to the bytes received.
_CONNECTION_OVERHEAD_BYTES = 4 * 1024
_HANDLER_OVERHEAD_BYTES = 16 * 1024
_HEADER_FIELD_OVERHEAD_BYTES = 128


@dataclass(frozen=True, kw_only=True)
class HttpLimits:
    """The limits of one server."""

    header_bytes: int = limits.HEADER_BYTES
    header_fields: int = limits.HEADER_FIELDS
    pipelined_requests: int = limits.PIPELINED_REQUESTS
    buffer_bytes: int = limits.CONNECTION_BUFFER_BYTES
    read_timeout_s: float = limits.REQUEST_READ_TIMEOUT_S
    keep_alive_timeout_s: float = _KEEP_ALIVE_TIMEOUT_S


class _WaitingConnections:
    """The connections of one server that are idle or have an unfinished request, oldest first.

    Beyond `max_bytes` the oldest are closed, so stalled clients cannot lock out a new request.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._total_bytes = 0
        self._bytes_by_connection: OrderedDict[_LimitedHttpProtocol, int] = OrderedDict()

    def set_size(self, connection: _LimitedHttpProtocol, size_bytes: int) -> None:
        self._total_bytes += size_bytes - self._bytes_by_connection.get(connection, 0)
        self._bytes_by_connection[connection] = size_bytes
        while self._total_bytes > self._max_bytes:
            oldest, oldest_bytes = self._bytes_by_connection.popitem(last=False)
            self._total_bytes -= oldest_bytes
            oldest.evict()

    def remove(self, connection: _LimitedHttpProtocol) -> None:
        self._total_bytes -= self._bytes_by_connection.pop(connection, 0)


def _encode_refusal(status: HTTPStatus, code: ErrorCode, detail: str) -> bytes:
    reason = Reason.from_code(code, "request", detail)
    body = ErrorResponse(error=code, error_description=detail, reason=reason).model_dump_json()
    headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
    return STATUS_LINE[status] + f"{headers}\r\n\r\n{body}".encode()


class _LimitedHttpProtocol(HttpToolsProtocol):
    """One connection. `create_server_config` sets the class attributes in a subclass."""

    http_limits: ClassVar[HttpLimits]
    waiting_connections: ClassVar[_WaitingConnections]

    # Whether part of a request has arrived, and its end has not.
    _is_reading = False
    _is_refused = False
    _timer: asyncio.TimerHandle | None = None
    # The bytes received for unfinished and queued requests.
    _buffered_bytes = 0
    # The bytes received since the last part of a body. They belong to a header or a trailer.
    _bytes_without_body = 0
    # The size of the last request's header, which stays in memory while the connection is idle.
    _header_bytes = 0

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.headers = []
        # On Linux, the kernel then ends a connection whose client has stopped reading.
        with contextlib.suppress(AttributeError, OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_RESPONSE_TIMEOUT_MS
            )
        self._update_limits()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self.waiting_connections.remove(self)
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        if self._is_refused:
            return
        self._buffered_bytes += len(data)
        self._bytes_without_body += len(data)
        # Uvicorn would restart its keep-alive timeout for blank lines, which begin no request.
        keep_alive_timer = self.timeout_keep_alive_task
        self.timeout_keep_alive_task = None
        super().data_received(data)
        if keep_alive_timer and self._is_idle():
            self.timeout_keep_alive_task = keep_alive_timer
        elif keep_alive_timer:
            keep_alive_timer.cancel()
        if self._is_header_too_large(self._bytes_without_body):
            self._refuse_large_header()
        self._update_limits()

    @override
    def on_message_begin(self) -> None:
        self._is_reading = True
        self.waiting_connections.remove(self)
        super().on_message_begin()

    @override
    def on_headers_complete(self) -> None:
        self._bytes_without_body = 0
        self._header_bytes = len(self.url) + sum(
            len(name) + len(value) for name, value in self.headers
        )
        if self._is_header_too_large(self._header_bytes):
            self._refuse_large_header()
        elif len(self.pipeline) >= self.http_limits.pipelined_requests:
            detail = f"at most {self.http_limits.pipelined_requests} requests may be pipelined"
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, ErrorCode.OVERLOADED, detail)
        if self._is_refused:
            raise ValueError("the request was refused, so the parser must stop")
        super().on_headers_complete()

    @override
    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        if self.cycle.response_complete:
            # The request has been answered early, and the rest of its body is discarded.
            self._buffered_bytes -= len(body)
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        self._is_reading = False
        self._bytes_without_body = 0
        self._cancel_timer()
        super().on_message_complete()

    @override
    def send_400_response(self, msg: str) -> None:
        if not self._is_refused:
            super().send_400_response(msg)

    @override
    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._update_limits()

    def evict(self) -> None:
        """Close this connection, to free its memory for other clients."""
        if self._is_reading:
            detail = (
                f"unfinished requests may take at most {self.http_limits.buffer_bytes} bytes "
                "together, and this one was the oldest"
            )
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, ErrorCode.OVERLOADED, detail)
        else:
            self.transport.close()

    def _is_responding(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _is_idle(self) -> bool:
        return not self._is_reading and not self._is_responding()

    def _is_header_too_large(self, size_bytes: int) -> bool:
        return (
            size_bytes > self.http_limits.header_bytes
            or len(self.headers) > self.http_limits.header_fields
        )

    def _update_limits(self) -> None:
        """Start the timeout, and account for the memory, of whatever the server now waits for."""
        if self._is_refused or self.transport.is_closing():
            return
        size_bytes = _CONNECTION_OVERHEAD_BYTES + len(self.headers) * _HEADER_FIELD_OVERHEAD_BYTES
        if self._is_reading or self.pipeline:
            # A pipelined request is not read until those before it have been answered.
            if self.pipeline:
                self._cancel_timer()
            elif self._timer is None:
                self._timer = self.loop.call_later(
                    self.http_limits.read_timeout_s, self._refuse_slow_request
                )
            size_bytes += _HANDLER_OVERHEAD_BYTES + self._buffered_bytes
            self.waiting_connections.set_size(self, size_bytes)
            return
        self._buffered_bytes = 0
        if self._is_responding():
            self.waiting_connections.remove(self)
            return
        if self.timeout_keep_alive_task is None:
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        self.waiting_connections.set_size(self, size_bytes + self._header_bytes)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _refuse_large_header(self) -> None:
        detail = (
            f"the header may be at most {self.http_limits.header_bytes} bytes "
            f"and {self.http_limits.header_fields} fields"
        )
        self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, ErrorCode.TOO_LARGE, detail)

    def _refuse_slow_request(self) -> None:
        detail = f"the whole request must arrive within {self.http_limits.read_timeout_s} s"
        self._refuse(HTTPStatus.REQUEST_TIMEOUT, ErrorCode.UNAVAILABLE, detail)

    def _refuse(self, status: HTTPStatus, code: ErrorCode, detail: str) -> None:
        """Answer the request that is being read, discard further input, and close."""
        if self._is_refused:
            return
        self._is_refused = True
        self._cancel_timer()
        self.waiting_connections.remove(self)
        cycle = self.cycle
        has_own_cycle = cycle is not None and cycle.scope is self.scope
        # The refusal must not be taken for, or become part of, another response.
        has_response = cycle.response_started if has_own_cycle else self._is_responding()
        if has_response or self.pipeline or self.transport.is_closing():
            self.transport.close()
        else:
            self.transport.write(_encode_refusal(status, code, detail))
            self.flow.resume_reading()
        self._timer = self.loop.call_later(_LINGER_TIMEOUT_S, self.transport.abort)
        self._release_request()

    def _release_request(self) -> None:
        """Tell the handler that the client has gone, and drop what was received."""
        if self.cycle is not None:
            self.cycle.disconnected = True
            self.cycle.waiting_for_100_continue = False
            self.cycle.body = bytearray()
            self.cycle.message_event.set()
        self.pipeline.clear()
        if self._is_reading:
            self.headers.clear()
        self.url = b""
        # The parser holds any unfinished header field.
        self.parser = None  # type: ignore[assignment]


def create_server_config(
    app: ASGIApp, host: str, port: int, http_limits: HttpLimits | None = None, **options: Any
) -> uvicorn.Config:
    """Return the configuration of a server that enforces `http_limits`, by default Remit's own.

    `options` are further arguments of `uvicorn.Config`.
    """
    server_limits = http_limits or HttpLimits()

    class ServerProtocol(_LimitedHttpProtocol):
        http_limits = server_limits
        waiting_connections = _WaitingConnections(server_limits.buffer_bytes)

    return uvicorn.Config(
        app,
        host,
        port,
        http=ServerProtocol,
        ws="none",
        server_header=False,
        timeout_keep_alive=server_limits.keep_alive_timeout_s,  # type: ignore[arg-type]
        **options,
    )
