"""A response that is not complete until the client has read nearly all of it."""

import asyncio
from contextlib import suppress
from typing import override

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

_CHUNK_BYTES = 64 * 1024


class ChunkedJsonResponse(Response):
    """Writes `body` in chunks, and closes the connection if that takes over `timeout_s`.

    Uvicorn copies a whole message into its write buffer, and waits for the client only between
    messages. With one message, a request would end while its body was still in memory.
    """

    media_type = "application/json"

    def __init__(self, body: bytes, timeout_s: float) -> None:
        super().__init__(body)
        self._timeout_s = timeout_s

    @override
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout_s):
                for start in range(0, len(self.body), _CHUNK_BYTES):
                    end = start + _CHUNK_BYTES
                    await send(
                        {
                            "type": "http.response.body",
                            "body": self.body[start:end],
                            "more_body": end < len(self.body),
                        }
                    )
