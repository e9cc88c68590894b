"""Erases business values, on request or by retention. Events and proofs never change."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from remit_contracts import limits
from remit_contracts.events.governance import EvidenceScope, ValuesErased
from remit_contracts.evidence_schemas import ErasureResponse
from remit_contracts.identity import Subject
from remit_contracts.types import parse_duration
from remit_evidence.repository.erasure import (
    ErasureCandidate,
    ErasureCriteria,
    erase_disclosures,
    list_action_candidates,
    list_mandate_candidates,
)
from remit_evidence.repository.logs import lock_existing_log
from remit_evidence.tables import MandateRow
from remit_rules.tombstones import build_scope_key
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.connection import Connection
from remit_runtime.db.locks import AdvisoryLock, acquire_transaction_lock
from remit_runtime.db.transactions import TransactionManager

_RETENTION_INTERVAL_S = 3600

_CandidateLoader = Callable[[Connection, ErasureCriteria, str], Awaitable[list[ErasureCandidate]]]


@dataclass
class _ErasureCounts:
    erased: int = 0
    on_hold: int = 0
    unfinished: int = 0


class Eraser:
    """Erases the values of finished actions and ended mandates that have no legal hold."""

    def __init__(
        self, transactions: TransactionManager, control: ControlStateFollower, clock: Clock
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._clock = clock

    async def erase_scope(
        self, tenant: str, scope: EvidenceScope, requested_by: Subject
    ) -> ErasureResponse:
        """Erase everything in `scope` that can be erased now."""
        return await self._erase_matches(
            ErasureCriteria(tenant, scope, self._clock(), requested_by)
        )

    async def apply_retention(self) -> None:
        """Erase expired values, then wait for an hour or until a configuration changes."""
        control = self._control
        await control.wait_for_barrier()
        tenant_configs = dict(control.state.tenants)
        for tenant, tenant_config in tenant_configs.items():
            retention_period = tenant_config.config.retention.values
            if retention_period:
                cutoff = self._clock() - parse_duration(retention_period)
                scope = EvidenceScope(kind="tenant")
                await self._erase_matches(ErasureCriteria(tenant, scope, cutoff, requested_by=None))
        await control.changed.wait_until(
            lambda: control.state.tenants != tenant_configs, _RETENTION_INTERVAL_S
        )

    async def _erase_matches(self, criteria: ErasureCriteria) -> ErasureResponse:
        # Actions come first, because a mandate is kept while its task has an unerased action.
        action_counts = await self._erase_pages(
            criteria,
            list_action_candidates,
            lambda ids: ValuesErased(actions=ids, mandates=[], by=criteria.requested_by),
        )
        mandate_counts = await self._erase_pages(
            criteria,
            self._load_mandate_candidates,
            lambda ids: ValuesErased(actions=[], mandates=ids, by=criteria.requested_by),
        )
        return ErasureResponse(
            actions=action_counts.erased,
            mandates=mandate_counts.erased,
            held=action_counts.on_hold + mandate_counts.on_hold,
            unfinished=action_counts.unfinished + mandate_counts.unfinished,
        )

    async def _erase_pages(
        self,
        criteria: ErasureCriteria,
        load_candidates: _CandidateLoader,
        create_event: Callable[[list[str]], ValuesErased],
    ) -> _ErasureCounts:
        """Erase the eligible candidates, with one transaction and one event for each page."""
        tenant = criteria.tenant
        counts = _ErasureCounts()
        after_id = ""
        while True:
            async with self._transactions.begin() as unit_of_work:
                # With this lock, a hold applies to every erasure that commits after it.
                await acquire_transaction_lock(unit_of_work, AdvisoryLock.LEGAL_HOLDS, tenant)
                candidates = await load_candidates(unit_of_work, criteria, after_id)
                without_hold = [candidate for candidate in candidates if not candidate.has_hold]
                erasable_ids = [candidate.id for candidate in without_hold if candidate.is_finished]
                if erasable_ids:
                    erasure = create_event(erasable_ids)
                    await lock_existing_log(unit_of_work, tenant)
                    event_id = unit_of_work.emit_event(erasure, tenant, partition_key=tenant)
                    await erase_disclosures(unit_of_work, tenant, erasure, event_id)
            counts.erased += len(erasable_ids)
            counts.on_hold += len(candidates) - len(without_hold)
            counts.unfinished += len(without_hold) - len(erasable_ids)
            if len(candidates) < limits.PAGE_ROWS:
                return counts
            after_id = candidates[-1].id

    async def _load_mandate_candidates(
        self, connection: Connection, criteria: ErasureCriteria, after_id: str
    ) -> list[ErasureCandidate]:
        rows = await list_mandate_candidates(connection, criteria, after_id)
        return [
            ErasureCandidate(
                mandate.id, has_hold, is_finished=not is_in_use and self._has_mandate_ended(mandate)
            )
            for mandate, has_hold, is_in_use in rows
        ]

    def _has_mandate_ended(self, mandate: MandateRow) -> bool:
        """Return whether `mandate` is unusable. Replaying any later action would need its value."""
        scope_keys = [
            build_scope_key(mandate.tenant, "tenant"),
            build_scope_key(mandate.tenant, "task", mandate.task),
            build_scope_key(mandate.tenant, "subject", mandate.subject),
            build_scope_key(mandate.tenant, "mandate", mandate.id),
        ]
        tombstones = self._control.state.tombstones.find_active(scope_keys)
        is_revoked = any(not tombstone.quarantine for tombstone in tombstones)
        return mandate.expires_at < self._clock() or is_revoked
