"""What the scheduler does first when the database is back."""

import asyncio
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import psycopg

from remit_runtime.jobs import scheduler as scheduler_module
from remit_runtime.jobs.job import FairnessKey
from remit_runtime.jobs.scheduler import JobScheduler


class FakeQueue:
    """Always has a due job, and records the writes that succeed."""

    def __init__(self):
        self.is_read_only = True
        self.writes = []
        self.rescheduled = asyncio.Event()

    def _write(self, name):
        if self.is_read_only:
            raise psycopg.errors.ReadOnlySqlTransaction
        self.writes.append(name)
        self.rescheduled.set()

    async def get_wait_times(self, connection):
        return {FairnessKey("shop", "bank", "agent"): 0}

    async def lease_due_jobs(self, connection, quotas, max_bytes):
        self._write("lease")
        return []

    async def renew_leases(self, connection, job_ids):
        self._write("renew")


def test_after_an_outage_leases_are_renewed_before_any_job_is_leased(monkeypatch):
    monkeypatch.setattr(scheduler_module, "_RECOVERY_DELAY_S", 0)
    queue = FakeQueue()
    repository = SimpleNamespace(queue=queue)
    control = SimpleNamespace(wait_for_barrier=lambda: asyncio.sleep(0))
    scheduler = JobScheduler(repository, SimpleNamespace(connect=nullcontext), control, lambda _: 4)
    scheduling_loop, _ = scheduler.create_loops("jobs", run_job=None)

    async def run_through_outage():
        for is_read_only in (True, True, False, False):
            queue.is_read_only = is_read_only
            with suppress(psycopg.Error):
                await scheduling_loop.run_once()

    asyncio.run(run_through_outage())

    assert queue.writes == ["renew", "lease", "lease"]
