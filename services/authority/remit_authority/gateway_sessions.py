"""Keeps one running task for each person who uses a gateway.

The task is stored here, so that no restart, replica or new token of the gateway resets anything.
"""

from collections.abc import Sequence

from pydantic_core import from_json

from remit_authority import repository
from remit_authority.mandate_issuer import MandateIssuer
from remit_authority.tables import SessionRow
from remit_authority.tasks import TaskService
from remit_contracts import limits
from remit_contracts.api_schemas import OpenSessionRequest, SessionResponse
from remit_contracts.canonical_json import compute_digest, derive_id
from remit_contracts.error_codes import RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.mandates import Confirmation, Token
from remit_contracts.types import generate_id
from remit_rules.tombstones import Scopes, build_mandate_scopes
from remit_runtime.auth.keyring import Keyring
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import ConcurrentUpdateError


def _load_erased_scopes(session: SessionRow) -> Scopes:
    if session.scopes is None:
        raise RuntimeError(f"session {session.id} has neither a token nor scopes")
    scopes: Scopes = from_json(session.scopes)
    return scopes


class GatewaySessionService:
    """Opens gateway sessions, and erases their stored tokens."""

    def __init__(
        self,
        database: Database,
        control: ControlStateFollower,
        keyring: Keyring,
        issuer: MandateIssuer,
        tasks: TaskService,
        clock: Clock,
    ) -> None:
        self._database = database
        self._control = control
        self._keyring = keyring
        self._issuer = issuer
        self._tasks = tasks
        self._clock = clock

    async def open_session(
        self,
        tenant: str,
        request: OpenSessionRequest,
        subject: AuthenticatedSubject,
        holder: Confirmation,
    ) -> SessionResponse:
        """Return the session's tokens, bound to `holder`. Open a new task if it needs one."""
        serialized_inputs = dump_json(sorted(request.inputs.items()))
        session_id = derive_id(
            tenant, request.agent, subject.key, request.template, serialized_inputs
        )
        template = self._control.get_tenant_config(tenant).config.tasks.get(request.template)
        template_digest = compute_digest(template.dump_without_defaults() if template else None)
        async with self._database.connect() as connection:
            session = await repository.find_session(connection, session_id)

        if session is None or self._is_session_expired(session, template_digest):
            response = await self._tasks.open_task(
                tenant, request, subject, generate_id(), holder, is_session=True
            )
            mandate = self._verify_stored_token(response.access_token).mandate
            async with self._database.connect() as connection:
                session = await repository.save_session_task(
                    connection,
                    session_id,
                    template_digest=template_digest,
                    token=response.access_token,
                    mandate=mandate,
                    expected_mandate_id=session.mandate_id if session else None,
                )
            if session is None:
                raise ConcurrentUpdateError("another request opened the session first")
        return self._build_response(session, holder)

    async def erase_tokens(self, unit_of_work: UnitOfWork, mandate_ids: Sequence[str]) -> None:
        """Delete the stored tokens of `mandate_ids`.

        A session keeps its scopes, so that a revocation still applies to it.
        """
        tokens = await repository.lock_session_tokens(unit_of_work, mandate_ids)
        scopes_by_session_id = {
            session_id: build_mandate_scopes(self._verify_stored_token(token).mandate)
            for session_id, token in tokens.items()
        }
        await repository.replace_tokens_with_scopes(unit_of_work, scopes_by_session_id)
        await repository.erase_previous_tokens(unit_of_work, mandate_ids)

    def _verify_stored_token(self, token: str) -> Token:
        """Parse a token from this service's own table, even if its key is now compromised."""
        return Token.verify(token, self._keyring.trust.get_all_key_ids("authority"))

    def _is_session_expired(self, session: SessionRow, template_digest: str) -> bool:
        """Return whether the session needs a new task.

        A task under an active tombstone stays the session's; otherwise revoking it would only
        open the next one. If that task's token has been erased, the request is refused.
        """
        state = self._control.state
        mandate = self._verify_stored_token(session.token).mandate if session.token else None
        scopes = build_mandate_scopes(mandate) if mandate else _load_erased_scopes(session)
        tombstones = list(state.tombstones.find_matching(scopes))
        active_tombstones = [tombstone for tombstone in tombstones if not tombstone.lifted_at]
        current_time = self._clock()
        if current_time >= session.expires_at:
            return True
        if mandate is None:
            if active_tombstones:
                reason = active_tombstones[0].reason
                raise RefusalError(reason.code, reason.detail, reason.check)
            return True
        if tombstones:
            return not active_tombstones
        tenant_config = self._control.get_tenant_config(mandate.tenant)
        effective_roles = state.resolve_roles(tenant_config, mandate.subject, current_time)
        return effective_roles.has_stale_groups or session.template_digest != template_digest

    def _build_response(self, session: SessionRow, holder: Confirmation) -> SessionResponse:
        if session.token is None:
            raise RuntimeError(f"session {session.id} is current, but has no token")
        age_s = (self._clock() - session.opened_at).total_seconds()
        previous_token = None
        if session.previous_token and age_s < limits.SESSION_OVERLAP_S:
            previous_token = self._issue_bound_token(session.previous_token, holder)
        token = self._issue_bound_token(session.token, holder)
        return SessionResponse(token=token, previous=previous_token)

    def _issue_bound_token(self, stored_token: str, holder: Confirmation) -> str:
        token = self._verify_stored_token(stored_token)
        return self._issuer.reissue_token(token, holder).access_token
