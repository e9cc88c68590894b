"""What the evidence API tells people about actions, without a bundle. Only a bundle is proof."""

from typing import Literal

from pydantic import AwareDatetime

from remit_contracts.approval_config import ApprovalChannel
from remit_contracts.error_codes import Reason
from remit_contracts.intents import FINAL_STATES
from remit_contracts.types import Id, Json, Model

AnswerKind = Literal["approved", "rejected", "edited", "withdrew"]


class ActionStatus(Model):
    """An action's title and its latest recorded state.

    `has_missing_steps` says that an earlier step has not reached the evidence yet.
    """

    action: Id
    title: str
    at: AwareDatetime
    state: str
    code: str | None = None
    is_undone: bool = False
    has_missing_steps: bool = False

    @property
    def is_final(self) -> bool:
        """Whether the action has ended, and all of its steps are recorded."""
        return self.state in FINAL_STATES and not self.has_missing_steps


class Answer(Model):
    """What one person did with an approval request.

    `by` and `note` are absent if the reader may not see them. `is_outdated` says that approval was
    requested again afterwards.
    """

    kind: AnswerKind
    at: AwareDatetime
    by: str | None = None
    channel: ApprovalChannel | None = None
    note: str | None = None
    is_outdated: bool = False


class ActionOutcome(ActionStatus):
    """An action with the answers to its approval request, oldest first, and its latest reason."""

    subject: str | None = None
    agent: str | None = None
    reason: Reason | None = None
    answers: list[Answer] = []
    is_erased: bool = False


class ActionDetails(ActionOutcome):
    """One action. `replacement` is the action that an approver's edit created."""

    task: str | None = None
    params: dict[str, Json] = {}
    edited_params: list[str] = []
    object: str | None = None
    replacement: Id | None = None


class DecidedAction(ActionOutcome):
    """An action that the caller approved, rejected or edited. `replacement` follows an edit."""

    replacement: ActionStatus | None = None


class DecisionPage(Model):
    """One page of the caller's decisions. `next` is the cursor of the following page."""

    decisions: list[DecidedAction]
    next: str | None = None


class TaskGoal(Model):
    """The goal of a request's task. It is absent if none was given, or if it was erased."""

    goal: str | None = None


class RelatedActions(Model):
    """Other actions on the object of an approval request, those with a possible effect first.

    `params` names the parameters that identify the object. If there is none, nothing was compared.
    `has_more` says that the list may be incomplete.
    """

    params: list[str]
    actions: list[ActionStatus]
    has_more: bool = False
