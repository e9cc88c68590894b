"""Allocates loopback ports for the local stack, and reuses them across restarts."""

import json
import random
import socket
from pathlib import Path

from remit_contracts.keys import write_secret_file

# Below the ephemeral range, so that no outgoing connection takes a port while its server restarts.
_PORT_RANGE = range(20_000, 32_000)


class PortAllocator:
    """Assigns a port to each name, and stores the assignments in a file."""

    def __init__(self, ports_file: Path) -> None:
        self._ports_file = ports_file
        self._ports_by_name: dict[str, int] = {}
        if ports_file.exists():
            self._ports_by_name = json.loads(ports_file.read_bytes())

    def allocate_port(self, name: str) -> int:
        """Return the previous port of `name` if it is free, and otherwise a random free port."""
        while name not in self._ports_by_name or not _is_port_free(self._ports_by_name[name]):
            assigned_ports = set(self._ports_by_name.values())
            candidates = [port for port in _PORT_RANGE if port not in assigned_ports]
            self._ports_by_name[name] = random.choice(candidates)
        write_secret_file(self._ports_file, json.dumps(self._ports_by_name))
        return self._ports_by_name[name]


def _is_port_free(port: int) -> bool:
    with socket.socket() as test_socket:
        test_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            test_socket.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
