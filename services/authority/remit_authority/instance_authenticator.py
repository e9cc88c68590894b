"""Decides whether the holder of a key is an instance of a registered agent."""

from fastapi import Request

from remit_contracts.api_schemas import WORKLOAD_HEADER
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import Subject
from remit_contracts.keys import Jwk
from remit_contracts.mandates import Confirmation
from remit_contracts.tenant_config import AgentConfig
from remit_rules.tombstones import ScopeKey, build_scope_key
from remit_runtime.auth.dependencies import set_agent_sender
from remit_runtime.auth.jwt_verifier import JwtVerifier, decode_unverified_claims
from remit_runtime.batching import Batcher
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import record_known_scopes
from remit_runtime.db.engine import Database


class InstanceAuthenticator:
    """Accepts an agent's registered key, or any key that comes with its workload's token.

    Callers must already have verified a proof that the request's sender holds `key_id`.
    """

    def __init__(
        self, database: Database, control: ControlStateFollower, jwt_verifier: JwtVerifier
    ) -> None:
        self._database = database
        self._control = control
        self._jwt_verifier = jwt_verifier
        self._key_batcher = Batcher(self._record_key_scopes)

    async def authenticate_instance(
        self, request: Request, tenant: str, agent_name: str, key_id: str
    ) -> Confirmation | None:
        """Return the confirmation of an instance of the agent, or None if the sender is not one.

        On success, later refusals of `request` are attributed to the agent.
        """
        agent = self._control.get_tenant_config(tenant).config.agents.get(agent_name)
        if agent is None:
            return None
        workload = await self._verify_workload(agent, request.headers.get(WORKLOAD_HEADER))
        if workload is None and key_id not in agent.keys:
            return None
        set_agent_sender(request, tenant, agent_name)
        await self._key_batcher.submit(build_scope_key(tenant, "key", key_id))
        return Confirmation(jwk=Jwk.from_key_id(key_id), workload=workload)

    async def require_instance(
        self, request: Request, tenant: str, agent_name: str, key_id: str
    ) -> Confirmation:
        """Wait for the barrier, and refuse a sender that is not an instance of the agent."""
        await self._control.wait_for_barrier()
        if tenant in self._control.state.tenants:
            holder = await self.authenticate_instance(request, tenant, agent_name, key_id)
            if holder is not None:
                return holder
        raise RefusalError(ErrorCode.INSTANCE_UNKNOWN, check="agents")

    async def _verify_workload(self, agent: AgentConfig, token: str | None) -> Subject | None:
        """Return the agent's workload that `token` names, if any. Refuse an invalid token."""
        if not token:
            return None
        claims = decode_unverified_claims(token)
        verified_workload = None
        for workload in agent.workloads:
            # A JWT-SVID need not have `iss`; the trust domain's keys identify its issuer.
            is_spiffe = workload.issuer.startswith("spiffe:")
            is_same_issuer = is_spiffe or workload.issuer == claims.get("iss")
            if is_same_issuer and workload.subject == claims.get("sub"):
                await self._jwt_verifier.verify(token, workload)
                verified_workload = Subject(issuer=workload.issuer, id=workload.subject)
        return verified_workload

    async def _record_key_scopes(self, scope_keys: list[ScopeKey]) -> list[None]:
        async with self._database.connect() as connection:
            await record_known_scopes(connection, scope_keys)
        return [None] * len(scope_keys)
