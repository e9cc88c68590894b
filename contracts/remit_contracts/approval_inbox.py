"""The API models of an approver's inbox."""

from typing import Annotated, Literal

from pydantic import Field

from remit_contracts import limits
from remit_contracts.approval_schemas import ApprovalRequest
from remit_contracts.types import Id, Model

InboxFilter = Literal["all", "unanswered", "answered", "changed"]
InboxOrder = Literal["expiry", "oldest", "newest"]


class ShownRequest(Model):
    """The `action` and the `digest` of an `ApprovalRequest` that a person was shown."""

    action: Id
    digest: str


class InboxQuery(Model):
    """Selects a page of the open requests to which a person may respond.

    Each word of `search` must occur in a request's title, id, tool, person, agents or parameters.
    Requests that the person has approved come last, whatever `sort` is.
    """

    search: Annotated[str, Field(max_length=200)] = ""
    tool: Annotated[str, Field(max_length=128)] = ""
    show: InboxFilter = "all"
    sort: InboxOrder = "expiry"
    offset: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)] = 25


class ApprovalCounts(Model):
    """How many open requests a person has still to answer, and how many they have approved."""

    unanswered: int
    answered: int


class ApprovalInbox(Model):
    """One page of an inbox. `counts` and `tools` describe the inbox without its filters."""

    requests: list[ApprovalRequest]
    match_count: int
    next_offset: int | None = None
    counts: ApprovalCounts
    tools: list[str]


class ApprovalStatus(Model):
    """A person's part in a request, which may have ended.

    `can_withdraw` does not say whether the attempt has started, which only the executor knows.
    `replacement` is the open request that edits have made of it, if the person may respond to that.
    """

    has_approved: bool = False
    can_withdraw: bool = False
    replacement: Id | None = None
