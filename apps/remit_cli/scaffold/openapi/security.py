"""Turns security schemes, and parameters that hold a credential, into a system's `credential`."""

import re
from collections import Counter
from typing import NamedTuple

from remit_cli.scaffold.json_schema import sanitize_description
from remit_cli.scaffold.openapi.operation import Operation
from remit_cli.scaffold.references import UnsupportedOperationError, follow_references
from remit_cli.scaffold.upstream import is_http_url
from remit_contracts.types import Json
from remit_rules.templates import get_by_path

_CREDENTIAL_NAME = re.compile(r"(?i)(x[-_])?((access|auth|api)[-_]?)?token|(x[-_])?api[-_]?key")
# Outside a header, such a name can also be a business value, as the token of an invitation is.
_CREDENTIAL_DESCRIPTION = re.compile(
    r"(?i)((the|an?|your) )?(auth|authentication|authorization|access|api|oauth) (token|key)\b"
)
_AUTHORIZATION_SETTINGS = ("bearer", "basic", "oauth")
_PLACEHOLDER_CLIENT_ID = "remit"


class Scheme(NamedTuple):
    """One setting of a credential.

    Attributes:
        secret: Identifies the secret. It is the name of the document's scheme or parameter.
        location: Where an API key is sent: `header`, `query` or `cookie`.
        target: The name of an API key's header, parameter or cookie, or OAuth's token URL.
    """

    setting: str
    secret: str
    location: str = ""
    target: str = ""

    def build_value(self, secret_name: str) -> Json:
        """Return the value of `setting`."""
        match self.setting, self.location:
            case "api_key", "cookie":
                return {"header": "Cookie", "secret": secret_name}
            case "api_key", _:
                return {self.location: self.target, "secret": secret_name}
            case "basic", _:
                return {"user_secret": f"{secret_name}-user", "password": secret_name}
            case "oauth", _:
                client = {"token_url": self.target, "client_id": _PLACEHOLDER_CLIENT_ID}
                return client | {"secret": secret_name}
        return secret_name

    def describe_setup(self) -> str | None:
        """Return what the user must supply, besides a secret."""
        if self.setting == "oauth":
            return f"Set the `client_id` of {self.secret}, and any `scope`, in its `credential`."
        if self.location == "cookie":
            return f"The secret of {self.secret} is the whole cookie: {self.target}=VALUE."
        return None


type Requirement = tuple[Scheme, ...]


def _convert_scheme(name: str, definition: Json, *, has_token: bool) -> Scheme | None:
    """Return None for a scheme that Remit cannot send."""
    match definition.get("type"), str(definition.get("scheme")).lower():
        case "apiKey", _ if definition.get("in") in ("header", "query", "cookie"):
            return Scheme("api_key", name, definition["in"], str(definition.get("name")))
        case "http", "basic" | "bearer" as setting:
            return Scheme(setting, name)
        case "mutualTLS", _:
            return Scheme("client_certificate", name)
        case "oauth2" | "openIdConnect", _:
            token_url = str(get_by_path(definition, "flows.clientCredentials.tokenUrl"))
            # Every other flow needs a person, so the user supplies the token that it gave.
            if has_token or not is_http_url(token_url):
                return Scheme("bearer", name)
            return Scheme("oauth", name, target=token_url)
    return None


def _sets_authorization(scheme: Scheme) -> bool:
    is_header = _is_same_parameter(scheme, "header", "authorization")
    return is_header or scheme.setting in _AUTHORIZATION_SETTINGS


def _can_send_together(schemes: Requirement) -> bool:
    has_distinct_settings = len({scheme.setting for scheme in schemes}) == len(schemes)
    return has_distinct_settings and sum(map(_sets_authorization, schemes)) <= 1


def _is_same_parameter(scheme: Scheme, location: str, name: str) -> bool:
    if location == "header":
        return (scheme.location, scheme.target.lower()) == (location, name.lower())
    return (scheme.location, scheme.target) == (location, name)


def _is_described_as_credential(description: Json) -> bool:
    return bool(_CREDENTIAL_DESCRIPTION.match(sanitize_description(description)))


class SecuritySelector:
    """Selects each operation's credential. With `has_token`, the user has supplied a secret."""

    def __init__(
        self, definitions: Json, operations: list[Operation], document: Json, *, has_token: bool
    ) -> None:
        self._has_token = has_token
        self._schemes: dict[str, Scheme] = {}
        for name, declaration in definitions.items():
            try:
                definition = follow_references(declaration, document)
            except UnsupportedOperationError:
                continue
            if scheme := _convert_scheme(str(name), definition, has_token=has_token):
                self._schemes[name] = scheme
        self._operation_counts = Counter(
            requirement
            for operation in operations
            for requirement in self._list_requirements(operation)
        )

    def _list_requirements(self, operation: Operation) -> list[Requirement]:
        """Return those of the operation's alternatives that Remit can meet."""
        requirements = [
            tuple(self._schemes[name] for name in sorted(alternative))
            for alternative in operation.definition["security"] or [{}]
            if self._schemes.keys() >= set(alternative)
        ]
        return list(filter(_can_send_together, requirements))

    def is_credential(self, location: str, name: str, description: Json) -> bool:
        """Return whether a parameter or a form field holds the caller's credential."""
        if any(_is_same_parameter(scheme, location, name) for scheme in self._schemes.values()):
            return True
        if location == "path" or not _CREDENTIAL_NAME.fullmatch(name):
            return False
        is_described = _is_described_as_credential(description)
        return location == "header" or name.lower().endswith("key") or is_described

    def select_requirement(self, operation: Operation) -> Requirement:
        """Return the alternative that most operations accept, and any required key's parameter."""
        requirements = self._list_requirements(operation)
        if not requirements:
            names = " or ".join(" with ".join(names) for names in operation.definition["security"])
            raise UnsupportedOperationError(f"Remit cannot send the credential {names}")
        requirement = max(
            requirements,
            key=lambda schemes: (bool(schemes) == self._has_token, self._operation_counts[schemes]),
        )
        for parameter in operation.parameters:
            if parameter.get("required"):
                requirement += self._list_missing_schemes(parameter, requirement)
        if not _can_send_together(requirement):
            raise UnsupportedOperationError("it needs two API keys, and a system can send only one")
        return requirement

    def _list_missing_schemes(self, parameter: Json, requirement: Requirement) -> Requirement:
        """Return the credential that a required parameter holds, unless `requirement` sends it."""
        location = parameter["in"]
        name = parameter["name"]
        if (location, name.lower()) == ("header", "authorization"):
            return () if any(map(_sets_authorization, requirement)) else (Scheme("bearer", name),)
        is_sent = any(_is_same_parameter(scheme, location, name) for scheme in requirement)
        if is_sent or not self.is_credential(location, name, parameter.get("description")):
            return ()
        scheme = self._convert_parameter(location, name, requirement)
        # Beside another credential, this can be the key that the operation reads or deletes.
        is_declared = scheme in self._schemes.values()
        is_described = _is_described_as_credential(parameter.get("description"))
        if requirement and location == "query" and not (is_declared or is_described):
            raise UnsupportedOperationError(f"{name} could be a credential or a business value")
        return (scheme,)

    def _convert_parameter(self, location: str, name: str, requirement: Requirement) -> Scheme:
        for scheme in self._schemes.values():
            if _is_same_parameter(scheme, location, name):
                return scheme
        # Some documents declare the bearer token again, as a parameter.
        for scheme in requirement:
            if scheme.setting == "bearer" and name.lower().endswith("token"):
                return Scheme("api_key", scheme.secret, location, name)
        return Scheme("api_key", name, location, name)
