"""The Kafka handler of the evidence service."""

from typing import Annotated

from remit_contracts import topics
from remit_contracts.events.summaries import summarize_event
from remit_evidence.recorder import Recorder
from remit_runtime.messaging.subscription import EventsDep, UnitOfWorkDep, inject, subscribe


# No action waits for its evidence, so the handler lingers at any load to collect larger batches.
@subscribe(
    topics.ACTIONS,
    topics.DECISIONS,
    topics.APPROVALS,
    topics.COMMANDS,
    topics.EFFECTS,
    topics.RETURNS,
    topics.DELEGATIONS,
    topics.DIRECTORY,
    topics.REVOCATIONS,
    topics.FENCE,
    topics.CONTAINMENT,
    topics.REPORTS,
    topics.REFUSALS,
    topics.GOVERNANCE,
    topics.ERASURES,
    topics.FINDINGS,
    group_id="remit.evidence",
    is_fenced=True,
    linger_s=0.25,
    always_linger=True,
    parser=summarize_event,
)
async def record_events(
    events: EventsDep, unit_of_work: UnitOfWorkDep, recorder: Annotated[Recorder, inject(Recorder)]
) -> None:
    """Append every event to its tenant's log."""
    await recorder.record_events(unit_of_work, events)
