"""Records the results of attempts. Each is one compare-and-set on action and attempt number."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from remit_contracts import limits
from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.actions import EffectReported
from remit_contracts.intents import State
from remit_contracts.types import Json
from remit_executor import repository
from remit_executor.attempts import AttemptResult, compute_backoff, describe_doubt
from remit_executor.compensation_snapshots import serialize_snapshot
from remit_executor.job_payloads import (
    ExecutionJob,
    ExecutionJobRepository,
    get_compiled_tool,
    get_start_deadline,
)
from remit_executor.state_machine import (
    AttemptSucceeded,
    AttemptUnconfirmed,
    Transition,
    compute_transition,
    should_apply_result,
)
from remit_executor.write_batch import ExecutionWriteBatch, list_reserved_accounts
from remit_rules.action import Action, Facts
from remit_rules.compiled_config import CompiledTool
from remit_rules.connectors.outcomes import adjust_status
from remit_rules.control_state import ControlState
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.result_filtering import FilteredResult, filter_result, may_hide_object
from remit_runtime.batching import Batcher, CallLinger
from remit_runtime.clock import Clock
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import emit_step_event, get_action
from remit_runtime.refusal_recorder import AuthenticatedSender, emit_refusal

# Long enough for the responses to one batch of claims to be stored together.
_LINGER_S = 0.04


class _Report(NamedTuple):
    """The result of one attempt of `job`. `action` is the job's, if it has been built already."""

    job: ExecutionJob
    attempt: int
    result: AttemptResult
    action: Action | None = None


def _get_report_size(report: _Report) -> int:
    return report.job.size_bytes + report.result.response_bytes


class AttemptResultRecorder:
    """Applies results to their actions, in batches."""

    def __init__(
        self,
        transactions: TransactionManager,
        state: ControlState,
        jobs: ExecutionJobRepository,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._state = state
        self._jobs = jobs
        self._clock = clock
        self.linger = CallLinger(_LINGER_S)
        self._batcher: Batcher[_Report, State | None] = Batcher(
            self._record_batch,
            linger=self.linger,
            get_size_bytes=_get_report_size,
        )

    async def record_result(
        self, job: ExecutionJob, attempt: int, result: AttemptResult, action: Action | None = None
    ) -> State | None:
        """Return the action's state after `result`, or None if `result` changed nothing."""
        return await self._batcher.submit(_Report(job, attempt, result, action))

    async def record_late_success(self, tenant: str, action_id: str, attempt: int) -> None:
        """Record a success of an action that has ended, if it contradicts the final state."""
        async with self._transactions.begin() as unit_of_work:
            await _check_late_success(unit_of_work, tenant, action_id, attempt)

    async def _record_batch(self, reports: list[_Report]) -> list[State | None]:
        states: list[State | None] = []
        if len({report.job.id for report in reports}) < len(reports):
            # Each result for an action must see the effect of the previous one.
            for report in reports:
                states += await self._record_batch([report])
            return states

        async with self._transactions.begin() as unit_of_work:
            current_jobs = await self._lock_jobs(unit_of_work, [report.job for report in reports])
            unconfirmed_jobs = [
                current_jobs[report.job.id]
                for report in reports
                if report.job.id in current_jobs and report.result.status != "succeeded"
            ]
            batch = ExecutionWriteBatch(unit_of_work, self._jobs)
            await batch.lock_accounts(list_reserved_accounts(unconfirmed_jobs), self._clock())
            for reported_job, attempt, result, action in reports:
                job = current_jobs.get(reported_job.id)
                state = None
                if job is None:
                    if result.status == "succeeded" and result.source != "person":
                        tenant = reported_job.tenant
                        await _check_late_success(unit_of_work, tenant, reported_job.id, attempt)
                elif should_apply_result(job.payload, attempt, result.status, result.source):
                    state = self._apply_result(batch, _Report(job, attempt, result, action))
                states.append(state)
            await batch.write_changes()
        return states

    async def _lock_jobs(
        self, unit_of_work: UnitOfWork, jobs: list[ExecutionJob]
    ) -> dict[str, ExecutionJob]:
        """Lock those of `jobs` that still exist, and return their current versions by id."""
        versions = await self._jobs.lock_jobs(unit_of_work, jobs)
        current_jobs = {job.id: job for job in jobs if versions.get(job.id) == job.version}
        changed_ids = [job_id for job_id in versions if job_id not in current_jobs]
        if changed_ids:
            for job in await self._jobs.load_jobs(unit_of_work, changed_ids):
                current_jobs[job.id] = job
        return current_jobs

    def _apply_result(self, batch: ExecutionWriteBatch, report: _Report) -> State:
        job, attempt, result, action = report
        tool = get_compiled_tool(job, self._state)
        if job.payload.object_id and not result.object:
            result = replace(result, object=job.payload.object_id)
        action = action or get_action(job)
        visible = self._filter_result(job, action, result, tool)
        result = _adjust_result(result, visible, tool)
        tenant_config = self._state.tenants[job.tenant]
        if action.mandate.session:
            # A conversation that began during the attempt can receive its result.
            batch.history.record_labels(action, tenant_config)
        if result.status == "succeeded":
            if not job.payload.compensation:
                object_id = result.object if visible.shows_object else None
                batch.history.record_success(action, tenant_config, visible.result, object_id)
            return _apply_success(batch, _Report(job, attempt, result), visible, tool)

        retry_at = self._compute_retry_time(job, result)
        trigger = AttemptUnconfirmed(
            attempt=attempt,
            status=result.status,
            source=result.source,
            tool=tool,
            retry_at=retry_at,
            object_id=result.object,
            system_message=result.system_message,
            detail=result.reason.detail if result.reason else None,
            unsent_cause=result.unsent_cause,
        )
        transition = compute_transition(job.payload, trigger)
        result = replace(result, reason=_build_reason(result, transition))
        job = _emit_result(batch, _Report(job, attempt, result), visible, transition)
        if transition.is_final:
            batch.finalize_action(job, transition.action_state, reason=result.reason)
        else:
            batch.reschedule_job(job, retry_at)
        return transition.action_state

    def _compute_retry_time(self, job: ExecutionJob, result: AttemptResult) -> datetime:
        """Return when the next attempt or lookup is due: at the latest when the action expires."""
        current_time = self._clock()
        retry_after = timedelta(seconds=min(max(result.retry_after_s, 0), limits.RETRY_AFTER_S))
        retry_at = current_time + max(compute_backoff(job.payload.attempt), retry_after)
        latest_time = max(get_start_deadline(job) or retry_at, current_time + compute_backoff(1))
        return min(retry_at, latest_time)

    def _filter_result(
        self, job: ExecutionJob, action: Action, result: AttemptResult, tool: CompiledTool | None
    ) -> FilteredResult:
        """Return what the agent may see of `result`, by the facts of the last attempt."""
        payload = job.payload
        if tool is None or payload.compensation:
            return FilteredResult(None)
        has_content = result.result is not None or result.system_message
        if not has_content and not may_hide_object(action, self._state.tenants[action.tenant]):
            return FilteredResult(None)
        fact_values = job.disclosures.get_by_prefix("facts.")
        facts = Facts(fact_values, list(payload.fact_origins), payload.tool_digest or "")
        context = EvaluationContext.create(action, self._state, facts, self._clock())
        return filter_result(context, result.result, result.document, result.object)


async def _check_late_success(
    unit_of_work: UnitOfWork, tenant: str, action_id: str, attempt: int
) -> None:
    """Record an effect that contradicts a final state, which is itself never rewritten."""
    claim = await repository.find_claim(unit_of_work, action_id)
    if claim is None:
        return
    if claim.state != "succeeded":
        history = "was settled as not applied"
    elif claim.effect_attempts is not None and attempt not in claim.effect_attempts:
        history = "had already succeeded"
    else:
        return
    detail = f"action {action_id} {history}, and its attempt {attempt} has applied"
    reason = Reason.from_code(ErrorCode.OUTCOME_CONTRADICTED, "doubt", detail)
    emit_refusal(unit_of_work, "executor", reason, AuthenticatedSender(tenant, "system"))


def _adjust_result(
    result: AttemptResult, visible: FilteredResult, tool: CompiledTool | None
) -> AttemptResult:
    is_read = tool is not None and tool.definition.is_read
    status, reason = adjust_status(result.status, result.reason, visible.problem, is_read=is_read)
    if status == result.status and reason is result.reason:
        return result
    return replace(result, status=status, reason=reason)


def _build_reason(result: AttemptResult, transition: Transition) -> Reason | None:
    """Return the reason in the event for a result other than success."""
    if transition.action_state == "unknown":
        cause = result.reason.detail if result.reason else None
        detail = describe_doubt(cause, is_reconciling=transition.payload.is_reconciling)
        return Reason.from_code(ErrorCode.OUTCOME_UNKNOWN, "doubt", detail)
    if result.reason or not transition.is_final:
        return result.reason
    if result.status == "not_applied":
        return Reason.from_code(ErrorCode.SYSTEM_UNAVAILABLE, "system")
    return Reason.from_code(ErrorCode.SYSTEM_REFUSED, "system")


def _count_rows(value: Json) -> int:
    if isinstance(value, list):
        return len(value)
    return 0 if value is None else 1


def _apply_success(
    batch: ExecutionWriteBatch, report: _Report, visible: FilteredResult, tool: CompiledTool | None
) -> State:
    job, attempt, result, _ = report
    disclosures = result.disclosures
    if visible.result is not None:
        disclosures |= Disclosures.bind({"result": visible.result})
    if tool and tool.definition.prior_state and not job.payload.compensation:
        prior_state = job.disclosures.get(f"facts.{tool.definition.prior_state}")
        disclosures |= Disclosures.bind({"state.before": prior_state})
    is_read = tool is not None and tool.definition.is_read
    row_count = _count_rows(visible.result) if is_read else None

    transition = compute_transition(job.payload, AttemptSucceeded())
    if disclosures is not result.disclosures:
        report = _Report(job, attempt, replace(result, disclosures=disclosures))
    ended_job = _emit_result(batch, report, visible, transition, row_count)
    # In `idempotent` mode, every attempt reports the one effect that the system has for the key.
    is_deduplicated = tool is not None and tool.definition.doubt.mode == "idempotent"
    effect_attempts = None
    if not is_deduplicated and not is_read:
        effect_attempts = [attempt, *job.payload.in_doubt_attempts]
    snapshot = serialize_snapshot(job, result, tool)
    batch.finalize_action(ended_job, transition.action_state, snapshot, effect_attempts)
    return transition.action_state


def _emit_result(
    batch: ExecutionWriteBatch,
    report: _Report,
    visible: FilteredResult,
    transition: Transition,
    row_count: int | None = None,
) -> ExecutionJob:
    """Emit `EffectReported`, and return the job after `transition`."""
    job, attempt, result, _ = report
    disclosures = result.disclosures
    hidden_fields: list[Literal["object", "system_message"]] = []
    if result.object and not visible.shows_object:
        hidden_fields.append("object")
    if result.system_message:
        disclosures |= Disclosures.bind({"system_message": result.system_message})
        # An error can quote a record that `rows` or `fields` would hide.
        if visible.is_restricted:
            hidden_fields.append("system_message")
    event = EffectReported(
        action=job.id,
        step=job.payload.next_step,
        state=transition.action_state,
        reason=result.reason,
        attempt=attempt,
        result=result.status,
        source=result.source,
        object=result.object,
        by=result.settled_by,
        rows=row_count,
        hidden=hidden_fields or None,
    )
    job = job.with_payload(transition.payload)
    return emit_step_event(batch.unit_of_work, job, event, disclosures)
