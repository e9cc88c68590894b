"""Request and response bodies of the evidence API, and the format of an exported period."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from remit_contracts.decisions import Verdict
from remit_contracts.events.governance import EvidenceScope
from remit_contracts.jws import Claims
from remit_contracts.types import Id, Json, Label, Model, Name, TenantName, Text
from remit_contracts.usage import UsagePeriod

# What a decision needs in order to be repeated.
MissingInput = Literal["values", "facts", "history"]
# The length of each list of a `DenialSeries`, and the name of the sum of its less frequent series.
DENIAL_PERIODS = 24
OTHER_SERIES = "(others)"


class ActionSummary(Model):
    """One action's entry in the search index. Only the action's bundle is proof.

    If enforcing the policies with `@shadow` would have changed a verdict on the action,
    `shadow_verdict` is the result, and `shadow_policies` names those that matched or failed.
    `title` and `is_undone` are present if the search asked for titles.
    """

    action: Id
    at: AwareDatetime
    state: str
    task: str | None = None
    subject: str | None = None
    agent: str | None = None
    tool: str | None = None
    object: str | None = None
    code: str | None = None
    shadow_verdict: Verdict | None = None
    shadow_policies: list[str] = []
    title: str | None = Field(default=None, exclude_if=lambda title: title is None)
    is_undone: bool | None = Field(default=None, exclude_if=lambda is_undone: is_undone is None)


class ActionPage(Model):
    """One page of actions. `next` is the cursor of the following page."""

    actions: list[ActionSummary]
    next: str | None = None


class TaskSummary(Model):
    """One task's entry in the search index."""

    task: Id
    at: AwareDatetime
    subject: str
    agent: str
    purpose: str
    goal: str | None = None


class TaskPage(Model):
    """One page of tasks. `next` is the cursor of the following page."""

    tasks: list[TaskSummary]
    next: str | None = None


class TaskTree(TaskSummary):
    """A task with its mandates.

    `mandates` has the first of `total` mandates, parents before children. Each has the form used in
    a bundle's summary, plus `ended`.
    """

    mandates: list[dict[str, Json]]
    total: int


class DenialSeries(Model):
    """Refusal counts for the most frequent agents and codes.

    Each list has one count per period of `period_s` seconds, oldest first. `cancelled` counts the
    waiting actions that a kill switch ended, which are not in the lists.
    """

    since: AwareDatetime
    period_s: int
    by_agent: dict[str, list[int]]
    by_code: dict[str, list[int]]
    cancelled: int = 0


class DenialPage(Model):
    """One page of refusals as OCSF events. `next` is the cursor of the following page."""

    events: list[Json]
    next: int | None = None


class LogHeadResponse(Model):
    """A log's latest checkpoint, with the consistency proof from the requested size."""

    checkpoint: str
    consistency: list[str] = []


class ExportHeader(Claims):
    """The signed first line of an export, which has every entry from `start` to the checkpoint.

    `before` holds the hashes of the perfect subtrees over the entries before `start`. `to_the_end`
    says that the checkpoint covered the whole log at the time `at`.
    """

    TYP = "remit-export+jwt"

    version: Literal[1]
    tenant: TenantName
    since: AwareDatetime
    until: AwareDatetime
    at: AwareDatetime
    start: Annotated[int, Field(ge=0, lt=2**53)]
    before: list[str]
    to_the_end: bool
    checkpoint: str


class ExportLine(Model):
    """One log entry in an export: an event exactly as it was sealed, and its seal."""

    event: str
    seal: str


class ObjectIds(Model):
    """Ids of objects in one business system."""

    system: Name
    objects: Annotated[list[Label], Field(max_length=1000)]


class NoteRequest(Model):
    """A challenge or a correction of an action. Repeating an `id` adds no second note."""

    id: Id | None = None
    kind: Literal["challenge", "correction"]
    note: Annotated[Text, Field(min_length=1)]


class CreateHoldRequest(Model):
    """A request to place a legal hold. Repeating an `id` places no second hold."""

    id: Id | None = None
    portion: EvidenceScope
    note: Text = ""


class Hold(Model):
    """A legal hold, which prevents the erasure of the values in `portion`."""

    hold: Id
    portion: EvidenceScope


class HoldList(Model):
    """A tenant's active legal holds."""

    holds: list[Hold]


class ErasureResponse(Model):
    """The numbers of actions and mandates whose values were erased.

    `held` counts the actions skipped because of a legal hold, and `unfinished` those skipped
    because they have not ended.
    """

    actions: int
    mandates: int
    held: int
    unfinished: int


class SocFeedPage(Model):
    """OCSF events, and the cursor from which to continue."""

    events: list[Json]
    next: int


class WhatIfRequest(UsagePeriod):
    """A request to re-evaluate past decisions under the draft configuration `config`."""

    config: Json


class ChangedDecision(Model):
    """A decision that the draft would change.

    `before` and `after` each hold a verdict or, for a refusal, its code. Each has the policies
    that decided it, if any did, and the detail of its first reason.
    """

    action: Id
    agent: str
    tool: str
    before: str
    before_policies: list[str] = []
    before_detail: str | None = None
    after: str
    after_policies: list[str] = []
    after_detail: str | None = None


class WhatIfPage(Model):
    """One page of the decisions that a draft configuration would change.

    `shadow_changes` compares the draft's verdicts with those if its shadow policies were binding.
    `unknowable` counts the decisions that cannot be re-evaluated, and `missing_inputs` counts them
    by what they lack. `total` is set on the first page only.
    """

    changes: list[ChangedDecision]
    shadow_changes: list[ChangedDecision] = []
    examined: int
    unknowable: int
    missing_inputs: dict[MissingInput, int] = {}
    total: int | None = None
    next: str | None = None
