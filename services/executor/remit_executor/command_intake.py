"""Turns the policy service's commands into jobs."""

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import CommandIssued
from remit_executor import repository
from remit_executor.direct_claims import DirectClaimer
from remit_executor.job_payloads import (
    ExecutionJob,
    ExecutionJobPayload,
    ExecutionJobRepository,
    find_job_tombstone,
)
from remit_rules.control_state import ControlState
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import create_action_job, get_expiry_time, get_scope_keys
from remit_runtime.jobs.job import replace
from remit_runtime.jobs.scheduler import JobScheduler


class CommandIntake:
    """Enqueues each action at most once."""

    def __init__(
        self,
        state: ControlState,
        jobs: ExecutionJobRepository,
        scheduler: JobScheduler[ExecutionJobPayload],
        claimer: DirectClaimer,
    ) -> None:
        self._state = state
        self._jobs = jobs
        self._scheduler = scheduler
        self._claimer = claimer

    async def enqueue_commands(
        self,
        unit_of_work: UnitOfWork,
        commands: list[SignedEvent[CommandIssued]],
        *,
        may_claim: bool,
    ) -> None:
        """Enqueue each command whose action has no claim, and no job at that step or later.

        With `may_claim`, those that can start now go through the gate in this transaction.
        """
        jobs_by_id = {
            command.data.action: create_action_job(command, ExecutionJobPayload, self._state)
            for command in commands
        }
        if not jobs_by_id:
            return
        existing_actions = await repository.find_existing_actions(unit_of_work, list(jobs_by_id))
        duplicate_ids = {
            action.id
            for action in existing_actions
            if action.step is None or action.step >= jobs_by_id[action.id].payload.step
        }
        # Only a restored database still has the job of an action that returned to the policy
        # service and has now been issued again.
        outdated_ids = [action.id for action in existing_actions if action.id not in duplicate_ids]
        await self._jobs.delete_jobs(unit_of_work, outdated_ids)
        new_jobs = [
            self._apply_start_time(job)
            for job in jobs_by_id.values()
            if job.id not in duplicate_ids
        ]
        if may_claim:
            new_jobs = await self._claimer.claim_jobs(unit_of_work, new_jobs)
        await self._scheduler.enqueue_jobs(unit_of_work, new_jobs, get_scope_keys)

    def _apply_start_time(self, job: ExecutionJob) -> ExecutionJob:
        """Delay a scheduled job until its start time, or until the gate would refuse it anyway."""
        request = job.payload.request
        if request.start_at is None or find_job_tombstone(job, self._state):
            return job
        due_at = min(request.start_at, get_expiry_time(job))
        return replace(job, due_at=due_at, tag="scheduled")
