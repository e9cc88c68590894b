"""The executor's state machine: every change to an action's phase and doubt. It does no I/O.

    Input                    Next phase                  Event
    -----------------------  --------------------------  -----------------------------------------
    CommandOffered           offered                     EffectOffered, unless already offered
    OfferWithdrawn           doubting if in doubt,       none
                             otherwise queued
    AttemptClaimed           attempting                  EffectStarted
    AttemptRefused           doubting if in doubt,       EffectStopped
                             otherwise final
    ResendRuledOut           doubting                    none
    AttemptSucceeded         final                       EffectReported
    AttemptUnconfirmed       doubting if in doubt,       EffectReported
                             queued if it can retry,
                             otherwise final
    LookupInconclusive       unchanged                   none
    ReconciliationExhausted  unchanged                   EffectStopped, if it was reconciling
    ProgressRecovered        attempting if one started,  none
                             otherwise queued

An action is in doubt while any of its attempts may have applied. It then keeps its reservations,
and cannot end until a result accounts for each of those attempts.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, assert_never

from remit_contracts.error_codes import Reason
from remit_contracts.events.actions import (
    ActionEvent,
    EffectOffered,
    EffectReported,
    EffectStarted,
    EffectStopped,
)
from remit_contracts.intents import FINAL_STATES, State
from remit_contracts.tools import AttemptStatus
from remit_executor.attempts import ResultSource
from remit_executor.job_payloads import ExecutionJobPayload, Phase, UnsentCause
from remit_rules.compiled_config import CompiledTool
from remit_rules.decision import get_final_state
from remit_runtime.jobs.job import replace


@dataclass(frozen=True, slots=True)
class CommandOffered:
    """The gate allows a worker to redeem the command until `expires_at`."""

    expires_at: datetime


@dataclass(frozen=True, slots=True)
class OfferWithdrawn:
    """The system's circuit breaker has opened, so the command must be offered again later."""


@dataclass(frozen=True, slots=True)
class AttemptClaimed:
    """The gate allows the next attempt."""

    tool_digest: str
    started_at: datetime
    deadline: datetime


@dataclass(frozen=True, slots=True)
class AttemptRefused:
    """The gate refuses the next attempt."""

    reason: Reason
    tool: CompiledTool | None


@dataclass(frozen=True, slots=True)
class ResendRuledOut:
    """The gate finds that another attempt could duplicate one that is in doubt."""


@dataclass(frozen=True, slots=True)
class AttemptSucceeded:
    """An attempt is confirmed to have applied."""


@dataclass(frozen=True, slots=True)
class AttemptUnconfirmed:
    """An attempt has a result other than success. The job would next run at `retry_at`."""

    attempt: int
    status: Literal["failed", "not_applied", "pending", "unknown"]
    source: ResultSource
    tool: CompiledTool | None
    retry_at: datetime
    object_id: str | None = None
    system_message: str | None = None
    detail: str | None = None
    unsent_cause: UnsentCause | None = None


@dataclass(frozen=True, slots=True)
class LookupInconclusive:
    """A lookup proved nothing. With `is_pending`, the system is still processing the request."""

    is_pending: bool


@dataclass(frozen=True, slots=True)
class ReconciliationExhausted:
    """No resend or lookup can resolve the doubt, so only a person can."""


@dataclass(frozen=True, slots=True)
class ProgressRecovered:
    """After a restore, the action is found to have reached `attempt`, which is 0 for none."""

    attempt: int
    deadline: datetime
    tool_digest: str | None


Input = (
    CommandOffered
    | OfferWithdrawn
    | AttemptClaimed
    | AttemptRefused
    | ResendRuledOut
    | AttemptSucceeded
    | AttemptUnconfirmed
    | LookupInconclusive
    | ReconciliationExhausted
    | ProgressRecovered
)


@dataclass(frozen=True, slots=True)
class Transition:
    """The next payload, and the event to emit, if any. `action_state` is that event's `state`."""

    payload: ExecutionJobPayload
    event_type: type[ActionEvent] | None = None
    action_state: State = "executing"

    @property
    def is_final(self) -> bool:
        """Whether the action has ended, so that its job must be deleted."""
        return self.action_state in FINAL_STATES


def compute_transition(payload: ExecutionJobPayload, trigger: Input) -> Transition:
    """Return what `trigger` does to an action. A result must first pass `should_apply_result`."""
    match trigger:
        case AttemptClaimed():
            return _start_attempt(payload, trigger)
        case AttemptSucceeded():
            return Transition(payload, EffectReported, "succeeded")
        case AttemptUnconfirmed():
            return _apply_unconfirmed_result(payload, trigger)
        case CommandOffered():
            return _offer_command(payload, trigger)
        case OfferWithdrawn():
            phase: Phase = "doubting" if payload.in_doubt_attempts else "queued"
            return Transition(replace(payload, phase=phase, offered_until=None))
        case AttemptRefused():
            return _refuse_attempt(payload, trigger)
        case ResendRuledOut():
            return Transition(_forbid_resending(payload))
        case LookupInconclusive():
            return _count_lookup(payload, trigger)
        case ReconciliationExhausted():
            return _stop_reconciling(payload)
        case ProgressRecovered():
            return _restore_progress(payload, trigger)
        case _:
            assert_never(trigger)


def should_apply_result(
    payload: ExecutionJobPayload, attempt: int, status: AttemptStatus, source: ResultSource
) -> bool:
    """Return whether a result for `attempt` is neither outdated nor a duplicate."""
    is_last_attempt = attempt == payload.attempt
    if source == "person":
        is_waiting = payload.phase in ("doubting", "offered")
        return is_last_attempt and is_waiting and bool(payload.in_doubt_attempts)
    if status == "succeeded":
        return True
    if source == "lookup":
        return is_last_attempt and payload.phase == "doubting"
    is_late_and_informative = attempt in payload.in_doubt_attempts and status != "unknown"
    return is_last_attempt and (payload.phase == "attempting" or is_late_and_informative)


def is_stoppable(payload: ExecutionJobPayload) -> bool:
    """Return whether a rejection can stop the action: no attempt is running or may have applied."""
    is_waiting = payload.phase in ("queued", "offered")
    return is_waiting and not payload.in_doubt_attempts and not payload.compensation


def may_start_attempt(payload: ExecutionJobPayload) -> bool:
    """Return whether the action is waiting, and could still be sent to the gate."""
    if payload.phase == "doubting":
        return payload.may_resend
    return payload.phase in ("queued", "offered")


def _offer_command(payload: ExecutionJobPayload, offer: CommandOffered) -> Transition:
    next_payload = replace(payload, phase="offered", offered_until=offer.expires_at)
    if payload.phase == "offered":
        return Transition(next_payload)
    action_state: State = "unknown" if payload.in_doubt_attempts else "executing"
    return Transition(next_payload, EffectOffered, action_state)


def _start_attempt(payload: ExecutionJobPayload, claim: AttemptClaimed) -> Transition:
    next_payload = replace(
        payload,
        phase="attempting",
        attempt=payload.attempt + 1,
        unsent_cause=None,
        tool_digest=claim.tool_digest,
        first_attempt_at=payload.first_attempt_at or claim.started_at,
        deadline=claim.deadline,
        offered_until=None,
    )
    is_unknown = bool(payload.in_doubt_attempts) and not payload.is_acknowledged
    return Transition(next_payload, EffectStarted, "unknown" if is_unknown else "executing")


def _forbid_resending(payload: ExecutionJobPayload) -> ExecutionJobPayload:
    return replace(payload, phase="doubting", may_resend=False, offered_until=None)


def _refuse_attempt(payload: ExecutionJobPayload, refusal: AttemptRefused) -> Transition:
    """End the action, unless it is in doubt: refusing a retry says nothing of earlier attempts."""
    if not payload.in_doubt_attempts:
        return Transition(payload, EffectStopped, get_final_state(refusal.reason))
    is_reconciling = payload.can_look_up(refusal.tool)
    next_payload = replace(_forbid_resending(payload), is_reconciling=is_reconciling)
    return Transition(next_payload, EffectStopped, "unknown")


def _compute_in_doubt_attempts(
    payload: ExecutionJobPayload, result: AttemptUnconfirmed
) -> tuple[int, ...]:
    """Apply `result`: a response covers its own attempt, and a lookup or a person covers all."""
    if result.status in ("unknown", "pending"):
        return tuple(sorted({*payload.in_doubt_attempts, result.attempt}))
    if result.source in ("lookup", "person"):
        return ()
    return tuple(attempt for attempt in payload.in_doubt_attempts if attempt != result.attempt)


def _count_unsent_attempt(payload: ExecutionJobPayload, cause: UnsentCause) -> ExecutionJobPayload:
    """Exclude the last attempt from `attempts` and, if none was sent, from the key window."""
    unsent_count = payload.unsent_count + 1
    first_attempt_at = payload.first_attempt_at if unsent_count < payload.attempt else None
    return replace(
        payload, unsent_count=unsent_count, unsent_cause=cause, first_attempt_at=first_attempt_at
    )


def _apply_unconfirmed_result(
    payload: ExecutionJobPayload, result: AttemptUnconfirmed
) -> Transition:
    tool = result.tool
    if result.unsent_cause:
        payload = _count_unsent_attempt(payload, result.unsent_cause)
    next_payload = replace(
        payload,
        in_doubt_attempts=_compute_in_doubt_attempts(payload, result),
        object_id=result.object_id,
        offered_until=None,
        system_message=result.system_message or payload.system_message,
    )
    if not next_payload.in_doubt_attempts:
        has_attempts_left = bool(result.unsent_cause) or payload.has_attempts_left(tool)
        if result.status != "not_applied" or not has_attempts_left:
            return Transition(payload, EffectReported, "failed")
        next_payload = replace(
            next_payload,
            phase="queued",
            is_acknowledged=False,
            may_resend=True,
            is_reconciling=False,
        )
        return Transition(next_payload, EffectReported, "executing")

    is_pending = result.status == "pending"
    # A request that the system is still processing is polled, and never sent again.
    is_polled = is_pending and payload.can_look_up(tool)
    next_payload = replace(
        next_payload,
        phase="doubting",
        doubt_cause=(result.detail if result.status == "unknown" else None) or payload.doubt_cause,
        is_acknowledged=payload.is_acknowledged or is_pending,
        may_resend=payload.may_resend and not is_polled and result.status != "failed",
    )
    can_resend = next_payload.can_resend(tool, result.retry_at)
    next_payload = replace(next_payload, is_reconciling=can_resend or payload.can_look_up(tool))
    return Transition(next_payload, EffectReported, "executing" if is_polled else "unknown")


def _count_lookup(payload: ExecutionJobPayload, lookup: LookupInconclusive) -> Transition:
    is_acknowledged = payload.is_acknowledged or lookup.is_pending
    return Transition(
        replace(payload, lookup_count=payload.lookup_count + 1, is_acknowledged=is_acknowledged)
    )


def _stop_reconciling(payload: ExecutionJobPayload) -> Transition:
    next_payload = replace(payload, may_resend=False, is_reconciling=False)
    if payload.is_reconciling:
        return Transition(next_payload, EffectStopped, "unknown")
    return Transition(next_payload)


def _restore_progress(payload: ExecutionJobPayload, progress: ProgressRecovered) -> Transition:
    """Treat a recovered attempt as running, so that its deadline puts it in doubt."""
    next_payload = replace(payload, attempt=progress.attempt, offered_until=None)
    if not progress.attempt:
        return Transition(replace(next_payload, phase="queued"))
    next_payload = replace(
        next_payload,
        phase="attempting",
        deadline=progress.deadline,
        tool_digest=payload.tool_digest or progress.tool_digest,
        may_resend=False,
    )
    return Transition(next_payload)
