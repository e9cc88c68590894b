"""Commands for running Remit on your own Kafka and PostgreSQL."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal
lazy import asyncio
lazy import logging

import typer
lazy import httpx
lazy from pydantic import ValidationError

from remit_cli.options import JsonOption, TimeOption
from remit_cli.output import print_result
lazy from remit import Endpoints, NotConfigured, RemitError
lazy from remit.local_stack import Home
lazy from remit_cli.breaker_report import find_open_breakers
lazy from remit_cli.commands.provisioning import (
    report_invalid_settings,
)
lazy from remit_console.app import serve as serve_console
lazy from remit_contracts.api_schemas import ErrorResponse
lazy from remit_contracts.tls import TlsSettings
lazy from remit_contracts.types import SERVICES, ServiceName, get_current_time
lazy from remit_runtime.api.server import serve
lazy from remit_runtime.errors import ConfigurationError
lazy from remit_runtime.settings import Settings
lazy from remit_stack import key_rotation
lazy from remit_stack.definitions import load_definition
lazy from remit_stack.diagnostics import run_diagnostics

_READINESS_TIMEOUT_S = 10
_MAX_QUOTED_CHARACTERS = 200


def serve_service(service: Literal[ServiceName, "console"]) -> None:
    """Run one service, or the console, configured by REMIT_* variables."""
    with report_invalid_settings():
        if service == "console":
            serve_console()
            return
        try:
            serve(load_definition(service), Settings())
        except ConfigurationError as error:
            raise NotConfigured(str(error)) from None


def _read_refusal(response: httpx.Response) -> str:
    """Return the reason in Remit's error response, or the start of any other response."""
    try:
        return ErrorResponse.model_validate_json(response.content).error_description
    except ValidationError:
        return response.text[:_MAX_QUOTED_CHARACTERS]


def _find_unready_services() -> Iterator[str]:
    endpoints = Endpoints.from_env()
    tls_context = TlsSettings().create_client_context()
    with httpx.Client(verify=tls_context, timeout=_READINESS_TIMEOUT_S) as client:
        for name in SERVICES:
            try:
                response = client.get(f"{endpoints.get_url(name)}/readyz")
            except httpx.TransportError as error:
                yield (
                    f"{name} does not answer ({error}); "
                    f"check its log, REMIT_{name.upper()}_URL and REMIT_TLS_*"
                )
                continue
            if not response.is_success:
                yield (
                    f"{name} is not ready ({_read_refusal(response)}); "
                    f"run `remit doctor {name}` with its settings"
                )
            yield from find_open_breakers(client, name, endpoints.get_url(name))


def diagnose_problems(
    service: Annotated[
        ServiceName | None, typer.Argument(help="Check its settings, which must be set here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Name what is wrong, and the remedy. Without a service, ask each one whether it is ready."""
    if service:
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        with report_invalid_settings():
            problems = asyncio.run(run_diagnostics(service, Settings()))
    else:
        problems = list(_find_unready_services())
    print_result(as_json, {"problems": problems}, *(problems or ["Nothing is wrong."]))
    raise typer.Exit(1 if problems else 0)


def rotate_service_key(
    service: ServiceName,
    directory: Annotated[
        Path | None,
        typer.Option("--folder", help="That of `remit setup`. Without it, the local stack's."),
    ] = None,
    notice: Annotated[
        int, typer.Option(min=3, help="Seconds that the new files need to reach every replica.")
    ] = 600,
    compromised_since: TimeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a service a new signing key, with no restart. Old evidence still verifies."""
    if compromised_since and compromised_since > get_current_time():
        raise RemitError("--compromised-since must be in the past")
    directory = directory or Home.from_env().path
    starts_at = key_rotation.rotate_key(
        directory, service, timedelta(seconds=notice), compromised_since
    )
    print_result(
        as_json,
        {"begins": starts_at},
        f"{service} signs with its new key from {starts_at:%Y-%m-%d %H:%M:%S} UTC.",
        "Before then, give trust.json to every service and auditor, "
        f"and keys/{service}/ to {service}.",
    )
