"""The stdio MCP servers that the local stack runs, each behind `remit bridge`.

A command comes only from a file in the stack's own directory, which `remit init` and `remit add`
write for a command that the user typed. No tenant's configuration can name one.
"""

import itertools
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, ValidationError

from remit.local_stack import Home
from remit_contracts.keys import write_secret_file
from remit_stack import processes
from remit_stack.processes import ChildProcess, ProcessHandle

# A server that cannot start must not keep a core busy.
_MIN_RESTART_INTERVAL_S = 5


class BridgeSpec(BaseModel):
    """How to run one server. `environment` is added to the stack's own."""

    command: list[str] = Field(min_length=1)
    port: int
    secret_file: Path
    working_directory: Path
    environment: dict[str, str] = {}
    enabled: bool = True


def _get_directory(home: Home) -> Path:
    return home.path / "bridges"


def load_bridge_specs(home: Home) -> dict[Path, BridgeSpec]:
    """Return the registered servers by file. A file that cannot be parsed is skipped."""
    specs = {}
    for path in sorted(_get_directory(home).glob("*.json")):
        with suppress(OSError, ValidationError):
            specs[path] = BridgeSpec.model_validate_json(path.read_bytes())
    return specs


def find_unregistered_port(home: Home, first_port: int, excluded_ports: Collection[int]) -> int:
    """Return the lowest port from `first_port` on that no registered server has."""
    used_ports = {*excluded_ports, *(spec.port for spec in load_bridge_specs(home).values())}
    return next(port for port in itertools.count(first_port) if port not in used_ports)


def register_bridge(home: Home, tenant: str, system: str, command: list[str], port: int) -> Path:
    """Make the stack run `command` as it would run here and now. Return the file that says so."""
    spec = BridgeSpec(
        command=command,
        port=port,
        secret_file=home.get_secret_path("executor", tenant, system),
        working_directory=Path.cwd(),
        environment={"PATH": os.environ.get("PATH", os.defpath)},
    )
    path = _get_directory(home) / f"{tenant}.{system}.json"
    write_secret_file(path, spec.model_dump_json(indent=2))
    return path


def disable_bridge(home: Home, secret: str, port: int | None) -> BridgeSpec | None:
    """Make the stack stop the server that has `secret`, and `port` if that is given.

    Returns:
        The server as it was registered before, or None if there is none.
    """
    for path, spec in load_bridge_specs(home).items():
        has_secret = spec.secret_file.exists() and spec.secret_file.read_text().strip() == secret
        if has_secret and port in (None, spec.port):
            disabled_spec = spec.model_copy(update={"enabled": False})
            write_secret_file(path, disabled_spec.model_dump_json(indent=2))
            return spec
    return None


def _start_bridge(spec: BridgeSpec, log_file: Path) -> ProcessHandle:
    environment = processes.get_environment_without_remit_variables() | spec.environment
    environment["REMIT_BRIDGE_SECRET"] = spec.secret_file.read_text()
    # `-P` keeps the modules in the working directory from replacing Remit's.
    command = [sys.executable, "-P", "-m", "remit_cli", "bridge", "--port", str(spec.port), "--"]
    return processes.start_command(
        [*command, *spec.command], log_file, env=environment, cwd=spec.working_directory
    )


class BridgeRunner:
    """Keeps one process running for each registered server."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._specs: dict[Path, BridgeSpec] = {}
        self._children_by_path: dict[Path, ChildProcess] = {}

    @property
    def children(self) -> list[ChildProcess]:
        """The processes, for the supervisor to record and to stop."""
        return list(self._children_by_path.values())

    def supervise_bridges(self) -> bool:
        """Follow changes to the files, and restart what has exited. Return whether any started."""
        specs = {path: spec for path, spec in load_bridge_specs(self._home).items() if spec.enabled}
        for path, spec in self._specs.items():
            if specs.get(path) != spec:
                _stop_child(self._children_by_path.pop(path))
        self._specs = specs
        has_started_child = False
        for path, spec in specs.items():
            if path not in self._children_by_path:
                self._children_by_path[path] = self._create_child(f"bridge.{path.stem}", spec)
            has_started_child |= _restart_child(self._children_by_path[path])
        return has_started_child

    def _create_child(self, name: str, spec: BridgeSpec) -> ChildProcess:
        log_file = self._home.path / "logs" / f"{name}.log"
        start = partial(_start_bridge, spec)
        return ChildProcess(name, start, log_file, min_restart_interval_s=_MIN_RESTART_INTERVAL_S)


def _restart_child(child: ChildProcess) -> bool:
    """Restart `child` if it has exited. A failure to start it must not stop the stack."""
    try:
        return child.restart_if_exited()
    except (OSError, ValueError) as error:
        with child.log_file.open("a") as log:
            print(f"could not start: {error}", file=log)
        return False


def _stop_child(child: ChildProcess) -> None:
    if child.process and child.process.poll() is None:
        processes.stop_processes([psutil.Process(child.process.pid)])
        child.process.wait()
