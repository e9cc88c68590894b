"""Moves each revocation through its stages: recorded, fenced and contained.

A revocation is `recorded` once its tombstone is stored, and `fenced` once the executor enforces it
on every new attempt. It is `contained` once every service has purged the work under its scope.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from functools import partial

from remit_contracts import topics
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.events import SignedEvent
from remit_contracts.events.control import (
    PurgeReported,
    Revocation,
    RevocationAdvanced,
    TombstoneRecorded,
)
from remit_revocation import repository
from remit_revocation.repository import StoredRevocation
from remit_rules.tombstones import Tombstone
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import lock_control_version
from remit_runtime.db.connection import Connection
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.metrics import FENCE_SECONDS, UNFENCED_AGE
from remit_runtime.recovery.database_guard import DatabaseGuard

_FENCE_WAIT_S = 5


def create_report(
    event: TombstoneRecorded, recorded_at: datetime, lifted_at: datetime | None = None
) -> Revocation:
    """Return the containment report of a tombstone, at its first stage."""
    return Revocation(
        tombstone=event.tombstone,
        scope=event.scope,
        quarantine=event.quarantine,
        note=event.note,
        by=event.by,
        unverified=event.unverified,
        stage="recorded",
        recorded_at=recorded_at,
        lifted_at=lifted_at,
    )


async def get_revocation(
    connection: Connection, tenant: str, tombstone_id: str, *, lock: bool = False
) -> StoredRevocation:
    """Return a revocation of `tenant`. Refuse an id that is unknown or another tenant's."""
    revocation = await repository.find_revocation(connection, tombstone_id, lock=lock)
    if revocation is None or revocation.tenant != tenant:
        raise RefusalError(ErrorCode.NOT_FOUND, "there is no such kill switch")
    return revocation


class ContainmentTracker:
    """Keeps each containment report up to date with the fence and the services' purges."""

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        database_guard: DatabaseGuard,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._database_guard = database_guard
        self._clock = clock
        self._database_identity: str | None = None
        self._handled_fence_version: int | None = None

    def compute_current_report(self, revocation: StoredRevocation) -> Revocation:
        """Return the report at its present stage. It is contained only if every service says so."""
        report = revocation.report
        purges = report.services
        # The executor's report must also cover any order to compensate, which has a later version.
        is_complete = (
            all(name in purges and purges[name].done for name in topics.PURGING_SERVICES)
            and purges["executor"].through >= revocation.last_version
        )
        if report.stage == "recorded" and self._get_enforced_version() >= revocation.version:
            fenced_at = self._control.find_fence_time(revocation.version)
            report = report.model_copy(update={"stage": "fenced", "fenced_at": fenced_at})
        if report.stage == "fenced" and is_complete:
            report = report.model_copy(update={"stage": "contained", "contained_at": self._clock()})
        return report.model_copy(update={"complete": is_complete and report.stage == "contained"})

    async def save_revocation(
        self, unit_of_work: UnitOfWork, revocation: StoredRevocation
    ) -> StoredRevocation:
        """Store `revocation` at its present stage, emit any advance, and return it."""
        old_report = revocation.report
        report = self.compute_current_report(revocation)
        if report.stage != old_report.stage or (report.complete and not old_report.complete):
            event = RevocationAdvanced(revocation=report)
            unit_of_work.emit_event(event, revocation.tenant, report.tombstone)
        if report.fenced_at and not old_report.fenced_at:
            duration_s = (report.fenced_at - report.recorded_at).total_seconds()
            unit_of_work.after_commit.append(partial(FENCE_SECONDS.observe, duration_s))
        revocation = replace(revocation, report=report)
        await repository.save_revocation(unit_of_work, revocation)
        return revocation

    async def apply_purge_reports(
        self, unit_of_work: UnitOfWork, events: list[SignedEvent[PurgeReported]]
    ) -> None:
        """Add each service's report to its revocation, unless a later one is there already."""
        tombstones_by_id = self._control.state.tombstones.by_id
        # A report can outlive its tombstone, which has then expired.
        events = [event for event in events if event.data.tombstone in tombstones_by_id]
        await self._restore_missing_rows(
            unit_of_work, [tombstones_by_id[event.data.tombstone] for event in events]
        )
        for signed_event in sorted(events, key=lambda signed_event: signed_event.data.tombstone):
            event = signed_event.event
            revocation = await get_revocation(
                unit_of_work, event.tenant, event.data.tombstone, lock=True
            )
            purges = revocation.report.services
            purge = event.data.purge
            if event.service not in purges or purge.sequence > purges[event.service].sequence:
                changes = {"services": purges | {event.service: purge}}
                report = revocation.report.model_copy(update=changes)
                await self.save_revocation(unit_of_work, replace(revocation, report=report))

    async def follow_fence(self) -> None:
        """Wait for the fence to move, and mark the revocations that it has passed as fenced."""
        await self._control.changed.wait_until(
            lambda: self._get_enforced_version() != self._handled_fence_version, _FENCE_WAIT_S
        )
        fence_version = self._get_enforced_version()
        database_identity = self._database_guard.verified_identity
        is_same_database = database_identity == self._database_identity
        stored_version = (self._handled_fence_version or 0) if is_same_database else 0
        tombstones = self._control.state.tombstones.list_changed_since(stored_version)
        async with self._transactions.begin() as unit_of_work:
            await self._restore_missing_rows(unit_of_work, tombstones)
            revocations = await repository.lock_unfenced_revocations(unit_of_work, fence_version)
            for revocation in revocations:
                await self.save_revocation(unit_of_work, revocation)
            unfenced_age_s = await repository.get_unfenced_age_s(unit_of_work)
        UNFENCED_AGE.set(unfenced_age_s)
        self._handled_fence_version = fence_version
        self._database_identity = database_identity

    def _get_enforced_version(self) -> int:
        return self._control.get_enforced_versions().revocations

    async def _restore_missing_rows(
        self, unit_of_work: UnitOfWork, tombstones: Collection[Tombstone]
    ) -> None:
        """Store again those `tombstones` that a restored database lost. They stayed in force."""
        tombstone_ids = {tombstone.id for tombstone in tombstones}
        if await repository.find_stored_ids(unit_of_work, tombstone_ids) == tombstone_ids:
            return
        await lock_control_version(unit_of_work)
        missing_ids = tombstone_ids - await repository.find_stored_ids(unit_of_work, tombstone_ids)
        for tombstone in tombstones:
            if tombstone.id not in missing_ids or tombstone.recorded is None:
                continue
            missing_ids.remove(tombstone.id)
            report = create_report(tombstone.recorded, tombstone.recorded_at, tombstone.lifted_at)
            revocation = StoredRevocation(
                tombstone.tenant, tombstone.version, tombstone.last_version, report
            )
            await self.save_revocation(unit_of_work, revocation)
