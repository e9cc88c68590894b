"""After the fence: cancels a tombstone's waiting jobs, and follows its attempts in flight."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import get_args, override

from remit_contracts import limits
from remit_contracts.events.control import Compensation, PurgeReport, UndoOutcome, classify_undo
from remit_executor import repository
from remit_executor.compensation import EARLIEST_TIME, Compensator
from remit_executor.gate import Gate
from remit_executor.gate_requests import GateRequest
from remit_executor.job_payloads import ExecutionJobRepository, find_job_tombstone
from remit_executor.repository import CoveredClaim
from remit_executor.state_machine import may_start_attempt
from remit_rules.tombstones import ScopeKey, Tombstone
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.purge import Purger
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager


def _build_report(
    tombstone: Tombstone, claims: list[CoveredClaim], *, is_done: bool
) -> PurgeReport:
    """Summarize `claims`. Unfinished entries come first, since each list is truncated."""
    in_flight = [
        claim
        for claim in claims
        if claim.ended_at is None or claim.ended_at >= tombstone.recorded_at
    ]
    in_flight.sort(key=lambda claim: claim.ended_at is not None)
    effects = [claim for claim in claims if claim.state == "succeeded" and not claim.is_read]
    compensations = {
        claim.id: Compensation(action=claim.compensation_id, state=claim.compensation_state)
        for claim in sorted(effects, key=lambda claim: claim.compensation_state == "succeeded")
        if claim.compensation_id and claim.compensation_state
    }
    outcome_counts = Counter(classify_undo(undo.state) for undo in compensations.values())
    irreversible_ids = [
        claim.id for claim in effects if not claim.is_reversible and not claim.compensation_id
    ]
    max_rows = limits.REPORT_ROWS
    return PurgeReport(
        done=is_done,
        in_flight={claim.id: claim.state for claim in in_flight[:max_rows]},
        completed=[claim.id for claim in effects[:max_rows]],
        compensated=dict(list(compensations.items())[:max_rows]),
        irreversible=irreversible_ids[:max_rows],
        totals={
            "in_flight": len(in_flight),
            "completed": len(effects),
            **{outcome: outcome_counts[outcome] for outcome in get_args(UndoOutcome)},
            "irreversible": len(irreversible_ids),
        },
    )


class ExecutorPurger(Purger):
    """The executor's part of containment."""

    def __init__(
        self,
        database: Database,
        transactions: TransactionManager,
        control: ControlStateFollower,
        jobs: ExecutionJobRepository,
        gate: Gate,
        compensator: Compensator,
    ) -> None:
        self._database = database
        self._transactions = transactions
        self._control = control
        self._state = control.state
        self._jobs = jobs
        self._gate = gate
        self._compensator = compensator

    @override
    async def count_work(self, scope_key: ScopeKey) -> dict[str, int]:
        """Count the jobs under `scope_key` by what they wait for."""
        async with self._database.connect() as connection:
            return await self._jobs.count_by_scope(connection, scope_key, "queued")

    @override
    async def purge_work(self, tombstone: Tombstone, fenced_at: datetime) -> PurgeReport:
        """Cancel waiting jobs, advance any compensation, and report on the tombstone's claims."""
        had_waiting_jobs = await self._cancel_queued_jobs(tombstone)
        await self._record_covered_claims(tombstone, fenced_at)
        async with self._database.connect() as connection:
            claims = await repository.list_covered_claims(connection, tombstone.id)
        is_compensated = await self._compensator.advance_compensation(tombstone, claims)
        # A quarantine lets reads continue, so it does not wait for them.
        have_claims_ended = all(
            claim.ended_at for claim in claims if not (claim.is_read and tombstone.quarantine)
        )
        is_done = not had_waiting_jobs and is_compensated and have_claims_ended
        return _build_report(tombstone, claims, is_done=is_done)

    async def _cancel_queued_jobs(self, tombstone: Tombstone) -> bool:
        """Have the gate refuse each job that could still start. Return whether there were any."""
        had_waiting_jobs = False
        async for jobs in self._jobs.iterate_by_scope(self._database, tombstone.key):
            requests = [
                GateRequest(job)
                for job in jobs
                if may_start_attempt(job.payload) and find_job_tombstone(job, self._state)
            ]
            if requests:
                await self._control.yield_to_fence()
                await self._gate.claim_attempts(requests)
                had_waiting_jobs = True
        return had_waiting_jobs

    async def _record_covered_claims(self, tombstone: Tombstone, fenced_at: datetime) -> None:
        """Find the claims to follow. None is added after the fence, so one scan is enough."""
        covers_whole_history = tombstone.scope.kind in ("task", "mandate")
        start_times = [EARLIEST_TIME if covers_whole_history else fenced_at]
        start_times += [order.since or EARLIEST_TIME for order in tombstone.orders.values()]
        async with self._transactions.begin() as unit_of_work:
            if await repository.insert_scan(unit_of_work, tombstone):
                await repository.insert_covered_claims(
                    unit_of_work, tombstone, min(start_times), fenced_at
                )

    @override
    async def delete_purge_rows(
        self, connection: Connection, tombstone_ids: Collection[str]
    ) -> None:
        """Forget which claims `tombstone_ids` covered."""
        await repository.delete_covered_claims(connection, tombstone_ids)
