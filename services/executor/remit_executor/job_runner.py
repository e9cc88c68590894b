"""Advances each due action from whatever phase it is in."""

import asyncio
from datetime import datetime, timedelta

from remit_contracts import limits
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.actions import EffectStopped
from remit_contracts.intents import State
from remit_contracts.types import parse_duration
from remit_executor.attempt_results import AttemptResultRecorder
from remit_executor.attempts import (
    Attempt,
    AttemptResult,
    build_unsent_result,
    compute_backoff,
    describe_doubt,
)
from remit_executor.call_slots import CallSlots, SystemSlots
from remit_executor.connectors.call_sender import CallSender
from remit_executor.gate import Gate, GateResult
from remit_executor.gate_requests import GateRequest
from remit_executor.job_payloads import (
    ExecutionJob,
    ExecutionJobPayload,
    ExecutionJobRepository,
    get_compiled_tool,
)
from remit_executor.outage_guard import OutageGuard
from remit_executor.state_machine import (
    LookupInconclusive,
    OfferWithdrawn,
    ReconciliationExhausted,
    compute_transition,
    may_start_attempt,
)
from remit_executor.write_batch import reschedule_locked_job
from remit_rules.compiled_config import CompiledTool
from remit_rules.control_state import ControlState
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import fetch_facts
from remit_runtime.connectors.system_client import SystemClient
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.jobs.action_job import emit_step_event, get_action
from remit_runtime.jobs.job import DueTime
from remit_runtime.jobs.scheduler import JobScheduler
from remit_runtime.retry import retry_until_available

_MAX_LOOKUP_DELAY = timedelta(minutes=1)


def _is_expired_compensation(payload: ExecutionJobPayload, current_time: datetime) -> bool:
    start_by = payload.compensation.start_by if payload.compensation else None
    return start_by is not None and current_time >= start_by and may_start_attempt(payload)


async def _wait_until_published(attempt: Attempt) -> bool:
    """`EffectStarted` must be on Kafka before the call, where a restored database would find it."""
    return attempt.publish_task is not None and await asyncio.shield(attempt.publish_task)


def _build_unpublished_result() -> AttemptResult:
    reason = Reason.from_code(ErrorCode.UNAVAILABLE, "bus")
    return AttemptResult("not_applied", "system", reason, unsent_cause="bus")


class ExecutionJobRunner:
    """The handler of the executor's jobs."""

    def __init__(
        self,
        *,
        transactions: TransactionManager,
        state: ControlState,
        jobs: ExecutionJobRepository,
        scheduler: JobScheduler[ExecutionJobPayload],
        gate: Gate,
        recorder: AttemptResultRecorder,
        systems: SystemClient,
        sender: CallSender,
        guard: OutageGuard,
        slots: SystemSlots,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._state = state
        self._jobs = jobs
        self._scheduler = scheduler
        self._gate = gate
        self._recorder = recorder
        self._systems = systems
        self._sender = sender
        self._guard = guard
        self._clock = clock
        self._slots = slots

    async def run_job(self, job: ExecutionJob) -> None:
        """Take the next step of a job that is due."""
        payload = job.payload
        current_time = job.database_time or self._clock()
        tool = get_compiled_tool(job, self._state)
        if payload.phase == "attempting" and payload.deadline and current_time < payload.deadline:
            await self._reschedule_job(job, payload.deadline)
        elif payload.phase == "attempting":
            timeout_result = AttemptResult("unknown", "deadline")
            await self.record_worker_result(job, payload.attempt, timeout_result)
        elif payload.offered_until and current_time >= payload.offered_until:
            reason = Reason.from_code(ErrorCode.NOT_REDEEMED, "redemption")
            await self._gate.submit_request(GateRequest(job, stop_reason=reason))
        elif _is_expired_compensation(payload, current_time):
            detail = f"the undo could not be made within {limits.COPY_LIFE_DAYS} days"
            reason = Reason.from_code(ErrorCode.ACTION_EXPIRED, "validity", detail)
            await self._gate.submit_request(GateRequest(job, stop_reason=reason))
        elif payload.phase != "doubting" or payload.can_resend(tool, current_time):
            await self._run_attempt(job)
        elif tool and payload.can_look_up(tool):
            await self._run_lookup(job, tool)
        else:
            await self._suspend_until_settled(job)

    async def redeem_command(self, job: ExecutionJob, tool: CompiledTool) -> GateResult:
        """Start a worker's attempt, or withdraw its command if the circuit breaker has opened."""
        if self._guard.may_redeem(job, tool):
            return await self._claim_attempt(job, is_redemption=True)
        transition = compute_transition(job.payload, OfferWithdrawn())
        await self._reschedule_job(job.with_payload(transition.payload), "now")
        detail = "the system's circuit breaker is open; the command will be published again"
        return Reason.from_code(ErrorCode.NOT_FOUND, "redemption", detail)

    async def record_worker_result(
        self, job: ExecutionJob, attempt: int, result: AttemptResult
    ) -> State | None:
        """Record a worker's report, or the passing of any attempt's deadline."""
        state = await self._recorder.record_result(job, attempt, result)
        if state:
            self._guard.record_worker_result(job, result)
        return state

    async def _claim_attempt(self, job: ExecutionJob, *, is_redemption: bool = False) -> GateResult:
        """Fetch the facts and ask the gate. Every attempt starts here, a worker's too."""
        facts = None
        tool = get_compiled_tool(job, self._state)
        if tool and tool.facts and not (job.payload.compensation or job.payload.is_withdrawn):
            facts = await fetch_facts(
                self._systems,
                self._state,
                get_action(job),
                self._clock,
                prefer_write_credential=True,
            )
        gate_result = await self._gate.submit_request(GateRequest(job, facts, is_redemption))
        if not isinstance(gate_result, Attempt):
            return gate_result
        if await _wait_until_published(gate_result):
            return gate_result
        result = _build_unpublished_result()
        await self._store_result(gate_result, result)
        return result.reason

    async def run_claimed_attempt(self, attempt: Attempt, slots: CallSlots) -> None:
        """Send `attempt`, which holds one of `slots`, and store its result."""
        try:
            if await _wait_until_published(attempt):
                result = await self._send_attempt(attempt, is_probe=False)
            else:
                result = _build_unpublished_result()
        finally:
            slots.release()
        await self._store_result(attempt, result)

    async def _reschedule_job(self, job: ExecutionJob, due_at: DueTime) -> None:
        async with self._transactions.begin() as unit_of_work:
            if await self._jobs.lock_if_unchanged(unit_of_work, job):
                await reschedule_locked_job(unit_of_work, self._jobs, job, due_at)

    async def _suspend_until_settled(self, job: ExecutionJob) -> None:
        """Leave a doubt to a person, and tell the agent if it was told otherwise."""
        async with self._transactions.begin() as unit_of_work:
            if not await self._jobs.lock_if_unchanged(unit_of_work, job):
                return
            transition = compute_transition(job.payload, ReconciliationExhausted())
            job = job.with_payload(transition.payload)
            if transition.event_type is EffectStopped:
                cause = "no further attempt or lookup is possible"
                detail = describe_doubt(cause, is_reconciling=False)
                event = EffectStopped(
                    action=job.id,
                    step=job.payload.next_step,
                    state=transition.action_state,
                    reason=Reason.from_code(ErrorCode.OUTCOME_UNKNOWN, "doubt", detail),
                )
                job = emit_step_event(unit_of_work, job, event)
            await reschedule_locked_job(unit_of_work, self._jobs, job, "infinity")

    async def _store_result(self, attempt: Attempt, result: AttemptResult) -> None:
        """Store `result`, retrying while PostgreSQL is unavailable.

        It exists only in memory, and losing it would leave the attempt in doubt.
        """
        job = attempt.job
        await retry_until_available(
            "recording an answer",
            lambda: self._recorder.record_result(job, job.payload.attempt, result, attempt.action),
        )

    async def _run_attempt(self, job: ExecutionJob) -> None:
        async with self._slots.get_slots(job.fairness_key):
            if self._scheduler.is_draining:
                raise DependencyUnavailableError("the service is stopping")
            async with self._guard.admit_attempt(job) as is_probe:
                attempt = await self._claim_attempt(job)
                if not isinstance(attempt, Attempt):
                    return
                result = await self._send_attempt(attempt, is_probe=is_probe)
        await self._store_result(attempt, result)

    async def _send_attempt(self, attempt: Attempt, *, is_probe: bool) -> AttemptResult:
        # The breaker may have opened while the attempt was being claimed.
        if not is_probe and self._guard.is_breaker_open(attempt.job, attempt.tool):
            return build_unsent_result("the system's circuit breaker is open")
        with self._recorder.linger.track_call():
            result = await self._sender.perform_attempt(attempt)
        self._guard.record_call_result(attempt.job, attempt.tool, result, is_probe=is_probe)
        return result

    async def _run_lookup(self, job: ExecutionJob, tool: CompiledTool) -> None:
        payload = job.payload
        doubt = tool.definition.doubt
        # It was read before the lookup is sent, so an absence is never dated too late.
        loaded_at = job.database_time
        if not (doubt.lookup and payload.deadline and loaded_at):
            raise LookupError("a lookup ran for a job that has made no attempt")
        async with self._slots.get_slots(job.fairness_key):
            result = await self._sender.perform_lookup(job, tool, doubt.lookup)

        settles_at = None
        if doubt.settles_in:
            settles_at = payload.deadline + parse_duration(doubt.settles_in)
        has_settled = settles_at is not None and loaded_at >= settles_at
        is_absence_final = not payload.is_acknowledged and (doubt.lookup.closes or has_settled)
        is_proven_absent = result.status == "not_applied" and is_absence_final
        if result.status in ("succeeded", "failed") or is_proven_absent:
            await self._recorder.record_result(job, payload.attempt, result)
            return

        due_at = loaded_at + min(compute_backoff(payload.lookup_count + 1), _MAX_LOOKUP_DELAY)
        if settles_at and not has_settled:
            due_at = min(due_at, settles_at)
        trigger = LookupInconclusive(is_pending=result.status == "pending")
        transition = compute_transition(payload, trigger)
        await self._reschedule_job(job.with_payload(transition.payload), due_at)
