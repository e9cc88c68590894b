"""The events in an action's lifecycle. They are numbered from 1, so a missing one is detectable."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts import topics
from remit_contracts.approval_config import ApprovalChannel
from remit_contracts.decisions import ActionRequest, ApprovalState, Decision, Vote
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.events.envelope import EventPayload
from remit_contracts.identity import Actor, Subject
from remit_contracts.intents import State
from remit_contracts.tools import AttemptStatus
from remit_contracts.types import Id


class ActionEvent(EventPayload):
    """One step of an action. `state` is the action's state after this event."""

    action: Id
    step: int
    state: State
    reason: Reason | None = None
    related: Id | None = None


class OwnershipTransferEvent(ActionEvent):
    """An event that carries the whole action to the service that owns it next.

    Its values are `params.*`, `mandate` and `salt`.
    """

    request: ActionRequest
    consent: ApprovalState | None = None


class IntentAccepted(OwnershipTransferEvent):
    """An authenticated, well-formed intent became an action.

    The value `intent` is the agent's JWS. `config` is the event whose tool definition supplied the
    parameters' defaults. `generation` numbers the actions of an operation that has no explicit key.
    """

    TYPE = "remit.intent.accepted"
    TOPIC = topics.ACTIONS

    config: Id
    generation: int | None = None


class IntentRefused(ActionEvent):
    """An intent from a known sender was refused at intake. It consumed no idempotency key."""

    TYPE = "remit.intent.refused"
    TOPIC = topics.ACTIONS

    actor: Actor
    subject: Subject | None = None
    task: Id | None = None
    mandate: Id | None = None
    tool: str | None = None


class DecisionMade(ActionEvent):
    """The policy service refused the action, or holds it for approval.

    `changed` names the fields whose change voided earlier votes.
    """

    TYPE = "remit.decision.made"
    TOPIC = topics.DECISIONS

    decision: Decision
    consent: ApprovalState | None = None
    changed: list[str] = []


class ApprovalGiven(ActionEvent):
    """One person approved the exact action."""

    TYPE = "remit.approval.given"
    TOPIC = topics.APPROVALS

    vote: Vote


class ApprovalClosed(ActionEvent):
    """The wait for approval ended: granted, rejected, superseded or expired.

    The value `note` gives the reason. `channel` is where the person `by` responded.
    """

    TYPE = "remit.approval.closed"
    TOPIC = topics.APPROVALS

    by: Subject | None = None
    channel: ApprovalChannel | None = None


class ActionEdited(OwnershipTransferEvent):
    """An approver's edit created this action, which replaces the `related` one.

    The value `edits` lists all edits.
    """

    TYPE = "remit.action.edited"
    TOPIC = topics.APPROVALS


class CommandIssued(OwnershipTransferEvent):
    """The policy service allowed the action and transferred it to the executor."""

    TYPE = "remit.command.issued"
    TOPIC = topics.COMMANDS

    decision: Decision


class ActionReturned(OwnershipTransferEvent):
    """Before any attempt, the gate found that the action needs a new approval."""

    TYPE = "remit.action.returned"
    TOPIC = topics.RETURNS

    decision: Decision


class RequestRejected(EventPayload):
    """No action of `task` that has the value `fingerprint` may start.

    `is_withdrawal` says that `action` had already been transferred to the executor, which then
    responds with `WithdrawalAnswered`. A withdrawal has the value `note`.
    """

    TYPE = "remit.request.rejected"
    TOPIC = topics.COMMANDS

    action: Id
    task: Id
    by: Subject
    is_withdrawal: bool
    expires_at: AwareDatetime


class WithdrawalAnswered(EventPayload):
    """Whether a withdrawal reached the executor before an attempt that may have an effect."""

    TYPE = "remit.withdrawal.answered"
    TOPIC = topics.RETURNS

    action: Id
    is_stopped: bool


class ApprovedActionEnded(EventPayload):
    """An action that people approved has reached the final `state`, so they can be told."""

    TYPE = "remit.approval.finished"
    TOPIC = topics.RETURNS

    action: Id
    state: State
    code: ErrorCode | None = None


class CompensationBegun(ActionEvent):
    """The first step of an action that undoes the `related` one.

    It runs with the authority of the person who issued the event `order`.
    """

    TYPE = "remit.compensation.begun"
    TOPIC = topics.EFFECTS

    tombstone: Id
    order: Id
    task: Id
    tool: str
    by: Subject


class EffectOffered(ActionEvent):
    """An effect command was published. A worker can redeem it until the time `until`.

    With the reason `awaiting_agent`, there is no command, and the agent redeems the action.
    """

    TYPE = "remit.effect.offered"
    TOPIC = topics.EFFECTS

    until: AwareDatetime


class EffectCommanded(EventPayload):
    """An action is ready for a worker to redeem. The event has no values and permits nothing."""

    TYPE = "remit.effect.commanded"
    TOPIC = topics.EFFECT_COMMANDS

    action: Id
    tool: str


class EffectStarted(ActionEvent):
    """The gate allowed an attempt, which starts once this event is durable.

    The value `balances` holds the budget balances at the time of the claim. With `runs_in`, the
    agent's own process makes the attempt, with credentials that it holds, and reports the result.
    """

    TYPE = "remit.effect.started"
    TOPIC = topics.EFFECTS

    attempt: int
    deadline: AwareDatetime
    decision: Decision
    runs_in: Literal["agent"] | None = None


class EffectStopped(ActionEvent):
    """No attempt may start.

    The decision, a budget or a business key forbids it, or no worker redeemed the command. If an
    approver withdrew from the action, the value `note` gives the reason.
    """

    TYPE = "remit.effect.stopped"
    TOPIC = topics.EFFECTS

    decision: Decision | None = None


class EffectReported(ActionEvent):
    """The result of an attempt.

    `object` is the business system's id of the affected object. The value `result` is the system's
    response, and the value `system_message` is its error text. `hidden` names the fields that the
    agent's permissions do not cover.
    """

    TYPE = "remit.effect.reported"
    TOPIC = topics.EFFECTS

    attempt: int
    result: AttemptStatus
    source: Literal["system", "worker", "deadline", "lookup", "person"]
    object: str | None = None
    rows: int | None = None
    hidden: list[Literal["object", "system_message"]] | None = None
    by: Subject | None = None


class OutcomeReported(ActionEvent):
    """An action's state, for an agent that uses Kafka. `intent` is the `jti` of its intent."""

    TYPE = "remit.outcome.reported"
    TOPIC = topics.OUTCOMES

    intent: str | None = None
    repeat: bool = False
    object: str | None = None
