"""Starts a service from a process that has already imported what all services share.

Those imports are most of a service's start-up. Where Python's default is not to fork, as on macOS,
each service imports them itself.
"""

import multiprocessing
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from remit_contracts.types import ServiceName
lazy from remit_stack.run_service import run_service

_PRELOADED_MODULE = "remit_stack.run_service"


def _run_in_child(
    service_name: ServiceName, local_key: str, environment: Mapping[str, str], log_file: Path
) -> None:
    with log_file.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    run_service(service_name, local_key)


class ServiceProcess:
    """A started service, with the methods of `subprocess.Popen` that the supervisor uses."""

    def __init__(
        self,
        service_name: ServiceName,
        local_key: str,
        environment: Mapping[str, str],
        log_file: Path,
    ) -> None:
        multiprocessing.set_forkserver_preload([_PRELOADED_MODULE])
        arguments = (service_name, local_key, environment, log_file)
        self._process = multiprocessing.Process(target=_run_in_child, args=arguments)
        self._process.start()
        self.pid = self._process.pid or 0

    def poll(self) -> int | None:
        """Return the exit status, or None while the service runs."""
        return self._process.exitcode

    def wait(self) -> None:
        """Wait until the service has exited."""
        self._process.join()
