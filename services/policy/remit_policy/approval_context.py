"""Checks that a person may respond to an approval request, and builds what they see of it."""

from dataclasses import dataclass
from datetime import datetime

from remit_contracts.approval_schemas import ApprovalRequest, FactDescription
from remit_contracts.decisions import Approval, ControlVersions
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_contracts.titles import join_title_parts
from remit_policy.job_payloads import (
    AWAITING_APPROVAL_TAG,
    PendingApproval,
    PolicyJob,
    get_approval_action,
    get_approval_facts,
)
from remit_rules.action import list_edits
from remit_rules.approvals import get_approval_rules, get_eligible_roles, list_approving_roles
from remit_rules.control_state import ControlState
from remit_rules.currencies import find_currencies
from remit_rules.decision import evaluate_action
from remit_rules.evaluation_context import EvaluationContext
from remit_rules.titles import build_title_parts


@dataclass(frozen=True, kw_only=True)
class ApprovalContext:
    """A request to which `approver` may respond, as evaluated at `control_versions`."""

    job: PolicyJob
    pending: PendingApproval
    evaluation: EvaluationContext
    approval: Approval
    approver: AuthenticatedSubject
    control_versions: ControlVersions

    @property
    def has_counted_vote(self) -> bool:
        """Whether a vote of `approver` counts for the present version of the request."""
        identify_person = self.evaluation.identify_person
        return identify_person(self.approver) in map(identify_person, self.approval.approvers)

    def to_response(self) -> ApprovalRequest:
        """Return the request as the approvers' API shows it."""
        action = self.evaluation.action
        policies = [policy for policy in self.evaluation.matched_policies if policy.approval]
        tool = self.evaluation.tool
        facts = dict(self.evaluation.constraint_context.facts)
        title_parts = build_title_parts(tool.name, tool.definition, action.params, facts)
        return ApprovalRequest(
            action=action.id,
            digest=self.pending.digest,
            task=action.request.task,
            purpose=action.mandate.purpose,
            subject=action.request.subject,
            chain=[hop.agent for hop in action.mandate.chain],
            actor=action.request.actor,
            tool=action.request.tool,
            title=join_title_parts(title_parts),
            title_parts=title_parts,
            description=tool.definition.description,
            params=action.params,
            facts=facts,
            start_at=action.request.start_at,
            rules=self.approval.rules,
            policies=[policy.name for policy in policies],
            policy_descriptions={
                policy.name: policy.description for policy in policies if policy.description
            },
            needs=self.approval.needs,
            approvers=self.approval.approvers,
            changed=self.job.disclosures["changed"],
            edits=list_edits(action.request, action.values, action.params),
            expires_at=self.pending.expires_at,
            requested_at=action.request.signed_at,
            is_answered=self.has_counted_vote,
            param_types={name: param.type for name, param in tool.definition.params.items()},
            currencies=find_currencies(tool.definition, action.params, facts),
            fact_descriptions={
                name: FactDescription(
                    description=fact.description,
                    is_derived=name not in tool.facts,
                    is_material=name in tool.material_facts,
                )
                for name, fact in tool.all_facts.items()
            },
            facts_read_at=min((origin.at for origin in self.pending.origins or ()), default=None),
            rule_definitions=get_approval_rules(self.evaluation),
            approving_roles=list_approving_roles(self.evaluation),
            policy_names={
                policy.digest: policy.name for policy in self.evaluation.matched_policies
            },
        )


def check_eligibility(evaluation: EvaluationContext, approver: AuthenticatedSubject) -> None:
    """Raise `RefusalError` if `approver` has no eligible role, or is under a kill switch."""
    get_eligible_roles(evaluation, approver)
    if tombstone := evaluation.state.find_approver_tombstone(evaluation.action.tenant, approver):
        raise RefusalError(ErrorCode.REVOKED, tombstone.reason.detail)


def authorize_approver(
    job: PolicyJob | None,
    approver: AuthenticatedSubject,
    state: ControlState,
    current_time: datetime,
    expected_digest: str | None = None,
) -> ApprovalContext:
    """Return the open request of `job`. Raise `RefusalError` unless `approver` may respond to it.

    `expected_digest` is the digest of the request that the approver saw.
    """
    pending = job.payload.pending_approval if job else None
    if (
        job is None
        or pending is None
        or job.tag != AWAITING_APPROVAL_TAG
        or current_time >= pending.expires_at
    ):
        raise RefusalError(ErrorCode.NOT_FOUND, "no such action waits for approval")

    facts = get_approval_facts(job)
    decision, evaluation = evaluate_action(get_approval_action(job), state, facts, current_time)
    approval = decision.approval
    if decision.verdict != "needs_approval" or not approval or approval.digest != pending.digest:
        raise RefusalError(
            ErrorCode.CONFLICT, "the request is being decided again; review it again"
        )

    check_eligibility(evaluation, approver)
    if expected_digest is not None and expected_digest != pending.digest:
        raise RefusalError(
            ErrorCode.CONFLICT, "the request has changed since it was shown; review it again"
        )
    return ApprovalContext(
        job=job,
        pending=pending,
        evaluation=evaluation,
        approval=approval,
        approver=approver,
        control_versions=decision.control,
    )
