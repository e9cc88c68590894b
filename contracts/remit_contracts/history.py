"""What a tool asks about its task's earlier actions, and the answer that a decision records."""

from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from remit_contracts.identity import Subject
from remit_contracts.permissions import ONE_OR_MORE
from remit_contracts.types import FieldName, Id, Model, Name, ToolName

ParamPlaceholder = Annotated[str, StringConstraints(pattern=r"^\$params\.[A-Za-z][A-Za-z0-9_]*$")]


class HistoryQuery(Model):
    """Selects the task's earlier actions of `tools`.

    `params` maps a parameter of those actions to the parameter of this one that it must equal.
    """

    tools: Annotated[list[ToolName], ONE_OR_MORE, Field(min_length=1)]
    params: dict[FieldName, ParamPlaceholder] = {}


class ActionCounts(Model):
    """The number of actions that a `HistoryQuery` selects.

    `started` includes those that are running or in doubt, and excludes those that had no effect.
    """

    started: int = 0
    succeeded: int = 0


class TaskHistory(Model):
    """What a task had done when an action was decided. It holds no business value.

    `classifications` are those of its reads, and `untrusted` says whether any read was untrusted.
    `origins` has a list for each parameter that is designated from history. For each of the
    parameter's values, that holds the action that created or read the value, or None.
    """

    classifications: list[Name] = []
    untrusted: bool = False
    counts: dict[FieldName, ActionCounts] = {}
    origins: dict[FieldName, list[Id | None]] = {}


class ConversationRequest(Model):
    """Starts a new conversation for the caller, or for the unattended work under `grant`."""

    grant: Name | None = None


class ConversationResponse(Model):
    """The gateway calls of `subject` from `started_at` on do not have the earlier labels."""

    subject: Subject
    started_at: AwareDatetime
