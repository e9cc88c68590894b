"""The policy service's part of a kill switch: checking its scope, and ending the work under it."""

from datetime import datetime
from typing import override

from remit_contracts.events.control import PurgeReport
from remit_contracts.scope_kinds import ScopeKind
from remit_policy.decisions import DecisionInput, DecisionService
from remit_policy.job_payloads import QUEUED_PURGE_KIND, PolicyJobPayload
from remit_rules.control_state import ControlState
from remit_rules.tombstones import ScopeKey, Tombstone, build_scope_key
from remit_runtime.control.purge import Purger
from remit_runtime.control.repository import find_known_scopes
from remit_runtime.control.routes import ScopeFinder
from remit_runtime.db.engine import Database
from remit_runtime.jobs.action_job import get_action
from remit_runtime.jobs.deliveries import DeliveryQueue
from remit_runtime.jobs.repository import JobRepository


class PolicyPurger(Purger):
    """Ends the waiting actions and the notifications that a tombstone covers."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        decisions: DecisionService,
        notifications: DeliveryQueue,
        database: Database,
        state: ControlState,
    ) -> None:
        self._jobs = jobs
        self._decisions = decisions
        self._notifications = notifications
        self._database = database
        self._state = state

    @override
    async def purge_work(self, tombstone: Tombstone, fenced_at: datetime) -> PurgeReport:
        """Decide each revoked action again, which refuses it. A pass that finds none is `done`."""
        is_done = True
        async for jobs in self._jobs.iterate_by_scope(self._database, tombstone.key):
            revoked_jobs = [job for job in jobs if self._state.find_tombstone(get_action(job))]
            if revoked_jobs:
                batch = [DecisionInput(job, facts=None) for job in revoked_jobs]
                await self._decisions.decide_queued_jobs(batch)
                is_done = False
        await self._notifications.purge_deliveries(tombstone)
        return PurgeReport(done=is_done)

    @override
    async def count_work(self, scope_key: ScopeKey) -> dict[str, int]:
        """Count the waiting actions that have `scope_key`."""
        async with self._database.connect() as connection:
            return await self._jobs.count_by_scope(connection, scope_key, QUEUED_PURGE_KIND)


class ApproverScopeFinder(ScopeFinder):
    """Looks up the people who have voted, whose keys are recorded with each vote."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @override
    async def find_scope_keys(self, tenant: str, kind: ScopeKind, scope_id: str) -> list[str]:
        """Return the scope's key alone if it is recorded, and otherwise the nearest keys."""
        async with self._database.connect() as connection:
            return await find_known_scopes(connection, build_scope_key(tenant, kind, scope_id))
