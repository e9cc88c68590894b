"""Request parameters that only the evidence service parses."""

from typing import Annotated, Literal

from fastapi import Query
from pydantic import AwareDatetime, BaseModel, Field

from remit_contracts import limits
from remit_contracts.intents import State
from remit_contracts.types import Label

Position = Annotated[int, Query(ge=0, lt=2**62)]
SocStream = Literal["denials", "anomalies"]


class ActionSearch(BaseModel, extra="forbid"):
    """The query string of a search. An action must match every filter that is set."""

    text: Label | None = None
    key: Label | None = None
    approver: Label | None = None
    object: Label | None = None
    task: Label | None = None
    subject: Label | None = None
    agent: Label | None = None
    tool: Label | None = None
    state: State | None = None
    code: Label | None = None
    shadow: bool = False
    shadow_policy: Label | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    after: Label | None = None
    mine: bool = False
    titles: bool = False
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)] = 50
