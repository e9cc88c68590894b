"""What the gate is asked, and the part of its decision that needs no database."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from remit_contracts import limits
from remit_contracts.decisions import Decision
from remit_contracts.error_codes import Reason
from remit_contracts.types import parse_duration
from remit_executor.job_payloads import ExecutionJob, get_compiled_tool
from remit_rules.action import Action, Facts
from remit_rules.approvals import get_approval_ttl
from remit_rules.budgets import Charge, compute_charges
from remit_rules.compensation import decide_undo
from remit_rules.compiled_config import CompiledTool
from remit_rules.control_state import ControlState
from remit_rules.decision import evaluate_action, evaluate_actions
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.history import HistoryLedger
from remit_rules.history_keys import HistoryKeys, build_history_keys
from remit_runtime.connectors.facts import are_facts_stale
from remit_runtime.jobs.action_job import get_action


@dataclass(slots=True)
class GateRequest:
    """A request for the next attempt of `job`.

    Attributes:
        is_redemption: A worker asks for the attempt.
        stop_reason: Refuse the attempt for this reason, whatever the decision would be.
    """

    job: ExecutionJob
    facts: Facts | None = None
    is_redemption: bool = False
    stop_reason: Reason | None = None


@dataclass(slots=True)
class EvaluatedRequest:
    """A `GateRequest` with its decision, which is None if it needs fresh facts or must stop.

    Attributes:
        history_keys: Set if the request is decided later, on the history that these name.
        attempt_timeout: How long the attempt may take, counted from before the barrier.
        rejected_action_id: The action in which an approver rejected the same request.
        has_expired_vote: The action needs approval, and had a vote that is now too old.
    """

    request: GateRequest
    action: Action
    tool: CompiledTool | None
    history_keys: HistoryKeys | None = None
    decision: Decision | None = None
    charges: list[Charge] = field(default_factory=list)
    attempt_timeout: timedelta = timedelta()
    rejected_action_id: str | None = None
    has_expired_vote: bool = False

    @property
    def job(self) -> ExecutionJob:
        """The job as its sender read it."""
        return self.request.job


def _are_expired(facts: Facts | None, attempt_timeout: timedelta, current_time: datetime) -> bool:
    if facts is None:
        return False
    max_age_s = limits.FACTS_LIFE_S + attempt_timeout.total_seconds()
    return any((current_time - origin.at).total_seconds() > max_age_s for origin in facts.origins)


def _prepare_request(
    request: GateRequest, state: ControlState, current_time: datetime
) -> EvaluatedRequest:
    """Look up the request's action and tool. Only a compensation is decided here."""
    job = request.job
    tool = get_compiled_tool(job, state)
    evaluated = EvaluatedRequest(request, get_action(job), tool)
    if tool:
        evaluated.attempt_timeout = parse_duration(tool.system.timeout)
    target = job.payload.compensation
    if target:
        tool_name = job.payload.request.tool
        evaluated.decision = decide_undo(
            job.tenant, tool_name, target.tombstone, target.order, state, current_time
        )
    return evaluated


def _can_decide(evaluated: EvaluatedRequest, state: ControlState, current_time: datetime) -> bool:
    facts = evaluated.request.facts
    return not (
        evaluated.decision
        or evaluated.request.stop_reason
        or _are_expired(facts, evaluated.attempt_timeout, current_time)
        or are_facts_stale(facts, evaluated.action, state, current_time)
    )


def _set_decision(
    evaluated: EvaluatedRequest, decision: Decision, context: EvaluationContext
) -> None:
    action = evaluated.action
    evaluated.decision = decision
    if decision.verdict == "allow":
        if not evaluated.job.payload.attempt:
            evaluated.charges = compute_charges(context)
        expires_at = action.mandate.expires_at
        if decision.approval and decision.approval.until:
            expires_at = min(expires_at, decision.approval.until)
        evaluated.attempt_timeout = min(evaluated.attempt_timeout, expires_at - context.now)
    elif decision.verdict == "needs_approval":
        oldest_valid_time = context.now - get_approval_ttl(context)
        evaluated.has_expired_vote = any(
            vote.at <= oldest_valid_time for vote in action.consent.votes
        )


def evaluate_requests(
    requests: list[GateRequest], state: ControlState, current_time: datetime
) -> list[EvaluatedRequest]:
    """Decide each action again, and compute its charges and its timeout.

    One whose tool uses history is left for `decide_on_history`.
    """
    evaluations = [_prepare_request(request, state, current_time) for request in requests]
    decidable = []
    for evaluated in evaluations:
        if not _can_decide(evaluated, state, current_time):
            continue
        if evaluated.tool and evaluated.tool.uses_history:
            tenant_config = state.tenants[evaluated.job.tenant]
            evaluated.history_keys = build_history_keys(evaluated.action, tenant_config)
        else:
            decidable.append(evaluated)
    inputs = [(evaluated.action, evaluated.request.facts) for evaluated in decidable]
    decisions = evaluate_actions(inputs, state, current_time)
    for evaluated, (decision, context) in zip(decidable, decisions, strict=True):
        _set_decision(evaluated, decision, context)
    return evaluations


def decide_on_history(
    evaluated: EvaluatedRequest, ledger: HistoryLedger, state: ControlState, current_time: datetime
) -> None:
    """Decide a request that has `history_keys`, or decide it again if `ledger` has changed.

    A decision that does not allow stays, as if it had come first in its batch.
    """
    decision = evaluated.decision
    if evaluated.history_keys is None or (decision and decision.verdict != "allow"):
        return
    own_keys = evaluated.job.payload.started_keys
    history = ledger.build_history(evaluated.action, evaluated.history_keys, own_keys)
    if decision and decision.history == history:
        return
    facts = evaluated.request.facts
    has_same_tool = get_compiled_tool(evaluated.job, state) is evaluated.tool
    if not has_same_tool or _are_expired(facts, evaluated.attempt_timeout, current_time):
        # The keys or the facts became outdated while the transaction waited.
        evaluated.decision = None
        evaluated.history_keys = None
        return
    evaluated.action = replace(evaluated.action, history=history)
    _set_decision(evaluated, *evaluate_action(evaluated.action, state, facts, current_time))
