"""Combines the Cedar policies that match an action: those that bind, and those in shadow."""

from collections.abc import Iterable, Sequence
from functools import partial

from remit_contracts.decisions import ShadowResult, Verdict
from remit_contracts.error_codes import ErrorCode
from remit_rules.cedar import Policy
from remit_rules.cedar_context import build_cedar_context
from remit_rules.check_failure import CheckFailure
from remit_rules.evaluation_context import EvaluationContext


def describe_policies(policies: Iterable[Policy]) -> str:
    """List `policies` by name, each with its `@description`."""
    return ", ".join(
        f"{policy.name} ({policy.description})" if policy.description else policy.name
        for policy in policies
    )


def _find_failure(
    evaluation: EvaluationContext, matched_policies: list[Policy], failed_names: Sequence[str]
) -> CheckFailure | None:
    if failed_names:
        return CheckFailure(
            ErrorCode.POLICY_ERROR, f"could not evaluate: {', '.join(failed_names)}"
        )
    forbids = [
        policy for policy in matched_policies if not policy.is_permit and not policy.approval
    ]
    if forbids:
        return CheckFailure(ErrorCode.POLICY_FORBIDS, f"forbidden by: {describe_policies(forbids)}")
    if any(policy.is_permit for policy in matched_policies):
        return None
    permits = evaluation.tool.policies.described_permits
    detail = f"permitted only by: {describe_policies(permits)}" if permits else ""
    return CheckFailure(ErrorCode.POLICY_SILENT, detail)


def check_policies(evaluation: EvaluationContext) -> CheckFailure | None:
    """Require a matching Cedar permit, no matching forbid and no evaluation error.

    A forbid with `@approval` does not fail this check. It adds its rule to `approval_rules`. A
    policy with `@shadow` is only noted in `evaluation`.
    """
    compiled_tool = evaluation.tool
    matched_policies, failed_names = compiled_tool.policies.find_matching(
        evaluation.action.request.actor.agent,
        compiled_tool.definition.system,
        partial(build_cedar_context, evaluation),
        evaluation.constraint_context.evaluator,
    )
    if shadow_names := compiled_tool.policies.shadow_names:
        evaluation.shadow_policies = [policy for policy in matched_policies if policy.is_shadow]
        evaluation.failed_shadow_names = [name for name in failed_names if name in shadow_names]
        matched_policies = [policy for policy in matched_policies if not policy.is_shadow]
        failed_names = [name for name in failed_names if name not in shadow_names]
    evaluation.matched_policies = matched_policies
    evaluation.approval_rules.update(
        policy.approval for policy in matched_policies if policy.approval
    )
    return _find_failure(evaluation, matched_policies, failed_names)


def _get_shadow_verdict(evaluation: EvaluationContext) -> Verdict:
    # A shadow permit can cure only the lack of a permit.
    has_other_failure = any(
        evaluation.results[reason.check] == "fail" and reason.code is not ErrorCode.POLICY_SILENT
        for reason in evaluation.reasons
    )
    all_policies = [*evaluation.matched_policies, *evaluation.shadow_policies]
    if has_other_failure or _find_failure(evaluation, all_policies, evaluation.failed_shadow_names):
        return "refuse"
    shadow_rules = {policy.approval for policy in evaluation.shadow_policies if policy.approval}
    if evaluation.results["approval"] == "wait" or shadow_rules - evaluation.approval_rules:
        return "needs_approval"
    return "allow"


def build_shadow_result(evaluation: EvaluationContext) -> ShadowResult | None:
    """After all checks, return what would be decided if the shadow policies were binding."""
    if not evaluation.shadow_policies and not evaluation.failed_shadow_names:
        return None
    return ShadowResult(
        verdict=_get_shadow_verdict(evaluation),
        policies=[policy.name for policy in evaluation.shadow_policies],
        errors=list(evaluation.failed_shadow_names),
    )
