"""Queues the notifications of approval requests, in the transaction that changes the requests."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from remit_contracts.types import Json
from remit_policy.notifications.updates import (
    ApprovalNotificationChannel,
    ApprovalUpdate,
    RequestOpen,
)
from remit_rules.control_state import ControlState
from remit_runtime.db.unit_of_work import UnitOfWork
from remit_runtime.jobs.deliveries import Delivery, DeliveryQueue, create_delivery


def create_update_delivery(
    update: ApprovalUpdate, delivery_type: str, data: dict[str, Json], current_time: datetime
) -> Delivery:
    """Return a webhook about `update`, which another channel can copy and rename.

    A kill switch purges a request for approval. It does not purge the news that a request ended.
    """
    if isinstance(update, RequestOpen):
        evaluation = update.evaluation
        return create_delivery(
            evaluation.action, evaluation.state, delivery_type, data, current_time
        )
    return Delivery(
        type=delivery_type, action=update.action_id, data=data, created_at=current_time, scopes={}
    )


class ApprovalNotifier:
    """Offers each update to every channel."""

    def __init__(
        self,
        channels: Sequence[ApprovalNotificationChannel],
        queue: DeliveryQueue,
        state: ControlState,
    ) -> None:
        self._channels = channels
        self._queue = queue
        self._state = state

    async def announce_updates(
        self, unit_of_work: UnitOfWork, updates: Iterable[ApprovalUpdate]
    ) -> None:
        """Queue the deliveries of `updates`. A `RequestOpen` needs a fenced transaction."""
        deliveries = []
        for update in updates:
            config = self._state.tenants[update.tenant].config
            for channel in self._channels:
                for delivery in channel.build_deliveries(config, update):
                    deliveries.append((update.tenant, delivery))
        if deliveries:
            await self._queue.enqueue_deliveries(unit_of_work, deliveries)
