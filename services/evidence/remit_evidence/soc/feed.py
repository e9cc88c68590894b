"""Reads a tenant's SOC feed, and counts its denials over time."""

from collections import defaultdict
from collections.abc import Callable

from pydantic_core import from_json

from remit_contracts.evidence_schemas import (
    DENIAL_PERIODS,
    OTHER_SERIES,
    DenialPage,
    DenialSeries,
    SocFeedPage,
)
from remit_evidence.repository.soc import (
    DenialCount,
    DenialFilter,
    count_denials,
    get_feed_cursor,
    list_denials,
    list_soc_events,
)
from remit_evidence.schemas import SocStream
from remit_evidence.tables import CANCELLED_CODE, SocEventRow
from remit_runtime.background import poll_until
from remit_runtime.db.engine import Database

_POLL_INTERVAL_S = 0.1
_DENIALS_PER_PAGE = 25
_MAX_NAMED_SERIES = 5


def _build_series(
    counts: list[DenialCount], get_name: Callable[[DenialCount], str]
) -> dict[str, list[int]]:
    """Return a series for each of the most frequent names, and one for the sum of the rest."""
    series: dict[str, list[int]] = defaultdict(lambda: [0] * DENIAL_PERIODS)
    for count in counts:
        series[get_name(count)][count.period_index] += count.total
    ranked_names = sorted(series, key=lambda name: (-sum(series[name]), name))
    top_series = {name: series[name] for name in ranked_names[:_MAX_NAMED_SERIES]}
    other_series = [series[name] for name in ranked_names[_MAX_NAMED_SERIES:]]
    if other_series:
        top_series[OTHER_SERIES] = [sum(totals) for totals in zip(*other_series, strict=True)]
    return top_series


class SocFeed:
    """Reads the OCSF events that `AnomalyDetector` has stored."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get_denial_series(self, denial_filter: DenialFilter) -> DenialSeries:
        """Count the denials by agent and by code, and cancelled work apart from them."""
        duration = denial_filter.until - denial_filter.since
        period_s = int(duration.total_seconds()) // DENIAL_PERIODS
        async with self._database.connect() as connection:
            counts = await count_denials(connection, denial_filter, period_s)
        refusal_counts = [count for count in counts if count.code != CANCELLED_CODE]
        return DenialSeries(
            since=denial_filter.since,
            period_s=period_s,
            by_agent=_build_series(refusal_counts, lambda count: count.agent),
            by_code=_build_series(refusal_counts, lambda count: count.code),
            cancelled=sum(count.total for count in counts if count.code == CANCELLED_CODE),
        )

    async def read_denial_page(self, denial_filter: DenialFilter, cursor: int | None) -> DenialPage:
        """Return the page of denials that follows `cursor`, newest first."""
        async with self._database.connect() as connection:
            rows = await list_denials(connection, denial_filter, cursor, _DENIALS_PER_PAGE + 1)
        page_rows = rows[:_DENIALS_PER_PAGE]
        return DenialPage(
            events=[from_json(row.event) for row in page_rows],
            next=page_rows[-1].position if len(rows) > _DENIALS_PER_PAGE else None,
        )

    async def get_cursor(self, tenant: str, stream: SocStream | None, event_count: int) -> int:
        """Return the cursor from which `read_page` returns the last `event_count` events."""
        async with self._database.connect() as connection:
            return await get_feed_cursor(connection, tenant, stream, event_count)

    async def read_page(
        self, tenant: str, stream: SocStream | None, cursor: int, timeout_s: float
    ) -> SocFeedPage:
        """Return the events after `cursor`. Wait up to `timeout_s` if there are none."""

        async def load_rows() -> list[SocEventRow]:
            async with self._database.connect() as connection:
                return await list_soc_events(connection, tenant, stream, cursor)

        rows = await poll_until(load_rows, bool, timeout_s, _POLL_INTERVAL_S)
        return SocFeedPage(
            events=[from_json(row.event) for row in rows],
            next=rows[-1].position if rows else cursor,
        )
