"""Builds the permit that tells a system or a worker what one attempt may do."""

from remit_contracts.canonical_json import compute_digest
from remit_contracts.mandates import Act
from remit_contracts.permits import Permit
from remit_contracts.types import generate_id
from remit_executor.attempts import Attempt
from remit_runtime.jobs.action_job import get_action


def build_permit(attempt: Attempt, holder: str | None = None) -> Permit:
    """Return the unsigned permit of `attempt`. `holder` is the key that redeemed it."""
    job = attempt.job
    payload = job.payload
    action = get_action(job)
    return Permit(
        iss="remit",
        aud=attempt.tool.definition.system,
        exp=payload.deadline.timestamp() if payload.deadline else 0,
        jti=generate_id(),
        tenant=job.tenant,
        action=job.id,
        attempt=payload.attempt,
        tool=attempt.tool.name,
        params=compute_digest(action.params),
        task=action.request.task,
        purpose=action.mandate.purpose,
        subject=action.request.subject,
        act=Act.from_chain(action.mandate.chain),
        undoes=payload.compensation.original if payload.compensation else None,
        holder=holder,
        runs_in=attempt.tool.definition.runs_in,
    )
