"""Runs one service of the local stack. This is the only way to turn on the development sign-in."""

from remit_contracts.types import ServiceName
from remit_runtime.api.server import serve
from remit_runtime.settings import Settings
from remit_stack.definitions import load_definition


def run_service(service_name: ServiceName, local_key: str) -> None:
    """Serve on the loopback interface, with the settings in the environment."""
    serve(load_definition(service_name), Settings(host="127.0.0.1"), local_key)
