"""Adds a credential to a request, and lists the secrets to redact from its response."""

import ssl
from typing import NamedTuple
from urllib.parse import quote, urlencode

from remit_contracts.credentials import ApiKey, Basic, Credential, OAuthClient, OnBehalfOf
from remit_contracts.http_types import append_query
from remit_contracts.identity import GRANT_ISSUER, Subject
from remit_rules.connectors.messages import OutboundRequest
from remit_runtime.auth.secret_store import MIN_SECRET_LENGTH, SecretStore
from remit_runtime.connectors.oauth import (
    SubjectGrant,
    SubjectRefusedError,
    TokenKey,
    encode_basic_credentials,
)
from remit_runtime.connectors.private_keys import get_client_ssl_context


class SubjectCredential(NamedTuple):
    """The credential of one subject. Tokens and MCP sessions are cached by it."""

    oauth: OAuthClient
    grant: SubjectGrant
    api_key: ApiKey | None
    client_certificate: str | None


type AnyCredential = Credential | SubjectCredential


def create_subject_credential(settings: OnBehalfOf, subject: Subject) -> SubjectCredential:
    """Return the credential of `subject`, or raise `SubjectRefusedError` if it can have none."""
    account = settings.find_account(subject)
    if account is None:
        raise SubjectRefusedError(
            f"the system's `on_behalf_of.grants` has no account for the grant {subject.id}"
            if subject.issuer == GRANT_ISSUER
            else f"the system's `on_behalf_of` covers only the people of {settings.people_of}"
        )
    grant = SubjectGrant(settings.grant_type, settings.assertion, account)
    return SubjectCredential(settings.oauth, grant, settings.api_key, settings.client_certificate)


def build_token_key(tenant: str, credential: AnyCredential) -> TokenKey | None:
    """Return the key of the access token that `credential` needs, if it needs one."""
    if credential.oauth is None:
        return None
    grant = credential.grant if isinstance(credential, SubjectCredential) else None
    return TokenKey(tenant, credential.oauth, grant, credential.client_certificate)


def load_ssl_context(
    secrets: SecretStore, tenant: str, credential: AnyCredential
) -> ssl.SSLContext | None:
    """Return the context that presents the credential's client certificate, if it has one."""
    name = credential.client_certificate
    return get_client_ssl_context(secrets.get_pem(tenant, name)) if name else None


def add_bearer_token(request: OutboundRequest, token: str) -> None:
    """Set the `Authorization` header of `request` to `token`."""
    request.headers["Authorization"] = f"Bearer {token}"
    request.secrets_to_redact.append(token)


def add_basic_credentials(
    request: OutboundRequest, secrets: SecretStore, tenant: str, basic: Basic
) -> None:
    """Set the `Authorization` header of `request`. The password may be a dummy such as `x`."""
    user = secrets.get(tenant, basic.user_secret) if basic.user_secret else basic.user or ""
    password = secrets.get(tenant, basic.password, min_length=1) if basic.password else ""
    encoded = encode_basic_credentials(user, password)
    request.headers["Authorization"] = f"Basic {encoded}"
    request.secrets_to_redact.append(encoded)
    # Redacting a short password by itself would corrupt every response that has those characters.
    if len(password) >= MIN_SECRET_LENGTH:
        request.secrets_to_redact.append(password)
    elif len(f"{user}:{password}") >= MIN_SECRET_LENGTH and password:
        request.secrets_to_redact.append(f"{user}:{password}")
    if basic.user_secret:
        request.secrets_to_redact.append(user)


def add_api_key(
    request: OutboundRequest, secrets: SecretStore, tenant: str, api_key: ApiKey
) -> None:
    """Add `api_key` to the headers or the query of `request`."""
    secret = secrets.get(tenant, api_key.secret)
    request.secrets_to_redact.append(secret)
    if api_key.header:
        request.headers[api_key.header] = secret
    elif api_key.query:
        request.url = append_query(request.url, urlencode({api_key.query: secret}, quote_via=quote))
