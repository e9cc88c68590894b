"""After a database restore, stores again what each intent was answered.

Kafka then delivers those intents again, and none of them may be decided afresh.
"""

from typing import Any, override

from remit_contracts.events import SignedEvent
from remit_contracts.events.actions import IntentAccepted, IntentRefused
from remit_contracts.events.audit import IntentRepeated
from remit_contracts.intents import Intent
from remit_intent.action_status import ActionStatus, compute_fingerprint, create_accepted_status
from remit_intent.operations import identify_operation
from remit_intent.repository import actions as action_repository
from remit_intent.repository import duplicates as duplicate_repository
from remit_intent.repository.duplicates import DuplicateIntent
from remit_rules.action import Action
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.messaging.subscription import select_events
from remit_runtime.recovery.restore_detector import RecoveryHandler


def _rebuild_refused_status(event: SignedEvent[IntentRefused]) -> ActionStatus:
    refused = event.data
    return ActionStatus(
        id=refused.action,
        tenant=event.event.tenant,
        state=refused.state,
        mandate_ids=[refused.mandate] if refused.mandate else None,
        agent=refused.actor.agent,
        intent_id=Intent.verify(event.values["intent"], [refused.actor.key]).jti,
        reason=refused.reason.model_dump_json() if refused.reason else None,
        related_action_id=refused.related,
    )


class IntentRecovery(RecoveryHandler):
    """Rebuilds the rows of the accepted, refused and repeated intents that the database lost."""

    def __init__(self, database: Database, control: ControlStateFollower, clock: Clock) -> None:
        self._database = database
        self._control = control
        self._clock = clock

    @override
    async def apply_lost_events(self, events: list[SignedEvent[Any]]) -> None:
        await self._control.wait_for_barrier()
        statuses_by_id = {
            event.data.action: self._rebuild_status(event)
            for event in select_events(events, IntentAccepted)
        }
        for refusal in select_events(events, IntentRefused):
            statuses_by_id[refusal.data.action] = _rebuild_refused_status(refusal)
        repeats = [event.data for event in select_events(events, IntentRepeated)]
        duplicates = [
            DuplicateIntent(repeat.call, repeat.action, repeat.mandate, repeat.agent, None)
            for repeat in repeats
            if repeat.call
        ]
        async with self._database.connect() as connection:
            await action_repository.upsert_recovered_actions(connection, statuses_by_id.values())
            await duplicate_repository.insert_recovered_duplicates(connection, duplicates)

    @override
    async def reconcile_state(self, *, is_older_than_retention: bool) -> None:
        """Do nothing, since the consumer reads the later steps again from its stored offsets."""

    def _rebuild_status(self, event: SignedEvent[IntentAccepted]) -> ActionStatus:
        accepted = event.data
        action = Action.from_request(accepted.action, accepted.request, None, event.values)
        intent = Intent.verify(event.values["intent"], [action.request.actor.key])
        status = create_accepted_status(
            action.id, action.mandate, intent.tool, self._control.state, self._clock()
        )
        status.fingerprint = compute_fingerprint(intent, action.params)
        status.intent_id = intent.jti
        tool = self._control.get_tenant_config(action.tenant).config.tools.get(intent.tool)
        if tool and accepted.generation:
            operation = identify_operation(action.mandate, intent, tool, action.params)
            status.operation_id = operation.current_id
            status.generation = accepted.generation
        return status
