"""Keeps actions from the gate during an outage, so that waiting costs no attempts or events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from remit_contracts.error_codes import ErrorCode
from remit_executor.attempts import AttemptResult
from remit_executor.breaker_store import DatabaseBreakerStore
from remit_executor.connectors.call_sender import CallSender
from remit_executor.connectors.selection import select_connector
from remit_executor.gate_requests import GateRequest, evaluate_requests
from remit_executor.job_payloads import ExecutionJob, get_compiled_tool
from remit_rules.compiled_config import CompiledTool
from remit_rules.control_state import ControlState
from remit_runtime.clock import Clock
from remit_runtime.connectors.circuit_breaker import (
    BreakerKey,
    CallFailure,
    CircuitBreaker,
    CircuitBreakers,
)
from remit_runtime.db.engine import Database
from remit_runtime.errors import DependencyUnavailableError
from remit_runtime.messaging.outbox_repository import get_outbox_age_s

# An older outbox row shows that Kafka still takes no writes.
_MAX_OUTBOX_AGE_S = 5


def _build_breaker_key(tenant: str, tool: CompiledTool) -> BreakerKey:
    definition = tool.definition
    return BreakerKey(tenant, definition.system, "read" if definition.is_read else "write")


def _is_for_worker(job: ExecutionJob, tool: CompiledTool) -> bool:
    is_compensation = job.payload.compensation is not None
    return select_connector(tool.definition, is_compensation=is_compensation).requires_redemption


def _is_offered_as_probe(job: ExecutionJob, breaker: CircuitBreaker) -> bool:
    offered_at = job.payload.offered_at
    return bool(breaker.outage and offered_at and offered_at >= breaker.outage.opened_at)


class OutageGuard:
    """Applies the circuit breakers to attempts. While all is well, it does no I/O."""

    def __init__(
        self,
        breakers: CircuitBreakers,
        store: DatabaseBreakerStore,
        sender: CallSender,
        database: Database,
        state: ControlState,
        clock: Clock,
    ) -> None:
        self._breakers = breakers
        self._store = store
        self._sender = sender
        self._database = database
        self._state = state
        self._clock = clock

    @asynccontextmanager
    async def admit_attempt(self, job: ExecutionJob) -> AsyncIterator[bool]:
        """Yield whether the attempt in the block is a probe.

        Raise `DependencyUnavailableError` if the action must wait instead.
        """
        await self._store.loaded.wait()
        tool = get_compiled_tool(job, self._state)
        if tool is None or not self._may_have_to_wait(job, tool):
            yield False
            return
        breaker = self._breakers.select_breaker(_build_breaker_key(job.tenant, tool))
        with breaker.admit_call(job.id) as is_probe:
            if job.payload.unsent_cause == "bus":
                await self._require_published_outbox()
            elif job.payload.unsent_cause == "system":
                await self._require_dry_run(job, tool, breaker, is_probe=is_probe)
            if is_probe and breaker.outage and breaker.outage.last_doubt_at:
                await self._admit_write_probe(job, tool, breaker)
            yield is_probe

    def is_breaker_open(self, job: ExecutionJob, tool: CompiledTool) -> bool:
        """Return whether only a probe may be sent for `job`."""
        return (
            self._breakers.select_breaker(_build_breaker_key(job.tenant, tool)).outage is not None
        )

    def is_available(self, tenant: str, tool: CompiledTool) -> bool:
        """Return whether the system of `tool` is known to have no outage."""
        breaker = self._breakers.select_breaker(_build_breaker_key(tenant, tool))
        return self._store.loaded.is_set() and breaker.outage is None

    def may_redeem(self, job: ExecutionJob, tool: CompiledTool) -> bool:
        """Return False for a command that was offered before its system's breaker opened."""
        breaker = self._breakers.select_breaker(_build_breaker_key(job.tenant, tool))
        return breaker.outage is None or _is_offered_as_probe(job, breaker)

    def record_call_result(
        self, job: ExecutionJob, tool: CompiledTool, result: AttemptResult, *, is_probe: bool
    ) -> None:
        """Count the result of a call that the executor made."""
        if result.reason and result.reason.code is ErrorCode.CALL_INVALID:
            return
        failure = result.failure
        if failure and result.status == "unknown" and not tool.definition.is_read:
            failure = failure._replace(is_in_doubt=True)
        breaker = self._breakers.get_breaker(_build_breaker_key(job.tenant, tool))
        breaker.record_result(job.id, failure, is_probe=is_probe)

    def record_worker_result(self, job: ExecutionJob, result: AttemptResult) -> None:
        """Count a worker's report, or its absence. Ignore a job that is not for a worker."""
        tool = get_compiled_tool(job, self._state)
        if tool is None or not _is_for_worker(job, tool):
            return
        breaker = self._breakers.get_breaker(_build_breaker_key(job.tenant, tool))
        if result.status not in ("unknown", "not_applied"):
            breaker.record_result(job.id, None, is_probe=_is_offered_as_probe(job, breaker))
            return
        is_in_doubt = result.status == "unknown" and not tool.definition.is_read
        failure = CallFailure(f"a worker's attempt was {result.status}", is_in_doubt=is_in_doubt)
        # A probe's back-off began when it was offered.
        breaker.record_result(job.id, failure, is_probe=False)

    def _may_have_to_wait(self, job: ExecutionJob, tool: CompiledTool) -> bool:
        """Return False if there is no outage, or if the gate will end the action anyway."""
        payload = job.payload
        if payload.unsent_cause is None and not self.is_breaker_open(job, tool):
            return False
        if payload.is_withdrawn or payload.phase == "offered":
            return False
        (evaluated,) = evaluate_requests([GateRequest(job)], self._state, self._clock())
        return evaluated.decision is None or evaluated.decision.verdict == "allow"

    async def _require_published_outbox(self) -> None:
        async with self._database.connect() as connection:
            age_s = await get_outbox_age_s(connection)
        if age_s > _MAX_OUTBOX_AGE_S:
            raise DependencyUnavailableError(f"Kafka has not acknowledged events for {age_s:.0f} s")

    async def _require_dry_run(
        self, job: ExecutionJob, tool: CompiledTool, breaker: CircuitBreaker, *, is_probe: bool
    ) -> None:
        failure = await self._sender.perform_dry_run(job, tool)
        if failure:
            breaker.record_result(job.id, failure, is_probe=is_probe)
            breaker.record_unhealthy()
            raise DependencyUnavailableError(failure.cause)

    async def _admit_write_probe(
        self, job: ExecutionJob, tool: CompiledTool, breaker: CircuitBreaker
    ) -> None:
        if _is_for_worker(job, tool):
            breaker.admit_write_probe(is_healthy=True)
            breaker.record_pending_probe()
            return
        failure = await self._sender.check_health(job.tenant, tool.system)
        if failure:
            breaker.record_result(job.id, failure, is_probe=False)
        breaker.admit_write_probe(is_healthy=failure is None)
