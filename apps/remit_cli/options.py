"""The options that several commands share, and the functions that interpret their values."""

import os
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
lazy from pydantic import ValidationError

lazy from remit import NotConfigured, Person, RemitError, Trust
lazy from remit_contracts import limits
lazy from remit_contracts.identity import LOCAL_ADMIN
lazy from remit_contracts.types import get_current_time, parse_duration

_DURATION_PATTERN = r"[1-9][0-9]{0,3}(s|m|h|d)"


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 time or date, or a duration before now such as `2h`."""
    if re.fullmatch(_DURATION_PATTERN, text):
        return get_current_time() - parse_duration(text)
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError:
        raise typer.BadParameter(
            "give a time such as 2027-01-05T14:30Z, a date, or how long ago, such as 2h"
        ) from None


JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
TenantOption = Annotated[str | None, typer.Option(envvar="REMIT_TENANT")]
LocalUserOption = Annotated[
    str | None,
    typer.Option(
        "--as", help="The user to sign in as on the local stack. Elsewhere, set REMIT_TOKEN."
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
NoteOption = Annotated[str, typer.Option(help="The reason, which is recorded in the evidence.")]
TrustFileOption = Annotated[
    Path | None,
    typer.Option("--trust", help="The file of trusted keys. Default: the keys that Remit serves."),
]
TimeOption = Annotated[
    datetime | None,
    typer.Option(parser=parse_time, metavar="TIME", help="ISO 8601, or how long ago: 2h."),
]


def create_client(tenant: str | None, local_user: str | None) -> Person:
    """Create an API client from the `--tenant` and `--as` options.

    Without `local_user`, the client uses REMIT_TOKEN if that is set, and otherwise signs in to the
    local stack as its admin.
    """
    if not tenant:
        raise NotConfigured("name the tenant with --tenant, or set REMIT_TENANT")
    token = os.environ.get("REMIT_TOKEN")
    if token and not local_user:
        return Person(token.strip(), tenant=tenant)
    return Person.local(local_user or LOCAL_ADMIN, tenant=tenant)


def read_input_file(path: Path) -> bytes:
    """Read a file, or raise `RemitError` if it is larger than `limits.IMPORT_BYTES`."""
    with path.open("rb") as file:
        content = file.read(limits.IMPORT_BYTES + 1)
    if len(content) > limits.IMPORT_BYTES:
        raise RemitError(f"{path}: an input file may have at most {limits.IMPORT_BYTES} bytes")
    return content


def read_trust(path: Path) -> Trust:
    """Read the trusted keys from a trust file."""
    try:
        return Trust.model_validate_json(path.read_text("utf-8-sig"))
    except ValidationError, UnicodeError:
        raise RemitError(
            f"{path} is not a trust file, such as the authority service returns at /v1/keys"
        ) from None


def load_trust(trust_file: Path | None, client: Person) -> Trust:
    """Read the trusted keys from `trust_file` or, without one, fetch those that Remit serves."""
    if trust_file:
        return read_trust(trust_file)
    return client.get_trust()
