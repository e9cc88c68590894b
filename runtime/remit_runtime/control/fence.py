"""Moves a service's fence, after which no transaction can commit on an older control state."""

from collections.abc import Callable

from remit_contracts.decisions import ControlVersions
from remit_contracts.events.control import FenceMoved
from remit_contracts.types import PLATFORM
from remit_runtime.background import BackgroundLoop
from remit_runtime.control import repository
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.purge import Purger, PurgeScheduler
from remit_runtime.db.locks import AdvisoryLock, acquire_transaction_lock
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.recovery.database_guard import DatabaseGuard
from remit_runtime.resources import ServiceResources

_IDLE_WAIT_S = 60
_EXPIRY_INTERVAL_S = 3600


class FenceUpdater:
    """Advances the stored fence to this process's control versions.

    With `announces_moves`, each move is published. That is for the service that starts attempts,
    whose fence is the one that makes a revocation `fenced`. The others let that one move first.
    """

    def __init__(
        self,
        transactions: TransactionManager,
        control: ControlStateFollower,
        database_guard: DatabaseGuard,
        on_moved: Callable[[bool], None],
        *,
        announces_moves: bool,
    ) -> None:
        self._transactions = transactions
        self._control = control
        self._database_guard = database_guard
        self._on_moved = on_moved
        self._announces_moves = announces_moves
        self._stored_versions = ControlVersions()
        self._database_identity: str | None = None

    async def move_fence(self) -> None:
        """Wait for a control change, move the fence, and request a purge for each new tombstone.

        It waits only for the transactions that hold the fence lock, never for the backlog.
        """
        state = self._control.state
        # After a restore, the stored fence can be older than the one that this process stored.
        has_changed = await self._control.changed.wait_until(
            lambda: (
                state.versions != self._stored_versions
                or self._database_guard.verified_identity != self._database_identity
            ),
            _IDLE_WAIT_S,
        )
        if not has_changed:
            return
        if not self._announces_moves:
            await self._control.yield_to_fence()
        database_identity = self._database_guard.verified_identity
        async with self._transactions.begin() as unit_of_work:
            await acquire_transaction_lock(unit_of_work, AdvisoryLock.FENCE)
            old_fence, moved_at = await repository.load_fence(unit_of_work)
            versions = state.versions
            new_tombstones = state.tombstones.list_changed_since(old_fence.revocations)
            new_tombstone_ids = [tombstone.id for tombstone in reversed(new_tombstones)]
            if not old_fence.covers(versions):
                new_fence = ControlVersions(
                    directory=max(old_fence.directory, versions.directory),
                    revocations=max(old_fence.revocations, versions.revocations),
                )
                await repository.save_fence(unit_of_work, new_fence, moved_at)
                await repository.request_purges(unit_of_work, new_tombstone_ids, moved_at)
                if self._announces_moves:
                    event = FenceMoved(fence=new_fence, at=moved_at)
                    unit_of_work.emit_event(event, PLATFORM, "fence")
        self._stored_versions = versions
        self._database_identity = database_identity
        self._on_moved(bool(new_tombstone_ids))


def create_fence_loops(
    resources: ServiceResources, purger: Purger, *, announces_moves: bool = False
) -> list[BackgroundLoop]:
    """Return the loops that move a service's fence and then run its purges."""
    transactions = resources.transactions
    control = resources.control
    scheduler = PurgeScheduler(purger, resources.database, transactions, control, resources.clock)
    updater = FenceUpdater(
        transactions,
        control,
        resources.database_guard,
        scheduler.notify_fence_moved,
        announces_moves=announces_moves,
    )
    return [
        BackgroundLoop("moving the fence", updater.move_fence),
        BackgroundLoop("purging", scheduler.start_due_purges),
        BackgroundLoop("deleting old purges", scheduler.delete_expired_purges, _EXPIRY_INTERVAL_S),
    ]
