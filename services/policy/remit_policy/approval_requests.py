"""Opens and renews the request of an action that needs approval, and schedules its reminders."""

from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple

from remit_contracts.decisions import Approval
from remit_contracts.disclosures import Disclosures
from remit_contracts.events.actions import DecisionMade
from remit_policy.decided_job import DecidedJob
from remit_policy.job_payloads import (
    AWAITING_APPROVAL_TAG,
    PendingApproval,
    PolicyJob,
    replace_consent,
)
from remit_policy.notifications.updates import RequestOpen
from remit_rules.approval_schedule import ScheduledNotice, list_next_notices
from remit_rules.approvals import (
    build_approval_binding,
    diff_bindings,
    get_approval_rules,
    get_approval_ttl,
    start_waiting,
)
from remit_runtime.connectors.facts import bind_facts
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.action_job import emit_step_event, get_action, get_expiry_time


class HeldJob(NamedTuple):
    """A job that waits for votes, and what its approvers must be told now, if anything."""

    job: PolicyJob
    update: RequestOpen | None


def hold_for_approval(unit_of_work: UnitOfWork, decided: DecidedJob, approval: Approval) -> HeldJob:
    """Request approval if `approval` is new or has changed. Make the job due at its next event."""
    job = decided.job
    current_time = decided.decision.at
    pending = job.payload.pending_approval
    kind: Literal["requested", "reminder", "escalated"] | None = None
    if pending is None or pending.digest != approval.digest:
        kind = "requested"
        job = _emit_approval_request(unit_of_work, decided)
        pending = _create_pending_approval(decided, approval)
    else:
        notices = _list_notices(decided, job, pending)
        due_kinds = {notice.kind for notice in notices if notice.at <= current_time}
        if due_kinds:
            kind = "escalated" if "escalated" in due_kinds else "reminder"

    update = None
    notified_at = current_time if kind else pending.notified_at
    pending = pending.model_copy(
        update={"history": decided.decision.history, "notified_at": notified_at}
    )
    if kind:
        update = RequestOpen(
            tenant=job.tenant,
            action_id=job.id,
            kind=kind,
            evaluation=decided.evaluation,
            expires_at=pending.expires_at,
        )
    deadlines: list[datetime] = [pending.expires_at, get_expiry_time(job)]
    deadlines += [notice.at for notice in _list_notices(decided, job, pending)]
    payload = replace(job.payload, pending_approval=pending)
    job = replace(job, payload=payload, tag=AWAITING_APPROVAL_TAG, due_at=min(deadlines))
    return HeldJob(job, update)


def _list_notices(
    decided: DecidedJob, job: PolicyJob, pending: PendingApproval
) -> list[ScheduledNotice]:
    return list_next_notices(
        get_approval_rules(decided.evaluation).values(),
        get_action(job).consent.waiting_since,
        pending.notified_at or decided.decision.at,
    )


def _create_pending_approval(decided: DecidedJob, approval: Approval) -> PendingApproval:
    return PendingApproval(
        digest=approval.digest,
        expires_at=decided.decision.at + get_approval_ttl(decided.evaluation),
        origins=decided.decision.facts,
        tool_digest=decided.evaluation.tool.digest,
    )


def _emit_approval_request(unit_of_work: UnitOfWork, decided: DecidedJob) -> PolicyJob:
    """Emit a new or changed request, and return its job with the values that approvers see."""
    job = decided.job
    is_first_request = job.payload.pending_approval is None
    consent = start_waiting(decided.evaluation, is_first_request=is_first_request)
    if consent.waiting_since:
        job = replace_consent(job, consent)
    fact_disclosures = bind_facts(decided.facts)
    binding = build_approval_binding(decided.evaluation)
    previous_binding = job.disclosures.get("binding")
    first_binding = job.disclosures.get("first_binding") or previous_binding or binding
    latest_changes = diff_bindings(previous_binding, binding) if previous_binding else {}
    event = DecisionMade(
        action=job.id,
        step=job.payload.next_step,
        state="awaiting_approval",
        reason=decided.decision.reasons[0],
        decision=decided.decision,
        consent=job.payload.consent,
        changed=list(latest_changes),
    )
    job = emit_step_event(unit_of_work, job, event, fact_disclosures)
    all_changes = latest_changes | diff_bindings(first_binding, binding)
    request_disclosures = Disclosures.bind(
        {"binding": binding, "first_binding": first_binding, "changed": all_changes}
    )
    disclosures = decided.evaluation.action.values | fact_disclosures | request_disclosures
    return replace(job, disclosures=disclosures)
