"""The decision function. The policy service, the executor's gate and replay all call it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from itertools import batched
from typing import NamedTuple

from remit_contracts.decisions import Decision, Result, Verdict
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.intents import State
from remit_rules import checks
from remit_rules.action import Action, Facts
from remit_rules.approvals import check_approval
from remit_rules.check_failure import CheckFailure
from remit_rules.control_state import ControlState
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.evaluators import CURRENT_EVALUATOR, Evaluator
from remit_rules.policy_check import build_shadow_result, check_policies


class Check(NamedTuple):
    """One check of a decision.

    Decisions store `name`. With `needs_inputs`, the check is skipped if the `inputs` check fails.
    With `needs_history`, it is run and recorded only for a tool that uses history.
    """

    name: str
    run: Callable[[EvaluationContext], CheckFailure | None]
    needs_inputs: bool
    needs_history: bool = False


# The checks run in this order, and continue after a failure. `approval` must follow `designation`
# and `policy`, because they add the approval rules that it reads.
CHECKS = (
    Check("revocation", checks.check_revocation, needs_inputs=False),
    Check("validity", checks.check_validity, needs_inputs=False),
    Check("agents", checks.check_agents, needs_inputs=False),
    Check("hops", checks.check_hops, needs_inputs=False),
    Check("scope", checks.check_scope, needs_inputs=False),
    Check("history", checks.check_history, needs_inputs=False, needs_history=True),
    Check("inputs", checks.check_inputs, needs_inputs=False),
    Check("subject", checks.check_subject, needs_inputs=True),
    Check("mandate", checks.check_mandate, needs_inputs=True),
    Check("agent_roles", checks.check_agent_roles, needs_inputs=True),
    Check("tool", checks.check_tool, needs_inputs=True),
    Check("designation", checks.check_designation, needs_inputs=True),
    Check("policy", check_policies, needs_inputs=True),
    Check("separation", checks.check_separation, needs_inputs=True),
    Check("approval", check_approval, needs_inputs=True),
)

# This bounds the number of pattern matchers, which can be large, that exist at once.
_ACTIONS_PER_GROUP = 16

_FINAL_STATE_BY_CODE: dict[ErrorCode, State] = {
    ErrorCode.REVOKED: "revoked",
    ErrorCode.QUARANTINED: "revoked",
    ErrorCode.MANDATE_EXPIRED: "expired",
    ErrorCode.ACTION_EXPIRED: "expired",
    ErrorCode.INTENT_EXPIRED: "expired",
    ErrorCode.APPROVAL_EXPIRED: "expired",
    ErrorCode.NOT_REDEEMED: "expired",
    ErrorCode.REJECTED: "rejected",
    ErrorCode.CALL_INVALID: "failed",
}


def _get_verdict(results: Collection[Result]) -> Verdict:
    if "fail" in results:
        return "refuse"
    if "wait" in results:
        return "needs_approval"
    return "allow"


def _collect_config_digests(evaluation: EvaluationContext) -> dict[str, str]:
    digests = {}
    if evaluation.compiled_tool:
        digests["tool"] = evaluation.compiled_tool.digest
        digests["policies"] = evaluation.compiled_tool.policies.digest
    digests["roles"] = evaluation.tenant_config.roles_digest
    return digests


def _run_checks(evaluations: list[EvaluationContext]) -> None:
    """Run each check for all `evaluations`, so that its code stays in the processor's caches."""
    for name, run_check, needs_inputs, needs_history in CHECKS:
        for evaluation in evaluations:
            if needs_history and not evaluation.uses_history:
                continue
            if needs_inputs and evaluation.input_error:
                evaluation.results[name] = "skip"
            elif (failure := run_check(evaluation)) is None:
                evaluation.results[name] = "pass"
            else:
                is_waiting = failure.code is ErrorCode.APPROVAL_REQUIRED
                evaluation.results[name] = "wait" if is_waiting else "fail"
                evaluation.reasons.append(failure.to_reason(name))


def _build_decision(evaluation: EvaluationContext, facts: Facts | None) -> Decision:
    derived_facts = evaluation.compiled_tool.derived_facts if evaluation.compiled_tool else None
    return Decision(
        verdict=_get_verdict(evaluation.results.values()),
        at=evaluation.now,
        evaluator=evaluation.constraint_context.evaluator.version,
        engine=derived_facts.engine if derived_facts else None,
        control=evaluation.state.versions,
        inputs=sorted(evaluation.input_event_ids),
        used=_collect_config_digests(evaluation),
        checks=evaluation.results,
        reasons=evaluation.reasons,
        policies=[policy.name for policy in evaluation.matched_policies],
        facts=facts.origins if facts else None,
        history=evaluation.action.history if evaluation.uses_history else None,
        approval=evaluation.approval,
        shadow=build_shadow_result(evaluation),
    )


def evaluate_action(
    action: Action,
    state: ControlState,
    facts: Facts | None,
    now: datetime,
    evaluator: Evaluator = CURRENT_EVALUATOR,
) -> tuple[Decision, EvaluationContext]:
    """Run every check, and return the decision with its evaluation context.

    Callers use the context to find eligible approvers, compute charges or filter a result.
    """
    evaluation = EvaluationContext.create(action, state, facts, now, evaluator)
    _run_checks([evaluation])
    return _build_decision(evaluation, facts), evaluation


def evaluate_actions(
    actions_with_facts: Iterable[tuple[Action, Facts | None]], state: ControlState, now: datetime
) -> Iterator[tuple[Decision, EvaluationContext]]:
    """Yield what `evaluate_action` returns for each action, in order, at a lower cost.

    Actions are decided before they are yielded, so `state` must not change during the iteration.
    """
    for group in batched(actions_with_facts, _ACTIONS_PER_GROUP, strict=False):
        evaluations = [
            EvaluationContext.create(action, state, facts, now) for action, facts in group
        ]
        _run_checks(evaluations)
        decisions = [
            _build_decision(evaluation, facts)
            for evaluation, (_, facts) in zip(evaluations, group, strict=True)
        ]
        yield from zip(decisions, evaluations, strict=True)


def decide_action(
    action: Action,
    state: ControlState,
    facts: Facts | None,
    now: datetime,
    evaluator: Evaluator = CURRENT_EVALUATOR,
) -> Decision:
    """Run every check, and return only the decision."""
    decision, _ = evaluate_action(action, state, facts, now, evaluator)
    return decision


def needs_facts(action: Action, state: ControlState, now: datetime) -> bool:
    """Return whether facts must be fetched to decide `action`.

    The result is False for an action that fails a check which needs no facts, so that such an
    action causes no request to a business system. That includes `history`, if `action` has it.
    """
    compiled_tool = state.tenants[action.tenant].get_tool(action.request.tool)
    if compiled_tool is None or not compiled_tool.facts:
        return False
    evaluation = EvaluationContext.create(action, state, None, now)
    if evaluation.input_error and evaluation.input_error.code is ErrorCode.FACTS_MISSING:
        evaluation.input_error = None
    has_history = evaluation.uses_history and action.history is not None
    return not any(
        check.run(evaluation)
        for check in CHECKS
        if not check.needs_inputs and (has_history or not check.needs_history)
    )


def get_final_state(reason: Reason) -> State:
    """Return the final state of an action that was stopped for `reason`."""
    return _FINAL_STATE_BY_CODE.get(reason.code, "refused")
