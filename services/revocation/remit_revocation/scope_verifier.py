"""Checks that a kill switch names a person, task, mandate or key that Remit has seen."""

import asyncio
from dataclasses import dataclass

import aiohttp
from pydantic import ValidationError

from remit_contracts.api_schemas import SimilarIds
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.control import Scope
from remit_contracts.identity import GRANT_ISSUER
from remit_contracts.operations_wording import ALLOW_UNKNOWN_ADVICE, get_scope_noun
from remit_contracts.suggestions import find_nearest_name
from remit_rules.control_state import ControlState
from remit_runtime.log_config import log
from remit_runtime.settings import Settings

# The longest that an unavailable service can delay a kill switch.
_LOOKUP_TIMEOUT_S = 1
_PERSON_KINDS = ("subject", "approver")
_VERIFIED_KINDS = (*_PERSON_KINDS, "task", "mandate", "key")


@dataclass(frozen=True, slots=True)
class VerifiedScope:
    """A scope whose id is spelled as Remit saw it. It `is_unverified` if Remit has not seen it."""

    scope: Scope
    is_unverified: bool = False
    ignores_case: bool = False


def _find_nearest_id(scope: Scope, candidates: list[str]) -> str | None:
    """Compare people without their issuer, which would make every name look similar."""
    by_name = {candidate.partition("#")[2] or candidate: candidate for candidate in candidates}
    nearest = find_nearest_name(scope.id.partition("#")[2] or scope.id, by_name)
    return by_name[nearest] if nearest else None


class ScopeVerifier:
    """Asks the configuration, the authority service and the policy service about an id."""

    def __init__(self, settings: Settings, state: ControlState) -> None:
        self._settings = settings
        self._state = state
        self._tls_context = settings.create_client_context()

    def _list_configured_ids(self, tenant: str, kind: str) -> list[str]:
        config = self._state.tenants[tenant].config
        if kind not in _PERSON_KINDS:
            return (
                [key for agent in config.agents.values() for key in agent.keys]
                if kind == "key"
                else []
            )
        return [
            *(
                f"{provider.issuer}#{name}"
                for provider in config.sign_in
                for name in provider.people
            ),
            *(f"{GRANT_ISSUER}#{name}" for name in config.grants),
            *(person.key for person in self._state.list_provisioned_people(tenant)),
        ]

    async def _fetch_similar_ids(
        self, replicas: list[str], tenant: str, scope: Scope, token: str
    ) -> list[str] | None:
        """Ask each replica in turn, as the caller. Return None if none answers."""
        timeout = aiohttp.ClientTimeout(total=_LOOKUP_TIMEOUT_S / max(len(replicas), 1))
        async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as client:
            for replica in replicas:
                try:
                    async with client.post(
                        f"{replica.rstrip('/')}/v1/tenants/{tenant}/similar-ids",
                        json=scope.model_dump(),
                        headers={"Authorization": f"Bearer {token}"},
                        ssl=self._tls_context,
                        allow_redirects=False,
                    ) as response:
                        return SimilarIds.model_validate_json(await response.read()).ids
                except (aiohttp.ClientError, TimeoutError, ValidationError) as error:
                    log.warning(
                        "outage",
                        doing="verifying a kill switch",
                        error=type(error).__name__,
                        detail=replica,
                    )
        return None

    async def verify_scope(
        self, tenant: str, scope: Scope, token: str, *, allow_unknown: bool
    ) -> VerifiedScope:
        """Refuse an id that no service has seen, unless a service is unavailable."""
        if scope.kind not in _VERIFIED_KINDS:
            return VerifiedScope(scope)
        is_person = scope.kind in _PERSON_KINDS
        ignores_case = (
            is_person and scope.id.partition("#")[0] in self._state.tenants[tenant].scim_issuers
        )
        configured_ids = self._list_configured_ids(tenant, scope.kind)
        if scope.id in configured_ids and not ignores_case:
            return VerifiedScope(scope)

        services = [
            self._settings.authority_url,
            *([self._settings.policy_url] if is_person else []),
        ]
        id_lists = await asyncio.gather(
            *(self._fetch_similar_ids(urls, tenant, scope, token) for urls in services)
        )
        # Ids from tokens come first, because stored work is found by that spelling.
        candidates = [candidate for ids in (*id_lists, configured_ids) for candidate in ids or ()]
        for candidate in candidates:
            if candidate == scope.id or (
                ignores_case and candidate.casefold() == scope.id.casefold()
            ):
                return VerifiedScope(
                    Scope(kind=scope.kind, id=candidate), ignores_case=ignores_case
                )
        if allow_unknown or None in id_lists:
            return VerifiedScope(scope, is_unverified=True, ignores_case=ignores_case)

        nearest = await asyncio.to_thread(_find_nearest_id, scope, candidates)
        suggestion = f" Did you mean `{nearest}`?" if nearest else ""
        raise RefusalError(
            ErrorCode.NOT_FOUND,
            f"Remit has no record of the {get_scope_noun(scope.kind)} `{scope.id}`, "
            f"so nothing was stopped.{suggestion}{ALLOW_UNKNOWN_ADVICE}",
        )
