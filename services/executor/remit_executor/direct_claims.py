"""Claims a command's first attempt in the transaction that receives it, where nothing must wait."""

import asyncio
from functools import partial
from typing import Any

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import CommandIssued
from remit_executor.attempts import Attempt
from remit_executor.call_slots import CallSlots, SystemSlots
from remit_executor.gate import MAX_BATCH_SIZE, Gate
from remit_executor.job_payloads import ExecutionJob, ExecutionJobPayload
from remit_executor.job_runner import ExecutionJobRunner
from remit_executor.outage_guard import OutageGuard
from remit_rules.control_state import ControlState
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import create_action_job
from remit_runtime.jobs.job import FairnessKey
from remit_runtime.jobs.scheduler import JobScheduler
from remit_runtime.recovery.database_guard import DatabaseGuard

# How long the topic may be held up for each slot. A slower system's commands are queued instead.
_WAIT_PER_SLOT_S = 0.003


class _Claims:
    """The attempts that one transaction claims. There are none unless it commits."""

    def __init__(self) -> None:
        self.attempts_by_id: dict[str, Attempt] = {}
        self.has_ended = asyncio.Event()

    def add_attempts(self, attempts: list[Attempt]) -> None:
        self.attempts_by_id = {attempt.job.id: attempt for attempt in attempts}

    def end_after_publishing(self, unit_of_work: UnitOfWork) -> None:
        """Wake the attempts only once, when Kafka has answered."""
        if unit_of_work.publish_task:
            unit_of_work.publish_task.add_done_callback(lambda _: self.has_ended.set())
        else:
            self.has_ended.set()


class DirectClaimer:
    """Sends new jobs straight to the gate, which saves a transaction and a version of each row."""

    def __init__(
        self,
        *,
        state: ControlState,
        gate: Gate,
        runner: ExecutionJobRunner,
        scheduler: JobScheduler[ExecutionJobPayload],
        slots: SystemSlots,
        outage_guard: OutageGuard,
        database_guard: DatabaseGuard,
    ) -> None:
        self._state = state
        self._gate = gate
        self._runner = runner
        self._scheduler = scheduler
        self._slots = slots
        self._outage_guard = outage_guard
        self._database_guard = database_guard

    def _find_slots(self, key: FairnessKey, tool_name: str) -> CallSlots | None:
        """Return the slots of the tool's system, or None if its jobs must be queued."""
        tool = self._state.tenants[key.tenant].get_tool(tool_name)
        # During a recovery, a command's action may have started already.
        if tool is None or tool.facts or self._database_guard.verified_identity is None:
            return None
        if self._scheduler.is_backlogged(key) or not self._outage_guard.is_available(
            key.tenant, tool
        ):
            return None
        return self._slots.get_slots(key)

    async def wait_for_slots(self, events: list[SignedEvent[Any]]) -> int:
        """Return how many of `events` to handle next: those that can start, or else all."""
        # A rejection must be stored before the commands in its batch reach the gate.
        if len(events) == 1 or not all(isinstance(event.data, CommandIssued) for event in events):
            return len(events)
        job = create_action_job(events[0], ExecutionJobPayload, self._state)
        slots = self._find_slots(job.fairness_key, job.payload.request.tool)
        if slots is None:
            return len(events)
        slot_count = min(len(events), MAX_BATCH_SIZE, (slots.capacity + 1) // 2)
        if await slots.wait_until_free(slot_count, slot_count * _WAIT_PER_SLOT_S):
            return min(slots.free_count, MAX_BATCH_SIZE)
        return len(events)

    async def claim_jobs(
        self, unit_of_work: UnitOfWork, jobs: list[ExecutionJob]
    ) -> list[ExecutionJob]:
        """Decide those of the new `jobs` that can start now, and return the others."""
        claims = _Claims()
        unit_of_work.after_end.append(partial(claims.end_after_publishing, unit_of_work))
        slots_by_tool = {
            key_and_tool: self._find_slots(*key_and_tool)
            for key_and_tool in {(job.fairness_key, job.payload.request.tool) for job in jobs}
        }
        direct_jobs: dict[str, ExecutionJob] = {}
        for job in self._scheduler.select_startable_jobs(jobs):
            slots = slots_by_tool[job.fairness_key, job.payload.request.tool]
            # The withdrawal of an approval may follow its command closely.
            if slots is None or slots.free_count <= 0 or job.payload.consent:
                continue
            await slots.acquire()
            if self._scheduler.is_draining or len(direct_jobs) == MAX_BATCH_SIZE:
                slots.release()
                break
            # Before the commit, so that a service that begins to stop waits for the attempt.
            self._scheduler.start_job(job, partial(self._run_after_commit, claims, slots))
            direct_jobs[job.id] = job
        if direct_jobs:
            attempts = await self._gate.claim_new_jobs(unit_of_work, list(direct_jobs.values()))
            unit_of_work.after_commit.append(partial(claims.add_attempts, attempts))
        return [job for job in jobs if job.id not in direct_jobs]

    async def _run_after_commit(self, claims: _Claims, slots: CallSlots, job: ExecutionJob) -> None:
        await claims.has_ended.wait()
        attempt = claims.attempts_by_id.pop(job.id, None)
        if attempt is None:
            slots.release()
        else:
            await self._runner.run_claimed_attempt(attempt, slots)
