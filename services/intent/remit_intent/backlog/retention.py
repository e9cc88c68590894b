"""Reports the age of the backlogs, and deletes parked intents when Kafka would have."""

from datetime import datetime

from prometheus_client import Gauge

from remit_contracts import limits, topics
from remit_contracts.error_codes import ErrorCode, Reason
from remit_intent.backlog import repository
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.refusal_recorder import RefusalRecorder

_BACKLOG_AGE = Gauge("remit_parked_intent_age_seconds", "Age of the oldest parked intent.")


class BacklogRetention:
    """Watches the age of parked intents."""

    def __init__(self, database: Database, refusals: RefusalRecorder) -> None:
        self._database = database
        self._refusals = refusals

    async def update_gauge(self) -> None:
        """Publish the age of the oldest parked intent."""
        async with self._database.connect() as connection:
            _BACKLOG_AGE.set(await repository.get_backlog_age_s(connection))

    async def delete_expired_intents(self, connection: Connection, cutoff: datetime) -> None:
        """Delete the intents that arrived before `cutoff`, and record their loss."""
        lost_count = await repository.delete_expired_intents(connection, cutoff)
        if lost_count:
            detail = f"{lost_count} intents were parked for over {limits.COPY_LIFE_DAYS} days"
            reason = Reason.from_code(ErrorCode.INPUT_LOST, "bus", detail)
            await self._refusals.record_refusal(topics.INTENTS.name, reason)
