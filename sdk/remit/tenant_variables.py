"""Resolves `!env NAME` in a tenant's YAML file.

The configuration is stored, signed and shown to auditors. A variable is therefore accepted only
where the setting is a URL or a public key, and no error quotes its value.
"""

import os
import re
from typing import Literal, NamedTuple

lazy from pydantic import TypeAdapter, ValidationError

from remit.source_files import Location
lazy from remit_contracts.canonical_json import digest_bytes
lazy from remit_contracts.http_types import Url
lazy from remit_contracts.types import Json, PublicKey

type _ValueKind = Literal["URL", "public key"]

_KINDS_BY_SETTING: dict[str, _ValueKind] = {
    "systems.*.url": "URL",
    "systems.*.*.oauth.token_url": "URL",
    "systems.*.*.oauth.audience": "URL",
    "systems.*.*.oauth.resource": "URL",
    "systems.*.on_behalf_of.people_of": "URL",
    "systems.*.on_behalf_of.assertion.audience": "URL",
    "systems.*.keys": "public key",
    "agents.*.keys": "public key",
    "agents.*.audience": "URL",
    "agents.*.callback.url": "URL",
    "agents.*.workloads.issuer": "URL",
    "agents.*.workloads.jwks_url": "URL",
    "sign_in.issuer": "URL",
    "sign_in.jwks_url": "URL",
    "machines.*.issuer": "URL",
    "notify.url": "URL",
    "console_url": "URL",
    "slack.api_url": "URL",
}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SECRET_NAME = re.compile(r"SECRET|PASSW|PRIVATE_?KEY|(TOKEN|API_?KEY|SEED)$", re.IGNORECASE)


class VariableUse(NamedTuple):
    """A setting that names an environment variable."""

    name: str
    location: Location
    is_set: bool


def _find_value_kind(location: Location) -> _ValueKind:
    names = tuple(part for part in location if isinstance(part, str) and part != "<<")
    for setting, kind in _KINDS_BY_SETTING.items():
        pattern = setting.split(".")
        if len(pattern) == len(names) and all(
            part in ("*", name) for part, name in zip(pattern, names, strict=True)
        ):
            return kind
    raise ValueError(
        "`!env` can give only a URL or a public key, because the configuration is stored and "
        "shown; for a secret, name it in a `credential`"
    )


def _build_placeholder(name: str, kind: _ValueKind) -> str:
    """Return a valid value that differs for each variable, and reaches or authenticates nothing."""
    return f"https://{name.lower()}.invalid" if kind == "URL" else digest_bytes(name.encode())


def _check_value(name: str, value: str, kind: _ValueKind) -> None:
    try:
        TypeAdapter(Url if kind == "URL" else PublicKey).validate_python(value)
    except ValidationError:
        example = (
            "one with no user, and no secret in its query"
            if kind == "URL"
            else "what `remit key` prints"
        )
        raise ValueError(f"the variable {name} does not hold a {kind}; give {example}") from None


class VariableResolver:
    """Reads variables from the environment, and lists them in `uses`."""

    def __init__(self) -> None:
        self.uses: list[VariableUse] = []

    def resolve_variable(self, name: str, location: Location) -> Json:
        """Return the value for the setting at `location`, or raise `ValueError`.

        A variable that is unset or empty gives a placeholder. For `keys`, commas separate keys.
        """
        kind = _find_value_kind(location)
        if not _VARIABLE_NAME.fullmatch(name):
            raise ValueError("write only the variable's name after `!env`, as in `!env SHOP_URL`")
        if _SECRET_NAME.search(name):
            raise ValueError(
                f"{name} is named like a secret, and the configuration is stored and shown; "
                f"if it holds a {kind}, rename it"
            )
        text = os.environ.get(name, "").strip()
        self.uses.append(VariableUse(name, location, is_set=bool(text)))
        if not text:
            return _build_placeholder(name, kind)
        values = [part.strip() for part in text.split(",")] if location[-1] == "keys" else [text]
        for value in values:
            _check_value(name, value, kind)
        return values if len(values) > 1 else values[0]
