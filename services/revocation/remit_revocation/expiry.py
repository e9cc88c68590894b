"""Retires the tombstones that can no longer block anything, so that memory follows present state.

A tombstone on a task or a mandate expires once that has been expired for as long as its effects
could be undone. Any other scope can still have live mandates, so its tombstone is kept.
"""

from collections import defaultdict
from datetime import timedelta

from remit_contracts import limits
from remit_contracts.events.control import TombstonesExpired
from remit_contracts.identity import RULE_ISSUER, Subject
from remit_revocation import repository
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.repository import allocate_control_version, lock_control_version
from remit_runtime.db.transactions import TransactionManager

_RETENTION_RULE = Subject(issuer=RULE_ISSUER, id="retention")


class TombstoneExpiry:
    """Tells every process which tombstones to drop. Their reports and their evidence stay."""

    def __init__(
        self, transactions: TransactionManager, control: ControlStateFollower, clock: Clock
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._clock = clock

    async def expire_tombstones(self) -> None:
        """Expire every tombstone that is due, in batches."""
        while await self._expire_batch():
            pass

    async def _expire_batch(self) -> bool:
        """Expire one batch, and return whether it had any tombstone."""
        applied_version = (await self._control.wait_for_barrier()).revocations
        cutoff = self._clock() - timedelta(days=limits.COPY_LIFE_DAYS)
        ids_by_tenant = defaultdict(list)
        async with self._transactions.begin() as unit_of_work:
            await lock_control_version(unit_of_work)
            for row in await repository.expire_revocations(unit_of_work, cutoff):
                ids_by_tenant[row.tenant].append(row.id)
            for tenant, tombstone_ids in ids_by_tenant.items():
                version = await allocate_control_version(unit_of_work, applied_version)
                event = TombstonesExpired(
                    version=version, by=_RETENTION_RULE, tombstones=tombstone_ids
                )
                unit_of_work.emit_event(event, tenant, tenant)
        return bool(ids_by_tenant)
