"""The commands that create Remit's resources on Kafka and PostgreSQL: `setup` and `bus-user`."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal
lazy import asyncio

import typer
lazy import psycopg
lazy from aiokafka.errors import KafkaError
lazy from pydantic import ValidationError

from remit_cli.options import JsonOption, TenantOption
from remit_cli.output import print_json, print_line, print_result, print_table
lazy from remit import KafkaSettings, NotConfigured, RemitError
lazy from remit.local_stack import get_setting
lazy from remit_cli.commands.tenants import validate_name
lazy from remit_contracts.keys import write_secret_file
lazy from remit_contracts.types import SERVICES
lazy from remit_stack import compose, kubernetes, provision
lazy from remit_stack.stack import Stack

ManagedOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WHAT",
        help="Leave these to Kafka's provider: users, acls or topic-settings. Repeat the option "
        "or use commas. Default: REMIT_KAFKA_MANAGED.",
    ),
]
PrintAclsOption = Annotated[
    bool, typer.Option("--print-acls", help="Only print the ACLs. No server is contacted.")
]

_ACL_COLUMNS = ("principal", "operation", "resource", "pattern", "name")
# These concern only the creation of topics, users and ACLs.
_ADMIN_ONLY_VARIABLES = ("REMIT_KAFKA_PARTITIONS", "REMIT_KAFKA_REPLICAS", "REMIT_KAFKA_MANAGED")
_MANAGED_ACLS_NOTICE = "No ACL was created. Give your provider those that --print-acls lists."


@contextmanager
def report_invalid_settings() -> Iterator[None]:
    """Turn a settings error into a message that names each `REMIT_*` variable."""
    try:
        yield
    except ValidationError as error:
        lines = [
            f"REMIT_{str(details['loc'][0]).upper()}: {details['msg']}"
            for details in error.errors(include_input=False)
        ]
        raise NotConfigured("\n".join(lines)) from None


@contextmanager
def _report_server_errors() -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, KafkaError, TimeoutError) as error:
        summary = f"set-up stopped, and is safe to run again: {str(error) or type(error).__name__}"
        raise RemitError("\n".join([summary, *getattr(error, "__notes__", [])])) from None


def _load_kafka_admin(managed: list[str] | None, local_stack: Stack | None = None) -> KafkaSettings:
    with report_invalid_settings():
        admin = local_stack.kafka_admin if local_stack else KafkaSettings()
        if not managed:
            return admin
        return KafkaSettings.model_validate(dict(admin) | {"kafka_managed": ",".join(managed)})


def _format_exports(variables: dict[str, str]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]


def _print_acls(accounts: Iterable[provision.KafkaAccount], *, as_json: bool) -> None:
    rows = [
        (account.principal, acl.operation, acl.resource, acl.pattern, acl.name)
        for account in accounts
        for acl in account.acls
    ]
    if as_json:
        print_json({"acls": [dict(zip(_ACL_COLUMNS, row, strict=True)) for row in rows]})
    else:
        print_table(_ACL_COLUMNS, rows)


def _write_settings_files(directory: Path, settings: dict[str, dict[str, str]]) -> None:
    for name, variables in settings.items():
        text = "".join(f"{line}\n" for line in _format_exports(variables))
        write_secret_file(directory / f"{name}.env", text)
        compose.write_container_settings(directory, name, variables)


def set_up_servers(
    directory: Annotated[
        Path, typer.Argument(help="Where keys, passwords and each service's settings are kept.")
    ],
    only: Annotated[
        Literal["secrets", "servers"] | None,
        typer.Option(help="Only create the secrets, or only use the existing ones."),
    ] = None,
    managed: ManagedOption = None,
    print_acls: PrintAclsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Prepare, upgrade or repair your own Kafka and PostgreSQL.

    REMIT_KAFKA* and REMIT_DATABASE_URL name their administrators, who need not
    be superusers. All six schemas go in that one database. Connect to it
    directly or through a session pooler.

    Running it again creates whatever topics, users, ACLs, roles and tables are
    missing.

    A topic setting that Kafka refuses is left to the provider. Setup then reads
    the settings back, and warns of each that weakens a promise, such as
    timestamps other than LogAppendTime. It fails if a control topic has more
    than one partition.

    With --managed users, each service logs in as remit-SERVICE with the admin's
    mechanism and the password in DIRECTORY/passwords/kafka-SERVICE. If the
    provider chooses the names, put them beside that file, in kafka-SERVICE.user
    and kafka-SERVICE.principal.
    """
    directory = directory.absolute()
    if print_acls:
        accounts = [provision.load_service_account(directory, name) for name in SERVICES]
        _print_acls(accounts, as_json=as_json)
        return
    if only == "secrets":
        provision.create_secrets(directory)
        kubernetes.write_kustomization(directory)
        message = f"The keys and passwords are in {directory}. Back them up."
        print_result(as_json, {"folder": directory}, message)
        return

    kafka_admin = _load_kafka_admin(managed)
    with _report_server_errors():
        database_settings = provision.prepare_database(directory, get_setting("REMIT_DATABASE_URL"))
        kafka_settings = provision.prepare_kafka(directory, kafka_admin)
        warnings = provision.audit_topics(kafka_admin)
    if "acls" in kafka_admin.kafka_managed:
        warnings.append(_MANAGED_ACLS_NOTICE)
    for warning in warnings:
        print_line(warning, "yellow", to_stderr=True)
    if only == "servers":
        print_result(as_json, {"settings": {}, "warnings": warnings}, "Ready.")
        return

    settings: dict[str, dict[str, str]] = {
        name: database_settings[name] | kafka_settings[name] for name in SERVICES
    }
    cookie_secret = provision.get_password(directory, "console-cookies")
    _write_settings_files(
        directory, settings | {"console": {"REMIT_CONSOLE_SECRET": cookie_secret}}
    )
    paths = {name: directory / f"{name}.env" for name in SERVICES}
    message = f"Ready. Start each service with: . {directory}/SERVICE.env && remit serve SERVICE"
    print_result(as_json, {"settings": paths, "warnings": warnings}, message)


def create_bus_user(
    role: Literal["agent", "system", "soc"],
    name: str,
    tenant: TenantOption = None,
    managed: ManagedOption = None,
    user: Annotated[
        str | None, typer.Option(help="The Kafka user's name. Default: ROLE.TENANT.NAME.")
    ] = None,
    principal: Annotated[
        str | None, typer.Option(help="What ACLs call the user. Default: User:USER.")
    ] = None,
    print_acls: PrintAclsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Create a Kafka user for one agent's, system's or SOC's topics, and print its settings.

    With --managed users, add the provider's password to those, as REMIT_KAFKA_PASSWORD.
    """
    tenant = validate_name(get_setting("REMIT_TENANT", tenant))
    account = provision.build_bus_account(role, tenant, validate_name(name), user, principal)
    if print_acls:
        _print_acls([account], as_json=as_json)
        return
    stack = Stack()
    uses_local_stack = stack.is_up and not os.environ.get("REMIT_KAFKA")
    admin = _load_kafka_admin(managed, stack if uses_local_stack else None)
    if user and "users" not in admin.kafka_managed:
        raise RemitError("--user needs --managed users, so that it cannot reset another's password")
    with _report_server_errors():
        login = asyncio.run(provision.create_bus_account(admin, account))
    if "acls" in admin.kafka_managed:
        print_line(_MANAGED_ACLS_NOTICE, "yellow", to_stderr=True)
    variables = {
        variable: value
        for variable, value in login.to_environment().items()
        if value and variable not in _ADMIN_ONLY_VARIABLES
    }
    print_result(as_json, variables, *_format_exports(variables))
