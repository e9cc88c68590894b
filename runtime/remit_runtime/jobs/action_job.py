"""An action as a job: what the policy service and the executor each store while they own one."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import ConfigDict, with_config

from remit_contracts.decisions import ActionRequest, ApprovalState
from remit_contracts.disclosures import NO_DISCLOSURES, Disclosures
from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import ActionEvent, OwnershipTransferEvent
from remit_rules.action import Action
from remit_rules.control_state import ControlState
from remit_rules.tombstones import ScopeKey
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.job import FairnessKey, Job, replace

_UNKNOWN_SYSTEM_CONCURRENCY = 64
# The values that only the evidence needs.
_UNSTORED_DISCLOSURES = ("intent", "facts.", "balances")


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class ActionJobPayload:
    """The stored state of an action. `step` numbers its last event, and `trace` is its trace id.

    It is a dataclass, so that mypy checks the fields in `replace`. Its field names, or
    their aliases, are stored as JSON keys.
    """

    request: ActionRequest
    consent: ApprovalState | None = None
    trace: str
    step: int

    @property
    def next_step(self) -> int:
        """The number of the action's next event."""
        return self.step + 1


def create_action_job[Payload: ActionJobPayload, Transfer: OwnershipTransferEvent](
    transfer: SignedEvent[Transfer], payload_type: type[Payload], state: ControlState
) -> Job[Payload]:
    """Return the job for an action that another service has handed over."""
    data = transfer.data
    tenant = transfer.event.tenant
    tool = state.tenants[tenant].config.tools.get(data.request.tool)
    payload = payload_type(
        request=data.request, consent=data.consent, trace=transfer.event.trace_id, step=data.step
    )
    # By system and agent, so that a slow system or a flooding agent delays no other.
    fairness_key = FairnessKey(tenant, tool.system if tool else "", data.request.actor.agent)
    return Job(
        data.action, tenant, fairness_key, payload, transfer.values.without(_UNSTORED_DISCLOSURES)
    )


def get_concurrency_limit(state: ControlState, key: FairnessKey) -> int:
    """Return how many actions may run at once on the system of `key`."""
    system = state.tenants[key.tenant].config.systems.get(key.resource)
    return system.concurrency if system else _UNKNOWN_SYSTEM_CONCURRENCY


def get_action[Payload: ActionJobPayload](job: Job[Payload]) -> Action:
    """Return the action as the checks read it."""
    return Action.from_request(job.id, job.payload.request, job.payload.consent, job.disclosures)


def get_expiry_time[Payload: ActionJobPayload](job: Job[Payload]) -> datetime:
    """Return the time from which no attempt can start: `start_by`, or the mandate's end."""
    expires_at = get_action(job).mandate.expires_at
    return min(expires_at, job.payload.request.start_by or expires_at)


def get_scope_keys[Payload: ActionJobPayload](job: Job[Payload]) -> list[ScopeKey]:
    """Return every key by which a kill switch can find the job."""
    return list(get_action(job).build_scope_keys(job.fairness_key.resource))


def emit_step_event[Payload: ActionJobPayload](
    unit_of_work: UnitOfWork,
    job: Job[Payload],
    event: ActionEvent,
    disclosures: Disclosures = NO_DISCLOSURES,
) -> Job[Payload]:
    """Emit `event`, which must be the action's next step, and return the job at that step."""
    payload = job.payload
    if event.action != job.id or event.step != payload.next_step:
        raise ValueError(
            f"step {event.step} of {event.action} does not follow step {payload.step} of {job.id}"
        )
    unit_of_work.emit_event(
        event, job.tenant, payload.request.task, disclosures, trace_id=payload.trace
    )
    return job.with_payload(replace(payload, step=event.step))
