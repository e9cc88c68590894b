"""Routes requests through an egress proxy, which is asked only for permitted addresses."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, NamedTuple

from aiohttp.abc import AbstractResolver
from yarl import URL

# A host's further addresses are tried if the proxy cannot reach the first.
_MAX_ADDRESS_COUNT = 3


class Route(NamedTuple):
    """The URL to request. With `proxy`, its host may be the address that was checked."""

    url: URL
    proxy: URL | None = None


@dataclass(frozen=True, slots=True)
class EgressProxy:
    """An HTTP proxy that tunnels with CONNECT.

    Attributes:
        url: The proxy's address, with any user and password.
        direct_networks: The addresses that are reached without the proxy.
        connects_by_name: Whether the proxy is given the host's name, which it resolves again,
            instead of the address that was checked.
    """

    url: URL = field(repr=False)
    direct_networks: Sequence[Any] = ()
    connects_by_name: bool = False

    async def list_routes(
        self, url: URL, resolver: AbstractResolver, check_address: Callable[[str], None]
    ) -> list[Route]:
        """Return the routes to try for `url`, in order. Raise `OSError` if there is none."""
        results = await resolver.resolve(url.raw_host or "", url.port or 0, socket.AF_UNSPEC)
        addresses = list(dict.fromkeys(ip_address(result["host"]) for result in results))
        if not addresses:
            raise OSError(0, "the name has no address")
        if all(
            any(address in network for network in self.direct_networks) for address in addresses
        ):
            return [Route(url)]
        for address in addresses:
            check_address(str(address))
        if url.scheme != "https":
            # The proxy's own error page could not be told from the system's response.
            raise PermissionError(
                0, "only https goes through the egress proxy; see REMIT_EGRESS_DIRECT_NETWORKS"
            )
        if self.connects_by_name:
            return [Route(url, self.url)]
        addresses.sort(key=lambda address: address.version)
        return [
            Route(url.with_host(str(address)), self.url)
            for address in addresses[:_MAX_ADDRESS_COUNT]
        ]
