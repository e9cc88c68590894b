"""The Kafka handlers of the authority service."""

from typing import Annotated

from remit_authority.gateway_sessions import GatewaySessionService
from remit_contracts import topics
from remit_contracts.events.governance import ValuesErased
from remit_runtime.messaging.subscription import (
    EventsDep,
    UnitOfWorkDep,
    inject,
    select_events,
    subscribe,
)


@subscribe(topics.ERASURES, group_id="remit.authority")
async def handle_erasures(
    events: EventsDep,
    unit_of_work: UnitOfWorkDep,
    sessions: Annotated[GatewaySessionService, inject(GatewaySessionService)],
) -> None:
    """Delete the stored tokens of erased mandates."""
    erasures = select_events(events, ValuesErased)
    mandate_ids = [mandate_id for erasure in erasures for mandate_id in erasure.data.mandates]
    if mandate_ids:
        await sessions.erase_tokens(unit_of_work, mandate_ids)
