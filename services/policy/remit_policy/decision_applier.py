"""Carries out decisions: refuses an action, requests approval, or transfers it to the executor."""

from remit_contracts.disclosures import Disclosures
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.actions import ApprovalClosed, CommandIssued, DecisionMade
from remit_policy import repository
from remit_policy.approval_requests import hold_for_approval
from remit_policy.decided_job import DecidedJob
from remit_policy.job_payloads import PolicyJob
from remit_policy.notifications.notifier import ApprovalNotifier
from remit_policy.notifications.updates import (
    ActionFinished,
    ApprovalResult,
    ApprovalUpdate,
    RequestDecided,
)
from remit_policy.request_key import RequestKey
from remit_rules.action import Action
from remit_rules.approvals import build_approval_binding
from remit_rules.control_state import ControlState
from remit_rules.decision import get_final_state
from remit_runtime.clock import Clock
from remit_runtime.connectors.facts import bind_facts
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import emit_step_event

_RESULT_BY_CODE: dict[ErrorCode, ApprovalResult] = {
    ErrorCode.APPROVAL_EXPIRED: "expired",
    ErrorCode.REJECTED: "rejected",
    ErrorCode.SUPERSEDED: "replaced",
}


class DecisionApplier:
    """Emits the events and the notifications that follow from decisions."""

    def __init__(self, state: ControlState, notifier: ApprovalNotifier, clock: Clock) -> None:
        self._state = state
        self._notifier = notifier
        self._clock = clock

    async def apply_decisions(
        self, unit_of_work: UnitOfWork, batch: list[DecidedJob], default_purge_kind: str
    ) -> list[PolicyJob]:
        """Apply each decision in a fenced transaction, and return the jobs that wait for votes.

        A revoked job is counted under its tag, or under `default_purge_kind` if it has none.
        """
        fingerprints = {
            decided.job.id: decided.evaluation.action.compute_fingerprint()
            for decided in batch
            if decided.decision.verdict != "refuse"
        }
        closures = await repository.load_closures(unit_of_work, list(fingerprints.values()))
        waiting_jobs = []
        allowed_actions = []
        updates: list[ApprovalUpdate] = []
        for decided in batch:
            job = decided.job
            decision = decided.decision
            action = decided.evaluation.action
            if decision.verdict == "refuse":
                _emit_refusal(unit_of_work, decided, decision.reasons[0])
                updates += _list_refusal_updates(job, decision.reasons[0])
                unit_of_work.increment_purge_count(
                    self._state.find_tombstone(action),
                    job.tag or default_purge_kind,
                    action.request.signed_at,
                )
            elif fingerprints[job.id] in closures:
                closure = closures[fingerprints[job.id]]
                reason = Reason.from_code(ErrorCode(closure.code), "approval")
                _emit_refusal(unit_of_work, decided, reason, closure.related_action)
                updates += _list_refusal_updates(job, reason)
            elif decision.verdict == "needs_approval" and decision.approval:
                held_job = hold_for_approval(unit_of_work, decided, decision.approval)
                waiting_jobs.append(held_job.job)
                updates += [held_job.update] if held_job.update else []
            elif decision.verdict == "allow":
                _issue_command(unit_of_work, decided)
                allowed_actions.append(action)
                updates += _list_command_updates(decided)
            else:
                raise LookupError(
                    f"the decision on action {job.id} needs approval and names no rule"
                )
        await self._save_approvers(unit_of_work, allowed_actions)
        await self._notifier.announce_updates(unit_of_work, updates)
        return waiting_jobs

    async def expire_request(self, unit_of_work: UnitOfWork, job: PolicyJob) -> None:
        """End an action whose request was not approved in time."""
        reason = Reason.from_code(ErrorCode.APPROVAL_EXPIRED, "approval")
        event = ApprovalClosed(
            action=job.id, step=job.payload.next_step, state="expired", reason=reason
        )
        emit_step_event(unit_of_work, job, event)
        await self._notifier.announce_updates(unit_of_work, _list_refusal_updates(job, reason))

    async def _save_approvers(self, unit_of_work: UnitOfWork, actions: list[Action]) -> None:
        """Store who approved `actions`, so that they can withdraw after the transfer."""
        approved_actions = []
        for action in actions:
            if action.consent.votes:
                key = RequestKey.from_action(action, self._state, self._clock())
                approvers = [vote.approver.key for vote in action.consent.votes]
                approved_actions.append(repository.ApprovedAction(key, approvers))
        await repository.save_approved_actions(unit_of_work, approved_actions)


def _list_refusal_updates(job: PolicyJob, reason: Reason) -> list[ApprovalUpdate]:
    """Return the update that closes the request of a refused job, if it had one."""
    if job.payload.pending_approval is None:
        # An action that the executor returned has had votes, and its approvers await its end.
        if job.payload.consent and job.payload.consent.returns:
            state = get_final_state(reason)
            return [
                ActionFinished(tenant=job.tenant, action_id=job.id, state=state, code=reason.code)
            ]
        return []
    result = _RESULT_BY_CODE.get(reason.code, "cancelled")
    return [RequestDecided(tenant=job.tenant, action_id=job.id, result=result, code=reason.code)]


def _list_command_updates(decided: DecidedJob) -> list[ApprovalUpdate]:
    """Return the update that closes the request of an allowed job, if it had one."""
    job = decided.job
    if job.payload.pending_approval is None:
        return []
    approval = decided.decision.approval
    if approval is None:
        return [RequestDecided(tenant=job.tenant, action_id=job.id, result="waived")]
    return [
        RequestDecided(
            tenant=job.tenant, action_id=job.id, result="approved", by=approval.approvers
        )
    ]


def _emit_refusal(
    unit_of_work: UnitOfWork, decided: DecidedJob, reason: Reason, related_action: str | None = None
) -> None:
    job = decided.job
    event = DecisionMade(
        action=job.id,
        step=job.payload.next_step,
        state=get_final_state(reason),
        reason=reason,
        related=related_action,
        decision=decided.decision,
        consent=job.payload.consent,
    )
    emit_step_event(unit_of_work, job, event, bind_facts(decided.facts))


def _issue_command(unit_of_work: UnitOfWork, decided: DecidedJob) -> None:
    job = decided.job
    disclosures = decided.evaluation.action.values | bind_facts(decided.facts)
    if decided.decision.approval:
        disclosures |= Disclosures.bind({"binding": build_approval_binding(decided.evaluation)})
        if "first_binding" in job.disclosures.digests:
            disclosures |= job.disclosures.only(["first_binding"])
    if job.payload.pending_approval:
        closed_event = ApprovalClosed(action=job.id, step=job.payload.next_step, state="accepted")
        job = emit_step_event(unit_of_work, job, closed_event)
    command = CommandIssued(
        action=job.id,
        step=job.payload.next_step,
        state="executing",
        request=job.payload.request,
        consent=job.payload.consent,
        decision=decided.decision,
    )
    emit_step_event(unit_of_work, job, command, disclosures)
