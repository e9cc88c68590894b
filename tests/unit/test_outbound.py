"""The rules for outbound addresses.

They are tested as a pure function, with a fake resolver and on loopback. Nothing else is contacted.
"""

import asyncio
import socket
import time
from ipaddress import ip_network

import pytest
from aiohttp.abc import AbstractResolver

from remit_contracts import limits
from remit_rules.connectors.messages import OutboundRequest
from remit_runtime.connectors.http_client import (
    NoResponseError,
    RequestNotSentError,
    RestrictedHttpClient,
    may_connect,
)

LOOPBACK = [ip_network("127.0.0.1")]


class FixedResolver(AbstractResolver):
    """Resolve every host name to one address."""

    def __init__(self, address):
        self.address = address

    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [
            {
                "hostname": host,
                "host": self.address,
                "port": port,
                "family": socket.AF_INET,
                "proto": 0,
                "flags": 0,
            }
        ]

    async def close(self):
        pass


def send_requests(*requests, allowed=LOOPBACK, resolver=None, timeout_s=5):
    """Send `requests` in order through one client, and return the last response."""

    async def send_all():
        client = RestrictedHttpClient(allowed, resolver)
        try:
            for request in requests:
                response = await client.send(request, time.monotonic() + timeout_s)
            return response
        finally:
            await client.close()

    return asyncio.run(send_all())


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "2002:a9fe:a9fe::",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "100.100.100.200",
        "168.63.129.16",
        "0.0.0.0",
        "::",
        "224.0.0.1",
    ],
)
def test_link_local_and_metadata_addresses_cannot_even_be_listed(address):
    assert not may_connect(address, [ip_network("0.0.0.0/0"), ip_network("::/0")])


@pytest.mark.parametrize(
    "address",
    ["10.1.2.3", "127.0.0.1", "192.168.0.1", "100.64.0.1", "::1", "fc00::1", "::ffff:10.1.2.3"],
)
def test_an_internal_address_must_be_listed(address):
    assert not may_connect(address, [ip_network("172.16.0.0/12")])
    assert may_connect(address, [ip_network("0.0.0.0/0"), ip_network("::/0")])
    assert may_connect("93.184.215.14", [])


def test_the_address_that_a_name_resolves_to_is_what_counts(mock_server):
    request = OutboundRequest("POST", mock_server.url.replace("127.0.0.1", "partner.example"))
    with pytest.raises(RequestNotSentError, match="REMIT_ALLOW_NETWORKS"):
        send_requests(request, allowed=[], resolver=FixedResolver("127.0.0.1"))
    with pytest.raises(RequestNotSentError, match="REMIT_ALLOW_NETWORKS"):
        send_requests(OutboundRequest("POST", mock_server.url), allowed=[])
    assert mock_server.requests == []

    response = send_requests(request, resolver=FixedResolver("127.0.0.1"))
    assert response.status == 200


def test_a_redirect_is_not_followed(mock_server):
    mock_server.responses["/"] = (307, {}, {"Location": f"{mock_server.url}/elsewhere"})
    response = send_requests(OutboundRequest("POST", mock_server.url))
    assert response.status == 307
    assert mock_server.get_requests("/elsewhere") == []


def test_a_reply_is_bounded_in_size_and_time(mock_server):
    mock_server.responses |= {
        "/large": b"x" * (limits.REPLY_BYTES + 1),
        "/slow": lambda _: asyncio.sleep(60),
    }
    with pytest.raises(NoResponseError, match="larger than REPLY_BYTES"):
        send_requests(OutboundRequest("GET", f"{mock_server.url}/large"))
    with pytest.raises(NoResponseError):
        send_requests(OutboundRequest("GET", f"{mock_server.url}/slow"), timeout_s=0.5)


def test_nothing_is_sent_after_the_deadline(mock_server):
    with pytest.raises(RequestNotSentError):
        send_requests(OutboundRequest("POST", mock_server.url), timeout_s=-1)
    assert mock_server.requests == []


def test_a_put_is_not_sent_again_when_a_keep_alive_connection_drops(mock_server):
    mock_server.responses["/drop"] = lambda request: request.raw.transport.abort()
    with pytest.raises(NoResponseError):
        send_requests(
            OutboundRequest("GET", mock_server.url),
            OutboundRequest("PUT", f"{mock_server.url}/drop"),
        )
    assert len(mock_server.get_requests("/drop")) == 1
