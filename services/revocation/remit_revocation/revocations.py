"""Records tombstones, lifts and orders to compensate on the revocations topic."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from remit_contracts import limits
from remit_contracts.api_schemas import CompensateRequest, RevokeRequest
from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import Event
from remit_contracts.events.control import (
    CompensationOrdered,
    Scope,
    TombstoneLifted,
    TombstoneRecorded,
    UndoOrder,
)
from remit_contracts.identity import AGENT_ISSUER, RULE_ISSUER, AuthenticatedSubject, Subject
from remit_contracts.mandates import Mandate
from remit_contracts.types import generate_id
from remit_revocation import repository
from remit_revocation.containment import ContainmentTracker, create_report, get_revocation
from remit_revocation.repository import StoredRevocation
from remit_revocation.scope_verifier import VerifiedScope
from remit_rules.compensation import validate_undo_period
from remit_rules.control_state import ControlState
from remit_rules.tombstones import build_scope_key
from remit_runtime.clock import Clock
from remit_runtime.control.repository import allocate_control_version, lock_control_version
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork

# Stored tombstone ids are derived from this text, so it must not change.
_OWN_MANDATE_ID_PREFIX = "given up"


class RevocationService:
    """Changes revocations. Every change locks the version counter first, and then its row."""

    def __init__(
        self,
        transactions: TransactionManager,
        state: ControlState,
        tracker: ContainmentTracker,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._state = state
        self._tracker = tracker
        self._clock = clock

    async def revoke_scope(
        self,
        tenant: str,
        request: RevokeRequest,
        verified_scope: VerifiedScope,
        caller: AuthenticatedSubject,
    ) -> StoredRevocation:
        """Record an operator's tombstone, and any order to compensate that comes with it."""
        async with self._transactions.begin() as unit_of_work:
            return await self._record_tombstone(
                unit_of_work, tenant, request, verified_scope, caller.subject, orderer=caller
            )

    async def revoke_own_mandate(self, mandate: Mandate, agent: str) -> StoredRevocation:
        """Record the tombstone of a mandate that `agent` holds or has delegated."""
        creator = Subject(issuer=AGENT_ISSUER, id=agent)
        scope = Scope(kind="mandate", id=mandate.id)
        request = RevokeRequest(id=derive_id(_OWN_MANDATE_ID_PREFIX, mandate.id), scope=scope)
        async with self._transactions.begin() as unit_of_work:
            # Every process keeps every tombstone in memory, so an agent's are limited.
            recent_count = await repository.count_recent_revocations(
                unit_of_work, mandate.tenant, creator.key, timedelta(hours=1)
            )
            if recent_count >= limits.REVOCATIONS_PER_AGENT_HOUR:
                detail = f"an agent may revoke {limits.REVOCATIONS_PER_AGENT_HOUR} mandates an hour"
                raise RefusalError(ErrorCode.OVERLOADED, detail)
            return await self._record_tombstone(
                unit_of_work, mandate.tenant, request, VerifiedScope(scope), creator
            )

    async def quarantine_agent(
        self, unit_of_work: UnitOfWork, tenant: str, agent: str, rule: str
    ) -> None:
        """Quarantine `agent` because the SOC rule `rule` fired, unless it is stopped already."""
        if self._state.tombstones.find_active([build_scope_key(tenant, "agent", agent)]):
            return
        scope = Scope(kind="agent", id=agent)
        request = RevokeRequest(scope=scope, quarantine=True, note=f"The SOC rule {rule} fired.")
        creator = Subject(issuer=RULE_ISSUER, id=rule)
        await self._record_tombstone(unit_of_work, tenant, request, VerifiedScope(scope), creator)

    async def order_compensation(
        self,
        tenant: str,
        tombstone_id: str,
        request: CompensateRequest,
        orderer: AuthenticatedSubject,
    ) -> StoredRevocation:
        """Order the effects under an existing tombstone to be undone."""
        async with self._transactions.begin() as unit_of_work:
            await lock_control_version(unit_of_work)
            revocation = await get_revocation(unit_of_work, tenant, tombstone_id, lock=True)
            if any(order.id == request.id for order in revocation.report.orders):
                return revocation
            if revocation.is_expired:
                detail = f"an effect can be undone for {limits.COPY_LIFE_DAYS} days"
                raise RefusalError(ErrorCode.CONFLICT, f"the kill switch has expired; {detail}")
            revocation = await self._emit_compensation_order(
                unit_of_work, revocation, request, orderer
            )
            return await self._tracker.save_revocation(unit_of_work, revocation)

    async def lift_tombstone(
        self, tenant: str, tombstone_id: str, note: str, lifted_by: Subject
    ) -> tuple[StoredRevocation, int]:
        """Lift a tombstone. Also return the version from which new work is accepted."""
        async with self._transactions.begin() as unit_of_work:
            last_version = await lock_control_version(unit_of_work)
            revocation = await get_revocation(unit_of_work, tenant, tombstone_id, lock=True)
            if revocation.report.lifted_at:
                return revocation, last_version
            version = await self._allocate_version(unit_of_work)
            event = TombstoneLifted(
                version=version, by=lifted_by, tombstone=tombstone_id, note=note
            )
            unit_of_work.emit_event(event, tenant, tombstone_id)
            changes = {"lifted_at": self._clock(), "lifted_by": lifted_by, "lift_note": note}
            revocation = replace(revocation, report=revocation.report.model_copy(update=changes))
            return await self._tracker.save_revocation(unit_of_work, revocation), version

    async def reissue_tombstone(self, unit_of_work: UnitOfWork, event: Event[Any]) -> None:
        """Record a tombstone again, because Kafka has another change with its version."""
        if not isinstance(event.data, TombstoneRecorded):
            return
        version = await self._allocate_version(unit_of_work)
        recorded = event.data.model_copy(update={"version": version})
        unit_of_work.emit_event(recorded, event.tenant, recorded.tombstone)
        report = create_report(recorded, event.time)
        revocation = StoredRevocation(event.tenant, version, version, report)
        await self._tracker.save_revocation(unit_of_work, revocation)

    async def _allocate_version(self, unit_of_work: UnitOfWork) -> int:
        return await allocate_control_version(unit_of_work, self._state.versions.revocations)

    async def _record_tombstone(
        self,
        unit_of_work: UnitOfWork,
        tenant: str,
        request: RevokeRequest,
        verified_scope: VerifiedScope,
        creator: Subject,
        orderer: AuthenticatedSubject | None = None,
    ) -> StoredRevocation:
        """Record a tombstone, or return the existing one if `request` is a retry."""
        tombstone_id = request.id or generate_id()
        scope = verified_scope.scope
        await lock_control_version(unit_of_work)
        existing = await repository.find_revocation(unit_of_work, tombstone_id)
        if existing is not None:
            is_same_request = (
                existing.tenant == tenant
                and existing.report.scope == scope
                and existing.report.quarantine == request.quarantine
            )
            if not is_same_request:
                raise RefusalError(ErrorCode.CONFLICT, "this id names another tombstone")
            return existing

        event = TombstoneRecorded(
            version=await self._allocate_version(unit_of_work),
            tombstone=tombstone_id,
            scope=scope,
            quarantine=request.quarantine,
            note=request.note,
            by=creator,
            unverified=verified_scope.is_unverified,
            ignore_case=verified_scope.ignores_case,
        )
        unit_of_work.emit_event(event, tenant, tombstone_id)
        report = create_report(event, self._clock())
        revocation = StoredRevocation(tenant, event.version, event.version, report)
        if request.compensate and orderer:
            revocation = await self._emit_compensation_order(
                unit_of_work, revocation, request.compensate, orderer
            )
        return await self._tracker.save_revocation(unit_of_work, revocation)

    async def _emit_compensation_order(
        self,
        unit_of_work: UnitOfWork,
        revocation: StoredRevocation,
        request: CompensateRequest,
        orderer: AuthenticatedSubject,
    ) -> StoredRevocation:
        """Emit the order, and return `revocation` with the order's version as its last."""
        validate_undo_period(revocation.report.scope, request.since)
        order = CompensationOrdered(
            version=await self._allocate_version(unit_of_work),
            by=orderer.subject,
            tombstone=revocation.report.tombstone,
            orderer=orderer,
            since=request.since,
            actions=request.actions,
        )
        unit_of_work.emit_event(order, revocation.tenant, order.tombstone)
        summary = UndoOrder(
            id=request.id or generate_id(),
            by=order.by,
            at=self._clock(),
            since=order.since,
            action_count=None if order.actions is None else len(order.actions),
        )
        orders = [*revocation.report.orders, summary]
        report = revocation.report.model_copy(update={"orders": orders})
        return replace(revocation, last_version=order.version, report=report)
