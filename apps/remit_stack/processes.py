"""Starts, records and stops child processes.

Their ids are recorded in a file, so that they can be stopped even after the supervisor is killed.
"""

import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import psutil

from remit_contracts.keys import write_secret_file

_MIN_RESTART_INTERVAL_S = 1
_STOP_TIMEOUT_S = 20
_STOP_POLL_INTERVAL_S = 0.02
_CREATE_TIME_TOLERANCE_S = 1.5
# A process is "dead" while its parent reaps it.
_EXITED_STATUSES = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
# In shutdown order. SIGINT requests PostgreSQL's fast, clean shutdown.
_STOP_SIGNALS_BY_SERVER = {"postgres": signal.SIGINT, "kafka": signal.SIGTERM}


class ProcessHandle(Protocol):
    """What the supervisor needs of a started process."""

    pid: int

    def poll(self) -> int | None:
        """Return the exit status, or None while the process runs."""

    def wait(self) -> object:
        """Wait until the process has exited."""


@dataclass
class ChildProcess:
    """A process that can be started, and restarted after it exits. `start` gets the log file."""

    name: str
    start: Callable[[Path], ProcessHandle]
    log_file: Path
    process: ProcessHandle | None = None
    started_at_monotonic: float = -math.inf
    start_count: int = 0
    min_restart_interval_s: float = _MIN_RESTART_INTERVAL_S

    def restart_if_exited(self) -> bool:
        """Start the process unless it runs or was started just now. Return whether it did."""
        is_running = self.process is not None and self.process.poll() is None
        if is_running or time.monotonic() < self.started_at_monotonic + self.min_restart_interval_s:
            return False
        self.started_at_monotonic = time.monotonic()
        self.process = self.start(self.log_file)
        self.start_count += 1
        return True


def start_command(command: list[str], log_file: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Start `command` with its output appended to `log_file`. `options` are those of `Popen`."""
    options.setdefault("cwd", "/")
    with log_file.open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
        )


def get_environment_without_remit_variables() -> dict[str, str]:
    """Return a copy of this process's environment without the `REMIT_*` variables."""
    return {name: value for name, value in os.environ.items() if not name.startswith("REMIT_")}


def write_pid_file(path: Path, pids_by_name: dict[str, int]) -> None:
    """Record each process's id and creation time, by which a reused id can be detected."""
    entries = {}
    for name, pid in pids_by_name.items():
        with suppress(psutil.Error):
            entries[name] = [pid, psutil.Process(pid).create_time()]
    write_secret_file(path, json.dumps(entries))


def load_recorded_processes(path: Path) -> dict[str, psutil.Process]:
    """Return, by name, the processes in a PID file that are still running."""
    if not path.exists():
        return {}
    running_processes = {}
    for name, (pid, create_time) in json.loads(path.read_bytes()).items():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_same_process = abs(process.create_time() - create_time) < _CREATE_TIME_TOLERANCE_S
            if is_same_process and is_running(process):
                running_processes[name] = process
    return running_processes


def is_running(process: psutil.Process) -> bool:
    """Return whether `process` exists and has not exited."""
    try:
        return process.is_running() and process.status() not in _EXITED_STATUSES
    except psutil.Error:
        return False


def list_session_members(known_members: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Return every process that shares a POSIX session with one of `known_members`."""
    session_ids_by_process = {}
    for process in psutil.process_iter():
        with suppress(OSError):
            session_ids_by_process[process] = os.getsid(process.pid)
    session_ids = {session_ids_by_process.get(process) for process in known_members}
    return [
        process
        for process, session_id in session_ids_by_process.items()
        if session_id in session_ids
    ]


def stop_processes(
    processes: Iterable[psutil.Process],
    stop_signal: signal.Signals = signal.SIGTERM,
    seconds: float = _STOP_TIMEOUT_S,
) -> None:
    """Send `stop_signal` to `processes`, and wait until they and their descendants have exited.

    Those that are still running after `seconds` are killed.
    """
    processes_and_descendants = []
    for process in processes:
        with suppress(psutil.Error):
            processes_and_descendants += [process, *process.children(recursive=True)]
            process.send_signal(stop_signal)
            # A suspended process cannot handle the signal.
            process.resume()
    deadline = time.monotonic() + seconds
    while any(is_running(process) for process in processes_and_descendants):
        if time.monotonic() > deadline:
            for process in processes_and_descendants:
                with suppress(psutil.Error):
                    process.kill()
        time.sleep(_STOP_POLL_INTERVAL_S)


def stop_in_order(processes_by_name: dict[str, psutil.Process]) -> None:
    """Stop the services, so that they can drain, and then PostgreSQL and Kafka."""
    services = [
        process
        for name, process in processes_by_name.items()
        if name != "supervisor" and name not in _STOP_SIGNALS_BY_SERVER
    ]
    stop_processes(services)
    for name, stop_signal in _STOP_SIGNALS_BY_SERVER.items():
        if name in processes_by_name:
            stop_processes([processes_by_name[name]], stop_signal)
