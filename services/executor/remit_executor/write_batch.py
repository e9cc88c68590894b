"""The changes that one transaction makes to a batch of actions, written in a few statements."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from pydantic_core import from_json

from remit_contracts.error_codes import Reason
from remit_contracts.events.actions import ApprovedActionEnded
from remit_contracts.intents import State
from remit_executor import repository
from remit_executor.job_payloads import IN_DOUBT_TAG, ExecutionJob, ExecutionJobRepository, Phase
from remit_executor.tables import AccountRow, ClaimRow
from remit_rules.action import Action
from remit_rules.budgets import AccountId, Ledger
from remit_rules.compiled_config import CompiledTenantConfig
from remit_rules.history import HistoryLedger
from remit_rules.history_keys import HistoryKeys
from remit_runtime.db.bulk import dump_json
from remit_runtime.db.locks import AdvisoryLock, acquire_transaction_locks
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.history.repository import load_ledger, save_ledger
from remit_runtime.jobs.action_job import get_action, get_scope_keys
from remit_runtime.jobs.job import DueTime, replace

_TAGS_BY_PHASE: dict[Phase, str | None] = {
    "queued": None,
    "offered": "commands",
    "attempting": None,
    "doubting": IN_DOUBT_TAG,
}


def list_reserved_accounts(jobs: Iterable[ExecutionJob]) -> list[AccountId]:
    """Return the accounts in which `jobs` have reservations."""
    return [reservation.account for job in jobs for reservation in job.payload.reservations]


class ExecutionWriteBatch:
    """Collects changes until `write_changes`.

    The lock order is jobs, tasks, accounts, history, claims.
    If the jobs `are_new`, they have no rows yet, and one that ends never gets one.
    """

    def __init__(
        self, unit_of_work: UnitOfWork, jobs: ExecutionJobRepository, *, are_new: bool = False
    ) -> None:
        self._are_new = are_new
        self._scope_keys: dict[str, Iterable[str]] = {}
        self.unit_of_work = unit_of_work
        self.ledger = Ledger({}, 0)
        self.history = HistoryLedger()
        self._jobs = jobs
        self._stored_buckets: dict[AccountId, str] = {}
        self._rescheduled_jobs: list[ExecutionJob] = []
        self._running_jobs: list[ExecutionJob] = []
        self._deleted_job_ids: list[str] = []
        self._new_claims: list[dict[str, object]] = []
        self._ended_claims: list[dict[str, object]] = []
        self._failed_undos: list[dict[str, object]] = []

    async def lock_history(self, task_keys: Sequence[tuple[str, HistoryKeys]]) -> None:
        """Load history into `history`. Lock each task whose counts are read, so that they hold."""
        counted_tasks = {task for task, keys in task_keys if keys.counters}
        await acquire_transaction_locks(self.unit_of_work, AdvisoryLock.TASK_HISTORY, counted_tasks)
        self.history = await load_ledger(self.unit_of_work, [keys for _, keys in task_keys])

    async def lock_accounts(self, account_ids: Iterable[AccountId], current_time: datetime) -> None:
        """Lock accounts, and load them into `ledger`."""
        rows = await repository.lock_accounts(self.unit_of_work, account_ids)
        self._stored_buckets = {row.id: row.time_buckets for row in rows}
        accounts = {row.id: from_json(row.time_buckets) for row in rows}
        self.ledger = Ledger(accounts, int(current_time.timestamp() * 1000))

    def add_claim(
        self, job: ExecutionJob, scope_keys: Iterable[str], started_at: datetime, *, is_read: bool
    ) -> None:
        """Record that the action has started, so that no replayed command can start it again."""
        self._scope_keys[job.id] = scope_keys
        self._new_claims.append(
            {
                "id": job.id,
                "task": job.payload.request.task,
                "is_read": is_read,
                "state": "executing",
                "started_at": started_at,
            }
        )

    def record_attempt(
        self, job: ExecutionJob, action: Action, tenant_config: CompiledTenantConfig
    ) -> ExecutionJob:
        """Add the next attempt of `job` to its task's history, and return the changed job."""
        if job.payload.compensation:
            return job
        self.history.record_labels(action, tenant_config)
        keys = () if job.payload.attempt else self.history.record_start(action, tenant_config)
        return job.with_payload(replace(job.payload, started_keys=tuple(keys))) if keys else job

    def reschedule_job(self, job: ExecutionJob, due_at: DueTime) -> None:
        """Save `job`, and release it until `due_at`."""
        tag = _TAGS_BY_PHASE[job.payload.phase]
        self._rescheduled_jobs.append(replace(job, due_at=due_at, tag=tag))

    def mark_job_running(self, job: ExecutionJob, deadline: datetime) -> ExecutionJob:
        """Save `job` with its lease, and return it at its next version.

        If this process dies, the replica that takes the job at `deadline` puts it in doubt.
        """
        job = replace(job, due_at=deadline, tag=None)
        self._running_jobs.append(job)
        return job if self._are_new else replace(job, version=job.version + 1)

    def delete_job(self, job: ExecutionJob) -> None:
        """Delete `job`, and leave its claim and its reservations as they are."""
        self._deleted_job_ids.append(job.id)

    def finalize_action(
        self,
        job: ExecutionJob,
        state: State,
        compensation_snapshot: str | None = None,
        effect_attempts: list[int] | None = None,
        *,
        reason: Reason | None = None,
    ) -> None:
        """End the action, and tell the policy service if people approved it."""
        if job.payload.consent and job.payload.consent.votes:
            code = reason.code if reason else None
            event = ApprovedActionEnded(action=job.id, state=state, code=code)
            self.unit_of_work.emit_event(event, job.tenant, job.payload.request.task)
        if job.payload.compensation and reason:
            self._failed_undos.append({"id": job.id, "failure_reason": reason.model_dump_json()})
        self.store_final_state(job, state, compensation_snapshot, effect_attempts)

    def store_final_state(
        self,
        job: ExecutionJob,
        state: str,
        compensation_snapshot: str | None = None,
        effect_attempts: list[int] | None = None,
    ) -> None:
        """Delete `job`. Any `state` but success had no effect, and releases its reservations."""
        self.delete_job(job)
        if job.payload.attempt or job.payload.compensation:
            self._ended_claims.append(
                {
                    "id": job.id,
                    "state": state,
                    "ended_at": "now",
                    "compensation_snapshot": compensation_snapshot,
                    "effect_attempts": effect_attempts,
                }
            )
        if state != "succeeded":
            for reservation in job.payload.reservations:
                self.ledger.release(reservation)
            if job.payload.started_keys:
                self.history.release_start(get_action(job), job.payload.started_keys)

    async def write_changes(self) -> None:
        """Pass the collected changes to the transaction."""
        unit_of_work = self.unit_of_work
        await save_ledger(unit_of_work, self.history)
        changed_accounts = []
        for account_id, time_buckets in self.ledger.accounts.items():
            encoded_buckets = dump_json(time_buckets)
            if encoded_buckets != self._stored_buckets[account_id]:
                changed_accounts.append({"id": account_id, "time_buckets": encoded_buckets})
        await unit_of_work.buffer_update(AccountRow, changed_accounts)

        if self._are_new:
            self._scope_keys |= {job.id: get_scope_keys(job) for job in self._rescheduled_jobs}
        set_ids = await self._jobs.store_scope_sets(unit_of_work, self._scope_keys.values())
        set_ids_by_job = dict(zip(self._scope_keys, set_ids, strict=True))
        for claim in self._new_claims:
            claim["scope_set_id"] = set_ids_by_job[str(claim["id"])]
        await unit_of_work.buffer_insert(ClaimRow, self._new_claims)
        await unit_of_work.buffer_update(ClaimRow, self._ended_claims)
        await unit_of_work.buffer_update(ClaimRow, self._failed_undos)
        await (self._insert_jobs(set_ids_by_job) if self._are_new else self._update_jobs())

    async def _insert_jobs(self, set_ids_by_job: Mapping[str, str]) -> None:
        jobs = [*self._running_jobs, *self._rescheduled_jobs]
        set_ids = [set_ids_by_job[job.id] for job in jobs]
        leased_ids = {job.id for job in self._running_jobs}
        await self._jobs.insert_jobs(self.unit_of_work, jobs, set_ids, leased_ids)

    async def _update_jobs(self) -> None:
        unit_of_work = self.unit_of_work
        await self._jobs.save_jobs(unit_of_work, self._rescheduled_jobs)
        has_facts = any(job.payload.fact_origins for job in self._running_jobs)
        await self._jobs.save_jobs(
            unit_of_work, self._running_jobs, keep_lease=True, save_disclosures=has_facts
        )
        await self._jobs.delete_jobs(unit_of_work, self._deleted_job_ids)


async def reschedule_locked_job(
    unit_of_work: UnitOfWork, jobs: ExecutionJobRepository, job: ExecutionJob, due_at: DueTime
) -> None:
    """Save one job, and release it until `due_at`."""
    batch = ExecutionWriteBatch(unit_of_work, jobs)
    batch.reschedule_job(job, due_at)
    await batch.write_changes()
