"""The stored state of an action that waits in the policy service for facts or for approval."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field

from remit_contracts.decisions import ApprovalState, FactOrigin, Vote
from remit_contracts.history import TaskHistory
from remit_contracts.identity import Subject
from remit_contracts.types import Model
from remit_rules.action import Action, Facts
from remit_rules.tombstones import ScopeKey
from remit_runtime.jobs.action_job import (
    ActionJobPayload,
    get_action,
    get_expiry_time,
    get_scope_keys,
)
from remit_runtime.jobs.job import Job

# The tag of a job that waits for votes.
AWAITING_APPROVAL_TAG = "approvals"
# What containment reports call a job that has no tag.
QUEUED_PURGE_KIND = "queued"


class PendingApproval(Model):
    """The request that approvers see.

    The job's disclosures hold its `facts.*`, `binding`, `first_binding` and `changed`.
    `notified_at` is when approvers were last told about it.
    """

    model_config = ConfigDict(validate_by_name=True)

    digest: str
    expires_at: AwareDatetime
    origins: list[FactOrigin] | None
    history: TaskHistory | None = None
    notified_at: AwareDatetime | None = None
    tool_digest: str = Field(validation_alias="tool", serialization_alias="tool")


@dataclass(frozen=True, kw_only=True)
class PolicyJobPayload(ActionJobPayload):
    """An action's state. `pending_approval` is set once approval has been requested."""

    pending_approval: Annotated[PendingApproval | None, Field(alias="asked")] = None


PolicyJob = Job[PolicyJobPayload]


def get_approval_action(job: PolicyJob) -> Action:
    """Return the action of `job`, with the history on which its approval was last found needed."""
    pending = job.payload.pending_approval
    return replace(get_action(job), history=pending.history if pending else None)


def get_approval_facts(job: PolicyJob) -> Facts | None:
    """Return the facts that the approvers of `job` see, or None if there are none."""
    pending = job.payload.pending_approval
    if pending is None or not pending.origins:
        return None
    return Facts(job.disclosures.get_by_prefix("facts."), pending.origins, pending.tool_digest)


def is_approval_expired(job: PolicyJob, current_time: datetime) -> bool:
    """Return whether `job` waits for votes on a request that has expired."""
    pending = job.payload.pending_approval
    if job.tag != AWAITING_APPROVAL_TAG or pending is None:
        return False
    return current_time >= pending.expires_at


def get_decision_deadline(job: PolicyJob) -> datetime:
    """Return when the action expires, or its request for approval if that is earlier."""
    pending = job.payload.pending_approval
    if job.tag != AWAITING_APPROVAL_TAG or pending is None:
        return get_expiry_time(job)
    return min(get_expiry_time(job), pending.expires_at)


def has_voted(job: PolicyJob, approver: Subject) -> bool:
    """Return whether `approver` has approved any version of the request of `job`."""
    return any(vote.approver.key == approver.key for vote in get_action(job).consent.votes)


def replace_consent(job: PolicyJob, consent: ApprovalState) -> PolicyJob:
    """Return a copy of `job` that has `consent`."""
    return job.with_payload(replace(job.payload, consent=consent))


def replace_votes(job: PolicyJob, votes: list[Vote]) -> PolicyJob:
    """Return a copy of `job` that has exactly `votes`."""
    return replace_consent(job, get_action(job).consent.model_copy(update={"votes": votes}))


def build_request_scope_key(fingerprint: str) -> ScopeKey:
    """Return the key that every job with `fingerprint` has. No kill switch can name it."""
    return ScopeKey(f"request/{fingerprint}")


def list_scope_keys(job: PolicyJob) -> list[ScopeKey]:
    """Return every key by which a kill switch or a closure can find `job`."""
    fingerprint = get_action(job).compute_fingerprint()
    return [*get_scope_keys(job), build_request_scope_key(fingerprint)]
