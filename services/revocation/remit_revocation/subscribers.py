"""The Kafka handlers of the revocation service."""

from typing import Annotated

from remit_contracts import topics
from remit_contracts.events.control import PurgeReported
from remit_contracts.events.governance import AnomalyFound
from remit_revocation.containment import ContainmentTracker
from remit_revocation.revocations import RevocationService
from remit_runtime.messaging.subscription import (
    EventsDep,
    UnitOfWorkDep,
    inject,
    select_events,
    subscribe,
)


@subscribe(topics.CONTAINMENT, topics.FINDINGS, group_id="remit.revocation", is_fenced=True)
async def handle_reports(
    events: EventsDep,
    unit_of_work: UnitOfWorkDep,
    revocations: Annotated[RevocationService, inject(RevocationService)],
    tracker: Annotated[ContainmentTracker, inject(ContainmentTracker)],
) -> None:
    """Quarantine the agents that SOC rules name, and collect the services' purge reports."""
    for finding in select_events(events, AnomalyFound):
        anomaly = finding.data
        if anomaly.quarantine and anomaly.agent:
            tenant = finding.event.tenant
            await revocations.quarantine_agent(unit_of_work, tenant, anomaly.agent, anomaly.rule)
    await tracker.apply_purge_reports(unit_of_work, select_events(events, PurgeReported))
