"""Keeps circuit breakers in PostgreSQL, so that a restart or another replica resumes no flood."""

import asyncio
from datetime import datetime, timedelta
from typing import cast, override

from remit_executor import repository
from remit_executor.tables import BreakerRow
from remit_runtime.connectors.circuit_breaker import (
    BreakerKey,
    CallKind,
    CircuitBreaker,
    CircuitBreakers,
    Outage,
)
from remit_runtime.db.engine import Database
from remit_runtime.jobs.breaker_monitor import BreakerStore

_TIME_RESOLUTION = timedelta(microseconds=1)


def parse_outage(row: BreakerRow) -> Outage | None:
    """Return the outage in `row`, or None if its breaker is closed."""
    return Outage.model_validate_json(row.outage) if row.outage else None


def apply_stored_state(breaker: CircuitBreaker, outage: Outage | None, stored_at: datetime) -> None:
    """Merge another replica's state into `breaker`. The later change wins, with one exception.

    A replica keeps updating an outage until it learns that a probe has succeeded. Those updates
    must not reopen the breaker, so closing ends every outage that began earlier.
    """
    changed_at = breaker.changed_at
    if changed_at is None:
        breaker.set_outage(outage, stored_at)
    elif breaker.outage and not outage and breaker.outage.opened_at <= stored_at < changed_at:
        # This replica may have stored its update, so the closed state must be the later one.
        breaker.set_outage(None, changed_at + _TIME_RESOLUTION)
    elif outage and not breaker.outage and outage.opened_at <= changed_at <= stored_at:
        breaker.set_outage(None, stored_at + _TIME_RESOLUTION)
    elif changed_at < stored_at:
        breaker.set_outage(outage, stored_at)


class DatabaseBreakerStore(BreakerStore):
    """Shares breakers through their table. `loaded` is set once the stored states apply."""

    def __init__(self, database: Database, breakers: CircuitBreakers) -> None:
        self.loaded = asyncio.Event()
        self._database = database
        self._breakers = breakers

    @override
    async def synchronize(self, changed_breakers: list[CircuitBreaker]) -> None:
        """Store the states of `changed_breakers`, and apply the newer ones of other replicas."""
        async with self._database.connect() as connection:
            for breaker in changed_breakers:
                if breaker.changed_at is None:
                    continue
                row = BreakerRow(
                    **breaker.key._asdict(),
                    changed_at=breaker.changed_at,
                    outage=breaker.outage.model_dump_json() if breaker.outage else None,
                )
                await repository.save_breaker_if_newer(connection, row)
            rows = await repository.list_breakers(connection)
        for row in rows:
            key = BreakerKey(row.tenant, row.system, cast(CallKind, row.kind))
            breaker = self._breakers.get_breaker(key)
            apply_stored_state(breaker, parse_outage(row), row.changed_at)
        self.loaded.set()
