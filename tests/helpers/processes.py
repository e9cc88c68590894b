"""Start, pause and restart processes, and run the command line."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from functools import partial

import httpx

from remit_stack.processes import stop_processes
from tests.helpers.constants import REMIT_EXECUTABLE
from tests.helpers.http import send_http_request
from tests.helpers.polling import wait_until

STARTUP_TIMEOUT_S = 120

# These ports lie below those of stacks and of outgoing connections, so a free one stays free
# until its server starts. Each pytest worker starts at a different port.
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_CANDIDATE_PORTS = iter(range(10_000 + 1000 * _WORKER_INDEX, 20_000))


@contextmanager
def pause_process(stack, name):
    """Suspend the stack's process `name` for the duration of the block."""
    process = stack.get_processes()[name]
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def wait_until_ready(stack, *service_names):
    """Wait until each of the stack's services in `service_names` reports that it is ready."""

    def is_ready(service_name):
        try:
            return send_http_request(stack, service_name, "GET", "/readyz").is_success
        except httpx.TransportError:
            return False

    for service_name in service_names:
        wait_until(partial(is_ready, service_name), timeout_s=STARTUP_TIMEOUT_S)


def restart_process(stack, name):
    """Kill the stack's process `name`, and wait until its replacement is ready."""
    old_process = stack.get_processes()[name]
    old_process.kill()
    wait_until(lambda: stack.get_processes().get(name, old_process).pid != old_process.pid)
    wait_until_ready(stack, name)


@contextmanager
def stop_services(stack, *service_names):
    """Kill services, and keep the supervisor from restarting any process until the block ends."""
    with pause_process(stack, "supervisor"):
        processes = [stack.get_processes()[name] for name in service_names]
        stop_processes(processes, signal.SIGKILL)
        yield


def run_setup(stack):
    """Run `remit setup` on the stack's own servers."""
    variables = stack.kafka_admin.to_environment() | {"REMIT_DATABASE_URL": stack.database_admin}
    return run_cli(stack.home.path, "setup", stack.home.path, **variables)


def find_free_port():
    """Return a free loopback port that no earlier call returned."""
    for port in _CANDIDATE_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


@contextmanager
def run_server(port, command, **variables):
    """Start `command`, enter the block once it listens on `port`, and stop it afterwards."""
    process = subprocess.Popen(list(map(str, command)), env=os.environ | variables)

    def is_listening():
        assert process.poll() is None, f"the server exited with status {process.returncode}"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening, timeout_s=STARTUP_TIMEOUT_S)
        yield process
    finally:
        process.terminate()
        process.wait(30)


def run_cli_server(home, port, *arguments, **variables):
    """Run a `remit` command that serves on `port` for the duration of the block."""
    return run_server(port, [REMIT_EXECUTABLE, *arguments], REMIT_HOME=str(home), **variables)


def run_cli(home, *arguments, status=0, cwd=None, input=None, **variables):
    """Run a `remit` command, and assert that it exits with `status` and prints no traceback.

    Return the parsed output if `arguments` include `--json`, and otherwise all output as text.
    """
    command = [REMIT_EXECUTABLE, *map(str, arguments)]
    environment = os.environ | {"REMIT_HOME": str(home)} | variables
    process = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, input=input or ""
    )
    output = process.stdout + process.stderr
    assert process.returncode == status, output
    assert "Traceback" not in process.stderr, output
    return json.loads(process.stdout) if "--json" in arguments else output
