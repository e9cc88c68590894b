"""Has the local stack run the stdio server of a draft."""

import shlex
from collections.abc import Iterable
from urllib.parse import urlsplit

from remit.local_stack import Home
from remit_cli.scaffold.tenant_writer import BRIDGE_PORT, GATEWAY_URL
from remit_stack.bridges import find_unregistered_port, register_bridge


def select_bridge_url(used_urls: Iterable[str | None] = ()) -> str:
    """Return a URL whose port neither `used_urls` nor any other server of the local stack has."""
    authorities = [urlsplit(url).netloc for url in (GATEWAY_URL, *used_urls) if url]
    port_texts = [authority.rpartition(":")[2] for authority in authorities]
    used_ports = {int(text) for text in port_texts if text.isdecimal()}
    port = find_unregistered_port(Home.from_env(), BRIDGE_PORT, used_ports)
    return f"http://127.0.0.1:{port}/mcp"


def register_server(tenant: str, system: str, command: str, url: str) -> str:
    """Register `command` to be served at `url`, and return a note that tells the user so."""
    port = urlsplit(url).port or BRIDGE_PORT
    path = register_bridge(Home.from_env(), tenant, system, shlex.split(command), port)
    return f"The local stack runs this server. Its command and its environment are in {path}."
