"""Forgets the ids of old events, without letting any event be handled twice or not at all.

An event's id begins with its time. The inbox stores a horizon, treats every id before it as
handled, and so need not keep those ids.
"""

from datetime import UTC, datetime, timedelta

from remit_contracts import limits
from remit_contracts.types import build_timed_id
from remit_runtime.db.connection import Connection
from remit_runtime.messaging import outbox_repository, repository

# An event can wait in an outbox, then on a topic and then as a dead letter, each time for as long
# as a copy may live. The retention's cutoff accounts for one of the three.
_EXTRA_RETENTION = 2 * timedelta(days=limits.COPY_LIFE_DAYS)
_CLOCK_MARGIN = timedelta(days=1)
# The inbox also holds digests. No event is older than this, so nearly all of those are spared.
_EARLIEST_EVENT_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def _build_first_id(time: datetime) -> str:
    return build_timed_id(int(time.timestamp() * 1000), "0" * 20)


class InboxExpiry:
    """Advances the horizon one step at each run of the retention rules."""

    def __init__(self) -> None:
        self._proposed_horizon: datetime | None = None

    async def delete_expired_ids(self, connection: Connection, cutoff: datetime) -> None:
        """Delete the ids before the stored horizon, and then advance it.

        It never passes an event that some outbox has yet to deliver. It advances only as far as
        the previous run proposed, so a service that was stopped for weeks reads its backlog first.
        """
        first_id = _build_first_id(_EARLIEST_EVENT_TIME)
        await repository.delete_event_ids_before_horizon(connection, first_id)
        undelivered_times = await outbox_repository.list_oldest_row_times(connection)
        horizon = min(
            [cutoff - _EXTRA_RETENTION, *(time - _CLOCK_MARGIN for time in undelivered_times)]
        )
        if self._proposed_horizon is not None:
            agreed_horizon = min(horizon, self._proposed_horizon)
            await repository.advance_inbox_horizon(connection, _build_first_id(agreed_horizon))
            # A batch's events come from one transaction, so all of them are within the margin.
            oldest_batch_id = _build_first_id(agreed_horizon - _CLOCK_MARGIN)
            await repository.delete_batches_before(connection, oldest_batch_id)
        self._proposed_horizon = horizon
