"""The SOC's API: the feed, refusals over time, and anomalies."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import AwareDatetime, Field

from remit_contracts import limits
from remit_contracts.anomaly_schemas import AcknowledgeRequest, Anomaly, AnomalyPage
from remit_contracts.evidence_schemas import DenialPage, DenialSeries, SocFeedPage
from remit_contracts.types import Id, Label, TenantName
from remit_evidence.dependencies import SocFeedDep
from remit_evidence.repository.soc import DenialFilter
from remit_evidence.schemas import Position, SocStream
from remit_evidence.soc import anomalies
from remit_runtime.api.dependencies import CurrentTimeDep, DatabaseDep, TransactionsDep
from remit_runtime.api.parameters import TENANT_PATH, WaitSeconds
from remit_runtime.api.route import StrictRoute
from remit_runtime.auth.authenticator import Caller
from remit_runtime.auth.dependencies import require_power

router = APIRouter(route_class=StrictRoute, dependencies=[require_power("watch")])

_MAX_SERIES_HOURS = 168
# The bound keeps the start of a period within the range of `datetime`.
_RecentTime = Annotated[AwareDatetime, Field(ge=datetime.fromtimestamp(0, UTC))]


@router.get(f"{TENANT_PATH}/denials")
async def get_denial_series(
    tenant: TenantName,
    feed: SocFeedDep,
    current_time: CurrentTimeDep,
    hours: Annotated[int, Query(ge=1, le=_MAX_SERIES_HOURS)] = 1,
    until: _RecentTime | None = None,
    agent: Label | None = None,
    code: Label | None = None,
) -> DenialSeries:
    """Count the refusals in the `hours` before `until`, or before now, by agent and by code."""
    until = until or current_time
    since = until - timedelta(hours=hours)
    return await feed.get_denial_series(DenialFilter(tenant, since, until, agent, code))


@router.get(f"{TENANT_PATH}/denials/events")
async def list_denials(
    tenant: TenantName,
    feed: SocFeedDep,
    since: _RecentTime,
    until: _RecentTime,
    agent: Label | None = None,
    code: Label | None = None,
    after: Position | None = None,
) -> DenialPage:
    """List the refusals of a period as OCSF, newest first."""
    return await feed.read_denial_page(DenialFilter(tenant, since, until, agent, code), after)


@router.get(f"{TENANT_PATH}/anomalies")
async def list_anomalies(
    tenant: TenantName,
    database: DatabaseDep,
    include_acknowledged: bool = False,
    after: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.PAGE_ROWS)] = 25,
) -> AnomalyPage:
    """List the open anomalies, or all of them, newest first."""
    async with database.connect() as connection:
        return await anomalies.read_anomaly_page(
            connection, tenant, after, only_open=not include_acknowledged, limit=limit
        )


@router.post(f"{TENANT_PATH}/anomalies/{{anomaly}}/acknowledge")
async def acknowledge_anomaly(
    tenant: TenantName,
    anomaly: Annotated[str, Path(pattern=r"^[0-9a-f]{8,32}$", description="An id or its end.")],
    body: AcknowledgeRequest,
    caller: Annotated[Caller, require_power("revoke")],
    transactions: TransactionsDep,
    current_time: CurrentTimeDep,
) -> Anomaly:
    """Acknowledge an anomaly. This needs `revoke` too, because `watch` alone changes nothing."""
    async with transactions.begin() as unit_of_work:
        return await anomalies.acknowledge_anomaly(
            unit_of_work,
            tenant,
            anomaly,
            body.count,
            caller.identity.subject,
            current_time,
        )


@router.get(f"{TENANT_PATH}/soc")
async def read_feed(
    tenant: TenantName,
    feed: SocFeedDep,
    after: Annotated[
        Position | None, Query(description="The last `next`. Without it, only what is new.")
    ] = None,
    stream: SocStream | None = None,
    last: Annotated[
        int,
        Query(ge=0, le=limits.PAGE_ROWS, description="Without `after`, go back this many events."),
    ] = 0,
    wait: WaitSeconds = 0,
) -> SocFeedPage:
    """Return the SOC's streams as OCSF, in order and without gaps, as on their topics."""
    if after is None:
        after = await feed.get_cursor(tenant, stream, last)
    return await feed.read_page(tenant, stream, after, wait)
