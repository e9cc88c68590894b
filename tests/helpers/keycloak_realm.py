"""A Keycloak realm with the settings that docs/identity.md describes."""

from uuid import NAMESPACE_URL, uuid5

from cryptography.hazmat.primitives import serialization

PASSWORD = "test-password"
CLIENT_SECRET = "test-client-secret"
# The issuer of the executor's assertions for each `grant_type`, which is also a provider's alias.
ASSERTION_ISSUERS = {
    "jwt_bearer": "https://remit.example.com",
    "token_exchange": "https://remit.example.com/exchange",
}


def get_user_id(realm, name):
    """Return the `sub` of the user `name`. Ids are unique across realms."""
    return str(uuid5(NAMESPACE_URL, f"{realm}/{name}"))


def _define_mapper(kind, **config):
    tokens = {"id.token.claim": "true", "access.token.claim": "true"}
    return {
        "name": kind,
        "protocol": "openid-connect",
        "protocolMapper": kind,
        "config": tokens | config,
    }


def _define_client(client_id, audience, **settings):
    groups = {"claim.name": "groups", "full.path": "false"}
    roles = {"claim.name": "realm_access.roles", "multivalued": "true"}
    mappers = [
        _define_mapper("oidc-audience-mapper", **{"included.custom.audience": audience}),
        _define_mapper("oidc-group-membership-mapper", **groups),
        _define_mapper("oidc-usermodel-realm-role-mapper", **roles),
    ]
    return {
        "clientId": client_id,
        "secret": CLIENT_SECRET,
        "directAccessGrantsEnabled": True,
        "protocolMappers": mappers,
    } | settings


def _define_user(realm, name, *, is_linked=False, **settings):
    user_id = get_user_id(realm, name)
    links = [
        {"identityProvider": alias, "userId": user_id, "userName": name}
        for alias in ASSERTION_ISSUERS
    ]
    return {
        "id": user_id,
        "username": name,
        "enabled": True,
        "email": f"{name}@example.com",
        "firstName": name,
        "lastName": "Test",
        "credentials": [{"type": "password", "value": PASSWORD}],
        "federatedIdentities": links if is_linked else [],
    } | settings


def _define_identity_providers(public_key_pem):
    key = {
        "useJwksUrl": "false",
        "publicKeySignatureVerifier": public_key_pem,
        "publicKeySignatureVerifierKeyId": "1",
    }
    grant_config = {"jwtAuthorizationGrantEnabled": "true"}
    exchange_config = {
        "clientId": "unused",
        "validateSignature": "true",
        "disableUserInfo": "true",
        "disableTypeClaimCheck": "true",
        "syncMode": "IMPORT",
    }
    return [
        {
            "alias": alias,
            "providerId": provider_id,
            "enabled": True,
            "hideOnLogin": True,
            "config": {"issuer": ASSERTION_ISSUERS[alias]} | key | config,
        }
        for alias, provider_id, config in [
            ("jwt_bearer", "jwt-authorization-grant", grant_config),
            ("token_exchange", "oidc", exchange_config),
        ]
    ]


def permit_token_exchange(call_admin_api):
    """Give the executor's client the `token-exchange` permission of its identity provider."""
    path = "/identity-provider/instances/token_exchange/management/permissions"
    permission_id = call_admin_api("PUT", path, {"enabled": True})["scopePermissions"][
        "token-exchange"
    ]
    (management_client,) = call_admin_api("GET", "/clients?clientId=realm-management")
    server_path = f"/clients/{management_client['id']}/authz/resource-server"
    policy = call_admin_api(
        "POST", f"{server_path}/policy/client", {"name": "executor", "clients": ["remit-executor"]}
    )
    path = f"{server_path}/permission/scope/{permission_id}"
    call_admin_api("PUT", path, call_admin_api("GET", path) | {"policies": [policy["id"]]})


def define_realm(realm, console_url, gateway_url, public_key):
    """Return the realm's representation. `public_key` verifies the executor's assertions."""
    public_key_pem = public_key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()
    executor_attributes = {
        "jwt.credential.public.key": "".join(public_key_pem.splitlines()[1:-1]),
        "jwt.credential.kid": "1",
        "oauth2.jwt.authorization.grant.enabled": "true",
        "oauth2.jwt.authorization.grant.idp": "jwt_bearer",
    }
    return {
        "realm": realm,
        "enabled": True,
        "groups": [{"name": "shoppers"}],
        "roles": {"realm": [{"name": "lead"}]},
        "identityProviders": _define_identity_providers(public_key_pem),
        "clients": [
            _define_client("remit", "remit", redirectUris=[f"{console_url}/signed-in"]),
            _define_client("chat", gateway_url),
            _define_client("short-lived", "remit", attributes={"access.token.lifespan": "1"}),
            _define_client("bot", "remit", serviceAccountsEnabled=True),
            _define_client(
                "remit-executor",
                "wiki",
                clientAuthenticatorType="client-jwt",
                attributes=executor_attributes,
            ),
        ],
        "users": [
            _define_user(realm, "ann", is_linked=True, groups=["shoppers"]),
            _define_user(realm, "bob", is_linked=True, groups=["shoppers"], realmRoles=["lead"]),
            _define_user(realm, "eve", groups=["shoppers"]),
        ],
    }
