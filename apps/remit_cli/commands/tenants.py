"""Commands that inspect and apply a tenant's configuration."""

import re
from pathlib import Path
from typing import Annotated
lazy import hashlib
lazy import secrets

import typer

from remit_cli.options import JsonOption, LocalUserOption, TenantOption, create_client
from remit_cli.output import print_line, print_result, print_table
lazy from remit import RemitError, SigningKey, TenantFiles
lazy from remit.local_stack import Home, get_setting
lazy from remit_cli.tenant_validation import load_tenant_files
lazy from remit_contracts.api_schemas import ConfigPlan
lazy from remit_contracts.types import NAME, NAME_RULE_MESSAGE

TESTS_DIRECTORY = "tests"
_MACHINE_SECRET_BYTES = 32
_MESSAGES_BY_PLAN_STATUS = {
    "planned": "Nothing was applied.",
    "unchanged": "Nothing differs from version {version}.",
    "awaiting_second_person": (
        "This widens authority, so it applies once another admin applies the same files."
    ),
    "applied": (
        "Version {version} is published, but the executor has not yet confirmed that it is "
        "in force."
    ),
    "in_force": "Version {version} is in force.",
}

ConfigPathArgument = Annotated[
    Path, typer.Argument(help="The tenant's YAML file, or its directory.")
]


def validate_name(name: str) -> str:
    """Return `name`, or raise `RemitError` if it is not a valid tenant, agent or secret name."""
    if not re.fullmatch(NAME, name):
        raise RemitError(f"`{name}` is not a name; {NAME_RULE_MESSAGE}")
    return name


def plan_config(
    file: ConfigPathArgument = Path(),
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what applying these files would change, and whose authority that widens."""
    config = _load_files(file)
    plan = create_client(config.tenant, local_user).plan(config)
    _print_plan(plan, as_json=as_json)


def apply_config(
    file: ConfigPathArgument = Path(),
    local_user: LocalUserOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a tenant's files as its next version."""
    config = _load_files(file)
    plan = create_client(config.tenant, local_user).apply(config)
    _print_plan(plan, as_json=as_json)


def ensure_signing_key(
    name: Annotated[str, typer.Argument(help="An agent, or a system that has workers.")],
    key_file: Annotated[
        Path | None, typer.Option("--file", help="The key file. Default: one under REMIT_HOME.")
    ] = None,
    tenant: TenantOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a signing key if there is none, and print its public key for the tenant's `keys`."""
    if key_file is None:
        tenant_name = validate_name(get_setting("REMIT_TENANT", tenant))
        key_file = Home.from_env().get_agent_key_path(tenant_name, validate_name(name))
    try:
        public_key = SigningKey.ensure(key_file).id
    except ValueError:
        raise RemitError(f"{key_file} exists, and is not an Ed25519 private key") from None
    print_result(
        as_json,
        {"key": public_key, "file": key_file},
        f'keys: "{public_key}"',
        f"The private key is in {key_file}.",
    )


def generate_machine_secret(as_json: JsonOption = False) -> None:
    """Generate a secret for a machine or for break-glass, and print it with its digest."""
    secret = secrets.token_hex(_MACHINE_SECRET_BYTES)
    digest = hashlib.sha256(secret.encode()).hexdigest()
    print_result(
        as_json,
        {"secret": secret, "secret_sha256": digest},
        f'secret_sha256: "{digest}"',
        f"The secret, shown only now: {secret}",
    )


def _load_files(path: Path) -> TenantFiles:
    """Read a tenant's files, and say which variables become part of the configuration."""
    files = load_tenant_files(path)
    for variable in files.variables:
        setting = ".".join(map(str, variable.location))
        print_line(f"{setting} is stored with the value of {variable.name}.", to_stderr=True)
    return files


def _print_plan(plan: ConfigPlan, *, as_json: bool) -> None:
    if plan.differences and not as_json:
        rows = [
            (difference.change, difference.place, ", ".join(difference.widens))
            for difference in plan.differences
        ]
        print_table(["Change", "What", "Widens the authority of"], rows)
    print_result(as_json, plan, _MESSAGES_BY_PLAN_STATUS[plan.status].format(version=plan.version))
