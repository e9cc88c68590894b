"""Commands for the local stack."""

import sys
from typing import Annotated

import typer

from remit_cli.options import JsonOption, TenantOption
from remit_cli.output import print_line, print_result
lazy from remit import RemitError
lazy from remit.local_stack import Home, get_setting
lazy from remit_cli.commands.tenants import validate_name
lazy from remit_contracts.keys import write_secret_file
lazy from remit_contracts.types import ServiceName
lazy from remit_stack.stack import Stack

_MAX_REPLICA_COUNT = 8
_MIN_SECRET_CHARACTERS = 8


def start_stack(
    replica_count: Annotated[
        int,
        typer.Option("--replicas", min=1, max=_MAX_REPLICA_COUNT, help="Processes per service."),
    ] = 1,
    as_json: JsonOption = False,
) -> None:
    """Start Kafka, PostgreSQL, the six services and the console on this machine."""
    stack = Stack()
    stack.up(replica_count)
    addresses = stack.addresses
    sign_in_code = stack.home.console_code_path.read_text()
    urls = {
        "kafka": addresses["kafka"],
        **addresses["services"],
        "console": f"{addresses['console']}/sign-in#{sign_in_code}",
    }
    lines = [f"  {name:<11} {url}" for name, url in urls.items()]
    result = {key: addresses[key] for key in ("kafka", "services", "console")}
    print_result(
        as_json, result, f"Remit is up. Its data and logs are in {stack.home.path}.", *lines
    )


def stop_stack(as_json: JsonOption = False) -> None:
    """Stop the local stack, and keep its data."""
    was_running = Stack().down()
    message = "Remit is down." if was_running else "Remit was not running."
    print_result(as_json, {"stopped": was_running}, message)


def store_secret(
    name: str,
    services: Annotated[
        list[ServiceName], typer.Option("--for", help="A service that may use it.")
    ],
    tenant: TenantOption = None,
) -> None:
    """Store a secret for the local stack. The value is read from standard input."""
    secret = _read_secret()
    if not secret or not (secret.isprintable() or "PRIVATE KEY-----" in secret):
        raise RemitError("a secret is one line of text, or a private key in PEM")
    home = Home.from_env()
    tenant_name = validate_name(get_setting("REMIT_TENANT", tenant))
    secret_name = validate_name(name)
    for service in services:
        write_secret_file(home.get_secret_path(service, tenant_name, secret_name), secret)
    print_line(f"Stored {name} for {', '.join(services)}.")
    if len(secret) < _MIN_SECRET_CHARACTERS:
        print_line(
            f"It has fewer than {_MIN_SECRET_CHARACTERS} characters, so it can only be a `basic` "
            "password, and is not redacted from responses.",
            to_stderr=True,
        )


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Secret", hide_input=True, err=True)).strip()
    return sys.stdin.read().strip()
