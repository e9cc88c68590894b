"""The intent that an agent sends, and the outcome that it receives."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from remit_contracts.canonical_json import derive_id
from remit_contracts.error_codes import ErrorCode, Reason
from remit_contracts.identity import Subject, Versions
from remit_contracts.jws import Claims
from remit_contracts.mandates import Timestamp
from remit_contracts.types import Id, Json, Label, Model, Name, ToolName

FinalState = Literal["succeeded", "failed", "refused", "rejected", "expired", "revoked"]
State = Literal["accepted", "awaiting_approval", "executing", "unknown", FinalState]
FINAL_STATES = frozenset(("succeeded", "failed", "refused", "rejected", "expired", "revoked"))
# The states in which an action progresses without waiting for a person or a reconciliation.
RUNNING_STATES = frozenset(("accepted", "executing"))
# The argument with which a model sets an intent's `again`.
AGAIN_ARGUMENT = "remit_again"

TraceParent = Annotated[
    str, StringConstraints(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$")
]


class Intent(Claims):
    """An agent's signed request to call one tool.

    `exp` limits when the intent may arrive. `start_at` and `start_by` limit when the action may
    start. An intent with the `jti` of an earlier one is a replay of it.

    Without `key`, the operation is identified by the task, the tool, the normalized parameters and
    `again`, a label for repeating it deliberately. The operation is also looked up in
    `previous_task`. `retry_failed` requests a new action if the operation's last action ended
    without an effect.
    """

    TYP = "remit-intent+jwt"

    iss: Label
    aud: Literal["remit"]
    tenant: Name
    mandate: Id | None = None
    tool: ToolName
    params: dict[str, Json]
    key: Label | None = None
    again: Label | None = None
    previous_task: Id | None = None
    retry_failed: bool = False
    jti: Label
    iat: Timestamp
    exp: Timestamp
    start_at: Timestamp | None = None
    start_by: Timestamp | None = None
    instance: Label | None = None
    versions: Versions = Versions()
    traceparent: TraceParent | None = None


class Submission(Model):
    """The body of `POST /v1/intents`, and the value of a record on the intents topic."""

    intent: Annotated[str, Field(strict=True)]
    token: Annotated[str, Field(strict=True)] | None = None


class Outcome(Model):
    """The state and result of an action.

    `related` is the action that replaced this one, or that this one repeats. `repeat` says that an
    intent with another `jti` began the action, so nothing was done for this intent.
    `system_message` is error text written by the business system, not by Remit.
    `rejection_note` is the explanation of the approver who rejected the request.
    """

    action: Id
    state: State
    step: int
    reason: Reason | None = None
    object: str | None = None
    result: Json = None
    related: Id | None = None
    repeat: bool = False
    system_message: str | None = None
    rejection_note: str | None = None


# The fields of an outcome that hold business values. On Kafka they are sent as disclosures.
OUTCOME_VALUES = ("result", "system_message", "rejection_note")


def is_awaiting_agent(reason: Reason | None) -> bool:
    """Return whether an outcome with `reason` asks the agent to redeem the action."""
    return reason is not None and reason.code is ErrorCode.AWAITING_AGENT


def derive_action_id(tenant: str, subject: Subject, tool: str, key: str) -> str:
    """Return the id of the action that the idempotency key `key` identifies."""
    return derive_id("action", tenant, subject.issuer, subject.id, tool, key)
