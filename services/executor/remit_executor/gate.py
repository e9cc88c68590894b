"""The gate: decides each attempt again, and claims all that it needs in one transaction."""

import dataclasses
import time
from datetime import timedelta
from itertools import compress

from remit_contracts import limits, topics
from remit_contracts.decisions import Decision
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.actions import (
    ActionReturned,
    EffectCommanded,
    EffectOffered,
    EffectStarted,
    EffectStopped,
)
from remit_contracts.types import parse_duration
from remit_executor.attempts import Attempt, describe_doubt
from remit_executor.connectors.selection import select_connector
from remit_executor.gate_requests import (
    EvaluatedRequest,
    GateRequest,
    decide_on_history,
    evaluate_requests,
)
from remit_executor.job_payloads import ExecutionJob, ExecutionJobRepository, find_job_tombstone
from remit_executor.rejections import find_rejections
from remit_executor.state_machine import (
    AttemptClaimed,
    AttemptRefused,
    CommandOffered,
    ResendRuledOut,
    compute_transition,
    is_stoppable,
)
from remit_executor.write_batch import ExecutionWriteBatch, list_reserved_accounts
from remit_rules.compiled_config import CompiledTool
from remit_rules.decision import decide_action
from remit_runtime.batching import RESULT_LINGER_S, AdaptiveLinger, Batcher
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import bind_facts
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import BarrierTime, UnitOfWork
from remit_runtime.jobs.action_job import emit_step_event, get_expiry_time
from remit_runtime.jobs.job import replace

# Small, because a move of the fence waits for the running batch.
MAX_BATCH_SIZE = 128
# An open command is published again, in case it was skipped or Kafka no longer has it.
_REPUBLISH_INTERVAL = timedelta(hours=1)
_AWAITING_AGENT = Reason.from_code(ErrorCode.AWAITING_AGENT, "redemption")

# An attempt, the reason why there is none, or None if the job must be read again.
GateResult = Attempt | Reason | None


def _get_purge_kind(job: ExecutionJob) -> str:
    """Return the category under which a containment report counts `job`."""
    if job.tag and not job.payload.in_doubt_attempts:
        return job.tag
    return "retries" if job.payload.attempt else "queued"


class Gate:
    """The only code that allows an attempt."""

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        jobs: ExecutionJobRepository,
        clock: Clock,
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._state = control.state
        self._jobs = jobs
        self._clock = clock
        self._batcher: Batcher[GateRequest, GateResult] = Batcher(
            self.claim_attempts,
            MAX_BATCH_SIZE,
            AdaptiveLinger(RESULT_LINGER_S),
            get_size_bytes=lambda request: request.job.size_bytes,
        )

    async def submit_request(self, request: GateRequest) -> GateResult:
        """Decide `request` in the next batch."""
        return await self._batcher.submit(request)

    async def claim_attempts(self, requests: list[GateRequest]) -> list[GateResult]:
        """Decide `requests` in one transaction that holds the fence lock.

        Deadlines count from before the barrier, so an attempt never outlives what was checked.
        """
        barrier_monotonic = time.monotonic()
        control_versions = await self._control.wait_for_barrier()
        evaluations = evaluate_requests(requests, self._state, self._clock())
        transaction = self._transactions.begin_fenced(control_versions, barrier_monotonic)
        async with transaction as unit_of_work:
            jobs = [request.job for request in requests]
            stored_versions = await self._jobs.lock_jobs(unit_of_work, jobs)
            # A second request for the same job in this batch must find it changed.
            are_current = [stored_versions.pop(job.id, None) == job.version for job in jobs]
            batch = ExecutionWriteBatch(unit_of_work, self._jobs)
            results = iter(
                await self._apply_decisions(batch, [*compress(evaluations, are_current)])
            )
        return [next(results) if is_current else None for is_current in are_current]

    async def claim_new_jobs(
        self, unit_of_work: UnitOfWork, jobs: list[ExecutionJob]
    ) -> list[Attempt]:
        """Decide `jobs`, which need no facts, in the fenced transaction that receives them.

        An attempt may be sent only after that transaction has committed.
        """
        requests = [GateRequest(job) for job in jobs]
        evaluations = evaluate_requests(requests, self._state, self._clock())
        batch = ExecutionWriteBatch(unit_of_work, self._jobs, are_new=True)
        results = await self._apply_decisions(batch, evaluations)
        return [result for result in results if isinstance(result, Attempt)]

    async def _apply_decisions(
        self, batch: ExecutionWriteBatch, evaluations: list[EvaluatedRequest]
    ) -> list[GateResult]:
        unit_of_work = batch.unit_of_work
        task_keys = [
            (evaluated.action.request.task, evaluated.history_keys)
            for evaluated in evaluations
            if evaluated.history_keys
        ]
        if task_keys:
            await batch.lock_history(task_keys)
            for evaluated in evaluations:
                decide_on_history(evaluated, batch.history, self._state, self._clock())
        account_ids = [charge.account for evaluated in evaluations for charge in evaluated.charges]
        account_ids += list_reserved_accounts(evaluated.job for evaluated in evaluations)
        await batch.lock_accounts(account_ids, unit_of_work.fence_time)
        stoppable_actions = [
            evaluated.action for evaluated in evaluations if is_stoppable(evaluated.job.payload)
        ]
        rejected_ids = await find_rejections(unit_of_work, stoppable_actions)
        results = []
        for evaluated in evaluations:
            evaluated.rejected_action_id = rejected_ids.get(evaluated.job.id)
            if evaluated.history_keys:
                # An earlier claim in this batch may have added to the history.
                decide_on_history(evaluated, batch.history, self._state, self._clock())
            results.append(self._apply_decision(batch, evaluated, unit_of_work.barrier_time))
        await batch.write_changes()

        def set_publish_tasks() -> None:
            for result in results:
                if isinstance(result, Attempt):
                    result.publish_task = unit_of_work.publish_task

        unit_of_work.after_commit.append(set_publish_tasks)
        return results

    def _apply_decision(
        self, batch: ExecutionWriteBatch, evaluated: EvaluatedRequest, start: BarrierTime
    ) -> GateResult:
        """Run the checks that need no balance, in their order of precedence."""
        job = evaluated.job
        payload = job.payload
        decision = evaluated.decision
        tool = evaluated.tool
        if evaluated.request.stop_reason:
            return self._refuse_attempt(batch, evaluated, evaluated.request.stop_reason)
        if evaluated.rejected_action_id and not (decision and decision.verdict == "refuse"):
            reason = Reason.from_code(ErrorCode.REJECTED, "approval")
            return self._refuse_attempt(batch, evaluated, reason)
        if decision is None:
            batch.reschedule_job(job, "now")
            return None
        if decision.verdict == "needs_approval":
            return self._return_to_policy(batch, evaluated, [])
        if decision.verdict == "refuse" or tool is None:
            return self._refuse_attempt(batch, evaluated, decision.reasons[0])

        deadline = start.database_time + evaluated.attempt_timeout
        if payload.in_doubt_attempts and not payload.can_resend(tool, deadline):
            transition = compute_transition(payload, ResendRuledOut())
            batch.reschedule_job(job.with_payload(transition.payload), "now")
            return Reason.from_code(ErrorCode.OUTCOME_UNKNOWN, "doubt")

        connector = select_connector(
            tool.definition, is_compensation=payload.compensation is not None
        )
        if connector.requires_redemption and not evaluated.request.is_redemption:
            configuration_error = connector.find_configuration_error(tool.system)
            if configuration_error:
                return self._refuse_attempt(batch, evaluated, configuration_error)
            self._publish_worker_command(batch, evaluated, tool)
            return None
        return self._claim_within_budget(batch, evaluated, decision, tool, start)

    def _claim_within_budget(
        self,
        batch: ExecutionWriteBatch,
        evaluated: EvaluatedRequest,
        decision: Decision,
        tool: CompiledTool,
        start: BarrierTime,
    ) -> Attempt | Reason:
        approved_rules = decision.approval.rules if decision.approval else []
        balances = NO_DISCLOSURES
        if evaluated.charges:
            balances = Disclosures.bind({"balances": batch.ledger.get_balances(evaluated.charges)})
        reason, required_rules = batch.ledger.find_shortfall(evaluated.charges, approved_rules)
        if reason:
            return self._refuse_attempt(batch, evaluated, reason, balances)
        if required_rules:
            return self._return_to_policy(batch, evaluated, required_rules, balances)
        return self._start_attempt(batch, evaluated, decision, tool, start, balances)

    def _start_attempt(
        self,
        batch: ExecutionWriteBatch,
        evaluated: EvaluatedRequest,
        decision: Decision,
        tool: CompiledTool,
        start: BarrierTime,
        balances: Disclosures,
    ) -> Attempt:
        tenant_config = self._state.tenants[evaluated.job.tenant]
        job = batch.record_attempt(evaluated.job, evaluated.action, tenant_config)
        if not job.payload.attempt and not job.payload.compensation:
            scope_keys = evaluated.action.build_scope_keys(tool.definition.system)
            claimed_at = batch.unit_of_work.fence_time
            batch.add_claim(job, scope_keys, claimed_at, is_read=tool.definition.is_read)

        deadline = start.database_time + evaluated.attempt_timeout
        claim = AttemptClaimed(tool.digest, start.database_time, deadline)
        transition = compute_transition(job.payload, claim)
        payload = transition.payload
        if evaluated.charges:
            reservations = [batch.ledger.add_charge(charge) for charge in evaluated.charges]
            payload = replace(payload, reservations=(*payload.reservations, *reservations))
        facts = evaluated.request.facts
        fact_disclosures = bind_facts(facts)
        if facts:
            payload = replace(payload, fact_origins=tuple(facts.origins))
            job = replace(job, disclosures=job.disclosures.without("facts.") | fact_disclosures)

        event = EffectStarted(
            action=job.id,
            step=payload.next_step,
            state=transition.action_state,
            attempt=payload.attempt,
            deadline=deadline,
            decision=decision,
            runs_in=tool.definition.runs_in,
        )
        job = job.with_payload(payload)
        job = emit_step_event(batch.unit_of_work, job, event, fact_disclosures | balances)
        deadline_monotonic = start.monotonic_s + evaluated.attempt_timeout.total_seconds()
        job = batch.mark_job_running(job, deadline)
        return Attempt(job, evaluated.action, tool, deadline_monotonic)

    def _publish_worker_command(
        self, batch: ExecutionWriteBatch, evaluated: EvaluatedRequest, tool: CompiledTool
    ) -> None:
        job = evaluated.job
        current_time = self._clock()
        expires_at = job.payload.offered_until or get_expiry_time(job)
        if tool.system.redeem_within:
            expires_at = min(expires_at, current_time + parse_duration(tool.system.redeem_within))
        transition = compute_transition(job.payload, CommandOffered(expires_at))
        job = job.with_payload(transition.payload)
        is_for_agent = tool.definition.runs_in == "agent"
        if transition.event_type is EffectOffered:
            event = EffectOffered(
                action=job.id,
                step=job.payload.next_step,
                state=transition.action_state,
                reason=_AWAITING_AGENT if is_for_agent else None,
                until=expires_at,
            )
            job = job.with_payload(replace(job.payload, offered_at=current_time))
            job = emit_step_event(batch.unit_of_work, job, event)
        if not is_for_agent:
            batch.unit_of_work.emit_event(
                EffectCommanded(action=job.id, tool=tool.name),
                job.tenant,
                job.payload.request.task,
                trace_id=job.payload.trace,
                topic=topics.EFFECT_COMMANDS.get_member_name(job.tenant, tool.definition.system),
            )
        batch.reschedule_job(job, min(expires_at, current_time + _REPUBLISH_INTERVAL))

    def _return_to_policy(
        self,
        batch: ExecutionWriteBatch,
        evaluated: EvaluatedRequest,
        required_rules: list[str],
        balances: Disclosures = NO_DISCLOSURES,
    ) -> Reason:
        """Transfer the action back for approval. After an attempt, refuse it instead."""
        job = evaluated.job
        facts = evaluated.request.facts
        consent = evaluated.action.consent
        if job.payload.attempt or consent.returns >= limits.RETURNS_PER_ACTION:
            reason = Reason.from_code(ErrorCode.APPROVAL_UNSTABLE, "approval")
            if evaluated.has_expired_vote:
                detail = "the approval expired before an attempt could apply"
                reason = Reason.from_code(ErrorCode.APPROVAL_EXPIRED, "approval", detail)
            return self._refuse_attempt(batch, evaluated, reason, balances)
        demanded_rules = sorted({*consent.demanded, *required_rules})
        consent = consent.model_copy(
            update={"returns": consent.returns + 1, "demanded": demanded_rules}
        )
        action = dataclasses.replace(evaluated.action, consent=consent)
        event = ActionReturned(
            action=job.id,
            step=job.payload.next_step,
            state="accepted",
            request=job.payload.request,
            consent=consent,
            decision=decide_action(action, self._state, facts, self._clock()),
        )
        disclosures = balances | (job.disclosures.without("facts.") | bind_facts(facts))
        emit_step_event(batch.unit_of_work, job, event, disclosures)
        batch.delete_job(job)
        return Reason.from_code(ErrorCode.APPROVAL_REQUIRED, "approval")

    def _refuse_attempt(
        self,
        batch: ExecutionWriteBatch,
        evaluated: EvaluatedRequest,
        reason: Reason,
        balances: Disclosures = NO_DISCLOSURES,
    ) -> Reason:
        """End the action. One that is in doubt stays unknown, and keeps its reservations."""
        job = evaluated.job
        transition = compute_transition(job.payload, AttemptRefused(reason, evaluated.tool))
        payload = transition.payload
        if payload.in_doubt_attempts:
            detail = describe_doubt(reason.detail, is_reconciling=payload.is_reconciling)
            reason = Reason.from_code(reason.code, reason.check, detail)
        rejected_id = evaluated.rejected_action_id
        event = EffectStopped(
            action=job.id,
            step=payload.next_step,
            state=transition.action_state,
            reason=reason,
            related=rejected_id if rejected_id != job.id else None,
            decision=evaluated.decision,
        )
        disclosures = balances | bind_facts(evaluated.request.facts)
        if "note" in job.disclosures:
            disclosures |= job.disclosures.only(["note"])
        job = emit_step_event(batch.unit_of_work, job.with_payload(payload), event, disclosures)
        if transition.is_final:
            batch.finalize_action(job, transition.action_state, reason=reason)
        else:
            batch.reschedule_job(job, "now")
        if reason.check == "revocation":
            tombstone = find_job_tombstone(job, self._state)
            signed_at = payload.request.signed_at
            batch.unit_of_work.increment_purge_count(tombstone, _get_purge_kind(job), signed_at)
        return reason
