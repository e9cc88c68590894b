"""After a restore: claims again what Kafka shows to have started.

No effect is then repeated, and budgets, labels and counts still hold.
"""

from dataclasses import replace
from typing import Any, override

from remit_contracts.events import SignedEvent
from remit_contracts.intents import FINAL_STATES
from remit_executor import repository
from remit_executor.job_payloads import ExecutionJob, ExecutionJobRepository, get_compiled_tool
from remit_executor.state_machine import ProgressRecovered, compute_transition
from remit_executor.write_batch import ExecutionWriteBatch, list_reserved_accounts
from remit_rules.budgets import Charge, compute_charges
from remit_rules.evaluation_context import EvaluationContext
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.db.locks import AdvisoryLock, acquire_transaction_lock
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.jobs.action_job import get_action, get_scope_keys
from remit_runtime.jobs.repository import iterate_job_id_pages
from remit_runtime.messaging.consumer_group import ConsumerGroup
from remit_runtime.recovery.repository import (
    RecoveredAction,
    list_recovered_compensations,
    load_recovered_actions,
    save_recovered_steps,
)
from remit_runtime.recovery.restore_detector import RecoveryHandler


class ExecutorRecovery(RecoveryHandler):
    """Brings jobs, claims and accounts in line with the executor's own lost events."""

    def __init__(
        self,
        database: Database,
        transactions: TransactionManager,
        control: ControlStateFollower,
        jobs: ExecutionJobRepository,
        commands: ConsumerGroup,
        clock: Clock,
    ) -> None:
        self._database = database
        self._transactions = transactions
        self._control = control
        self._state = control.state
        self._jobs = jobs
        self._commands = commands
        self._clock = clock

    @override
    async def apply_lost_events(self, events: list[SignedEvent[Any]]) -> None:
        """Store how far each action had got."""
        async with self._database.connect() as connection:
            await save_recovered_steps(connection, events)

    @override
    async def reconcile_state(self, *, is_older_than_retention: bool) -> None:
        """Enqueue the missed commands, and then advance every job that is behind its events."""
        await self._control.wait_for_barrier()
        await self._commands.handle_missed_records()
        async for job_ids in iterate_job_id_pages(self._database):
            await self._reconcile_jobs(job_ids, is_older_than_retention=is_older_than_retention)
        await self._restore_compensations()
        # The gate reads labels without a lock. A claim that read them too early must end now,
        # while it still cannot commit.
        async with self._transactions.begin() as unit_of_work:
            await acquire_transaction_lock(unit_of_work, AdvisoryLock.FENCE)

    async def _reconcile_jobs(self, job_ids: list[str], *, is_older_than_retention: bool) -> None:
        async with self._transactions.begin() as unit_of_work:
            progress_by_id = await load_recovered_actions(unit_of_work, job_ids)
            outdated_jobs = []
            for job in await self._jobs.load_jobs(unit_of_work, job_ids, lock=True):
                progress = progress_by_id.get(job.id)
                is_behind = progress.step > job.payload.step if progress else False
                if is_behind or (progress is None and is_older_than_retention):
                    outdated_jobs.append(job)
            account_ids = list_reserved_accounts(outdated_jobs)
            for job in outdated_jobs:
                account_ids += [charge.account for charge in self._compute_unpaid_charges(job)]
            batch = ExecutionWriteBatch(unit_of_work, self._jobs)
            await batch.lock_accounts(account_ids, self._clock())
            for job in outdated_jobs:
                self._advance_job(batch, job, progress_by_id.get(job.id))
            await batch.write_changes()

    def _compute_unpaid_charges(self, job: ExecutionJob) -> list[Charge]:
        payload = job.payload
        if payload.attempt or payload.compensation or not get_compiled_tool(job, self._state):
            return []
        context = EvaluationContext.create(get_action(job), self._state, None, self._clock())
        return compute_charges(context)

    def _advance_job(
        self, batch: ExecutionWriteBatch, job: ExecutionJob, progress: RecoveredAction | None
    ) -> None:
        """Apply `progress`. None means that the events are gone, so an attempt may have run."""
        tenant_config = self._state.tenants[job.tenant]
        tool = get_compiled_tool(job, self._state)
        attempt = max(job.payload.attempt, progress.attempt if progress else 1)
        if attempt > job.payload.attempt:
            job = batch.record_attempt(job, get_action(job), tenant_config)
        payload = job.payload
        if attempt and not payload.attempt and not payload.compensation:
            is_read = tool is not None and tool.definition.is_read
            batch.add_claim(job, get_scope_keys(job), self._clock(), is_read=is_read)
            charges = self._compute_unpaid_charges(job)
            reservations = tuple(batch.ledger.add_charge(charge) for charge in charges)
            payload = replace(payload, reservations=reservations)

        deadline = payload.deadline or self._clock()
        if progress:
            payload = replace(payload, step=progress.step)
            deadline = progress.deadline or deadline
        trigger = ProgressRecovered(attempt, deadline, tool.digest if tool else None)
        job = job.with_payload(compute_transition(payload, trigger).payload)
        if progress and progress.state in FINAL_STATES:
            if progress.state == "succeeded" and not payload.compensation:
                batch.history.record_success(get_action(job), tenant_config)
            batch.store_final_state(job, progress.state)
        elif progress and progress.is_finished:
            batch.delete_job(job)
        else:
            batch.reschedule_job(job, "now")

    async def _restore_compensations(self) -> None:
        async with self._transactions.begin() as unit_of_work:
            events = await list_recovered_compensations(unit_of_work)
            action_ids = [event.action for event in events]
            progress_by_id = await load_recovered_actions(unit_of_work, action_ids)
            for event in events:
                progress = progress_by_id[event.action]
                state = progress.state if progress.is_finished else "unknown"
                await repository.restore_compensation(unit_of_work, event, state)
