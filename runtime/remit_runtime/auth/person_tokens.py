"""Distinguishes a person's token from a program's, for the common identity providers."""

from datetime import UTC, datetime

from pydantic import ValidationError

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.tenant_config import Provider, TenantConfig
from remit_contracts.types import get_current_time
from remit_runtime.auth.jwt_verifier import Claims

_CLIENT_ID_CLAIMS = ("client_id", "azp", "cid", "appid")
_OKTA_USER_ID_PREFIX = "00u"


def list_audiences(claims: Claims) -> list[object]:
    """Return `aud`, which is one string or a list of them, as a list (RFC 7519, section 4.1.3)."""
    audience = claims.get("aud")
    return list(audience) if isinstance(audience, list) else [audience]


def _is_keycloak_service_account(claims: Claims) -> bool:
    # Keycloak 26 also encodes the grant in `jti`. The last two letters before the colon are `cc`
    # for client credentials.
    grant, separator, _ = str(claims.get("jti")).partition(":")
    return (
        str(claims.get("preferred_username")).startswith("service-account-")
        or "clientHost" in claims
        or (bool(separator) and len(grant) == 6 and grant.endswith("cc"))
    )


def _is_entra_application(claims: Claims) -> bool:
    """A person's access token has `scp`. Their ID token names no client, and has its own `sub`."""
    if claims.get("idtyp") == "app":
        return True
    is_from_entra = "tid" in claims and "oid" in claims and "tfp" not in claims
    is_access_token = "azp" in claims or "appid" in claims or claims["sub"] == claims.get("oid")
    return is_from_entra and is_access_token and "scp" not in claims


def is_program_token(claims: Claims) -> bool:
    """Return whether `claims` show that the token was issued to a program."""
    grant_type = str(claims.get("gty", claims.get("grant_type"))).replace("-", "_")
    is_auth0_client = grant_type == "client_credentials" or str(claims["sub"]).endswith("@clients")
    is_okta_client = "cid" in claims and "uid" not in claims
    is_google_service_account = any(
        str(claims.get(name)).endswith(".gserviceaccount.com") for name in ("sub", "azp", "email")
    )
    return (
        "act" in claims
        or claims["sub"] in [claims.get(name) for name in _CLIENT_ID_CLAIMS]
        or is_auth0_client
        or is_okta_client
        or is_google_service_account
        or _is_keycloak_service_account(claims)
        or _is_entra_application(claims)
    )


def find_better_subject_claim(claims: Claims) -> str | None:
    """Return the claim that holds the person's stable id, if `sub` evidently does not."""
    for claim, provider_mark in (("oid", "tid"), ("uid", "cid")):
        if provider_mark in claims and claims.get(claim, claims["sub"]) != claims["sub"]:
            return claim
    return None


def _get_person_id(claims: Claims, provider: Provider) -> object:
    # Okta puts the user's id in `uid` of an access token, and in `sub` of an ID token.
    if (
        provider.subject_claim == "uid"
        and "uid" not in claims
        and str(claims["sub"]).startswith(_OKTA_USER_ID_PREFIX)
    ):
        return claims["sub"]
    return claims.get(provider.subject_claim, "")


def _find_claim(claims: object, path: str) -> object:
    """Return the claim at the dotted `path`. A claim's own name may contain dots."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    parent_names = [name for name in claims if path.startswith(f"{name}.")]
    values = (_find_claim(claims[name], path.removeprefix(f"{name}.")) for name in parent_names)
    return next(filter(None, values), None)


def _list_group_claims(provider: Provider) -> list[str]:
    paths = provider.groups_claim
    return [paths] if isinstance(paths, str) else paths


def _collect_groups(claims: Claims, provider: Provider) -> set[str]:
    groups: set[str] = set()
    for path in _list_group_claims(provider):
        value = _find_claim(claims, path) or []
        groups.update(map(str, value if isinstance(value, list | dict) else [value]))
    return groups


def refuse_omitted_groups(claims: Claims, provider: Provider) -> None:
    """Refuse a token that says that it omits the person's groups, as Entra's does past 200."""
    omitted_claims = claims.get("_claim_names")
    omitted_names = set(omitted_claims) if isinstance(omitted_claims, dict) else set()
    if claims.get("hasgroups"):
        omitted_names.add("groups")
    if provider.groups and omitted_names.intersection(_list_group_claims(provider)):
        raise RefusalError(
            ErrorCode.SIGN_IN_INVALID,
            "the person has no role, and the token omits their groups because there are too many; "
            "have the provider send only the application's groups or roles, or use SCIM",
        )


def build_authenticated_subject(
    claims: Claims, provider: Provider, config: TenantConfig | None
) -> AuthenticatedSubject:
    """Return the person whom the verified `claims` name. Refuse a token that is not a person's."""
    workloads = (
        [workload for agent in config.agents.values() for workload in agent.workloads]
        if config
        else []
    )
    is_workload = any(
        (workload.issuer, workload.subject) == (provider.issuer, claims["sub"])
        for workload in workloads
    )
    if is_workload or is_program_token(claims):
        raise RefusalError(
            ErrorCode.SIGN_IN_INVALID, "this is a program's token, and a person is required"
        )
    if provider.subject_claim == "email" and str(claims.get("email_verified")).lower() != "true":
        raise RefusalError(
            ErrorCode.SIGN_IN_INVALID,
            "`subject_claim: email` needs a token with `email_verified: true`",
        )
    for name, expected in provider.required_claims.items():
        if str(claims.get(name)) != expected:
            raise RefusalError(
                ErrorCode.SIGN_IN_INVALID,
                f"the token's `{name}` is not the value in `required_claims`",
            )
    try:
        return AuthenticatedSubject.model_validate(
            {
                "issuer": provider.issuer,
                "id": _get_person_id(claims, provider),
                "groups": sorted(provider.groups.keys() & _collect_groups(claims, provider)),
                "at": min(get_current_time(), datetime.fromtimestamp(float(claims["iat"]), UTC)),
            }
        )
    except ValidationError, KeyError, TypeError, ValueError, OverflowError:
        raise RefusalError(
            ErrorCode.SIGN_IN_INVALID,
            f"the token lacks a usable `{provider.subject_claim}` or `iat`",
        ) from None
