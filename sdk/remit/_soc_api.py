"""Methods for the security operations center (SOC)."""

from datetime import datetime

from remit._audit_api import format_time
from remit._authenticated_client import AuthenticatedClient
from remit.transport import sync_or_async_method
lazy from remit_contracts.anomaly_schemas import Anomaly, AnomalyPage
lazy from remit_contracts.evidence_schemas import DenialPage, DenialSeries, SocFeedPage


class SocApi(AuthenticatedClient):
    """The monitoring methods of `Person` and `AsyncPerson`."""

    @sync_or_async_method
    async def get_soc_feed(
        self, after: int | None = None, *, stream: str | None = None, last: int = 0, wait: float = 0
    ) -> SocFeedPage:
        """Return a page of SOC events in OCSF format. Requires the power `watch`.

        Args:
            after: The `next` of the previous page, or 0 to start from the beginning. None starts
                with the `last` most recent events.
            stream: `denials` or `anomalies`. The default is both.
            wait: How long to wait for an event if there is none.
        """
        return await self._get(
            SocFeedPage, "evidence", "soc", after=after, stream=stream, last=last, wait=wait
        )

    @sync_or_async_method
    async def get_denials(
        self,
        hours: int = 1,
        *,
        until: datetime | None = None,
        agent: str | None = None,
        code: str | None = None,
    ) -> DenialSeries:
        """Return refusal counts by agent and by code. Requires the power `watch`.

        Args:
            hours: The length of the period.
            until: The end of the period. The default is now.
            agent: Count only this agent's refusals.
            code: Count only the refusals with this code.
        """
        filters = {"until": format_time(until), "agent": agent, "code": code}
        return await self._get(DenialSeries, "evidence", "denials", hours=hours, **filters)

    @sync_or_async_method
    async def list_denials(
        self,
        since: datetime,
        until: datetime,
        *,
        agent: str | None = None,
        code: str | None = None,
        after: int | None = None,
    ) -> DenialPage:
        """Return one page of the refusals that `get_denials` counts, newest first.

        Pass its `next` as `after` to get the following page.
        """
        period = {"since": format_time(since), "until": format_time(until)}
        return await self._get(
            DenialPage,
            "evidence",
            "denials",
            "events",
            agent=agent,
            code=code,
            after=after,
            **period,
        )

    @sync_or_async_method
    async def list_anomalies(
        self, *, include_acknowledged: bool = False, after: str | None = None, limit: int = 25
    ) -> AnomalyPage:
        """Return one page of the open anomalies, and their number. Requires the power `watch`.

        Args:
            include_acknowledged: Also list the anomalies that are not open.
            after: The `next` of the previous page.
            limit: The maximum number of anomalies on the page.
        """
        return await self._get(
            AnomalyPage,
            "evidence",
            "anomalies",
            include_acknowledged=include_acknowledged,
            after=after,
            limit=limit,
        )

    @sync_or_async_method
    async def acknowledge_anomaly(self, anomaly: str, count: int | None = None) -> Anomaly:
        """Acknowledge an anomaly, and return it. Requires the powers `watch` and `revoke`.

        Repeating the call records nothing more.

        Args:
            anomaly: The anomaly's id, or at least its last eight characters.
            count: The count that the caller has seen. The default is the present count.
        """
        body = {"count": count}
        return await self._post(Anomaly, "evidence", body, "anomalies", anomaly, "acknowledge")
