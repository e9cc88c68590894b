"""Runs due jobs, sharing each concurrency limit equally among the fairness keys under it."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from remit_contracts.types import get_current_time
from remit_runtime.background import BackgroundLoop, create_background_task, wait_for_event
from remit_runtime.batching import RESULT_LINGER_S, AdaptiveLinger
from remit_runtime.connectors.circuit_breaker import CircuitOpenError
from remit_runtime.connectors.response_budget import hold_responses
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.errors import log_failure
from remit_runtime.jobs.job import JOB_OVERHEAD_BYTES, FairnessKey, Job
from remit_runtime.jobs.memory_budget import JobMemoryBudget
from remit_runtime.jobs.queue import LEASE_DURATION, Quota
from remit_runtime.jobs.repository import JobRepository

_POLL_INTERVAL_S = 0.2
_IDLE_POLL_INTERVAL_S = 2
_DRAIN_TIMEOUT_S = 12
# Longer than a handler takes to retry a write, or another replica to renew its leases.
_RECOVERY_DELAY_S = 2


type JobHandler[Payload] = Callable[[Job[Payload]], Awaitable[object]]


class _RunningJob(NamedTuple):
    id: str
    fairness_key: FairnessKey
    size_bytes: int


class JobScheduler[Payload]:
    """Leases the jobs of `repository`, and passes each to the handler given to `create_loops`.

    A handler that raises has its job postponed, at most until `get_expiry_time`. One that returns
    has saved or deleted it.
    """

    def __init__(
        self,
        repository: JobRepository[Payload],
        database: Database,
        control: ControlStateFollower,
        get_concurrency_limit: Callable[[FairnessKey], int],
        get_expiry_time: Callable[[Job[Payload]], datetime | None] = lambda _: None,
    ) -> None:
        self.is_draining = False
        self._repository = repository
        self._queue = repository.queue
        self._database = database
        self._control = control
        self._get_concurrency_limit = get_concurrency_limit
        self._get_expiry_time = get_expiry_time
        self._run_job: JobHandler[Payload]
        self._linger = AdaptiveLinger(RESULT_LINGER_S)
        self._running_jobs: dict[asyncio.Task[None], _RunningJob] = {}
        self._running_counts: Counter[FairnessKey] = Counter()
        self._memory = JobMemoryBudget()
        self._backlogged_keys: set[FairnessKey] = set()
        self._has_passed_barrier = False
        self._has_failed = False

    def create_loops(self, job_kind: str, run_job: JobHandler[Payload]) -> list[BackgroundLoop]:
        """Set the handler, and return the scheduler's loops. `job_kind` names them in the log."""
        self._run_job = run_job
        renewal_interval_s = LEASE_DURATION.total_seconds() / 4
        return [
            BackgroundLoop(f"scheduling {job_kind}", self._schedule_jobs),
            BackgroundLoop(
                f"renewing leases on {job_kind}", self._renew_leases, renewal_interval_s
            ),
        ]

    async def enqueue_jobs(
        self,
        unit_of_work: UnitOfWork,
        jobs: Sequence[Job[Payload]],
        get_scope_keys: Callable[[Job[Payload]], Iterable[str]],
    ) -> None:
        """Insert `jobs`. Those that have a free slot start at the commit, without a query."""
        if not jobs:
            return
        starting_jobs = self.select_startable_jobs(jobs)
        leased_ids = {job.id for job in starting_jobs}
        self._backlogged_keys.update(
            job.fairness_key for job in jobs if job.due_at == "now" and job.id not in leased_ids
        )
        set_ids = await self._repository.store_scope_sets(unit_of_work, map(get_scope_keys, jobs))
        await self._repository.insert_jobs(unit_of_work, jobs, set_ids, leased_ids)
        unit_of_work.after_commit.append(lambda: self._start_jobs(starting_jobs))

    def is_backlogged(self, key: FairnessKey) -> bool:
        """Return whether due jobs of `key` wait in the database, so that a new one must too."""
        return key in self._backlogged_keys

    def select_startable_jobs(self, jobs: Sequence[Job[Payload]]) -> list[Job[Payload]]:
        """Return those of the new `jobs` that are due, and for which there is room now."""
        keys = {job.fairness_key for job in jobs} - self._backlogged_keys
        free_counts = {key: self._count_free_slots(key) for key in keys}
        planned_memory = self._memory.copy()
        startable_jobs = []
        for job in jobs:
            key = job.fairness_key
            if (
                job.due_at == "now"
                and free_counts.get(key, 0) > 0
                and planned_memory.get_share(key)
            ):
                free_counts[key] -= 1
                planned_memory.add_bytes(key, job.size_bytes)
                startable_jobs.append(job)
        return startable_jobs

    def start_job(self, job: Job[Payload], run_job: JobHandler[Payload]) -> None:
        """Run `job` with a handler of its own. The job's row must be leased, or about to be."""
        size_bytes = job.size_bytes
        task = create_background_task(self._run_or_postpone(job, run_job))
        self._running_counts[job.fairness_key] += 1
        self._memory.add_bytes(job.fairness_key, size_bytes)
        self._running_jobs[task] = _RunningJob(job.id, job.fairness_key, size_bytes)
        task.add_done_callback(self._release_slot)

    async def drain(self) -> None:
        """Start no more jobs and wait for the running ones, so that a stop leaves none in doubt."""
        self.is_draining = True
        if self._running_jobs:
            await asyncio.wait(self._running_jobs, timeout=_DRAIN_TIMEOUT_S)

    def _count_free_slots(self, key: FairnessKey, waiting_keys: Iterable[FairnessKey] = ()) -> int:
        if self.is_draining:
            return 0
        active_keys = {key, *self._running_counts, *waiting_keys}
        competitor_count = sum(key.shares_limit_with(other) for other in active_keys)
        share = max(1, self._get_concurrency_limit(key) // competitor_count)
        return share - self._running_counts[key]

    def _compute_quotas(self, due_keys: list[FairnessKey]) -> dict[FairnessKey, Quota]:
        quotas = {}
        for key in due_keys:
            share_bytes = self._memory.get_share(key)
            max_count = math.ceil(share_bytes / JOB_OVERHEAD_BYTES)
            job_count = min(self._count_free_slots(key, due_keys), max_count)
            if job_count > 0:
                quotas[key] = Quota(job_count, share_bytes)
        return quotas

    def _start_jobs(self, jobs: Iterable[Job[Payload]]) -> None:
        for job in jobs:
            self.start_job(job, self._run_job)

    def _release_slot(self, task: asyncio.Task[None]) -> None:
        _, key, size_bytes = self._running_jobs.pop(task)
        self._memory.add_bytes(key, -size_bytes)
        self._running_counts[key] -= 1
        if not self._running_counts[key]:
            del self._running_counts[key]
        # Refill when half of the slots are free, so that jobs are leased in batches.
        if (
            key in self._backlogged_keys
            and self._count_free_slots(key) >= self._running_counts[key]
        ):
            self._queue.rescheduled.set()

    async def _run_or_postpone(self, job: Job[Payload], run_job: JobHandler[Payload]) -> None:
        started_at = get_current_time()
        try:
            with hold_responses():
                await run_job(job)
            return
        except CircuitOpenError:
            waits_for_breaker = True
        except Exception as error:
            log_failure(f"running job {job.id}", error)
            waits_for_breaker = False
        try:
            expires_at = self._get_expiry_time(job)
            # A job that failed although it had already expired must still back off.
            latest_time = expires_at if expires_at and expires_at > started_at else None
            async with self._database.connect() as connection:
                await self._queue.postpone_failed_job(
                    connection, job, latest_time, waits_for_breaker=waits_for_breaker
                )
        except Exception as error:
            log_failure("postponing a job until its lease ends", error)
        self._queue.rescheduled.set()

    async def _schedule_jobs(self) -> None:
        """Start due jobs. After a failure, first let every replica save what it still holds.

        Leases run out while the database is down. A job that was leased again at once could be
        timed out, although its handler has the response and is about to store it.
        """
        if self._has_failed:
            async with self._database.connect() as connection:
                await self._queue.renew_leases(connection, self._list_running_ids())
            await asyncio.sleep(_RECOVERY_DELAY_S)
        self._has_failed = True
        await self._start_due_jobs()
        self._has_failed = False

    def _list_running_ids(self) -> list[str]:
        return [job.id for job in self._running_jobs.values()]

    async def _start_due_jobs(self) -> None:
        if not self._has_passed_barrier:
            # The concurrency limits come from the tenants' configuration.
            await self._control.wait_for_barrier()
            self._has_passed_barrier = True
        self._queue.rescheduled.clear()
        async with self._database.connect() as connection:
            wait_times = await self._queue.get_wait_times(connection)
            due_keys = [key for key, wait_s in wait_times.items() if wait_s <= 0]
            quotas = self._compute_quotas(due_keys)
            jobs = []
            if quotas:
                free_bytes = self._memory.free_bytes
                jobs = await self._queue.lease_due_jobs(connection, quotas, free_bytes)
        self._linger.record_batch_size(len(jobs))
        self._start_jobs(jobs)
        leased_counts = Counter(job.fairness_key for job in jobs)
        self._backlogged_keys = {
            key
            for key in due_keys
            if key not in quotas
            or leased_counts[key] >= quotas[key].job_count
            or not self._memory.get_share(key)
        }

        delays_s = [wait_s if wait_s > 0 else _POLL_INTERVAL_S for wait_s in wait_times.values()]
        await wait_for_event(self._queue.rescheduled, min([_IDLE_POLL_INTERVAL_S, *delays_s]))
        await self._linger.wait_for_linger()

    async def _renew_leases(self) -> None:
        job_ids = self._list_running_ids()
        if job_ids:
            async with self._database.connect() as connection:
                await self._queue.renew_leases(connection, job_ids)
