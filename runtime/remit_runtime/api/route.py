"""The route class of every API: a size limit, strict JSON, and a retry after a lost race."""

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from remit_contracts import limits
from remit_contracts.canonical_json import parse_json
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_runtime.retry import retry_on_conflict

_MAX_BYTES_KEY = "x-max-bytes"
# The `openapi_extra` of a route whose body may hold a tenant's whole configuration.
LARGE_BODY = {_MAX_BYTES_KEY: limits.TENANT_BYTES}


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Return the request's body. Refuse it as soon as it is longer than `max_bytes`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise RefusalError(ErrorCode.TOO_LARGE, f"the body may be at most {max_bytes} bytes")
    return bytes(body)


class _BufferedRequest(Request):
    """A request whose body has been read, and whose JSON has been parsed strictly."""

    def __init__(self, request: Request, body: bytes, json_body: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._buffered_body = body
        self._json_body = json_body

    async def stream(self) -> AsyncGenerator[bytes]:
        """Yield the body, and then the empty chunk that ends it for Starlette's form parser."""
        yield self._buffered_body
        yield b""

    async def body(self) -> bytes:
        return self._buffered_body

    async def json(self) -> Any:
        return self._json_body


class StrictRoute(APIRoute):
    """Refuses an oversized body or ambiguous JSON before the route's dependencies run."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap FastAPI's handler."""
        handle_request = super().get_route_handler()
        max_bytes = (self.openapi_extra or {}).get(_MAX_BYTES_KEY, limits.REQUEST_BYTES)

        async def handle_strictly(request: Request) -> Response:
            body = await read_body(request, max_bytes)
            is_json = "json" in request.headers.get("content-type", "").lower()
            json_body = parse_json(body) if self.body_field and body and is_json else None
            buffered_request = _BufferedRequest(request, body, json_body)
            return await retry_on_conflict(lambda: handle_request(buffered_request))

        return handle_strictly
