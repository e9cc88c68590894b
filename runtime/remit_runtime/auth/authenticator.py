"""Identifies a caller: a person with a token, a machine with a secret, or the platform operator."""

import hmac
from dataclasses import dataclass
from hashlib import sha256

from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import LOCAL_ADMIN, LOCAL_ISSUER, MACHINE_ISSUER, AuthenticatedSubject
from remit_contracts.tenant_config import Provider
from remit_contracts.types import PLATFORM
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.control_state import ControlState
from remit_rules.tombstones import build_scope_key
from remit_runtime.auth.jwt_verifier import Claims, JwtVerifier, decode_unverified_claims
from remit_runtime.auth.person_tokens import (
    build_authenticated_subject,
    find_better_subject_claim,
    list_audiences,
    refuse_omitted_groups,
)
from remit_runtime.clock import Clock
from remit_runtime.settings import Settings

# The operator creates tenants and can stop or restore any, but reads no tenant's business data.
_OPERATOR_POWERS = frozenset(("admin", "revoke", "lift"))
_PLATFORM_POWERS = frozenset(("audit", "watch"))
# A revoked person keeps these, or the last admin could lock everybody out.
_POWERS_KEPT_WHEN_REVOKED = frozenset(("revoke",))


@dataclass(frozen=True)
class Caller:
    """An authenticated person or machine, with their roles and powers in one tenant."""

    identity: AuthenticatedSubject
    roles: frozenset[str] = frozenset()
    powers: frozenset[str] = frozenset()
    is_operator: bool = False

    def require_role(self) -> None:
        """Refuse a machine, and a person who has no role or is under a kill switch."""
        if not self.roles:
            raise RefusalError(ErrorCode.FORBIDDEN, "you have no role in this tenant")

    def require_any_power(self, *powers: str) -> None:
        """Refuse a caller who has none of `powers`. With no `powers`, every caller passes."""
        if powers and self.powers.isdisjoint(powers):
            raise RefusalError(ErrorCode.FORBIDDEN, f"this needs the power `{powers[0]}`")


def _build_unknown_person_refusal(person: AuthenticatedSubject) -> RefusalError:
    return RefusalError(
        ErrorCode.SIGN_IN_INVALID,
        f"neither SCIM nor `people` knows {person.id}; provision them, or check that the machine's "
        "`subject_attribute` holds the same value as the provider's `subject_claim`",
    )


class Authenticator:
    """Turns a bearer token into a `Caller`. `is_local` accepts the development sign-in."""

    def __init__(
        self,
        settings: Settings,
        state: ControlState,
        jwt_verifier: JwtVerifier,
        clock: Clock,
        *,
        is_local: bool,
    ) -> None:
        self._break_glass_digest = settings.break_glass_sha256 or ""
        self._state = state
        self._jwt_verifier = jwt_verifier
        self._clock = clock
        self._operator_subjects: list[tuple[Provider, list[str]]] = []
        if is_local:
            self._operator_subjects.append((Provider(issuer=LOCAL_ISSUER), [LOCAL_ADMIN]))
        if settings.admin_issuer:
            provider = Provider(issuer=settings.admin_issuer, audience=settings.admin_audience)
            self._operator_subjects.append((provider, settings.admin_subjects))

    async def identify_caller(self, token: str, tenant: str) -> Caller:
        """Return who `token` proves the caller to be, with their current roles in `tenant`."""
        tenant_config = self._state.tenants.get(tenant)
        machine = self._identify_machine(token, tenant_config)
        if machine is not None:
            return machine

        unverified_claims = decode_unverified_claims(token)
        operator = await self._identify_operator(token, unverified_claims)
        powers: frozenset[str] = frozenset()
        if operator is not None:
            powers = _OPERATOR_POWERS | _PLATFORM_POWERS if tenant == PLATFORM else _OPERATOR_POWERS
        issuer = str(unverified_claims.get("iss"))
        provider = tenant_config.providers.get(issuer) if tenant_config else None
        if operator and (
            provider is None or provider.audience not in list_audiences(unverified_claims)
        ):
            return Caller(operator, powers=powers, is_operator=True)
        if tenant_config is None or provider is None:
            detail = "there is no such tenant, or it does not trust this token's issuer"
            raise RefusalError(ErrorCode.SIGN_IN_INVALID, detail)

        claims = await self._jwt_verifier.verify(token, provider)
        person = build_authenticated_subject(claims, provider, tenant_config.config)
        if operator is None:
            roles = self._require_known_roles(tenant_config, person, claims)
        else:
            roles = self._state.resolve_roles(tenant_config, person, self._clock()).roles
        role_powers = tenant_config.get_powers(roles)
        if self._state.tombstones.find_active([build_scope_key(tenant, "subject", person.key)]):
            roles = frozenset()
            role_powers = role_powers & _POWERS_KEPT_WHEN_REVOKED
        return Caller(person, roles, powers | role_powers, is_operator=operator is not None)

    async def verify_gateway_token(
        self, token: str, tenant_config: CompiledTenantConfig, audience: str | None
    ) -> AuthenticatedSubject:
        """Return the person behind a token that was issued for an agent's `audience`.

        The agent holds this token, so it must be one that no API for people would accept.
        """
        provider = tenant_config.providers.get(str(decode_unverified_claims(token).get("iss")))
        if provider is None or audience is None:
            detail = "the tenant does not trust this issuer, or gives the agent no `audience`"
            raise RefusalError(ErrorCode.SIGN_IN_INVALID, detail)
        gateway_provider = provider.model_copy(update={"audience": audience})
        claims = await self._jwt_verifier.verify(token, gateway_provider)
        if provider.audience in list_audiences(claims):
            detail = "a token for a gateway must not be for Remit as well"
            raise RefusalError(ErrorCode.SIGN_IN_INVALID, detail)
        person = build_authenticated_subject(claims, provider, tenant_config.config)

        better_claim = find_better_subject_claim(claims)
        has_unstable_sub = better_claim or self._jwt_verifier.has_pairwise_subjects(provider)
        if provider.subject_claim == "sub" and has_unstable_sub:
            remedy = f"`{better_claim}`" if better_claim else "a claim that does not"
            raise RefusalError(
                ErrorCode.SIGN_IN_INVALID,
                "this provider's `sub` differs by application, so the person would be another "
                f"subject in the console; set `subject_claim` to {remedy}",
            )
        self._require_known_roles(tenant_config, person, claims)
        return person

    def _require_known_roles(
        self, tenant_config: CompiledTenantConfig, person: AuthenticatedSubject, claims: Claims
    ) -> frozenset[str]:
        """Return the person's roles. Refuse if a fault in the set-up leaves them without any."""
        effective_roles = self._state.resolve_roles(tenant_config, person, self._clock())
        if effective_roles.is_unknown:
            raise _build_unknown_person_refusal(person)
        if not effective_roles.roles and effective_roles.directory_event_id is None:
            refuse_omitted_groups(claims, tenant_config.providers[person.issuer])
        return effective_roles.roles

    async def _identify_operator(
        self, token: str, unverified_claims: Claims
    ) -> AuthenticatedSubject | None:
        for provider, subjects in self._operator_subjects:
            if (
                unverified_claims.get("iss") == provider.issuer
                and unverified_claims.get("sub") in subjects
                and provider.audience in list_audiences(unverified_claims)
            ):
                claims = await self._jwt_verifier.verify(token, provider)
                return build_authenticated_subject(claims, provider, None)
        return None

    def _identify_machine(
        self, secret: str, tenant_config: CompiledTenantConfig | None
    ) -> Caller | None:
        digest = sha256(secret.encode()).hexdigest()
        if hmac.compare_digest(digest, self._break_glass_digest):
            identity = AuthenticatedSubject(
                issuer=MACHINE_ISSUER, id="_break-glass", at=self._clock()
            )
            return Caller(identity, powers=frozenset(("revoke",)), is_operator=True)
        machines = tenant_config.config.machines if tenant_config else {}
        for name, machine in machines.items():
            if hmac.compare_digest(digest, machine.secret_sha256):
                identity = AuthenticatedSubject(issuer=MACHINE_ISSUER, id=name, at=self._clock())
                return Caller(identity, powers=frozenset(machine.powers))
        return None
