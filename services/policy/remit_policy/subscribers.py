"""The Kafka handlers of the policy service."""

from typing import Annotated

from remit_contracts import topics
from remit_contracts.events.actions import (
    ActionReturned,
    ApprovedActionEnded,
    IntentAccepted,
    WithdrawalAnswered,
)
from remit_policy import repository
from remit_policy.decisions import DecisionService
from remit_policy.notifications.notifier import ApprovalNotifier
from remit_policy.notifications.updates import ActionFinished
from remit_runtime.messaging.subscription import (
    EventsDep,
    UnitOfWorkDep,
    inject,
    select_events,
    subscribe,
)


@subscribe(topics.ACTIONS, topics.RETURNS, group_id="remit.policy", is_fenced=True)
async def handle_actions(
    events: EventsDep,
    unit_of_work: UnitOfWorkDep,
    decisions: Annotated[DecisionService, inject(DecisionService)],
    notifier: Annotated[ApprovalNotifier, inject(ApprovalNotifier)],
) -> None:
    """Decide new and returned actions, and handle the executor's news of approved ones."""
    transfers = [
        event for event in events if isinstance(event.data, IntentAccepted | ActionReturned)
    ]
    await decisions.receive_actions(unit_of_work, transfers)
    for response in select_events(events, WithdrawalAnswered):
        await repository.save_withdrawal_result(
            unit_of_work, response.data.action, is_stopped=response.data.is_stopped
        )
    updates = [
        ActionFinished(
            tenant=ended.event.tenant,
            action_id=ended.data.action,
            state=ended.data.state,
            code=ended.data.code,
        )
        for ended in select_events(events, ApprovedActionEnded)
    ]
    await notifier.announce_updates(unit_of_work, updates)
