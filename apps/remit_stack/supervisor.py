"""The process that starts the local stack, restarts any child that exits, and stops the stack."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import psutil
import psycopg
from aiokafka.errors import KafkaError

from remit.local_stack import Home
from remit_contracts.kafka_settings import KafkaSettings
from remit_contracts.keys import SigningKey, write_secret_file
from remit_contracts.types import SERVICES, ServiceName
from remit_stack import processes, provision, servers
from remit_stack.bridges import BridgeRunner
from remit_stack.config import (
    ADMIN_SETTINGS_FILE_NAME,
    FAILURE_FILE_NAME,
    PID_FILE_NAME,
    StackConfig,
)
from remit_stack.downloads import StackError
from remit_stack.ports import PortAllocator
from remit_stack.processes import ChildProcess, ProcessHandle
from remit_stack.service_process import ServiceProcess

_READY_TIMEOUT_S = 90
_READY_POLL_INTERVAL_S = 0.1
_READY_REQUEST_TIMEOUT_S = 10
_SUPERVISION_INTERVAL_S = 0.2
# During start-up, a child that has been started more often than this is in a crash loop.
_MAX_START_COUNT = 4
_LOG_EXCERPT_LINES = 3

type _UrlsByService = dict[str, list[str]]


class Supervisor:
    """Runs the processes of one local stack."""

    def __init__(self, config: StackConfig) -> None:
        self._config = config
        self._directory = config.home_directory
        self._home = Home(config.home_directory)
        self._children: list[ChildProcess] = []
        self._bridges = BridgeRunner(self._home)
        self._stop_event = threading.Event()
        self._owner = psutil.Process(config.owner_pid) if config.owner_pid else None
        self._ports = PortAllocator(self._directory / "ports.json")

    def run(self) -> None:
        """Run the stack until a signal arrives, its owner exits or start-up fails."""
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: self._stop_event.set())
        self._write_pid_file()
        try:
            self._start_stack()
            while not self._stop_event.wait(_SUPERVISION_INTERVAL_S):
                self._supervise_children()
                if self._bridges.supervise_bridges():
                    self._write_pid_file()
        except (StackError, psycopg.Error) as error:
            write_secret_file(self._directory / FAILURE_FILE_NAME, str(error))
        finally:
            self._home.addresses_path.unlink(missing_ok=True)
            self._stop_children()
            if self._has_owner_exited():
                shutil.rmtree(self._directory, ignore_errors=True)

    def _start_stack(self) -> None:
        self._supervise_children()
        kafka_admin = self._start_kafka()
        database_admin_url = self._start_postgres()
        variables_by_service = self._provision_servers(kafka_admin, database_admin_url)
        urls_by_service = self._start_services(variables_by_service)
        console_url = self._start_console(urls_by_service) if self._config.has_console else None

        self._wait_for_endpoints(urls_by_service)
        if console_url:
            self._wait_for_endpoints({"console": [console_url]})

        # `Stack.up` returns when this file appears, so it is written last.
        addresses = {
            "kafka": kafka_admin.kafka,
            "services": {service: urls[0] for service, urls in urls_by_service.items()},
            "replicas": urls_by_service,
            "console": console_url,
        }
        write_secret_file(self._home.addresses_path, json.dumps(addresses))

    def _start_kafka(self) -> KafkaSettings:
        """Start Kafka unless an external cluster is used. Return its admin's settings."""
        java = self._config.executables.java
        jar_directory = self._config.executables.kafka_jar_directory
        if not (java and jar_directory):
            return KafkaSettings()
        ports = (self._ports.allocate_port("kafka"), self._ports.allocate_port("kafka-controller"))
        password = provision.get_password(self._directory, "kafka")
        child, admin_settings = servers.create_kafka_process(
            self._directory, java, jar_directory, ports, password
        )
        self._add_child(child)
        return admin_settings

    def _start_postgres(self) -> str:
        """Start PostgreSQL unless an external server is used. Return its admin's conninfo."""
        bin_directory = self._config.executables.postgres_bin_directory
        if not bin_directory:
            return os.environ["REMIT_DATABASE_URL"]
        port = self._ports.allocate_port("postgres")
        password = provision.get_password(self._directory, "postgres")
        child, admin_url = servers.create_postgres_process(
            self._directory, bin_directory, port, password
        )
        self._add_child(child)
        return admin_url

    def _provision_servers(
        self, kafka_admin: KafkaSettings, database_admin_url: str
    ) -> dict[ServiceName, dict[str, str]]:
        """Prepare PostgreSQL and Kafka, and return each service's environment variables."""
        database_variables = self._retry_until_ready(
            "PostgreSQL", lambda: provision.prepare_database(self._directory, database_admin_url)
        )
        kafka_variables = self._retry_until_ready(
            "Kafka", lambda: provision.prepare_kafka(self._directory, kafka_admin)
        )
        admin_variables = kafka_admin.to_environment() | {"REMIT_DATABASE_URL": database_admin_url}
        write_secret_file(self._directory / ADMIN_SETTINGS_FILE_NAME, json.dumps(admin_variables))
        return {
            service: database_variables[service] | kafka_variables[service] for service in SERVICES
        }

    def _start_services(
        self, variables_by_service: dict[ServiceName, dict[str, str]]
    ) -> _UrlsByService:
        """Start every replica of every service, and return their URLs."""
        sign_in_key_id = SigningKey.ensure(self._home.sign_in_key_path).id
        base_environment = {"REMIT_ALLOW_NETWORKS": "127.0.0.0/8,::1"} | dict(os.environ)
        urls_by_service: _UrlsByService = {}
        for service in SERVICES:
            for replica_number in range(1, self._config.replica_count + 1):
                name = service if replica_number == 1 else f"{service}-{replica_number}"
                port = self._ports.allocate_port(name)
                environment = base_environment | variables_by_service[service]
                environment |= {"REMIT_PORT": str(port), "REMIT_INSTANCE": name}
                # A replica gets the URLs of those that started before it. The revocation service
                # starts last, so it gets those of all other services.
                environment |= _build_url_variables(urls_by_service)
                self._add_process(
                    name, partial(ServiceProcess, service, sign_in_key_id, environment)
                )
                urls_by_service.setdefault(service, []).append(f"http://127.0.0.1:{port}")
        return urls_by_service

    def _start_console(self, urls_by_service: _UrlsByService) -> str:
        """Start the console, and return its URL."""
        port = self._ports.allocate_port("console")
        url = f"http://127.0.0.1:{port}"
        # Create the sign-in code, which the console and `remit up` read from its file.
        provision.get_password(self._directory, self._home.console_code_path.name)
        environment = processes.get_environment_without_remit_variables()
        environment |= _build_url_variables(urls_by_service)
        environment |= {
            "REMIT_PORT": str(port),
            "REMIT_CONSOLE_URL": url,
            "REMIT_CONSOLE_SECRET": provision.get_password(self._directory, "console-cookies"),
        }
        command = [sys.executable, "-m", "remit_console.dev_server", str(self._directory)]
        self._add_process("console", partial(processes.start_command, command, env=environment))
        return url

    def _add_process(self, name: str, start: Callable[[Path], ProcessHandle]) -> None:
        self._add_child(ChildProcess(name, start, self._directory / "logs" / f"{name}.log"))

    def _add_child(self, child: ChildProcess) -> None:
        """Put `child` under supervision, which starts it."""
        self._children.append(child)
        self._supervise_children()

    def _supervise_children(self) -> None:
        """Start each child that is not running, unless the stack has to stop."""
        if self._has_owner_exited():
            self._stop_event.set()
        if self._stop_event.is_set():
            return
        has_started_child = False
        for child in self._children:
            if child.restart_if_exited():
                has_started_child = True
        if has_started_child:
            self._write_pid_file()

    def _has_owner_exited(self) -> bool:
        return self._owner is not None and not processes.is_running(self._owner)

    def _write_pid_file(self) -> None:
        children = [*self._children, *self._bridges.children]
        pids = {child.name: child.process.pid for child in children if child.process}
        pids["supervisor"] = os.getpid()
        processes.write_pid_file(self._directory / PID_FILE_NAME, pids)

    def _wait_for_endpoints(self, urls_by_service: _UrlsByService) -> None:
        with httpx.Client(trust_env=False, timeout=_READY_REQUEST_TIMEOUT_S) as client:
            for service, urls in urls_by_service.items():
                for url in urls:
                    self._retry_until_ready(service, partial(_check_readiness, client, url))

    def _retry_until_ready[T](self, component_name: str, operation: Callable[[], T]) -> T:
        """Call `operation` until it succeeds, and supervise the children between attempts.

        Raises `StackError` on timeout, on shutdown, or if a child is in a crash loop.
        """
        deadline = time.monotonic() + _READY_TIMEOUT_S
        while True:
            try:
                return operation()
            except (KafkaError, OSError, psycopg.OperationalError, httpx.HTTPError) as error:
                self._supervise_children()
                for child in self._children:
                    if child.start_count > _MAX_START_COUNT:
                        raise StackError(_describe_crash_loop(child)) from None
                if time.monotonic() > deadline or self._stop_event.wait(_READY_POLL_INTERVAL_S):
                    raise StackError(
                        f"{component_name} did not become ready ({error}); "
                        f"see {self._directory / 'logs'}"
                    ) from None

    def _stop_children(self) -> None:
        running_children = {
            child.name: child.process
            for child in (*self._children, *self._bridges.children)
            if child.process and child.process.poll() is None
        }
        processes.stop_in_order(
            {name: psutil.Process(process.pid) for name, process in running_children.items()}
        )
        for process in running_children.values():
            process.wait()


def _build_url_variables(urls_by_service: _UrlsByService) -> dict[str, str]:
    return {
        f"REMIT_{service.upper()}_URL": ",".join(urls) for service, urls in urls_by_service.items()
    }


def _check_readiness(client: httpx.Client, url: str) -> None:
    client.get(f"{url}/readyz").raise_for_status()


def _describe_crash_loop(child: ChildProcess) -> str:
    log_lines = child.log_file.read_text(errors="replace").strip().splitlines()
    heading = f"{child.name} keeps stopping; {child.log_file} ends with:"
    return "\n".join([heading, *log_lines[-_LOG_EXCERPT_LINES:]])
