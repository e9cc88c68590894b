"""The Kafka handlers of the intent service."""

from typing import Annotated

from remit_contracts import topics
from remit_contracts.events.actions import EffectStarted
from remit_contracts.events.governance import ValuesErased
from remit_contracts.events.summaries import select_steps, summarize_event
from remit_intent.backlog.intake import KafkaIntake
from remit_intent.status_updates import StatusUpdater
from remit_runtime.batching import INTAKE_LINGER_S
from remit_runtime.messaging.subscription import (
    EventsDep,
    RecordsDep,
    UnitOfWorkDep,
    inject,
    select_events,
    subscribe,
)


# A separate consumer group, so that a backlog of intents never delays an outcome.
@subscribe(
    topics.INTENTS, group_id="remit.intent.intake", is_sealed=False, linger_s=INTAKE_LINGER_S
)
async def handle_intents(
    records: RecordsDep, intake: Annotated[KafkaIntake, inject(KafkaIntake)]
) -> None:
    """Admit or park the intents that agents publish to Kafka."""
    await intake.handle_records(records)


@subscribe(
    topics.DECISIONS,
    topics.APPROVALS,
    topics.EFFECTS,
    topics.ERASURES,
    group_id="remit.intent",
    deferrable_type=EffectStarted,
    parser=summarize_event,
)
async def handle_steps(
    events: EventsDep,
    unit_of_work: UnitOfWorkDep,
    updater: Annotated[StatusUpdater, inject(StatusUpdater)],
) -> None:
    """Store each action's latest step, and delete the results that were erased."""
    erased_action_ids = [
        action_id
        for erasure in select_events(events, ValuesErased)
        for action_id in erasure.data.actions
    ]
    await updater.apply_steps(unit_of_work, select_steps(events), erased_action_ids)
