"""Keeps an action from being decided twice after the database is restored to an earlier point."""

from dataclasses import replace
from typing import Any, override

from remit_contracts.events import SignedEvent
from remit_policy.job_payloads import PolicyJob, PolicyJobPayload
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.jobs.repository import JobRepository, iterate_job_id_pages
from remit_runtime.recovery.repository import load_recovered_actions, save_recovered_steps
from remit_runtime.recovery.restore_detector import RecoveryHandler


async def apply_recovered_steps(connection: Connection, jobs: list[PolicyJob]) -> list[PolicyJob]:
    """Omit the jobs that finished before a restore, and advance the others to their last step."""
    recovered_actions = await load_recovered_actions(connection, [job.id for job in jobs])
    remaining_jobs = []
    for job in jobs:
        recovered = recovered_actions.get(job.id)
        if recovered is None or recovered.step <= job.payload.step:
            remaining_jobs.append(job)
        elif not recovered.is_finished:
            payload = replace(job.payload, step=recovered.step, pending_approval=None)
            remaining_jobs.append(job.with_payload(payload))
    return remaining_jobs


class PolicyRecoveryHandler(RecoveryHandler):
    """Reconciles the stored jobs with the events that the service published before a restore."""

    def __init__(
        self,
        jobs: JobRepository[PolicyJobPayload],
        database: Database,
        transactions: TransactionManager,
    ) -> None:
        self._jobs = jobs
        self._database = database
        self._transactions = transactions

    @override
    async def apply_lost_events(self, events: list[SignedEvent[Any]]) -> None:
        """Store the last step of each action in `events`."""
        async with self._database.connect() as connection:
            await save_recovered_steps(connection, events)

    @override
    async def reconcile_state(self, *, is_older_than_retention: bool) -> None:
        """Delete the jobs that had finished, and requeue all others."""
        async for job_ids in iterate_job_id_pages(self._database):
            async with self._transactions.begin() as unit_of_work:
                jobs = await self._jobs.load_jobs(unit_of_work, job_ids, lock=True)
                remaining_jobs = await apply_recovered_steps(unit_of_work, jobs)
                await self._jobs.save_jobs(unit_of_work, remaining_jobs)
                finished_ids = set(job_ids) - {job.id for job in remaining_jobs}
                await self._jobs.delete_jobs(unit_of_work, list(finished_ids))
