"""The search for actions."""

from datetime import date, datetime, time, timedelta
from http import HTTPStatus
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, BaseModel, Field, field_validator

from remit_console.dependencies import PageError, RequestContextDep
from remit_contracts.intents import State
from remit_contracts.time_values import parse_zone
from remit_contracts.types import Label

router = APIRouter()

# In any zone, such a day starts and ends at times that `datetime` can hold.
_Day = Annotated[date, Field(ge=date(1970, 1, 1), le=date(9000, 1, 1))]


class _SearchQuery(BaseModel):
    """The search form's fields, the filters that only links set, and the page cursor `after`."""

    text: Label | None = None
    state: State | None = None
    agent: Label | None = None
    subject: Label | None = None
    approver: Label | None = None
    first_day: _Day | None = None
    last_day: _Day | None = None
    zone: Label | None = None
    tool: Label | None = None
    shadow: bool | None = None
    shadow_policy: Label | None = None
    mine: bool | None = None
    key: Label | None = None
    object: Label | None = None
    task: Label | None = None
    code: Label | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    after: Label | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _convert_blank_to_none(cls, value: Any) -> Any:
        return (value.strip() or None) if isinstance(value, str) else value


def _compute_period(query: _SearchQuery) -> tuple[datetime | None, datetime | None]:
    """Return the start and the end of the period that both the times and the days allow."""
    try:
        zone = parse_zone(query.zone or "UTC")
    except ValueError as error:
        raise PageError(
            HTTPStatus.BAD_REQUEST, "That cannot be used", f"The zone {error}."
        ) from None
    starts = [query.since] if query.since else []
    ends = [query.until] if query.until else []
    if query.first_day:
        starts.append(datetime.combine(query.first_day, time(), zone))
    if query.last_day:
        ends.append(datetime.combine(query.last_day + timedelta(days=1), time(), zone))
    return max(starts, default=None), min(ends, default=None)


@router.get("/actions")
async def search_actions(
    context: RequestContextDep, query: Annotated[_SearchQuery, Query()]
) -> Response:
    """Show one page of the matching actions. Without a right to others', show the person's own."""
    is_own_only = bool(query.mine) or not context.may_read_evidence
    since, until = _compute_period(query)
    filters = query.model_dump(exclude={"first_day", "last_day", "zone"})
    filters |= {"since": since, "until": until, "mine": is_own_only, "shadow": bool(query.shadow)}
    action_page = await context.person.search_actions(**filters, titles=True)
    return context.render_page(
        "actions",
        filters=query.model_dump(mode="json", exclude={"after"}),
        action_page=action_page,
        is_own_only=is_own_only,
        states=get_args(State),
    )
