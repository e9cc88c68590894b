"""The format of the files that `remit test` runs."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import AwareDatetime, BeforeValidator, Field, PlainValidator, model_validator

from remit_contracts.decisions import Verdict
from remit_contracts.error_codes import ErrorCode
from remit_contracts.history import TaskHistory
from remit_contracts.identity import Versions
from remit_contracts.intents import State
from remit_contracts.permissions import ONE_OR_MORE, Budgets, Permissions
from remit_contracts.suggestions import suggest_name
from remit_contracts.types import Duration, Json, Label, Model, Name, Text, ToolName

# Beyond these, a duration could overflow a time.
_MIN_YEAR = 1970
_MAX_YEAR = 8999


def _parse_start_time(value: Json) -> datetime:
    """Parse ISO 8601 only. pydantic would take a number such as 20270105 for a Unix time."""
    try:
        time = datetime.fromisoformat(value)
    except TypeError, ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise ValueError("needs a date, a time and an offset, such as 2027-01-05T10:00:00Z")
    if not _MIN_YEAR <= time.year <= _MAX_YEAR:
        raise ValueError(f"must be between the years {_MIN_YEAR} and {_MAX_YEAR}")
    return time


StartTime = Annotated[AwareDatetime, BeforeValidator(_parse_start_time)]


class Reply(Model):
    """What a business system answers.

    It applies only if the request's body or arguments have the values in `when`. `error` marks the
    error of an MCP tool or a worker, and `object` is the id that a worker reports. The replies in
    `then` apply once this one has been used.
    """

    status: Annotated[int, Field(ge=200, le=599)] = 200
    headers: dict[Label, Label] = {}
    body: Json = None
    text: str | None = None
    error: bool = False
    object: Label | None = None
    when: dict[str, Json] = {}
    then: Replies = {}

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if self.body is not None and self.text is not None:
            raise ValueError("give `body` or `text`, not both")
        return self


# The keys name requests, such as `GET /orders/o-77`.
Replies = dict[str, Annotated[list[Reply], ONE_OR_MORE, Field(min_length=1)]]


class Expectation(Model):
    """What a step must lead to. A bare state is short for `state: STATE`.

    `reason` is a part of the reason's text. `policies` must be among those that matched, and
    `shadow` is the verdict if shadow policies were binding. `facts` are compared by name, and
    `sent` is the call's body or arguments.
    """

    state: State
    code: ErrorCode | None = None
    reason: Annotated[str, Field(min_length=1)] | None = None
    policies: Annotated[list[str], ONE_OR_MORE] = []
    shadow: Verdict | None = None
    facts: dict[str, Json] = {}
    sent: Json = None
    object: Label | None = None
    result: Json = None

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_state(cls, value: Json) -> Json:
        return {"state": value} if isinstance(value, str) else value


class SignedInPerson(Model):
    """A person, with the groups in their token. The default `issuer` is the first of `sign_in`."""

    id: Label
    issuer: Label | None = None
    groups: Annotated[list[Label], ONE_OR_MORE] = []

    @model_validator(mode="before")
    @classmethod
    def _expand_bare_id(cls, value: Json) -> Json:
        return {"id": value} if isinstance(value, str | int) else value


class BaseStep(Model):
    """A step. Its `replies` apply from this step on."""

    replies: Replies = {}


class OpenStep(BaseStep):
    """Opens a task from the template `open`, for a `subject` or under a `grant`."""

    open: Name
    subject: SignedInPerson | None = None
    grant: Name | None = None
    agent: Name | None = None
    inputs: dict[str, Json] = {}
    alias: Label | None = Field(None, alias="as")
    expect: Expectation | None = None

    @model_validator(mode="after")
    def _check_subject(self) -> Self:
        if (self.subject is None) == (self.grant is None):
            raise ValueError("give exactly one of `subject` and `grant`")
        return self


def _expand_tool_names(value: Json) -> Json:
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        return {name: {} for name in names}
    return value


class DelegateStep(BaseStep):
    """Delegates `mandate`, by default the latest, to the agent `delegate`."""

    delegate: Name
    mandate: Label | None = None
    tools: Annotated[Permissions, BeforeValidator(_expand_tool_names)] | None = None
    budgets: Budgets = {}
    expires_in: Duration | None = None
    final: bool = False
    alias: Label | None = Field(None, alias="as")
    expect: Expectation | None = None


class CallStep(BaseStep):
    """Calls the tool `call` under `mandate`, by default the latest, with a new idempotency key.

    `facts` stand for those that the tool would fetch, and `history` for the task's earlier actions.
    """

    call: ToolName
    params: dict[str, Json] = {}
    mandate: Label | None = None
    versions: Versions | None = None
    facts: dict[str, Json] | None = None
    history: TaskHistory | None = None
    alias: Label | None = Field(None, alias="as")
    expect: Expectation


class ApproveStep(BaseStep):
    """The person `approve` approves `action`, by default the latest."""

    approve: SignedInPerson
    action: Label | None = None
    expect: Expectation


class RejectStep(BaseStep):
    """The person `reject` rejects `action`, by default the latest."""

    reject: SignedInPerson
    action: Label | None = None
    expect: Expectation


class WaitStep(BaseStep):
    """Advances the clock. `expect` is about `action`, by default the latest."""

    wait: Duration
    action: Label | None = None
    expect: Expectation | None = None


type AnyStep = OpenStep | DelegateStep | CallStep | ApproveStep | RejectStep | WaitStep
_STEP_CLASSES_BY_KEY: dict[str, type[BaseStep]] = {
    "open": OpenStep,
    "delegate": DelegateStep,
    "call": CallStep,
    "approve": ApproveStep,
    "reject": RejectStep,
    "wait": WaitStep,
}


def _parse_step(value: Json) -> BaseStep:
    """Select the model by its key. A union would report the errors of every kind of step."""
    names = list(value) if isinstance(value, dict) else []
    keys = [name for name in names if name in _STEP_CLASSES_BY_KEY]
    if len(keys) == 1:
        return _STEP_CLASSES_BY_KEY[keys[0]].model_validate(value)
    suggestion = suggest_name(names[0], _STEP_CLASSES_BY_KEY) if names and not keys else ""
    raise ValueError(f"a step has exactly one of {', '.join(_STEP_CLASSES_BY_KEY)}{suggestion}")


Step = Annotated[AnyStep, PlainValidator(_parse_step, json_schema_input_type=AnyStep)]


class RuleTest(Model):
    """A sequence of steps, which starts with no tasks, no spending and no history."""

    name: Label
    description: Text = ""
    now: StartTime | None = None
    replies: Replies = {}
    steps: Annotated[list[Step], Field(min_length=1)]


class RuleTestFile(Model):
    """Tests, and the time, replies and first steps that they share."""

    now: StartTime | None = None
    replies: Replies = {}
    setup: list[Step] = []
    tests: Annotated[list[RuleTest], Field(min_length=1)]
