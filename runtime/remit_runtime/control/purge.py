"""Ends a service's waiting work for each tombstone that its fence has passed."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import datetime, timedelta

from remit_contracts import limits
from remit_contracts.events.control import PurgeReport, PurgeReported
from remit_rules.tombstones import ScopeKey, Tombstone
from remit_runtime.background import create_background_task, wait_for_event
from remit_runtime.clock import Clock
from remit_runtime.control import repository
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.control.purge_throttle import PurgeThrottle
from remit_runtime.db.connection import Connection
from remit_runtime.db.engine import Database
from remit_runtime.db.tables import PurgeJobRow
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.errors import log_failure

_POLL_INTERVAL_S = 0.1
_IDLE_POLL_INTERVAL_S = 2
# An unfinished purge runs again after a twentieth of its age, within these bounds.
_AGE_TO_DELAY_RATIO = 20
_MIN_DELAY = timedelta(milliseconds=10)
_MAX_DELAY = timedelta(seconds=2)


class Purger(ABC):
    """A service's own part of containment."""

    @abstractmethod
    async def purge_work(self, tombstone: Tombstone, fenced_at: datetime) -> PurgeReport:
        """End the work that `tombstone` covers. It is called again until the report is `done`."""

    @abstractmethod
    async def count_work(self, scope_key: ScopeKey) -> dict[str, int]:
        """Return how much waiting work of each kind a tombstone on `scope_key` would end."""

    async def delete_purge_rows(  # noqa: B027
        self, connection: Connection, tombstone_ids: Collection[str]
    ) -> None:
        """Delete what the purges of expired tombstones have left in the service's own tables."""


class PurgeScheduler:
    """Runs the purges that are due, and reports each one's progress to the revocation service."""

    def __init__(
        self,
        purger: Purger,
        database: Database,
        transactions: TransactionManager,
        control: ControlStateFollower,
        clock: Clock,
    ) -> None:
        self._purger = purger
        self._database = database
        self._transactions = transactions
        self._control = control
        self._clock = clock
        self._wakeup = asyncio.Event()
        self._running_ids: set[str] = set()
        self._throttle = PurgeThrottle()

    def notify_fence_moved(self, has_new_tombstone: bool) -> None:
        """Look for due purges at once."""
        if has_new_tombstone:
            self._throttle.record_kill_switch()
        self._wakeup.set()

    async def start_due_purges(self) -> None:
        """Start as many due purges as may run, and wait until it is time to look again."""
        self._wakeup.clear()
        free_count = self._throttle.get_max_concurrency() - len(self._running_ids)
        if free_count <= 0:
            await wait_for_event(self._wakeup, _POLL_INTERVAL_S)
            return
        rows = []
        async with self._database.connect() as connection:
            is_busy = await repository.has_unfinished_purge(connection)
            if is_busy:
                rows = await repository.lease_due_purges(connection, self._running_ids, free_count)
        for row in rows:
            self._running_ids.add(row.tombstone)
            create_background_task(self._run_purge(row))
        await wait_for_event(self._wakeup, _POLL_INTERVAL_S if is_busy else _IDLE_POLL_INTERVAL_S)

    async def delete_expired_purges(self) -> None:
        """Delete the purges of expired tombstones. Another's purge can be asked for again."""
        cutoff = self._clock() - timedelta(days=limits.COPY_LIFE_DAYS)
        async with self._database.connect() as connection:
            tombstone_ids = await repository.list_finished_purges(connection, cutoff)
        if tombstone_ids:
            await self._control.wait_for_barrier()
            await self._delete_purges(tombstone_ids - self._control.state.tombstones.by_id.keys())

    async def _delete_purges(self, tombstone_ids: Collection[str]) -> None:
        async with self._database.connect() as connection:
            await self._purger.delete_purge_rows(connection, tombstone_ids)
            await repository.delete_purges(connection, tombstone_ids)

    async def _run_purge(self, row: PurgeJobRow) -> None:
        started_at = time.monotonic()
        try:
            await self._control.wait_for_barrier()
            tombstone = self._control.state.tombstones.by_id.get(row.tombstone)
            if tombstone is None:
                await self._delete_purges([row.tombstone])
                return
            # Read before the pass, so that an order which arrives during it is not reported as met.
            covered_version = tombstone.last_version
            report = await self._purger.purge_work(tombstone, row.fenced_at)
            report = report.model_copy(update={"through": covered_version})
            await self._save_report(tombstone, row, report)
        except Exception as error:
            log_failure("purging", error)
        finally:
            self._running_ids.discard(row.tombstone)
            self._throttle.record_purge(time.monotonic() - started_at)
            self._wakeup.set()

    async def _save_report(
        self, tombstone: Tombstone, leased_row: PurgeJobRow, report: PurgeReport
    ) -> None:
        async with self._transactions.begin() as unit_of_work:
            row = await repository.lock_purge(unit_of_work, tombstone.id)
            last_report = PurgeReport.model_validate_json(row.report or "{}")
            counts = await repository.load_purge_counts(unit_of_work, tombstone.id)
            report = report.model_copy(update={"purged": counts, "sequence": last_report.sequence})
            # If another replica reported meanwhile, this pass may be the older of the two.
            is_outdated = row.report != leased_row.report
            if report != last_report and not is_outdated:
                last_report = report.model_copy(update={"sequence": last_report.sequence + 1})
                event = PurgeReported(tombstone=tombstone.id, purge=last_report)
                unit_of_work.emit_event(event, tombstone.tenant, tombstone.id)

            delay: timedelta | None = None
            if not report.done or is_outdated or row.request_count != leased_row.request_count:
                age = self._clock() - row.fenced_at
                delay = max(min(age / _AGE_TO_DELAY_RATIO, _MAX_DELAY), _MIN_DELAY)
            await repository.save_purge_report(
                unit_of_work, tombstone.id, last_report.model_dump_json(), delay
            )
