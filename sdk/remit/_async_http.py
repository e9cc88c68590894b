"""The HTTP sessions of asynchronous clients. Both raise `OSError` if no response arrives."""

import ssl
from collections.abc import Mapping

lazy import aiohttp
lazy import httpx


class HttpxSession:
    """The default, which needs no package that a synchronous client does not need."""

    def __init__(
        self, tls: ssl.SSLContext, read_timeout_s: float, connect_timeout_s: float
    ) -> None:
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(read_timeout_s, connect=connect_timeout_s),
            limits=httpx.Limits(max_connections=None),
            verify=tls,
            trust_env=False,  # As in aiohttp.
        )

    async def send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """Send one request, and return the response's status and body."""
        try:
            response = await self._client.request(method, url, headers=headers, content=body)
        except httpx.TransportError as error:
            raise ConnectionError(f"{type(error).__name__} {error}") from None
        return response.status_code, response.content

    async def close(self) -> None:
        """Close all connections."""
        await self._client.aclose()


class AiohttpSession:
    """Used if aiohttp is installed, because it takes less CPU time for each request."""

    def __init__(
        self, tls: ssl.SSLContext, read_timeout_s: float, connect_timeout_s: float
    ) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(sock_read=read_timeout_s, sock_connect=connect_timeout_s),
        )

    async def send_request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, bytes]:
        """Send one request, and return the response's status and body."""
        try:
            async with self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                return response.status, await response.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(f"{type(error).__name__} {error}") from None

    async def close(self) -> None:
        """Close all connections."""
        await self._session.close()
