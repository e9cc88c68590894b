"""The inputs and the result of a decision."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts.approval_config import ApprovalChannel
from remit_contracts.error_codes import Reason
from remit_contracts.history import TaskHistory
from remit_contracts.identity import Actor, AuthenticatedSubject, Subject
from remit_contracts.types import Id, Model, Name, ToolName

Verdict = Literal["allow", "refuse", "needs_approval"]
Result = Literal["pass", "fail", "wait", "skip"]


class ControlVersions(Model):
    """The last applied version of each control topic."""

    directory: int = 0
    revocations: int = 0

    def covers(self, other: ControlVersions) -> bool:
        """Return whether each version is at least as new as the one in `other`."""
        return self.directory >= other.directory and self.revocations >= other.revocations


class ActionRequest(Model):
    """An accepted intent. Its values `params.*` and `mandate` are sent as disclosures."""

    task: Id
    mandate: Id
    subject: Subject
    actor: Actor
    tool: ToolName
    signed_at: AwareDatetime
    start_at: AwareDatetime | None = None
    start_by: AwareDatetime | None = None
    revocations: int
    editors: list[Subject] = []


class EditRecord(Model):
    """An approver's replacement of the action `original`. `params` names what was changed."""

    original: Id | None = None
    by: Subject
    params: list[str]
    note: str | None = None


class Vote(Model):
    """One person's approval of the action that has this digest, and where they gave it."""

    approver: AuthenticatedSubject
    digest: str
    at: AwareDatetime
    revocations: int
    channel: ApprovalChannel = "console"


class ApprovalState(Model):
    """The votes that an action has received.

    `demanded` names approval rules that apply regardless of the policies. `returns` counts the
    times that the executor returned the action for a new approval. Escalation counts from
    `waiting_since`, which is set only if a rule escalates.
    """

    votes: list[Vote] = []
    demanded: list[Name] = []
    returns: int = 0
    waiting_since: AwareDatetime | None = None


class FactOrigin(Model):
    """Where and when facts were read. The facts are sent as the disclosures `facts.*`."""

    system: Name
    path: str
    at: AwareDatetime
    version: str | None = None


class Approval(Model):
    """The approval that an action requires.

    `digest` identifies what is approved, `needs` is the number of approvers by role, and
    `approvers` are those whose votes count. Their votes expire at `until`.
    """

    digest: str
    rules: list[Name]
    needs: dict[Name, int]
    approvers: list[Subject]
    until: AwareDatetime | None = None


class ShadowResult(Model):
    """The verdict if the policies with `@shadow` were binding.

    `policies` names those that matched, and `errors` those that could not be evaluated.
    """

    verdict: Verdict
    policies: list[str] = []
    errors: list[str] = []


class Decision(Model):
    """The result of evaluating an action, with what is needed to replay the evaluation.

    `reasons` are in the order of the checks, so the first is the control that stopped the action.
    `inputs` are the ids of the control events that were read, and `used` has the digests of their
    content. `engine` is the library that parsed the expressions of derived facts, if there are any.
    """

    verdict: Verdict
    at: AwareDatetime
    evaluator: int
    engine: str | None = None
    control: ControlVersions
    inputs: list[Id]
    used: dict[str, str]
    checks: dict[str, Result]
    reasons: list[Reason] = []
    policies: list[str] = []
    facts: list[FactOrigin] | None = None
    history: TaskHistory | None = None
    approval: Approval | None = None
    shadow: ShadowResult | None = None
