"""Starts, inspects and stops a local stack."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil
from filelock import FileLock

from remit import Endpoints, KafkaSettings
from remit.local_stack import Home
from remit_contracts.types import Json
from remit_stack import downloads, executables, processes
from remit_stack.config import (
    ADMIN_SETTINGS_FILE_NAME,
    FAILURE_FILE_NAME,
    PID_FILE_NAME,
    Executables,
    StackConfig,
)
from remit_stack.downloads import StackError

# Longer than the supervisor needs to stop the services, PostgreSQL and Kafka in turn.
_SUPERVISOR_STOP_TIMEOUT_S = 70
_READY_POLL_INTERVAL_S = 0.05
_MAX_LOG_EXCERPT_CHARACTERS = 2000


class Stack:
    """A handle on the local stack in one home directory. A supervisor process runs the stack."""

    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home.from_env()

    @classmethod
    @contextmanager
    def temporary(
        cls, replicas: int = 1, variables: Mapping[str, str] | None = None, *, console: bool = False
    ) -> Iterator[Stack]:
        """Run a stack in a temporary directory, with `variables` added to its environment.

        It does not inherit this process's `REMIT_*` variables, so it never uses external servers
        by accident.
        """
        stack = cls(Home(Path(tempfile.mkdtemp(prefix="remit-"))))
        environment = processes.get_environment_without_remit_variables() | dict(variables or {})
        try:
            stack.up(replicas, environment, owner_pid=os.getpid(), console=console)
            yield stack
        finally:
            stack.down()
            shutil.rmtree(stack.home.path, ignore_errors=True)

    def get_processes(self) -> dict[str, psutil.Process]:
        """Return the stack's running processes by name."""
        return processes.load_recorded_processes(self.home.path / PID_FILE_NAME)

    @property
    def is_up(self) -> bool:
        """Whether the stack has finished starting and its supervisor is running."""
        return self.home.addresses_path.exists() and "supervisor" in self.get_processes()

    @property
    def addresses(self) -> dict[str, Json]:
        """The addresses of Kafka, the services, their replicas and the console."""
        return dict(json.loads(self.home.addresses_path.read_bytes()))

    @property
    def endpoints(self) -> Endpoints:
        """The services' URLs, for the SDK."""
        return Endpoints.from_env(self.home)

    @property
    def kafka_admin(self) -> KafkaSettings:
        """The settings of Kafka's admin user."""
        fields = {}
        for variable_name, value in self._read_admin_variables().items():
            field_name = variable_name.removeprefix("REMIT_").lower()
            if field_name in KafkaSettings.model_fields:
                fields[field_name] = value
        return KafkaSettings.model_validate(fields)

    @property
    def database_admin(self) -> str:
        """The connection string of PostgreSQL's admin user."""
        return self._read_admin_variables()["REMIT_DATABASE_URL"]

    def up(
        self,
        replicas: int = 1,
        variables: Mapping[str, str] = os.environ,
        owner_pid: int | None = None,
        *,
        console: bool = True,
    ) -> None:
        """Start the stack unless it is running, and wait until every service is ready.

        `variables` is the supervisor's environment. With `owner_pid`, the stack is stopped and
        deleted when that process exits.
        """
        home_directory = self.home.path
        home_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        (home_directory / "logs").mkdir(exist_ok=True, mode=0o700)
        with FileLock(home_directory / "lock"):
            if self.is_up:
                return
            self._stop_processes()
            config = StackConfig(
                home_directory=home_directory,
                executables=self._find_executables(variables),
                replica_count=replicas,
                has_console=console,
                owner_pid=owner_pid,
            )
            supervisor = self._start_supervisor(config, variables)
            try:
                self._wait_until_ready(supervisor)
            except KeyboardInterrupt:
                supervisor.terminate()
                supervisor.wait()
                raise

    def down(self) -> bool:
        """Stop the stack and keep its data. Return whether any process was running."""
        if not self.home.path.exists():
            return False
        with FileLock(self.home.path / "lock"):
            return self._stop_processes()

    @property
    def _supervisor_log_file(self) -> Path:
        return self.home.path / "logs" / "supervisor.log"

    def _read_admin_variables(self) -> dict[str, str]:
        if not self.is_up:
            raise StackError("the local stack is not running; run `remit up`")
        return dict(json.loads((self.home.path / ADMIN_SETTINGS_FILE_NAME).read_bytes()))

    def _find_executables(self, variables: Mapping[str, str]) -> Executables:
        """Find or download each server for which `variables` names no external one."""
        java = None
        kafka_jar_directory = None
        postgres_bin_directory = None
        if not variables.get("REMIT_KAFKA"):
            java = executables.find_java()
            kafka_jar_directory = downloads.download_kafka_jars()
        if not variables.get("REMIT_DATABASE_URL"):
            postgres_bin_directory = executables.find_postgres(self.home.path / "postgres" / "data")
        return Executables(
            java=java,
            kafka_jar_directory=kafka_jar_directory,
            postgres_bin_directory=postgres_bin_directory,
        )

    def _start_supervisor(
        self, config: StackConfig, variables: Mapping[str, str]
    ) -> subprocess.Popen[bytes]:
        (self.home.path / FAILURE_FILE_NAME).unlink(missing_ok=True)
        with self._supervisor_log_file.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "remit_stack", config.model_dump_json()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=variables,
                cwd="/",
                start_new_session=True,
            )

    def _wait_until_ready(self, supervisor: subprocess.Popen[bytes]) -> None:
        """Wait for the addresses file, which the supervisor writes once every service is ready."""
        while not self.home.addresses_path.exists():
            if supervisor.poll() is not None:
                raise StackError(self._read_failure_message())
            time.sleep(_READY_POLL_INTERVAL_S)

    def _read_failure_message(self) -> str:
        failure_file = self.home.path / FAILURE_FILE_NAME
        if failure_file.exists():
            return failure_file.read_text()
        return self._supervisor_log_file.read_text()[-_MAX_LOG_EXCERPT_CHARACTERS:]

    def _stop_processes(self) -> bool:
        """Stop all of the stack's processes. Return whether there were any."""
        running_processes = self.get_processes()
        # The supervisor leads its own session. That also holds the processes that the PID file
        # lacks: the helpers of `multiprocessing`, and a child that was started last.
        session_members = processes.list_session_members(running_processes.values())
        if "supervisor" in running_processes:
            supervisor = running_processes["supervisor"]
            processes.stop_processes([supervisor], seconds=_SUPERVISOR_STOP_TIMEOUT_S)
        # A supervisor that was killed has left its children running.
        processes.stop_in_order(self.get_processes())
        processes.stop_processes(session_members)
        self.home.addresses_path.unlink(missing_ok=True)
        return bool(running_processes)
