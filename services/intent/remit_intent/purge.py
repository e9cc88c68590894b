"""The intent service's part of containment, whose only waiting work is callbacks."""

from datetime import datetime
from typing import override

from remit_contracts.events.control import PurgeReport
from remit_rules.tombstones import ScopeKey, Tombstone
from remit_runtime.control.purge import Purger
from remit_runtime.jobs.deliveries import DeliveryQueue


class CallbackPurger(Purger):
    """Deletes and counts the queued callbacks under a scope."""

    def __init__(self, callbacks: DeliveryQueue) -> None:
        self._callbacks = callbacks

    @override
    async def purge_work(self, tombstone: Tombstone, fenced_at: datetime) -> PurgeReport:
        await self._callbacks.purge_deliveries(tombstone)
        return PurgeReport(done=True)

    @override
    async def count_work(self, scope_key: ScopeKey) -> dict[str, int]:
        return await self._callbacks.count_deliveries(scope_key)
