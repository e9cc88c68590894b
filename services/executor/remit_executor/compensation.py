"""Starts the compensations that an operator ordered under a tombstone."""

from datetime import UTC, datetime, timedelta
from itertools import groupby

from remit_contracts import limits
from remit_contracts.canonical_json import derive_id
from remit_contracts.disclosures import Disclosures
from remit_contracts.events.actions import CompensationBegun
from remit_contracts.intents import FINAL_STATES
from remit_executor import repository
from remit_executor.compensation_snapshots import CompensationSnapshot
from remit_executor.job_payloads import (
    CompensationTarget,
    ExecutionJob,
    ExecutionJobPayload,
    ExecutionJobRepository,
)
from remit_executor.repository import CoveredClaim
from remit_executor.write_batch import ExecutionWriteBatch
from remit_rules.compensation import UndoOrders, build_undo_scopes
from remit_rules.tombstones import Tombstone
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.jobs.action_job import emit_step_event
from remit_runtime.jobs.job import FairnessKey, Job
from remit_runtime.jobs.scheduler import JobScheduler

EARLIEST_TIME = datetime.min.replace(tzinfo=UTC)


def _is_unfinished(claim: CoveredClaim) -> bool:
    if claim.ended_at is None:
        return True
    return claim.compensation_id is not None and claim.compensation_state not in FINAL_STATES


def _create_compensation_job(
    job_id: str, snapshot: CompensationSnapshot, target: CompensationTarget
) -> ExecutionJob:
    payload = ExecutionJobPayload(
        request=snapshot.work.request,
        trace=snapshot.work.trace,
        step=0,
        fact_origins=snapshot.work.fact_origins,
        compensation=target,
    )
    disclosures = Disclosures.unpack(snapshot.values.encode())
    return Job(job_id, snapshot.tenant, FairnessKey.parse(snapshot.lane), payload, disclosures)


class Compensator:
    """Undoes each task's effects one at a time, the latest first."""

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        jobs: ExecutionJobRepository,
        scheduler: JobScheduler[ExecutionJobPayload],
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._jobs = jobs
        self._scheduler = scheduler

    async def advance_compensation(self, tombstone: Tombstone, claims: list[CoveredClaim]) -> bool:
        """Start the next undo of each idle task. Return True once nothing is left to undo.

        `claims` are ordered by task, and then newest first.
        """
        if not tombstone.orders:
            return True
        orders = UndoOrders(tombstone)
        # A failed undo runs again only under a later order, which can be another tombstone's.
        all_orders = self._control.state.tombstones.index_orders()
        has_busy_task = False
        next_undos: list[tuple[CoveredClaim, str]] = []
        for _, group in groupby(claims, key=lambda claim: claim.task):
            task_claims = list(group)
            if any(_is_unfinished(claim) for claim in task_claims):
                has_busy_task = True
                continue
            for claim in task_claims:
                if not claim.is_reversible or claim.compensation_state == "succeeded":
                    continue
                last_order = all_orders.get(claim.compensation_order_id or "")
                last_version = last_order.version if last_order else 0
                if order_id := orders.find_order_id(claim.id, claim.started_at, last_version):
                    next_undos.append((claim, order_id))
                    break
        if next_undos:
            await self._start_compensations(tombstone, next_undos[: limits.PAGE_ROWS])
        return not has_busy_task and not next_undos

    async def _start_compensations(
        self, tombstone: Tombstone, undos: list[tuple[CoveredClaim, str]]
    ) -> None:
        """Start an undo of each claim, under the order with the accompanying id."""
        state = self._control.state
        new_jobs = []
        scope_keys = {}
        control_versions = await self._control.wait_for_barrier()
        async with self._transactions.begin_fenced(control_versions) as unit_of_work:
            batch = ExecutionWriteBatch(unit_of_work, self._jobs)
            for claim, order_id in sorted(undos, key=lambda undo: undo[0].id):
                order = tombstone.orders[order_id]
                job_id = derive_id("undo", claim.id, order_id)
                snapshot_json = await repository.assign_compensation(
                    unit_of_work, claim, job_id, order_id
                )
                if snapshot_json is None:
                    continue
                snapshot = CompensationSnapshot.model_validate_json(snapshot_json)
                target = CompensationTarget(
                    original=claim.id,
                    object=snapshot.object,
                    tombstone=tombstone.id,
                    order=order_id,
                    start_by=unit_of_work.fence_time + timedelta(days=limits.COPY_LIFE_DAYS),
                )
                job = _create_compensation_job(job_id, snapshot, target)
                request = job.payload.request
                event = CompensationBegun(
                    action=job_id,
                    step=job.payload.next_step,
                    state="executing",
                    related=claim.id,
                    tombstone=tombstone.id,
                    order=order_id,
                    task=request.task,
                    tool=request.tool,
                    by=order.by,
                )
                new_jobs.append(emit_step_event(unit_of_work, job, event))
                scope_keys[job_id] = list(build_undo_scopes(job.tenant, request.tool, order, state))
                batch.add_claim(job, scope_keys[job_id], unit_of_work.fence_time, is_read=False)
            await batch.write_changes()
            await self._scheduler.enqueue_jobs(
                unit_of_work, new_jobs, lambda job: scope_keys[job.id]
            )
