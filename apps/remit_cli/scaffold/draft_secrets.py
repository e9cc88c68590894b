"""Names and stores the secrets of a draft's systems."""

import secrets
from collections.abc import Callable, Iterator, Mapping

from remit.local_stack import Home
from remit_cli.scaffold.tenant_writer import SYSTEM_NAME, Draft
from remit_contracts.keys import write_secret_file
from remit_contracts.types import Json

_BRIDGE_SECRET_BYTES = 24
# The settings of a credential that hold the name of a secret.
_SECRET_SETTINGS = ("bearer", "password", "user_secret", "secret", "client_certificate")


def add_default_credential(draft: Draft, token: str | None) -> None:
    """Give a system that declares no credential a bearer token, if it needs one."""
    if draft.url and (token or draft.needs_bridge):
        draft.settings.setdefault("credential", {"bearer": SYSTEM_NAME})


def rename_secrets(credential: dict[str, Json], rename: Callable[[str], str]) -> dict[str, Json]:
    """Return `credential` with `rename` applied to the name of each secret."""
    renamed = dict(credential)
    for key, value in credential.items():
        if isinstance(value, dict):
            renamed[key] = rename_secrets(value, rename)
        elif key in _SECRET_SETTINGS:
            renamed[key] = rename(value)
    return renamed


def _iterate_secret_names(credential: dict[str, Json]) -> Iterator[str]:
    for key, value in credential.items():
        if isinstance(value, dict):
            yield from _iterate_secret_names(value)
        elif key in _SECRET_SETTINGS:
            yield value


def store_secrets(
    draft: Draft,
    new_systems: Mapping[str, Json],
    tenant: str,
    token: str | None,
    main_secret_name: str = SYSTEM_NAME,
) -> list[str]:
    """Store `token`, or a new secret for a bridge. Return a note for each missing secret."""
    notes: dict[str, str] = {}
    for system_name, system in new_systems.items():
        for name in _iterate_secret_names(system.get("credential", {})):
            path = Home.from_env().get_secret_path("executor", tenant, name)
            if name == main_secret_name and token:
                write_secret_file(path, token)
            elif draft.needs_bridge and not path.exists():
                write_secret_file(path, secrets.token_hex(_BRIDGE_SECRET_BYTES))
            elif not path.exists():
                command = f"remit secret {name} --for executor --tenant {tenant}"
                notes.setdefault(name, f"{system_name} needs a secret: pipe it to `{command}`.")
    return list(notes.values())
