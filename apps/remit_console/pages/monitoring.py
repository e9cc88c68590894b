"""The monitoring page: anomalies, and charts and a list of refusals."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, Query, Response
from pydantic import AwareDatetime, BaseModel, Field

from remit_console.charts import build_stacked_chart
from remit_console.dependencies import RequestContext, RequestContextDep
from remit_contracts.evidence_schemas import DENIAL_PERIODS, OTHER_SERIES
from remit_contracts.types import Id, Json, Label, get_current_time
from remit_rules.templates import get_by_path

router = APIRouter()

_ANOMALIES_PER_PAGE = 10
_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_BAR = datetime(9000, 1, 1, tzinfo=UTC)


class MonitoringView(BaseModel):
    """The page's query parameters.

    `bar` is the start of the selected bar, `after` the cursor of the refusals, and `older_than`
    that of the anomalies.
    """

    hours: Annotated[int, Field(ge=1, le=168)] = 1
    agent: Label | None = None
    code: Label | None = None
    bar: Annotated[AwareDatetime, Field(ge=_EPOCH, le=_LATEST_BAR)] | None = None
    after: int | None = None
    acknowledged: bool = False
    older_than: Id | None = None


ViewDep = Annotated[MonitoringView, Query()]


class _Refusal(NamedTuple):
    time_ms: int
    code: str
    agent: str
    operation: str
    action: str | None


def _parse_refusal(event: Json) -> _Refusal:
    paths = ("time", "status_code", "actor.app_name", "api.operation", "api.request.uid")
    return _Refusal._make(get_by_path(event, path) for path in paths)


def _build_view_url(
    context: RequestContext, view: MonitoringView, *segments: str, **changes: object
) -> str:
    """Return the URL of `view` with `changes`, on the first page of refusals by default."""
    query = view.model_dump(mode="json", exclude_defaults=True, exclude={"after"}) | changes
    return context.build_url("monitoring", *segments, **query)


@router.get("/monitoring")
async def show_monitoring(context: RequestContextDep, view: ViewDep) -> Response:
    """Show the anomalies, and the refusals that `view` selects."""
    person = context.person
    interval = timedelta(hours=view.hours) / DENIAL_PERIODS
    # Bars begin at multiples of `interval`, so that a refresh moves no bar and changes no link.
    until = _EPOCH + ((get_current_time() - _EPOCH) // interval + 1) * interval
    since = until - timedelta(hours=view.hours)
    list_period = (view.bar, view.bar + interval) if view.bar else (since, until)
    series, denial_page, anomaly_page = await asyncio.gather(
        person.get_denials(view.hours, until=until, agent=view.agent, code=view.code),
        person.list_denials(*list_period, agent=view.agent, code=view.code, after=view.after),
        person.list_anomalies(
            include_acknowledged=view.acknowledged, after=view.older_than, limit=_ANOMALIES_PER_PAGE
        ),
    )
    return context.render_page(
        "monitoring",
        view=view,
        build_view_url=partial(_build_view_url, context, view),
        anomaly_page=anomaly_page,
        charts={
            "agent": build_stacked_chart(series.by_agent, since, interval),
            "code": build_stacked_chart(series.by_code, since, interval),
        },
        other_series=OTHER_SERIES,
        period=until - since,
        interval=interval,
        list_period=list_period,
        cancelled_count=series.cancelled,
        refusals=[_parse_refusal(event) for event in denial_page.events],
        next_cursor=denial_page.next,
    )


@router.post("/monitoring/anomalies/{anomaly}")
async def acknowledge_anomaly(
    context: RequestContextDep, anomaly: Id, count: Annotated[int, Form()], view: ViewDep
) -> Response:
    """Acknowledge the `count` occurrences that the page showed, and return to `view`."""
    await context.person.acknowledge_anomaly(anomaly, count)
    return context.redirect_to("monitoring", **view.model_dump(mode="json", exclude_defaults=True))
