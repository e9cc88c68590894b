"""The stored state of an action that the executor owns. `state_machine` changes it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from remit_contracts.decisions import FactOrigin
from remit_contracts.types import Id, Model, parse_duration
from remit_rules.budgets import Reservation
from remit_rules.compensation import find_undo_tombstone
from remit_rules.compiled_config import CompiledTool
from remit_rules.control_state import ControlState
from remit_rules.history_keys import EntryKey
from remit_rules.tombstones import Tombstone
from remit_runtime.jobs.action_job import ActionJobPayload, get_action, get_expiry_time
from remit_runtime.jobs.job import Job
from remit_runtime.jobs.repository import JobRepository

Phase = Literal["queued", "offered", "attempting", "doubting"]

# What prevented an attempt from being sent: the business system, or Kafka.
UnsentCause = Literal["system", "bus"]

# The job tag of an action that is in doubt.
IN_DOUBT_TAG = "unknown"


class CompensationTarget(Model):
    """Marks a job as a compensation. Its request and values are those of the `original` action.

    The original's mandate does not limit it, so it waits out an outage until `start_by`.
    """

    original: Id
    object: str | None
    tombstone: Id
    order: Id
    start_by: AwareDatetime | None = None


@dataclass(frozen=True, kw_only=True)
class ExecutionJobPayload(ActionJobPayload):
    """An action's progress in the executor.

    Attributes:
        attempt: The number of the last attempt, or 0 before the first.
        unsent_count: How many of the attempts were never sent. They use up no `attempts`.
        unsent_cause: Set if the last attempt was one of those.
        in_doubt_attempts: The numbers of the attempts that may have applied.
        tool_digest: The tool definition under which the last attempt ran.
        deadline: The time after which the last attempt sends nothing.
        offered_at: When the last command for a worker was published.
        offered_until: The time until which a worker can redeem the command.
        started_keys: The history entries that count this action as started.
        may_resend: False once another attempt has been ruled out for the current doubt.
        is_acknowledged: The system has confirmed that it has the request, so it cannot be absent.
        is_reconciling: The agent was last told that Remit resolves the doubt without a person.
        is_withdrawn: An approver has withdrawn, so the gate will refuse the action without facts.
        doubt_cause: Why the last attempt that went into doubt did so.
    """

    phase: Phase = "queued"
    attempt: int = 0
    unsent_count: int = 0
    unsent_cause: UnsentCause | None = None
    in_doubt_attempts: Annotated[tuple[int, ...], Field(alias="doubts")] = ()
    tool_digest: Annotated[str | None, Field(alias="tool")] = None
    fact_origins: Annotated[tuple[FactOrigin, ...], Field(alias="origins")] = ()
    first_attempt_at: Annotated[AwareDatetime | None, Field(alias="first_at")] = None
    deadline: AwareDatetime | None = None
    offered_at: AwareDatetime | None = None
    offered_until: AwareDatetime | None = None
    reservations: Annotated[tuple[Reservation, ...], Field(alias="held")] = ()
    started_keys: tuple[EntryKey, ...] = ()
    may_resend: bool = True
    is_acknowledged: Annotated[bool, Field(alias="acknowledged")] = False
    object_id: Annotated[str | None, Field(alias="object")] = None
    lookup_count: Annotated[int, Field(alias="lookups")] = 0
    is_reconciling: bool = False
    is_withdrawn: bool = False
    system_message: str | None = None
    doubt_cause: str | None = None
    compensation: Annotated[CompensationTarget | None, Field(alias="undoing")] = None

    def has_attempts_left(self, tool: CompiledTool | None) -> bool:
        """Return whether fewer attempts have been sent than the tool's `attempts`."""
        return tool is not None and self.attempt - self.unsent_count < tool.definition.attempts

    def can_resend(self, tool: CompiledTool | None, deadline: datetime) -> bool:
        """Return whether an attempt that ends by `deadline` cannot duplicate one in doubt."""
        if tool is None or tool.digest != self.tool_digest:
            return False
        if not self.may_resend or self.first_attempt_at is None:
            return False
        doubt = tool.definition.doubt
        if doubt.mode != "idempotent" or doubt.key_window is None:
            return False
        key_expires_at = self.first_attempt_at + parse_duration(doubt.key_window)
        return deadline <= key_expires_at and self.has_attempts_left(tool)

    def can_look_up(self, tool: CompiledTool | None) -> bool:
        """Return whether the system can be asked what became of the last attempt."""
        if tool is None or tool.digest != self.tool_digest:
            return False
        return tool.definition.doubt.lookup is not None and self.compensation is None


ExecutionJob = Job[ExecutionJobPayload]
ExecutionJobRepository = JobRepository[ExecutionJobPayload]


def get_compiled_tool(job: ExecutionJob, state: ControlState) -> CompiledTool | None:
    """Return the current definition of the job's tool, or None if it has been removed."""
    return state.tenants[job.tenant].get_tool(job.payload.request.tool)


def get_start_deadline(job: ExecutionJob) -> datetime | None:
    """Return the time from which no attempt of `job` can start, if there is one."""
    target = job.payload.compensation
    return target.start_by if target else get_expiry_time(job)


def find_job_tombstone(job: ExecutionJob, state: ControlState) -> Tombstone | None:
    """Return the tombstone that forbids further attempts of `job`, if there is one."""
    target = job.payload.compensation
    if target:
        tool_name = job.payload.request.tool
        return find_undo_tombstone(job.tenant, tool_name, target.tombstone, target.order, state)
    return state.find_tombstone(get_action(job)) if state.tombstones.by_id else None
