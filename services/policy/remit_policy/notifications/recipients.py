"""Decides whom to ask for a vote."""

from remit_contracts.error_codes import RefusalError
from remit_contracts.identity import AuthenticatedSubject
from remit_policy.approval_context import check_eligibility
from remit_rules.evaluation_context import EvaluationContext


def is_awaited_approver(evaluation: EvaluationContext, person: AuthenticatedSubject) -> bool:
    """Return whether `person` may approve the evaluated request, and has not yet done so."""
    try:
        check_eligibility(evaluation, person)
    except RefusalError:
        return False
    approvers = evaluation.approval.approvers if evaluation.approval else []
    return evaluation.identify_person(person) not in map(evaluation.identify_person, approvers)
