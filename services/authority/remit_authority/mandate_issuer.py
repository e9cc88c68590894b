"""Checks and records new mandates, and signs their tokens."""

from typing import NamedTuple

from remit_authority import repository
from remit_authority.repository import MandateValues
from remit_contracts.api_schemas import TokenResponse
from remit_contracts.decisions import ControlVersions
from remit_contracts.disclosures import Disclosures, generate_salt
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events.audit import MandateIssued
from remit_contracts.keys import Jwk
from remit_contracts.mandates import Confirmation, Mandate, Token
from remit_rules.evaluators import CURRENT_EVALUATOR
from remit_rules.mandate_checks import check_task_roles
from remit_rules.tombstones import ScopeKey, build_mandate_scopes, build_scope_key
from remit_runtime.auth.keyring import Keyring
from remit_runtime.auth.mandate_tokens import VerifiedToken
from remit_runtime.batching import Batcher
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import record_known_scopes
from remit_runtime.db.transactions import TransactionManager


class _PendingMandate(NamedTuple):
    """A mandate that passed its checks at `control_versions`, and is not recorded yet."""

    verified_token: VerifiedToken
    control_versions: ControlVersions
    event: MandateIssued
    disclosures: Disclosures


def _list_identity_scopes(verified_token: VerifiedToken) -> list[ScopeKey]:
    """Return the scope keys of the subject and, if the token is bound to one, the agent's key."""
    mandate = verified_token.mandate
    key_id = verified_token.token.key
    scope_keys = [build_scope_key(mandate.tenant, "subject", mandate.subject.key)]
    if key_id and mandate.template:
        scope_keys.append(build_scope_key(mandate.tenant, "key", key_id))
    return scope_keys


def _create_issued_event(mandate: Mandate) -> MandateIssued:
    return MandateIssued(
        mandate=mandate.id,
        parent=mandate.chain[-2].mandate if len(mandate.chain) > 1 else None,
        task=mandate.task,
        purpose=mandate.purpose,
        subject=mandate.subject.subject,
        agent=mandate.agent,
        tools=sorted(mandate.permissions),
        expires_at=mandate.expires_at,
        evaluator=CURRENT_EVALUATOR.version,
    )


def _build_mandate_values(pending: _PendingMandate) -> MandateValues:
    return MandateValues(
        id=pending.event.mandate,
        scope_keys=list(pending.verified_token.scopes),
        revocations_version=pending.control_versions.revocations,
        expires_at=pending.event.expires_at,
    )


class MandateIssuer:
    """Issues mandates. A new mandate's token is signed only after its record has committed."""

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        keyring: Keyring,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._keyring = keyring
        self._clock = clock
        # After a conflict the callers must repeat their checks, so the batch is not retried.
        self._mandate_batcher = Batcher(self._record_mandates, retry_conflicts=False)

    def check_mandate(self, verified_token: VerifiedToken, key_id: str | None) -> None:
        """Refuse a mandate that has ended, or whose subject could no longer open its task."""
        mandate = verified_token.mandate
        current_time = self._clock()
        state = self._control.state
        reason = verified_token.get_termination_reason(state, key_id, current_time)
        if reason:
            raise RefusalError(reason.code, reason.detail, reason.check)
        check_task_roles(state, mandate, current_time)

    async def issue_mandate(
        self,
        mandate: Mandate,
        control_versions: ControlVersions,
        holder: Confirmation | None = None,
        goal: str | None = None,
    ) -> TokenResponse:
        """Check and record `mandate`, which was built at `control_versions`; return its token.

        Without `holder`, the token is still bound if the agent can have only one instance.
        """
        agent = self._control.get_tenant_config(mandate.tenant).config.agents.get(mandate.agent)
        if holder is None and agent and len(agent.keys) == 1 and not agent.workloads:
            holder = Confirmation(jwk=Jwk.from_key_id(agent.keys[0]))
        token = Token.issue(mandate, generate_salt(), holder, self._get_unix_time())
        verified_token = VerifiedToken(
            token, mandate, mandate.to_disclosures(token.salt), build_mandate_scopes(mandate)
        )
        self.check_mandate(verified_token, token.key)

        goal_disclosures = Disclosures.bind({} if goal is None else {"goal": goal})
        pending = _PendingMandate(
            verified_token,
            control_versions,
            _create_issued_event(mandate),
            verified_token.disclosures | goal_disclosures,
        )
        is_new = await self._mandate_batcher.submit(pending)
        if not is_new:
            raise RefusalError(ErrorCode.CONFLICT, "this proof has been used; make a new one")
        return self._build_token_response(token)

    def reissue_token(self, token: Token, holder: Confirmation) -> TokenResponse:
        """Return a new token for the mandate of `token`, bound to `holder`. It checks nothing."""
        new_token = Token.issue(token.mandate, token.salt, holder, self._get_unix_time())
        return self._build_token_response(new_token)

    def _get_unix_time(self) -> int:
        return int(self._clock().timestamp())

    def _build_token_response(self, token: Token) -> TokenResponse:
        return TokenResponse(
            access_token=token.sign(self._keyring.key), expires_in=token.exp - token.iat
        )

    async def _record_mandates(self, batch: list[_PendingMandate]) -> list[bool]:
        """Record `batch`, and return whether each mandate was new.

        If the fence is newer than the control versions of any mandate, the whole batch fails.
        """
        rows = [_build_mandate_values(pending) for pending in batch]
        identity_scopes = [
            key for pending in batch for key in _list_identity_scopes(pending.verified_token)
        ]
        oldest_versions = min(
            (pending.control_versions for pending in batch),
            key=lambda versions: (versions.revocations, versions.directory),
        )
        results = []
        async with self._transactions.begin_fenced(oldest_versions) as unit_of_work:
            new_ids = await repository.insert_mandates(unit_of_work, rows)
            await record_known_scopes(unit_of_work, identity_scopes)
            for pending in batch:
                event = pending.event
                is_new = event.mandate in new_ids
                results.append(is_new)
                if is_new:
                    # An id that occurs twice in the batch is new only the first time.
                    new_ids.remove(event.mandate)
                    tenant = pending.verified_token.mandate.tenant
                    unit_of_work.emit_event(
                        event, tenant, event.task, pending.disclosures, trace_id=event.task
                    )
        return results
