"""Marks the mandates that a tombstone has revoked, so that its containment report counts them."""

from datetime import datetime
from typing import override

from remit_authority import repository
from remit_contracts.events.control import PurgeReport
from remit_rules.tombstones import ScopeKey, Tombstone
from remit_runtime.control.purge import Purger
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager

_WORK_KIND = "mandates"


class MandatePurger(Purger):
    """The authority service's part of containment."""

    def __init__(self, database: Database, transactions: TransactionManager) -> None:
        self._database = database
        self._transactions = transactions

    @override
    async def purge_work(self, tombstone: Tombstone, fenced_at: datetime) -> PurgeReport:
        """Mark the mandates that `tombstone` revokes. A quarantine revokes none."""
        if tombstone.quarantine:
            return PurgeReport(done=True)
        async with self._transactions.begin() as unit_of_work:
            row_count = await repository.mark_mandates_revoked(unit_of_work, tombstone, fenced_at)
            if row_count:
                unit_of_work.purge_counts[tombstone.id, _WORK_KIND] += row_count
            expires_at = None
            # Only these scopes can get no mandate that outlives the ones that they have now.
            if tombstone.scope.kind in ("task", "mandate"):
                expires_at = await repository.find_last_expiry(unit_of_work, tombstone.key)
        return PurgeReport(done=True, expires_at=expires_at)

    @override
    async def count_work(self, scope_key: ScopeKey) -> dict[str, int]:
        """Return the number of live mandates under `scope_key`."""
        async with self._database.connect() as connection:
            return {_WORK_KIND: await repository.count_live_mandates(connection, scope_key)}
